"""Turns saved changes into a patch, in a throwaway repository that holds the changed paths and nothing else."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from anyio.from_thread import check_cancelled

from pinfold.common.flushing import flush
from pinfold.contract.files import ChangedFile, encode_path
from pinfold.gitformat.patches import quote
from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.workspace.git import Git
from pinfold.sandbox.workspace.history import MODES
from pinfold.sandbox.workspace.hunks import widen
from pinfold.sandbox.workspace.in_subprocess import run_in_subprocess, serve
from pinfold.sandbox.workspace.large_files import LargeFiles
from pinfold.sandbox.workspace.snapshot_store import Changes, Index, SnapshotStore

_STATUSES = {b"A": "added", b"D": "deleted", b"M": "modified", b"T": "modified", b"R": "renamed"}
_CONFIG = "[core]\nfsync = none\n[pack]\ncompression = 0\n[fastimport]\nunpackLimit = 0\n"
_DIFF = ("diff-tree", "-r", "-l1000", "refs/heads/old", "refs/heads/new")
_FINAL = "final"  # the patch, in the scratch folder
_PLAIN_HEADER = re.compile(rb"diff --git a/(.*) b/\1\n")
_SUPERSEDED_KEPT = 2
_SUBPROCESS_BYTES = (
    8 * 2**20
)  # of the changed files, old and new; for less, starting a process takes longer than the work


@dataclass(frozen=True)
class Patch:
    files: list[ChangedFile]
    path: Path
    """Read it soon: once later snapshots have replaced its changes, making further patches removes it."""


def make_patch(snapshots: SnapshotStore, checkpoint: str | None, with_files: bool) -> Patch:
    """Blocks."""
    state = snapshots.load()
    name = state.at(checkpoint)[0]
    path = snapshots.folder / f"{name or 'empty'}.patch"
    if name is None:
        snapshots.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch()
        return Patch([], path)
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=snapshots.folder) as scratch:
            changes, originals = _both_sides(snapshots, name)
            if sum(content.size for content in (*changes.values(), *originals.values()) if content) > _SUBPROCESS_BYTES:
                run_in_subprocess(__name__, str(snapshots.folder), name, scratch)
            else:
                _build(snapshots, name, Path(scratch), changes, originals)
            Path(scratch, _FINAL).replace(path)
        superseded = [old for old in snapshots.folder.glob("changes-*.patch") if old.stem not in state.packs]
        for old in sorted(superseded, key=lambda old: old.stat().st_mtime_ns)[:-_SUPERSEDED_KEPT]:
            old.unlink()
            old.with_suffix(".files").unlink(missing_ok=True)
    files = snapshots.read_json(f"{name}.files") if with_files else []
    return Patch([ChangedFile.from_wire(file) for file in files], path)


def _both_sides(snapshots: SnapshotStore, name: str) -> tuple[Changes, Changes]:
    changes, state = snapshots.read_changes(name), snapshots.load()
    originals = snapshots.read_changes(state.originals) if state.start_given_up else Index.read(snapshots)
    return changes, {path: originals.get(path) for path in changes}


def _build_in_subprocess(folder: str, name: str, scratch: str) -> None:
    snapshots = SnapshotStore(Path(folder))
    _build(snapshots, name, Path(scratch), *_both_sides(snapshots, name))


def _build(snapshots: SnapshotStore, name: str, scratch: Path, changes: Changes, originals: Changes) -> None:
    object_format = snapshots.load().object_format
    git = Git.scratch(scratch, object_format)
    with open(scratch / "config", "a") as config:
        config.write(_CONFIG)
    # `git apply` overlooks that a renamed link is gone, and refuses the files of a folder that takes its place.
    links = {path for path, content in originals.items() if content and content.kind == archive.LINK}
    renames = "--no-renames" if any(not links.isdisjoint(archive.parents(path)) for path in changes) else "-M"
    large = LargeFiles(snapshots, object_format, originals, changes)
    with git.running("fast-import", "--quiet", "--done", "--depth=0", stdin=subprocess.PIPE) as process:
        assert process.stdin
        _feed(process.stdin, large, b"old", originals)
        _feed(process.stdin, large, b"new", changes)
        process.stdin.write(b"done\n")
    with (
        open(scratch / "listing", "wb") as listing,
        open(scratch / "patch", "wb") as patch,
        git.running(*_DIFF, renames, "-z", "--raw", "--numstat", stdout=listing),
        git.running(*_DIFF, renames, "--binary", stdout=patch),
    ):
        pass  # Both run at once, and leaving the block waits for them.
    files = _parse_listing((scratch / "listing").read_bytes())
    snapshots.write_json(f"{name}.files", [file.to_wire() for file in files], durably=True)

    def read_old(path: bytes) -> bytes:
        content = originals[path]
        return b"".join(snapshots.chunks(content)) if content else b""

    with open(scratch / "patch", "rb") as source, open(scratch / _FINAL, "wb") as sink:
        sink.writelines(large.put_back(widen(map(_quote_header, source), read_old)))
    flush([scratch / _FINAL])


def _quote_header(line: bytes) -> bytes:
    """`git apply` cannot split git's own header where a folder's name ends in a space, unless it is quoted."""
    match = _PLAIN_HEADER.fullmatch(line)
    return b'diff --git "a/%s" "b/%s"\n' % (match[1], match[1]) if match and b" /" in match[1] else line


def _feed(sink: IO[bytes], large: LargeFiles, branch: bytes, files: Changes) -> None:
    sink.write(b"commit refs/heads/%s\ncommitter Pinfold <> 0 +0000\ndata 0\n" % branch)
    for path, content in files.items():
        if content:
            size, chunks = large.for_git(path, content)
            sink.write(b"M %s inline %s\ndata %d\n" % (MODES[content.kind].encode(), quote(path), size))
            for chunk in chunks:
                check_cancelled()
                sink.write(chunk)
            sink.write(b"\n")


def _parse_listing(listing: bytes) -> list[ChangedFile]:
    """All the raw entries come first, then the counts in the same order."""
    fields = iter(listing.split(b"\0"))
    entries = []
    while (field := next(fields)).startswith(b":"):
        status = field.split()[-1][:1]
        old_path = next(fields) if status == b"R" else None
        entries.append((status, old_path, next(fields)))
    files = []
    for status, old_path, path in entries:
        added, removed = field.split(b"\t")[:2]
        shown, exact = encode_path(path)
        files.append(
            ChangedFile(
                path=shown,
                path_base64=exact,
                status=_STATUSES[status],
                old_path=encode_path(old_path)[0] if old_path else None,
                added=None if added == b"-" else int(added),
                removed=None if removed == b"-" else int(removed),
            )
        )
        for _ in range(3 if old_path else 1):
            field = next(fields)
    return sorted(files, key=lambda file: file.path)


if __name__ == "__main__":
    serve(_build_in_subprocess)
