"""Frees the space that an ended session needs least. Calls block."""

import os
import stat
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.guest.snapshots.walk import open_folder
from pinfold.sandbox.workspace.catalog import Catalog
from pinfold.sandbox.workspace.snapshot_store import Changes, Index, SnapshotStore


def remove_copy(root: Path, catalog: Catalog) -> None:
    """Takes the starting files out of a sandbox's own copy, once it is gone. Follows no link."""
    top = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        paths = sorted((path.rpartition(b"/") for path in catalog), reverse=True)  # a folder's contents before it
        for parent, inside in groupby(paths, key=lambda parts: parts[0]):
            with suppress(OSError):
                _remove_from(open_folder(top, parent), [name for _, _, name in inside])
    finally:
        os.close(top)


def _remove_from(folder: int, names: list[bytes]) -> None:
    try:
        for name in names:
            with suppress(OSError):
                (os.rmdir if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode) else os.unlink)(name, dir_fd=folder)
    finally:
        os.close(folder)


def give_up_start(snapshots: SnapshotStore) -> None:
    """Keeps the originals of the files that any saved turn has changed, and drops the other starting files."""
    state, index = snapshots.load(), Index.read(snapshots)
    if not state.has_base:
        return
    trees = {state.start, state.files, *(files for files, _ in state.checkpoints.values())}
    originals: Changes = {}
    with open(snapshots.folder / (name := snapshots.new_name("pack")), "wb") as pack:
        pack.write(archive.OPENING)
        for path in set().union(*map(snapshots.read_changes, trees)):
            if content := index.get(path):
                originals[path] = content._replace(extents=[(name, pack.tell(), content.size)])
                pack.writelines(snapshots.chunks(content))
    state.originals = snapshots.write_changes(state, originals)
    state.has_base, state.start_given_up, state.archive_ids = False, True, {}
    state.files_manifest = state.files_update = None
    snapshots.commit(state)
