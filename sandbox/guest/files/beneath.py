"""Resolves a path one step at a time on descriptors, so that no link leads out, even one swapped meanwhile."""

from __future__ import annotations

import errno
import os

from pinfold.sandbox.guest.errors import Refusal

DRAFT_PREFIX = b".pinfold-draft-"  # of a file that `fs.write` is still filling; no snapshot takes it

root_names: list[bytes] = []  # absolute paths that stand for the root, besides the working directory's

_MAX_LINKS = 40
_FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


def draft_name() -> bytes:
    return DRAFT_PREFIX + os.urandom(8).hex().encode()


def shown(path: bytes) -> str:
    return repr(path[:300].decode(errors="replace"))


class Place:
    """Where a path leads: an open folder, and a name in it that may not exist. The name of the root is `.`.

    The root is the working directory. Use it as a context manager.
    """

    def __init__(self, path: bytes, *, follow: bool = True, make_parents: bool = False) -> None:
        self._path = path
        self._folders = [os.open(b".", _FOLDER)]
        self._names: list[bytes] = []
        try:
            self.name = self._resolve(follow, make_parents)
        except BaseException:
            self.__exit__()
            raise
        self.folder = self._folders[-1]
        self.real_path = b"" if self.name == b"." else b"/".join([*self._names, self.name])

    @property
    def pinned_path(self) -> bytes:
        """A path to it through the open folder, for a call that takes no descriptor."""
        return b"/proc/self/fd/%d/%b" % (self.folder, self.name)

    def __enter__(self) -> Place:
        return self

    def __exit__(self, *_: object) -> None:
        while self._folders:
            os.close(self._folders.pop())

    def _resolve(self, follow: bool, make_parents: bool) -> bytes:
        pending = self._steps(self._path)
        links = 0
        while pending:
            name = pending.pop()
            if name == b"..":
                self._go_up()
                continue
            target = self._link_target(name) if pending or follow else None
            if target is not None:
                links += 1
                if links > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                pending += self._steps(target)
            elif not pending:
                return name
            else:
                # Not on a path that turns back: it may yet be refused, and must leave nothing behind.
                if make_parents and b".." not in pending and not self._exists(name):
                    os.mkdir(name, dir_fd=self._folders[-1])
                self._folders.append(self._open(name, pending))
                self._names.append(name)
        return self._go_up() if self._names else b"."

    def _steps(self, path: bytes) -> list[bytes]:
        """Last first."""
        steps = [step for step in path.split(b"/") if step not in (b"", b".")]
        if path.startswith(b"/"):
            roots = (name.split(b"/")[1:] for name in (os.getcwdb(), *root_names))
            if (root := next((root for root in roots if steps[: len(root)] == root), None)) is None:
                raise self._outside()
            del steps[: len(root)]
            while self._names:
                self._go_up()
        return steps[::-1]

    def _open(self, name: bytes, pending: list[bytes]) -> int:
        try:
            return os.open(name, _FOLDER, dir_fd=self._folders[-1])
        except (FileNotFoundError, NotADirectoryError):
            if os.path.normpath(b"/".join([*self._names, name, *pending[::-1]])).split(b"/")[0] == b"..":
                raise self._outside() from None
            raise

    def _go_up(self) -> bytes:
        if not self._names:
            raise self._outside()
        os.close(self._folders.pop())
        return self._names.pop()

    def _link_target(self, name: bytes) -> bytes | None:
        try:
            return os.readlink(name, dir_fd=self._folders[-1])
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.ENOENT):
                return None
            raise

    def _exists(self, name: bytes) -> bool:
        return os.access(name, os.F_OK, dir_fd=self._folders[-1])

    def _outside(self) -> Refusal:
        return Refusal(
            "outside_workspace",
            f"{shown(self._path)} leads out of the workspace, by itself or through a link; "
            f"give a path that stays under {os.getcwd()}",
        )
