"""Lets tests that run as root run a daemon, and its clients, as an ordinary user.

Run as a program, it becomes that user and executes its arguments.
"""

import ctypes
import os
import platform
import socket
import stat
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

ORDINARY_ID = 60901  # no distribution hands it out
USERS = ["root", "ordinary"] if os.geteuid() == 0 else ["ordinary"]

_SETRESUID = {"x86_64": 117, "aarch64": 147}
_CLONE_NEWNS, _MS_BIND, _MS_REC, _MS_SLAVE = 0x20000, 0x1000, 0x4000, 0x80000
_PR_SET_DUMPABLE = 4
_WRAPPER = [sys.executable, "-I", __file__]
_libc = ctypes.CDLL(None, use_errno=True)


def uid_of(user):
    return ORDINARY_ID if user == "ordinary" and os.geteuid() == 0 else os.geteuid()


def give(folder, uid):
    """Makes a tree that user's own."""
    if uid != os.geteuid():
        for path in (Path(folder), *Path(folder).rglob("*")):
            os.chown(path, uid, uid, follow_symlinks=False)
    return folder


@contextmanager
def acting_as(uid):
    """For this thread alone: `os.seteuid` would change every thread."""
    own = os.geteuid()
    if uid == own:
        yield
        return
    _check(_libc.syscall(_SETRESUID[platform.machine()], -1, uid, -1))
    _libc.setfsuid(own)  # paths stay open to us
    try:
        yield
    finally:
        _check(_libc.syscall(_SETRESUID[platform.machine()], -1, own, -1))


@contextmanager
def with_file_rights_of(uid):
    """For this thread alone."""
    _libc.setfsuid(uid)
    try:
        yield
    finally:
        _libc.setfsuid(os.geteuid())


def as_ordinary_user(*folders):
    """A wrapper for a command. It can reach our Python, the checkout and these folders, whatever lies above them."""
    needed = [sys.prefix, sys.base_prefix, Path(sys.executable).resolve().parent, Path(__file__).parents[2], *folders]
    return [*_WRAPPER, *map(str, needed), "--"]


def unwrapped(command):
    """The folders that `as_ordinary_user` gave it, if any, and the rest of it."""
    if command[: len(_WRAPPER)] != _WRAPPER:
        return [], command
    split = command.index("--")
    return command[len(_WRAPPER) : split], command[split + 1 :]


def become_ordinary(needed):
    _clear_the_way(needed)
    os.setgroups([])
    os.setgid(ORDINARY_ID)
    os.setuid(ORDINARY_ID)
    _check(_libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0))  # as after an exec


class EngineRelay:
    """A socket for one user that leads to the tests' Docker engine, whose own socket stays as it is."""

    def __init__(self, path, engine, uid):
        self._engine = engine
        self._listener = socket.socket(socket.AF_UNIX)
        os.fchmod(self._listener.fileno(), 0o600)
        self._listener.bind(str(path))
        os.chown(path, uid, uid)
        self._listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self._listener.accept()[:1], daemon=True).start()

    def _carry(self, client):
        with client, socket.socket(socket.AF_UNIX) as engine, suppress(OSError):
            engine.connect(self._engine)
            back = threading.Thread(target=_copy, args=(engine, client), daemon=True)
            back.start()
            _copy(client, engine)
            back.join()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(256 * 1024):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _clear_the_way(needed):
    """In a mount namespace of our own, covers each closed folder above them with one that holds only what is needed."""
    _check(_libc.unshare(_CLONE_NEWNS))
    _check(_libc.mount(None, b"/", None, _MS_REC | _MS_SLAVE, None))
    handles = {path: os.open(path, os.O_PATH) for path in sorted({Path(path).resolve() for path in needed})}
    os.umask(0o022)
    for path, handle in handles.items():
        for above in reversed(path.parents):
            if above.exists() and not above.stat().st_mode & stat.S_IXOTH:
                _check(_libc.mount(b"tmpfs", bytes(above), b"tmpfs", 0, b"mode=755"))
        if not path.exists():
            path.mkdir(parents=True)
            _check(_libc.mount(b"/proc/self/fd/%d" % handle, bytes(path), None, _MS_BIND | _MS_REC, None))


if __name__ == "__main__":
    split = sys.argv.index("--")
    become_ordinary(sys.argv[1:split])
    os.execvp(sys.argv[split + 1], sys.argv[split + 1 :])
