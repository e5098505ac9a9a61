"""A workspace's folder in the daemon's state. All calls block.

Every file is written once, under a name that nothing refers to yet. Replacing `state.json` is the one commit;
whatever it does not lead to is swept away. So a crash at any point leaves the old state or the new one.
So does a power cut, from the first commit that holds a turn or a change: a start does not wait for the disk.
"""

import hashlib
import json
import math
import os
import secrets
import shutil
import struct
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

from pinfold.common.flushing import flush
from pinfold.contract.errors import InternalError, NotFound, Unsupported
from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.workspace.catalog import Catalog, apply_delta, read_catalog
from pinfold.sandbox.workspace.path_table import PathTable

VERSION = 1
BASE = "base"  # the starting files, as an archive
DELTA = "delta"  # how they differ from that, where it was written for an earlier session
CATALOGS = {BASE: "catalog", DELTA: "delta-catalog"}
INDEX = "index"  # where in those two the files lie that a patch may touch
SCOPE = "scope"  # tells the guest which files count
UNTRACKED = "untracked"  # the indexed files that the user's git did not track, each followed by a NUL
_STATE = "state.json"


class Content(NamedTuple):
    kind: bytes
    size: int
    digest: str  # empty for a starting file
    extents: list[tuple[str, int, int]]  # file in the snapshot store, offset, length


Changes = dict[bytes, Content | None]
"""How a tree differs from the starting files. None is a deletion."""


@dataclass
class State:
    """Strings name files in the snapshot store; None stands for an empty one."""

    has_base: bool = False
    object_format: str = "sha1"
    restored: bool = False
    start: str | None = None  # the changes that this session inherited
    files: str | None = None
    conversation: str | None = None
    files_manifest: str | None = None
    conversation_manifest: str | None = None
    files_update: str | None = None  # to the manifest
    conversation_update: str | None = None
    checkpoints: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)  # files, conversation
    packs: dict[str, list[str]] = field(default_factory=dict)  # for each file of changes, where its content lies
    # Where the checkpoints' content lies, in place of their lists in `packs`. Each would repeat most of the last one's.
    checkpoint_packs: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what the capture left out; the first checkpoint reports it
    warnings: dict[str, str] = field(default_factory=dict)  # of the capture, by their error types
    problems: dict[str, dict[str, Any]] = field(default_factory=dict)  # the fields of those warnings that have any
    archive_ids: dict[str, str] = field(default_factory=dict)  # of BASE and DELTA; with one comes a catalog
    capture_id: str = ""  # the same for all sessions that stem from one look at the user's folder
    lent: list[str] = field(default_factory=list)  # ignored dependencies and build output among the starting files
    mounted: dict[str, list[str]] = field(default_factory=dict)  # those too large for that, and what each must hide
    git_start: dict[str, Any] | None = None  # the fields of `files.Start`, and `base`; with it comes UNTRACKED
    aside: str | None = None  # what forks get beside the changes: git's state, and new ignored source files
    asides: dict[str, str | None] = field(default_factory=dict)  # by checkpoint
    marks: str | None = None  # the guest's own notes on git
    is_whole: bool = False  # the latest snapshot left nothing out
    start_given_up: bool = False
    originals: str | None = None  # what is then left of the starting files: those that a patch needs

    def archives(self) -> list[str]:
        return list(self.archive_ids or [BASE]) if self.has_base else []

    def starting_files(self) -> list[str]:
        names = [SCOPE, INDEX, *self.archives(), *map(CATALOGS.__getitem__, self.archive_ids)] if self.has_base else []
        return [*names, UNTRACKED] if self.git_start else names

    def known_files(self) -> list[str | None]:
        """What the guest needs to tell what has changed in the workspace."""
        return [SCOPE if self.has_base else None, self.files_manifest, self.files_update, self.marks]

    def saved_files(self) -> set[str]:
        manifests = (self.files_manifest, self.conversation_manifest, self.files_update, self.conversation_update)
        return self.files_of_changes().union(filter(None, (*manifests, self.marks)))

    def files_of_changes(self) -> set[str]:
        """With those that hold their content."""
        return set(self.packs).union(*self.packs.values(), self.checkpoint_packs)

    def at(self, checkpoint: str | None) -> tuple[str | None, str | None]:
        if checkpoint is None:
            return self.files, self.conversation
        if checkpoint not in self.checkpoints:
            raise NotFound(f"no files were saved for turn {checkpoint!r}; name a turn of this session that has ended")
        return self.checkpoints[checkpoint]

    def aside_at(self, checkpoint: str | None) -> str | None:
        self.at(checkpoint)
        return self.aside if checkpoint is None else self.asides.get(checkpoint)


def starting_content(kind: bytes, offset: int, size: int, base_bytes: float) -> Content:
    """An offset past the end of the base lies in the delta."""
    extent = (BASE, offset, size) if offset <= base_bytes else (DELTA, offset - int(base_bytes), size)
    return Content(kind, size, "", [extent])


def _packs_in(changes: Changes) -> list[str]:
    return sorted({extent[0] for content in changes.values() if content for extent in content.extents})


class SnapshotStore:
    """One session's starting files, saved changes and patches, and the state that names them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._sizes: dict[str, int] = {}  # Files are written once, and each turn asks about all earlier turns' files.

    def new_name(self, kind: str) -> str:
        return f"{kind}-{secrets.token_hex(8)}"

    def reset(self) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True)
        except FileExistsError:
            (self.folder / _STATE).unlink(missing_ok=True)
            self._sweep(set())

    def load(self) -> State:
        try:
            state = State(**self.read_json(_STATE))
        except FileNotFoundError:
            return State()
        state.checkpoints = {name: (files, talk) for name, (files, talk) in state.checkpoints.items()}  # were lists
        return state

    def commit(self, state: State) -> None:
        lasting = set(state.asides.values()).union(*state.checkpoints.values())
        trees = lasting | {state.start, state.files, state.conversation, state.originals, state.aside}
        added = (pack for tree, packs in state.packs.items() if tree in lasting for pack in packs)
        state.checkpoint_packs = sorted({*state.checkpoint_packs, *added})
        state.packs = {tree: [] if tree in lasting else packs for tree, packs in state.packs.items() if tree in trees}
        if state.packs or state.checkpoints:
            self._commit_durably(state)
        else:
            self.write_json(_STATE, vars(state))
        self.sweep(state)

    def _commit_durably(self, state: State) -> None:
        before = self.load()
        if state == before:
            return
        if before.packs or before.checkpoints:
            waiting = [self.folder / name for name in state.saved_files() - before.saved_files()]
        else:
            waiting = [self.folder / name for name in (*state.starting_files(), *state.saved_files())]
            waiting += self.folder.parents[:2]  # they were made for this session
        flush([*waiting, self.folder])
        self.write_json(_STATE, vars(state), durably=True)
        flush([self.folder])

    def sweep(self, state: State) -> None:
        self._sweep({_STATE, *state.starting_files(), *state.saved_files()})

    def _sweep(self, keep: set[str]) -> None:
        for entry in os.scandir(self.folder):
            # A patch stays even when its changes are superseded, since a caller may be about to read it.
            if entry.name in keep or (keep and entry.name.endswith((".patch", ".files"))):
                continue
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry.path)
            else:
                os.unlink(entry.path)

    def base_bytes(self) -> float:
        """Where the offsets of the delta begin."""
        return (self.folder / BASE).stat().st_size if (self.folder / DELTA).exists() else math.inf

    def catalog(self, state: State) -> Catalog:
        """Of all the starting files."""
        catalog: Catalog = {}
        for name in state.archive_ids:
            apply_delta(catalog, read_catalog(self.folder / CATALOGS[name]))
        return catalog

    def digest(self, content: Content) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks(content):
            digest.update(chunk)
        return digest.hexdigest()

    def stored_bytes(self, state: State) -> int:
        names = state.files_of_changes()
        self._sizes = {name: self._sizes.get(name) or (self.folder / name).stat().st_size for name in names}
        return sum(self._sizes.values())

    def read_json(self, name: str) -> Any:
        try:
            document = json.loads((self.folder / name).read_bytes())
        except ValueError:
            raise InternalError(f"{self.folder / name} is damaged; delete the session") from None
        if document["version"] != VERSION:
            raise Unsupported(f"{self.folder} was written by a newer Pinfold; upgrade to read this session's files")
        return document["data"]

    def write_json(self, name: str, data: object, *, durably: bool = False) -> None:
        draft = self.folder / f"{name}.draft"
        draft.write_text(json.dumps({"version": VERSION, "data": data}))
        if durably:
            flush([draft])
        draft.replace(self.folder / name)

    def read_changes(self, name: str | None) -> Changes:
        if name is None:
            return {}
        return {
            path.encode("latin-1"): Content(entry[0].encode(), *entry[1:]) if entry else None
            for path, entry in self.read_json(name).items()
        }

    def write_changes(self, state: State, changes: Changes) -> str | None:
        if not changes:
            return None
        name = self.new_name("changes")
        self.write_json(
            name, {path.decode("latin-1"): c and (c.kind.decode(), *c[1:]) for path, c in sorted(changes.items())}
        )
        state.packs[name] = _packs_in(changes)
        return name

    def packs_of(self, *names: str | None) -> dict[str, list[str]]:
        """As `State.packs`, for a state that has these files of changes and no checkpoint."""
        return {name: _packs_in(self.read_changes(name)) for name in names if name}

    def chunks(self, content: Content) -> Iterator[bytes]:
        for name, offset, length in content.extents:
            with open(self.folder / name, "rb", buffering=0) as file:
                file.seek(offset)
                yield from archive.read_chunks(file, length)

    def read(self, content: Content, start: int, size: int) -> bytes:
        """Fewer bytes at the content's end."""
        extents = []
        for name, offset, length in content.extents:
            low, high = max(start, 0), min(start + size, length)
            if low < high:
                extents.append((name, offset + low, high - low))
            start -= length
        return b"".join(self.chunks(content._replace(extents=extents)))


class Index:
    """The starting files that a patch may touch: their number, where each lies, and their paths in order.

    Every turn reads it for a few paths, so only those entries are unpacked.
    """

    _COUNT = struct.Struct(">Q")
    ENTRY = struct.Struct(">cQQ")  # kind, offset, size

    def __init__(self, data: bytes = bytes(_COUNT.size), base_bytes: float = math.inf) -> None:
        self._base_bytes = base_bytes
        (count,) = self._COUNT.unpack_from(data)
        self._data = data
        self._paths = data[self._COUNT.size + count * self.ENTRY.size :].split(b"\0")[:-1]
        if len(self._paths) != count:
            raise ValueError("it is cut short")

    @classmethod
    def write(cls, path: Path, files: PathTable[tuple[bytes, int, int]]) -> None:
        count, paths = 0, bytearray()
        with open(path, "wb") as file:
            file.seek(cls._COUNT.size)
            for prefix, names, entries in files.in_order():
                file.write(b"".join(starmap(cls.ENTRY.pack, map(entries.__getitem__, names))))
                paths += prefix + (b"\0" + prefix).join(names) + b"\0"
                count += len(names)
            file.write(paths)
            file.seek(0)
            file.write(cls._COUNT.pack(count))

    @classmethod
    def read(cls, snapshots: SnapshotStore) -> "Index":
        try:
            return cls((snapshots.folder / INDEX).read_bytes(), snapshots.base_bytes())
        except FileNotFoundError:
            return cls()
        except (ValueError, OverflowError, struct.error):
            raise InternalError(f"{snapshots.folder / INDEX} is damaged; delete the session") from None

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._paths)

    def get(self, path: bytes) -> Content | None:
        number = bisect_left(self._paths, path)
        if self._paths[number : number + 1] != [path]:
            return None
        kind, offset, size = self.ENTRY.unpack_from(self._data, self._COUNT.size + number * self.ENTRY.size)
        return starting_content(kind, offset, size, self._base_bytes)

    def under(self, folder: bytes) -> list[bytes]:
        # A zero is the byte after a slash.
        return self._paths[bisect_left(self._paths, folder + b"/") : bisect_left(self._paths, folder + b"0")]
