"""Connections to the model APIs, shared by all sessions.

httpx's transports are used bare: unlike its client they keep no cookies and follow no redirects.
"""

import importlib
import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Self

import anyio

from pinfold.gateway.host_network import BadHostSetting, Proxy, bracketed, proxy_for, tls_context
from pinfold.gateway.prices import Prices
from pinfold.gateway.serving import Headers

if TYPE_CHECKING:
    import httpx

_TIMEOUTS = {"connect": 30.0}  # none on reading: a model may think for long, and the session watches for stalls
_IDLE_SECONDS = 30.0


class UpstreamFailed(Exception):
    """No reply came, or it broke off."""


class Upstream:
    def __init__(self, prices: Prices) -> None:
        self.prices = prices
        self._preparing = anyio.Lock()
        self._tls: ssl.SSLContext | BadHostSetting | None = None
        self._transports: dict[Proxy | None, httpx.AsyncHTTPTransport] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            for transport in self._transports.values():
                await transport.aclose()

    async def prepare(self) -> None:
        """Does the slow imports off the event loop. A bad setting is reported by each call that it stops."""
        if self._tls is None:
            async with self._preparing:
                await self.prices.load()
                self._tls = self._tls or await anyio.to_thread.run_sync(_load)

    @asynccontextmanager
    async def post(self, url: str, headers: Headers, body: bytes) -> AsyncIterator["httpx.Response"]:
        """Yields the reply once its head has come. Needs `prepare`."""
        import httpx

        try:
            request = httpx.Request("POST", url, headers=headers, content=body, extensions={"timeout": _TIMEOUTS})
            response = await self._transport(request.url).handle_async_request(request)
        except (httpx.HTTPError, httpx.InvalidURL, BadHostSetting, OSError, UnicodeError) as error:
            raise UpstreamFailed(f"cannot reach {url}: {_cause(error)}") from None
        try:
            yield response
        except (httpx.HTTPError, OSError) as error:
            raise UpstreamFailed(f"the reply from {url} broke off: {_cause(error)}") from None
        finally:
            with anyio.CancelScope(shield=True):
                await response.aclose()

    def _transport(self, url: "httpx.URL") -> "httpx.AsyncHTTPTransport":
        import httpx

        if not isinstance(self._tls, ssl.SSLContext):
            raise BadHostSetting(str(self._tls))
        proxy = proxy_for(os.environ, url.scheme, url.host, url.port or (443 if url.scheme == "https" else 80))
        if proxy not in self._transports:
            via = None
            if proxy:
                address = f"{'https' if proxy.tls else 'http'}://{bracketed(proxy.host)}:{proxy.port}"
                via = httpx.Proxy(address, headers=proxy.headers, ssl_context=self._tls if proxy.tls else None)
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=_IDLE_SECONDS)
            self._transports[proxy] = httpx.AsyncHTTPTransport(verify=self._tls, limits=limits, proxy=via)
        return self._transports[proxy]


def _load() -> ssl.SSLContext | BadHostSetting:
    for module in ("httpx", "httpcore"):
        importlib.import_module(module)
    try:
        return tls_context(os.environ)
    except BadHostSetting as error:
        return error


def _cause(error: BaseException) -> str:
    """The outer errors say little more than that all attempts failed."""
    outer = str(error) or type(error).__name__
    inner: BaseException | None = error
    while inner:
        if isinstance(inner, ssl.SSLCertVerificationError):
            return f"{outer}; if a private authority signed it, set SSL_CERT_FILE for the daemon"
        if isinstance(inner, ConnectionError) and inner.errno:
            return os.strerror(inner.errno)
        inner = inner.exceptions[0] if isinstance(inner, BaseExceptionGroup) else inner.__cause__ or inner.__context__
    return outer
