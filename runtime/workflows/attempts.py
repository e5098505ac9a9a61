"""The one way to try until it is good, and the waits between tries."""

import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import anyio
import anyio.lowlevel

from pinfold.runtime.budget import is_budget, remaining_usd, why_spent
from pinfold.runtime.checks import require_seconds
from pinfold.runtime.errors import BudgetError, ConfigError, DeadlineError
from pinfold.runtime.loop.calling import settled
from pinfold.runtime.workflows.executor import within
from pinfold.runtime.workflows.recording.resume import recorded
from pinfold.runtime.workflows.workflow import Scope


class Backoff(Protocol):
    def delay(self, attempt: int, /) -> float:
        """Seconds to wait after this attempt, counted from 0."""


class FixedBackoff:
    def __init__(self, seconds: float = 1.0) -> None:
        require_seconds(seconds, "a backoff's seconds", zero=True)
        self._seconds = seconds

    def delay(self, attempt: int, /) -> float:
        return self._seconds


class ExponentialBackoff:
    def __init__(self, *, initial: float = 1.0, maximum: float = 60.0) -> None:
        require_seconds(initial, "a backoff's initial", zero=True)
        require_seconds(maximum, "a backoff's maximum", zero=True)
        self._initial = initial
        self._maximum = maximum

    def delay(self, attempt: int, /) -> float:
        return min(self._initial * 2.0 ** min(attempt, 1000), self._maximum)  # a higher power would overflow


class JitteredBackoff(ExponentialBackoff):
    """From half of the exponential wait to all of it."""

    def delay(self, attempt: int, /) -> float:
        return super().delay(attempt) * random.uniform(0.5, 1)


@dataclass(frozen=True)
class Ending:
    reason: str
    attempts: int
    """How many began."""
    error: Exception | None = None


async def repeat(
    attempt: Callable[[int], Awaitable[str | None]],
    scope: Scope,
    *,
    max_attempts: int,
    exhausted: str = "max_attempts",
    retryable: Callable[[Exception], bool] | None = None,
    backoff: Backoff | None = None,
    timeout: float | None = None,
    on_retry: Callable[[int, Exception | None], object] | None = None,
) -> Ending:
    """`attempt(n)` tries and judges: it returns the reason to stop, or None to go again.

    The other reasons are `exhausted`, `error` for an exception that is not retryable, `timeout` and `budget`.
    Only a ConfigError is raised. The scope's hooks hear of each attempt as an iteration.
    """
    begun = 0
    error: Exception | None = None

    async def wait(after: int) -> None:
        if on_retry is not None:
            await settled(on_retry(after, error))
        await anyio.sleep(backoff.delay(after) if backoff else 0)

    async def attempts() -> Ending:
        nonlocal begun, error
        for number in range(max_attempts):
            if number and (backoff or on_retry) and remaining_usd() != 0:
                await recorded("wait", partial(wait, number - 1), provisional=True)
            await anyio.lowlevel.checkpoint()
            if remaining_usd() == 0:
                return Ending("budget", begun, error or BudgetError(why_spent()))
            begun += 1
            await scope.emit("pattern.iteration.start", iteration=number)
            try:
                reason, error = await attempt(number), None
            except ConfigError:
                raise
            except Exception as raised:
                error = raised
                reason = "budget" if is_budget(error) else None if retryable and retryable(error) else "error"
            if timeout is not None:
                await anyio.lowlevel.checkpoint_if_cancelled()  # an attempt that ends after the deadline does not count
            await scope.emit("pattern.iteration.complete", iteration=number, error=error)
            if reason is not None:
                return Ending(reason, begun, error)
        return Ending(exhausted, begun, error)

    if timeout is None:
        return await attempts()
    try:
        return await within(timeout, attempts)
    except DeadlineError:
        late = DeadlineError(f"{scope.name} had no success within {timeout:g} s")
        late.__cause__ = error
        return Ending("timeout", begun, late)
