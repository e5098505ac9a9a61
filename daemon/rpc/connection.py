"""JSON-RPC 2.0 on one connection: concurrent calls, batches, notifications and streams."""

import asyncio
import logging
import select
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio

from pinfold.common.wakeup import Signal
from pinfold.contract import errors
from pinfold.contract.limits import KIB, MAX_CALLS_IN_FLIGHT, MIB
from pinfold.contract.methods import Method
from pinfold.contract.model import Result, suggest
from pinfold.daemon.rpc import messages
from pinfold.daemon.rpc.lines import Dropped, LineSplitter
from pinfold.daemon.rpc.messages import error_reply, id_of, is_notification
from pinfold.daemon.rpc.outbox import Outbox
from pinfold.daemon.rpc.quota import CALL_BYTES, Quota, no_room
from pinfold.daemon.rpc.streams import Stream, Streams
from pinfold.daemon.rpc.tasks import ClientTasks, Lifetime

log = logging.getLogger(__name__)

# By a method's name. Its handler takes the parameters, and also a `Streams` if the method is `on_connection`.
Routes = Mapping[str, tuple[Method[Any, Any], Callable[..., Awaitable[Result]]]]

_GRACE_SECONDS = 2  # how long a call with a large answer may outlive its caller
_REFUSALS_BYTES = 32 * MIB  # how far unread refusals may overdraw a quota


@dataclass
class _Line:
    """One request or one batch, whose replies go out together once its last call has ended."""

    is_batch: bool
    replies: list[bytes]  # in the order of the requests; empty where none is due
    unfinished: int  # calls
    held_bytes: int  # of the client's quota
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class Connection:
    """One client's connection. It reads requests, runs each in a task of its own, and writes the answers."""

    def __init__(self, client: socket.socket, quota: Quota, routes: Routes) -> None:
        self._socket = client
        self._quota = quota
        self._routes = routes
        self._splitter = LineSplitter(quota)
        self._outbox = Outbox(client, quota)
        self._streams: dict[str, Lifetime] = {}
        self._calls = 0
        self._tasks = ClientTasks(self._close_after_fault)
        self._scope = anyio.CancelScope()

    async def serve(self) -> None:
        """Serves until the client has stopped sending and its calls are done."""
        with self._scope:
            async with anyio.create_task_group() as helpers:
                helpers.start_soon(self._outbox.write_forever)
                async with self._tasks:
                    await self._read_to_the_end()
                    helpers.start_soon(self._notice_hangup)
                await self._outbox.flushed()
                helpers.cancel_scope.cancel()

    def _close(self, why: str) -> None:
        log.warning("closing a connection: %s", why)
        self._scope.cancel()

    def _close_after_fault(self, error: Exception) -> None:
        log.error("a fault in Pinfold has closed a connection", exc_info=error)
        self._scope.cancel()

    async def _read_to_the_end(self) -> None:
        loop, readable = asyncio.get_running_loop(), Signal()
        loop.add_reader(self._socket, readable.notify)  # `anyio.wait_readable` would register anew for each request
        try:
            while self._read():
                await asyncio.sleep(0)  # the loop may already have queued a notice for the bytes just read
                await readable.wait()
        finally:
            loop.remove_reader(self._socket)

    def _read(self) -> bool:
        """Takes the next bytes from the client, and returns whether more may come."""
        try:
            data = self._socket.recv(64 * KIB)
        except BlockingIOError:
            return True
        except OSError:
            data = b""
        for line in self._splitter.feed(data or b"\n"):  # a last line needs no newline
            if isinstance(line, Dropped):
                self._outbox.put(messages.line_refusal(line.head, line.error))
            else:
                self._take(line)
            if self._outbox.is_backed_up and not self._quota.affords(0, overdraft=_REFUSALS_BYTES):
                # If we only stopped reading, a client that writes before it reads would wait forever.
                self._close("its client goes on sending, and reads none of the refusals")
                return False
        return bool(data)

    async def _notice_hangup(self) -> None:
        # After a half-close the socket always reads as ready, so ask for the hang-up alone.
        with select.epoll() as hangups:
            hangups.register(self._socket, select.EPOLLHUP)
            await anyio.wait_readable(hangups.fileno())
        self._tasks.note_hangup()

    def _take(self, line: bytes) -> None:
        try:
            message, size = messages.parse(line)
        except errors.PinfoldError as error:
            self._outbox.put(messages.line_refusal(line, error))
            return
        is_batch = isinstance(message, list)
        requests = message if is_batch else [message]
        size += CALL_BYTES * len(requests)
        if self._calls + len(self._streams) + len(requests) > MAX_CALLS_IN_FLIGHT:
            busy = errors.Overloaded(f"a connection may have {MAX_CALLS_IN_FLIGHT} calls in flight; wait for answers")
        elif not self._quota.affords(size):
            busy = no_room("this call")
        else:
            self._calls += len(requests)
            self._quota.add(size)
            pending = _Line(is_batch, [b""] * len(requests), len(requests), size)
            for index, request in enumerate(requests):
                self._tasks.start(partial(self._answer, request, pending, index))
            return
        self._reply(is_batch, [error_reply(id_of(each), busy) for each in requests if not is_notification(each)])

    async def _answer(self, request: Any, line: _Line, index: int, lifetime: Lifetime) -> None:
        try:
            line.replies[index] = reply = await self._call(request, line, lifetime)
            line.held_bytes += len(reply)
            self._quota.add(len(reply))
        finally:
            line.unfinished -= 1
            if not line.unfinished:
                self._finish(line)

    def _finish(self, line: _Line) -> None:
        self._calls -= len(line.replies)
        self._quota.add(-line.held_bytes)
        line.replies = [reply for reply in line.replies if reply]
        self._reply(line.is_batch, line.replies)
        line.answered.set()

    def _reply(self, is_batch: bool, replies: list[bytes]) -> None:
        """Empties `replies` as it goes, so that a large batch is never held twice."""
        if replies and is_batch:
            opening = b"["
            while replies:
                self._outbox.put(opening + replies.pop(0)[:-1])
                opening = b","
            self._outbox.put(b"]\n")
        elif replies:
            self._outbox.put(replies.pop())

    async def _call(self, request: Any, line: _Line, lifetime: Lifetime) -> bytes:
        """The reply, or nothing if none is wanted."""
        try:
            messages.check_request(request)
        except errors.InvalidRequest as error:
            return error_reply(id_of(request), error)
        name, request_id = request["method"], request.get("id")
        try:
            reply = messages.result_reply(request_id, await self._dispatch(request, line, lifetime))
        except errors.PinfoldError as error:
            reply = error_reply(request_id, error)
        except Exception as error:
            log.exception("a fault in Pinfold during %s", name)
            detail = str(error) if isinstance(error, OSError) else f"{type(error).__name__}; the daemon's log has more"
            reply = error_reply(request_id, errors.InternalError(f"{name} failed: {detail}"))
        if len(reply) > CALL_BYTES and not self._quota.affords(len(reply)):
            reply = error_reply(request_id, no_room(f"the answer of {name}, which was carried out"))
        return b"" if is_notification(request) else reply

    async def _dispatch(self, request: dict[str, Any], line: _Line, lifetime: Lifetime) -> Result:
        """Runs the handler as the method's traits ask."""
        name = request["method"]
        if name not in self._routes:
            raise errors.MethodNotFound(f"there is no method {name[:100]!r}: {suggest(name, self._routes)}")
        method, handler = self._routes[name]
        params = messages.params_of(request, method.params)
        work: Callable[[], Awaitable[Result]] = partial(handler, params)
        if method.on_connection:
            work = partial(handler, params, Streams(partial(self._open_stream, line.answered), self._close_stream))
        if method.large_answer:
            # A call waits only for those that would be slow for the same reason: its method, on its session.
            work = partial(self._outbox.in_turn, (name, getattr(params, "session_id", None)), work)
        # A notification that changes something is sent for that effect alone, so its sender need not stay.
        if method.ends_with_caller and (method.read_only or not is_notification(request)):
            self._tasks.end_with_client(lifetime, 0 if method.long_running else _GRACE_SECONDS)
        with self._quota.holding(method.reserved_bytes) if method.reserved_bytes else nullcontext():
            return await work()

    def _open_stream(self, answered: asyncio.Event, stream: Stream) -> None:
        self._quota.add(CALL_BYTES)
        self._streams[stream.id] = lifetime = self._tasks.start(lambda _: self._forward(stream, answered))
        self._tasks.end_with_client(lifetime, 0)

    def _close_stream(self, stream_id: str) -> bool:
        if lifetime := self._streams.pop(stream_id, None):
            lifetime.scope.cancel()
        return lifetime is not None

    async def _forward(self, stream: Stream, answered: asyncio.Event) -> None:
        try:
            await answered.wait()
            await stream.forward(self._outbox, self._quota)
        except errors.PinfoldError as error:
            # A notification cannot carry an error, and a stream's normal end would be a lie. The client opens it again.
            self._close(f"its subscription failed: {error}")
        finally:
            self._streams.pop(stream.id, None)
            self._quota.add(-CALL_BYTES)
