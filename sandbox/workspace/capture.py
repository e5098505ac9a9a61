"""Reads the user's folder, which is never written, into a workspace's starting files."""

import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from anyio.to_thread import run_sync

from pinfold.contract.errors import InvalidParams, NotFound
from pinfold.contract.settings import WorkspaceSettings
from pinfold.sandbox.guest import archive
from pinfold.sandbox.guest.ignore import Rules
from pinfold.sandbox.guest.tree import MAX_NOTES
from pinfold.sandbox.guest.tree_walk import Folder, Scope, Walk
from pinfold.sandbox.workspace.base import BaseWriter, Unreadable
from pinfold.sandbox.workspace.lending import Lending
from pinfold.sandbox.workspace.repository import GITLINK, Repository, blaming
from pinfold.sandbox.workspace.shelf import INDEX, SCOPE, UNTRACKED, Index, Shelf, State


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


def capture_folder(source: Source, writer: BaseWriter, shelf: Shelf) -> State:
    """Blocks. Puts the index and the scope on the shelf, and returns the state to commit."""
    root = check_folder(source.cwd)
    with blaming(root):
        repository = Repository.around(root)
        capture = _Capture(root, source, writer, shelf.folder)
        capture.exclude([*source.exclude, shelf.folder])
        commit = _find_commit(root, repository, source.settings)
        capture.run(repository, commit)
        git_start = _describe_start(repository, commit, capture.scope) if repository else None
    writer.finish()
    (shelf.folder / INDEX).write_bytes(Index.encode(writer.indexed))
    (shelf.folder / SCOPE).write_bytes(archive.OPENING + capture.scope.encode())
    notes = [f"in the starting files, {note}" for note in capture.notes[:MAX_NOTES]]
    if len(capture.notes) > MAX_NOTES:
        notes.append(f"{len(capture.notes) - MAX_NOTES} more starting files were left out")
    state = State(has_base=True, object_format=repository.object_format if repository else "sha1", notes=notes)
    if git_start:
        state.git_start = git_start
        (shelf.folder / UNTRACKED).write_bytes(
            b"" if commit else b"".join(path + b"\0" for path in capture.untracked())
        )
    if capture.lending:
        state.lent, state.mounted = capture.lending.copied, capture.lending.mounted
    return state


def _describe_start(repository: Repository, commit: str | None, scope: Scope) -> dict[str, str | None]:
    branch = None if commit else repository.git.optional("symbolic-ref", "--quiet", "HEAD")
    first, _, name = scope.refs.get(b"", b"").partition(b"\n")[0].partition(b" ")
    return {
        "commit": commit or repository.commit_of("HEAD"),
        "branch": branch.removeprefix(b"refs/heads/").decode(errors="replace") if branch else None,
        "subfolder": repository.lead.decode(errors="replace"),
        "base": first.decode() if name == b"HEAD" else None,
    }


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
    def __init__(self, root: Path, source: Source, writer: BaseWriter, scratch: Path) -> None:
        settings = source.settings
        self._root, self._writer, self._scratch = root, writer, scratch
        self._direct = settings.mode == "direct"
        self._include = Rules(os.fsencode("\n".join(settings.include))) if settings.include else None
        self._excluded: set[bytes] = set()
        self._repositories: dict[bytes, Repository] = {}
        self._on_disk = Scope()  # what counts in the user's folder
        self.scope = Scope()  # what will count in the sandbox
        self.notes: list[str] = []
        self.lending = Lending(root, self.scope, self._excluded) if source.lends and not self._direct else None

    def exclude(self, paths: Sequence[Path]) -> None:
        for path in map(Path.resolve, paths):
            if path == self._root:
                raise InvalidParams(f"cwd {str(path)!r} is Pinfold's own state folder; choose another")
            if path.is_relative_to(self._root):
                self._excluded.add(os.fsencode(path.relative_to(self._root)))
        self._on_disk.hidden |= self._excluded
        self.scope.hidden |= self._excluded

    def run(self, repository: Repository | None, commit: str | None) -> None:
        if repository:
            self._adopt(b"", repository)
        if repository and commit:
            self._write_commit(b"", repository, commit)
            self._list_base()
        if not commit or self._include or self.lending:
            self._walk(with_files=not commit)
        if not commit:
            self._list_base()
            self.scope.outer_rules = self._on_disk.outer_rules
            for prefix, each in self._repositories.items():
                if not self._direct:
                    self.scope.refs[prefix] = each.write_git_dir(self._writer, prefix, None, self._scratch)
        if self.lending:
            self.lending.write(self._writer)

    def untracked(self) -> list[bytes]:
        return [path for path in self._writer.indexed if not self._on_disk.has_file(path)]

    def _list_base(self) -> None:
        for path in self._writer.indexed:
            self.scope.add(path)

    def _adopt(self, prefix: bytes, repository: Repository) -> None:
        self._repositories[prefix] = repository
        self._on_disk.outer_rules[prefix] = repository.outer_rules
        # A `.git` file can name a folder among the files, whose configuration would then be copied as it is.
        git_dirs = {repository.git_dir, repository.common_dir}
        self.exclude([path for path in git_dirs if path.name != ".git" and self._root in path.parents])
        excluded = tuple(path + b"/" for path in self._excluded)
        for name, mode in repository.tracked.items():
            path = prefix + name
            if (path + b"/").startswith(excluded):
                continue
            if mode != GITLINK:
                self._on_disk.add(path)
                continue
            self._on_disk.add(path + b"/.git")  # a submodule is entered even where a rule ignores it
            self._meet_repository(path + b"/")

    def _nested(self, prefix: bytes) -> Repository | None:
        folder = self._root / os.fsdecode(prefix)
        found = Repository.at(folder) if folder.resolve() == folder else None
        # A `.git` file can name any repository on this machine, and copying would hand that to the agent.
        homes = [self._root, *(known.common_dir for known in self._repositories.values())]
        if found and not any(found.common_dir.is_relative_to(home) for home in homes):
            self.notes.append(archive.describe(prefix + b".git", "it points to a repository outside the folder"))
            return None
        return found

    def _meet_repository(self, prefix: bytes) -> None:
        if prefix and prefix not in self._repositories and (found := self._nested(prefix)):
            self._adopt(prefix, found)

    def _write_commit(self, prefix: bytes, repository: Repository, commit: str) -> None:
        submodules, notes = repository.write_commit(self._writer, prefix, commit)
        self.notes += notes
        self.scope.outer_rules[prefix] = repository.outer_rules
        self.scope.refs[prefix] = repository.write_git_dir(self._writer, prefix, commit, self._scratch)
        for name, pinned in submodules.items():
            self._writer.folder(prefix + name)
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
                    if folder.prefix:
                        self._writer.folder(folder.prefix[:-1])
                    for name, status in folder.files.items():
                        self._copy(folder, folder.prefix + name, status, indexed=True)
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
        verdicts = (self._include.verdict(each, is_folder or each != path) for each in (path, *folders))
        return next((verdict for verdict in verdicts if verdict is not None), False)

    def _copy(self, folder: Folder, path: bytes, status: os.stat_result, *, indexed: bool) -> None:
        try:
            self._writer.copy(folder.fd, path[len(folder.prefix) :], path, status, indexed=indexed)
        except Unreadable as error:
            if not error.is_gone:
                self.notes.append(archive.describe(path, str(error)))
                self.scope.hidden.add(path)
