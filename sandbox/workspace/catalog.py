"""Lists all that an archive of starting files holds, with a stamp of where each file came from."""

import struct
from collections.abc import Iterator
from itertools import starmap
from pathlib import Path

from pinfold.sandbox.guest import archive

Entry = tuple[bytes, int, int, bytes]
"""Kind, offset, size and stamp. The offsets of a delta carry on from the end of its base."""
Catalog = dict[bytes, Entry]

STAMP_BYTES = 32
UNTRUSTED = bytes(STAMP_BYTES)  # no file has this stamp, so it is read again
_COUNT = struct.Struct(">Q")
_ENTRY = struct.Struct(f">cQQ{STAMP_BYTES}s")


def write_catalog(path: Path, catalog: Catalog) -> None:
    entries = b"".join(starmap(_ENTRY.pack, catalog.values()))
    path.write_bytes(_COUNT.pack(len(catalog)) + entries + b"\0".join(catalog))


def read_catalog(path: Path) -> Catalog:
    data = path.read_bytes()
    end = _COUNT.size + _COUNT.unpack_from(data)[0] * _ENTRY.size
    return dict(zip(data[end:].split(b"\0"), _ENTRY.iter_unpack(data[_COUNT.size : end]), strict=False))


def apply_delta(catalog: Catalog, delta: Catalog) -> None:
    for path, entry in delta.items():
        if entry[0] == archive.DELETED:
            catalog.pop(path, None)
        else:
            catalog[path] = entry


def folders_above(paths: Iterator[bytes]) -> set[bytes]:
    folders = {path.rpartition(b"/")[0] for path in paths}
    return folders.union(*map(archive.parents, folders))
