"""Puts the guest out of the reach of the agent, which runs as the same user."""

from __future__ import annotations

import ctypes
import signal

from .errors import Refusal

_PR_SET_DUMPABLE = 4


def harden() -> None:
    # PID 1 gets only the signals that it has a handler for, and Python installs one for this.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # No ptrace, and no /proc/1/{mem,fd,environ}.
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "the guest cannot protect itself from tracing")


def forbid_setuid() -> None:
    raise Refusal("unsupported", "direct mode is not supported by this version")
