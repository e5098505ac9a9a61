"""Freezes a folder for a session, writing only what has changed since the last time.

The cache keeps one base for each folder. A session shares that file, and has a delta of its own.
"""

import hashlib
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from anyio.to_thread import run_sync

from pinfold.contract import VERSION
from pinfold.sandbox.cache import Cache, share
from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.workspace.base import BaseWriter, Contents, Outgrown
from pinfold.sandbox.workspace.capture import Source, capture_folder, check_folder
from pinfold.sandbox.workspace.catalog import write_catalog
from pinfold.sandbox.workspace.snapshot_store import BASE, CATALOGS, DELTA, SnapshotStore, State

OnBase = Callable[[Path, str], object]
"""Hears of a new base, by its path and id, before it is written."""

_ID = "id"  # of a cached base
_CONTENTS = "contents"
_SHARED = (BASE, CATALOGS[BASE])


async def freeze(
    source: Source, snapshots: SnapshotStore, cache: Cache, max_bytes: int, on_base: OnBase | None
) -> State:
    """Fills an empty snapshot store, and returns the state to commit."""
    settings = source.settings
    place = (check_folder(source.cwd), sorted(source.exclude))
    kind = (VERSION, place, settings.mode, settings.ref is None, settings.include, source.lends)
    async with cache.entry(f"base-{hashlib.sha256(ascii(kind).encode()).hexdigest()[:24]}") as entry:
        if (entry / _CONTENTS).exists():
            with suppress(Outgrown):
                return await run_sync(_write_delta, source, snapshots, entry, max_bytes)
        await cache.discard(entry)
        base_id = secrets.token_hex(12)
        (snapshots.folder / BASE).touch(exist_ok=False)  # never one that the cache shares
        if on_base:
            on_base(snapshots.folder / BASE, base_id)
        state, contents = await run_sync(_write_base, source, snapshots, max_bytes)
        state.archive_ids = {BASE: base_id}
        async with cache.draft() as draft:
            for name in _SHARED:
                await run_sync(share, snapshots.folder / name, draft / name)
            (draft / _ID).write_text(state.archive_ids[BASE])
            await run_sync(contents.save, draft / _CONTENTS)
            draft.rename(entry)
        return state


def _write_base(source: Source, snapshots: SnapshotStore, max_bytes: int) -> tuple[State, Contents]:
    with open(snapshots.folder / BASE, "ab", buffering=archive.CHUNK) as file:
        state = capture_folder(source, writer := BaseWriter(file, max_bytes), snapshots)
    write_catalog(snapshots.folder / CATALOGS[BASE], writer.written.files, writer.written.folders)
    return state, writer.written


def _write_delta(source: Source, snapshots: SnapshotStore, entry: Path, max_bytes: int) -> State:
    base_id = (entry / _ID).read_text()
    with open(snapshots.folder / DELTA, "wb", buffering=archive.CHUNK) as file:
        writer = BaseWriter(file, max_bytes, Contents.load(entry / _CONTENTS), (entry / BASE).stat().st_size)
        state = capture_folder(source, writer, snapshots)
    for name in _SHARED:
        share(entry / name, snapshots.folder / name)
    state.archive_ids = {BASE: base_id}
    if writer.written:
        write_catalog(snapshots.folder / CATALOGS[DELTA], writer.written.files, writer.written.folders)
        with open(snapshots.folder / DELTA, "rb") as delta:
            state.archive_ids[DELTA] = hashlib.file_digest(delta, "sha256").hexdigest()[:24]
    return state
