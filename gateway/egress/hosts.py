"""Which hosts a sandbox may reach. No I/O."""

import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from itertools import product

import idna

from pinfold.contract.errors import InvalidParams
from pinfold.gateway.http.host_network import bracketed

Address = IPv4Address | IPv6Address

_DEFAULT_PORTS = (80, 443)
_LOCALHOST = ("127.0.0.1", "::1")
_AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*)\]|(?P<name>[^:\[\]]+))(?::(?P<port>[0-9]{1,5}))?")
_LABEL = re.compile(r"[a-z0-9_][a-z0-9_-]{0,62}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# What `is_global` lets through on some Python versions; and Azure's host agent, which has a public address.
_NOT_PUBLIC = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2002::/16", "3fff::/20")))


@dataclass(frozen=True)
class Destination:
    """A host and a port, in the one spelling by which they are compared."""

    host: str
    """A name in lower-case ASCII, or an address in its usual spelling."""
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int | None) -> "Destination":
        host, port = _split(authority)
        if not (port := port or default_port):
            raise ValueError("the port is missing")
        return cls(host, port)

    def __str__(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"

    @property
    def entry(self) -> str:
        """The entry that would allow this destination."""
        return self.host if self.port in _DEFAULT_PORTS else str(self)


class AllowList:
    """The hosts and ports that one session may reach."""

    def __init__(self, entries: Sequence[str]) -> None:
        self._allowed: set[tuple[str, int]] = set()
        for entry in entries:
            try:
                host, port = _parse_entry(entry.strip())
            except ValueError:
                raise InvalidParams(
                    f"{entry[:300]!r} is not a host to allow: write a name, *.suffix or an address, with an optional "
                    "port and no scheme or path, such as pypi.org, *.example.com:8443, 10.0.0.5 or [fd00::5]:8080"
                ) from None
            hosts = (host, *_LOCALHOST) if host == "localhost" else (host,)
            self._allowed.update(product(hosts, (port,) if port else _DEFAULT_PORTS))

    def allows(self, destination: Destination) -> bool:
        """`*.example.com` covers names at any depth below it, but not `example.com`."""
        labels = destination.host.split(".")
        patterns = [destination.host, *(".".join(["*", *labels[start:]]) for start in range(1, len(labels)))]
        return any((pattern, destination.port) in self._allowed for pattern in patterns)

    def loopback_routes(self) -> dict[tuple[str, int], Destination]:
        """The allowed ports of the host's loopback, each by the addresses that stand for it in a sandbox."""
        routes = {}
        for host, port in sorted(self._allowed):
            if host in _LOCALHOST and ("localhost", port) in self._allowed:
                routes[host, port] = Destination("localhost", port)  # the server may listen on either address
            elif (address := as_address(host)) and address.is_loopback:
                routes[host, port] = Destination(host, port)
                if host == "127.0.0.1":  # some runtimes try only the IPv6 address of `localhost`
                    routes["::1", port] = Destination(host, port)
        return routes

    def allows_resolved(self, address: Address, port: int) -> bool:
        """Whether an allowed name may lead to this address."""
        return _is_public(address) or (str(address), port) in self._allowed


def as_address(host: str) -> Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _is_public(address: Address) -> bool:
    if address in _NAT64:
        return _is_public(IPv4Address(address.packed[-4:]))
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in network for network in _NOT_PUBLIC)


def _parse_entry(entry: str) -> tuple[str, int | None]:
    if entry.count(":") > 1 and not entry.startswith("["):
        entry = f"[{entry}]"
    host, port = _split(entry.removeprefix("*."))
    if isinstance(as_address(host), IPv4Address) and host not in entry:
        raise ValueError("an odd spelling, which may not mean what its writer thinks")
    if not entry.startswith("*."):
        return host, port
    if as_address(host):
        raise ValueError("an address has no subdomains")
    return f"*.{host}", port


def _split(authority: str) -> tuple[str, int | None]:
    if len(authority) > 1024 or not (match := _AUTHORITY.fullmatch(authority)):
        raise ValueError("not a host and port")
    port = int(match["port"]) if match["port"] else None
    if port is not None and not 0 < port < 65536:
        raise ValueError("the port is out of range")
    if match["ipv6"]:
        address = IPv6Address(match["ipv6"])
        return str(address.ipv4_mapped or address), port
    return _normal_name(match["name"]), port


def _normal_name(name: str) -> str:
    name = (name if name.isascii() else idna.encode(name, uts46=True).decode()).lower().removesuffix(".")
    labels = name.split(".")
    if len(name) > 253 or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("not a host name")
    if not _NUMBER.fullmatch(labels[-1]):
        return name
    with suppress(OSError):  # a resolver would read 0x7f.1 or 2130706433 as an address, so we do too
        return socket.inet_ntoa(socket.inet_aton(name))
    raise ValueError("not an address")
