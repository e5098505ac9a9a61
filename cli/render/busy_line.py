"""A line on the terminal that counts the seconds while a command works in silence."""

import itertools
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_STDOUT, _STDERR = 1, 2
_ERASE = "\r\x1b[K"
_over = threading.Event()
_counters: list[threading.Thread] = []


@contextmanager
def shown(name: str) -> Iterator[None]:
    """From the first second of the block until its end, or its first output."""
    if _may_show():
        _over.clear()
        _counters.append(threading.Thread(target=_count, args=(name,), daemon=True))
        _counters[-1].start()
    try:
        yield
    finally:
        erase()


def erase() -> None:
    _over.set()
    for counter in _counters:
        counter.join()


def _may_show() -> bool:
    """A pipe may lead to a pager, whose screen the line would spoil."""
    return os.isatty(_STDERR) and os.environ.get("TERM") != "dumb" and not stat.S_ISFIFO(os.fstat(_STDOUT).st_mode)


def _count(name: str) -> None:
    with suppress(OSError):
        is_shown = False
        for seconds in itertools.count(1):
            if _over.wait(1):
                break
            if os.tcgetpgrp(_STDERR) == os.getpgrp():  # A background job leaves the shell's prompt alone.
                is_shown = os.write(_STDERR, f"{_ERASE}pinfold {name}: working, {seconds} s".encode()) > 0
        if is_shown:
            os.write(_STDERR, _ERASE.encode())
