"""A pseudo-terminal for a started process."""

from __future__ import annotations

import fcntl
import os
import signal
import struct
import termios

_IUTF8 = 0x4000  # so that backspace erases a whole character


class Terminal:
    """The guest holds both ends open, so that reading and writing work the same whatever the process closes."""

    def __init__(self, rows: int, columns: int) -> None:
        self.master, self._slave = os.openpty()
        self.path = os.ttyname(self._slave)
        os.set_blocking(self.master, False)
        modes = termios.tcgetattr(self._slave)
        modes[0] |= _IUTF8
        termios.tcsetattr(self._slave, termios.TCSANOW, modes)
        self.resize(rows, columns)

    def resize(self, rows: int, columns: int) -> None:
        """The program is told even if the size is the same, so that it draws its screen for a new viewer."""
        size = struct.pack("4H", rows, columns, 0, 0)
        if fcntl.ioctl(self.master, termios.TIOCGWINSZ, size) != size:
            fcntl.ioctl(self.master, termios.TIOCSWINSZ, size)
            return
        try:
            if (group := os.tcgetpgrp(self.master)) > 1:
                os.killpg(group, signal.SIGWINCH)
        except OSError:  # nothing is in the foreground
            pass

    def close(self) -> None:
        os.close(self._slave)
        os.close(self.master)
