"""Collects a loan. Every path passes through `Lender.lend`, which holds the rules that no tool may get round."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from pinfold.contract import layout
from pinfold.sandbox.host_tools.loan import Lent, Loan
from pinfold.sandbox.host_tools.reading import is_within, matching, names_in, normal, trace
from pinfold.sandbox.host_tools.survey import Survey, survey

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_CLOSED = (*_SYSTEM, "/etc", "/proc", "/sys", "/dev", "/opt/pinfold", layout.WORKSPACE)
_SHARED = ("/tmp", "/var/tmp", "/var/lib", "/var/cache", "/opt", "/srv", "/mnt", "/media", "/run", "/root", layout.HOME)
_SHARED_IN_HOME = ("bin", ".cache", ".config", ".local/bin", ".local/lib", ".local/share", ".local/state")
_XDG = {"XDG_CACHE_HOME": ".cache", "XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share"}


def is_system(path: str) -> bool:
    """Whether every sandbox sees it."""
    return any(is_within(path, folder) for folder in _SYSTEM)


class Lender:
    """Gathers one loan, and decides for each folder whether it may be part of it."""

    def __init__(
        self, variables: Mapping[str, str], cwd: str | None, may_lend: Callable[[str], bool], taken: Iterable[str]
    ) -> None:
        self.variables = variables
        self.home = self.setting("HOME")
        self._real_home = self.home and os.path.realpath(self.home)
        self.project: Survey = survey(cwd, self._real_home)
        self.env: dict[str, str] = {}
        self._may_lend = may_lend
        self._taken = list(taken)
        self._folders: dict[str, Lent] = {}
        self._links: dict[str, str] = {}
        self._names: dict[str, list[str]] = {}
        self._shared = [*_SHARED, *filter(None, map(self.setting, _XDG))]
        for home in {self._real_home or "/root", os.path.realpath(os.path.expanduser("~"))}:
            self._shared += [os.path.realpath(f"{home}/{name}") for name in _SHARED_IN_HOME] + [home]

    def setting(self, name: str) -> str | None:
        """A variable that names a folder."""
        value = self.variables.get(name, "")
        return normal(value) if value.startswith("/") else None

    def place(self, variable: str, default: str) -> str:
        """Where a tool keeps something. The default starts with `HOME` or an XDG variable."""
        base, _, rest = default.partition("/")
        # Without a HOME, the place is one where nothing is found.
        start = self.setting(base) or f"{self.home or '/dev/null'}/{_XDG.get(base, '')}"
        return self.setting(variable) or normal(f"{start}/{rest}")

    def real(self, path: str) -> str | None:
        """None if the way there passes one of the project's links, which could lead anywhere."""
        found = trace(path)
        return None if found is None or any(map(self.project.holds, found[1])) else found[0]

    def is_shared(self, real: str) -> bool:
        """Whether it is, or holds, a folder in which all kinds of things are kept."""
        return os.path.dirname(real) == "/home" or any(is_within(folder, real) for folder in self._shared)

    def in_workspace(self, path: str) -> bool:
        return self.project.folder is not None and is_within(path, self.project.folder)

    def shows(self, path: str) -> bool:
        """Whether the sandbox will have something at this path."""
        if is_system(path) or self.in_workspace(path) or any(is_within(path, mount) for mount in self._taken):
            return True
        return path in self._links or any(_shows(lent, path) for lent in self._folders.values())

    def lend(self, path: str, *, at: str | None = None, hidden: Iterable[str] = (), is_cache: bool = False) -> bool:
        """At `at`, or else both where the path says and where it really is. `hidden` has globs."""
        real = self.real(path)
        if real is None or not real.isprintable():
            return False
        if at is None and (is_system(path) or self.in_workspace(path)) and self.shows(real):
            return True
        is_folder = os.path.isdir(real)
        if not (is_folder or os.path.isfile(real)) or not os.access(real, os.R_OK | (os.X_OK if is_folder else 0)):
            return False
        if self.is_shared(real) or self._meets_workspace(real) or not self._may_lend(real):
            return False
        lent = Lent(Path(real), "", sorted(set(matching(real, *hidden))), is_cache)
        for target in filter(self._is_free, [at] if at else {normal(path), real}):
            self._folders.setdefault(target, replace(lent, target=target))
        return self.shows(at or normal(path))

    def lend_only(
        self, path: str, parts: str, *, at: str | None = None, hidden: Iterable[str] = (), is_cache: bool = False
    ) -> bool:
        """A folder, with every entry hidden whose name does not fit the regular expression `parts`."""
        others = [name for name in names_in(path, every=True) if not re.fullmatch(parts, name)]
        if any("*" in name or not name.isprintable() for name in others):  # it could not be named, so not hidden
            return False
        return self.lend(path, at=at, hidden=[*others, *hidden], is_cache=is_cache)

    def make_room(self, target: str) -> bool:
        """An empty folder that a tool can write to, around the parts of it that are lent."""
        if self._is_free(target):
            self._folders.setdefault(target, Lent(None, target, is_cache=True))
        return target in self._folders

    def link(self, path: str, program: str) -> bool:
        if self._is_free(path) and self.shows(program):
            self._links[path] = program
        return path in self._links

    def name(self, what: str, path: str) -> None:
        for home in filter(None, (self.home, self._real_home)):
            path = f"~{path[len(home) :]}" if home != "/" and is_within(path, home) else path
        if what not in self._names.setdefault(path, []):
            self._names[path].append(what)

    def loan(self) -> Loan:
        folders = _unnested(list(self._folders.values()))
        filled = [lent.target for lent in folders if lent.source]
        links = {path: to for path, to in self._links.items() if not any(is_within(path, each) for each in filled)}
        names = [f"{', '.join(what)} ({path})" for path, what in self._names.items()]
        return Loan(folders, self.env, names, links)

    def _meets_workspace(self, path: str) -> bool:
        return self.in_workspace(path) or (self.project.folder is not None and is_within(self.project.folder, path))

    def _is_free(self, target: str) -> bool:
        if any(is_within(target, closed) or is_within(closed, target) for closed in (*_CLOSED, *self._taken)):
            return False
        covers_own = is_within("/tmp", target) or is_within(layout.HOME, target)
        return target.isprintable() and not covers_own and not self._meets_workspace(target)


def _shows(lent: Lent, path: str) -> bool:
    if lent.source is None or not is_within(path, lent.target):
        return False
    return not any(is_within(path, f"{lent.target}/{hidden}") for hidden in lent.hidden)


def _unnested(folders: list[Lent]) -> list[Lent]:
    """Outer ones first, and none inside another but an empty one."""
    for outer in sorted(folders, key=lambda lent: lent.target):
        inside = [lent for lent in folders if lent is not outer and is_within(lent.target, outer.target)]
        if outer.source is None or not inside:
            continue
        rest = [lent for lent in folders if lent is not outer and not _shows(outer, lent.target)]
        if all(_shows(outer, lent.target) for lent in inside):
            return _unnested([*rest, outer])
        return _unnested([*rest, *_entries_of(outer, outer.source)])  # such as conda's base, around an environment
    return sorted(folders, key=lambda lent: lent.target.split("/"))


def _entries_of(outer: Lent, source: Path) -> list[Lent]:
    return [
        replace(
            outer,
            source=source / name,
            target=f"{outer.target}/{name}",
            hidden=[path.partition("/")[2] for path in outer.hidden if path.startswith(f"{name}/")],
        )
        for name in matching(str(source), "*")
        if name not in outer.hidden
    ]
