"""Lets folders be renamed on an overlay that an ordinary user has mounted.

The kernel answers EXDEV there for any folder that has a part in a lower layer, and `git mv` and most libraries give
up. So a seccomp filter holds each rename until the guest has moved such a folder to the upper layer.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import struct
import time

from pinfold.sandbox.guest import libc, loop, seccomp
from pinfold.sandbox.guest.files.beneath import draft_name

_CALLS = ("rename", "renameat", "renameat2")
_UNHELD = 0x50494E46  # as the sixth argument, which no rename has: the guest must not wait for itself
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_RECEIVE, _ANSWER, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTICE = struct.Struct("=QIIiIQ6Q")  # id, thread, flags, call, architecture, address, arguments
_REPLY = struct.Struct("=QqiI")  # id, result, error, flags
_AT_FDCWD, _EXCHANGE = -100, 2
_PATH_BYTES = 4096
_SLICE_SECONDS = 0.005

_is_holding = False


def hold_renames() -> None:
    """For the guest and all that it starts from now on."""
    global _is_holding
    _is_holding = True
    rules = [seccomp.allow("renameat2", seccomp.equals(5, _UNHELD)), *map(seccomp.hold, _CALLS)]
    code = seccomp.build(rules, os.uname().machine)
    program = struct.pack("HP", len(code) // 8, libc.address_of(code))
    try:
        listener = _call("seccomp", _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, program)
    except OSError:  # before Linux 5.19, a signal can always interrupt a held call
        listener = _call("seccomp", _SET_MODE_FILTER, _NEW_LISTENER, program)
    loop.Task(_serve(listener))


def rename(path: bytes, new_path: bytes, folder: int = _AT_FDCWD, flags: int = 0) -> None:
    """The only way in which the guest itself may rename."""
    if _is_holding:
        _call("renameat2", folder, path, folder, new_path, flags, _UNHELD)
    else:
        os.rename(path, new_path, src_dir_fd=folder, dst_dir_fd=folder)


async def move_anything(path: bytes, new_path: bytes) -> None:
    """Also a folder that has a part in a lower layer."""
    try:
        rename(path, new_path)
    except OSError as error:
        if error.errno != errno.EXDEV or not stat.S_ISDIR(os.lstat(path).st_mode):
            raise
        await _Lift().folder(path)
        rename(path, new_path)


def _call(name: str, *arguments: int | bytes) -> int:
    return libc.call("syscall", seccomp.number_of(name, os.uname().machine) or -1, *arguments)


async def _serve(listener: int) -> None:
    calls = {seccomp.number_of(name, os.uname().machine): name for name in _CALLS}
    while True:
        await loop.readable(listener)
        try:
            notice, thread, _, number, _, _, *arguments = _NOTICE.unpack(
                fcntl.ioctl(listener, _RECEIVE, bytes(_NOTICE.size))
            )
        except OSError:  # its caller has been killed or interrupted
            continue
        try:
            is_done = await _help(thread, calls[number], arguments)
        except (OSError, OverflowError, RecursionError):  # the kernel then gives its own answer
            is_done = False
        try:
            fcntl.ioctl(listener, _ANSWER, _REPLY.pack(notice, 0, 0, 0 if is_done else _CONTINUE))
        except OSError:
            continue


async def _help(thread: int, call: str, arguments: list[int]) -> bool:
    """Whether the rename has been done for its caller. Only trying it shows that a folder needs moving."""
    if call == "rename":
        arguments = [_AT_FDCWD, arguments[0], _AT_FDCWD, arguments[1]]
    source = _path(thread, *arguments[:2])
    if not stat.S_ISDIR((status := os.lstat(source)).st_mode):
        return False
    target, flags = _path(thread, *arguments[2:4]), arguments[4] & 0xFFFFFFFF if call == "renameat2" else 0
    try:
        rename(source, target, flags=flags)
    except OSError as error:
        if error.errno == errno.EXDEV and os.stat(os.path.dirname(target)).st_dev == status.st_dev:
            for path in (source, target) if flags & _EXCHANGE else (source,):
                await _Lift().folder(os.path.realpath(path))
        return False
    return True


def _path(thread: int, folder: int, address: int) -> bytes:
    """A path that a thread has given, as one that leads to the same place for us."""
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        path = os.pread(memory, _PATH_BYTES, address).partition(b"\0")[0].rstrip(b"/")
    finally:
        os.close(memory)
    if not path:
        raise FileNotFoundError
    descriptor = folder & 0xFFFFFFFF
    start = b"cwd" if descriptor == _AT_FDCWD & 0xFFFFFFFF else b"fd/%d" % descriptor
    return os.path.join(b"/proc/%d/%s" % (thread, start), path)


class _Lift:
    """Replaces a folder with one of the upper layer that has the same contents."""

    def __init__(self) -> None:
        self._pause_at = time.monotonic() + _SLICE_SECONDS

    async def folder(self, path: bytes) -> None:
        status = os.lstat(path)
        draft = os.path.join(os.path.dirname(path), draft_name())
        os.mkdir(draft)
        try:
            os.chmod(path, status.st_mode | stat.S_IRWXU)
            await self._move_all(path, draft)
            rename(draft, path)
        except BaseException:
            for name in os.listdir(draft):
                rename(draft + b"/" + name, path + b"/" + name)
            os.rmdir(draft)
            raise
        finally:
            os.chmod(path, status.st_mode)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    async def _move_all(self, path: bytes, draft: bytes) -> None:
        for name in os.listdir(path):
            if time.monotonic() > self._pause_at:
                await loop.sleep(0)
                self._pause_at = time.monotonic() + _SLICE_SECONDS
            await self._move(path + b"/" + name, draft + b"/" + name)

    async def _move(self, path: bytes, new_path: bytes) -> None:
        mode = os.lstat(path).st_mode
        if is_closed := stat.S_ISDIR(mode) and not mode & stat.S_IWUSR:  # a folder's `..` changes with its parent
            os.chmod(path, mode | stat.S_IWUSR)
        try:
            rename(path, new_path)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            await self.folder(path)
            rename(path, new_path)
        if is_closed:
            os.chmod(new_path, mode)
