"""Handles on processes. Pythons that are built for old systems, as conda's are, lack `os.pidfd_open`."""

import ctypes
import os
import signal

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # the same on x86_64 and aarch64
_libc = ctypes.CDLL(None, use_errno=True)


def open_process(pid: int) -> int:
    """It is readable once the process has ended."""
    return _call(_PIDFD_OPEN, pid, 0)


def kill(handle: int) -> None:
    _call(_PIDFD_SEND_SIGNAL, handle, signal.SIGKILL, 0, 0)


def _call(*arguments: int) -> int:
    result: int = _libc.syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
