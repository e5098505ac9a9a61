"""Measures the state folder."""

import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from pinfold.contract import daemon
from pinfold.sandbox.layers.trees import size_of_layers

_MEASURING_SECONDS = 5
_MEASURED_DEPTH = 200  # each level holds two descriptors


def disk_use(state_dir: Path) -> daemon.DiskUse:
    database = 0
    for path in state_dir.glob("pinfold.db*"):
        with suppress(FileNotFoundError):
            database += path.lstat().st_blocks * 512
    deadline, linked = time.monotonic() + _MEASURING_SECONDS, set[int]()
    sessions, has_sessions = measure_folder((state_dir / "sessions").resolve(), deadline, linked)
    cached = [_measure_entry(entry, deadline, linked) for entry in state_dir.glob("cache/*/*")]
    return daemon.DiskUse(
        database_bytes=database,
        sessions_bytes=sessions,
        cache_bytes=sum(size for size, _ in cached),
        complete=has_sessions and all(complete for _, complete in cached),
        free_bytes=shutil.disk_usage(state_dir).free,
    )


def _measure_entry(entry: Path, deadline: float, counted: set[int]) -> tuple[int, bool]:
    return (size, True) if (size := size_of_layers(entry)) is not None else measure_folder(entry, deadline, counted)


def measure_folder(
    folder: Path, deadline: float = sys.float_info.max, counted: set[int] | None = None
) -> tuple[int, bool]:
    """The bytes under it, and whether that is all of them. `counted` gathers the inodes that have other names. Blocks.

    An agent may be changing it, so only folders are opened, by descriptor and never through a link.
    """
    total, complete = 0, True
    linked = set() if counted is None else counted

    def visit(name: str | Path, parent: int | None, depth: int) -> None:
        nonlocal total, complete
        try:
            here = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            try:
                device = os.fstat(here).st_dev
                with os.scandir(here) as entries:
                    for entry in entries:
                        if depth > _MEASURED_DEPTH or time.monotonic() > deadline:
                            complete = False
                            return
                        with suppress(FileNotFoundError):
                            found, is_folder = entry.stat(follow_symlinks=False), entry.is_dir(follow_symlinks=False)
                            if found.st_ino in linked or (is_folder and found.st_dev != device):
                                continue
                            total += found.st_blocks * 512
                            if is_folder:
                                visit(entry.name, here, depth + 1)
                            elif found.st_nlink > 1:
                                linked.add(found.st_ino)
            finally:
                os.close(here)
        except FileNotFoundError:
            pass
        except OSError:
            complete = False

    visit(folder, None, 0)
    return total, complete
