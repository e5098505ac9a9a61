"""Writes a commit's files as the user's git would check them out. Calls block."""

import os
import subprocess
import tempfile
from contextlib import suppress
from typing import NamedTuple

from pinfold.contract.errors import NotFound
from pinfold.gitformat.ignore import Rules
from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.workspace.base import BaseWriter, stamp_of_text
from pinfold.sandbox.workspace.checkout.filtering import Filtering, Real, Unavailable, Version, write_real
from pinfold.sandbox.workspace.checkout.git_dir import GitDir
from pinfold.sandbox.workspace.checkout.view import Attributes
from pinfold.sandbox.workspace.repository import GITLINK, read_small

_KINDS = {b"120000": archive.LINK, b"100755": archive.PROGRAM}


class _File(NamedTuple):
    kind: bytes
    path: bytes  # from the repository's folder in the copy
    blob: bytes


class CommitFiles:
    """Writes the files of one commit, as git would check them out."""

    def __init__(self, git_dir: GitDir, filtering: Filtering, writer: BaseWriter) -> None:
        self._git_dir, self._filtering, self._writer = git_dir, filtering, writer
        self._repository, self._prefix = git_dir.repository, git_dir.prefix
        self.submodules: dict[bytes, str] = {}
        self.notes: list[str] = []
        self.sparse: list[bytes] = []  # left out by the user's sparse checkout
        self.lacking: list[bytes] = []  # left out, since their filter cannot give the real content
        self.uses_filters = False

    def write(self) -> None:
        lead, view = self._repository.lead, self._filtering.view
        files = self._list()
        has_rules = any(self._git_dir.outer_attributes) or any(b".gitattributes" in f.path for f in files)
        attributes = view.attributes(lead + file.path for file in files) if has_rules or lead else {}
        ruled = (file for file in files if file.kind != archive.LINK and lead + file.path in attributes)
        named = {file: attributes[lead + file.path].get(b"filter", b"") for file in ruled}
        drivers = {file: view.drivers[name] for file, name in named.items() if name in view.drivers}
        self._filtering.read_pointers({Version(lead + file.path, file.blob): each for file, each in drivers.items()})
        self.uses_filters = bool(drivers)
        stored, converted, usual = [], {}, self._conversion({})
        for file in files:
            if driver := drivers.get(file):
                version = Version(lead + file.path, file.blob)
                if not self._filtering.is_stored_plainly(version, driver):
                    self._write_filtered(file, self._filtering.real(version, driver))
                    continue
            if file in named:
                conversion = self._conversion(attributes[lead + file.path])
            else:
                conversion = b"" if file.kind == archive.LINK else usual
            stamp = stamp_of_text(file.kind + file.blob + conversion)
            if self._writer.reuse(self._prefix + file.path, stamp, indexed=True):
                continue
            if conversion:
                converted[file] = stamp
            else:
                stored.append((file, stamp))
        self._write_stored(stored)
        made = view.check_out([lead + file.path for file in converted])
        for (file, stamp), source in zip(converted.items(), made, strict=True):
            with open(source, "rb") as content:
                self._writer.add_file(file.kind, self._prefix + file.path, content, stamp, indexed=True)
        self._git_dir.borrower.skip_in_worktree([*self.sparse, *self.lacking])

    def _list(self) -> list[_File]:
        repository, files = self._repository, []
        is_sparse = repository.is_set(b"core.sparsecheckout") and (repository.git_dir / "info/sparse-checkout").exists()
        wanted = Rules(read_small(repository.git_dir / "info/sparse-checkout")) if is_sparse else None
        for entry in repository.git.records(
            "ls-tree", "-r", "-z", f"{self._git_dir.commit}:{os.fsdecode(repository.lead)}"
        ):
            about, _, path = entry.partition(b"\t")
            mode, _, object_id = about.split()
            kind = _KINDS.get(mode, archive.FILE)
            if fault := archive.path_fault(self._prefix + path, is_link=kind == archive.LINK):
                self.notes.append(archive.describe(self._prefix + path, fault))
            elif wanted and not is_named(wanted, repository.lead + path, is_folder=mode == GITLINK):
                self.sparse.append(path)
            elif mode == GITLINK:
                self.submodules[path] = object_id.decode()
            else:
                files.append(_File(kind, path, object_id))
        return files

    def _conversion(self, attributes: Attributes) -> bytes:
        """All that decides how git converts the file; empty if it surely does not."""
        autocrlf, eol = self._repository.is_set(b"core.autocrlf"), self._repository.settings.get(b"core.eol", b"")
        ends_lines = attributes.get(b"text") != b"unset" and (
            autocrlf or b"crlf" in (eol.lower(), attributes.get(b"eol"))
        )
        if ends_lines or attributes.get(b"ident") == b"set" or b"working-tree-encoding" in attributes:
            return ascii((sorted(attributes.items()), self._repository.settings.get(b"core.autocrlf"), eol)).encode()
        return b""

    def _write_filtered(self, file: _File, real: Real | None) -> None:
        with suppress(Unavailable):
            if real:
                write_real(self._writer, file.kind, self._prefix + file.path, real, indexed=True)
                return
        self.lacking.append(file.path)

    def _write_stored(self, files: list[tuple[_File, bytes]]) -> None:
        with tempfile.TemporaryFile() as wanted:
            wanted.writelines(file.blob + b"\n" for file, _ in files)
            wanted.seek(0)
            with self._git_dir.borrower.git.running("cat-file", "--batch", stdin=wanted, stdout=subprocess.PIPE) as git:
                assert git.stdout
                for file, stamp in files:
                    path, answer = self._prefix + file.path, git.stdout.readline().split()
                    if len(answer) != 3:
                        raise NotFound(
                            f"{self._repository.top} lacks {os.fsdecode(path)!r} at that ref; fetch it in full"
                        )
                    size = int(answer[2])
                    self._writer.add(file.kind, path, size, archive.read_chunks(git.stdout, size), stamp, indexed=True)
                    git.stdout.read(1)


def is_named(rules: Rules, path: bytes, *, is_folder: bool) -> bool:
    """By the rule for the path itself, or else for the nearest folder above it."""
    verdicts = (rules.verdict(each, is_folder or each != path) for each in (path, *archive.parents(path)))
    return next((verdict for verdict in verdicts if verdict is not None), False)
