"""Adds a project's ignored dependencies and build output to its starting files. Calls block.

They are copied, not mounted, so that a build can remove and rename them. Only what is too large for that is left to
be mounted.
"""

import hashlib
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import starmap
from operator import attrgetter
from pathlib import Path

from anyio.from_thread import check_cancelled

from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.guest.snapshots.walk import Folder, Scope, open_folder
from pinfold.sandbox.host_tools.project import is_build_output, is_lent, is_withheld
from pinfold.sandbox.workspace.base import BaseWriter, Unreadable
from pinfold.sandbox.workspace.catalog import UNTRUSTED

MAX_COPIED_BYTES = 512 * 2**20

_STAMP = struct.Struct(">QqdQ")
_STAMPED = attrgetter("st_ino", "st_size", "st_mtime", "st_ctime_ns")


@dataclass
class _Listed:
    """One folder of a loan."""

    path: bytes
    stamp: bytes | None  # of all its files; None if only some of them are the loan's
    size: int
    files: dict[bytes, os.stat_result] | None  # by name; None if the base has them all


@dataclass
class _Loan:
    top: bytes  # the lent folder or file that it is, or is part of
    folders: list[_Listed] = field(default_factory=list)
    hidden: list[bytes] = field(default_factory=list)

    @property
    def is_abridged(self) -> bool:
        """Whether `hidden` may lack files, of folders that the base has."""
        return any(folder.files is None for folder in self.folders)


class Lending:
    """One capture's loan. `scope` is the sandbox's, in which nothing lent counts as a change."""

    def __init__(self, root: Path, scope: Scope, excluded: set[bytes], *, with_output: bool) -> None:
        """Build output goes only with the files that it was made from, and not with those of some commit."""
        self._with_output = with_output
        self._root, self._scope = root, scope
        self._excluded = excluded
        self._found: list[tuple[bytes, bytes, os.stat_result]] = []  # the lent folder or file, a path at or in it
        self._lent_above: dict[bytes, bytes | None] = {b"": None}
        self._places: dict[bytes, Path] = {}  # on the host, of the folders that hold what is lent
        self.copied: list[str] = []
        self.mounted: dict[str, list[str]] = {}

    def consider(self, folder: Folder, name: bytes, status: os.stat_result) -> None:
        """For each ignored entry of a folder that is not ignored itself."""
        path, kind = folder.prefix + name, stat.S_IFMT(status.st_mode)
        if kind not in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
            return
        if top := self._top_above(folder.prefix[:-1]):  # a venv ignores its own contents
            self._found.append((top, path, status))
        elif kind != stat.S_IFLNK and is_lent(folder.fd, name, is_folder=kind == stat.S_IFDIR):
            self._found.append((path, path, status))

    def write(self, writer: BaseWriter) -> None:
        """Comes last, so that it takes only the room that is left."""
        room = min(writer.room, MAX_COPIED_BYTES)
        for top, path, status in self._found:
            if is_build_output(top) and not self._with_output:
                continue
            above = top.rpartition(b"/")[0]
            self._places[above] = self._root / os.fsdecode(above)
            if self._is_taken(path) or self._is_pretended(top) or self._withholds(top, path):
                continue
            loan = self._list(writer, top, path, status)
            if (size := sum(folder.size for folder in loan.folders)) <= room:
                room -= size
                for folder in loan.folders:
                    self._copy(writer, folder)
            elif stat.S_ISDIR(status.st_mode):
                hidden = self._list(None, top, path, status).hidden if loan.is_abridged else loan.hidden
                self.mounted[os.fsdecode(path)] = [os.fsdecode(each[len(path) + 1 :]) for each in hidden]
            else:
                continue
            self._scope.hidden.add(path)
            if os.fsdecode(top) not in self.copied:
                self.copied.append(os.fsdecode(top))

    def _top_above(self, folder: bytes) -> bytes | None:
        if folder not in self._lent_above:
            parent, _, name = folder.rpartition(b"/")
            self._lent_above[folder] = self._top_above(parent)
            if self._lent_above[folder] is None:
                with suppress(OSError), self._opened(parent) as fd:
                    self._lent_above[folder] = folder if is_lent(fd, name, is_folder=True) else None
        return self._lent_above[folder]

    def _is_taken(self, path: bytes) -> bool:
        """By the commit that the workspace starts from."""
        return path in self._scope.folders or any(map(self._scope.has_file, [path, *archive.parents(path)]))

    def _is_pretended(self, top: bytes) -> bool:
        """Whether the repository's own files make a folder look like an environment, to get what is ignored in it."""
        return any(self._scope.has_file(top + b"/" + mark) for mark in (b"pyvenv.cfg", b"conda-meta/history"))

    def _withholds(self, top: bytes, path: bytes) -> bool:
        above, slash, _ = top.rpartition(b"/")
        inner = path[len(above + slash) :]
        return path in self._excluded or (path != top and is_withheld(inner, self._places[above]))

    def _list(self, writer: BaseWriter | None, top: bytes, path: bytes, status: os.stat_result) -> _Loan:
        """What may be lent at or under the path, and what may not."""
        loan, (parent, _, name) = _Loan(top), path.rpartition(b"/")
        if stat.S_ISDIR(status.st_mode):
            with suppress(FileNotFoundError), self._opened(parent) as fd:
                self._enter(writer, loan, fd, name, path)
        else:
            loan.folders.append(_Listed(parent, None, status.st_size, {name: status}))
        return loan

    def _enter(self, writer: BaseWriter | None, loan: _Loan, parent: int, name: bytes, path: bytes) -> None:
        """Most folders are as they were, and one stamp settles each of those."""
        if len(loan.folders) % 256 == 0:
            check_cancelled()
        try:
            if archive.path_fault(path) or self._withholds(loan.top, path):
                raise PermissionError
            fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        except OSError:
            loan.hidden.append(path)
            return
        try:
            files, folders = _scan(fd)
            stamp = _stamp_of(files)
            size = sum(status.st_size for status in files.values())
            if writer and writer.has_folder(path, stamp):
                loan.folders.append(_Listed(path, stamp, size, None))
            else:
                if not writer or not writer.is_settled(max((each.st_ctime_ns for each in files.values()), default=1)):
                    stamp = UNTRUSTED
                loan.folders.append(_Listed(path, stamp, size, self._allowed(loan, path, files)))
            for each in folders:
                self._enter(writer, loan, fd, each, path + b"/" + each)
        finally:
            os.close(fd)

    def _allowed(self, loan: _Loan, folder: bytes, files: dict[str, os.stat_result]) -> dict[bytes, os.stat_result]:
        allowed = {}
        for name, status in zip(map(os.fsencode, files), files.values(), strict=True):
            path, is_plain = folder + b"/" + name, stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
            if is_plain and len(path) <= archive.MAX_PATH and not self._withholds(loan.top, path):
                allowed[name] = status
            else:
                loan.hidden.append(path)
        return allowed

    def _copy(self, writer: BaseWriter, folder: _Listed) -> None:
        if folder.files is None:
            writer.keep_folder(folder.path, folder.size)
            return
        prefix, stamp = folder.path + b"/" if folder.path else b"", folder.stamp
        with suppress(FileNotFoundError), self._opened(folder.path) as fd:
            for name, status in folder.files.items():
                try:
                    writer.copy(fd, name, prefix + name, status)
                except Unreadable:  # the user's own commands cannot read it either
                    stamp = stamp and UNTRUSTED
            if stamp:
                writer.folder(folder.path, stamp)

    @contextmanager
    def _opened(self, path: bytes) -> Iterator[int]:
        """A folder below the root, reached through no link."""
        top = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fd = open_folder(top, path)
        finally:
            os.close(top)
        try:
            yield fd
        finally:
            os.close(fd)


def _scan(folder: int) -> tuple[dict[str, os.stat_result], list[bytes]]:
    """All but its folders, each with its status; and its folders."""
    files, folders = {}, []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(os.fsencode(entry.name))
            else:
                try:
                    files[entry.name] = entry.stat(follow_symlinks=False)
                except OSError:  # it has just gone
                    continue
    return files, folders


def _stamp_of(files: dict[str, os.stat_result]) -> bytes:
    stamps = b"".join(starmap(_STAMP.pack, map(_STAMPED, files.values())))
    return hashlib.sha256(os.fsencode("/".join(files)) + b"\0" + stamps).digest()
