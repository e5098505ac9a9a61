"""HTTP/1.1 from the host outwards, for both proxies. Every failure is one of `STREAM_ERRORS`."""

import ssl
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
import h11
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
    """One connection to a host, or to the host's proxy, and how far its current exchange has got."""

    def __init__(self, stream: ByteStream) -> None:
        self.stream = stream
        self._http = http1.new_parser(h11.CLIENT)

    @property
    def is_reusable(self) -> bool:
        """Whether the last exchange ended cleanly, so that another may follow."""
        states = {self._http.our_state, self._http.their_state}
        unread, has_closed = self._http.trailing_data
        return states in ({h11.DONE}, {h11.SWITCHED_PROTOCOL}) and not unread and not has_closed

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
        return self._http.trailing_data[0]

    async def request(self, method: bytes, target: bytes, headers: Headers, body: bytes = b"") -> None:
        """Sends a whole request."""
        await self._send(self._begin(method, target, headers), h11.Data(body), h11.EndOfMessage())

    async def start_request(self, method: bytes, target: bytes, headers: Headers) -> None:
        """Sends a request's head. `send_body` must follow, and may run while the response is read."""
        await self._send(self._begin(method, target, headers))

    async def send_body(self, parts: AsyncIterator[bytes]) -> None:
        async for data in parts:
            await self._send(h11.Data(data))
        await self._send(h11.EndOfMessage())

    async def response(self) -> Head:
        """Skips informational responses."""
        try:
            while not isinstance(event := http1.next_event(self._http), h11.Response):
                if event is h11.NEED_DATA:
                    self._http.receive_data(await self._receive())
                elif not isinstance(event, h11.InformationalResponse):
                    raise OSError(_BAD_REPLY)
        except NotHttp:  # its message may quote a secret that the server has echoed
            raise OSError(_BAD_REPLY) from None
        return Head.of(event)

    async def body(self) -> AsyncIterator[bytes]:
        try:
            async for data in http1.read_body(self._http, self._receive):
                yield data
        except NotHttp:
            raise OSError(_BAD_REPLY) from None

    async def aclose(self) -> None:
        with anyio.move_on_after(1, shield=True), suppress(*STREAM_ERRORS):
            await self.stream.aclose()

    def _begin(self, method: bytes, target: bytes, headers: Headers) -> h11.Request:
        self._http = http1.new_parser(h11.CLIENT)
        try:
            return h11.Request(method=method, target=target, headers=list(headers))
        except h11.LocalProtocolError:  # its message may quote the key
            raise NotHttp("a header or an address has a line break, or is otherwise not valid") from None

    async def _send(self, *events: h11.Event) -> None:
        try:
            if data := http1.encode(self._http, *events):
                await self.stream.send(data)
        except BaseException:
            self._http.send_failed()
            raise

    async def _receive(self) -> bytes:
        """No bytes at the end of the stream, as h11 expects."""
        try:
            return await self.stream.receive()
        except anyio.EndOfStream:
            return b""
