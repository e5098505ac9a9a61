"""Measures an untrusted git pack before git inflates it. No I/O."""

import zlib

from pinfold.contract.errors import Conflict
from pinfold.contract.limits import MIB

MOST_OBJECTS = 500_000
MOST_OBJECT_BYTES = 512 * MIB
MOST_BYTES = 2048 * MIB

_OFFSET_DELTA, _ID_DELTA = 6, 7
_STEP = 4096  # inflates to 4 MB at most


def refusal(cause: str) -> Conflict:
    return Conflict(f"the agent's commits are refused: {cause}; --squash commits the patch without them")


def check_bounds(pack: bytes, id_bytes: int) -> None:
    count, at, total = int.from_bytes(pack[8:12]), 12, 0
    if count > MOST_OBJECTS:
        raise refusal(f"they have over {MOST_OBJECTS:,} objects")
    try:
        for _ in range(count):
            kind, (number, at) = pack[at] >> 4 & 7, _number(pack, at)
            size = number & 15 | number >> 7 << 4
            if kind == _OFFSET_DELTA:
                at = _number(pack, at)[1]
            elif kind == _ID_DELTA:
                at += id_bytes
            if size <= MOST_OBJECT_BYTES:
                opening, at = _inflate(pack, at, size)
                if kind in (_OFFSET_DELTA, _ID_DELTA):  # it opens with the sizes of its base and its result
                    size = max(size, _number(opening, _number(opening, 0)[1])[0])
            total += size
            if size > MOST_OBJECT_BYTES or total > MOST_BYTES:
                raise refusal(f"they inflate to over {MOST_BYTES // MIB} MB, or {MOST_OBJECT_BYTES // MIB} MB a file")
    except (IndexError, ValueError, zlib.error):
        raise refusal("their pack is damaged") from None


def _number(data: bytes, at: int) -> tuple[int, int]:
    """Seven bits a byte, the lowest first; and where it ends."""
    number = 0
    for place in range(10):
        number |= (data[at + place] & 0x7F) << 7 * place
        if data[at + place] < 0x80:
            return number, at + place + 1
    raise ValueError("the number has no end")


def _inflate(pack: bytes, at: int, size: int) -> tuple[bytes, int]:
    """An object's first bytes, and where it ends."""
    stream, opening = zlib.decompressobj(), b""
    while not stream.eof:
        piece = pack[at : at + _STEP]
        inflated = stream.decompress(piece)
        opening, size, at = opening + inflated[: 20 - len(opening)], size - len(inflated), at + len(piece)
        if size < 0 or not piece:
            raise ValueError("the object has another size than it says")
    return opening, at - len(stream.unused_data)
