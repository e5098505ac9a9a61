"""Walks a tree that an agent made: any depth, any modes, links never followed. The host uses it too."""

from __future__ import annotations

import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def remove_tree(parent: int, name: bytes) -> Iterator[None]:
    """Yields after each entry, so that the caller can do other work. Others may remove the same tree meanwhile."""
    for folder, entry, status in bottom_up(parent, name, stat.S_IRWXU, close_again=False):
        try:
            (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(entry, dir_fd=folder)
        except FileNotFoundError:
            pass
        yield


def bottom_up(
    parent: int,
    name: bytes,
    access: int,
    wanted: Callable[[int, bytes, os.stat_result], bool] | None = None,
    close_again: bool = True,
) -> Iterator[tuple[int, bytes, os.stat_result]]:
    """Each entry as (its folder, its name, its lstat), a folder after its contents.

    A folder that lacks the `access` bits has them while we are inside. Holds one descriptor, however deep the tree.
    A folder that is not `wanted` is left out with its contents.
    """
    folder = os.dup(parent)
    pending = [name]
    above: list[tuple[list[bytes], bytes, os.stat_result, int]] = []
    try:
        while pending or above:
            if not pending:
                pending, name, status, inode = above.pop()
                inner, folder = folder, os.open(b"..", os.O_PATH, dir_fd=folder)
                os.close(inner)
                if os.fstat(folder).st_ino != inode:
                    raise OSError(f"{os.fsdecode(name)!r} was moved while we were inside it")
                if close_again and status.st_mode & access != access:
                    _close(folder, name, status, access)
                yield folder, name, status
                continue
            name = pending.pop()
            try:
                status = os.lstat(name, dir_fd=folder)
                if wanted and stat.S_ISDIR(status.st_mode) and not wanted(folder, name, status):
                    continue
                inner = _enter(folder, name, status, access) if stat.S_ISDIR(status.st_mode) else -1
            except (FileNotFoundError, NotADirectoryError):
                continue
            if inner < 0:
                yield folder, name, status
                continue
            above.append((pending, name, status, os.fstat(folder).st_ino))
            os.close(folder)
            folder = inner
            pending = [os.fsencode(entry) for entry in os.listdir(folder)]
    finally:
        os.close(folder)


def _enter(folder: int, name: bytes, status: os.stat_result, access: int) -> int:
    """-1 for a folder that another user keeps closed, as an overlay of root's does; it can be removed if empty."""
    if status.st_mode & access != access:
        if os.geteuid() not in (0, status.st_uid):
            return -1
        os.chmod(name, stat.S_IMODE(status.st_mode) | access, dir_fd=folder)
    return os.open(name, _FOLDER, dir_fd=folder)


def _close(folder: int, name: bytes, status: os.stat_result, access: int) -> None:
    """Unless it has gone or changed: a removal that is still inside would be shut out."""
    try:
        if os.lstat(name, dir_fd=folder).st_mode == status.st_mode | access:
            os.chmod(name, stat.S_IMODE(status.st_mode), dir_fd=folder)
    except FileNotFoundError:
        pass
