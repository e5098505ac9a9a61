"""Splits a client's bytes into lines, in bounded memory. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass

from pinfold.contract.errors import PinfoldError, TooLarge
from pinfold.contract.limits import MAX_LINE_BYTES
from pinfold.daemon.rpc.messages import HEAD_BYTES
from pinfold.daemon.rpc.quota import Quota, no_room


@dataclass(frozen=True)
class Dropped:
    """A line that was refused unread. Its first bytes may show its id."""

    head: bytes
    error: PinfoldError


class LineSplitter:
    """Holds the unfinished line of one connection, and counts it against the client's quota."""

    def __init__(self, quota: Quota, limit: int = MAX_LINE_BYTES) -> None:
        self._quota = quota
        self._limit = limit
        self._head_bytes = min(HEAD_BYTES, limit)
        self._unfinished = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> Iterator[bytes | Dropped]:
        """A line that cannot be held is reported once, as soon as that is known."""
        *ends, rest = data.split(b"\n")
        for line in ends:
            if self._unfinished or self._skipping or len(line) > self._head_bytes:  # a short, whole line is not held
                yield from self._hold(line)
                line, self._skipping = self._take(), False
            if line and not line.isspace():
                yield line
        if rest:
            yield from self._hold(rest)

    def _hold(self, part: bytes) -> Iterator[Dropped]:
        if not part or self._skipping:
            return
        if len(self._unfinished) + len(part) > self._limit:
            cure = "send a large file in parts, with 'append'"
            yield self._drop(part, TooLarge(f"a line may have {self._limit} bytes; {cure}"))
        elif len(self._unfinished) + len(part) > HEAD_BYTES and not self._quota.affords(len(part)):
            yield self._drop(part, no_room("this line"))
        else:
            self._unfinished += part
            self._quota.add(len(part))

    def _drop(self, part: bytes, error: PinfoldError) -> Dropped:
        self._skipping = True
        return Dropped((self._take(HEAD_BYTES) + part)[: self._head_bytes], error)

    def _take(self, most: int | None = None) -> bytes:
        line, self._unfinished = self._unfinished, bytearray()
        self._quota.add(-len(line))
        return bytes(memoryview(line)[:most])
