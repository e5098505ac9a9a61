"""One dollar cap over everything that runs inside a `with` block: models and coding agents, nested or parallel."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from typing import Self

from pinfold.contract.usage import Usage
from pinfold.runtime.errors import ConfigError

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
        self._entered: list[Token[tuple[Budget, ...]]] = []

    @property
    def remaining_usd(self) -> float:
        return 0.0 if self.usage.cost_usd is None else max(0.0, round(self.usd - self.usage.cost_usd, 10))

    def __enter__(self) -> Self:
        self._entered.append(_in_force.set((*(other for other in _in_force.get() if other is not self), self)))
        return self

    def __exit__(self, *_: object) -> None:
        _in_force.reset(self._entered.pop())


class Meter:
    usage = Usage()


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


def charge(usage: Usage) -> None:
    for budget in _in_force.get():
        budget.usage += usage
    for meter in _meters.get():
        meter.usage += usage
