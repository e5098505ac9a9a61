"""The C library's calls for which Python has no function."""

from __future__ import annotations

import ctypes
import os

_library = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes) -> int:
    """Bytes are passed as a pointer. Raises OSError where the function fails."""
    words = [each if isinstance(each, bytes) else ctypes.c_long(each) for each in arguments]
    result: int = getattr(_library, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def address_of(data: bytes) -> int:
    """For a pointer inside a structure. It is good for as long as `data` lives."""
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0
