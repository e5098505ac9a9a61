"""Walks a tree that someone else may be changing, without following a link or opening anything that blocks.

The daemon captures the user's folder with the same walk that the guest takes snapshots with, so the two
agree on which files count.
"""

from __future__ import annotations

import errno
import json
import os
import stat

from pinfold.gitformat.ignore import MAX_RULES_BYTES, Layer, Rules, is_ignored
from pinfold.sandbox.guest.files.beneath import DRAFT_PREFIX
from pinfold.sandbox.guest.snapshots import archive

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

# What tools keep for themselves, wherever they run. It counts as ignored.
CACHES = frozenset(
    b"__pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .tox .nox .coverage .ipynb_checkpoints "
    b".eslintcache .stylelintcache .parcel-cache .turbo .nyc_output .gradle .phpunit.result.cache".split()
)

_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class Scope:
    """What decides, besides the tree's `.gitignore` files, which files count. Fixed when the start is captured."""

    def __init__(self) -> None:
        self.files: dict[bytes, set[bytes]] = {}  # names by their folder's prefix; they count whatever the rules say
        self.folders: set[bytes] = set()  # their parents
        self.hidden: set[bytes] = set()  # nothing else at or under these counts
        # For each repository's folder (empty, or with a final slash): the rules from outside its tree, as (lead, text).
        self.outer_rules: dict[bytes, list[tuple[bytes, bytes]]] = {}
        # For each repository with a copy of its `.git`: lines of an id and a name, for HEAD and then each ref.
        self.refs: dict[bytes, bytes] = {}
        self.sparse: set[bytes] = set()  # tracked files that a sparse checkout has left out

    def add(self, path: bytes) -> None:
        cut = path.rfind(b"/") + 1
        if (prefix := path[:cut]) not in self.files:
            self.files[prefix] = set()
            self.folders.update(archive.parents(path))
        self.files[prefix].add(path[cut:])

    def add_apart(self, paths: set[bytes]) -> None:
        """Leaves the sets of names that it has handed out as they were."""
        for prefix in {path[: path.rfind(b"/") + 1] for path in paths} & self.files.keys():
            self.files[prefix] = set(self.files[prefix])
        for path in paths:
            self.add(path)

    def has_file(self, path: bytes) -> bool:
        cut = path.rfind(b"/") + 1
        return path[cut:] in self.files.get(path[:cut], ())

    def encode(self) -> bytes:
        rules = {key.hex(): [[a.hex(), b.hex()] for a, b in value] for key, value in self.outer_rules.items()}
        sections = {
            b"files": b"\0".join(b"%s\0%s" % (prefix, b"/".join(names)) for prefix, names in self.files.items()),
            b"folders": b"\0".join(self.folders),
            b"hidden": b"\0".join(self.hidden),
            b"rules": json.dumps(rules).encode(),
            b"refs": b"\0".join(b"%s\0%s" % pair for pair in self.refs.items()),
            b"sparse": b"\0".join(self.sparse),
        }
        return b"".join(archive.record(archive.SECTION, name, data) for name, data in sections.items())

    @classmethod
    def decode(cls, sections: dict[bytes, bytes]) -> Scope:
        scope = cls()
        files, folders, hidden = (sections.get(name, b"").split(b"\0") for name in (b"files", b"folders", b"hidden"))
        scope.files = {prefix: set(names.split(b"/")) for prefix, names in zip(files[::2], files[1::2])}
        scope.folders, scope.hidden = set(folders), set(hidden)
        refs = sections.get(b"refs", b"").split(b"\0")
        scope.refs, scope.sparse = dict(zip(refs[::2], refs[1::2])), set(sections.get(b"sparse", b"").split(b"\0"))
        for key, value in json.loads(sections.get(b"rules", b"{}")).items():
            scope.outer_rules[bytes.fromhex(key)] = [(bytes.fromhex(a), bytes.fromhex(b)) for a, b in value]
        return scope


class Folder:
    """One folder of a walk, with its entries sorted into those that count and the ignored ones."""

    def __init__(self, fd: int, prefix: bytes) -> None:
        self.fd = fd  # open until the walk moves on
        self.prefix = prefix  # empty, or with a final slash
        self.files: dict[bytes, os.stat_result] = {}  # regular files and links that count, in the order of their names
        self.ignored: dict[bytes, os.stat_result] = {}


class Walk:
    """One pass over a tree, and what it could not see."""

    def __init__(
        self,
        scope: Scope,
        *,
        gitignore: bool = True,
        on_repository: Callable[[bytes], None] | None = None,
        enters: Callable[[bytes, os.stat_result], bool] = lambda prefix, status: True,
    ) -> None:
        """`on_repository` hears of each folder with a `.git` in time to widen the scope."""
        self._enters = enters
        self._scope = scope
        self._gitignore = gitignore
        self._on_repository = on_repository
        self.notes: list[str] = []
        self.unseen: set[bytes] = set()  # what is at or under these paths is unknown

    def give_up(self, path: bytes, reason: str | OSError) -> None:
        self.unseen.add(path)
        self.notes.append(archive.describe(path, reason if isinstance(reason, str) else str(reason.strerror)))

    def folders(self, parent: int, name: bytes = b".", prefix: bytes = b"") -> Iterator[Folder]:
        """The folder `name` of `parent`, whose paths start with `prefix`, and all below it, parents first."""
        return self._enter(parent, name, prefix, (), False)

    def _enter(
        self, parent: int, name: bytes, prefix: bytes, layers: tuple[Layer, ...], closed: bool
    ) -> Iterator[Folder]:
        """In a `closed` folder only the scope's own files count."""
        fd = -1
        try:
            try:
                fd = os.open(name, _FOLDER_FLAGS, dir_fd=parent)
                names = sorted(os.fsencode("/".join(found)).split(b"/")) if (found := os.listdir(fd)) else []
            except FileNotFoundError:
                return
            except OSError as error:
                self.give_up(prefix[:-1], error)
                return
            if b".git" in names:
                names.remove(b".git")
                if self._on_repository and not closed:
                    self._on_repository(prefix)
            if prefix in self._scope.outer_rules:
                layers = tuple(Layer(Rules(text), len(prefix), lead) for lead, text in self._scope.outer_rules[prefix])
                closed = False
            if self._gitignore and b".gitignore" in names and not closed:
                layers = (*layers, Layer(Rules(self._read_rules(fd, prefix)), len(prefix)))
            folder = Folder(fd, prefix)
            children = self._sort(folder, names, layers, closed)
            yield folder
            for child, is_closed in children:
                yield from self._enter(fd, child, prefix + child + b"/", layers, is_closed)
        finally:
            if fd >= 0:
                os.close(fd)

    def _sort(
        self, folder: Folder, names: list[bytes], layers: tuple[Layer, ...], closed: bool
    ) -> list[tuple[bytes, bool]]:
        """Fill in the folder, and return the subfolders to enter."""
        fd, prefix, files, ignored = folder.fd, folder.prefix, folder.files, folder.ignored
        scope = self._scope
        known = scope.files.get(prefix, ())
        lstat, is_file = os.lstat, stat.S_ISREG  # a snapshot spends most of its time in this loop
        children = []
        for name in names:
            try:
                status = lstat(name, dir_fd=fd)
            except FileNotFoundError:
                continue
            except OSError as error:
                self.give_up(prefix + name, error)
                continue
            if name in known and is_file(status.st_mode):
                files[name] = status
                continue
            path, kind = prefix + name, stat.S_IFMT(status.st_mode)
            is_folder = kind == stat.S_IFDIR
            shut = (
                closed or path in scope.hidden or name.startswith(DRAFT_PREFIX) or is_ignored(layers, path, is_folder)
            )
            shut = shut or (self._gitignore and name in CACHES)
            if shut and not (path in scope.folders if is_folder else name in known):
                ignored[name] = status
            elif fault := archive.path_fault(path, is_link=kind == stat.S_IFLNK):
                self.give_up(path, fault)
            elif is_folder:
                if self._enters(path + b"/", status):
                    children.append((name, shut))
            elif kind in (stat.S_IFREG, stat.S_IFLNK):
                files[name] = status
            else:
                self.notes.append(archive.describe(path, "it is a pipe, socket or device"))
        return children

    def _read_rules(self, folder: int, prefix: bytes) -> bytes:
        try:
            fd, status = open_file(folder, b".gitignore")
        except OSError:  # git, too, takes no rules from a link or from a file that it cannot read
            return b""
        with open(fd, "rb") as file:
            if status.st_size <= MAX_RULES_BYTES:
                return file.read(MAX_RULES_BYTES)
            self.notes.append(archive.describe(prefix + b".gitignore", "only the rules in its first 256 KiB apply"))
            return file.read(MAX_RULES_BYTES).rpartition(b"\n")[0]


def open_file(folder: int | None, name: bytes) -> tuple[int, os.stat_result]:
    fd = os.open(name, _FILE_FLAGS, dir_fd=folder)
    status = os.fstat(fd)
    if not stat.S_ISREG(status.st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "it is not a regular file")
    return fd, status


def open_folder(root: int, path: bytes) -> int:
    """A new descriptor, reached without following any link."""
    fd = os.dup(root)
    for name in filter(None, path.split(b"/")):
        try:
            child = os.open(name, _FOLDER_FLAGS, dir_fd=fd)
        finally:
            os.close(fd)
        fd = child
    return fd


def kind_of(status: os.stat_result) -> bytes:
    if stat.S_ISLNK(status.st_mode):
        return archive.LINK
    return archive.PROGRAM if status.st_mode & stat.S_IXUSR else archive.FILE
