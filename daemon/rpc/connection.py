"""JSON-RPC 2.0 on one connection: concurrent calls, batches, notifications and subscriptions."""

import asyncio
import logging
import math
import select
import socket
from collections.abc import Awaitable
from functools import partial
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup, TaskStatus

from pinfold.contract import errors, methods
from pinfold.contract.limits import KIB, MAX_CALLS_IN_FLIGHT, MAX_OUTPUT_BYTES, MIB
from pinfold.contract.model import Result
from pinfold.contract.processes import RunParams
from pinfold.contract.sessions import Subscribed, SubscribeParams, UnsubscribeParams
from pinfold.daemon.methods.registry import Handler, Handlers
from pinfold.daemon.methods.subscriptions import Subscription
from pinfold.daemon.rpc import messages
from pinfold.daemon.rpc.lines import Dropped, LineSplitter
from pinfold.daemon.rpc.messages import error_reply, id_of, is_notification
from pinfold.daemon.rpc.outbox import Outbox
from pinfold.daemon.rpc.quota import CALL_BYTES, Quota, no_room
from pinfold.daemon.sessions.supervisor import Supervisor

log = logging.getLogger(__name__)

T = TypeVar("T")
_Job = tuple[Any, int]

_GRACE_SECONDS = 2  # for the reads and commands of a client that has hung up
_REFUSALS_BYTES = 32 * MIB  # how far unread refusals may overdraw a quota
_LARGE_READS = {
    method.name
    for method in (
        methods.RPC_DISCOVER,
        methods.SESSIONS_GET,
        methods.SESSIONS_LIST,
        methods.EVENTS_LIST,
        methods.APPROVALS_LIST,
        methods.PROCESSES_LIST,
        methods.FS_READ,
        methods.FS_LIST,
        methods.WORKSPACE_DIFF,
    )
}


class Connection:
    def __init__(self, client: socket.socket, quota: Quota, supervisor: Supervisor, handlers: Handlers) -> None:
        self._handlers: dict[str, Handler[Any, Result]] = handlers
        self._socket = client
        self._quota = quota
        self._supervisor = supervisor
        self._splitter = LineSplitter(quota)
        self._outbox = Outbox(client, quota)
        self._subscriptions: dict[str, anyio.CancelScope] = {}
        self._calls = 0
        self._spare: asyncio.Future[_Job | None] | None = None  # what a task that has answered waits for
        self._may_send_more = True
        self._hung_up_at = math.inf
        self._graces: dict[anyio.CancelScope, float] = {}
        self._tasks: TaskGroup
        self._own_tasks: TaskGroup

    async def serve(self) -> None:
        """Until the client has stopped sending and its calls are done."""
        async with anyio.create_task_group() as self._own_tasks:
            self._own_tasks.start_soon(self._outbox.write_forever)
            async with anyio.create_task_group() as self._tasks:
                await self._read_to_the_end()
                self._may_send_more = False
                self._wake_spare(None)
                self._own_tasks.start_soon(self._notice_hangup)
            await self._outbox.flushed()
            self._own_tasks.cancel_scope.cancel()

    def _close(self, why: str) -> None:
        log.warning("closing a connection: %s", why)
        self._own_tasks.cancel_scope.cancel()

    async def _read_to_the_end(self) -> None:
        # In a callback, since `anyio.wait_readable` would register the socket anew for each request.
        loop = asyncio.get_running_loop()
        ended = loop.create_future()

        def read() -> None:
            try:
                if not ended.done() and not self._read():
                    ended.set_result(None)
            except Exception as error:
                ended.set_exception(error)

        loop.add_reader(self._socket.fileno(), read)
        try:
            await ended
        finally:
            loop.remove_reader(self._socket.fileno())

    def _read(self) -> bool:
        """Whether more may come."""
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

    async def _while_wanted(self, scope: anyio.CancelScope, grace: float, work: Awaitable[T]) -> T:
        """For work that ends with its client, by the scope that it runs in. Other calls are carried out to the end."""
        if self._hung_up_at < math.inf:
            scope.deadline = self._hung_up_at + grace
        self._graces[scope] = grace
        try:
            return await work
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
        if self._calls + len(self._subscriptions) + len(requests) > MAX_CALLS_IN_FLIGHT:
            busy = errors.Overloaded(f"a connection may have {MAX_CALLS_IN_FLIGHT} calls in flight; wait for answers")
        elif not self._quota.affords(size):
            busy = no_room("this call")
        else:
            self._calls += len(requests)
            self._quota.add(size)
            if not self._wake_spare((message, size)):
                self._tasks.start_soon(self._work, [(message, size)])
            return
        self._reply(message, [error_reply(id_of(each), busy) for each in requests if not is_notification(each)])

    def _wake_spare(self, job: _Job | None) -> bool:
        spare, self._spare = self._spare, None
        if spare is None or spare.cancelled():
            return False
        spare.set_result(job)
        return True

    async def _work(self, jobs: list[_Job]) -> None:
        """One task and its scope stay for the next call, as new ones would be a quarter of a small call's time."""
        with anyio.CancelScope() as scope:  # only a hang-up cancels it, and no call follows that
            while jobs:
                await self._answer(*jobs.pop(), scope)
                if self._may_send_more and self._spare is None:
                    self._spare = asyncio.get_running_loop().create_future()
                    jobs = list(filter(None, [await self._spare]))

    async def _answer(self, message: Any, size: int, scope: anyio.CancelScope) -> None:
        requests = message if isinstance(message, list) else [message]
        replies = [b""] * len(requests)
        answered = asyncio.Event()  # subscriptions start after their answer

        async def call(index: int, scope: anyio.CancelScope) -> None:
            replies[index] = await self._call(requests[index], scope, answered)
            self._quota.add(len(replies[index]))

        async def call_apart(index: int) -> None:
            with anyio.CancelScope() as own:
                await call(index, own)

        try:
            if len(requests) == 1:
                await call(0, scope)
            else:
                async with anyio.create_task_group() as batch:
                    for index in range(len(requests)):
                        batch.start_soon(call_apart, index)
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

    async def _call(self, request: Any, scope: anyio.CancelScope, answered: asyncio.Event) -> bytes:
        """The reply, or nothing if none is wanted."""
        try:
            messages.check_request(request)
        except errors.InvalidRequest as error:
            return error_reply(id_of(request), error)
        name, request_id = request["method"], request.get("id")
        try:
            reply = messages.result_reply(request_id, await self._dispatch(request, scope, answered))
        except errors.PinfoldError as error:
            reply = error_reply(request_id, error)
        except Exception as error:
            log.exception("a fault in Pinfold during %s", name)
            detail = str(error) if isinstance(error, OSError) else f"{type(error).__name__}; the daemon's log has more"
            reply = error_reply(request_id, errors.InternalError(f"{name} failed: {detail}"))
        if len(reply) > CALL_BYTES and not self._quota.affords(len(reply)):
            reply = error_reply(request_id, no_room(f"the answer of {name}, which was carried out"))
        return b"" if is_notification(request) else reply

    async def _dispatch(self, request: dict[str, Any], scope: anyio.CancelScope, answered: asyncio.Event) -> Result:
        name, params = request["method"], messages.params_of(request)
        if name in _LARGE_READS:
            # It waits only for calls that are slow for the same reason as it would be.
            source = (name, getattr(params, "session_id", None))
            read = partial(self._handlers[name], self._supervisor, params)
            return await self._while_wanted(scope, _GRACE_SECONDS, self._outbox.in_turn(source, read))
        if isinstance(params, SubscribeParams):
            subscription = await Subscription.open(self._supervisor, params)
            await self._tasks.start(self._forward, subscription, answered)
            return Subscribed(subscription_id=subscription.id)
        if isinstance(params, UnsubscribeParams):
            if params.subscription_id not in self._subscriptions:
                raise errors.NotFound("this connection has no such subscription; it may have ended with its session")
            self._subscriptions.pop(params.subscription_id).cancel()
            return methods.Empty()
        if isinstance(params, RunParams):
            # A command may take any time, so it cannot wait its turn. Room for its output is set aside instead.
            grace = math.inf if is_notification(request) else _GRACE_SECONDS
            with self._quota.holding(2 * MAX_OUTPUT_BYTES):
                return await self._while_wanted(scope, grace, self._handlers[name](self._supervisor, params))
        return await self._handlers[name](self._supervisor, params)

    async def _forward(
        self, subscription: Subscription, answered: asyncio.Event, task_status: TaskStatus[None]
    ) -> None:
        self._quota.add(CALL_BYTES)
        try:
            task_status.started()
            with anyio.CancelScope() as scope:
                self._subscriptions[subscription.id] = scope
                await answered.wait()
                await self._while_wanted(scope, 0, subscription.forward(self._outbox, self._quota))
        except errors.PinfoldError as error:
            # A notification cannot carry an error, and `events.end` would be a lie. The client subscribes again.
            self._close(f"its subscription failed: {error}")
        finally:
            self._subscriptions.pop(subscription.id, None)
            self._quota.add(-CALL_BYTES)
