"""HTTP/1.1 from the host outwards, for both proxies. Every failure is one of `STREAM_ERRORS`."""

import ssl
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from pinfold.gateway.http import http1
from pinfold.gateway.http.host_network import Proxy
from pinfold.gateway.http.http1 import Head, Headers, NotHttp
from pinfold.gateway.http.serving import STREAM_ERRORS

PROXY_REFUSED_US = "the host's proxy answered 407; check the user and password in its address"
_HANDSHAKE_SECONDS = 30.0
_BAD_REPLY = "its reply was cut, or is not valid HTTP"


class Server:
    """One connection to a host, or to the host's proxy."""

    def __init__(self, stream: ByteStream) -> None:
        self.stream = stream
        self._reader = http1.Reader()
        self._method = b""
        self._all_sent = False
        self._response: Head | None = None

    @property
    def has_unread(self) -> bool:
        return bool(self._reader.unread)

    @property
    def is_reusable(self) -> bool:
        """The last exchange ended cleanly."""
        is_open = self._all_sent and self._response is not None and self._response.keeps_open
        return is_open and not self._reader.in_body and not self.has_unread

    async def start_tls(self, host: str, context: ssl.SSLContext) -> None:
        with anyio.fail_after(_HANDSHAKE_SECONDS):
            self.stream = await TLSStream.wrap(
                self.stream, hostname=host, ssl_context=context, standard_compatible=False
            )

    async def open_tunnel(self, proxy: Proxy, authority: str) -> bytes:
        """From here on the stream leads to `authority`. Returns what has already come from there."""
        await self.request(b"CONNECT", authority.encode(), [(b"Host", authority.encode()), *proxy.headers])
        with anyio.fail_after(_HANDSHAKE_SECONDS):
            status = (await self.response()).status
        if status >= 300:
            raise OSError(PROXY_REFUSED_US if status == 407 else f"the host's proxy answered {status}")
        unread, self._reader = bytes(self._reader.unread), http1.Reader()
        return unread

    async def request(self, method: bytes, target: bytes, headers: Headers, body: bytes = b"") -> None:
        """More of the body may follow on `stream`."""
        self._method, self._all_sent, self._response = method, False, None
        await self.stream.send(http1.encode_head(b"%b %b HTTP/1.1" % (method, target), headers) + body)
        self._all_sent = True

    async def response(self) -> Head:
        try:
            while not (head := self._reader.head(self._method)) or head.status < 200:
                if head is None and not await self._receive():
                    raise OSError(_BAD_REPLY)
                if head and (head.status < 100 or head.status == 101):  # we offer no other protocol
                    raise OSError(_BAD_REPLY)
        except NotHttp:
            raise OSError(_BAD_REPLY) from None
        self._response = head
        return head

    async def body(self) -> AsyncIterator[bytes]:
        """Chunks that came together are given together."""
        try:
            while self._reader.in_body:
                if data := self._reader.body():
                    yield data
                elif self._reader.in_body and not await self._receive():
                    self._reader.close()
        except NotHttp:
            raise OSError(_BAD_REPLY) from None

    async def aclose(self) -> None:
        with anyio.move_on_after(1, shield=True), suppress(*STREAM_ERRORS):
            await self.stream.aclose()

    async def _receive(self) -> bool:
        """False at the end."""
        try:
            self._reader.unread += await self.stream.receive()
        except anyio.EndOfStream:
            return False
        return True
