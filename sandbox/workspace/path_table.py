"""Holds a record for each of very many files, in little more memory than their names and the records take.

A dict of paths costs some 250 bytes a file, and a capture needs five of them.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import starmap
from typing import Any, Generic, TypeVar, cast

from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.guest.snapshots.walk import Scope

Record = TypeVar("Record", bound=tuple[Any, ...])

NOTHING = struct.Struct("x")  # for a table of paths alone

Packed = dict[bytes, tuple[bytes | bytearray, bytes | bytearray]]
"""By a folder's prefix: its files' names, each with a slash after it; and their records."""


def split(path: bytes) -> tuple[bytes, bytes]:
    """The prefix, which is empty or has a final slash, and the name."""
    cut = path.rfind(b"/") + 1
    return path[:cut], path[cut:]


class PathTable(Mapping[bytes, Mapping[bytes, Record]], Generic[Record]):
    """Maps a folder's prefix to its files' records by name. Reading is quick in the order of a walk."""

    def __init__(self, record: struct.Struct, packed: Packed | None = None) -> None:
        self._record = record
        self.packed: Packed = packed or {}
        self._unpacked: dict[bytes, dict[bytes, Record]] = {}  # the folder last read, and those above it

    def __getitem__(self, prefix: bytes) -> Mapping[bytes, Record]:
        if prefix not in self._unpacked:
            names, records = self.packed[prefix]
            self._unpacked = {above: files for above, files in self._unpacked.items() if prefix.startswith(above)}
            pairs = zip(bytes(names).split(b"/"), self._record.iter_unpack(records), strict=False)
            self._unpacked[prefix] = cast(dict[bytes, Record], dict(pairs))
        return self._unpacked[prefix]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.packed)

    def __len__(self) -> int:
        return len(self.packed)

    def find(self, path: bytes) -> Record | None:
        prefix, name = split(path)
        return self[prefix].get(name) if prefix in self.packed else None

    def put(self, path: bytes, record: Record) -> None:
        """A later record for a path overrides an earlier one."""
        prefix, name = split(path)
        self._append(prefix, name, self._record.pack(*record))
        if prefix in self._unpacked:
            self._unpacked[prefix][name] = record

    def put_all(self, prefix: bytes, files: Mapping[bytes, Record]) -> None:
        if files:
            self._append(prefix, b"/".join(files), b"".join(starmap(self._record.pack, files.values())))
            if prefix in self._unpacked:
                self._unpacked[prefix].update(files)

    def folders(self) -> set[bytes]:
        """All that have a file in or below them, but for the top."""
        return {folder for prefix in self.packed for folder in archive.parents(prefix)}

    def in_order(self) -> Iterator[tuple[bytes, list[bytes], Mapping[bytes, Record]]]:
        """Sorted by path, in runs: a prefix, some names in that folder, and its records."""
        below: dict[bytes, list[bytes]] = {}
        for prefix, name in map(split, self.folders()):
            below.setdefault(prefix, []).append(name + b"/")

        def visit(prefix: bytes) -> Iterator[tuple[bytes, list[bytes], Mapping[bytes, Record]]]:
            files = self.get(prefix, {})
            names, start = sorted(files), 0
            for folder in sorted(below.get(prefix, ())):
                yield prefix, names[start : (start := bisect_left(names, folder))], files
                yield from visit(prefix + folder)
            yield prefix, names[start:], files

        return (run for run in visit(b"") if run[1])

    def _append(self, prefix: bytes, names: bytes, records: bytes) -> None:
        if prefix not in self.packed:
            self.packed[prefix] = (names + b"/", records)
            return
        # A bytearray grows in place, but is the larger of the two for a folder that comes all at once.
        old_names, old_records = self.packed[prefix]
        if isinstance(old_names, bytes):
            old_names, old_records = self.packed[prefix] = (bytearray(old_names), bytearray(old_records))
        old_names += names + b"/"
        old_records += records


def scope_over(table: PathTable[Any], scope: Scope) -> None:
    """Makes the table's files the scope's. `Scope.add` then no longer serves: put a path in the table."""
    scope.files = cast(dict[bytes, set[bytes]], table)  # it is only searched and listed
    scope.folders |= table.folders()
