"""Notices that the client of an attached session or job is gone.

A process outlasts a restart of the daemon, as no connection does. So an idle client need do nothing to stay attached.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio

from pinfold.daemon.state.records import Holder

GONE = "its client was gone for 10 s"
_GRACE_SECONDS = 10
_POLL_SECONDS = 0.5


class Attachments:
    """Counts the subscriptions that hold each session or job, by its id."""

    def __init__(self) -> None:
        self._holds: Counter[str] = Counter()

    @contextmanager
    def holding(self, held_id: str) -> Iterator[None]:
        self._holds += Counter([held_id])
        try:
            yield
        finally:
            self._holds -= Counter([held_id])

    async def until_gone(self, held_id: str, holder: Holder) -> None:
        """The time counts from this daemon's start at the earliest."""
        seen_at = anyio.current_time()
        while anyio.current_time() - seen_at < _GRACE_SECONDS:
            await anyio.sleep(_POLL_SECONDS)
            if held_id in self._holds or (holder.started and holder_of(holder.pid) == holder):
                seen_at = anyio.current_time()


def holder_of(pid: int) -> Holder:
    """By its start in clock ticks since the boot, which unlike a date does not shift when the clock is set."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return Holder(pid=pid, started=None)
    return Holder(pid=pid, started=None if state == b"Z" else fields[18].decode())
