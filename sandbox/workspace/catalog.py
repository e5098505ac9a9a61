"""Lists all that an archive of starting files holds, with a stamp of where each file came from."""

import struct
from collections.abc import Iterator
from pathlib import Path

from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.workspace.path_table import PathTable

Entry = tuple[bytes, int, int, bytes]
"""Kind, offset, size and stamp. The offsets of a delta carry on from the end of its base."""
Catalog = dict[bytes, Entry]

STAMP_BYTES = 32
UNTRUSTED = bytes(STAMP_BYTES)  # no file has this stamp, so it is read again
_COUNT = struct.Struct(">Q")
ENTRY = struct.Struct(f">cQQ{STAMP_BYTES}s")


def write_catalog(path: Path, files: PathTable[Entry], folders: dict[bytes, bytes]) -> None:
    """`folders` has the stamp of each."""
    with open(path, "wb") as file:
        file.write(_COUNT.pack(len(folders) + sum(len(entries) for _, entries in files.packed.values()) // ENTRY.size))
        file.writelines(entries for _, entries in files.packed.values())
        file.writelines(ENTRY.pack(archive.FOLDER, 0, 0, stamp) for stamp in folders.values())
        for prefix, (names, _) in files.packed.items():
            file.write(prefix + names[:-1].replace(b"/", b"\0" + prefix) + b"\0")
        file.writelines(folder + b"\0" for folder in folders)


def read_catalog(path: Path) -> Catalog:
    data = path.read_bytes()
    end = _COUNT.size + _COUNT.unpack_from(data)[0] * ENTRY.size
    return dict(zip(data[end:].split(b"\0"), ENTRY.iter_unpack(data[_COUNT.size : end]), strict=False))


def apply_delta(catalog: Catalog, delta: Catalog) -> None:
    for path, entry in delta.items():
        if entry[0] == archive.DELETED:
            catalog.pop(path, None)
        else:
            catalog[path] = entry


def folders_above(paths: Iterator[bytes]) -> set[bytes]:
    folders = {path.rpartition(b"/")[0] for path in paths}
    return folders.union(*map(archive.parents, folders))
