"""Waits until files and folders are on the disk. Calls block."""

import errno
import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_Path = bytes | str | os.PathLike[str]

_AT_ONCE = 32


def flush(paths: Collection[_Path]) -> None:
    """Many go at once, so that they share the commits of the file system's journal."""
    if len(paths) <= _AT_ONCE:
        _flush_each(paths)
        return
    listed = list(paths)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(_flush_each, (listed[start::_AT_ONCE] for start in range(_AT_ONCE))))


def _flush_each(paths: Collection[_Path]) -> None:
    for path in paths:
        _flush_one(path)


def _flush_one(path: _Path) -> None:
    with suppress(PermissionError):  # a folder that may be written but not read
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # as where folders cannot be flushed
                raise
        finally:
            os.close(descriptor)
