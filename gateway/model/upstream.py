"""Connections to the model APIs, shared by all sessions.

It keeps no cookies, follows no redirects and never repeats a request.
"""

import os
import ssl
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self
from urllib.parse import quote, urlsplit

import anyio
import idna

from pinfold.common.stream import SocketStream
from pinfold.contract.limits import MIB
from pinfold.contract.model_access import public_url
from pinfold.gateway.http.dialing import Server
from pinfold.gateway.http.host_network import BadHostSetting, Proxy, bracketed, proxy_for, tls_context
from pinfold.gateway.http.http1 import Head, Headers, NotHttp
from pinfold.gateway.http.serving import STREAM_ERRORS
from pinfold.gateway.model.body import SpooledBody
from pinfold.gateway.model.prices import Prices

_CONNECT_SECONDS = 30.0  # no limit on reading: a model may think for long, and the session watches for stalls
_IDLE_SECONDS = 30.0
_PORTS = {"http": 80, "https": 443}
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class UpstreamFailed(Exception):
    """No reply came, or it broke off."""


class _Origin(NamedTuple):
    """Where a connection leads. Calls with the same origin may share one."""

    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"


@dataclass
class _Connection:
    """A connection to a model API, in use or idle in the pool."""

    origin: _Origin
    server: Server
    raw: SocketStream  # the socket below any TLS
    forwarder: Proxy | None  # the host's proxy, if it gets the requests themselves, as it does for plain HTTP
    idle_until: float = 0.0


class Response:
    """A model API's reply, whose body has yet to be read."""

    def __init__(self, head: Head, server: Server) -> None:
        self.status = head.status
        self.fields = head.fields
        self._server = server

    def header(self, name: bytes) -> str:
        return self.fields.get(name, b"").decode("latin-1").lower()

    def body(self) -> AsyncIterator[bytes]:
        encoding = self.header(b"content-encoding")
        if encoding not in ("", "identity", "gzip", "deflate"):
            raise UpstreamFailed("the model API compressed its reply in a way that can be neither metered nor masked")
        return self._server.body() if encoding in ("", "identity") else self._inflated()

    async def _inflated(self) -> AsyncIterator[bytes]:
        inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        async for data in self._server.body():
            while part := inflater.decompress(data, MIB):
                yield part
                data = inflater.unconsumed_tail


class Upstream:
    """The daemon's pool of connections to the model APIs, with the trusted authorities and the price list."""

    def __init__(self, prices: Prices) -> None:
        self.prices = prices
        self._preparing = anyio.Lock()
        self._tls: ssl.SSLContext | BadHostSetting | None = None
        self._idle: list[_Connection] = []  # the longest idle first

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._idle:
            await self._idle.pop().server.aclose()

    async def prepare(self) -> None:
        """Does the slow loading off the event loop. A bad setting is reported by each call that it stops."""
        if self._tls is None:
            async with self._preparing:
                await self.prices.load()
                try:
                    self._tls = self._tls or await anyio.to_thread.run_sync(tls_context, os.environ)
                except BadHostSetting as error:
                    self._tls = error

    @asynccontextmanager
    async def post(self, url: str, headers: Headers, body: bytes | SpooledBody) -> AsyncIterator[Response]:
        """Yields the reply once its head has come. Needs `prepare`."""
        shown = public_url(url)
        connection, trouble = None, f"cannot reach {shown}"
        try:
            origin, target = _split(url)
            connection = await self._take_idle(origin) or await self._connect(origin)
            server, host = connection.server, origin.authority.removesuffix(f":{_PORTS[origin.scheme]}")
            headers = [(b"host", host.encode()), *headers, (b"content-length", b"%d" % len(body))]
            if connection.forwarder:
                target, headers = f"http://{host}{target}", [*headers, *connection.forwarder.headers]
            with suppress(*STREAM_ERRORS):  # a server may answer, and close, before it has read everything
                if isinstance(body, bytes):
                    await server.request(b"POST", target.encode(), headers, body)
                else:
                    await server.start_request(b"POST", target.encode(), headers)
                    await server.send_body(body.parts())
            response = Response(await server.response(), server)
            trouble = f"the reply from {shown} broke off"
            yield response
        except (*STREAM_ERRORS, BadHostSetting, UnicodeError, NotHttp, zlib.error) as error:
            raise UpstreamFailed(f"{trouble}: {_cause(error)}") from None
        finally:
            if connection and connection.server.is_reusable:
                connection.idle_until = anyio.current_time() + _IDLE_SECONDS
                self._idle.append(connection)
            elif connection:
                await connection.server.aclose()

    async def _take_idle(self, origin: _Origin) -> _Connection | None:
        while self._idle and self._idle[0].idle_until < anyio.current_time():
            await self._idle.pop(0).server.aclose()
        while connection := next((each for each in reversed(self._idle) if each.origin == origin), None):
            self._idle.remove(connection)
            if connection.raw.is_quiet():  # an idle connection with something to read was closed by its server
                return connection
            await connection.server.aclose()
        return None

    async def _connect(self, origin: _Origin) -> _Connection:
        if not isinstance(self._tls, ssl.SSLContext):
            raise BadHostSetting(str(self._tls))
        proxy = proxy_for(os.environ, *origin)
        with anyio.fail_after(_CONNECT_SECONDS):
            first = proxy or origin
            raw = await SocketStream.open(host=first.host, port=first.port, happy_eyeballs_delay=0.25)
        server = Server(raw)
        try:
            if proxy and proxy.tls:
                await server.start_tls(proxy.host, self._tls)
            if origin.scheme == "http":
                return _Connection(origin, server, raw, proxy)
            if proxy:
                await server.open_tunnel(proxy, origin.authority)
            await server.start_tls(origin.host, self._tls)
            return _Connection(origin, server, raw, None)
        except BaseException:
            await server.aclose()
            raise


@lru_cache(maxsize=64)
def _split(url: str) -> tuple[_Origin, str]:
    parts = urlsplit(url)
    host = parts.hostname or ""
    host = host if host.isascii() else idna.encode(host, uts46=True).decode()
    target = quote(parts.path, safe="%/:@!$&'()*+,;=") + (parts.query and f"?{parts.query}")
    return _Origin(parts.scheme, host, parts.port or _PORTS[parts.scheme]), target


def _cause(error: BaseException) -> str:
    """The most telling error of a chain. The outer ones say little more than that all attempts failed."""
    outer = str(error) or type(error).__name__
    inner: BaseException | None = error
    while inner:
        if isinstance(inner, ssl.SSLCertVerificationError):
            return f"{outer}; if a private authority signed it, set SSL_CERT_FILE for the daemon"
        if isinstance(inner, ConnectionError) and inner.errno:
            return os.strerror(inner.errno)
        inner = inner.exceptions[0] if isinstance(inner, BaseExceptionGroup) else inner.__cause__ or inner.__context__
    return outer
