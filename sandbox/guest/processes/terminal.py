"""A pseudo-terminal for a started process."""

from __future__ import annotations

import fcntl
import os
import re
import signal
import struct
import termios

_IUTF8 = 0x4000  # so that backspace erases a whole character
_MODE_SWITCH = re.compile(rb"\x1b\[\?([\d;]{1,60})([hl])")
_LONGEST_SWITCH = 64
_MOST_MODES = 64


class Terminal:
    """The guest holds both ends open, so that reading and writing work the same whatever the process closes."""

    def __init__(self, rows: int, columns: int) -> None:
        self.modes = Modes()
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


class Modes:
    """The private modes that a terminal's output has switched, such as the alternate screen. No I/O."""

    def __init__(self) -> None:
        self.switched: dict[str, bool] = {}
        self._tail = b""  # A switch may be split between two pieces of output.

    def feed(self, data: bytes) -> None:
        data = self._tail + data
        for numbers, state in _MODE_SWITCH.findall(data):
            for number in filter(None, numbers.decode().split(";")):
                if number in self.switched or len(self.switched) < _MOST_MODES:
                    self.switched[number] = state == b"h"
        self._tail = data[-_LONGEST_SWITCH:]
