"""Adds a project's ignored dependencies and build output to its starting files. Calls block.

They are copied, not mounted, so that a build can remove and rename them. Only what is too large for that is left to
be mounted.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from pinfold.sandbox.guest import archive
from pinfold.sandbox.guest.tree_walk import Folder, Scope, Walk, open_folder
from pinfold.sandbox.host_tools.project import is_lent, is_withheld
from pinfold.sandbox.workspace.base import BaseWriter, Unreadable

MAX_COPIED_BYTES = 512 * 2**20

_Listing = dict[bytes, dict[bytes, os.stat_result]]  # files by name, by their folder's prefix


class Lending:
    """One capture's loan. `scope` is the sandbox's, in which nothing lent counts as a change."""

    def __init__(self, root: Path, scope: Scope, excluded: set[bytes]) -> None:
        self._root, self._scope = root, scope
        self._excluded = Scope()
        self._excluded.hidden = excluded
        self._found: list[tuple[bytes, bytes, os.stat_result]] = []  # the lent folder or file, a path at or in it
        self._lent_above: dict[bytes, bytes | None] = {b"": None}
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
            if self._is_taken(path) or _withheld(top, path):
                continue
            listing, hidden = self._list(top, path, status)
            size = sum(found.st_size for files in listing.values() for found in files.values())
            if size <= room:
                room -= size
                self._copy(writer, listing)
            elif stat.S_ISDIR(status.st_mode):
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
                with suppress(OSError), _Opened(self._root, parent) as fd:
                    self._lent_above[folder] = folder if is_lent(fd, name, is_folder=True) else None
        return self._lent_above[folder]

    def _is_taken(self, path: bytes) -> bool:
        """By the commit that the workspace starts from."""
        return path in self._scope.folders or any(map(self._scope.has_file, [path, *archive.parents(path)]))

    def _list(self, top: bytes, path: bytes, status: os.stat_result) -> tuple[_Listing, list[bytes]]:
        """What may be lent at or under the path, and what may not."""
        parent, slash, name = path.rpartition(b"/")
        if not stat.S_ISDIR(status.st_mode):
            return {parent + slash: {name: status}}, []
        listing: _Listing = {}
        hidden: list[bytes] = []

        def allows(inner: bytes) -> bool:
            if refused := _withheld(top, inner):
                hidden.append(inner)
            return not refused

        walk = Walk(
            self._excluded,
            gitignore=False,
            on_repository=lambda prefix: hidden.append(prefix + b".git"),
            enters=lambda prefix, _: allows(prefix[:-1]),
        )
        with suppress(FileNotFoundError), _Opened(self._root, parent) as fd:
            for folder in walk.folders(fd, name, path + b"/"):
                prefix = folder.prefix
                listing[prefix] = {each: found for each, found in folder.files.items() if allows(prefix + each)}
                hidden += [prefix + each for each in folder.ignored]
        return listing, [*hidden, *walk.unseen]

    def _copy(self, writer: BaseWriter, listing: _Listing) -> None:
        for prefix, files in listing.items():
            with suppress(FileNotFoundError), _Opened(self._root, prefix) as fd:
                if prefix:
                    writer.folder(prefix[:-1])
                for name, status in files.items():
                    try:
                        writer.copy(fd, name, prefix + name, status)
                    except Unreadable:  # the user's own commands cannot read it either
                        continue


class _Opened:
    """A folder below the root, reached through no link."""

    def __init__(self, root: Path, path: bytes) -> None:
        top = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._fd = open_folder(top, path)
        finally:
            os.close(top)

    def __enter__(self) -> int:
        return self._fd

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)


def _withheld(top: bytes, path: bytes) -> bool:
    return path != top and is_withheld(path[top.rfind(b"/") + 1 :])
