"""Writes records into a folder. It runs before the agent does, so nothing changes the tree meanwhile."""

from __future__ import annotations

import os
import stat

from pinfold.sandbox.guest.snapshots import archive

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Unpacker:
    """A later record replaces whatever is in its way, and never writes through a link."""

    def __init__(self, root: bytes) -> None:
        self._root = root + b"/"
        self._folders = {b""}  # known to be real folders
        self._modes: dict[bytes, int] = {}

    def apply(self, record: archive.Record, source: BinaryIO) -> None:
        kind, path = record.kind, record.path
        if kind == archive.FOLDER:
            self._make_folder(path)
            return
        if kind == archive.MODE:
            self._modes[path] = int(archive.read_exactly(source, record.size), 8) & 0o1777
            return
        self._make_folder(path.rpartition(b"/")[0])
        if kind == archive.DELETED:
            self._delete(path)
            return
        try:
            self._create(record, source)
        except FileExistsError:
            self._remove(path)
            self._create(record, source)

    def folders(self) -> set[bytes]:
        return self._folders - {b""}

    def finish(self) -> None:
        """Modes come last, and a folder's after its contents', since they may shut us out."""
        for path in sorted(self._modes, reverse=True):
            if path.rpartition(b"/")[0] in self._folders and not os.path.islink(self._root + path):
                os.chmod(self._root + path, self._modes[path])

    def _create(self, record: archive.Record, source: BinaryIO) -> None:
        target = self._root + record.path
        if record.kind == archive.LINK:
            self._remove(record.path)
            os.symlink(archive.read_exactly(source, record.size), target)
            if record.mtime_ns:
                os.utime(target, ns=(record.mtime_ns, record.mtime_ns), follow_symlinks=False)
            return
        fd = os.open(target, _CREATE, 0o755 if record.kind == archive.PROGRAM else 0o644)
        try:
            for chunk in archive.read_chunks(source, record.size):
                written = os.write(fd, chunk)
                while written < len(chunk):
                    written += os.write(fd, chunk[written:])
            if record.mtime_ns:  # build tools compare these
                os.utime(fd, ns=(record.mtime_ns, record.mtime_ns))
        finally:
            os.close(fd)

    def _make_folder(self, path: bytes) -> None:
        if path in self._folders:
            return
        self._make_folder(path.rpartition(b"/")[0])
        try:
            os.mkdir(self._root + path)
        except FileExistsError:
            if not stat.S_ISDIR(os.lstat(self._root + path).st_mode):
                os.unlink(self._root + path)
                os.mkdir(self._root + path)
        self._folders.add(path)

    def _delete(self, path: bytes) -> None:
        self._remove(path)
        try:  # as git does, take away the folders that this has emptied
            for parent in archive.parents(path):
                os.rmdir(self._root + parent)
                self._folders.discard(parent)
        except OSError:
            pass

    def _remove(self, path: bytes) -> None:
        try:
            os.unlink(self._root + path)
        except FileNotFoundError:
            pass
        except IsADirectoryError:
            for name in os.listdir(self._root + path):
                self._remove(path + b"/" + name)
            os.rmdir(self._root + path)
            self._folders.discard(path)
