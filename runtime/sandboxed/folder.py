"""File tools on a folder of the host. Paths are walked on descriptors, so not even a swapped link leads out."""

import errno
import os
import secrets
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import anyio.to_thread

from pinfold.common.credentials import has_login, has_telling_head, has_telling_name
from pinfold.contract.errors import OutsideWorkspace
from pinfold.gitformat.names import is_in_git_dir
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.sandboxed.file_tools import file_tools
from pinfold.runtime.tools import Tool

T = TypeVar("T")

_MAX_LINKS = 40
_GIT_SETTINGS = (b"config", b"config.worktree", b"FETCH_HEAD")  # a remote's address may hold a token
_MAX_SETTINGS_BYTES = 1024 * 1024


def filesystem(base_path: str | os.PathLike[str], *, include: Sequence[str] = ()) -> list[Tool]:
    """`read_file`, `write_file`, `edit_file` and `list_directory`, confined to a folder that exists.

    They change nothing of git's own, and open no file that looks like credentials unless `include` has its path.
    """
    if not isinstance(base_path, str | os.PathLike) or not os.fspath(base_path):
        raise ConfigError(f"filesystem needs the path of a folder, not {base_path!r}")
    if not os.path.isdir(given := os.path.expanduser(base_path)):
        raise ConfigError(f"there is no folder at {given!r}; make it first")
    root = Path(given).resolve()
    if isinstance(include, str):
        raise ConfigError(f"include is a list of paths, such as [{include!r}]")
    for path in include:
        if not (root / path).is_file():
            raise ConfigError(f"include names {path!r}, which is not a file in {given!r}")
    return file_tools(_Folder(root, {(root / path).resolve() for path in include}))


class _Open(NamedTuple):
    """A folder on the way to a file."""

    fd: int
    path: Path
    """With no link in it."""
    is_gits: bool


class _Folder:
    def __init__(self, root: Path, included: set[Path]) -> None:
        self._root, self._included = root, included

    async def read(self, path: str, offset: int, length: int) -> bytes:
        return await anyio.to_thread.run_sync(self._at, path, partial(self._read, offset, length))

    async def write(self, path: str, data: bytes) -> None:
        await anyio.to_thread.run_sync(self._at, path, partial(self._write, data), True)

    async def names(self, path: str) -> list[str]:
        return await anyio.to_thread.run_sync(self._at, path, lambda folder, name: _names(folder.fd, name))

    def _read(self, offset: int, length: int, folder: _Open, name: str) -> bytes:
        file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder.fd)
        try:
            _require_file(os.fstat(file))
            if folder.path / name not in self._included and _holds_credentials(file, folder, name):
                raise OSError(errno.EACCES, "It looks like credentials, which these tools leave alone")
            return os.pread(file, length, offset)
        finally:
            os.close(file)

    def _write(self, data: bytes, folder: _Open, name: str) -> None:
        _refuse_gits(folder, [name])
        with suppress(FileNotFoundError):
            self._read(0, 0, folder, name)  # what the model may not read, it would replace unseen
        _replace(data, folder.fd, name)

    def _at(self, path: str, work: Callable[[_Open, str], T], make_folders: bool = False) -> T:
        """Calls `work` with the open folder and the name that the path leads to. It must follow no link."""
        trail = [_descend(str(self._root), None)]
        try:
            name = self._walk(path, trail, make_folders)
            return work(trail[-1], name)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        finally:
            for folder in trail:
                os.close(folder.fd)

    def _walk(self, path: str, trail: list[_Open], make_folders: bool) -> str:
        outside = OutsideWorkspace(f"{path[:300]!r} leads out of the working folder; give a path that stays inside it")

        def steps_of(target: Path) -> list[str]:
            if target.is_absolute():
                if not target.is_relative_to(self._root):
                    raise outside
                target = target.relative_to(self._root)
                while len(trail) > 1:
                    os.close(trail.pop().fd)
            return list(reversed(target.parts))

        ahead, links = steps_of(Path(path)), 0
        while ahead:
            step = ahead.pop()
            if step == "..":
                if len(trail) == 1:
                    raise outside
                os.close(trail.pop().fd)
            elif (target := _link_target(step, trail[-1].fd)) is not None:
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                ahead += steps_of(Path(target))
            elif not ahead:
                return step
            else:
                if make_folders and ".." not in ahead:  # a path that is refused later must leave nothing behind
                    _refuse_gits(trail[-1], [step, *ahead])
                    with suppress(FileExistsError):
                        os.mkdir(step, dir_fd=trail[-1].fd)
                trail.append(_descend(step, trail[-1]))
        return "."


def _descend(name: str, parent: _Open | None) -> _Open:
    fd, path = (_enter(name, parent.fd), parent.path / name) if parent else (_enter(name, None), Path(name))
    # A repository may have any name: `.git` can be a link to it, or a file that points to it.
    is_repository = all(os.access(part, os.F_OK, dir_fd=fd) for part in ("HEAD", "objects", "refs"))
    return _Open(fd, path, is_repository or is_in_git_dir(bytes(path)) or bool(parent and parent.is_gits))


def _refuse_gits(folder: _Open, names: Sequence[str]) -> None:
    """Git runs the hooks and the commands that it finds there, on the host."""
    if folder.is_gits or any(is_in_git_dir(os.fsencode(name)) for name in names):
        raise OSError(errno.EACCES, "It belongs to git, whose files these tools do not change")


def _holds_credentials(file: int, folder: _Open, name: str) -> bool:
    if folder.is_gits and os.fsencode(name) in _GIT_SETTINGS:
        return has_login(os.pread(file, _MAX_SETTINGS_BYTES, 0))
    return has_telling_name(os.fsencode(name)) or has_telling_head(
        bytes(folder.path / name), os.fstat(file).st_size, lambda length: os.pread(file, length, 0)
    )


def _enter(name: str, folder: int | None) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)


def _link_target(name: str, folder: int) -> str | None:
    with suppress(OSError):  # whatever else is wrong with it shows when it is opened
        return os.readlink(name, dir_fd=folder)
    return None


def _require_file(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")


def _replace(data: bytes, folder: int, name: str) -> None:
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
