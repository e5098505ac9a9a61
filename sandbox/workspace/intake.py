"""Checks a guest's answer, which may be anything, and files it in the snapshot store. All calls block."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from anyio.from_thread import check_cancelled

from pinfold.gitformat.names import is_relative
from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.guest.snapshots.archive import BadArchive
from pinfold.sandbox.guest.snapshots.git_watch import MARKS
from pinfold.sandbox.guest.snapshots.tree import GIT_FOLLOWS, MANIFEST, MAX_FILE_BYTES, MAX_NOTES, UPDATE
from pinfold.sandbox.workspace.snapshot_store import Changes, Content, Index, SnapshotStore

MAX_MANIFEST_BYTES = 256 * 1024 * 1024
_MAX_DELETIONS = 1_000_000
_MAX_ASIDE = 100_000
_MAX_CONVERTED_BYTES = 32 * 1024 * 1024
_IDENT = re.compile(rb"\$Id:[^$\n]*\$")
_MAX_NOTE_BYTES = 4096


@dataclass
class Answer:
    """The content lies in the spool, where the guest's bytes were put as they came."""

    spool: Path
    manifest: str | None = None  # or, from a snapshot, its update; None: as before
    files: dict[bytes, tuple[bytes, int, int]] = field(default_factory=dict)  # kind, offset, size
    deleted: set[bytes] = field(default_factory=set)
    undone: set[bytes] = field(default_factory=set)  # that are again as they were before the first turn
    notes: list[str] = field(default_factory=list)
    marks: str | None = None  # None: as before
    same: set[bytes] = field(default_factory=set)  # that git holds to be as in the starting commit
    aside: dict[bytes, tuple[bytes, int, int]] = field(default_factory=dict)
    has_git: bool = False  # `aside` has all of git's state; otherwise none of it counts

    @property
    def size(self) -> int:
        return sum(size for _, _, size in (*self.files.values(), *self.aside.values()))


def read_answer(snapshots: SnapshotStore, spool: Path, max_bytes: int, max_files: int) -> Answer:
    answer = Answer(spool)
    with spool.open("rb") as source:
        if source.read(len(archive.OPENING)) != archive.OPENING:
            raise BadArchive("it is not in this version's format")
        for record in archive.read_records(source):
            kind, path, size = record.kind, record.path, record.size
            check_cancelled()
            if kind in archive.CONTENT_KINDS:
                max_bytes, max_files = max_bytes - size, max_files - 1
                if max_bytes < 0 or max_files < 0 or size > MAX_FILE_BYTES:
                    raise BadArchive("it holds more than was allowed")
                _check_path(path, is_link=kind == archive.LINK)
                answer.files[path] = (kind, source.tell(), size)
                if kind != archive.LINK:
                    source.seek(size, 1)
                elif not 0 < size < 4096 or 0 in archive.read_exactly(source, size):
                    raise BadArchive("a link has an impossible target")
            elif kind == archive.ASIDE:
                if (max_bytes := max_bytes - size) < 0 or len(answer.aside) >= _MAX_ASIDE:
                    raise BadArchive("it holds more than was allowed")
                if not is_relative(path) or len(path) > archive.MAX_PATH:
                    raise BadArchive(archive.describe(path, "its path is not a plain relative one"))
                answer.aside[path] = (archive.FILE, source.tell(), size)
                source.seek(size, 1)
            elif kind == archive.SECTION and path in (MANIFEST, UPDATE) and not answer.manifest:
                answer.manifest = _keep_section(snapshots, record, source)
            elif kind == archive.SECTION and path == MARKS and not answer.marks:
                answer.marks = _keep_section(snapshots, record, source)
            elif size:
                raise BadArchive("a record has content that does not belong")
            elif kind == archive.DELETED and len(answer.deleted) < _MAX_DELETIONS:
                _check_path(path)
                answer.deleted.add(path)
            elif kind == archive.UNDONE and len(answer.undone) < _MAX_DELETIONS:
                _check_path(path)
                answer.undone.add(path)
            elif kind == archive.SAME and len(answer.same) < _MAX_DELETIONS:
                answer.same.add(path)
            elif kind == archive.SECTION and path == GIT_FOLLOWS:
                answer.has_git = True
            elif kind == archive.TORN and path in answer.files:
                del answer.files[path]
            elif kind == archive.NOTE and len(answer.notes) < MAX_NOTES:
                answer.notes.append(path[:_MAX_NOTE_BYTES].decode(errors="replace"))
            else:
                raise BadArchive("a record is unknown, or one too many")
    if not _folders_of(answer).isdisjoint(answer.files):
        raise BadArchive("a path is both a file and a folder")
    return answer


def _keep_section(snapshots: SnapshotStore, record: archive.Record, source: BinaryIO) -> str:
    """As a file that can be sent back as it is."""
    if record.size > MAX_MANIFEST_BYTES:
        raise BadArchive("its manifest is too large")
    with open(snapshots.folder / (name := snapshots.new_name("manifest")), "wb") as file:
        file.write(archive.OPENING + archive.header(record.kind, record.path, record.size))
        file.writelines(archive.read_chunks(source, record.size))
    return name


def merge(snapshots: SnapshotStore, answer: Answer, before: Changes, index: Index) -> Changes:
    changes = dict(before)
    displaced = _displaced(answer, before, index)
    for path in answer.deleted | displaced:
        if index.get(path) and (path not in answer.same or path in displaced):  # or a sparse checkout took it away
            changes[path] = None
        else:
            changes.pop(path, None)
    pack_name = snapshots.new_name("pack")
    with answer.spool.open("rb") as source, open(snapshots.folder / pack_name, "wb") as pack:
        pack.write(archive.OPENING)
        for path, (kind, offset, size) in answer.files.items():
            old, original = before.get(path), index.get(path)
            source.seek(offset)
            digest, extends_old = _digest(source, size, old)
            is_original = original and original[:2] == (kind, size) and snapshots.digest(original) == digest
            if original and path in answer.same and original.kind == kind and size <= _MAX_CONVERTED_BYTES:
                source.seek(offset)
                is_original = _as_stored(source.read(size)) == _as_stored(snapshots.read(original, 0, 2 * size + 4096))
            if is_original:
                changes.pop(path, None)
                continue
            # A conversation grows by appending, and is saved after every turn: keep only what is new.
            kept, extents = (old.size, old.extents) if old and extends_old else (0, [])
            if size > kept:
                extents = [*extents, (pack_name, pack.tell(), size - kept)]
                source.seek(offset + kept)
                pack.writelines(archive.read_chunks(source, size - kept))
            changes[path] = Content(kind, size, digest, extents)
    return changes


def _as_stored(content: bytes) -> bytes:
    """Without what git adds when it checks a file out."""
    return _IDENT.sub(b"$Id$", content.replace(b"\r\n", b"\n"))


def _check_path(path: bytes, *, is_link: bool = False) -> None:
    if fault := archive.path_fault(path, is_link=is_link):
        raise BadArchive(archive.describe(path, fault))


def _folders_of(answer: Answer) -> set[bytes]:
    folders: set[bytes] = set()
    for path in answer.files:
        for parent in archive.parents(path):
            if parent in folders:
                break
            folders.add(parent)
    return folders


def _displaced(answer: Answer, before: Changes, index: Index) -> set[bytes]:
    """Known files in the way of new ones. The guest reports no deletion where a set-up command removed them."""
    new = {path for path in answer.files if not before.get(path, index.get(path))}
    if not new:
        return set()
    in_place_of_folders = (path for path in _folders_of(answer) if before.get(path, index.get(path)))
    changed_below = (path for path in before if not new.isdisjoint(archive.parents(path)))
    return set(in_place_of_folders).union(changed_below, *map(index.under, new))


def _digest(source: BinaryIO, size: int, old: Content | None) -> tuple[str, bool]:
    """The digest of the next `size` bytes, and whether they start with the old content."""
    digest = hashlib.sha256()
    head = old.size if old and old.size <= size else 0
    starts = []
    for length in (head, size - head):
        for chunk in archive.read_chunks(source, length):
            check_cancelled()
            digest.update(chunk)
        starts.append(digest.hexdigest())
    return starts[1], old is not None and starts[0] == old.digest
