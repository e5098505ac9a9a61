"""HTTP/1.1 towards a sandbox, for both proxies. Everything that the caller sends is hostile."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

import anyio
from anyio.abc import ByteStream

from pinfold.gateway.http import http1
from pinfold.gateway.http.http1 import MAX_HEAD_BYTES, Head, Headers, NotHttp

MAX_CONNECTIONS = 256  # of one session to one proxy
STREAM_ERRORS = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)

_Work = Callable[[], Awaitable[None]]
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}


class Refusal(Exception):
    """Ends a request with an error of our own; or, if the reply has begun, by dropping the connection."""

    def __init__(self, status: int, message: str, headers: Headers = ()) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


class CallerGone(Exception):
    """The caller's connection ended."""


class Caller:
    """One connection from the sandbox."""

    def __init__(self, stream: ByteStream) -> None:
        self.stream = stream
        self.answered = False  # the reply to the current request has begun
        self._reader = http1.Reader()
        self._request = Head()
        self._awaits_continue = False
        self._in_reply = False
        self._in_chunks = False
        self._closing = False
        self._held = b""

    async def next_request(self) -> Head | None:
        """Skips what is left of the last request. None when the connection can carry no other."""
        if self._in_reply:
            return None
        async for _ in self.body():  # closing with unread bytes could destroy our reply on its way
            pass
        if self._closing:
            return None
        self._request, self.answered = Head(), False
        while not (request := self._reader.head()):
            await self._receive()
        self._request = request
        self._awaits_continue = not request.is_old and b"100-continue" in request.fields.get(b"expect", b"").lower()
        return request

    async def ask_for_body(self) -> None:
        if self._awaits_continue:
            self._awaits_continue = False
            await self._send(b"HTTP/1.1 100 Continue\r\n\r\n")

    async def body(self) -> AsyncIterator[bytes]:
        await self.ask_for_body()
        while self._reader.in_body:
            if data := self._reader.body():
                yield data
            elif self._reader.in_body:
                await self._receive()

    async def while_connected(self, work: _Work, upload: _Work | None = None) -> None:
        """Runs `work`, and cancels it if the caller hangs up. `upload` takes the request's body meanwhile."""
        outcome: Exception | None = CallerGone()

        async def watch() -> None:
            nonlocal outcome
            try:
                if upload:
                    await upload()
                async for _ in self.body():
                    pass
                while len(self._reader.unread) <= MAX_HEAD_BYTES:
                    await self._receive()
            except (CallerGone, NotHttp) as error:
                outcome = error
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            starting = asyncio.get_running_loop().call_soon(group.start_soon, watch)  # once `work` has to wait
            try:
                await work()
                outcome = None
            except Exception as error:  # raised below, where no exception group wraps it
                outcome = error
            finally:
                starting.cancel()
            group.cancel_scope.cancel()
        if outcome:
            raise outcome

    async def start_reply(self, status: int, headers: Headers, *, hold: bool = False) -> None:
        """With `hold`, the head goes out with what is sent next."""
        request = self._request
        # A body that we have not asked for may or may not follow.
        self._closing = self._awaits_continue or not request.keeps_open
        has_length = any(name.lower() == b"content-length" for name, _ in headers)
        self._in_chunks = http1.has_body(request.method, status) and not has_length and not request.is_old
        added = [http1.CHUNKED] * self._in_chunks + [(b"connection", b"close")] * self._closing
        self._held = http1.encode_head(b"HTTP/1.1 %d %b" % (status, _PHRASES.get(status, b"")), [*headers, *added])
        self.answered, self._in_reply, self._awaits_continue = True, True, False
        if not hold:
            await self._send(b"")

    async def send(self, data: bytes) -> None:
        if data:
            await self._send(http1.encode_chunk(data) if self._in_chunks else data)

    async def end_reply(self) -> None:
        await self._send(http1.LAST_CHUNK if self._in_chunks else b"")
        self._in_reply = False

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start_reply(status, [*headers, (b"content-length", b"%d" % len(body))], hold=True)
        await self.send(body if http1.has_body(self._request.method, status) else b"")
        await self.end_reply()

    async def accept_tunnel(self) -> bytes:
        """Agrees to a CONNECT, and returns what the caller has already sent into it."""
        self.answered = self._in_reply = True
        await self._send(b"HTTP/1.1 200 OK\r\n\r\n")
        return bytes(self._reader.unread)

    def give_up(self) -> None:
        """The next reply is the last."""
        self._request.keeps_open = False

    async def _receive(self) -> None:
        try:
            self._reader.unread += await self.stream.receive(MAX_HEAD_BYTES)
        except STREAM_ERRORS:
            raise CallerGone from None

    async def _send(self, data: bytes) -> None:
        data, self._held = self._held + data, b""
        if data:
            try:
                await self.stream.send(data)
            except STREAM_ERRORS:
                raise CallerGone from None


class HttpServer:
    """Serves one session's connections to one proxy."""

    def __init__(
        self,
        handle: Callable[[Caller, Head], Awaitable[None]],
        render: Callable[[Refusal], tuple[bytes, bytes]],
    ) -> None:
        self._handle = handle
        self._render = render  # gives a content type and a body
        self._connections = 0

    async def serve(self, stream: ByteStream) -> None:
        caller = Caller(stream)
        self._connections += 1
        try:
            with suppress(CallerGone):
                if self._connections <= MAX_CONNECTIONS:
                    await self._serve_requests(caller)
                else:
                    message = f"this session already has {MAX_CONNECTIONS} connections open here; close some"
                    await self._refuse(caller, Refusal(503, message))
        finally:
            self._connections -= 1
            with anyio.move_on_after(1, shield=True), suppress(*STREAM_ERRORS):
                await stream.aclose()

    async def _serve_requests(self, caller: Caller) -> None:
        try:
            while request := await caller.next_request():
                try:
                    await self._handle(caller, request)
                except Refusal as refusal:
                    await self._refuse(caller, refusal)
        except NotHttp as error:
            caller.give_up()
            await self._refuse(caller, Refusal(error.status, f"not valid HTTP/1.1: {error}"))

    async def _refuse(self, caller: Caller, refusal: Refusal) -> None:
        if caller.answered:
            raise CallerGone
        content_type, body = self._render(refusal)
        await caller.reply(refusal.status, [(b"content-type", content_type), *refusal.headers], body)
