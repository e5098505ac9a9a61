"""Decides whether a workspace looks the same to a set-up command as the one that it once ran on. Calls block."""

import hashlib
import os
import re
from dataclasses import dataclass
from functools import cached_property

from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.host_tools.project import is_build_output
from pinfold.sandbox.workspace.catalog import UNTRUSTED, folders_above
from pinfold.sandbox.workspace.snapshot_store import Content, Index, SnapshotStore, starting_content

# inotify reports no look for a file that is absent. So it also counts whether these exist, beside what was read.
_SETTINGS = re.compile(
    rb"\..+|.+\.(toml|cfg|ini|json|ya?ml|lock|gyp|mod|work|xml|gradle|kts|properties)"
    rb"|(requirements|constraints).*\.txt|setup\.py|build\.rs|(GNU)?[Mm]akefile"
)
# A build that finds its output newer than the source reads neither.
_BUILD_RULES = re.compile(
    rb"(GNU)?[Mm]akefile|.+\.(mk|ninja|gyp)|CMakeLists\.txt|meson\.build|Cargo\.toml|pom\.xml|setup\.py|build\.gradle.*"
)
_WORD = re.compile(rb"[^\s/'\"`;&|<>()$=]+")
# The fixed start and end of a name that a script builds: `extra-$OS`, `f"{name}.patch"`, `name + ".patch"`.
_NAME_START = re.compile(rb"(?<![\w.-])(\w[\w.-]*[._-])(?:[$`{%]|['\"] *\+)")
_NAME_END = re.compile(rb"(?:\$\w+|[})`]|%s|\+ *['\"])([._-][\w.-]*\w)")
_SCRIPT_NAME = re.compile(
    rb".*(\.(sh|bash|mk|py|[cm]?[jt]s|rb|pl|php|lua|exs|cmake|gradle|kts)|([Mm]ake|[Jj]ust|Rake|Gem)file"
    rb"|CMakeLists\.txt|build\.rs)"
)
_SHELL_ENDINGS = (b".sh", b".bash", b".mk", b"akefile", b"ustfile")  # These count also where git ignores them.
_INSTALL_HOOK = re.compile(rb'"(?:pre|post)?(?:install|prepare)"\s*:\s*"((?:\\.|[^"\\])*)"')  # in package.json
_READS_DATES = re.compile(rb"\s-(?:nt|ot|newer)\s|mtime|\bstat\s+-|\bdate\s+-r")
_SCRIPT_BYTES = 256 * 1024


@dataclass(frozen=True)
class Inputs:
    """What of the workspace a set-up touched. `opened` is None if that could not be followed."""

    opened: list[str] | None
    listed: list[str]
    written: list[str]


class Tree:
    """The files that a session starts with: the starting files, with any changes that it has inherited."""

    def __init__(self, snapshots: SnapshotStore) -> None:
        self._snapshots = snapshots
        state = snapshots.load()
        self._changes = snapshots.read_changes(state.aside) | snapshots.read_changes(state.files)
        self._catalog = snapshots.catalog(state)
        self._base_bytes = snapshots.base_bytes()
        self._has_output = any(is_build_output(os.fsencode(path)) for path in state.lent)
        self._versions: dict[bytes, object] = {}

    def fingerprint(self, command: str, inputs: Inputs) -> str:
        written = set(map(os.fsencode, inputs.written))
        listed = set(map(os.fsencode, inputs.listed))
        opened = set(self._paths if inputs.opened is None else map(os.fsencode, inputs.opened))
        scripts = self._scripts(command, opened)
        builds = self._has_output and any(_BUILD_RULES.fullmatch(path.rpartition(b"/")[2]) for path in opened)
        if builds or _READS_DATES.search(scripts):
            opened.update(path for path in self._files if self._index.get(path) or path in self._changes)
        words = set(_WORD.findall(scripts))
        starts, ends = (tuple(set(part.findall(scripts))) for part in (_NAME_START, _NAME_END))
        beside = {b"", *(path.rpartition(b"/")[0] for path in opened)}
        overwritten = written.union(path for path in self._folders if not written.isdisjoint(archive.parents(path)))
        digest = hashlib.sha256()
        for path in self._paths:
            folder, _, name = path.rpartition(b"/")
            if path in written or folder in overwritten:
                # A change lies above a saved set-up in an overlay, though the set-up would have come after it.
                digest.update(ascii((path, self._version(path), path in self._changes)).encode())
            elif path in opened or path in self._links:
                digest.update(ascii((path, self._version(path))).encode())
            elif (
                folder in listed
                or name in words
                or name.startswith(starts)
                or name.endswith(ends)
                or (folder in beside and _SETTINGS.fullmatch(name))
            ):
                digest.update(ascii(path).encode())
        return digest.hexdigest()

    @cached_property
    def _files(self) -> set[bytes]:
        starting = (path for path, entry in self._catalog.items() if entry[0] != archive.FOLDER)
        return {path for path in (*starting, *self._changes) if self._changes.get(path, True)}

    @cached_property
    def _folders(self) -> set[bytes]:
        return (self._catalog.keys() - self._files - self._changes.keys() | folders_above(iter(self._files))) - {b""}

    @cached_property
    def _paths(self) -> list[bytes]:
        return sorted(self._files | self._folders)

    @cached_property
    def _links(self) -> set[bytes]:
        """Opening a file through a link is reported for the file alone."""
        links = {path for path, entry in self._catalog.items() if entry[0] == archive.LINK and self._index.get(path)}
        return links | {path for path, content in self._changes.items() if content and content.kind == archive.LINK}

    @cached_property
    def _index(self) -> Index:
        return Index.read(self._snapshots)

    def _content(self, path: bytes) -> Content:
        return self._changes.get(path) or starting_content(*self._catalog[path][:3], self._base_bytes)

    def _version(self, path: bytes) -> object:
        """A file of the project goes by its content. Dependencies and git's files are many, and go by their stamps."""
        if path in self._files and path not in self._versions:
            content = self._content(path)
            if content.digest or self._index.get(path) or self._catalog[path][3] == UNTRUSTED:
                self._versions[path] = (content.kind, content.digest or self._snapshots.digest(content))
            else:
                self._versions[path] = self._catalog[path][3]
        return self._versions.get(path)

    def _scripts(self, command: str, opened: set[bytes]) -> bytes:
        """The command and the project's code that it may have run. They can test for a file, and never open it."""
        texts = [command.encode(errors="replace")]
        for path in opened & self._files:
            content = self._content(path)
            if not (self._index.get(path) or path in self._changes or path.endswith(_SHELL_ENDINGS)):
                continue  # a dependency's code names files of its own
            if _SCRIPT_NAME.fullmatch(path) or content.kind == archive.PROGRAM:
                texts.append(self._snapshots.read(content, 0, _SCRIPT_BYTES))
            elif path.rpartition(b"/")[2] == b"package.json":
                texts += _INSTALL_HOOK.findall(self._snapshots.read(content, 0, _SCRIPT_BYTES))
        return b"\n".join(texts)
