"""One dollar cap over everything that runs inside a `with` block: models and coding agents, nested or parallel."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

from pinfold.contract.usage import Usage
from pinfold.runtime.errors import BudgetError, ConfigError, RunError

__all__ = ["Budget"]

_in_force: ContextVar[tuple["Budget", ...]] = ContextVar("budgets", default=())
_meters: ContextVar[tuple["Meter", ...]] = ContextVar("meters", default=())


class Budget:
    """No model call starts once it is spent, and a run that is refused one ends with the reason `budget`.

    Each run may overshoot by the call that it had begun. A call of unknown price spends it all.
    """

    def __init__(self, usd: float) -> None:
        if isinstance(usd, bool) or not isinstance(usd, int | float) or not 0 < usd < math.inf:
            raise ConfigError(f"a budget is a number of dollars above zero, not {usd!r}")
        self.usd = usd
        self.usage = Usage()

    @property
    def remaining_usd(self) -> float:
        return 0.0 if self.usage.cost_usd is None else max(0.0, round(self.usd - self.usage.cost_usd, 10))

    def __enter__(self) -> Self:
        _in_force.set((*_in_force.get(), self))  # no token is kept: tasks that share a budget leave it in any order
        return self

    def __exit__(self, *_: object) -> None:
        entered = list(reversed(_in_force.get()))
        entered.remove(self)
        _in_force.set(tuple(reversed(entered)))


class Meter:
    usage = Usage()

    def cover(self, reported: Usage) -> None:
        """Charges for a model or a runner that knows nothing of budgets, and so has charged nothing itself."""
        if self.usage is Meter.usage or self.usage == Meter.usage:
            charge(reported)


@contextmanager
def metered() -> Iterator[Meter]:
    """Counts what is charged in the block, also by runs that then fail or are cancelled. It limits nothing."""
    meter = Meter()
    token = _meters.set((*_meters.get(), meter))
    try:
        yield meter
    finally:
        _meters.reset(token)


def remaining_usd() -> float | None:
    """Of the tightest budget in force; None when there is none."""
    return min((budget.remaining_usd for budget in _in_force.get()), default=None)


def require_budget() -> None:
    if remaining_usd() == 0:
        raise BudgetError(why_spent())


def why_spent() -> str:
    if any(budget.usage.cost_usd is None for budget in _in_force.get()):
        return "a model call had no known price, so the budget cannot be kept; give the model its `price`"
    return "the budget is spent"


def is_budget(error: BaseException | None) -> bool:
    """Whether a call, a step or a pattern failed because a budget was spent."""
    return isinstance(error, RunError) and getattr(error, "reason", None) == "budget"


def charge(usage: Usage) -> None:
    for budget in set(_in_force.get()):
        budget.usage += usage
    for meter in _meters.get():
        meter.usage = usage if meter.usage is Meter.usage else meter.usage + usage
