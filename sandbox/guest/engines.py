"""What the guest must do differently under gVisor and under Podman."""

from __future__ import annotations

import ctypes
import os

# gVisor's kernel has always given this date.
IS_GVISOR = os.uname().version == "#1 SMP Sun Jan 10 15:06:54 PST 2016"


def erase_environment() -> None:
    """Overwrites the variables that the guest was started with, the token among them. `os.environ` keeps its copy."""
    library = ctypes.CDLL(None)
    entries = ctypes.POINTER(ctypes.c_void_p).in_dll(library, "environ")
    for address in iter(iter(entries).__next__, None):
        ctypes.memset(address, 0, len(ctypes.string_at(address)))
    library.clearenv()


def take_terminal() -> None:
    """Under Podman the stream to the daemon is a terminal. It must pass all bytes as they are, and only ours."""
    import fcntl
    import termios
    import tty

    tty.setraw(0, termios.TCSANOW)  # a hello may be waiting already
    fcntl.ioctl(0, termios.TIOCEXCL)  # its file belongs to the agent's user, but now nobody can open it
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    os.close(nowhere)
