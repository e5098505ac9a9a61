"""The host's proxy and certificate settings, read the same way for both proxies."""

import base64
import ipaddress
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes, urlsplit

_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


class BadHostSetting(Exception):
    """A proxy or certificate variable is unusable. The message names it, never its value, which may be secret."""


@dataclass(frozen=True)
class Proxy:
    """The proxy through which the host reaches the outside."""

    host: str
    port: int
    tls: bool
    token: str | None = field(repr=False)
    """For basic authentication."""

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        return [(b"Proxy-Authorization", f"Basic {self.token}".encode())] if self.token else []


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def proxy_for(environ: Mapping[str, str], scheme: str, host: str, port: int) -> Proxy | None:
    """The proxy that the host uses for this destination. Its own loopback is always reached directly."""
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    if not (name := next((name for name in names if environ.get(name, "").strip()), None)):
        return None
    exempt = f"localhost,127.0.0.0/8,::1,{environ.get('no_proxy') or environ.get('NO_PROXY', '')}"
    if any(_exempts(entry, host, port) for entry in exempt.lower().replace(",", " ").split()):
        return None
    return _parse_proxy(name, environ[name].strip())


def tls_context(environ: Mapping[str, str]) -> ssl.SSLContext:
    """Trusts the system's authorities and those that the usual variables add. Blocks."""
    context = ssl.create_default_context()
    if not context.cert_store_stats()["x509_ca"]:  # a system without a bundle
        import certifi

        context.load_verify_locations(certifi.where())
    for name in _CA_FILE_VARIABLES:
        if path := environ.get(name):
            try:
                context.load_verify_locations(path)
            except OSError as error:
                raise BadHostSetting(f"the daemon's {name} must name a file of PEM certificates: {error}") from None
    return context


def _parse_proxy(name: str, value: str) -> Proxy:
    with suppress(ValueError):
        url = urlsplit(value if "://" in value else f"http://{value}")
        if url.scheme in ("http", "https") and url.hostname and "@" not in url.path + url.query + url.fragment:
            login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
            token = base64.b64encode(login).decode() if url.username else None
            tls = url.scheme == "https"
            return Proxy(url.hostname, url.port or (443 if tls else 80), tls, token)
    raise BadHostSetting(f"the daemon's {name} must have the form http[s]://[USER:PASSWORD@]HOST[:PORT]")


def _exempts(entry: str, host: str, port: int) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").lstrip("*").strip(".[]")
    return entry == "*" or host == name or host.endswith(f".{name}")
