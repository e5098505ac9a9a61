"""The tasks that run one connection's calls and streams."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Self

import anyio


@dataclass(eq=False)
class Lifetime:
    """What ends one task early."""

    scope: anyio.CancelScope
    grace: float = math.inf  # the seconds for which the task may outlive its client


class ClientTasks:
    """Owns the tasks that work for one client, and cancels those that it no longer needs once it has hung up.

    Like an anyio task group, it waits for its tasks on leaving, and cancels them if it is cancelled. It is not one,
    because a task of anyio's and a second cancel scope would add a sixth to the time of a small call.
    """

    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self._on_fault = on_fault
        self._running: dict[Lifetime, asyncio.Task[None]] = {}
        self._hung_up_at = math.inf

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            while self._running and error_type is None:
                await asyncio.wait(self._running.values())
        finally:
            with anyio.CancelScope(shield=True):
                while self._running:
                    for lifetime in self._running:
                        lifetime.scope.cancel()
                    await asyncio.wait(self._running.values())

    def start(self, work: Callable[[Lifetime], Awaitable[None]]) -> Lifetime:
        lifetime = Lifetime(anyio.CancelScope())
        self._running[lifetime] = asyncio.create_task(self._run(lifetime, work))
        return lifetime

    def end_with_client(self, lifetime: Lifetime, grace: float) -> None:
        """The task will be cancelled `grace` seconds after the client has hung up."""
        lifetime.grace = grace
        if self._hung_up_at < math.inf:
            lifetime.scope.deadline = self._hung_up_at + grace

    def note_hangup(self) -> None:
        self._hung_up_at = anyio.current_time()
        for lifetime in self._running:
            lifetime.scope.deadline = self._hung_up_at + lifetime.grace

    async def _run(self, lifetime: Lifetime, work: Callable[[Lifetime], Awaitable[None]]) -> None:
        try:
            with lifetime.scope:
                await work(lifetime)
        except Exception as error:
            self._on_fault(error)
        finally:
            del self._running[lifetime]
