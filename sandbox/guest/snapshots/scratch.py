"""Tells an agent's work from what its tools leave lying about."""

from __future__ import annotations

import os
import stat

from pinfold.sandbox.guest.snapshots.walk import CACHES, Folder, open_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

MAX_IGNORED_BYTES = 1024 * 1024
MOST_NAMED = 20

_DEPENDENCIES = frozenset((b"node_modules", b"venv", b".venv", b"env", b"vendor", b"site-packages", b".git"))
_OUTPUT = frozenset((b"build", b"dist", b"out", b"target", b"obj", b"coverage", b"htmlcov", b"tmp", b"_build"))
_SOURCE_ENDINGS = frozenset(
    b"py pyi js jsx mjs cjs ts tsx vue svelte go rs java kt scala c h cc cpp hpp cs swift rb php ex exs hs lua sh sql "
    b"proto graphql tf css scss html md rst toml yaml yml ini cfg conf json xml csv env".split()
)
_MOST_LOOKED_AT = 500


def is_cache(path: bytes) -> bool:
    return not CACHES.isdisjoint(path.split(b"/"))


def looks_written(path: bytes) -> bool:
    """For a file that git tracks: whether it may be there on purpose, and holds no one's secrets."""
    *folders, name = path.split(b"/")
    ending = name.rpartition(b".")[2]
    is_pythons = any(folder.endswith((b"_cache", b"__pycache__")) for folder in folders)
    return (ending in _SOURCE_ENDINGS or ending == b"lock") and ending != b"env" and not is_pythons


def is_worktree(root: int, prefix: bytes) -> bool:
    """Whether that folder is a linked worktree, as agents make for their subagents."""
    try:
        folder = open_folder(root, prefix)
        try:
            link = os.open(b".git", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        finally:
            os.close(folder)
        try:
            return b"/worktrees/" in os.read(link, 4096)
        finally:
            os.close(link)
    except OSError:
        return False


class IgnoredWork:
    """Finds the new ignored files that look like the agent's own writing, or like a file that it has moved."""

    def __init__(self, root: int, old: Container[bytes]) -> None:
        """What is `old` was ignored from the start."""
        self._root, self._old = root, old
        self._ignored: list[tuple[bytes, os.stat_result]] = []
        self._looks = _MOST_LOOKED_AT

    def note(self, folder: Folder) -> None:
        self._ignored += ((folder.prefix + name, status) for name, status in folder.ignored.items())

    def paths(self, moved_names: Container[bytes]) -> list[bytes]:
        found = []
        pending = [entry for entry in self._ignored if entry[0] not in self._old]
        for path, status in pending:
            *folders, name = path.split(b"/")
            if name in CACHES or name.endswith(b".egg-info"):
                continue
            if stat.S_ISDIR(status.st_mode):
                pending += [] if name in _DEPENDENCIES or name.startswith(b".") else self._inside(path)
            elif stat.S_ISREG(status.st_mode) and status.st_size <= MAX_IGNORED_BYTES:
                is_source = name.rpartition(b".")[2] in _SOURCE_ENDINGS and _OUTPUT.isdisjoint(folders)
                if name in moved_names or is_source:
                    found.append(path)
        return sorted(found)[:MOST_NAMED]

    def _inside(self, path: bytes) -> list[tuple[bytes, os.stat_result]]:
        entries = []
        try:
            folder = open_folder(self._root, path)
            try:
                names = os.listdir(folder) if self._looks > 0 else []
                for name in [] if "pyvenv.cfg" in names else sorted(names)[: self._looks]:
                    entries.append((path + b"/" + os.fsencode(name), os.lstat(name, dir_fd=folder)))
            finally:
                os.close(folder)
        except OSError:
            return []
        self._looks -= len(entries)
        return entries
