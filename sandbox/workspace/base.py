"""Writes an archive of starting files: all of them, or those that differ from an earlier archive's. Calls block."""

import hashlib
import os
import stat
import struct
import time
from collections.abc import Iterable
from typing import Any, BinaryIO

from anyio.from_thread import check_cancelled

from pinfold.contract.errors import Conflict, TooLarge
from pinfold.sandbox.guest import archive
from pinfold.sandbox.guest.tree_manifest import settled_at
from pinfold.sandbox.guest.tree_walk import kind_of, open_file
from pinfold.sandbox.workspace.catalog import UNTRUSTED, Catalog, Entry, folders_above

_STAMP = struct.Struct(">QqdQ")  # inode, size, mtime as a float that no date overflows, ctime
_DELETED: Entry = (archive.DELETED, 0, 0, UNTRUSTED)
_BLOCK = 4096  # what a file costs beyond its content
_SMALL_DELTA = 2**20
_LARGEST_SHARE = 0.25  # of a delta beside its base; every later capture would write it again


class Unreadable(Exception):
    """The source could not be opened, and nothing was written."""

    def __init__(self, cause: OSError) -> None:
        super().__init__(cause.strerror)
        self.is_gone = isinstance(cause, FileNotFoundError)


class Outgrown(Exception):
    """So much differs from the base that a new one serves better than a delta."""


def stamp_of_text(text: bytes) -> bytes:
    return hashlib.sha256(text).digest()


def _stamp_of(status: os.stat_result) -> bytes:
    return _STAMP.pack(status.st_ino, status.st_size, status.st_mtime, status.st_ctime_ns)


class BaseWriter:
    """With the catalog and size of a `base`, it leaves out what that has, and so writes a delta."""

    def __init__(
        self,
        file: BinaryIO,
        max_bytes: int,
        base: Catalog | None = None,
        base_bytes: int = 0,
        known: dict[str, Any] | None = None,
    ) -> None:
        self.known = known  # what the capture that wrote the base had `learned`
        self.learned: dict[str, Any] = {}  # as JSON
        self._file = file
        self._max_bytes = max_bytes
        self._base = base or {}
        self._offset = base_bytes + file.write(archive.OPENING)
        self._began = time.time_ns()
        self._allowance = max((base_bytes + _BLOCK * len(self._base)) * _LARGEST_SHARE, _SMALL_DELTA)
        self._seen: Catalog = {}
        self._kept: set[bytes] = set()  # folders whose files are all as in the base
        self.room = max_bytes
        self.written: Catalog = {}
        self.indexed: dict[bytes, tuple[bytes, int, int]] = {}  # kind, offset, size

    def folder(self, path: bytes, stamp: bytes = UNTRUSTED) -> None:
        """A stamp is of all the files in it."""
        entry = self._seen[path] = (archive.FOLDER, 0, 0, stamp)
        if self._base.get(path, _DELETED)[0] != archive.FOLDER and path not in self.written:
            self._offset += self._file.write(archive.header(archive.FOLDER, path))
            self.written[path] = entry
        elif path in self.written:
            self.written[path] = entry

    def has_folder(self, path: bytes, stamp: bytes) -> bool:
        return stamp != UNTRUSTED and self._base.get(path) == (archive.FOLDER, 0, 0, stamp)

    def keep_folder(self, path: bytes, size: int) -> None:
        """With the files that the base has in it, which spares a look at each."""
        self._seen[path] = self._base[path]
        self._kept.add(path)
        self.room -= size

    def is_settled(self, ctime_ns: int) -> bool:
        """Whether a file with this ctime would have another after any change that we might have missed."""
        return settled_at(ctime_ns) <= self._began

    def reuse(self, path: bytes, stamp: bytes, *, indexed: bool = False) -> bool:
        """Whether the base has this file, which then needs no writing."""
        entry = self._base.get(path)
        if entry is None or entry[3] != stamp or entry[0] == archive.FOLDER:
            return False
        self._count(path, entry, indexed)
        return True

    def add(
        self, kind: bytes, path: bytes, size: int, chunks: Iterable[bytes], stamp: bytes, *, indexed: bool = False
    ) -> None:
        self._start(kind, path, size, stamp, 0, indexed)
        self._file.writelines(chunks)

    def add_file(
        self, kind: bytes, path: bytes, file: BinaryIO, stamp: bytes, *, mtime_ns: int = 0, indexed: bool = False
    ) -> None:
        size = os.fstat(file.fileno()).st_size
        self._start(kind, path, size, stamp, mtime_ns, indexed)
        os.lseek(file.fileno(), 0, os.SEEK_SET)
        self._write_content(path, file.fileno(), size)

    def has_copy(self, path: bytes, status: os.stat_result) -> bool:
        return self._base.get(path, _DELETED)[3] == _stamp_of(status)

    def data(self, path: bytes, data: bytes) -> None:
        if not self.reuse(path, stamp := stamp_of_text(data)):
            self.add(archive.FILE, path, len(data), [data], stamp)

    def copy(self, folder: int, name: bytes, path: bytes, status: os.stat_result, *, indexed: bool = False) -> None:
        """`status` is from before this call, so that a change made meanwhile shows next time."""
        if self.reuse(path, stamp := _stamp_of(status), indexed=indexed):
            return
        stamp = stamp if self.is_settled(status.st_ctime_ns) else UNTRUSTED
        if path in self._seen and not indexed:  # asked for twice
            return
        is_link = stat.S_ISLNK(status.st_mode)
        try:
            if is_link:
                target = os.readlink(name, dir_fd=folder)
            else:
                fd, status = open_file(folder, name)
        except OSError as error:
            raise Unreadable(error) from None
        if is_link:
            self.add(archive.LINK, path, len(target), [target], stamp, indexed=indexed)
            return
        try:
            self._start(kind_of(status), path, status.st_size, stamp, status.st_mtime_ns, indexed)
            self._write_content(path, fd, status.st_size)
        finally:
            os.close(fd)

    def finish(self) -> None:
        """Deletes what only the base has: the topmost folder that is gone, and not each file in it."""
        gone = {
            path
            for path in self._base.keys() - self._seen.keys()
            if path.rpartition(b"/")[0] not in self._kept or self._base[path][0] == archive.FOLDER
        }
        if not gone:
            return
        folders = folders_above(iter(self._seen))
        folders.update(path for path, entry in self._seen.items() if entry[0] == archive.FOLDER)
        topmost = set()
        for path in gone - folders:
            self.written[path] = _DELETED
            while (parent := path.rpartition(b"/")[0]) and parent not in folders:
                path = parent
            if path not in self._seen:  # or a file has taken the folder's place
                topmost.add(path)
        for path in sorted(topmost):
            self._file.write(archive.record(archive.DELETED, path))
            if parent := path.rpartition(b"/")[0]:  # unpacking the deletion may take it away
                self._file.write(archive.record(archive.FOLDER, parent))

    def _write_content(self, path: bytes, fd: int, size: int) -> None:
        if not archive.write_content(self._file, fd, size):
            raise Conflict(f"{os.fsdecode(path)!r} shrank while it was being copied; try again")

    def _start(self, kind: bytes, path: bytes, size: int, stamp: bytes, mtime_ns: int, indexed: bool) -> None:
        if len(self.written) % 64 == 0 or size > archive.CHUNK:
            check_cancelled()
        self._allowance -= size + _BLOCK
        if self._base and self._allowance < 0:
            raise Outgrown
        self._offset += self._file.write(archive.header(kind, path, size, mtime_ns))
        entry = self.written[path] = (kind, self._offset, size, stamp)
        self._offset += size
        self._count(path, entry, indexed)

    def _count(self, path: bytes, entry: Entry, indexed: bool) -> None:
        self._seen[path] = entry
        if indexed:
            self.indexed[path] = entry[:3]
        self.room -= entry[2]
        if self.room < 0:
            raise TooLarge(
                f"the folder holds more than {self._max_bytes / 2**20:.0f} MB (passed at {os.fsdecode(path)!r}); "
                "add large files to .gitignore, work on a subfolder, or raise sandbox.diskMb"
            )
