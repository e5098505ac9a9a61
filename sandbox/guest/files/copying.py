"""Copies a file or a folder through a stream, with its modes, times and links. The host uses it too.

A record names one entry of the folder that was opened last, never a path. Each end works on descriptors and follows no
link, so nothing is read or written outside the copy, whatever the stream says and whoever changes the tree meanwhile.
"""

from __future__ import annotations

import os
import stat
import struct

from pinfold.gitformat.names import is_in_git_dir
from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.files.beneath import DRAFT_PREFIX, draft_name, shown
from pinfold.sandbox.guest.files.renames import rename
from pinfold.sandbox.guest.link.channels import describe
from pinfold.sandbox.guest.snapshots.archive import CHUNK, BadArchive, read_chunks, read_exactly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import IO

    from pinfold.sandbox.guest.link.channels import Json

FILE, LINK, FOLDER, END_OF_FOLDER, SKIPPED = b"F", b"L", b"D", b"E", b"S"
HEADER = struct.Struct(">cHHQq")  # the kind, the mode, the length of the name, that of the content, and the time

_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY  # opening a FIFO must not hang
_CREATING = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_LINK_BYTES = 4096
_SKIPS_NAMED = 100


class _Copy:
    """What both ends count and hold to. `rules` has the most `bytes`, `entries` and `depth`, and `withGit`."""

    def __init__(self, rules: Json) -> None:
        self.files = 0  # links too
        self.content_bytes = 0
        self.skipped: list[bytes] = []
        self.skipped_count = 0
        self._rules = rules
        self._entries = 0
        self._trail: list[bytes] = []  # the names from the top to the entry at hand

    def _admit(self, kind: bytes, size: int) -> None:
        self._entries += 1
        self.files += kind in (FILE, LINK)
        self.content_bytes += size if kind == FILE else 0
        if kind == SKIPPED:
            self.skipped_count += 1
            if len(self.skipped) < _SKIPS_NAMED:
                self.skipped.append(b"/".join(self._trail[1:]))
        if self.content_bytes > self._rules["bytes"]:
            raise self._refusal("too_large", f"this copy may have {self._rules['bytes']} bytes")
        if self._entries > self._rules["entries"]:
            raise self._refusal("too_large", f"a copy may have {self._rules['entries']} entries")
        if len(self._trail) > self._rules["depth"]:
            raise self._refusal("too_large", f"a copy may be {self._rules['depth']} levels deep")

    def _is_barred(self, name: bytes) -> bool:
        return not self._rules["withGit"] and is_in_git_dir(name)

    def _refusal(self, error_type: str, cause: str) -> Refusal:
        return Refusal(error_type, f"{shown(b'/'.join(self._trail))}: {cause}")

    def _explained(self, error: OSError) -> Refusal:
        return self._refusal(describe(error)["error"], error.strerror or str(error))


class Sender(_Copy):
    """Writes the records of one file or folder."""

    def __init__(self, sink: IO[bytes], rules: Json) -> None:
        super().__init__(rules)
        self._sink = sink

    def send(self, folder: int, name: bytes, label: bytes) -> None:
        """`label` stands for it in messages."""
        self._trail = [label]
        try:
            fd = os.open(name, _READING, dir_fd=folder)
            self._send_open(fd, b"")
        except OSError as error:
            raise self._explained(error) from None

    def _send_open(self, fd: int, name: bytes) -> None:
        try:
            status = os.fstat(fd)
            if stat.S_ISREG(status.st_mode):
                self._send_file(fd, name, status)
            elif stat.S_ISDIR(status.st_mode):
                self._send_folder(fd, name, status)
            else:
                raise self._refusal("conflict", "this is no file or folder, but a FIFO, socket or device")
        finally:
            os.close(fd)

    def _send_file(self, fd: int, name: bytes, status: os.stat_result) -> None:
        self._record(FILE, name, status.st_size, status.st_mode, status.st_mtime_ns)
        left = status.st_size
        while left:
            if not (data := os.read(fd, min(left, CHUNK))):
                raise self._refusal("conflict", "the file shrank while it was read; copy it again")
            self._sink.write(data)
            left -= len(data)

    def _send_folder(self, fd: int, name: bytes, status: os.stat_result) -> None:
        self._record(FOLDER, name, 0, status.st_mode, status.st_mtime_ns)
        with os.scandir(fd) as listing:
            entries = list(listing)
        for entry in entries:
            self._trail.append(inner := os.fsencode(entry.name))
            try:
                self._send_entry(fd, inner, entry)
            except FileNotFoundError:  # it has been removed meanwhile
                pass
            self._trail.pop()
        self._sink.write(HEADER.pack(END_OF_FOLDER, 0, 0, 0, 0))

    def _send_entry(self, folder: int, name: bytes, entry: os.DirEntry[str]) -> None:
        if name.startswith(DRAFT_PREFIX):
            return
        if self._is_barred(name):
            self._record(SKIPPED, name)
        elif entry.is_symlink():
            target = os.readlink(name, dir_fd=folder)
            self._record(LINK, name, len(target))
            self._sink.write(target)
        elif entry.is_file() or entry.is_dir():
            self._send_open(os.open(name, _READING, dir_fd=folder), name)
        else:
            self._record(SKIPPED, name)

    def _record(self, kind: bytes, name: bytes, size: int = 0, mode: int = 0, mtime_ns: int = 0) -> None:
        self._admit(kind, size)
        time = mtime_ns if abs(mtime_ns) < 1 << 63 else 0
        self._sink.write(HEADER.pack(kind, mode & 0o777, len(name), size, time) + name)


class Receiver(_Copy):
    """Reads the records of one file or folder, and believes none of them.

    A folder is merged into one that exists. A file or a link replaces a file or a link, and is never there in part.
    """

    def __init__(self, source: IO[bytes], rules: Json) -> None:
        super().__init__(rules)
        self._source = source

    def receive(self, folder: int, name: bytes, label: bytes) -> None:
        """`label` stands for it in messages."""
        self._trail = [label]
        try:
            kind, mode, _, size, mtime_ns = self._next()
            if kind not in (FILE, FOLDER):
                raise BadArchive("it starts with neither a file nor a folder")
            self._take(folder, name, kind, mode, size, mtime_ns)
        except OSError as error:
            raise self._explained(error) from None
        except BadArchive as error:
            raise self._refusal("internal", f"the copy is broken: {error}") from None

    def _next(self) -> tuple[bytes, int, bytes, int, int]:
        kind, mode, length, size, mtime_ns = HEADER.unpack(read_exactly(self._source, HEADER.size))
        return kind, mode & 0o777, read_exactly(self._source, length), size, mtime_ns

    def _take(self, folder: int, name: bytes, kind: bytes, mode: int, size: int, mtime_ns: int) -> None:
        self._admit(kind, size)
        if kind == FILE:
            self._take_file(folder, name, mode, size, mtime_ns)
        elif kind == FOLDER:
            self._take_folder(folder, name, mode, mtime_ns)
        elif kind == LINK and 0 < size < _LINK_BYTES and b"\0" not in (target := read_exactly(self._source, size)):
            os.symlink(target, draft := draft_name(), dir_fd=folder)
            self._put_in_place(folder, draft, name)
        elif kind != SKIPPED:
            raise BadArchive("a record is malformed")

    def _take_folder(self, parent: int, name: bytes, mode: int, mtime_ns: int) -> None:
        is_new = True
        try:
            os.mkdir(name, 0o700, dir_fd=parent)
        except FileExistsError:
            is_new = False
            if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
                raise self._refusal("conflict", "a folder cannot replace the file or link that is there") from None
        fd = os.open(name, _READING | os.O_DIRECTORY, dir_fd=parent)
        try:
            while (record := self._next())[0] != END_OF_FOLDER:
                kind, inner_mode, inner, size, inner_time = record
                is_plain = inner not in (b"", b".", b"..") and b"/" not in inner and b"\0" not in inner
                if not is_plain or (kind != SKIPPED and self._is_barred(inner)):
                    raise BadArchive(f"it names {shown(inner)}")
                self._trail.append(inner)
                self._take(fd, inner, kind, inner_mode, size, inner_time)
                self._trail.pop()
            if is_new:
                _stamp(fd, mode, mtime_ns)
        finally:
            os.close(fd)

    def _take_file(self, folder: int, name: bytes, mode: int, size: int, mtime_ns: int) -> None:
        content: Iterable[bytes] = read_chunks(self._source, size)
        if size <= CHUNK:  # With all its bytes at hand, a new file needs no draft, which would double its cost.
            content = list(content)
            try:
                return _create(folder, name, content, mode, mtime_ns)
            except FileExistsError:
                pass
        _create(folder, draft := draft_name(), content, mode, mtime_ns)
        return self._put_in_place(folder, draft, name)

    def _put_in_place(self, folder: int, draft: bytes, name: bytes) -> None:
        try:
            rename(draft, name, folder)
        except OSError:
            os.unlink(draft, dir_fd=folder)
            if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                raise self._refusal("conflict", "a file or link cannot replace the folder that is there") from None
            raise


def _create(folder: int, name: bytes, content: Iterable[bytes], mode: int, mtime_ns: int) -> None:
    fd = os.open(name, _CREATING, mode, dir_fd=folder)
    try:
        for data in content:
            while data:
                data = data[os.write(fd, data) :]
        _stamp(fd, mode, mtime_ns)
    except BaseException:
        os.unlink(name, dir_fd=folder)
        raise
    finally:
        os.close(fd)


def _stamp(fd: int, mode: int, mtime_ns: int) -> None:
    os.fchmod(fd, mode)
    os.utime(fd, ns=(mtime_ns, mtime_ns))
