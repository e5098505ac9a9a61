"""Reads the patches that the daemon makes: git's format, binary files included. No I/O."""

import base64
import io
import re
import zlib
from dataclasses import dataclass, field

from pinfold.contract.errors import InvalidParams
from pinfold.gitformat.patches import HUNK_HEADER, unquote

PLAIN, PROGRAM, LINK = b"100644", b"100755", b"120000"

_START = b"diff --git "
_INDEX = re.compile(rb"index ([0-9a-f]{7,64})\.\.([0-9a-f]{7,64})(?: (\d+))?")
_MODE = re.compile(rb"(old|new|new file|deleted file) mode (\d+)")
_BINARY = re.compile(rb"(literal|delta) (\d{1,10})\n")
# Lines of a hunk that have the same sign, and then the note that the last has no newline.
_RUN = re.compile(rb"((?: .*\n)+|(?:-.*\n)+|(?:\+.*\n)+)(\\.*\n)?")


@dataclass
class Hunk:
    line: int  # where `before` starts in the old file, from 0
    before: bytes
    after: bytes
    opens_file: bool  # with a change
    closes_file: bool


@dataclass
class Change:
    """To one file. A path is None where the file is absent; a mode or id, where the patch does not say."""

    old_path: bytes | None
    new_path: bytes | None
    old_mode: bytes | None = None
    new_mode: bytes | None = None
    old_id: str | None = None
    new_id: str | None = None
    hunks: list[Hunk] = field(default_factory=list)
    literal: bytes | None = None
    delta: bytes | None = None

    @property
    def paths(self) -> list[bytes]:
        return [path for path in dict.fromkeys((self.old_path, self.new_path)) if path is not None]


class _Reader:
    """A patch, and how far it has been read."""

    def __init__(self, patch: bytes) -> None:
        self._patch, self._at = patch, 0

    @property
    def line_number(self) -> int:
        return self._patch.count(b"\n", 0, self._at)

    @property
    def is_at_end(self) -> bool:
        return self._at == len(self._patch)

    def is_at(self, start: bytes) -> bool:
        return self._patch.startswith(start, self._at)

    def line(self) -> bytes:
        if self.is_at_end:
            raise ValueError("it ends early")
        start, self._at = self._at, self._patch.find(b"\n", self._at) + 1 or len(self._patch)
        return self._patch[start : self._at]

    def take(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        if found := pattern.match(self._patch, self._at):
            self._at = found.end()
        return found


def parse_patch(patch: bytes) -> list[Change]:
    reader, changes = _Reader(patch), []
    try:
        while not reader.is_at_end:
            changes.append(_read_change(reader))
    except (ValueError, zlib.error) as error:
        raise InvalidParams(
            f"the patch is damaged near line {reader.line_number} ({error}); fetch it again with `pinfold diff`"
        ) from None
    return changes


def _read_change(reader: _Reader) -> Change:
    header = reader.line()
    if not header.startswith(_START):
        raise ValueError("a file's header was expected")
    names = header[len(_START) : -1]
    old, new = names[: len(names) // 2], names[len(names) // 2 + 1 :]  # two equal names, unless it is a rename
    renamed = {}
    change = Change(b"", b"")
    while not (reader.is_at_end or reader.is_at(_START)):
        line = reader.line().removesuffix(b"\n")
        if found := HUNK_HEADER.match(line):
            change.hunks.append(_read_hunk(found, reader))
        elif found := _INDEX.fullmatch(line):
            change.old_id, change.new_id = found[1].decode(), found[2].decode()
            if found[3]:
                change.old_mode = change.new_mode = found[3]
        elif found := _MODE.fullmatch(line):
            if found[1].startswith(b"new"):
                change.new_mode = found[2]
            else:
                change.old_mode = found[2]
        elif line.startswith((b"rename from ", b"rename to ")):
            _, side, name = line.split(b" ", 2)
            renamed[side] = unquote(name)
        elif line == b"GIT binary patch":
            kind, data = _read_binary(reader)
            change.literal, change.delta = (data, None) if kind == b"literal" else (None, data)
            if reader.take(_BINARY):  # the way back, which a large file lacks
                while reader.line() != b"\n":
                    pass
        elif not line.startswith((b"--- ", b"+++ ", b"similarity index ")):
            raise ValueError("a line is not understood")
    if not {change.old_mode, change.new_mode} <= {None, PLAIN, PROGRAM, LINK}:
        raise ValueError("a mode is not that of a file or a link")
    if len(renamed) == 2:
        change.old_path, change.new_path = renamed[b"from"], renamed[b"to"]
        return change
    path = unquote(old).removeprefix(b"a/")
    if renamed or unquote(new) != b"b/" + path or not (change.old_mode or change.new_mode):
        raise ValueError("a file's header is incomplete")
    change.old_path, change.new_path = path if change.old_mode else None, path if change.new_mode else None
    return change


def _read_hunk(header: re.Match[bytes], reader: _Reader) -> Hunk:
    old_count, new_count = int(header["old_count"] or 1), int(header["new_count"] or 1)
    before: list[bytes] = []
    after: list[bytes] = []
    signs = []
    while old_count > 0 or new_count > 0:
        if not (run := reader.take(_RUN)):
            raise ValueError("a hunk is cut short")
        sign, count = run[1][:1], run[1].count(b"\n")
        text = run[1][1 : -1 if run[2] else None].replace(b"\n" + sign, b"\n")
        if sign != b"+":
            before.append(text)
            old_count -= count
        if sign != b"-":
            after.append(text)
            new_count -= count
        signs.append(sign)
    if old_count or new_count or not signs:
        raise ValueError("a hunk's header miscounts its lines")
    return Hunk(max(int(header["old"]) - 1, 0), b"".join(before), b"".join(after), signs[0] != b" ", signs[-1] != b" ")


def _read_binary(reader: _Reader) -> tuple[bytes, bytes]:
    header = reader.take(_BINARY)
    if not header:
        raise ValueError("binary data has no heading")
    packed = bytearray()
    while (line := reader.line()) != b"\n":
        length = line[0] - ord("A") + 1 if line[:1].isupper() else line[0] - ord("a") + 27
        packed += base64.b85decode(line[1:-1])[:length]
    data = zlib.decompressobj().decompress(packed, int(header[2]) + 1)
    if len(data) != int(header[2]):
        raise ValueError("binary data has the wrong size")
    return header[1], data


def expand_delta(old: bytes, delta: bytes) -> bytes:
    """Git's delta format: two sizes, then orders to copy from the old content or to insert."""
    source = io.BytesIO(delta)
    for _ in range(2):
        while source.read(1) >= b"\x80":
            pass
    new = bytearray()
    while order := source.read(1):
        if order[0] < 0x80:
            new += source.read(order[0])
            continue
        operand = b"".join(source.read(1) if order[0] >> bit & 1 else b"\0" for bit in range(7))
        offset, size = int.from_bytes(operand[:4], "little"), int.from_bytes(operand[4:], "little")
        new += old[offset : offset + (size or 0x10000)]
    return bytes(new)
