"""A quick look at a project: where its repository starts, what it is written in, and where its venvs are."""

import os
from dataclasses import dataclass, field
from itertools import islice

from pinfold.sandbox.host_tools.reading import is_within

_MARKS = {
    *("pyproject.toml", "setup.py", "requirements.txt", "uv.lock", "poetry.lock", "Pipfile"),
    *("package.json", "yarn.lock", "pnpm-lock.yaml", "Cargo.toml", "go.mod", "go.work", "pom.xml"),
    *("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"),
}
_NOT_ENTERED = {".git", "node_modules", "target", "vendor", "testdata", "fixtures"}
_MAX_DEPTH, _MAX_FOLDERS, _MAX_ENTRIES = 3, 100, 300


@dataclass
class Survey:
    """Everything under `top` may be a stranger's, so nothing found there is trusted."""

    folder: str | None = None  # real, like all paths here
    top: str | None = None
    marks: set[str] = field(default_factory=set)  # names of manifests and lock files
    venvs: list[str] = field(default_factory=list)

    @property
    def upwards(self) -> list[str]:
        """The folder and those above it, as far as the repository's top."""
        return [folder for folder in ancestry(self.folder) if self.holds(folder)]

    def holds(self, path: str) -> bool:
        return self.top is not None and is_within(path, self.top)

    def has(self, *marks: str) -> bool:
        return not self.marks.isdisjoint(marks)


def ancestry(folder: str | None) -> list[str]:
    """The folder and all above it, nearest first."""
    found = []
    while folder and folder not in found:
        found.append(folder)
        folder = os.path.dirname(folder)
    return found


def survey(cwd: str | None, home: str | None) -> Survey:
    if cwd is None:
        return Survey()
    folder = os.path.realpath(cwd)
    # A repository of dotfiles does not make the whole home folder a project.
    candidates = (above for above in ancestry(folder) if not (home and is_within(home, above)))
    found = Survey(folder, next((above for above in candidates if os.path.lexists(f"{above}/.git")), folder))
    for above in found.upwards[1:]:
        found.venvs += [inner for inner in _look(above, found) if os.path.isfile(f"{inner}/pyvenv.cfg")]
    level, left = [folder], _MAX_FOLDERS
    for _ in range(_MAX_DEPTH + 1):
        level = sorted(level, key=lambda path: "env" not in os.path.basename(path))[:left]
        left -= len(level)
        level = [inner for each in level for inner in _look(each, found)]
    return found


def _look(folder: str, found: Survey) -> list[str]:
    """Notes what is in the folder, and returns the folders to enter."""
    try:
        with os.scandir(folder) as listing:
            entries = list(listing if folder in (found.folder, found.top) else islice(listing, _MAX_ENTRIES))
        names = {entry.name for entry in entries}
        if "pyvenv.cfg" in names and folder != found.folder:
            found.venvs.append(folder)
            return []
        found.marks |= names & _MARKS
        return sorted(
            entry.path
            for entry in entries
            if entry.is_dir(follow_symlinks=False) and entry.name not in _NOT_ENTERED and entry.name.isprintable()
        )
    except OSError:
        return []
