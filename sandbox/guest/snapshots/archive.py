"""The record stream in which files travel between the daemon and a sandbox. Streams can be concatenated."""

from __future__ import annotations

import os
import struct

from pinfold.gitformat.names import is_in_git_dir, is_modules_file, is_relative

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import IO

FORMAT = b"1"
CHUNK = 1 << 20
MAX_PATH = 4000  # leaves room below PATH_MAX, which binds `git apply`
MAX_DEPTH = 200

VERSION = b"V"
FILE = b"F"
PROGRAM = b"P"  # a file with its exec bit set
LINK = b"L"
FOLDER = b"D"
DELETED = b"X"
MODE = b"M"  # in octal, of a path that came before, where that is not the usual one
ASIDE = b"A"  # a file that forks get and the patch does not: git's state, or a new ignored source file
SAME = b"G"  # git holds this file to be as it is in the starting commit
UNDONE = b"U"  # this path is again as it was before the first turn, when the set-up had run
TORN = b"T"  # takes back the record before it, whose file shrank while it was read
NOTE = b"N"  # tells a person what was left out
SECTION = b"S"  # named data that is no file
END = b"E"
CONTENT_KINDS = (FILE, PROGRAM, LINK)

_HEADER = struct.Struct(">cHQq")


class BadArchive(Exception):
    """The stream is cut short, or is not of this format."""


class Record:
    """Followed in the stream by `size` bytes."""

    def __init__(self, kind: bytes, path: bytes, size: int, mtime_ns: int) -> None:
        self.kind, self.path, self.size, self.mtime_ns = kind, path, size, mtime_ns


def header(kind: bytes, path: bytes = b"", size: int = 0, mtime_ns: int = 0) -> bytes:
    return _HEADER.pack(kind, len(path), size, mtime_ns if 0 < mtime_ns < 1 << 63 else 0) + path


def record(kind: bytes, path: bytes = b"", data: bytes = b"") -> bytes:
    return header(kind, path, len(data)) + data


OPENING = record(VERSION, FORMAT)
CLOSING = record(END)


def read_exactly(source: IO[bytes], size: int) -> bytes:
    data = source.read(size)
    while len(data) < size:
        more = source.read(size - len(data))
        if not more:
            raise BadArchive("the stream ends early")
        data += more
    return data


def read_chunks(source: IO[bytes], size: int) -> Iterator[bytes]:
    for start in range(0, size, CHUNK):
        yield read_exactly(source, min(CHUNK, size - start))


def read_records(source: IO[bytes], *, may_just_end: bool = False) -> Iterator[Record]:
    """Up to the closing record. The caller reads each record's content before it asks for the next."""
    while (head := source.read(_HEADER.size)) or not may_just_end:
        if len(head) < _HEADER.size:
            head += read_exactly(source, _HEADER.size - len(head))
        kind, length, size, mtime_ns = _HEADER.unpack(head)
        path = read_exactly(source, length)
        if kind == END:
            return
        if kind != VERSION:
            yield Record(kind, path, size, mtime_ns)
        elif path != FORMAT:
            raise BadArchive("the stream was written by another version of Pinfold")


def write_content(sink: IO[bytes], fd: int, size: int) -> bool:
    """Write exactly `size` bytes. False if the file had fewer, and zeros stand for the rest."""
    whole = True
    while size:
        data = os.read(fd, min(size, CHUNK)) if whole else b""
        if not data:
            whole, data = False, bytes(min(size, CHUNK))
        sink.write(data)
        size -= len(data)
    return whole


def path_fault(path: bytes, *, is_link: bool = False) -> str | None:
    """Why no patch may hold this path, if so."""
    if len(path) > MAX_PATH or path.count(b"/") > MAX_DEPTH:
        return "its path is too long"
    if not is_relative(path) or (len(path) > 255 and max(map(len, path.split(b"/"))) > 255):
        return "its path is not a plain relative one"
    return "git refuses its name" if is_in_git_dir(path) or (is_link and is_modules_file(path)) else None


def parents(path: bytes) -> Iterator[bytes]:
    """Innermost first, without the root."""
    while True:
        path = path.rpartition(b"/")[0]
        if not path:
            return
        yield path


def describe(path: bytes, reason: str) -> str:
    shown = path.decode(errors="replace") or "."
    if len(shown) > 200:
        shown = f"{shown[:100]}...{shown[-100:]}"
    return f"{shown!r} was left out: {reason}"
