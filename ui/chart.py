"""Spend over time, as stacked bars. Positions are percentages, so that the chart fits any width."""

import math
import time
from dataclasses import dataclass
from datetime import datetime, timedelta

from pinfold.client.client import Client
from pinfold.contract.overview import SpendPeriod
from pinfold.contract.usage import Usage

_STALE_SECONDS = 60


@dataclass(frozen=True)
class Span:
    title: str
    minutes: int
    """Of one bar."""
    bars: int
    bars_a_label: int
    label: str
    """For `strftime`."""


SPANS = {
    "hour": Span("60 min", 2, 30, 5, "%H:%M"),
    "day": Span("24 hours", 60, 24, 4, "%H:%M"),
    "week": Span("7 days", 6 * 60, 28, 4, "%a"),
    "month": Span("30 days", 24 * 60, 30, 6, "%-d %b"),
}


@dataclass(frozen=True)
class Piece:
    series: int
    top: float
    height: float


@dataclass(frozen=True)
class Bar:
    start: datetime
    usage: Usage
    pieces: list[Piece]


@dataclass(frozen=True)
class Chart:
    span: Span
    bars: list[Bar]
    by_agent: dict[str, Usage]
    """In the order of the series."""
    total: Usage
    ceiling: float
    unpriced_calls: int


class ChartReader:
    """Only the latest bar grows, so the others are read again seldom, for the sake of deletions."""

    def __init__(self, client: Client, span: Span) -> None:
        self._client, self._span = client, span
        self._periods: list[SpendPeriod] = []
        self._all_read_at = 0.0

    async def read(self) -> Chart:
        span, spend, now = self._span, self._client.overview.spend, datetime.now().astimezone()
        midnight, step = now.replace(hour=0, minute=0, second=0, microsecond=0), timedelta(minutes=span.minutes)
        latest = midnight + step * ((now - midnight) // step)
        is_fresh = time.monotonic() - self._all_read_at < _STALE_SECONDS
        if self._periods and self._periods[-1].start == latest and is_fresh:
            self._periods[-1:] = await spend(latest, step=step.total_seconds(), periods=1)
        else:
            self._periods = await spend(latest - step * (span.bars - 1), step=step.total_seconds(), periods=span.bars)
            self._all_read_at = time.monotonic()
        return chart_of(span, self._periods)


def chart_of(span: Span, periods: list[SpendPeriod]) -> Chart:
    agents = sorted({agent for period in periods for agent in period.by_agent})
    totals = [sum(period.by_agent.values(), Usage()) for period in periods]
    ceiling = _round_up(max(total.cost_usd or 0 for total in totals))
    bars = []
    for period, total in zip(periods, totals, strict=True):
        top, pieces = 100.0, []
        for series, agent in enumerate(agents):
            if height := 100 * (period.by_agent.get(agent, Usage()).cost_usd or 0) / ceiling:
                pieces.append(Piece(series, top := top - height, height))
        bars.append(Bar(period.start.astimezone(), total, pieces))
    by_agent = {agent: sum((each.by_agent.get(agent, Usage()) for each in periods), Usage()) for agent in agents}
    return Chart(span, bars, by_agent, sum(totals, Usage()), ceiling, sum(each.unpriced_calls for each in periods))


def _round_up(dollars: float) -> float:
    """To a figure whose half is a whole number of cents."""
    power: float = 10.0 ** math.floor(math.log10(max(dollars, 0.02)))
    return next(step * power for step in (2, 4, 6, 8, 10) if step * power >= dollars)
