"""Waits until files and folders are on the disk. Calls block."""

import errno
import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_AT_ONCE = 32


def flush(paths: Collection[bytes | str | os.PathLike[str]]) -> None:
    """Many go at once, so that they share the commits of the file system's journal."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list((pool.map if len(paths) > _AT_ONCE else map)(_flush_one, paths))


def _flush_one(path: bytes | str | os.PathLike[str]) -> None:
    with suppress(PermissionError):  # a folder that may be written but not read
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # as where folders cannot be flushed
                raise
        finally:
            os.close(descriptor)
