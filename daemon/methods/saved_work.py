"""Answers the calls on what a session has saved: its patch, its commits and its starting files."""

import os
from typing import Any

from pinfold.contract import files, limits
from pinfold.contract.errors import NotFound
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.sandbox.workspace import history
from pinfold.sandbox.workspace.snapshot_store import Content, SnapshotStore


async def read_diff(supervisor: Supervisor, params: files.PatchParams) -> files.DiffChunk:
    async with supervisor.files(params.session_id) as sandbox:
        checkpoint = await _choose_checkpoint(supervisor, params)
        if not sandbox.workspace.is_restored():  # the session never started, and so changed nothing
            return files.DiffChunk(files=[], content="", encoding="utf8", size=0, eof=True)
        patch = await sandbox.workspace.patch(checkpoint, with_files=params.with_files)
        with patch.path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = os.pread(file.fileno(), _length(params.length), min(params.offset, size))
        start, left_out = await sandbox.workspace.look(
            lambda snapshots: (history.start_of(snapshots.load()), history.left_out_at(snapshots, checkpoint))
        )
    about = {"files": patch.files, "patch_id": patch.path.stem, "start": start, "left_out": left_out}
    return files.DiffChunk(**about, **_chunk(data, params.offset, size))


async def read_commits(supervisor: Supervisor, params: files.DiffParams) -> files.CommitsChunk:
    def read(snapshots: SnapshotStore) -> files.CommitsChunk:
        found = history.commits_at(snapshots, checkpoint)
        chunk = _chunk_of(snapshots, found.pack, params.offset, params.length, "base64")
        pack_id = found.pack.digest if found.pack else ""
        return files.CommitsChunk(base=found.base, head=found.head, refs=found.refs, pack_id=pack_id, **chunk)

    async with supervisor.files(params.session_id) as sandbox:
        checkpoint = await _choose_checkpoint(supervisor, params)
        return await sandbox.workspace.look(read)


async def describe_originals(supervisor: Supervisor, params: files.OriginalsParams) -> files.Originals:
    paths = [files.decode_content(path, "base64", "pathsBase64") for path in params.paths_base64]
    async with supervisor.files(params.session_id) as sandbox:
        found = await sandbox.workspace.look(
            lambda snapshots: list(map(history.StartingFiles(snapshots).describe, paths))
        )
    return files.Originals(files=found)


async def read_original(supervisor: Supervisor, params: files.ReadParams) -> files.Chunk:
    def read(snapshots: SnapshotStore) -> files.Chunk:
        if (content := history.StartingFiles(snapshots).content(params.raw_path)) is None:
            raise NotFound(f"the session started with no file {files.encode_path(params.raw_path)[0][:300]!r}")
        return files.Chunk(**_chunk_of(snapshots, content, params.offset, params.length, params.encoding))

    async with supervisor.files(params.session_id) as sandbox:
        return await sandbox.workspace.look(read)


async def _choose_checkpoint(supervisor: Supervisor, params: files.DiffParams) -> str | None:
    if params.turn_id is not None:
        return (await supervisor.checkpoint_of(params.session_id, params.turn_id))[0]
    if params.offset == 0:
        await supervisor.refresh(params.session_id)
    return None


def _length(asked: int | None) -> int:
    return limits.MAX_CHUNK_BYTES if asked is None else min(asked, limits.MAX_CHUNK_BYTES)


def _chunk_of(
    snapshots: SnapshotStore, content: Content | None, offset: int, length: int | None, wanted: files.Encoding | None
) -> dict[str, Any]:
    data = snapshots.read(content, offset, _length(length)) if content else b""
    return _chunk(data, offset, content.size if content else 0, wanted)


def _chunk(data: bytes, offset: int, size: int, wanted: files.Encoding | None = None) -> dict[str, Any]:
    content, encoding = files.encode_content(data, wanted)
    return {"content": content, "encoding": encoding, "size": size, "eof": offset + len(data) >= size}
