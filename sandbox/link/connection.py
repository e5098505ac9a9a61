"""A link to a guest that is made anew when it breaks, and calls over it by name. `client.py` gives them types."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

import anyio

from pinfold.common.wakeup import Signal
from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.base import Backend, SandboxGone
from pinfold.sandbox.link.channels import Channel, GuestMisbehaved, Json, Link, LinkBroken, Relay

T = TypeVar("T")

_ANSWER_SECONDS = 60
_RECONNECT_SECONDS = 30


class Unreachable(SandboxUnavailable):
    """The way to a sandbox is down, which says nothing of the sandbox. It is worth `patience` seconds of waiting."""

    def __init__(self, message: str, patience: float = _RECONNECT_SECONDS) -> None:
        super().__init__(message)
        self.patience = patience


class GuestConnection:
    """Holds the current link to one sandbox, and gives the sandbox up when its guest is silent or misbehaves."""

    def __init__(self, backend: Backend, name: str, token: str) -> None:
        self._backend = backend
        self._name = name
        self._token = token
        self._link: Link | None = None
        self._changed = Signal()
        self._awaited: dict[object, float] = {}  # since when, for each answer that has a deadline
        self._reachable_since = 0.0  # infinite while it is not: the guest is not to blame for that time
        self.loss: SandboxUnavailable | None = None

    async def stay_connected(self, relay: Relay) -> None:
        """Returns when the sandbox is lost; `loss` then says how."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._end_if_silent, tasks.cancel_scope)
                self.loss = await self._connect_until_lost(relay)
                tasks.cancel_scope.cancel()
        finally:
            self.loss = self.loss or SandboxGone("the sandbox has ended")
            self._changed.notify()

    async def _connect_until_lost(self, relay: Relay) -> SandboxUnavailable:
        lost_at = anyio.current_time()
        give_up_at, pause = lost_at + _RECONNECT_SECONDS, 0.005
        while True:
            try:
                with anyio.fail_after(_ANSWER_SECONDS):
                    stream = await self._backend.connect(self._name)
                self._reachable_since = min(self._reachable_since, time.monotonic())
                async with stream:
                    link = Link(stream, self._token)
                    with anyio.fail_after(_ANSWER_SECONDS):
                        await link.greet()
                    self._link = link
                    self._changed.notify()
                    failure = await link.run(relay)
                lost_at = anyio.current_time()
                give_up_at, pause = lost_at + _RECONNECT_SECONDS, 0.005
            except TimeoutError:
                return GuestMisbehaved(f"the sandbox's guest did not answer within {_ANSWER_SECONDS} s")
            except Unreachable as error:
                failure = error
                self._reachable_since = math.inf
                if anyio.current_time() < lost_at + error.patience:
                    give_up_at = anyio.current_time() + _RECONNECT_SECONDS
            except SandboxUnavailable as error:
                failure = error
            if isinstance(failure, SandboxGone | GuestMisbehaved) or anyio.current_time() > give_up_at:
                return failure
            await anyio.sleep(pause)
            pause = min(pause * 2, 1)

    async def _end_if_silent(self, connecting: anyio.CancelScope) -> None:
        """One timer for all calls, as one for each would slow them."""
        waited = 0.0
        while waited < _ANSWER_SECONDS:
            await anyio.sleep(_ANSWER_SECONDS - waited)
            since = max(min(self._awaited.values(), default=math.inf), self._reachable_since)
            waited = max(time.monotonic() - since, 0)
        self.loss = self._condemn(f"did not answer within {_ANSWER_SECONDS} s")
        connecting.cancel()

    async def open(self, call: str, request: Json) -> Channel:
        """Waits out a reconnect."""
        while not self.loss:
            if self._link and not self._link.failure:
                return self._link.open(call, request)
            await self._changed.wait()
        raise self.loss

    @asynccontextmanager
    async def job(self, name: str, request: Json) -> AsyncIterator[Channel]:
        async with await self.open("job", {"name": name, "request": request}) as channel:
            yield channel

    async def call(self, call: str, request: Json | None = None, data: bytes | None = None) -> Json:
        """For a call that the guest answers by itself, and that is safe to repeat over a new link."""
        return await self._promptly(self.wait_for(call, request or {}, data))

    async def wait_for(self, call: str, request: Json, data: bytes | None = None) -> Json:
        """The same, for one that takes as long as it takes."""
        return (await self.repeat(call, request, data, 0))[0]

    async def repeat(self, call: str, request: Json, data: bytes | None, limit: int) -> tuple[Json, bytes]:
        """The same, for one that also sends up to `limit` bytes."""
        while True:
            try:
                return await self._exchange(call, request, data, limit)
            except LinkBroken:
                if self.loss:
                    raise self.loss from None

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Around the reading of an answer: one of the wrong shape costs the guest its sandbox."""
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            raise self._condemn("sent an answer of the wrong shape") from None

    async def _exchange(self, call: str, request: Json, data: bytes | None, limit: int) -> tuple[Json, bytes]:
        output = bytearray()
        async with await self.open(call, request) as channel:
            if data is not None:
                await channel.send(data)
                await channel.send_eof()
            while part := await channel.read():
                output += part
                if len(output) > limit:
                    raise self._condemn("sent more than was asked for")
        return channel.result, bytes(output)

    async def _promptly(self, answer: Awaitable[T]) -> T:
        self._awaited[answer] = time.monotonic()
        try:
            return await answer
        finally:
            del self._awaited[answer]

    def _condemn(self, fault: str) -> GuestMisbehaved:
        error = GuestMisbehaved(f"the sandbox's guest {fault}")
        if self._link:
            self._link.fail(error)
        return error
