"""Finds the real content of files that git stores through a filter, and writes the stand-in's table. Calls block.

A working file that git holds to be unchanged is the real content of its blob, and Git LFS keeps its own in plain
files. Only for what is left does one of the user's filters run.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.guest.snapshots.walk import open_file, open_folder
from pinfold.sandbox.workspace.base import BaseWriter, stamp_of_text
from pinfold.sandbox.workspace.checkout import stand_in
from pinfold.sandbox.workspace.checkout.drivers import FOLDER, PROGRAM, Driver
from pinfold.sandbox.workspace.checkout.git_dir import GitDir
from pinfold.sandbox.workspace.checkout.view import View
from pinfold.sandbox.workspace.git import GitFailed
from pinfold.sandbox.workspace.repository import entries_of

_FILE_MODES = (b"100644", b"100755")
_POINTER = re.compile(re.escape(stand_in.LFS_OPENING) + rb"v1\noid sha256:([0-9a-f]{64})\nsize (\d+)\n")
_POINTER_BYTES = 1024
# For the versions that only another branch or a sparse checkout's other files have.
_SPARE_BYTES = 64 * 2**20
_SPARE_RUNS = 50
_SPARE_BRANCHES = 10


class Version(NamedTuple):
    path: bytes  # from the repository's top
    blob: bytes


@dataclass(frozen=True)
class Real:
    digest: str
    size: int
    open: Callable[[], BufferedReader]  # raises OSError or GitFailed if the content is not to be had


class Filtering:
    """Unless the repository `is_trusted`, nothing that its configuration names is run."""

    def __init__(self, git_dir: GitDir, writer: BaseWriter, *, is_trusted: bool) -> None:
        self._git_dir, self._repository, self._writer = git_dir, git_dir.repository, writer
        self._is_trusted = is_trusted
        self.view = View(git_dir)
        self._pointers: dict[bytes, bytes] = {}
        self._reals: dict[Version, Real | None] = {}
        self._runs = 0

    def read_pointers(self, versions: dict[Version, Driver]) -> None:
        """Comes before `is_stored_plainly` and `real`."""
        if ids := {each.blob for each, driver in versions.items() if driver.kind == stand_in.LFS} - set(self._pointers):
            blobs = self._git_dir.borrower.small_blobs(sorted(ids), _POINTER_BYTES)
            self._pointers |= {blob: text for blob, text in blobs.items() if text.startswith(stand_in.LFS_OPENING)}

    def is_stored_plainly(self, version: Version, driver: Driver) -> bool:
        return driver.kind == stand_in.PLAIN or (driver.kind == stand_in.LFS and version.blob not in self._pointers)

    def real(self, version: Version, driver: Driver) -> Real | None:
        """What a checkout would give; None if that is not to be had on this machine."""
        if version not in self._reals:
            is_lfs = driver.kind == stand_in.LFS
            self._reals[version] = self._from_lfs(version) if is_lfs else self._from_filter(version, driver)
        return self._reals[version]

    def write(self, *, is_in_use: bool) -> None:
        """The stand-in comes also where no file needs it now, since one on another branch may."""
        if not self.view.drivers:
            return
        rows: dict[str, list[tuple[str, str, str]]] = {}
        for version, driver, real in self._write_contents() if is_in_use else ():
            path = os.fsdecode(version.path[len(self._repository.lead) :])
            rows.setdefault(driver.name, []).append((version.blob.decode(), real.digest, path))
        table = {"format": self._repository.object_format, "filters": rows}
        self._writer.data(self._git_dir.target + FOLDER + stand_in.TABLE.encode(), json.dumps(table).encode())
        self._writer.data(self._git_dir.target + FOLDER + PROGRAM, _program())

    def _write_contents(self) -> Iterator[tuple[Version, Driver, Real]]:
        present, needed, spare = self._list_versions()
        everything = dict.fromkeys([*present, *needed, *spare])
        attributes = self.view.attributes({version.path for version in everything})
        named = ((each, attributes.get(each.path, {}).get(b"filter", b"")) for each in everything)
        versions = {each: self.view.drivers[name] for each, name in named if name in self.view.drivers}
        self.read_pointers(versions)
        if not self._git_dir.commit:
            self._take_working_files({each: versions[each] for each in present if each in versions})
        room = self._writer.room // 2  # the agent needs some too
        written: set[str] = set()
        wanted, most_runs = {*present, *needed}, None
        for version, driver in versions.items():
            if version not in wanted and most_runs is None:
                room, most_runs = min(room, _SPARE_BYTES), self._runs + _SPARE_RUNS
            if self.is_stored_plainly(version, driver):
                real = self._reals.get(version)
            elif driver.kind == stand_in.OPAQUE and most_runs is not None and (self._runs >= most_runs or room <= 0):
                continue
            elif (real := self.real(version, driver)) and real.digest not in written and real.size <= room:
                with suppress(Unavailable):
                    write_real(self._writer, archive.FILE, self._git_dir.target + FOLDER + real.digest.encode(), real)
                    written.add(real.digest)
                    room -= real.size
            if real:
                yield version, driver, real

    def _list_versions(self) -> tuple[list[Version], list[Version], list[Version]]:
        """The index's that should be in the working tree; those that everyday commands ask for; and the others."""
        git_dir, lead = self._git_dir, self._repository.lead
        present, needed, spare = list[Version](), list[Version](), list[Version]()
        git = git_dir.borrower.git if git_dir.commit else self._repository.git
        for about, path in entries_of(git, b"" if git_dir.commit else lead):
            tag, mode, blob, _ = about.split()
            if mode in _FILE_MODES:
                (present if tag == b"H" else spare if tag in b"Ss" else needed).append(Version(lead + path, blob))
        start = [git_dir.start.encode()] if git_dir.start and not git_dir.commit else []
        for commit in [*start, *git_dir.operation_commits]:
            needed += self._versions_in(commit)
        if not lead:
            newest = ("--sort=-committerdate", f"--count={_SPARE_BRANCHES}", "--format=%(objectname)")
            tips = self._repository.git.output("for-each-ref", *newest, "refs/heads", "refs/remotes").split()
            # Undoing or amending the last commit asks for its parent's files.
            for commit in dict.fromkeys([*([f"{git_dir.start}~".encode()] if git_dir.start else []), *tips]):
                spare += self._versions_in(commit)
        return present, needed, spare

    def _versions_in(self, commit: bytes) -> list[Version]:
        """Those that differ from the index's."""
        try:
            options = ("--cached", "--raw", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules")
            fields = self.view.git.output("diff-index", *options, commit.decode(), "--").split(b"\0")
        except GitFailed:  # there is no such parent, or a partial clone lacks its trees
            return []
        changes = ((about[1:].split(), path) for about, path in zip(fields[::2], fields[1::2], strict=False))
        lead = self._repository.lead
        return [Version(path, about[2]) for about, path in changes if about[0] in _FILE_MODES and path.startswith(lead)]

    def _take_working_files(self, versions: dict[Version, Driver]) -> None:
        versions = {each: driver for each, driver in versions.items() if driver.kind != stand_in.LFS}
        if not versions:
            return
        touched = set(self.view.git.records("diff-files", "--name-only", "-z", "--ignore-submodules"))
        for version, driver in versions.items():
            with suppress(OSError, GitFailed):
                real = self._working_file(version.path)
                if version.path not in touched or self._cleans_to_blob(version, driver):
                    self._reals[version] = real

    def _cleans_to_blob(self, version: Version, driver: Driver) -> bool:
        path = os.fsdecode(version.path)
        if self.view.git.output("hash-object", "--no-filters", "--", path).strip() == version.blob:
            return True
        return self._is_trusted and self.view.running(driver).output("hash-object", "--", path).strip() == version.blob

    def _working_file(self, path: bytes) -> Real:
        def opened() -> BufferedReader:
            return _open_beneath(self._repository.top, path)

        with opened() as file:
            status = os.fstat(file.fileno())
        stamp = (path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return self._measured(ascii(stamp) if self._writer.is_settled(status.st_ctime_ns) else None, opened)

    def _from_lfs(self, version: Version) -> Real | None:
        """Git LFS itself would download what it lacks, and write to the repository."""
        if not (pointer := _POINTER.fullmatch(self._pointers.get(version.blob, b""))):
            return None
        digest, size = pointer[1].decode(), int(pointer[2])
        storage = os.fsdecode(self._repository.settings.get(b"lfs.storage") or b"lfs")

        def opened() -> BufferedReader:
            with suppress(OSError):
                stored = f"objects/{digest[:2]}/{digest[2:4]}/{digest}".encode()
                return _open_beneath(self._repository.common_dir / storage, stored)
            if (working := self._working_file(version.path)).digest != digest:
                raise FileNotFoundError
            return working.open()

        return Real(digest, size, opened)

    def _from_filter(self, version: Version, driver: Driver) -> Real | None:
        output = self._git_dir.scratch / f"real-{len(self._reals)}"

        def opened() -> BufferedReader:
            if not output.exists():
                with open(draft := output.with_suffix(".draft"), "wb") as file:
                    arguments = ("--filters", f"--path={os.fsdecode(version.path)}", version.blob.decode())
                    self.view.running(driver).run("cat-file", *arguments, stdout=file)
                draft.rename(output)
            return output.open("rb")

        self._runs += 1
        try:
            return self._measured(ascii((version, driver)), opened) if self._is_trusted else None
        except GitFailed:
            return None

    def _measured(self, source: str | None, opened: Callable[[], BufferedReader]) -> Real:
        """The base remembers the digest of each `source`, which spares reading or filtering it again."""
        key = source and "real " + hashlib.sha256(self._git_dir.prefix + source.encode()).hexdigest()[:32]
        if not key or not (measure := (self._writer.known or {}).get(key)):
            with opened() as file:
                measure = [hashlib.file_digest(file, "sha256").hexdigest(), file.tell()]
        if key:
            self._writer.learned[key] = measure
        return Real(measure[0], measure[1], opened)


class Unavailable(Exception):
    """A real content could not be opened, and nothing was written."""


def write_real(writer: BaseWriter, kind: bytes, path: bytes, real: Real, *, indexed: bool = False) -> None:
    if writer.reuse(path, stamp := stamp_of_text(kind + real.digest.encode()), indexed=indexed):
        return
    try:
        file = real.open()
    except (OSError, GitFailed):
        raise Unavailable from None
    with file:
        if os.fstat(file.fileno()).st_size != real.size:
            raise Unavailable
        writer.add_file(kind, path, file, stamp, indexed=indexed)


def _open_beneath(top: Path, path: bytes) -> BufferedReader:
    """Follows no link below the top."""
    parent, _, name = path.rpartition(b"/")
    with ExitStack() as closing:
        closing.callback(os.close, root := os.open(top, os.O_RDONLY | os.O_DIRECTORY))
        closing.callback(os.close, folder := open_folder(root, parent))
        return open(open_file(folder, name)[0], "rb")


@cache
def _program() -> bytes:
    return Path(stand_in.__file__).read_bytes()
