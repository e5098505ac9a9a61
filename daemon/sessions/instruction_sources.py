"""The host's files that may instruct an agent: the user's own, and the repository's above the folder. Calls block."""

import os
import re
from collections import defaultdict
from pathlib import Path

from pinfold.sandbox.guest.instructions.search import Tree, list_folder, read_regular
from pinfold.sandbox.workspace.repository import Repository

_LINK, _FILES = "120000", ("100644", "100755")
_MAX_LINKS = 40
_MAX_LINK_BYTES = 4096
_OWN_PLACES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "AGENTS.override.md", ".claude", ".agents", ".codex")
_LOGIN_NAME = re.compile(
    r"(auth|.*(credential|secret|token).*)\.(json|ya?ml|toml|txt|ini)|.*\.(env|key|pem|p12)|id_\w+"
)
_MOVED_BY = {".claude": "CLAUDE_CONFIG_DIR", ".codex": "CODEX_HOME"}


class UserFiles(Tree):
    """The home folder. A link or an import leads only to Markdown, so that none can lead to a login."""

    def __init__(self, home: Path) -> None:
        self._home = home

    def real(self, path: str, imported: bool = False) -> str | None:
        full = self._full(path)
        if not os.path.isfile(full):
            return None
        real = os.path.realpath(full)
        if real.endswith(".md"):
            return real
        top, _, in_skills = path.partition("/skills/")
        if imported or "/" not in in_skills or path.endswith(".md"):
            return None
        if _LOGIN_NAME.fullmatch(os.path.basename(real).lower()):
            return None
        # A skill's scripts and data come only from its own folder, which may be linked whole or file by file.
        skill = Path(self._full(f"{top}/skills/{in_skills.partition('/')[0]}"))
        homes = (skill.resolve(), (skill / "SKILL.md").resolve().parent)
        inside = (real.removeprefix(str(home)) for home in homes if Path(real).is_relative_to(home))
        return real if any("/." not in rest for rest in inside) else None

    def read(self, real: str, limit: int) -> bytes:
        return read_regular(real, limit)

    def names(self, folder: str) -> list[str]:
        return list_folder(self._full(folder))

    def shown(self, path: str) -> str:
        return f"the user's {path.removeprefix('~/').removeprefix(f'{self._home}/')}"

    def _full(self, path: str) -> str:
        first, _, rest = path.removeprefix("~/").partition("/")
        if moved := os.environ.get(_MOVED_BY.get(first, "")):
            return os.path.join(moved, rest)
        return os.path.join(self._home, path.removeprefix("~/"))


class RepositoryFiles(Tree):
    """A commit, or the working tree. It may be a stranger's, so links and imports lead only to tracked files."""

    def __init__(self, repository: Repository, commit: str | None, folders: list[str]) -> None:
        """In `folders`, instructions count also before they are added to git, unless they are ignored."""
        self._top, self._git, self._commit = repository.top, repository.git, commit
        self._entries: dict[str, tuple[str, str]] = {}  # the mode, and in a commit the object
        listing = ("ls-tree", "-rz", "--full-tree", commit) if commit else ("ls-files", "-z", "--stage")
        for line in self._lines(*listing):
            about, _, path = line.partition("\t")
            self._entries[path] = (about[:6], about.split()[2])
        self._targets: dict[str, str] = {}  # of a commit's links, each of which takes two runs of git to read
        self._untracked: set[str] = set()
        if not commit:
            places = [f":(literal){os.path.join(folder, place)}" for folder in folders for place in _OWN_PLACES]
            self._untracked.update(self._lines("ls-files", "-z", "--others", "--exclude-standard", "--", *places))
        self._children: dict[str, set[str]] = defaultdict(set)
        for path in (*self._entries, *self._untracked):
            while path:
                path, _, name = path.rpartition("/")
                known = path in self._children
                self._children[path].add(name)
                if known:
                    break

    def real(self, path: str, imported: bool = False) -> str | None:
        real = self._resolve(path)
        if real is None or not (real in self._entries or (real == path and not imported and real in self._untracked)):
            return None
        is_file = self._entries[real][0] in _FILES if self._commit else os.path.isfile(self._top / real)
        return real if is_file else None

    def read(self, real: str, limit: int) -> bytes:
        if not self._commit:
            return read_regular(str(self._top / real), limit)
        blob = self._entries[real][1]
        if int(self._git.output("cat-file", "-s", blob)) > 16 * max(limit, _MAX_LINK_BYTES):
            raise OSError("it is too large")
        return self._git.output("cat-file", "blob", blob)[:limit]

    def names(self, folder: str) -> list[str]:
        real = self._resolve(folder)
        return [] if real is None else list(self._children.get(real, ()))

    def shown(self, path: str) -> str:
        return f"the repository's {path}"

    def _lines(self, *arguments: str) -> list[str]:
        return os.fsdecode(self._git.output(*arguments)).split("\0")[:-1]

    def _resolve(self, path: str) -> str | None:
        """Step by step through what git lists, so that nothing else is ever looked at."""
        done: list[str] = []
        pending, links = path.split("/")[::-1], 0
        if path.startswith("/"):
            return None
        while pending:
            name = pending.pop()
            if name == ".." and done:
                done.pop()
            elif name not in ("", "."):
                if name in ("..", ".git") or name not in self._children.get("/".join(done), ()):
                    return None
                if (target := self._link_target("/".join([*done, name]))) is None:
                    done.append(name)
                elif target.startswith("/") or (links := links + 1) > _MAX_LINKS:
                    return None
                else:
                    pending += target.split("/")[::-1]
        return "/".join(done)

    def _link_target(self, path: str) -> str | None:
        if not self._commit:
            return os.readlink(self._top / path) if os.path.islink(self._top / path) else None
        if path not in self._targets and self._entries.get(path, ("",))[0] == _LINK:
            self._targets[path] = os.fsdecode(self.read(path, _MAX_LINK_BYTES))
        return self._targets.get(path)
