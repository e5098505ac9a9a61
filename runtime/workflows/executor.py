"""The one way to run things side by side."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import anyio
import anyio.lowlevel

from pinfold.contract.usage import Usage
from pinfold.runtime.budget import Meter, charge, metered
from pinfold.runtime.checks import require_seconds
from pinfold.runtime.errors import ConfigError, DeadlineError
from pinfold.runtime.loop.calling import awaited
from pinfold.runtime.workflows.recording.resume import Slot, at

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    index: int
    value: T | None = None
    error: Exception | None = None
    duration: float = 0.0


def require_timeout(value: object, what: str) -> None:
    """None is no limit."""
    if value is not None:
        require_seconds(value, what)


async def within(seconds: float | None, work: Callable[[], Awaitable[T]]) -> T:
    """Raises DeadlineError once the work has wound up. An answer that comes after the deadline does not count."""
    if seconds is None:
        return await awaited(work())
    missed = Slot("deadline", seconds)
    if missed.is_found:
        charge(missed.spent)
        raise _late(seconds)
    with metered() as meter, anyio.move_on_after(seconds) as limit:
        try:
            value = await awaited(work())
        except Exception:
            if not limit.cancel_called:
                raise
        if not limit.cancel_called:
            return value
    await missed.save(None, meter.usage, provisional=True)
    raise _late(seconds)


async def fan_out(
    jobs: Sequence[Callable[[], Awaitable[T]]],
    *,
    max_concurrency: int | None = None,
    timeout: float | None = None,
    member_timeout: float | None = None,
    enough: Callable[[Outcome[T]], bool] | None = None,
) -> list[Outcome[T]]:
    """The outcomes, in the order in which the jobs ended. No job is left running.

    `enough` sees each outcome once. When it says yes the other jobs are cancelled, and have no outcome.
    At `timeout` each unfinished job gets a DeadlineError. A job's `member_timeout` counts from its own start.
    A job's exception is its outcome, except a ConfigError, which ends all and is raised.
    A resumed run gets the same outcomes in the same order, and does not start the jobs that were cut short.
    """
    order = Slot("group", len(jobs))
    places = [order.place and order.place.child(str(index)) for index in range(len(jobs))]
    meters: dict[int, Meter] = {}
    outcomes: list[Outcome[T]] = []
    raised: list[Exception] = []
    decided = False

    async def outcome_of(index: int) -> Outcome[T]:
        began = time.monotonic()
        try:
            with at(places[index]), metered() as meters[index]:
                return Outcome(index, await within(member_timeout, jobs[index]), None, time.monotonic() - began)
        except ConfigError:
            raise
        except Exception as error:
            return Outcome(index, None, error, time.monotonic() - began)

    def is_enough(outcome: Outcome[T]) -> bool:
        nonlocal decided
        outcomes.append(outcome)
        decided = enough is not None and enough(outcome)
        return decided

    def unfinished() -> list[int]:
        return sorted(set(range(len(jobs))) - {outcome.index for outcome in outcomes})

    async def worker() -> None:
        try:
            for index in waiting:
                await anyio.lowlevel.checkpoint()
                if group.cancel_scope.cancel_called:
                    return
                outcome = await outcome_of(index)
                if group.cancel_scope.cancel_called:
                    return
                if is_enough(outcome):
                    group.cancel_scope.cancel()
                    return
        except Exception as error:
            raised.append(error)  # raised outside, or it would come wrapped in a group
            group.cancel_scope.cancel()

    ended_before, was_late = order.read() if order.is_found else ([], False)
    for index in ended_before:
        if is_enough(await outcome_of(index)):
            break
    waiting = iter([] if decided or (was_late and timeout is not None) else unfinished())
    async with anyio.create_task_group() as group:
        if timeout is not None:
            group.cancel_scope.deadline = anyio.current_time() + timeout
        for _ in range(min(len(jobs), max_concurrency or len(jobs))):
            group.start_soon(worker)
    if raised:
        raise raised[0]
    ended, cut_short = [outcome.index for outcome in outcomes], unfinished()
    if order.is_found and ended == ended_before:
        charge(order.spent)
    else:
        wasted = sum((meters[index].usage for index in cut_short if index in meters), Usage())
        await order.save((ended, bool(cut_short) and not decided), wasted, provisional=True)
    if timeout is not None and not decided:
        outcomes += [Outcome(index, None, _late(timeout), timeout) for index in cut_short]
    return outcomes


def _late(seconds: float) -> DeadlineError:
    return DeadlineError(f"no answer within {seconds:g} s")
