"""What clients may take of the daemon. A client is a process, and gets half at most, so one cannot lock others out."""

import asyncio
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from pinfold.contract.errors import Overloaded
from pinfold.contract.limits import (
    KIB,
    MAX_CLIENT_CONNECTIONS,
    MAX_CLIENT_HELD_BYTES,
    MAX_CONNECTIONS,
    MAX_HELD_BYTES,
    MIB,
)

CALL_BYTES = 16 * KIB  # a call's task, and a small answer
_ASSURED_BYTES = 64 * KIB  # for each connection, so that a small call works however full the daemon is
_LANE_WIDTH = 4


class Quotas:
    """Counts the connections and the memory of all clients of the daemon."""

    def __init__(self) -> None:
        self.held = 0
        self.held_by: Counter[int] = Counter()
        self.connections_of: Counter[int] = Counter()
        self._lanes: WeakValueDictionary[int, asyncio.Semaphore] = WeakValueDictionary()
        self._newest_lanes: deque[asyncio.Semaphore] = deque(maxlen=64)  # kept, as the next call often wants the same

    def open(self, pid: int) -> "Quota":
        cure = "close some, as one can carry many calls"
        if self.connections_of[pid] >= MAX_CLIENT_CONNECTIONS:
            raise Overloaded(f"a process may have {MAX_CLIENT_CONNECTIONS} connections; {cure}")
        if self.connections_of.total() >= MAX_CONNECTIONS:
            raise Overloaded(f"the daemon has {MAX_CONNECTIONS} connections; {cure}")
        self.connections_of[pid] += 1
        return Quota(self, pid)

    def lane(self, key: Hashable) -> asyncio.Semaphore:
        """Lets a few tasks that have the same key through at a time, in order."""
        if (lane := self._lanes.get(hash(key))) is None:  # the key itself may be large, and would be kept
            lane = self._lanes[hash(key)] = asyncio.Semaphore(_LANE_WIDTH)
            self._newest_lanes.append(lane)
        return lane


class Quota:
    """The memory that is held for one connection."""

    def __init__(self, quotas: Quotas, pid: int) -> None:
        self._quotas = quotas
        self._pid = pid
        self._held = 0
        self.lane = quotas.lane

    def affords(self, size: int, overdraft: int = 0) -> bool:
        return self._held + size <= _ASSURED_BYTES or (
            self._quotas.held_by[self._pid] + size <= MAX_CLIENT_HELD_BYTES + overdraft
            and self._quotas.held + size <= MAX_HELD_BYTES + overdraft
        )

    def add(self, size: int) -> None:
        """A negative size gives memory back."""
        self._held += size
        self._quotas.held_by[self._pid] += size
        self._quotas.held += size

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        if not self.affords(size):
            raise no_room("this call")
        self.add(size)
        try:
            yield
        finally:
            self.add(-size)

    def close(self) -> None:
        self.add(-self._held)
        self._quotas.connections_of[self._pid] -= 1
        if not self._quotas.connections_of[self._pid]:
            del self._quotas.connections_of[self._pid], self._quotas.held_by[self._pid]


def no_room(what: str) -> Overloaded:
    return Overloaded(
        f"no room for {what}: the daemon holds {MAX_CLIENT_HELD_BYTES // MIB} MiB for a process and "
        f"{MAX_HELD_BYTES // MIB} MiB for all; read your answers, and ask for less at a time"
    )
