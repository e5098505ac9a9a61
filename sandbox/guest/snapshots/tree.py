"""The jobs that fill a sandbox's folder and report what has changed in it.

Each reads its whole input before it answers. A request names `root`, and may name a `folder` below it: that
is a conversation, to which no ignore rules apply. If the root is an overlay, its `layers` exist.
"""

from __future__ import annotations

import errno
import gc
import os
import stat
import time

from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.snapshots import archive, manifest
from pinfold.sandbox.guest.snapshots.git_state import refresh_indexes
from pinfold.sandbox.guest.snapshots.git_watch import MARKS, GitWatch
from pinfold.sandbox.guest.snapshots.index_stamps import IndexStamps, is_voucher
from pinfold.sandbox.guest.snapshots.manifest import FROZEN, STAMP_BYTES, UNTRUSTED, seconds_to_settle, settled_at
from pinfold.sandbox.guest.snapshots.overlay import Overlay
from pinfold.sandbox.guest.snapshots.scratch import MAX_IGNORED_BYTES, IgnoredWork, is_worktree
from pinfold.sandbox.guest.snapshots.unpack import Unpacker
from pinfold.sandbox.guest.snapshots.walk import Folder, Scope, Walk, kind_of, open_file, open_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, BinaryIO

MANIFEST = b"listings"
UPDATE = b"update"  # the listings that differ from the manifest's, which a snapshot sends in its place
MAX_FILE_BYTES = 512 * 1024 * 1024  # `git apply` refuses a patch of 1 GiB
MAX_GIT_BYTES = 256 * 1024 * 1024  # of the agent's new objects and git's state
GIT_FOLLOWS = b"git"  # an empty section: the answer has all of git's state
MAX_NOTES = 100


class _Tree:
    """One look at the folder that a request names. `old` and `stamps` cover the subfolders that have changed."""

    def __init__(self, request: dict[str, Any], source: BinaryIO, job: str) -> None:
        sections, root = _read_input(request, source, unpack=job == "restore")
        self.old: dict[bytes, bytes] = {}
        self.stamps: dict[bytes, bytes] = {}
        self.changed: dict[bytes, os.stat_result] = {}
        scope, layers = Scope.decode(sections), request.get("layers", "")
        if request.get("refresh"):
            refresh_indexes(os.fsencode(request["root"]), scope.refs)
        self.scope, self.git = scope, GitWatch(request, sections, scope)
        self.git.update() if job == "snapshot" else self.git.accept()
        frozen = dict(scope.files) if os.path.isdir(layers) else {}
        scope.hidden |= self.git.ignored
        self._known_folders = set(scope.folders)
        scope.add_apart(self.git.tracked)
        self.ignored_work = IgnoredWork(root, scope.hidden)
        self.walk = Walk(scope, gitignore="folder" not in request, enters=self._enters)
        self._unchanged: dict[bytes, bytes] = {}  # the other folders' listings
        self._root = root
        self._folder = os.fsencode(request.get("folder", ""))
        self._started = time.time_ns()
        self._manifest = manifest.decode(sections.pop(MANIFEST, b""))
        self._first_stamps: dict[bytes, dict[bytes, bytes]] = {}  # the manifest's listings that have been decoded
        listings = {**self._manifest, **manifest.decode(sections.pop(UPDATE, b""))}
        self._overlay = Overlay(layers, with_setup=job != "restore") if os.path.isdir(layers) else None
        self._listed = {parent for prefix in listings for parent in archive.parents(prefix)} if self._overlay else set()
        self._skipped: set[bytes] = set()  # folders that are as they were at the start

        def take_listing(prefix: bytes) -> bytes:
            if names := frozen.pop(prefix, ()):
                self._unchanged[prefix] = b""  # it needs a listing from now on, if only to say that it is gone
            return listings.pop(prefix) if prefix in listings else manifest.frozen_listing(names)

        self.named = [path.encode("latin-1") for path in request.get("ignored", ())]  # as left out, until now
        agents_own = {each for path in self.named for each in (path, *archive.parents(path))}
        for folder in self._folders():
            self.ignored_work.note(folder)
            if job == "reset_baseline" and request["fingerprint"]:
                self.git.ignored.update({folder.prefix + name for name in folder.ignored} - agents_own)
            if folder.files:
                self._compare(folder, take_listing(folder.prefix))
        for prefix in {*listings, *(each for each in frozen if self._skipped.isdisjoint(archive.parents(each)))}:
            self.old.update(manifest.stamps_in(prefix, take_listing(prefix)))

    def _enters(self, prefix: bytes, status: os.stat_result) -> bool:
        if prefix[:-1] not in self._known_folders and self.scope.refs and is_worktree(self._root, prefix):
            return False
        if self._overlay is None or self._overlay.visit(prefix, status) or prefix[:-1] in self._listed:
            return True
        self._skipped.add(prefix[:-1])
        return False

    def _folders(self) -> Iterator[Folder]:
        try:
            top = open_folder(self._root, self._folder)
        except FileNotFoundError:
            return
        except OSError as error:
            self.walk.notes.append(archive.describe(self._folder, str(error.strerror)))
            self.walk.unseen.add(b"")
            return
        try:
            yield from self.walk.folders(top)
        finally:
            os.close(top)

    def _compare(self, folder: Folder, old_listing: bytes) -> None:
        listing = manifest.listing_of(folder, self._overlay.touched(folder.prefix) if self._overlay else None)
        if listing == old_listing:
            self._unchanged[folder.prefix] = listing
            return
        stamps = manifest.stamps_in(folder.prefix, listing)
        old = manifest.stamps_in(folder.prefix, old_listing)
        self.old.update(old)
        self.stamps.update(stamps)
        for (path, stamp), status in zip(stamps.items(), folder.files.values()):
            if old.get(path) != stamp:
                self.changed[path] = status

    def first_stamp(self, path: bytes) -> bytes:
        """From before the first turn, with a fingerprint if the set-up wrote the file. Empty if there was no file."""
        prefix = path[: path.rfind(b"/") + 1]
        if self._overlay and prefix not in self._manifest:
            return FROZEN if self.scope.has_file(path) else b""
        if prefix not in self._first_stamps:
            self._first_stamps[prefix] = manifest.stamps_in(prefix, self._manifest.get(prefix, b""))
        return self._first_stamps[prefix].get(path, b"")

    def distrust_fresh(self) -> None:
        for path, status in self.changed.items():
            if settled_at(status.st_ctime_ns) > self._started:
                self.stamps[path] = UNTRUSTED

    def keep_old(self, path: bytes) -> None:
        """The daemon's copy stays as it is, and the next snapshot tries again."""
        if path in self.old:
            self.stamps[path] = self.old[path]
        else:
            del self.stamps[path]

    def read(self, path: bytes, limit: int) -> tuple[bytes, bytes | int, int]:
        """The kind; a link's target or a file's open descriptor; the size."""
        parent, _, name = path.rpartition(b"/")
        folder = open_folder(self._root, self._folder + b"/" + parent)
        try:
            if stat.S_ISLNK(self.changed[path].st_mode):
                target = os.readlink(name, dir_fd=folder)
                if len(target) <= limit:
                    return archive.LINK, target, len(target)
            else:
                fd, status = open_file(folder, name)
                if status.st_size <= limit:
                    return kind_of(status), fd, status.st_size
                os.close(fd)
        finally:
            os.close(folder)
        raise OSError(errno.EFBIG, f"it is larger than the {limit} bytes that there is room for")

    def fingerprint(self, path: bytes) -> bytes | None:
        import hashlib  # slow to import, and needed only after a set-up command

        try:
            kind, content, size = self.read(path, MAX_FILE_BYTES)
            if isinstance(content, bytes):
                return hashlib.sha256(kind + content).hexdigest().encode()
            digest = hashlib.sha256(kind)
            with open(content, "rb") as file:
                for chunk in archive.read_chunks(file, size):
                    digest.update(chunk)
            return digest.hexdigest().encode()
        except (OSError, archive.BadArchive):
            return None

    def listings(self) -> dict[bytes, bytes]:
        return {**self._unchanged, **manifest.listings_of(self.stamps)}

    def update(self) -> dict[bytes, bytes]:
        now = {**dict.fromkeys(self._manifest, b""), **self.listings()}
        return {prefix: listing for prefix, listing in now.items() if listing != self._manifest.get(prefix)}


def _finish(sink: BinaryIO, tree: _Tree, section: bytes, listings: dict[bytes, bytes] | None) -> None:
    if listings is not None:
        sink.write(archive.record(archive.SECTION, section, manifest.encode(listings)))
    if (marks := tree.git.changed_marks()) is not None:
        sink.write(archive.record(archive.SECTION, MARKS, marks))
    sink.write(archive.CLOSING)
    sink.flush()


def _read_input(request: dict[str, Any], source: BinaryIO, *, unpack: bool) -> tuple[dict[bytes, bytes], int]:
    """The sections, and the root, which closes with the fork."""
    gc.disable()  # a job is a short-lived fork, which makes many objects and no cycles
    os.umask(0o022)
    root = os.fsencode(request["root"])
    sections, unpacker, stamps = {}, Unpacker(root), IndexStamps(root)
    lead = os.fsencode(request["folder"]) + b"/" if "folder" in request else b""
    try:
        for record in archive.read_records(source):
            if is_voucher(record):
                stamps.take_voucher(record, source)
            elif record.kind == archive.SECTION:
                sections[record.path] = archive.read_exactly(source, record.size)
            elif unpack:
                record.path = lead + record.path
                unpacker.apply(record, source)
                stamps.note(record)
        unpacker.finish()
        stamps.finish()
        source.read()
        return sections, os.open(request["root"], os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except archive.BadArchive as error:
        raise Refusal("internal", f"cannot read the workspace's files: {error}") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise Refusal("too_large", "the files do not fit on the sandbox's disk; raise sandbox.diskMb") from None
        raise Refusal("internal", f"cannot use {request['root']}: {error}") from None


def _unpack(request: dict[str, Any], source: BinaryIO, sink: BinaryIO) -> None:
    _read_input(request, source, unpack=True)


def _restore(request: dict[str, Any], source: BinaryIO, sink: BinaryIO) -> None:
    tree = _Tree(request, source, "restore")
    tree.distrust_fresh()
    sink.write(archive.OPENING)
    _finish(sink, tree, MANIFEST, tree.listings())


def _reset_baseline(request: dict[str, Any], source: BinaryIO, sink: BinaryIO) -> None:
    tree = _Tree(request, source, "reset_baseline")
    if request["fingerprint"]:
        # The daemon has no copy of these, so it could not tell a file written again from one that was changed.
        for path in tree.changed:
            tree.stamps[path] += tree.fingerprint(path) or b""
    # Every stamp must be trusted, since sending a file again would put it in the patch.
    time.sleep(max((seconds_to_settle(status.st_ctime_ns) for status in tree.changed.values()), default=0))
    sink.write(archive.OPENING)
    _finish(sink, tree, MANIFEST, tree.listings())


def _snapshot(request: dict[str, Any], source: BinaryIO, sink: BinaryIO) -> None:
    tree = _Tree(request, source, "snapshot")
    sink.write(archive.OPENING)
    try:
        deleted = _find_deleted(tree)
        tree.distrust_fresh()
        same = tree.git.as_at_start([*deleted, *tree.changed])
        for path in same & tree.scope.sparse:  # git has checked it out, and the agent has left it so
            if tree.changed.pop(path, None):
                deleted.append(path)
        for path in same:
            sink.write(archive.record(archive.SAME, path))
        for path in deleted:
            is_undone = "folder" not in request and path not in tree.scope.sparse and not tree.first_stamp(path)
            sink.write(archive.record(archive.UNDONE if is_undone else archive.DELETED, path))
        room = _send_changed(tree, sink, request["max_bytes"], request["max_files"])
        if "folder" not in request:
            moved = [*deleted, *tree.named]
            _send_aside(tree, sink, request["root"], room, {path.rpartition(b"/")[2] for path in moved})
    finally:
        tree.git.scratch.remove()
    notes = [*tree.git.notes, *tree.walk.notes]
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES - 1 :] = [f"{len(notes) - MAX_NOTES + 1} more paths were left out"]
    for note in notes:
        sink.write(archive.record(archive.NOTE, note.encode()))
    _finish(sink, tree, UPDATE, tree.update() if tree.stamps != tree.old else None)


def _find_deleted(tree: _Tree) -> list[bytes]:
    deleted, unseen = [], tree.walk.unseen
    for path in tree.old.keys() - tree.stamps.keys():
        if unseen and not unseen.isdisjoint([b"", path, *archive.parents(path)]):
            tree.keep_old(path)
        elif fault := archive.path_fault(path):  # the walk lets a tracked file pass, whatever its name
            tree.walk.notes.append(archive.describe(path, fault))
        else:
            deleted.append(path)
    return deleted


def _send_aside(tree: _Tree, sink: BinaryIO, root: str, room: int, moved_names: set[bytes]) -> None:
    """Git's state, if it has changed; and the ignored files that look like work."""
    if tree.git.exported is not None:
        try:
            if sum(map(os.path.getsize, tree.git.exported.values())) > min(room, MAX_GIT_BYTES):
                raise OSError(
                    errno.EFBIG, f"it is larger than the {min(room, MAX_GIT_BYTES)} bytes that there is room for"
                )
            for path, source in tree.git.exported.items():
                room -= _send_file(sink, path, source, room)
        except OSError as error:
            tree.git.give_up(str(error.strerror))
        else:
            sink.write(archive.record(archive.SECTION, GIT_FOLLOWS))
    for path in {*tree.ignored_work.paths(moved_names), *tree.git.tracked_in_vain(tree.named)}:
        try:
            room -= _send_file(sink, path, os.fsencode(root) + b"/" + path, min(room, MAX_IGNORED_BYTES))
        except OSError:  # it is no part of the patch
            continue


def _send_file(sink: BinaryIO, path: bytes, source: bytes, limit: int) -> int:
    fd, status = open_file(None, source)
    try:
        if status.st_size > limit:
            raise OSError(errno.EFBIG, "there is no room for it")
        sink.write(archive.header(archive.ASIDE, path, status.st_size))
        archive.write_content(sink, fd, status.st_size)
    finally:
        os.close(fd)
    return status.st_size


def _send_changed(tree: _Tree, sink: BinaryIO, room: int, slots: int) -> int:
    """Returns the room that is left."""
    # Small files first: one huge file must not crowd out the edits.
    for path in sorted(tree.changed, key=lambda path: tree.changed[path].st_size):
        old = tree.old.get(path, b"")
        if old[:STAMP_BYTES] == tree.stamps[path] != UNTRUSTED:
            tree.stamps[path] = old
            continue
        if (fingerprint := tree.first_stamp(path)[STAMP_BYTES:]) and fingerprint == tree.fingerprint(path):
            sink.write(archive.record(archive.UNDONE, path))
            continue
        if path.endswith(b".pyc") and b"__pycache__/" in path:  # some projects have committed theirs
            continue
        try:
            if fault := archive.path_fault(path):
                raise OSError(errno.EINVAL, fault)
            if not slots:
                raise OSError(errno.EFBIG, "too many files have changed")
            kind, content, size = tree.read(path, min(room, MAX_FILE_BYTES))
        except OSError as error:
            tree.walk.give_up(path, error)
            tree.keep_old(path)
            continue
        room, slots = room - size, slots - 1
        sink.write(archive.header(kind, path, size))
        if isinstance(content, bytes):
            sink.write(content)
            continue
        try:
            whole = archive.write_content(sink, content, size)
        finally:
            os.close(content)
        if not whole:
            sink.write(archive.record(archive.TORN, path))
            tree.walk.give_up(path, "it shrank while it was read")
            tree.keep_old(path)
    return room


JOBS: dict[str, Callable[[dict[str, Any], BinaryIO, BinaryIO], None]] = {
    "unpack": _unpack,
    "restore": _restore,
    "reset_baseline": _reset_baseline,
    "snapshot": _snapshot,
}
