"""Binds as a tar stream, for a backend that cannot mount them."""

import errno
import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.base import Bind

_CHUNK = 1024 * 1024


def archive(binds: Iterable[Bind], user: tuple[int, int] = (0, 0), *, private_too: bool = False) -> Iterator[bytes]:
    """Each under its target, without the leading slash, and readable by all. Blocks, and follows no link.

    Writable ones belong to `user`, the rest to root. It leaves out what a local sandbox could not read in a folder
    either: what is closed to us or, for a daemon that is root, to others.
    """
    for bind in binds:
        public_only = os.geteuid() == 0 and not private_too and not bind.writable
        name, owner, path = bind.target.lstrip("/"), user if bind.writable else (0, 0), bind.source
        try:
            yield from _entry(None, str(path), name, owner)
            for folder, folders, files, fd in os.fwalk(path) if path.is_dir() else ():
                if public_only:
                    folders[:] = _open_to_others(fd, folders, stat.S_IXOTH)
                    files = _open_to_others(fd, files, stat.S_IROTH)
                for each in (*folders, *files):
                    path = Path(folder, each)
                    with suppress(PermissionError, FileNotFoundError):  # both come before the entry's first byte
                        yield from _entry(fd, each, str(name / path.relative_to(bind.source)), owner)
        except OSError as error:
            raise SandboxUnavailable(
                f"cannot copy {path} for the sandbox ({error.strerror}); it must be readable, and stay as it is"
            ) from None
    yield bytes(2 * tarfile.BLOCKSIZE)


def _open_to_others(folder: int, names: list[str], right: int) -> list[str]:
    found = []
    for name in names:
        with suppress(FileNotFoundError):
            if os.lstat(name, dir_fd=folder).st_mode & right:
                found.append(name)
    return found


def _entry(folder: int | None, source: str, name: str, owner: tuple[int, int]) -> Iterator[bytes]:
    status, entry = os.lstat(source, dir_fd=folder), tarfile.TarInfo(name)
    entry.uid, entry.gid = owner
    entry.mtime, entry.mode = int(status.st_mtime), 0o755 if status.st_mode & 0o111 else 0o644
    if stat.S_ISDIR(status.st_mode):
        entry.type, entry.mode = tarfile.DIRTYPE, 0o755
        yield entry.tobuf()
    elif stat.S_ISLNK(status.st_mode):
        entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(source, dir_fd=folder)
        yield entry.tobuf()
    elif stat.S_ISREG(status.st_mode):
        entry.size = left = status.st_size
        with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
            yield entry.tobuf()
            while left:
                if not (chunk := file.read(min(left, _CHUNK))):
                    raise OSError(errno.EIO, "it shrank meanwhile")
                left -= len(chunk)
                yield chunk
        if padding := -entry.size % tarfile.BLOCKSIZE:
            yield bytes(padding)
