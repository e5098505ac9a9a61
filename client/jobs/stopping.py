"""Lets a caller's `stop` cut short the slow steps before a job exists."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from pinfold.contract.errors import PinfoldError

T = TypeVar("T")


async def unless_stopped(stop: anyio.Event, work: Callable[[], Awaitable[T]]) -> T | None:
    """None once `stop` is set, which cancels the work."""
    outcome: T | PinfoldError | None = None

    async def run() -> None:
        nonlocal outcome
        try:
            outcome = await work()
        except PinfoldError as error:
            outcome = error  # The task group would wrap a raised error in a group.
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        await stop.wait()
        tasks.cancel_scope.cancel()
    if isinstance(outcome, PinfoldError):
        raise outcome
    return None if stop.is_set() else outcome
