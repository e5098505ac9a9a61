"""The job that blanks secrets in what a set-up command has left in one folder, and sends that as an archive.

Nothing else runs meanwhile, so it can go by paths.
"""

from __future__ import annotations

import mmap
import os
import stat

from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.snapshots import archive, setup_watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

# Sections of the answer, each a list of paths that end in a NUL.
WRITTEN, OPENED, LISTED, BLANKED = b"written", b"opened", b"listed", b"blanked"
UNSAVED = b"unsaved"  # the reason why the archive must not be used


class _Export:
    """`root` holds what was written. If that is an overlay's upper layer, `merged` is the overlay."""

    def __init__(self, request: dict[str, Any], sink: BinaryIO) -> None:
        self._root = os.fsencode(request["root"]) + b"/"
        self._merged = os.fsencode(request["merged"]) + b"/"
        self._secrets = [secret.encode() for secret in request["secrets"]]
        self._room: int = request["max_bytes"]
        self._sink = sink
        self._before = setup_watch.before[request["root"]]
        self._now = dict(setup_watch.scan(request["root"], set(request["mounts"])))
        self._covered: set[bytes] = set()  # new folders, which stand in `written` for all that they hold
        self.written: list[bytes] = []
        self.blanked: list[bytes] = []
        self.unsaved = "" if self._room else "it was not asked for"

    def run(self) -> None:
        for path in self._before.keys() - self._now.keys():
            parent = os.path.dirname(path)
            if not parent or (parent in self._now and stat.S_ISDIR(self._now[parent].st_mode)):
                self._note(path)
                self._delete(path)
        for path, status in self._now.items():
            if self._before.get(path) != setup_watch.stamp_of(status):
                self._note(path)
                self._export(path, status)

    def _note(self, path: bytes) -> None:
        if os.path.dirname(path) not in self._covered:
            self.written.append(path)
        if path not in self._before:
            self._covered.add(path)

    def _export(self, path: bytes, status: os.stat_result) -> None:
        kind = stat.S_IFMT(status.st_mode)
        target = os.readlink(self._root + path) if kind == stat.S_IFLNK else b""
        if any(secret in path or secret in target for secret in self._secrets):
            raise Refusal("conflict", "the set-up put a secret into the name of a file or into a link")
        if len(path) > archive.MAX_PATH:
            self.unsaved = "it left a path that is too long"
        if kind == stat.S_IFDIR:
            if self._hides_lower(path):
                self._delete(path)
            self._send(archive.record(archive.FOLDER, path), self._mode(path, status, 0o755))
        elif kind == stat.S_IFREG:
            self._file(path, status)
        elif kind == stat.S_IFLNK:
            self._send(archive.record(archive.LINK, path, target))
        elif kind == stat.S_IFCHR:  # an overlay's mark for a deletion
            self._delete(path)
        elif kind != stat.S_IFSOCK:  # with no process left, a socket is dead
            self.unsaved = "it left a named pipe"

    def _hides_lower(self, path: bytes) -> bool:
        """It may have been removed and made again. Its attributes would tell, but only to root."""
        return self._root != self._merged and set(os.listdir(self._merged + path)) <= set(os.listdir(self._root + path))

    def _file(self, path: bytes, status: os.stat_result) -> None:
        if self._secrets and status.st_size:
            self._blank(path, status)
        self._room -= status.st_size
        if self._room < 0:
            self.unsaved = self.unsaved or "it left more than sandbox.diskMb"
        if self.unsaved:
            return
        is_program = status.st_mode & stat.S_IXUSR
        with open(self._root + path, "rb", buffering=0) as file:
            kind = archive.PROGRAM if is_program else archive.FILE
            self._send(archive.header(kind, path, status.st_size, status.st_mtime_ns))
            archive.write_content(self._sink, file.fileno(), status.st_size)
        self._send(self._mode(path, status, 0o755 if is_program else 0o644))

    def _blank(self, path: bytes, status: os.stat_result) -> None:
        """In place and at the same length, so that the file keeps its form."""
        with open(self._root + path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            found = [secret for secret in self._secrets if content.find(secret) >= 0]
        if not found:
            return
        self.blanked.append(path)
        os.chmod(self._merged + path, status.st_mode | stat.S_IWUSR)
        with open(self._merged + path, "r+b") as same, mmap.mmap(same.fileno(), 0) as content:
            for secret in found:
                at = 0
                while (at := content.find(secret, at)) >= 0:
                    content[at : at + len(secret)] = b"*" * len(secret)
                    at += len(secret)
        os.chmod(self._merged + path, status.st_mode)

    def _delete(self, path: bytes) -> None:
        """Unpacking a deletion also takes away the folder that it empties, which here must stay."""
        parent = os.path.dirname(path)
        self._send(archive.record(archive.DELETED, path), archive.record(archive.FOLDER, parent) if parent else b"")

    def _mode(self, path: bytes, status: os.stat_result, usual: int) -> bytes:
        mode = status.st_mode & 0o1777
        return b"" if mode == usual else archive.record(archive.MODE, path, b"%o" % mode)

    def _send(self, *records: bytes) -> None:
        if not self.unsaved:
            self._sink.writelines(records)


def export(request: dict[str, Any], source: BinaryIO, sink: BinaryIO) -> None:
    source.read()
    sink.write(archive.OPENING)
    work = _Export(request, sink)
    work.run()
    lists = {WRITTEN: work.written, BLANKED: work.blanked}
    if request["reads"] and setup_watch.reads and setup_watch.reads.is_complete:
        lists.update({OPENED: sorted(setup_watch.reads.files), LISTED: sorted(setup_watch.reads.folders)})
    for name, paths in lists.items():
        sink.write(archive.record(archive.SECTION, name, b"".join(path + b"\0" for path in paths)))
    if work.unsaved:
        sink.write(archive.record(archive.SECTION, UNSAVED, work.unsaved.encode()))
    sink.write(archive.CLOSING)
    sink.flush()
