"""Splits a client's bytes into lines, in bounded memory. No I/O."""

from pinfold.contract.errors import PinfoldError, TooLarge
from pinfold.contract.limits import MAX_LINE_BYTES


class LineSplitter:
    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        self._limit = limit
        self._unfinished = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> list[bytes | PinfoldError]:
        """A line that is too long gives one error, as soon as that is known; the rest of it is dropped."""
        found: list[bytes | PinfoldError] = []
        *ends, rest = data.split(b"\n")
        for end in ends:
            found += self._add(end)
            if self._unfinished.strip():
                found.append(bytes(self._unfinished))
            self._unfinished.clear()
            self._skipping = False
        return found + self._add(rest)

    def _add(self, part: bytes) -> list[bytes | PinfoldError]:
        if self._skipping:
            return []
        if len(self._unfinished) + len(part) <= self._limit:
            self._unfinished += part
            return []
        self._unfinished.clear()
        self._skipping = True
        return [TooLarge(f"a line may have {self._limit} bytes; send a large file in parts, with 'append'")]
