"""A folder as the target of a patch. No git runs, so no setting, hook or filter has a say. Calls block."""

import os
import stat
from collections.abc import Collection, Iterator
from itertools import takewhile
from pathlib import Path

from pinfold.client.apply.parse import LINK, PLAIN, PROGRAM
from pinfold.client.apply.plan import File, parents


class Folder:
    """The files under a root, each read at most once."""

    def __init__(self, root: Path) -> None:
        self.root = os.path.join(os.fsencode(root), b"")
        self._seen: dict[bytes, File | None] = {}
        self._git_dirs: dict[bytes, bool] = {}

    def read(self, path: bytes) -> File | None:
        if path not in self._seen:
            self._seen[path] = self.read_now(path)
        return self._seen[path]

    def obstacle(self, path: bytes, removed: Collection[bytes], is_written: bool) -> str | None:
        for parent in (b"", *parents(path)):
            kind = self.kind(parent)
            if kind is None or parent in removed:
                return None
            if kind == stat.S_IFLNK:
                return f"it lies behind the symlink {os.fsdecode(parent)!r}"
            if kind != stat.S_IFDIR:
                return f"{os.fsdecode(parent)!r} is not a folder"
            if self._is_git_dir(parent):
                return "it lies in a repository's git folder"
        kind = self.kind(path)
        if not is_written or kind in (None, stat.S_IFREG, stat.S_IFLNK):
            return None
        if kind != stat.S_IFDIR:
            return "a special file is there"
        kept = sorted(os.fsdecode(file) for file in self.files_under(path) if file not in removed)
        more = f" and {len(kept) - 1} more" if len(kept) > 1 else ""
        return f"a folder is there, and holds {kept[0]!r}{more}, which the patch does not delete" if kept else None

    def kind(self, path: bytes) -> int | None:
        try:
            return stat.S_IFMT(os.lstat(self.root + path).st_mode)
        except FileNotFoundError:
            return None

    def read_now(self, path: bytes) -> File | None:
        return None if self.real_parents(path) < path.count(b"/") else self.read_as(path, self.kind(path))

    def read_as(self, path: bytes, kind: int | None) -> File | None:
        """For a path whose folders and kind have just been looked at."""
        if kind == stat.S_IFLNK:
            return File(LINK, os.readlink(self.root + path))
        if kind != stat.S_IFREG:
            return None
        with open(os.open(self.root + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            return File(PROGRAM if os.fstat(file.fileno()).st_mode & stat.S_IXUSR else PLAIN, file.read())

    def files_under(self, path: bytes) -> Iterator[bytes]:
        for entry in list(os.scandir(self.root + path)):
            if entry.is_dir(follow_symlinks=False):
                yield from self.files_under(path + b"/" + entry.name)
            else:
                yield path + b"/" + entry.name

    def real_parents(self, path: bytes) -> int:
        """How many of the path's folders, from the outermost, are there and no links."""
        return len(list(takewhile(lambda parent: self.kind(parent) == stat.S_IFDIR, parents(path))))

    def is_in_git_dir(self, path: bytes) -> bool:
        return any(map(self._is_git_dir, (b"", *parents(path))))

    def _is_git_dir(self, path: bytes) -> bool:
        """Git's own test, since a `.git` file can give the folder any name."""
        if path not in self._git_dirs:
            marks = (os.path.join(self.root + path, name) for name in (b"HEAD", b"objects", b"refs"))
            self._git_dirs[path] = all(map(os.path.exists, marks))
        return self._git_dirs[path]
