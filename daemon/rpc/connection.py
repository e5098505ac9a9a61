"""JSON-RPC 2.0 on one connection: concurrent calls, batches, notifications and streams."""

import logging
import math
import select
import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus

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

log = logging.getLogger(__name__)

# By a method's name. Its handler takes the parameters, and also a `Streams` if the method is `on_connection`.
Routes = Mapping[str, tuple[Method[Any, Any], Callable[..., Awaitable[Result]]]]

_GRACE_SECONDS = 2  # how long a call that ends with its caller may outlive it
_REFUSALS_BYTES = 32 * MIB  # how far unread refusals may overdraw a quota


class Connection:
    """One client's connection. It reads requests, runs each in a task of its own, and writes the answers."""

    def __init__(self, client: socket.socket, quota: Quota, routes: Routes) -> None:
        self._socket = client
        self._quota = quota
        self._routes = routes
        self._splitter = LineSplitter(quota)
        self._outbox = Outbox(client, quota)
        self._streams: dict[str, anyio.CancelScope] = {}
        self._calls = 0
        self._hung_up_at = math.inf
        self._graces: dict[anyio.CancelScope, float] = {}  # the work that a hang-up cancels, and how much later
        self._tasks: TaskGroup  # the calls and the streams
        self._own_tasks: TaskGroup  # all tasks of the connection

    async def serve(self) -> None:
        """Serves until the client has stopped sending and its calls are done."""
        async with anyio.create_task_group() as self._own_tasks:
            self._own_tasks.start_soon(self._outbox.write_forever)
            async with anyio.create_task_group() as self._tasks:
                while await self._read():
                    pass
                self._own_tasks.start_soon(self._notice_hangup)
            await self._outbox.flushed()
            self._own_tasks.cancel_scope.cancel()

    def _close(self, why: str) -> None:
        log.warning("closing a connection: %s", why)
        self._own_tasks.cancel_scope.cancel()

    async def _read(self) -> bool:
        """Takes the next bytes from the client, and returns whether more may come."""
        await anyio.wait_readable(self._socket)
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
        self._hung_up_at = anyio.current_time()
        for scope, grace in self._graces.items():
            scope.deadline = self._hung_up_at + grace

    @contextmanager
    def _until_hangup(self, grace: float) -> Iterator[anyio.CancelScope]:
        """Cancels its block `grace` seconds after the client has hung up."""
        with anyio.CancelScope(deadline=self._hung_up_at + grace) as scope:
            self._graces[scope] = grace
            try:
                yield scope
            finally:
                del self._graces[scope]

    def _take(self, line: bytes) -> None:
        try:
            message, size = messages.parse(line)
        except errors.PinfoldError as error:
            self._outbox.put(messages.line_refusal(line, error))
            return
        requests = message if isinstance(message, list) else [message]
        size += CALL_BYTES * len(requests)
        if self._calls + len(self._streams) + len(requests) > MAX_CALLS_IN_FLIGHT:
            busy = errors.Overloaded(f"a connection may have {MAX_CALLS_IN_FLIGHT} calls in flight; wait for answers")
        elif not self._quota.affords(size):
            busy = no_room("this call")
        else:
            self._calls += len(requests)
            self._quota.add(size)
            self._tasks.start_soon(self._answer, message, size)
            return
        self._reply(message, [error_reply(id_of(each), busy) for each in requests if not is_notification(each)])

    async def _answer(self, message: Any, size: int) -> None:
        requests = message if isinstance(message, list) else [message]
        replies = [b""] * len(requests)
        answered = anyio.Event()  # a stream starts after the answer of the call that opened it

        async def call(index: int) -> None:
            replies[index] = await self._call(requests[index], answered)
            self._quota.add(len(replies[index]))

        try:
            if len(requests) == 1:
                await call(0)
            else:
                async with anyio.create_task_group() as batch:
                    for index in range(len(requests)):
                        batch.start_soon(call, index)
        finally:
            self._calls -= len(requests)
            self._quota.add(-size - sum(map(len, replies)))
        replies = [reply for reply in replies if reply]
        self._reply(message, replies)
        answered.set()

    def _reply(self, message: Any, replies: list[bytes]) -> None:
        """Empties `replies` as it goes, so that a large batch is never held twice."""
        if replies and isinstance(message, list):
            opening = b"["
            while replies:
                self._outbox.put(opening + replies.pop(0)[:-1])
                opening = b","
            self._outbox.put(b"]\n")
        elif replies:
            self._outbox.put(replies.pop())

    async def _call(self, request: Any, answered: anyio.Event) -> bytes:
        """The reply, or nothing if none is wanted."""
        try:
            messages.check_request(request)
        except errors.InvalidRequest as error:
            return error_reply(id_of(request), error)
        name, request_id = request["method"], request.get("id")
        try:
            result = await self._dispatch(request, answered)
            reply = b"" if result is None else messages.result_reply(request_id, result)
        except errors.PinfoldError as error:
            reply = error_reply(request_id, error)
        except Exception as error:
            log.exception("a fault in Pinfold during %s", name)
            detail = str(error) if isinstance(error, OSError) else f"{type(error).__name__}; the daemon's log has more"
            reply = error_reply(request_id, errors.InternalError(f"{name} failed: {detail}"))
        if len(reply) > CALL_BYTES and not self._quota.affords(len(reply)):
            reply = error_reply(request_id, no_room(f"the answer of {name}, which was carried out"))
        return b"" if is_notification(request) else reply

    async def _dispatch(self, request: dict[str, Any], answered: anyio.Event) -> Result | None:
        """Runs the handler as the method's traits ask. None if the call was cancelled because its caller has gone."""
        name = request["method"]
        if name not in self._routes:
            raise errors.MethodNotFound(f"there is no method {name[:100]!r}: {suggest(name, self._routes)}")
        method, handler = self._routes[name]
        params = messages.params_of(request, method.params)
        work: Callable[[], Awaitable[Result]] = partial(handler, params)
        if method.on_connection:
            work = partial(handler, params, Streams(partial(self._open_stream, answered), self._close_stream))
        if method.large_answer:
            # A call waits only for those that would be slow for the same reason: its method, on its session.
            work = partial(self._outbox.in_turn, (name, getattr(params, "session_id", None)), work)
        with self._quota.holding(method.reserved_bytes) if method.reserved_bytes else nullcontext():
            # A notification is sent for its effect alone, so its sender need not stay.
            if not method.ends_with_caller or (is_notification(request) and not method.read_only):
                return await work()
            with self._until_hangup(_GRACE_SECONDS):
                return await work()
        return None

    async def _open_stream(self, answered: anyio.Event, stream: Stream) -> None:
        await self._tasks.start(self._forward, stream, answered)

    def _close_stream(self, stream_id: str) -> bool:
        if scope := self._streams.pop(stream_id, None):
            scope.cancel()
        return scope is not None

    async def _forward(self, stream: Stream, answered: anyio.Event, task_status: TaskStatus[None]) -> None:
        self._quota.add(CALL_BYTES)
        try:
            task_status.started()
            with self._until_hangup(0) as self._streams[stream.id]:
                await answered.wait()
                await stream.forward(self._outbox, self._quota)
        except errors.PinfoldError as error:
            # A notification cannot carry an error, and a stream's normal end would be a lie. The client opens it again.
            self._close(f"its subscription failed: {error}")
        finally:
            self._streams.pop(stream.id, None)
            self._quota.add(-CALL_BYTES)
