"""Makes the git index of a fresh copy know the copy's files.

An index holds each file's inode and times, and a copy has others. Left so, the first `git status` reads every file,
and until then `git diff-index` takes them all for modified. So an archive vouches for each index that it holds: it
names the entries that the user's git did not find unchanged, and whoever unpacks it stamps all the others anew.
"""

from __future__ import annotations

import os
import struct

from pinfold.sandbox.guest.snapshots import archive

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import BinaryIO

_VOUCHER = b"vouched "  # a section's name, before the repository's prefix
_INDEX = b".git/index"

# See gitformat-index(5). An entry is a stamp with the mode in its middle, an object's id, flags and a path.
_HEADER = struct.Struct(">4sII")
_STAMP = struct.Struct(">6I4s3I")
_MODE_AT = 24
_IS_SPECIAL = 0xF0  # in the first byte of the flags: assumed unchanged, unmerged, skipped or only announced
_HAS_MORE_FLAGS = 0x40
_WORD, _SECOND = 0xFFFFFFFF, 10**9


def voucher(prefix: bytes, object_format: str, doubted: Iterable[bytes]) -> bytes:
    """It follows the repository's files and index. The paths count from the repository's top."""
    return archive.record(archive.SECTION, _VOUCHER + prefix, b"\0".join([object_format.encode(), *doubted]))


def is_voucher(record: archive.Record) -> bool:
    return record.kind == archive.SECTION and record.path.startswith(_VOUCHER)


class IndexStamps:
    """Follows a stream as it is unpacked into `root`. The files that it lacks are in the open folder `below`."""

    def __init__(self, root: bytes, below: int | None = None) -> None:
        self._root, self._below = root + b"/", below
        self._paths: list[bytes] = []
        self._vouchers: dict[bytes, tuple[bytes, int]] = {}  # by prefix; with how many paths came before

    def take_voucher(self, record: archive.Record, source: BinaryIO) -> None:
        self._vouchers[record.path[len(_VOUCHER) :]] = (archive.read_exactly(source, record.size), len(self._paths))

    def note(self, record: archive.Record) -> None:
        if record.kind != archive.FOLDER and (self._vouchers or self._below is not None):
            self._paths.append(record.path)

    def finish(self) -> None:
        """Once every file is written. What came after a voucher is not what that vouches for."""
        own = set(self._paths)
        for prefix, (text, count) in self._vouchers.items():
            object_format, *doubted = text.split(b"\0")
            unknown = {*self._paths[count:], *(prefix + path for path in doubted)}
            if unknown.isdisjoint([prefix + _INDEX, *archive.parents(prefix + _INDEX)]):
                self._rewrite(prefix, object_format.decode(), unknown, own)

    def _rewrite(self, prefix: bytes, object_format: str, unknown: set[bytes], own: set[bytes]) -> None:
        import hashlib  # slow to import, and an empty session never needs it

        checksum = hashlib.new(object_format, usedforsecurity=False)
        with open(self._root + prefix + _INDEX, "r+b") as file:
            index = bytearray(file.read()[: -checksum.digest_size])
            for at, name in _plain_entries(bytes(index), checksum.digest_size):
                if (path := prefix + name) in unknown:
                    continue
                try:
                    if self._below is None or path in own:
                        status = os.lstat(self._root + path)
                    else:
                        status = os.lstat(path, dir_fd=self._below)
                except OSError:  # it has stayed out of the copy
                    continue
                changed, modified = status.st_ctime_ns, status.st_mtime_ns
                _STAMP.pack_into(
                    index,
                    at,
                    changed // _SECOND & _WORD,
                    changed % _SECOND,
                    modified // _SECOND & _WORD,
                    modified % _SECOND,
                    status.st_dev & _WORD,
                    status.st_ino & _WORD,
                    index[at + _MODE_AT : at + _MODE_AT + 4],
                    status.st_uid,
                    status.st_gid,
                    status.st_size & _WORD,
                )
            checksum.update(index)
            file.seek(0)
            file.writelines([index, checksum.digest()])


def _plain_entries(index: bytes, id_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Where each begins, and its path. Git has read this index, so it is well formed."""
    _, version, count = _HEADER.unpack_from(index)
    at, path = _HEADER.size, b""
    for _ in range(count if version <= 4 else 0):
        flags_at = at + _STAMP.size + id_bytes
        flags = index[flags_at]
        start = flags_at + (4 if flags & _HAS_MORE_FLAGS else 2)
        if version == 4:  # the path shares its beginning with the one before
            dropped, start = _read_number(index, start)
            end = index.index(0, start)
            path, following = path[: len(path) - dropped] + index[start:end], end + 1
        else:
            end = index.index(0, start)
            path, following = index[start:end], at + (end - at) // 8 * 8 + 8
        if not flags & _IS_SPECIAL:
            yield at, path
        at = following


def _read_number(index: bytes, at: int) -> tuple[int, int]:
    """In git's encoding of offsets; and where it ends."""
    number = index[at] & 0x7F
    while index[at] & 0x80:
        at += 1
        number = (number + 1) << 7 | index[at] & 0x7F
    return number, at + 1
