"""Stamps that change when the programs around a set-up command do. Calls block."""

import hashlib
import os
import stat
from collections import deque
from contextlib import suppress
from pathlib import Path

_MOST_ENTRIES = 10_000  # breadth first, that reaches a toolchain's programs and the names of its packages
_PACKAGE_RECORDS = (
    "/var/lib/dpkg/status",
    "/var/lib/rpm/rpmdb.sqlite",
    "/var/lib/pacman/local",
    "/usr/bin",
    "/usr/lib",
)


def stamp_of_folder(top: Path) -> tuple[str, bool]:
    """Of a folder or a file; and whether it covers all that is there."""
    digest, pending, count = hashlib.sha256(), deque([bytes(top)]), 0
    while pending and count < _MOST_ENTRIES:
        path, count = pending.popleft(), count + 1
        with suppress(OSError):
            status = os.lstat(path)
            digest.update(path + b"\0")
            if stat.S_ISDIR(status.st_mode):
                pending += (path + b"/" + name for name in sorted(os.listdir(path)) if name != b"__pycache__")
            else:
                digest.update(b"%d %d %d\0" % (status.st_ino, status.st_size, status.st_mtime_ns))
    return digest.hexdigest(), not pending


def stamp_of_system() -> str:
    times = [os.stat(path).st_mtime_ns for path in _PACKAGE_RECORDS if os.path.exists(path)]
    return f"{times} {stamp_of_folder(Path('/usr/local'))[0]}"
