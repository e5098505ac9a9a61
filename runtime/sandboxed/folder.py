"""File tools on a folder of the host. Paths are walked on descriptors, so not even a swapped link leads out."""

import errno
import os
import secrets
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio.to_thread

from pinfold.contract.errors import OutsideWorkspace
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.sandboxed.file_tools import file_tools
from pinfold.runtime.tools import Tool

T = TypeVar("T")

_MAX_LINKS = 40


def filesystem(base_path: str | os.PathLike[str]) -> list[Tool]:
    """`read_file`, `write_file`, `edit_file` and `list_directory`, confined to a folder that exists."""
    if not isinstance(base_path, str | os.PathLike) or not os.fspath(base_path):
        raise ConfigError(f"filesystem needs the path of a folder, not {base_path!r}")
    if not os.path.isdir(given := os.path.expanduser(base_path)):
        raise ConfigError(f"there is no folder at {given!r}; make it first")
    return file_tools(_Folder(Path(given).resolve()))


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    async def read(self, path: str, offset: int, length: int) -> bytes:
        return await anyio.to_thread.run_sync(self._at, path, partial(_read, offset, length))

    async def write(self, path: str, data: bytes) -> None:
        await anyio.to_thread.run_sync(self._at, path, partial(_write, data), True)

    async def names(self, path: str) -> list[str]:
        return await anyio.to_thread.run_sync(self._at, path, _names)

    def _at(self, path: str, work: Callable[[int, str], T], make_folders: bool = False) -> T:
        """Calls `work` with the open folder and the name that the path leads to. It must follow no link."""
        trail = [_enter(str(self._root), None)]
        try:
            name = self._walk(path, trail, make_folders)
            return work(trail[-1], name)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        finally:
            for folder in trail:
                os.close(folder)

    def _walk(self, path: str, trail: list[int], make_folders: bool) -> str:
        outside = OutsideWorkspace(f"{path[:300]!r} leads out of the working folder; give a path that stays inside it")

        def steps_of(target: Path) -> list[str]:
            if target.is_absolute():
                if not target.is_relative_to(self._root):
                    raise outside
                target = target.relative_to(self._root)
                while len(trail) > 1:
                    os.close(trail.pop())
            return list(reversed(target.parts))

        ahead, links = steps_of(Path(path)), 0
        while ahead:
            step = ahead.pop()
            if step == "..":
                if len(trail) == 1:
                    raise outside
                os.close(trail.pop())
            elif (target := _link_target(step, trail[-1])) is not None:
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                ahead += steps_of(Path(target))
            elif not ahead:
                return step
            else:
                if make_folders and ".." not in ahead:  # a path that is refused later must leave nothing behind
                    with suppress(FileExistsError):
                        os.mkdir(step, dir_fd=trail[-1])
                trail.append(_enter(step, trail[-1]))
        return "."


def _enter(name: str, folder: int | None) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)


def _link_target(name: str, folder: int) -> str | None:
    with suppress(OSError):  # whatever else is wrong with it shows when it is opened
        return os.readlink(name, dir_fd=folder)
    return None


def _require_file(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")


def _read(offset: int, length: int, folder: int, name: str) -> bytes:
    file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    try:
        _require_file(os.fstat(file))
        return os.pread(file, length, offset)
    finally:
        os.close(file)


def _write(data: bytes, folder: int, name: str) -> None:
    """By renaming, so that it is atomic, and a file outside that is hard-linked here stays as it is."""
    mode = None
    with suppress(FileNotFoundError):
        _require_file(status := os.lstat(name, dir_fd=folder))
        mode = status.st_mode & 0o777
    draft = f".pinfold-{secrets.token_hex(8)}"
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o666, dir_fd=folder)) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


def _names(folder: int, name: str) -> list[str]:
    listed = _enter(name, folder)
    try:
        with os.scandir(listed) as entries:
            return sorted(
                os.fsencode(entry.name).decode(errors="replace") + "/" * entry.is_dir(follow_symlinks=False)
                for entry in entries
            )
    finally:
        os.close(listed)
