"""Widens a patch's hunks until each fits just one place in its old file. Calls block.

Whoever applies the patch to a file that has changed since can then tell the right place from a look-alike.
"""

import io
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

from anyio.from_thread import check_cancelled

from pinfold.gitformat.patches import HUNK_HEADER, unquote

_MAX_SEARCHED_BYTES = 2**30  # in one file; past that, the whole file is the context


@dataclass
class _Hunk:
    start: int  # lines of the old file, from 0
    end: int
    shift: int  # how many lines the earlier hunks add
    growth: int  # how many this one adds
    lines: list[bytes]  # the header first


def widen(patch: Iterable[bytes], read_old: Callable[[bytes], bytes]) -> Iterator[bytes]:
    """Lines in, lines out."""
    path: bytes | None = None
    hunks: list[_Hunk] = []
    for line in patch:
        if line.startswith(b"diff --git "):
            if path and hunks:
                yield from _widened(hunks, read_old(path))
            path, hunks = None, []
        elif path and (header := HUNK_HEADER.match(line)):
            start, new_start = max(int(header["old"]) - 1, 0), max(int(header["new"]) - 1, 0)
            count, new_count = int(header["old_count"] or 1), int(header["new_count"] or 1)
            hunks.append(_Hunk(start, start + count, new_start - start, new_count - count, []))
        elif not path and line.startswith((b"--- a/", b'--- "a/')):
            path = unquote(line[4:-1].removesuffix(b"\t"))[2:]
        if hunks:
            hunks[-1].lines.append(line)
        else:
            yield line
    if path and hunks:
        yield from _widened(hunks, read_old(path))


def _widened(hunks: list[_Hunk], old: bytes) -> Iterator[bytes]:
    offsets = array("Q", accumulate(map(len, io.BytesIO(old)), initial=0))  # far smaller than a list of the lines
    count, padded, searched = len(offsets) - 1, b"\n" + old, 0

    def context(start: int, end: int) -> list[bytes]:
        return _context(io.BytesIO(old[offsets[start] : offsets[end]]).readlines())

    waiting = hunks[::-1]
    done: list[_Hunk] = []
    while waiting:
        hunk, step = waiting.pop(), 1
        while hunk.end - hunk.start < count:
            check_cancelled()
            searched += len(old)
            if searched > _MAX_SEARCHED_BYTES:
                step = count
            elif _is_unmistakable(hunk, padded, offsets[hunk.start], offsets[hunk.end] + 1):
                break
            start, end, step = max(hunk.start - step, 0), min(hunk.end + step, count), step * 2
            members = deque([hunk])
            while done and done[-1].end > start:
                members.appendleft(done.pop())
            while waiting and waiting[-1].start < end:
                members.append(waiting.pop())
            hunk = _joined(members, context, min(start, members[0].start), max(end, members[-1].end))
        done.append(hunk)
    for hunk in done:
        yield from hunk.lines


def _is_unmistakable(hunk: _Hunk, padded: bytes, start: int, end: int) -> bool:
    """Neither its old text nor its new is found outside its own place, and it shows whether it has been applied."""

    def is_elsewhere(text: bytes) -> bool:
        return 0 <= padded.find(text) < start or padded.find(text, max(end - len(text) + 1, start)) >= 0

    if is_elsewhere(before := padded[start:end]):
        return False
    after = b"\n" + b"".join(
        line[1:-1] if following.startswith(b"\\") else line[1:]
        for line, following in pairwise([*hunk.lines[1:], b""])
        if line.startswith((b" ", b"+"))
    )
    patched_nearby = padded[max(start - len(before), 0) : start] + after + padded[end : end + len(before)]
    if after in before and before in patched_nearby:
        return False  # a deletion from a run of equal lines would fit again
    return not is_elsewhere(after)


def _joined(members: deque[_Hunk], context: Callable[[int, int], list[bytes]], start: int, end: int) -> _Hunk:
    body, position, shift = [], start, members[0].shift
    for hunk in members:
        body += [*context(position, hunk.start), *hunk.lines[1:]]
        position = hunk.end
    body += context(position, end)
    growth = sum(hunk.growth for hunk in members)
    header = b"@@ -%d,%d +%d,%d @@\n" % (start + 1, end - start, start + shift + 1, end - start + growth)
    return _Hunk(start, end, shift, growth, [header, *body])


def _context(lines: list[bytes]) -> list[bytes]:
    if lines and not lines[-1].endswith(b"\n"):
        return [*_context([*lines[:-1], lines[-1] + b"\n"]), b"\\ No newline at end of file\n"]
    return [b" " + line for line in lines]
