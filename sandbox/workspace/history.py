"""What a session has kept beside its patch: git's state, and new ignored source files. Calls block."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from pinfold.contract.errors import Conflict
from pinfold.contract.files import LeftOut, Original, Start
from pinfold.sandbox.guest.snapshots import archive, git_state
from pinfold.sandbox.workspace.catalog import Catalog
from pinfold.sandbox.workspace.snapshot_store import (
    UNTRACKED,
    Changes,
    Content,
    Index,
    SnapshotStore,
    State,
    starting_content,
)

MODES = {archive.FILE: "100644", archive.PROGRAM: "100755", archive.LINK: "120000"}

_REF = re.compile(r"^([0-9a-f]{40}|[0-9a-f]{64}) (\S{1,500})$", re.M)
_LEFT_OUT = re.compile(r"^(branch|stash) (\S{1,500})$", re.M)
_LIST_BYTES = 256 * 1024
_MOST_NAMED = 50


@dataclass
class Commits:
    """Of the workspace's own repository."""

    pack: Content | None = None
    base: str | None = None
    head: str | None = None
    refs: dict[str, str] = field(default_factory=dict)


def is_gits(path: bytes) -> bool:
    return b"/.git/" in b"/" + path


def start_of(state: State) -> Start | None:
    return (
        Start(**{name: value for name, value in state.git_start.items() if name != "base"}) if state.git_start else None
    )


def commits_at(snapshots: SnapshotStore, checkpoint: str | None) -> Commits:
    state = snapshots.load()
    aside, base = snapshots.read_changes(state.aside_at(checkpoint)), (state.git_start or {}).get("base")
    if not (listed := aside.get(b".git/" + git_state.REFS)):
        return Commits(base=base, head=base)
    refs = {name: object_id for object_id, name in _REF.findall(_text(snapshots, listed))}
    packs = (content for path, content in aside.items() if re.fullmatch(rb"\.git/objects/pack/.*\.pack", path))
    return Commits(next(packs, None), base, refs.pop("HEAD", None), refs)


def left_out_at(snapshots: SnapshotStore, checkpoint: str | None) -> list[LeftOut]:
    def each() -> Iterator[LeftOut]:
        for path, content in sorted(snapshots.read_changes(snapshots.load().aside_at(checkpoint)).items()):
            shown = path.decode(errors="replace")
            if not is_gits(path):
                yield LeftOut(kind="ignored", name=shown)
            elif content and path.endswith(b".git/" + git_state.LEFT_OUT):
                folder = shown.rpartition(".git/")[0]
                for kind, name in _LEFT_OUT.findall(_text(snapshots, content)):
                    yield LeftOut(kind=kind, name=f"{name} in {folder}" if folder else name)

    return list(islice(each(), _MOST_NAMED))


def replacing_git(aside: Changes, catalog: Catalog) -> Iterator[bytes]:
    """Records that take away what the starting files have of git's state, and a session no longer has."""
    git_dirs = tuple(path.removesuffix(git_state.REFS) for path in aside if path.endswith(b".git/" + git_state.REFS))
    for git_dir in git_dirs:
        for path, entry in catalog.items():
            is_state = path.startswith(git_dir) and path[len(git_dir) :].partition(b"/")[0] not in git_state.NOT_STATE
            if is_state and entry[0] != archive.FOLDER and path not in aside:
                yield archive.record(archive.DELETED, path)
        yield archive.record(archive.FOLDER, git_dir + b"refs/heads")


class StartingFiles:
    """All of them; or, once they are given up, those that a patch changes."""

    def __init__(self, snapshots: SnapshotStore) -> None:
        self._snapshots, self._state = snapshots, snapshots.load()
        self._indexed = (
            snapshots.read_changes(self._state.originals) if self._state.start_given_up else Index.read(snapshots)
        )
        self._changes = snapshots.read_changes(self._state.files) if self._state.start_given_up else {}
        self._catalog: Catalog | None = None
        has_list = self._state.git_start is not None
        self._untracked = set((snapshots.folder / UNTRACKED).read_bytes().split(b"\0")) if has_list else set()

    def content(self, path: bytes) -> Content | None:
        if content := self._indexed.get(path):
            return content
        if self._state.start_given_up:
            if self._changes.get(path):  # the patch adds it
                return None
            raise Conflict(f"retention has given up the starting file {os.fsdecode(path)!r}; only the patch is left")
        self._catalog = self._snapshots.catalog(self._state) if self._catalog is None else self._catalog
        entry = self._catalog.get(path)
        if entry is None or entry[0] == archive.FOLDER or is_gits(path):
            return None
        return starting_content(*entry[:3], self._snapshots.base_bytes())

    def describe(self, path: bytes) -> Original | None:
        if (content := self.content(path)) is None:
            return None
        digest = hashlib.new(self._state.object_format, b"blob %d\0" % content.size)
        for chunk in self._snapshots.chunks(content):
            digest.update(chunk)
        is_tracked = self._indexed.get(path) is not None and path not in self._untracked
        return Original(mode=MODES[content.kind], object_id=digest.hexdigest(), tracked=is_tracked)


def _text(snapshots: SnapshotStore, content: Content) -> str:
    return snapshots.read(content, 0, _LIST_BYTES).decode(errors="replace")
