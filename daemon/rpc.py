"""JSON-RPC 2.0 on one connection: concurrent calls, batches, notifications and subscriptions."""

import logging
import secrets
import select
from collections.abc import AsyncIterator
from typing import Any

import anyio
from anyio.abc import SocketAttribute, SocketStream, TaskGroup
from pydantic_core import from_json, to_json

from pinfold.contract import errors, methods
from pinfold.contract.limits import MAX_BATCH, MAX_CALLS_IN_FLIGHT, MAX_NESTING
from pinfold.contract.model import Result, suggest
from pinfold.contract.sessions import Subscribed, SubscribeParams, UnsubscribeParams
from pinfold.daemon.handlers import HANDLERS
from pinfold.daemon.lines import LineSplitter
from pinfold.daemon.subscriptions import subscribe
from pinfold.daemon.supervisor import Supervisor

log = logging.getLogger(__name__)

_GRACE_SECONDS = 2  # for the calls of a client that sent them and hung up
_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class Connection:
    def __init__(self, stream: SocketStream, supervisor: Supervisor) -> None:
        self._stream = stream
        self._supervisor = supervisor
        self._sending = anyio.Lock(fast_acquire=True)
        self._subscriptions: dict[str, anyio.CancelScope] = {}
        self._calls = 0
        self._scope = anyio.CancelScope()
        self._writing = anyio.CancelScope()
        self._tasks: TaskGroup

    async def serve(self) -> None:
        """Until the client has gone, or has half-closed and got all that it asked for."""
        with self._scope:
            async with anyio.create_task_group() as watcher:
                async with anyio.create_task_group() as self._tasks:
                    await self._read()
                    watcher.start_soon(self._notice_hangup)
                watcher.cancel_scope.cancel()

    def close(self) -> None:
        self._scope.cancel()
        self._writing.cancel()

    async def _read(self) -> None:
        splitter = LineSplitter()
        at_end = False
        while not at_end:
            try:
                data = await self._stream.receive(256 * 1024)
            except (anyio.EndOfStream, *_GONE):
                data, at_end = b"\n", True  # a last line needs no newline
            for line in splitter.feed(data):
                if isinstance(line, errors.PinfoldError):
                    await self._send(error_reply(None, line))
                else:
                    await self._take(line)

    async def _notice_hangup(self) -> None:
        # After a half-close the socket always reads as ready, so ask for the hang-up alone.
        with select.epoll() as hangups:
            hangups.register(self._stream.extra(SocketAttribute.raw_socket).fileno(), select.EPOLLHUP)
            await anyio.wait_readable(hangups.fileno())
        for subscription in self._subscriptions.values():
            subscription.cancel()
        await anyio.sleep(_GRACE_SECONDS)
        self.close()

    async def _take(self, line: bytes) -> None:
        try:
            message = _parse(line)
        except errors.PinfoldError as error:
            await self._send(error_reply(None, error))
            return
        requests = message if isinstance(message, list) else [message]
        if self._calls + len(self._subscriptions) + len(requests) > MAX_CALLS_IN_FLIGHT:
            busy = errors.Overloaded(f"a connection may have {MAX_CALLS_IN_FLIGHT} calls in flight; wait for answers")
            replies = [error_reply(_id_of(request), busy) for request in requests if not _is_notification(request)]
            await self._reply(message, replies)
            return
        self._calls += len(requests)
        self._tasks.start_soon(self._answer, message)

    async def _answer(self, message: Any) -> None:
        requests = message if isinstance(message, list) else [message]
        replies: list[bytes | None] = [None] * len(requests)
        answered = anyio.Event()  # subscriptions start after their answer

        async def call(index: int) -> None:
            replies[index] = await self._call(requests[index], answered)

        if len(requests) == 1:
            await call(0)
        else:
            async with anyio.create_task_group() as batch:
                for index in range(len(requests)):
                    batch.start_soon(call, index)
        await self._reply(message, [reply for reply in replies if reply])
        self._calls -= len(requests)
        answered.set()

    async def _call(self, request: Any, answered: anyio.Event) -> bytes | None:
        try:
            _check_request(request)
        except errors.InvalidRequest as error:
            return error_reply(_id_of(request), error)
        try:
            result = await self._dispatch(request["method"], request.get("params"), answered)
            body = result.__pydantic_serializer__.to_json(result, by_alias=True)
            reply = b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (to_json(request.get("id")), body)
        except errors.PinfoldError as error:
            reply = error_reply(request.get("id"), error)
        except Exception as error:
            log.exception("a fault in Pinfold during %s", request["method"])
            detail = str(error) if isinstance(error, OSError) else f"{type(error).__name__}; the daemon's log has more"
            reply = error_reply(request.get("id"), errors.InternalError(f"{request['method']} failed: {detail}"))
        return None if _is_notification(request) else reply

    async def _dispatch(self, name: str, raw_params: object, answered: anyio.Event) -> Result:
        method = methods.METHODS.get(name)
        if method is None:
            raise errors.MethodNotFound(f"there is no method {name[:100]!r}: {suggest(name, methods.METHODS)}")
        if raw_params and isinstance(raw_params, list):
            raise errors.InvalidParams("'params' must be an object: parameters go by name")
        params = method.params.from_wire(raw_params or {})
        if isinstance(params, SubscribeParams):
            pages = await subscribe(self._supervisor, params)
            subscription_id = secrets.token_hex(8)
            scope = self._subscriptions[subscription_id] = anyio.CancelScope()
            self._tasks.start_soon(self._forward, subscription_id, pages, answered, scope)
            return Subscribed(subscription_id=subscription_id)
        if isinstance(params, UnsubscribeParams):
            if params.subscription_id not in self._subscriptions:
                raise errors.NotFound("this connection has no such subscription; it may have ended with its session")
            self._subscriptions.pop(params.subscription_id).cancel()
            return methods.Empty()
        result: Result = await HANDLERS[name](self._supervisor, params)
        return result

    async def _forward(
        self, subscription_id: str, pages: AsyncIterator[list[bytes]], answered: anyio.Event, scope: anyio.CancelScope
    ) -> None:
        head = b'{"jsonrpc":"2.0","method":"events.%b","params":{"subscriptionId":"' + subscription_id.encode() + b'"'
        opening = head % b"event" + b',"event":'
        try:
            with scope:
                await answered.wait()
                async for page in pages:
                    if page:
                        await self._send(b"\n".join(b"%b%b}}" % (opening, event) for event in page))
                self._subscriptions.pop(subscription_id, None)
                await self._send(head % b"end" + b"}}")
        except errors.PinfoldError as error:
            # A notification cannot carry an error, and `events.end` would be a lie. The client subscribes again.
            log.error("closing a connection whose subscription failed: %s", error)
            self.close()

    async def _reply(self, message: Any, replies: list[bytes]) -> None:
        if replies:
            await self._send(b"[%b]" % b",".join(replies) if isinstance(message, list) else replies[0])

    async def _send(self, lines: bytes) -> None:
        async with self._sending:
            # Unsubscribing must not cut a line short, so only the end of the connection stops a write.
            with anyio.CancelScope(shield=True) as self._writing:
                try:
                    if not self._scope.cancel_called:
                        await self._stream.send(lines + b"\n")
                except _GONE:
                    self.close()


def error_reply(request_id: object, error: errors.PinfoldError) -> bytes:
    wire = {**error.to_wire(), "message": str(error).encode(errors="replace").decode()}
    return to_json({"jsonrpc": "2.0", "id": request_id, "error": wire})


def _parse(line: bytes) -> Any:
    try:
        message = from_json(line.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        if "recursion limit" in str(error):
            raise errors.TooLarge(f"a request may nest {MAX_NESTING} levels deep") from None
        raise errors.ParseError(f"the line is not JSON ({error}); send one UTF-8 JSON value a line") from None
    if message == []:
        raise errors.InvalidRequest("the batch is empty; put at least one request in it")
    if isinstance(message, list) and len(message) > MAX_BATCH:
        raise errors.TooLarge(f"a batch may hold {MAX_BATCH} requests; split it")
    return message


def _check_request(request: Any) -> None:
    if not isinstance(request, dict) or request.get("jsonrpc") != "2.0" or not isinstance(request.get("method"), str):
        raise errors.InvalidRequest('a request looks like {"jsonrpc": "2.0", "id": 1, "method": "daemon.info"}')
    if request.get("id") is not None and _id_of(request) is None:
        raise errors.InvalidRequest("'id' must be a string or a number")
    if not isinstance(request.get("params"), dict | list | None):
        raise errors.InvalidRequest("'params' must be an object")


def _id_of(request: Any) -> object:
    request_id = request.get("id") if isinstance(request, dict) else None
    return request_id if type(request_id) in (str, int, float) else None


def _is_notification(request: Any) -> bool:
    return isinstance(request, dict) and "id" not in request
