"""Reads a user's repository. Calls block."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from pinfold.contract.errors import InvalidParams, NotFound
from pinfold.gitformat.ignore import MAX_RULES_BYTES, Layer, Rules, is_ignored
from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.workspace.git import Git, GitFailed

GITLINK = b"160000"

_PATH_KEYS = (b"core.excludesfile", b"core.attributesfile", b"lfs.storage")
_FALSE = (b"false", b"no", b"off", b"0", b"", b"input")


class Repository:
    """Seen from a folder of its working tree, which `lead` names from the top: empty, or with a final slash."""

    def __init__(self, top: Path, lead: bytes = b"") -> None:
        self.top, self.lead = top, lead
        self.git = Git.of_user(top)
        self.git_dir = self._path("--absolute-git-dir")
        self.common_dir = self._path("--git-common-dir") if (self.git_dir / "commondir").exists() else self.git_dir

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        """None also for a folder that its repository ignores, since that would leave nothing to work on."""
        for top in (folder, *folder.parents):
            if os.path.isfile(top / ".git") or os.path.exists(top / ".git/HEAD"):
                repository = cls(top, b"" if top == folder else os.fsencode(folder.relative_to(top)) + b"/")
                return None if repository._ignores_lead() and not repository.tracked else repository
        return None

    @classmethod
    def at(cls, folder: Path) -> "Repository | None":
        try:
            return cls(folder) if os.path.lexists(folder / ".git") else None
        except GitFailed:
            return None

    @cached_property
    def config(self) -> list[tuple[bytes, bytes]]:
        entries = (entry.partition(b"\n") for entry in self.git.output("config", "--list", "-z").split(b"\0")[:-1])
        return [(key, value if separator else b"true") for key, separator, value in entries]

    @cached_property
    def settings(self) -> dict[bytes, bytes]:
        """The value that counts, for each key."""
        return dict(self.config)

    def forget_own_paths(self) -> None:
        """For a repository that anyone may have made: it must not choose files of the host's to be copied."""
        for key in self.settings.keys() & _PATH_KEYS:
            self.settings[key] = self.git.optional("config", "--global", "--includes", "--get", key.decode()) or b""

    def is_set(self, key: bytes) -> bool:
        return self.settings.get(key, b"").lower() not in _FALSE

    @property
    def object_format(self) -> str:
        return "sha256" if self.settings.get(b"extensions.objectformat") == b"sha256" else "sha1"

    @cached_property
    def is_partial(self) -> bool:
        return any(key.endswith((b".promisor", b".partialclone")) and self.is_set(key) for key in self.settings)

    @cached_property
    def shallow(self) -> bytes:
        """The commits at which a shallow clone's history ends."""
        return read_small(self.common_dir / "shallow", limit=-1)

    def is_ours(self) -> bool:
        """Whether this user owns it. Git, too, obeys no configuration of another's."""
        places = (self.top, self.top / ".git", self.git_dir, self.common_dir, self.common_dir / "config")
        return all(place.stat().st_uid == os.geteuid() for place in places if place.exists())

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        return entries_of(self.git, self.lead)

    @cached_property
    def tracked(self) -> dict[bytes, bytes]:
        """The mode of each path in the index."""
        return {path: about[2:8] for about, path in self.entries()}

    def announced(self) -> set[bytes]:
        """The paths of `git add --intent-to-add` that are in the working tree."""
        empty = self.git.output("hash-object", "-t", "tree", "--stdin").decode().strip()
        listing = ("diff-index", "--cached", "--name-only", "-z")
        paths = set(self.git.records(*listing, "--ita-visible-in-index", empty))
        paths.difference_update(self.git.records(*listing, "--ita-invisible-in-index", empty))
        ours = (path for path in paths if path.startswith(self.lead) and os.path.lexists(self.top / os.fsdecode(path)))
        return {path[len(self.lead) :] for path in ours}

    @cached_property
    def outer_rules(self) -> list[tuple[bytes, bytes]]:
        """The ignore rules that lie outside the folder, weakest first, each with the way from there to here."""
        files = (self.personal_file(b"core.excludesfile", "ignore"), self.common_dir / "info/exclude")
        return [*((self.lead, read_small(file)) for file in files), *self.files_above(b".gitignore")]

    def personal_file(self, key: bytes, default_name: str) -> Path:
        if configured := self.settings.get(key):
            return self.top / os.fsdecode(os.path.expanduser(configured))
        return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", default_name)

    def files_above(self, name: bytes, commit: str | None = None) -> Iterator[tuple[bytes, bytes]]:
        """From the top down: the way from each parent folder to here, and the text of its file of that name."""
        parts = self.lead.split(b"/")
        for depth in range(len(parts) - 1):
            path = os.fsdecode(b"/".join([*parts[:depth], name]))
            if commit:
                text = self.git.optional("cat-file", "blob", f"{commit}:{path}") or b""
            else:
                text = b"" if (self.top / path).is_symlink() else read_small(self.top / path)
            yield b"/".join(parts[depth:]), text

    def head(self) -> str | None:
        found = self.git.optional("rev-parse", "--verify", "--quiet", "HEAD^{commit}")
        return found.decode() if found else None

    def branch(self) -> bytes | None:
        return self.git.optional("symbolic-ref", "--quiet", "HEAD")

    def commit_of(self, ref: str) -> str | None:
        found = self.git.optional("rev-parse", "--verify", "--quiet", "--end-of-options", ref)
        if found and not found.startswith(b"^"):
            found = self.git.optional("rev-parse", "--verify", "--quiet", f"{found.decode()}^{{commit}}")
            return found.decode() if found else None
        return None

    def tree_at(self, commit: str) -> str | None:
        """This folder's tree in that commit."""
        found = self.git.optional("rev-parse", "--verify", "--quiet", f"{commit}:{os.fsdecode(self.lead)}")
        return found.decode() if found else None

    def require(self, ref: str) -> str:
        commit = self.commit_of(ref)
        if commit is None:
            raise NotFound(f"workspace.ref {ref!r} names no commit in {self.top}; check its spelling, or fetch it")
        if self.tree_at(commit) is None:
            raise NotFound(f"{os.fsdecode(self.lead)!r} does not exist at workspace.ref {ref!r}; choose another ref")
        return commit

    def control_paths(self) -> set[Path]:
        """Where this repository's git finds configuration and hooks, whether or not anything is there."""
        paths = {self.top / ".git", self.git_dir, self.common_dir}
        hooks = [self.common_dir / "hooks"]
        fields = [os.fsdecode(f) for f in self.git.output("config", "--list", "-z", "--show-origin").split(b"\0")]
        for origin, entry in zip(fields[::2], fields[1::2], strict=False):
            if not origin.startswith("file:"):
                continue
            file = self.top / origin.removeprefix("file:")
            key, _, value = entry.partition("\n")
            paths.add(file)
            if key == "core.hookspath":
                hooks.append(self.top / os.path.expanduser(value))
            elif key == "core.fsmonitor" and "/" in value:
                paths.add(self.top / os.path.expanduser(value.split()[0]))
            elif re.fullmatch(r"include(if\..*)?\.path", key):
                paths.add(file.parent / os.path.expanduser(value))
        paths.update(hooks, (hook for folder in hooks for hook in folder.glob("*")))
        return paths | {path.resolve() for path in paths}

    def _ignores_lead(self) -> bool:
        if not self.lead:
            return False
        layers = [Layer(Rules(text), len(self.lead) - len(lead)) for lead, text in self.outer_rules]
        return any(
            is_ignored([layer for layer in layers if layer.cut < len(folder)], folder, True)
            for folder in archive.parents(self.lead)
        )

    def _path(self, option: str) -> Path:
        return (self.top / os.fsdecode(self.git.output("rev-parse", option).removesuffix(b"\n"))).resolve()


@contextlib.contextmanager
def blaming(root: Path) -> Iterator[None]:
    try:
        yield
    except GitFailed as error:
        raise InvalidParams(f"cannot read the repository of {root}; make `git status` work there ({error})") from None


def entries_of(git: Git, lead: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Of an index, in the folder `lead`: the tag of `ls-files -v`, the mode, the id and the stage; and the path."""
    for entry in git.records("ls-files", "-z", "--stage", "-v"):
        about, _, path = entry.partition(b"\t")
        if not lead or path.startswith(lead):
            yield about, path[len(lead) :]


def read_small(path: Path, limit: int = MAX_RULES_BYTES) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            return file.read(limit) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""
