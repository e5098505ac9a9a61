"""Writes an archive of starting files: all of them, or those that differ from an earlier archive's. Calls block."""

import hashlib
import marshal
import math
import os
import stat
import struct
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Self

from anyio.from_thread import check_cancelled

from pinfold.contract.errors import Conflict, TooLarge
from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.guest.snapshots.manifest import settled_at
from pinfold.sandbox.guest.snapshots.walk import kind_of, open_file
from pinfold.sandbox.workspace.catalog import ENTRY, UNTRUSTED, Entry
from pinfold.sandbox.workspace.path_table import NOTHING, PathTable
from pinfold.sandbox.workspace.snapshot_store import Index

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


@dataclass
class Contents:
    """What an archive holds, and what its capture learned that spares the next some work."""

    files: PathTable[Entry] = field(default_factory=lambda: PathTable(ENTRY))
    folders: dict[bytes, bytes] = field(default_factory=dict)  # the stamp of each
    learned: dict[str, Any] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        """Only for the cache, which no other release reads."""
        with open(path, "wb") as file:
            marshal.dump((self.folders, self.learned, len(self.files)), file)
            for folder in self.files.packed.items():
                marshal.dump(folder, file)

    @classmethod
    def load(cls, path: Path) -> Self:
        with open(path, "rb") as file:
            folders, learned, count = marshal.load(file)
            return cls(PathTable(ENTRY, dict(marshal.load(file) for _ in range(count))), folders, learned)

    def __len__(self) -> int:
        return len(self.folders) + sum(len(entries) for _, entries in self.files.packed.values()) // ENTRY.size


class BaseWriter:
    """With the contents and size of a `base`, it leaves out what that has, and so writes a delta."""

    def __init__(self, file: BinaryIO, max_bytes: int, base: Contents | None = None, base_bytes: int = 0) -> None:
        self._file = file
        self._max_bytes = max_bytes
        self._base = base or Contents()
        self._offset = base_bytes + file.write(archive.OPENING)
        self._began = time.time_ns()
        share = (base_bytes + _BLOCK * len(self._base)) * _LARGEST_SHARE
        self._allowance = max(share, _SMALL_DELTA) if base else math.inf
        self._started = 0  # files
        self._unindexed: PathTable[tuple[()]] = PathTable(NOTHING)  # with `indexed`, all the files
        self._folders: set[bytes] = set()
        self._kept: set[bytes] = set()  # folders whose files are all as in the base
        self.room = max_bytes
        self.written = Contents()
        self.indexed: PathTable[tuple[bytes, int, int]] = PathTable(Index.ENTRY)  # kind, offset, size
        self.known = None if base is None else base.learned
        self.learned = self.written.learned

    def folder(self, path: bytes, stamp: bytes = UNTRUSTED) -> None:
        """A stamp is of all the files in it."""
        self._folders.add(path)
        if path not in self._base.folders:
            if path not in self.written.folders:
                self._offset += self._file.write(archive.header(archive.FOLDER, path))
            self.written.folders[path] = stamp

    def has_folder(self, path: bytes, stamp: bytes) -> bool:
        return stamp != UNTRUSTED and self._base.folders.get(path) == stamp

    def keep_folder(self, path: bytes, size: int) -> None:
        """With the files that the base has in it, which spares a look at each."""
        self._folders.add(path)
        self._kept.add(path)
        self.room -= size

    def is_settled(self, ctime_ns: int) -> bool:
        """Whether a file with this ctime would have another after any change that we might have missed."""
        return settled_at(ctime_ns) <= self._began

    def reuse(self, path: bytes, stamp: bytes, *, indexed: bool = False) -> bool:
        """Whether the base has this file, which then needs no writing."""
        entry = self._base.files.find(path)
        if entry is None or entry[3] != stamp or stamp == UNTRUSTED:
            return False
        self._count(path, entry, indexed)
        return True

    def reuse_all(self, prefix: bytes, files: dict[bytes, os.stat_result]) -> list[bytes]:
        """For one folder's files that a patch may touch. Returns the names of those that need a `copy`."""
        old = self._base.files.get(prefix, {})
        same = {
            name: entry[:3]
            for name, status in files.items()
            if (entry := old.get(name)) and entry[3] == _stamp_of(status)
        }
        if (size := sum(entry[2] for entry in same.values())) > self.room:  # `copy` names the one that is too much
            return list(files)
        self.room -= size
        self.indexed.put_all(prefix, same)
        return [name for name in files if name not in same]

    def add(
        self, kind: bytes, path: bytes, size: int, chunks: Iterable[bytes], stamp: bytes, *, indexed: bool = False
    ) -> None:
        self._start(kind, path, size, stamp, 0, indexed)
        self._file.writelines(chunks)

    def add_section(self, record: bytes) -> None:
        self._offset += self._file.write(record)

    def add_file(self, kind: bytes, path: bytes, file: BinaryIO, stamp: bytes, *, indexed: bool = False) -> None:
        size = os.fstat(file.fileno()).st_size
        self._start(kind, path, size, stamp, 0, indexed)
        os.lseek(file.fileno(), 0, os.SEEK_SET)
        self._write_content(path, file.fileno(), size)

    def has_copy(self, path: bytes, status: os.stat_result) -> bool:
        return (self._base.files.find(path) or _DELETED)[3] == _stamp_of(status)

    def data(self, path: bytes, data: bytes) -> None:
        if not self.reuse(path, stamp := stamp_of_text(data)):
            self.add(archive.FILE, path, len(data), [data], stamp)

    def copy(self, folder: int, name: bytes, path: bytes, status: os.stat_result, *, indexed: bool = False) -> None:
        """`status` is from before this call, so that a change made meanwhile shows next time."""
        if self.reuse(path, stamp := _stamp_of(status), indexed=indexed):
            return
        stamp = stamp if self.is_settled(status.st_ctime_ns) else UNTRUSTED
        if not indexed and self._has_file(path):  # asked for twice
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
            self._start(archive.LINK, path, len(target), stamp, status.st_mtime_ns, indexed)
            self._file.write(target)
            return
        try:
            self._start(kind_of(status), path, status.st_size, stamp, status.st_mtime_ns, indexed)
            self._write_content(path, fd, status.st_size)
        finally:
            os.close(fd)

    def finish(self) -> None:
        """Deletes what only the base has: the topmost folder that is gone, and not each file in it."""
        gone = self._base.folders.keys() - self._folders
        for prefix, (names, _) in self._base.files.packed.items():
            if prefix[:-1] not in self._kept and self.indexed.packed.get(prefix, [None])[0] != names:
                missing = (
                    self._base.files[prefix].keys()
                    - self.indexed.get(prefix, ())
                    - set(self._unindexed.get(prefix, ()))
                )
                gone.update(prefix + name for name in missing)
        if not gone:
            return
        folders = self._folders.union(
            self.indexed.folders(), self._unindexed.folders(), *map(archive.parents, self._folders)
        )
        topmost = set()
        for path in sorted(gone - folders):
            if self._has_file(path):  # it has taken a folder's place
                continue
            self.written.files.put(path, _DELETED)
            while (parent := path.rpartition(b"/")[0]) and parent not in folders:
                path = parent
            if not self._has_file(path):
                topmost.add(path)
        for path in sorted(topmost):
            self._file.write(archive.record(archive.DELETED, path))
            if parent := path.rpartition(b"/")[0]:  # unpacking the deletion may take it away
                self._file.write(archive.record(archive.FOLDER, parent))

    def _has_file(self, path: bytes) -> bool:
        return self.indexed.find(path) is not None or self._unindexed.find(path) is not None

    def _write_content(self, path: bytes, fd: int, size: int) -> None:
        if not archive.write_content(self._file, fd, size):
            raise Conflict(f"{os.fsdecode(path)!r} shrank while it was being copied; try again")

    def _start(self, kind: bytes, path: bytes, size: int, stamp: bytes, mtime_ns: int, indexed: bool) -> None:
        if self._started % 64 == 0 or size > archive.CHUNK:
            check_cancelled()
        self._started += 1
        self._allowance -= size + _BLOCK
        if self._allowance < 0:
            raise Outgrown
        self._offset += self._file.write(archive.header(kind, path, size, mtime_ns))
        self.written.files.put(path, entry := (kind, self._offset, size, stamp))
        self._offset += size
        self._count(path, entry, indexed)

    def _count(self, path: bytes, entry: Entry, indexed: bool) -> None:
        if indexed:
            self.indexed.put(path, entry[:3])
        else:
            self._unindexed.put(path, ())
        self.room -= entry[2]
        if self.room < 0:
            raise TooLarge(
                f"the folder holds more than {self._max_bytes / 2**20:.0f} MB (passed at {os.fsdecode(path)!r}); "
                "add large files to .gitignore, work on a subfolder, or raise sandbox.diskMb"
            )
