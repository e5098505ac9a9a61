"""The paths that git refuses."""

from __future__ import annotations

_NOT_NAMES = frozenset((b"", b".", b".."))
# HFS+ ignores these code points in a name.
_INVISIBLE = [chr(code).encode() for code in (*range(0x200C, 0x2010), *range(0x202A, 0x202F), *range(0x206A, 0x2070))]
_INVISIBLE.append("\ufeff".encode())
# With the short names that NTFS gives them.
_GIT = {b".git", b"git~1"}
_MODULES = {b".gitmodules", *(b"%s~%d" % (stem, n) for stem in (b"gitmod", b"gi7eba") for n in range(1, 10))}


def is_relative(path: bytes) -> bool:
    """Whether it stays under the folder that it starts from, by its spelling."""
    return 0 not in path and _NOT_NAMES.isdisjoint(path.split(b"/"))


def folded_names(path: bytes) -> set[bytes]:
    """Its parts, as a file system may take them: without case, invisible marks, final dots and spaces, or streams."""
    for invisible in () if path.isascii() else _INVISIBLE:
        path = path.replace(invisible, b"")
    return {part.partition(b":")[0].rstrip(b". ") for part in path.lower().replace(b"\\", b"/").split(b"/")}


def is_in_git_dir(path: bytes) -> bool:
    return (b"gi" in path.lower() or not path.isascii()) and not _GIT.isdisjoint(folded_names(path))


def is_modules_file(path: bytes) -> bool:
    """Git refuses a link of that name."""
    return not _MODULES.isdisjoint(folded_names(path))
