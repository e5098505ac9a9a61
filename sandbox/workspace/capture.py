"""Reads the user's folder, which is never written, into a workspace's starting files."""

import os
import stat
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from anyio.to_thread import run_sync

from pinfold.common.credentials import has_telling_name
from pinfold.contract.errors import InvalidParams, NotFound, Problem
from pinfold.contract.settings import WorkspaceSettings
from pinfold.gitformat.ignore import Rules
from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.guest.snapshots.tree import MAX_NOTES
from pinfold.sandbox.guest.snapshots.walk import Folder, Scope, Walk
from pinfold.sandbox.workspace.base import BaseWriter, Unreadable
from pinfold.sandbox.workspace.checkout import credentials
from pinfold.sandbox.workspace.checkout.commit_files import is_named
from pinfold.sandbox.workspace.checkout.git_dir import GitDir
from pinfold.sandbox.workspace.checkout.operation import read_operation
from pinfold.sandbox.workspace.checkout.whole import Checkout
from pinfold.sandbox.workspace.git import Background
from pinfold.sandbox.workspace.lending import Lending
from pinfold.sandbox.workspace.path_table import NOTHING, PathTable, scope_over, split
from pinfold.sandbox.workspace.repository import GITLINK, Repository, blaming, read_small
from pinfold.sandbox.workspace.snapshot_store import INDEX, SCOPE, UNTRACKED, Index, SnapshotStore, State


async def check_source(cwd: Path, settings: WorkspaceSettings) -> None:
    """The refusals that are quick to find."""

    def check() -> None:
        root = check_folder(cwd)
        if settings.ref is not None:
            with blaming(root):
                _find_commit(root, Repository.around(root), settings)

    await run_sync(check)


@dataclass(frozen=True)
class Source:
    """What to capture."""

    cwd: Path
    settings: WorkspaceSettings
    exclude: Sequence[Path] = ()
    lends: bool = False  # the project's ignored dependencies and build output too


def capture_folder(source: Source, writer: BaseWriter, snapshots: SnapshotStore) -> State:
    """Blocks. Puts the index and the scope in the snapshot store, and returns the state to commit."""
    root = check_folder(source.cwd)
    with blaming(root), ExitStack() as resources:
        repository = Repository.around(root)
        capture = _Capture(root, source, writer, snapshots.folder, resources)
        capture.exclude([*source.exclude, snapshots.folder])
        commit = _find_commit(root, repository, source.settings)
        capture.run(repository, commit)
        git_start = capture.describe_start() if repository else None
    writer.finish()
    Index.write(snapshots.folder / INDEX, writer.indexed)
    (snapshots.folder / SCOPE).write_bytes(archive.OPENING + capture.scope.encode())
    notes = [f"in the starting files, {note}" for note in capture.notes[:MAX_NOTES]]
    if len(capture.notes) > MAX_NOTES:
        notes.append(f"{len(capture.notes) - MAX_NOTES} more starting files were left out")
    state = State(has_base=True, object_format=repository.object_format if repository else "sha1", notes=notes)
    for error_type, warning in capture.warnings().items():
        state.warnings[error_type] = str(warning)
        if isinstance(warning, Problem):
            state.problems[error_type] = asdict(warning)
    if git_start:
        state.git_start = git_start
        (snapshots.folder / UNTRACKED).write_bytes(
            b"" if commit else b"".join(path + b"\0" for path in capture.untracked)
        )
    if capture.lending:
        state.lent, state.mounted = capture.lending.copied, capture.lending.mounted
    return state


def check_folder(cwd: Path) -> Path:
    if not cwd.is_absolute():
        raise InvalidParams(f"cwd {str(cwd)!r} is relative; give an absolute path")
    try:
        os.close(os.open(cwd, os.O_RDONLY | os.O_DIRECTORY))
    except FileNotFoundError:
        raise NotFound(f"the folder {str(cwd)!r} does not exist on the daemon's machine; check cwd") from None
    except OSError as error:
        raise InvalidParams(f"cwd {str(cwd)!r} must be a folder that the daemon can read: {error.strerror}") from None
    return cwd.resolve()


def _find_commit(root: Path, repository: Repository | None, settings: WorkspaceSettings) -> str | None:
    if settings.ref is None:
        return None
    if settings.mode == "direct":
        raise InvalidParams("workspace.ref needs a copy, since direct mode works on the folder as it is; drop one")
    if repository is None:
        raise InvalidParams(f"workspace.ref needs a git repository, and {str(root)!r} is not in one; leave it out")
    return repository.require(settings.ref)


class _Capture:
    """One pass over the user's folder: the repositories found so far, and what counts in it."""

    def __init__(self, root: Path, source: Source, writer: BaseWriter, scratch: Path, resources: ExitStack) -> None:
        settings = source.settings
        self._root, self._writer = root, writer
        self._scratch = resources.enter_context(tempfile.TemporaryDirectory(dir=scratch))
        self._open_files = resources.enter_context(ExitStack())
        self._background = resources.enter_context(closing(Background()))  # ends before what its threads use
        self._direct = settings.mode == "direct"
        self._include = Rules(os.fsencode("\n".join(settings.include))) if settings.include else None
        self._excluded: set[bytes] = set()
        self._repositories: dict[bytes, Repository] = {}
        self._checkouts: dict[bytes, Checkout] = {}
        self._submodules: set[bytes] = set()  # the prefixes of the user's own, however deep
        self._skipped: list[bytes] = []  # tracked paths that git does not expect in the working tree
        self._credentials: list[bytes] = []
        self._lacking: list[bytes] = []
        self._mentions_filter = False
        self._has_commit = settings.ref is not None
        self.untracked: list[bytes] = []
        self._tracked: PathTable[tuple[()]] = PathTable(NOTHING)
        self._on_disk = Scope()  # what counts in the user's folder
        scope_over(self._tracked, self._on_disk)
        self.scope = Scope()  # what will count in the sandbox
        self.notes: list[str] = []
        self.lending: Lending | None = None
        if source.lends and not self._direct:
            self.lending = Lending(root, self.scope, self._excluded, with_output=source.settings.ref is None)

    def exclude(self, paths: Sequence[Path]) -> None:
        for path in map(Path.resolve, paths):
            if path == self._root:
                raise InvalidParams(f"cwd {str(path)!r} is Pinfold's own state folder; choose another")
            if path.is_relative_to(self._root):
                self._excluded.add(os.fsencode(path.relative_to(self._root)))
        self._on_disk.hidden |= self._excluded
        self.scope.hidden |= self._excluded

    def run(self, repository: Repository | None, commit: str | None) -> None:
        if repository and commit:
            self._repositories[b""] = repository
            self._write_commit(b"", repository, commit)
            scope_over(self._writer.indexed, self.scope)
        if not commit or self._include or self.lending:
            if repository:
                self._adopt(b"", repository)
            self._walk(with_files=not commit)
        if not commit:
            scope_over(self._writer.indexed, self.scope)
            self.scope.outer_rules = self._on_disk.outer_rules
            self.scope.sparse = {path for path in self._skipped if not self.scope.has_file(path)}
            for prefix, checkout in self._checkouts.items():
                self.scope.refs[prefix] = checkout.write_git_dir(mentions_filter=self._mentions_filter)
        if self.lending:
            self.lending.write(self._writer)

    def describe_start(self) -> dict[str, str | None]:
        repository = self._repositories[b""]
        if checkout := self._checkouts.get(b""):
            git_dir = checkout.git_dir
            commit, branch, base, operation = git_dir.start, git_dir.branch, git_dir.head, git_dir.operation
        else:
            commit, branch, base, operation = repository.head(), repository.branch(), None, read_operation(repository)
        return {
            "commit": commit,
            "branch": branch.removeprefix(b"refs/heads/").decode(errors="replace") if branch else None,
            "subfolder": repository.lead.decode(errors="replace"),
            "in_progress": operation.name,
            "base": base,
        }

    def warnings(self) -> dict[str, str | Problem]:
        found: dict[str, str | Problem] = {}
        if self._credentials:
            found["credentials_found"] = credentials.describe(self._credentials, is_direct=self._direct)
        if self._lacking:
            found["content_unavailable"] = (
                f"{credentials.list_names(self._lacking)} stayed out of the sandbox, since git's filter cannot give "
                "the content at that ref on this machine\nrun `git lfs fetch` for the ref, or unlock the repository"
            )
        return found

    def _begin_checkout(self, prefix: bytes, repository: Repository, commit: str | None) -> Checkout:
        scratch = Path(tempfile.mkdtemp(dir=self._scratch))
        git_dir = GitDir(repository, prefix, commit, scratch, self._open_files)
        is_users = not prefix or prefix in self._submodules
        self._checkouts[prefix] = Checkout(git_dir, self._writer, self._background, is_users=is_users)
        return self._checkouts[prefix]

    def _note_submodule(self, parent: bytes, prefix: bytes) -> None:
        if not parent or parent in self._submodules:
            self._submodules.add(prefix)

    def _adopt(self, prefix: bytes, repository: Repository) -> None:
        self._repositories[prefix] = repository
        self._on_disk.outer_rules[prefix] = repository.outer_rules
        if not self._direct and not self._has_commit:
            self._begin_checkout(prefix, repository, None)
        # A `.git` file can name a folder among the files, whose configuration would then be copied as it is.
        git_dirs = {repository.git_dir, repository.common_dir}
        self.exclude([path for path in git_dirs if path.name != ".git" and self._root in path.parents])
        excluded = tuple(path + b"/" for path in self._excluded)
        submodules: list[bytes] = []
        entries = ((about, *split(prefix + path)) for about, path in repository.entries())
        for folder, run in groupby(entries, itemgetter(1)):
            names: dict[bytes, tuple[()]] = {}
            for about, _, name in run:
                if excluded and (folder + name + b"/").startswith(excluded):
                    continue
                if about[2:8] == GITLINK:
                    submodules.append(folder + name + b"/")
                    continue
                names[name] = ()
                if about[0] in b"Ss":
                    self._skipped.append(folder + name)
            self._track(folder, names)
        for inner in submodules:
            self._track(inner, {b".git": ()})  # a submodule is entered even where a rule ignores it
            self._note_submodule(prefix, inner)
            self._meet_repository(inner)

    def _track(self, prefix: bytes, names: dict[bytes, tuple[()]]) -> None:
        if names:
            self._tracked.put_all(prefix, names)
            self._on_disk.folders.update(archive.parents(prefix))

    def _nested(self, prefix: bytes) -> Repository | None:
        folder = self._root / os.fsdecode(prefix)
        found = Repository.at(folder) if folder.resolve() == folder else None
        # A `.git` file can name any repository on this machine, and copying would hand that to the agent.
        known = [*self._repositories.values(), *(each.git_dir.repository for each in self._checkouts.values())]
        homes = [self._root, *(each.common_dir for each in known)]
        if found and not any(found.common_dir.is_relative_to(home) for home in homes):
            self.notes.append(archive.describe(prefix + b".git", "it points to a repository outside the folder"))
            return None
        return found

    def _meet_repository(self, prefix: bytes) -> None:
        if prefix and prefix not in self._repositories and (found := self._nested(prefix)):
            if prefix not in self._submodules:
                found.forget_own_paths()
            self._adopt(prefix, found)

    def _write_commit(self, prefix: bytes, repository: Repository, commit: str) -> None:
        checkout = self._begin_checkout(prefix, repository, commit)
        files = checkout.write_commit()
        self.notes += files.notes
        self._lacking += [prefix + path for path in files.lacking]
        self.scope.sparse.update(prefix + path for path in (*files.sparse, *files.lacking))
        self.scope.outer_rules[prefix] = repository.outer_rules
        self.scope.refs[prefix] = checkout.write_git_dir(mentions_filter=files.uses_filters)
        for name, pinned in files.submodules.items():
            self._writer.folder(prefix + name)
            self._note_submodule(prefix, prefix + name + b"/")
            submodule = self._nested(prefix + name + b"/")
            if submodule and submodule.commit_of(pinned):
                self._write_commit(prefix + name + b"/", submodule, pinned)
            else:
                self.notes.append(archive.describe(prefix + name, "the submodule's commit is not on this machine"))

    def _walk(self, *, with_files: bool) -> None:
        walk = Walk(self._on_disk, on_repository=self._meet_repository)
        root = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for folder in walk.folders(root):
                if with_files:
                    self._copy_files(folder)
                for name, status in folder.ignored.items():
                    path = folder.prefix + name
                    if self._direct:  # the agent sees it, and no change to the rules should make it look new
                        self.scope.hidden.add(path)
                    if self._include and path not in self._excluded:
                        self._bring(folder, path, status)
                    if self.lending and path not in self._excluded:
                        self.lending.consider(folder, name, status)
        finally:
            os.close(root)
        self.notes += walk.notes
        self.scope.hidden |= walk.unseen

    def _copy_files(self, folder: Folder) -> None:
        prefix, tracked = folder.prefix, self._on_disk.files.get(folder.prefix, ())
        if prefix:
            self._writer.folder(prefix[:-1])
        if b".gitattributes" in folder.files and not self._mentions_filter:
            self._mentions_filter = b"filter=" in read_small(self._root / os.fsdecode(prefix + b".gitattributes"))
        files = dict(folder.files)
        for name in sorted(files.keys() - tracked):
            if self._looks_secret(folder, name, files[name]) and self._withhold(folder, prefix + name, files[name]):
                del files[name]
            elif self._repositories:
                self.untracked.append(prefix + name)
        for name in self._writer.reuse_all(prefix, files):
            self._copy(folder, prefix + name, files[name], indexed=True)

    def _looks_secret(self, folder: Folder, name: bytes, status: os.stat_result) -> bool:
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            return False
        if has_telling_name(name):
            return True
        # Without git, a file is in the base only if it passed this test then.
        is_cleared = not self._repositories and not self._direct and not self._include
        if is_cleared and self._writer.has_copy(folder.prefix + name, status):
            return False
        return credentials.has_telling_content(folder.fd, folder.prefix + name, status.st_size)

    def _withhold(self, folder: Folder, path: bytes, status: os.stat_result) -> bool:
        """Whether the file stays out of the patch. In direct mode the agent has it anyway, and its edits must show."""
        is_asked_for = self._include and self._is_included(path, is_folder=False)
        if not is_asked_for:
            self._credentials.append(path)
        if self._direct:
            return False
        self.scope.hidden.add(path)
        if is_asked_for:
            self._copy(folder, path, status, indexed=False)
        return True

    def _bring(self, folder: Folder, path: bytes, status: os.stat_result) -> None:
        """Copy what `include` names, at or under an ignored path."""
        if not stat.S_ISDIR(status.st_mode):
            if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK):
                self._bring_file(folder, path, status, path)
            return
        scope = Scope()
        scope.hidden = self._excluded
        walk = Walk(scope, gitignore=False)
        for inner in walk.folders(folder.fd, path[len(folder.prefix) :], path + b"/"):
            if inner.prefix and self._is_included(inner.prefix[:-1], is_folder=True):
                self._writer.folder(inner.prefix[:-1])
            for name, file_status in inner.files.items():
                self._bring_file(inner, inner.prefix + name, file_status, path)
        if any(self._is_included(unseen, is_folder=True) for unseen in walk.unseen):
            self.notes += walk.notes

    def _bring_file(self, folder: Folder, path: bytes, status: os.stat_result, ignored: bytes) -> None:
        if self._is_included(path, is_folder=False):
            self._copy(folder, path, status, indexed=False)
            self.scope.hidden.add(ignored)

    def _is_included(self, path: bytes, *, is_folder: bool) -> bool:
        assert self._include
        folders = list(archive.parents(path))
        if path in self.scope.folders or any(map(self.scope.has_file, [path, *folders])):
            return False  # the ref has something there
        return is_named(self._include, path, is_folder=is_folder)

    def _copy(self, folder: Folder, path: bytes, status: os.stat_result, *, indexed: bool) -> None:
        try:
            self._writer.copy(folder.fd, path[len(folder.prefix) :], path, status, indexed=indexed)
        except Unreadable as error:
            if not error.is_gone:
                self.notes.append(archive.describe(path, str(error)))
                self.scope.hidden.add(path)
