"""Shows a session's snapshot store as the guard's trees. All calls block."""

import os
from collections.abc import Iterator, Mapping

from pinfold.daemon.jobs.verdict.tree import Changes, File, Kind
from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.workspace.snapshot_store import Content, Index, SnapshotStore

_KINDS: dict[bytes, Kind] = {archive.FILE: "file", archive.PROGRAM: "program", archive.LINK: "link"}


class StartingTree(Mapping[str, File]):
    """The starting files that a patch may touch. Only those that are asked for are looked up."""

    def __init__(self, snapshots: SnapshotStore) -> None:
        self._snapshots = snapshots
        self._index = Index.read(snapshots)

    def __getitem__(self, path: str) -> File:
        if (content := self._index.get(os.fsencode(path))) is None:
            raise KeyError(path)
        return _file(self._snapshots, content)

    def __iter__(self) -> Iterator[str]:
        return map(os.fsdecode, self._index)

    def __len__(self) -> int:
        return len(self._index)


def changes_at(snapshots: SnapshotStore, checkpoint: str | None) -> Changes:
    changes = snapshots.read_changes(snapshots.load().at(checkpoint)[0])
    return {os.fsdecode(path): content and _file(snapshots, content) for path, content in changes.items()}


def _file(snapshots: SnapshotStore, content: Content) -> File:
    return File(_KINDS[content.kind], content.size, lambda: b"".join(snapshots.chunks(content)))
