"""Gives a repository's copy a `.git` that stands alone and holds no secret. Calls block."""

import hashlib
import os
from contextlib import ExitStack, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.guest.snapshots.index_stamps import voucher
from pinfold.sandbox.guest.snapshots.walk import open_file
from pinfold.sandbox.workspace.base import BaseWriter, stamp_of_text
from pinfold.sandbox.workspace.catalog import UNTRUSTED
from pinfold.sandbox.workspace.checkout import settings
from pinfold.sandbox.workspace.checkout.borrower import Borrower
from pinfold.sandbox.workspace.checkout.drivers import drivers_of, stand_in_config, switched_off
from pinfold.sandbox.workspace.checkout.objects import Objects, Reach
from pinfold.sandbox.workspace.checkout.operation import Operation, read_operation
from pinfold.sandbox.workspace.git import GitFailed
from pinfold.sandbox.workspace.repository import Repository, read_small

# Tools keep under these names what the user has put aside or rewritten.
_PRIVATE_REFS = (
    *(b"refs/stash/", b"refs/original/", b"refs/prefetch/", b"refs/pinfold/", b"refs/wip/"),
    *(b"refs/jj/", b"refs/branchless/", b"refs/gitbutler/", b"refs/keep-around/"),
)
_LOOSE_REFS = (b"refs/rewritten/", b"refs/bisect/", b"refs/worktree/")  # a worktree's own, which git never packs
_CHECKSUM_BYTES = 32
_EMPTY_BLOBS = {hashlib.new(name, b"blob 0\0").hexdigest().encode() for name in ("sha1", "sha256")}


class Ref(NamedTuple):
    object_id: bytes
    kind: bytes
    name: bytes
    points_to: bytes = b""


class GitDir:
    """With a commit, HEAD is detached there; else HEAD, the index and a stopped operation are the user's.

    A subfolder gets one commit of itself alone, so that `git diff` works and the rest of the history stays out.
    `prepare` leaves the writer alone, and so can run beside the walk.
    """

    def __init__(
        self, repository: Repository, prefix: bytes, commit: str | None, scratch: Path, closing: ExitStack
    ) -> None:
        self.repository, self.prefix, self.commit = repository, prefix, commit
        self.target = prefix + b".git/"
        self._closing = closing
        self._users_index = None if commit else self._open("index")
        self._index = None if repository.lead else self._users_index  # if the copy gets that one
        self._assumed: list[bytes] = []  # a subfolder's files that the user's git does not look at
        self.scratch = scratch
        self.borrower = Borrower(repository, scratch, self._index)
        self.operation = Operation()
        self.refs: list[Ref] = []
        self.start: str | None = None  # the user's commit
        self.head: str | None = None  # what that is in the copy
        self.branch: bytes | None = None  # the user's

    def prepare(self, known: dict[str, Any] | None) -> None:
        repository = self.repository
        self.start = self.head = self.commit or repository.head()
        if not self.commit:
            self.branch = repository.branch()
            self.operation = read_operation(repository)
        if repository.lead:
            self._prepare_subfolder()
        else:
            self.refs = self._read_refs()
            if self.commit:
                self.borrower.git.output("read-tree", self.commit)
            elif not self.head and not self.branch:
                raise GitFailed("HEAD names no commit")
        commits = {each.decode() for each in self.operation_commits} | ({self.head} if self.head else set())
        commits.update(ref.object_id.decode() for ref in self.refs if ref.kind == b"commit")
        others = frozenset(ref.object_id.decode() for ref in self.refs if ref.kind != b"commit")
        if not self._index and (self.borrower.folder / "index").exists():
            index_stamp = stamp_of_text((self.borrower.folder / "index").read_bytes())
        else:
            index_stamp = _stamp(self._index) if self._index else b""
        self._objects = Objects(self.borrower, Reach(self.head, frozenset(commits), others, index_stamp), known)

    @cached_property
    def outer_attributes(self) -> tuple[bytes, bytes]:
        return settings.attributes(self.repository, self.commit)

    @property
    def operation_commits(self) -> list[bytes]:
        return [] if self.repository.lead else self.operation.commits

    def scope_refs(self) -> bytes:
        tips = [(self.head.encode(), b"HEAD")] if self.head else []
        tips += [(ref.object_id, ref.name) for ref in self.refs]
        tips += [(each, b"in-progress/%d" % number) for number, each in enumerate(self.operation_commits)]
        return b"".join(b"%s %s\n" % tip for tip in tips)

    def write(self, writer: BaseWriter) -> dict[str, Any]:
        """Returns what a later `prepare` should know, if this is the base."""
        repository, target = self.repository, self.target
        for name in (b"objects/info", b"objects/pack", b"refs/heads", b"refs/tags"):
            writer.folder(target + name)
        weaker, stronger = self.outer_attributes
        optional = {settings.OUTER_ATTRIBUTES: weaker, b"info/attributes": stronger}
        files = {
            b"config": settings.harmless_config(repository) + stand_in_config(repository),
            b"info/exclude": settings.excludes(repository),
            **self._ref_files(),
        }
        if not repository.lead:
            files |= self.operation.files
            optional[b"shallow"] = repository.shallow
            optional[b"info/sparse-checkout"] = read_small(repository.git_dir / "info/sparse-checkout")
        for name, content in (files | {name: content for name, content in optional.items() if content}).items():
            writer.data(target + name, content)
        self._write_index(writer)
        return self._objects.write(writer, target)

    def _read_refs(self) -> list[Ref]:
        listing = self.repository.git.output(
            "for-each-ref", "--format=%(objectname) %(objecttype) %(refname) %(symref)"
        )
        refs = (Ref(*line.split(b" ")) for line in listing.splitlines())
        return [ref for ref in refs if not (ref.name + b"/").startswith(_PRIVATE_REFS)]

    def _ref_files(self) -> dict[bytes, bytes]:
        branch = b"refs/heads/main" if self.repository.lead else self.branch
        files = {b"HEAD": b"ref: %s\n" % branch if branch else f"{self.head}\n".encode()}
        packed = []
        for ref in self.refs:
            if ref.points_to:
                files[ref.name] = b"ref: %s\n" % ref.points_to
            elif ref.name.startswith(_LOOSE_REFS):
                files[ref.name] = ref.object_id + b"\n"
            else:
                packed.append(b"%s %s\n" % (ref.object_id, ref.name))
        return {**files, b"packed-refs": b"".join(packed)}

    def _prepare_subfolder(self) -> None:
        repository, git = self.repository, self.borrower.git
        self.head = None
        if tree := self.start and repository.tree_at(self.start):
            text = f"tree {tree}\nauthor Pinfold <> 0 +0000\ncommitter Pinfold <> 0 +0000\n\nStart\n"
            made = git.output("hash-object", "-w", "-t", "commit", "--stdin", stdin=text.encode()).strip()
            self.head, self.refs = made.decode(), [Ref(made, b"commit", b"refs/heads/main")]
        if tree and self.commit:
            git.output("read-tree", tree)
            return
        entries = list(repository.entries())
        announced = repository.announced() if any(about.split()[2] in _EMPTY_BLOBS for about, _ in entries) else set()
        staged = b"".join(b"%s\t%s\0" % (about[2:], path) for about, path in entries if path not in announced)
        git.output("update-index", "-z", "--index-info", stdin=staged)
        self.borrower.skip_in_worktree([path for about, path in entries if about[:1] in b"Ss"])
        self._assumed = [path for about, path in entries if about[:1].islower()]
        folder = repository.top / os.fsdecode(repository.lead)
        if announced:
            adding = ("add", "--force", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul")
            git.using(GIT_WORK_TREE=str(folder), GIT_LITERAL_PATHSPECS="1").output(*adding, stdin=b"\0".join(announced))

    def _write_index(self, writer: BaseWriter) -> None:
        """Comes after the files, since it vouches for them."""
        own, path = self.borrower.folder / "index", self.target + b"index"
        if not self._index and not own.exists():
            return
        stamp = b"" if self._index else own.read_bytes()
        if self._users_index:
            stamp += _stamp(self._users_index)
        # A file that is as fresh as the index is copied again next time, and needs another voucher then.
        is_settled = not self._users_index or writer.is_settled(os.fstat(self._users_index.fileno()).st_ctime_ns)
        if writer.reuse(path, stamp := stamp_of_text(stamp) if is_settled else UNTRUSTED):
            return
        is_split = self._index is not None and any(self.repository.git_dir.glob("sharedindex.*"))
        if is_split:  # its entries are in a file that is named after its content, and so cannot be stamped
            self.borrower.join_index()
        with nullcontext(self._index) if self._index and not is_split else open(own, "rb") as file:
            writer.add_file(archive.FILE, path, file, stamp)
        if (doubted := self._doubted()) is not None:
            writer.add_section(voucher(self.prefix, self.repository.object_format, doubted))

    def _doubted(self) -> list[bytes] | None:
        """The tracked files that may differ from the index. None if the user's git has replaced that meanwhile."""
        if not self._users_index:
            return []
        repository, lead = self.repository, self.repository.lead
        git = repository.git.using(switched_off(list(drivers_of(repository).values())), GIT_LITERAL_PATHSPECS="1")
        listing = ("diff-files", "-z", "--name-only", "--ignore-submodules", "--", os.fsdecode(lead) or ".")
        doubted = [*self._assumed, *(path[len(lead) :] for path in git.records(*listing))]
        now = self._open("index")
        return doubted if now and _stamp(now) == _stamp(self._users_index) else None

    def _open(self, name: str) -> BinaryIO | None:
        """Git replaces an index to change it, so the open file stays the one whose objects are packed."""
        path = self.repository.git_dir / name
        try:
            return self._closing.enter_context(open(open_file(None, bytes(path))[0], "rb"))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise GitFailed(f"cannot read {path}: {error.strerror}") from None


def _stamp(index: BinaryIO) -> bytes:
    status = os.fstat(index.fileno())
    checksum = os.pread(index.fileno(), _CHECKSUM_BYTES, max(status.st_size - _CHECKSUM_BYTES, 0))
    return stamp_of_text(b"%d %d %d %s" % (status.st_ino, status.st_size, status.st_mtime_ns, checksum))
