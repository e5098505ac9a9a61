"""The program that mounts a bubblewrap sandbox's overlays, in a mount namespace of its own, and then starts it.

    mounting.py UID GID [TARGET BORROWED OPTIONS]... -- COMMAND...

BORROWED is empty, or the host's folder that is the overlay's lowest layer. It runs on the sandbox's Python, by itself.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys

_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442  # the same on every architecture
_AT_FDCWD, _AT_EMPTY_PATH, _OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = -100, 0x1000, 1, 4
_IDMAP_NOSUID_NODEV = 0x100000 | 0x2 | 0x4
_MS_NOSUID_NODEV, _MS_RECURSIVE_BIND = 0x2 | 0x4, 0x1000 | 0x4000
_MS_PRIVATE = 0x40000  # or detaching ours would also unmount what the user has since mounted in the folder
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL = 47, 4

_libc = ctypes.CDLL(None, use_errno=True)


class IdMap:
    """For root: mounts in which one owner's files are another's. Nothing on disk changes owner."""

    def __init__(self, owner: tuple[int, int], user: tuple[int, int]) -> None:
        hold, release = os.pipe()
        ready, tell = os.pipe()
        moves = [(os.POSIX_SPAWN_DUP2, hold, 0), (os.POSIX_SPAWN_DUP2, tell, 1)]
        holder = None
        try:
            with open(hold, "rb"), open(tell, "wb"):
                argv = ["env", "unshare", "--user", "/bin/sh", "-c", "echo; read _"]
                holder = os.posix_spawn("/usr/bin/env", argv, {}, file_actions=moves)
            os.read(ready, 1)
            for part, name in enumerate(("uid_map", "gid_map")):
                with open(f"/proc/{holder}/{name}", "w") as file:
                    file.write(f"{owner[part]} {user[part]} 1")
            self._namespace = os.open(f"/proc/{holder}/ns/user", os.O_RDONLY)
        finally:
            os.close(release)
            os.close(ready)
            if holder:
                os.waitpid(holder, 0)

    def mount(self, source: bytes, target: bytes) -> None:
        tree = _call("syscall", _OPEN_TREE, _AT_FDCWD, source, _OPEN_TREE_CLONE | os.O_CLOEXEC)
        try:
            attributes = struct.pack("4Q", _IDMAP_NOSUID_NODEV, 0, _MS_PRIVATE, self._namespace)
            _call("syscall", _MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH, attributes, len(attributes))
            _call("syscall", _MOVE_MOUNT, tree, b"", _AT_FDCWD, target, _MOVE_MOUNT_F_EMPTY_PATH)
        finally:
            os.close(tree)

    def close(self) -> None:
        os.close(self._namespace)


def _call(function: str, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _mount_overlay(target: bytes, options: bytes) -> None:
    try:  # without this option, unmounting waits until the whole volume is written out
        _call("mount", b"overlay", target, b"overlay", _MS_NOSUID_NODEV, options + b",volatile")
    except OSError:  # it came with Linux 5.10
        _call("mount", b"overlay", target, b"overlay", _MS_NOSUID_NODEV, options)


def _mount_borrowed(
    target: bytes, borrowed: bytes, options: bytes, user: tuple[int, int], maps: dict[object, IdMap]
) -> None:
    """As writable as this kernel and that file system allow."""
    if os.geteuid() == 0:
        status = os.stat(borrowed)
        try:
            if (owner := (status.st_uid, status.st_gid)) not in maps:
                maps[owner] = IdMap(owner, user)
            maps[owner].mount(borrowed, borrowed)
        except OSError:  # its files keep their owner, so the sandbox can only add to its top folder
            pass
    try:
        _mount_overlay(target, options)
    except OSError:
        _call("mount", borrowed, target, b"", _MS_RECURSIVE_BIND, b"")


def main(uid: str, gid: str, *arguments: str) -> None:
    end = arguments.index("--")
    maps: dict[object, IdMap] = {}
    for at in range(0, end, 3):
        target, borrowed, options = map(os.fsencode, arguments[at : at + 3])
        os.mkdir(target)
        if borrowed:
            _mount_borrowed(target, borrowed, options, (int(uid), int(gid)), maps)
        else:
            _mount_overlay(target, options)
    _call("prctl", _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)  # bwrap refuses to start with any
    os.execv(arguments[end + 1], arguments[end + 1 :])


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"cannot mount an overlay: {error}")
