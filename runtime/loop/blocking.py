"""`run_sync`, for programs with no event loop."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import TypeVar, Unpack

from pinfold.runtime.errors import ConfigError
from pinfold.runtime.run import AgentLike, OutputT, RunOptions, RunResult

T = TypeVar("T")


def blocking(work: Callable[[], Awaitable[T]]) -> T:
    """Runs it on the event loop of `SyncClient`, so that a client or a lock lasts from one call to the next."""
    from pinfold.client.sync import run_blocking

    if _in_event_loop():
        raise ConfigError("run_sync would stop the event loop that it is called from; use `await run(...)` there")
    return run_blocking(work)


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class Runner(ABC):
    """Gives a runner its `run_sync`."""

    @abstractmethod
    async def run(
        self, agent: AgentLike, message: str, **options: Unpack[RunOptions[OutputT]]
    ) -> RunResult[OutputT]: ...

    def run_sync(self, agent: AgentLike, message: str, **options: Unpack[RunOptions[OutputT]]) -> RunResult[OutputT]:
        """`run` without `await`."""
        return blocking(lambda: self.run(agent, message, **options))
