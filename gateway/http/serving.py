"""HTTP/1.1 towards a sandbox, for both proxies. Everything that the caller sends is hostile."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

import anyio
import h11
from anyio.abc import ByteStream

from pinfold.gateway.http import http1
from pinfold.gateway.http.http1 import MAX_HEAD_BYTES, Head, Headers, NotHttp

MAX_CONNECTIONS = 256  # that one session may have open to one proxy
STREAM_ERRORS = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)

_Work = Callable[[], Awaitable[None]]
_WITHOUT_BODY = (204, 304)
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
    """One connection from the sandbox, and how far its current request and our reply have got."""

    def __init__(self, stream: ByteStream) -> None:
        self.stream = stream
        self._http = http1.new_parser(h11.SERVER)
        self._request = Head()
        self._is_last_reply = False
        self._held = b""  # a reply's head, which goes out with the next bytes

    @property
    def answered(self) -> bool:
        """Whether the reply to the current request has begun."""
        return self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE)

    async def next_request(self) -> Head | None:
        """Skips what is left of the last request. None when the connection can carry no other."""
        if self._http.our_state in (h11.DONE, h11.MUST_CLOSE):
            async for _ in self.body():  # closing with unread bytes could destroy our reply on its way
                pass
        if self._http.our_state not in (h11.IDLE, h11.DONE):
            return None
        unread = self._http.trailing_data[0]
        self._http, self._request = http1.new_parser(h11.SERVER), Head()  # these answer a head that is refused
        self._http, self._request = await http1.read_request(unread, self._receive)
        return self._request

    async def ask_for_body(self) -> None:
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[], reason=_PHRASES[100]))

    async def body(self) -> AsyncIterator[bytes]:
        await self.ask_for_body()
        async for data in http1.read_body(self._http, self._receive):
            yield data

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
                while len(self._http.trailing_data[0]) <= MAX_HEAD_BYTES:
                    self._http.receive_data(await self._receive())
            except (CallerGone, NotHttp) as error:
                outcome = error
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            try:
                await work()
                outcome = None
            except Exception as error:  # raised below, where no exception group wraps it
                outcome = error
            group.cancel_scope.cancel()
        if outcome:
            raise outcome

    async def start_reply(self, status: int, headers: Headers, *, hold: bool = False) -> None:
        """With `hold`, the head goes out with what is sent next."""
        # A body that we have not asked for may or may not follow, so no next request could be told from it.
        if self._is_last_reply or self._http.they_are_waiting_for_100_continue:
            headers = [*headers, (b"connection", b"close")]
        response = h11.Response(status_code=status, headers=list(headers), reason=_PHRASES.get(status, b""))
        self._held = http1.encode(self._http, response)
        if not hold:
            await self._send()

    async def send(self, data: bytes) -> None:
        if data:
            await self._send(h11.Data(data))

    async def end_reply(self) -> None:
        await self._send(h11.EndOfMessage())

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start_reply(status, [*headers, (b"content-length", b"%d" % len(body))], hold=True)
        if self._request.method != b"HEAD" and status not in _WITHOUT_BODY:
            await self.send(body)
        await self.end_reply()

    async def accept_tunnel(self) -> bytes:
        """Agrees to a CONNECT, and returns what the caller has already sent into it."""
        await self._send(h11.Response(status_code=200, headers=[], reason=_PHRASES[200]))
        return self._http.trailing_data[0]

    def give_up(self) -> None:
        """Makes the next reply the last on this connection."""
        self._is_last_reply = True

    async def _receive(self) -> bytes:
        try:
            return await self.stream.receive(MAX_HEAD_BYTES)
        except STREAM_ERRORS:
            raise CallerGone from None

    async def _send(self, *events: h11.Event) -> None:
        data, self._held = self._held + http1.encode(self._http, *events), b""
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
        self._render = render  # gives a refusal's content type and body
        self._connections = 0

    async def serve(self, stream: ByteStream) -> None:
        caller = Caller(stream)
        self._connections += 1
        try:
            with suppress(CallerGone):
                if self._connections <= MAX_CONNECTIONS:
                    await self._serve_requests(caller)
                else:
                    caller.give_up()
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
