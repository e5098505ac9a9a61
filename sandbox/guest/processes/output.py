"""The latest output of a started process. No I/O."""

from __future__ import annotations

from array import array
from bisect import bisect_right

STREAMS = ("stdout", "stderr")


class Log:
    """Both streams in the order in which they were read. An offset counts the bytes of both, from the start."""

    def __init__(self) -> None:
        self.start = 0  # the offset of the oldest byte that is kept
        self._kept = bytearray()
        self._first_stream = 0  # of that byte
        self._changes = array("Q")  # the offsets at which the other stream takes over

    @property
    def end(self) -> int:
        return self.start + len(self._kept)

    def append(self, stream: int, data: bytes) -> None:
        if data and stream != (self._first_stream + len(self._changes)) % 2:
            self._changes.append(self.end)
        self._kept += data

    def forget(self, offset: int) -> None:
        """Drops all before it."""
        if offset > self.start:
            del self._kept[: offset - self.start]
            self.start = offset
            passed = bisect_right(self._changes, offset)
            self._first_stream = (self._first_stream + passed) % 2
            del self._changes[:passed]

    def read(self, offset: int, max_bytes: int, max_parts: int) -> list[tuple[str, bytes]]:
        """From an offset that is kept: each run of one stream, with that stream's name."""
        last = min(self.end, offset + max_bytes)
        passed = bisect_right(self._changes, offset)
        parts: list[tuple[str, bytes]] = []
        while offset < last and len(parts) < max_parts:
            stop = min(self._changes[passed], last) if passed < len(self._changes) else last
            data = bytes(self._kept[offset - self.start : stop - self.start])
            parts.append((STREAMS[(self._first_stream + passed) % 2], data))
            offset, passed = stop, passed + 1
        return parts
