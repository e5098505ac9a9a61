"""Turns the egress proxy's decisions into a bounded number of events."""

from collections.abc import Callable

from pinfold.contract.errors import Problem, message_and_problem
from pinfold.contract.events import NetworkAllowedEvent, NetworkBlockedEvent
from pinfold.gateway.egress.hosts import Destination

MAX_DESTINATIONS = 100  # of each verdict, between two flushes

Report = Callable[[NetworkAllowedEvent | NetworkBlockedEvent], None]
_OTHERS = Destination("*", 0)
_OTHERS_MESSAGE = f"more than {MAX_DESTINATIONS} hosts were blocked; the rest are only counted"


class Decisions:
    """Reports the first of like decisions at once, and the number of the others on `flush`."""

    def __init__(self, report: Report) -> None:
        self._report = report
        # The two verdicts are counted apart, so that a flood of blocked hosts cannot hide where data really went.
        self._allowed: dict[tuple[Destination, str | Problem | None], int] = {}
        self._blocked: dict[tuple[Destination, str | Problem | None], int] = {}

    def record(self, destination: Destination, blocked_because: Problem | None) -> None:
        repeats = self._blocked if blocked_because else self._allowed
        key: tuple[Destination, str | Problem | None] = (destination, blocked_because)
        if key not in repeats and len(repeats) >= MAX_DESTINATIONS:
            key = (_OTHERS, _OTHERS_MESSAGE if blocked_because else None)
        if key in repeats:
            repeats[key] += 1
        else:
            repeats[key] = 0
            self._emit(*key, count=1)

    def flush(self) -> None:
        repeats, self._allowed, self._blocked = self._allowed | self._blocked, {}, {}
        for key, count in repeats.items():
            if count:
                self._emit(*key, count=count)

    def _emit(self, to: Destination, blocked_because: str | Problem | None, *, count: int) -> None:
        message, problem = message_and_problem(blocked_because)
        if message:
            self._report(NetworkBlockedEvent(host=to.host, port=to.port, count=count, message=message, problem=problem))
        else:
            self._report(NetworkAllowedEvent(host=to.host, port=to.port, count=count))
