"""Reads a user's repository, and gives its copy a `.git` that stands alone and holds no secret. Calls block."""

import contextlib
import os
import re
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from pinfold.contract.errors import InvalidParams, NotFound
from pinfold.sandbox.guest import archive
from pinfold.sandbox.guest.ignore import MAX_RULES_BYTES, Layer, Rules, is_ignored
from pinfold.sandbox.workspace.base import BaseWriter, Unreadable, stamp_of_text
from pinfold.sandbox.workspace.git import Git, GitFailed, format_config

GITLINK = b"160000"

_HARMLESS_KEY = re.compile(
    rb"core\.(autocrlf|eol|filemode|symlinks)|user\.(name|email)|branch\..+\.merge"
    rb"|remote\..+\.(fetch|promisor|partialclonefilter)|submodule\..+\.active"
)
_SPARSE_KEY = re.compile(rb"core\.sparsecheckout(cone)?|index\.sparse")
_URL_KEY = re.compile(rb"(remote|submodule)\..+\.url|branch\..+\.remote")
_OBJECT_FOLDER = re.compile(rb"[0-9a-f]{2}|pack")
_OBJECT_FILE = re.compile(rb"[0-9a-f]{38,62}|[\w-]+\.(pack|idx|rev|promisor)")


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

    @property
    def object_format(self) -> str:
        return "sha256" if dict(self.config).get(b"extensions.objectformat") == b"sha256" else "sha1"

    @cached_property
    def tracked(self) -> dict[bytes, bytes]:
        """The mode of each path in the index."""
        entries = (entry.partition(b"\t") for entry in self.git.output("ls-files", "-z", "--stage").split(b"\0")[:-1])
        return {path[len(self.lead) :]: about[:6] for about, _, path in entries if path.startswith(self.lead)}

    @cached_property
    def outer_rules(self) -> list[tuple[bytes, bytes]]:
        """The ignore rules that lie outside the folder, weakest first, each with the way from there to here."""
        config_home = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
        configured = dict(self.config).get(b"core.excludesfile")
        personal = self.top / os.fsdecode(os.path.expanduser(configured)) if configured else config_home / "git/ignore"
        rules = [(self.lead, _read_small(personal)), (self.lead, _read_small(self.common_dir / "info/exclude"))]
        parts = self.lead.split(b"/")
        for depth in range(len(parts) - 1):
            file = self.top / os.fsdecode(b"/".join([*parts[:depth], b".gitignore"]))
            rules.append((b"/".join(parts[depth:]), b"" if file.is_symlink() else _read_small(file)))
        return rules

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

    def write_git_dir(self, writer: BaseWriter, prefix: bytes, commit: str | None, scratch: Path) -> bytes:
        """With a commit, HEAD is detached there; else HEAD and the index are the user's. Returns its `Scope.refs`."""
        target = prefix + b".git/"
        for name in (b"objects/info", b"objects/pack", b"refs/heads", b"refs/tags"):
            writer.folder(target + name)
        writer.data(target + b"config", self._harmless_config(sparse=not commit and not self.lead))
        excludes = (_seen_from(lead, text) for lead, text in self.outer_rules)
        writer.data(target + b"info/exclude", b"\n".join(excludes))
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            if self.lead:
                return self._write_subtree(writer, target, commit or self.commit_of("HEAD"), Path(folder))
            refs = self._write_refs(writer, target, commit)
            if commit:
                self._borrower(Path(folder)).output("read-tree", commit)
                _copy(writer, Path(folder), rb"index", target)
            else:
                _copy(writer, self.git_dir, rb"index|sharedindex\.[0-9a-f]+", target)
                _copy(writer, self.git_dir / "info", rb"sparse-checkout", target + b"info/")
        _copy(writer, self.common_dir, rb"shallow", target)
        # Last, so that a commit made meanwhile leaves no ref without its objects.
        for objects in self._object_folders():
            for name in filter(_OBJECT_FOLDER.fullmatch, os.listdir(bytes(objects))):
                _copy(writer, objects / name.decode(), _OBJECT_FILE.pattern, b"%sobjects/%s/" % (target, name))
        return refs

    def _write_refs(self, writer: BaseWriter, target: bytes, commit: str | None) -> bytes:
        packed = []
        for line in self.git.output("for-each-ref", "--format=%(objectname) %(refname) %(symref)").splitlines():
            object_id, name, points_to = line.split(b" ")
            if points_to:
                writer.data(target + name, b"ref: %s\n" % points_to)
            elif name != b"refs/stash":
                packed.append(b"%s %s\n" % (object_id, name))
        writer.data(target + b"packed-refs", b"".join(packed))
        branch = None if commit else self.git.optional("symbolic-ref", "--quiet", "HEAD")
        head = b"ref: " + branch if branch else (commit or self.require("HEAD")).encode()
        writer.data(target + b"HEAD", head + b"\n")
        tip = commit or self.commit_of("HEAD")
        return b"".join([*([b"%s HEAD\n" % tip.encode()] if tip else []), *packed])

    def _write_subtree(self, writer: BaseWriter, target: bytes, commit: str | None, scratch: Path) -> bytes:
        """One commit of this folder alone, so that `git diff` works and the rest of the history stays out."""
        writer.data(target + b"HEAD", b"ref: refs/heads/main\n")
        tree = commit and self.tree_at(commit)
        if not tree:
            return b""
        git = self._borrower(scratch)
        text = f"tree {tree}\nauthor Pinfold <> 0 +0000\ncommitter Pinfold <> 0 +0000\n\nStart\n"
        start = git.output("hash-object", "-w", "-t", "commit", "--stdin", stdin=text.encode())
        git.output("read-tree", tree)
        git.output("pack-objects", "--quiet", "--revs", "--window=0", "objects/pack/pack", stdin=start)
        writer.data(target + b"refs/heads/main", start)
        _copy(writer, scratch, rb"index", target)
        _copy(writer, scratch / "objects/pack", _OBJECT_FILE.pattern, target + b"objects/pack/")
        return b"%s HEAD\n%s refs/heads/main\n" % (start.strip(), start.strip())

    def write_commit(self, writer: BaseWriter, prefix: bytes, commit: str) -> tuple[dict[bytes, str], list[str]]:
        """Write the files as git stores them, through no filter. Returns the submodules' commits, and notes."""
        listing = self.git.output("ls-tree", "-r", "-z", f"{commit}:{os.fsdecode(self.lead)}")
        blobs, submodules, notes = [], {}, []
        for entry in listing.split(b"\0")[:-1]:
            about, _, path = entry.partition(b"\t")
            mode, _, object_id = about.split()
            kind = {b"120000": archive.LINK, b"100755": archive.PROGRAM}.get(mode, archive.FILE)
            if fault := archive.path_fault(prefix + path, is_link=kind == archive.LINK):
                notes.append(archive.describe(prefix + path, fault))
            elif mode == GITLINK:
                submodules[path] = object_id.decode()
            elif not writer.reuse(prefix + path, stamp_of_text(kind + object_id), indexed=True):
                blobs.append((kind, prefix + path, object_id))
        with tempfile.TemporaryFile() as wanted:
            wanted.writelines(object_id + b"\n" for _, _, object_id in blobs)
            wanted.seek(0)
            with self.git.running("cat-file", "--batch", stdin=wanted, stdout=subprocess.PIPE) as process:
                assert process.stdout
                for kind, path, object_id in blobs:
                    answer = process.stdout.readline().split()
                    if len(answer) != 3:
                        raise NotFound(f"{self.top} lacks {os.fsdecode(path)!r} at that ref; fetch it in full")
                    size = int(answer[2])
                    chunks = archive.read_chunks(process.stdout, size)
                    writer.add(kind, path, size, chunks, stamp_of_text(kind + object_id), indexed=True)
                    process.stdout.read(1)
        return submodules, notes

    def _borrower(self, folder: Path) -> Git:
        """A repository of ours that can read the user's objects, for the commands that write."""
        git = Git.scratch(folder, self.object_format)
        (folder / "borrowed").symlink_to(self.common_dir / "objects")
        (folder / "objects/info/alternates").write_text("../borrowed\n")
        return git

    def _object_folders(self) -> list[Path]:
        folders = [(self.common_dir / "objects").resolve()]
        for folder in folders:
            for line in _read_small(folder / "info/alternates").splitlines():
                other = (folder / os.fsdecode(line)).resolve()
                if line and not line.startswith(b"#") and other not in folders and other.is_dir():
                    folders.append(other)
        return folders

    def _harmless_config(self, *, sparse: bool) -> bytes:
        # A copy has other inodes and ctimes than the index knows, and git would read every file again in each sandbox.
        lines = [format_config(self.object_format).encode(), b"[core]\ncheckStat = minimal\ntrustctime = false\n"]
        for key, value in self.config:
            if self.lead and not key.startswith((b"core.", b"user.")):
                continue
            if _URL_KEY.fullmatch(key):
                value = _without_secrets(value)
            elif not _HARMLESS_KEY.fullmatch(key) and not (sparse and _SPARSE_KEY.fullmatch(key)):
                continue
            section, _, rest = key.partition(b".")
            subsection, _, name = rest.rpartition(b".")
            if b"://" not in subsection:  # git names a remote after its URL, password and all, where it has no name
                heading = b"%s %s" % (section, _quoted(subsection)) if subsection else section
                lines.append(b"[%s]\n%s = %s\n" % (heading, name, _quoted(value)))
        return b"".join(lines)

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


def _seen_from(lead: bytes, rules: bytes) -> bytes:
    """A parent's rules for the git in the sandbox, less those with a wildcard on the way to this folder."""
    lines = []
    for line in rules.removeprefix(b"\xef\xbb\xbf").splitlines():
        pattern = line.removeprefix(b"!")
        if not lead or pattern.startswith(b"**/") or b"/" not in pattern.rstrip(b"/ "):
            lines.append(line)
        elif (path := pattern.removeprefix(b"/")).startswith(lead):
            lines.append(line.removesuffix(pattern) + path[len(lead) - 1 :])
    return b"\n".join(lines)


def _without_secrets(url: bytes) -> bytes:
    scheme, separator, rest = url.partition(b"://")
    if b"::" in scheme:  # a remote helper, whose address is a command line or anything else
        return b""
    if not separator:
        return url.rpartition(b"@")[2] if b":" in url else url
    return scheme + separator + re.split(rb"[?#]", rest.rpartition(b"@")[2])[0]


def _quoted(text: bytes) -> bytes:
    return b'"%s"' % text.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")


def _read_small(path: Path) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            return file.read(MAX_RULES_BYTES) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""


def _copy(writer: BaseWriter, folder: Path, pattern: bytes, target: bytes) -> None:
    """Copy the files whose names match, where the folder exists."""
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return
    try:
        for name in filter(re.compile(pattern).fullmatch, map(os.fsencode, os.listdir(fd))):
            try:
                status = os.stat(name, dir_fd=fd, follow_symlinks=False)
                if stat.S_ISLNK(status.st_mode):
                    raise GitFailed(f"cannot read {folder / os.fsdecode(name)}: it is a link")
                # An object's name stands for its content, while git touches its file whenever it meets it again.
                is_object = _OBJECT_FILE.fullmatch(name)
                writer.copy(
                    fd, name, target + name, status, stamp=stamp_of_text(b"%d" % status.st_size) if is_object else b""
                )
            except FileNotFoundError:
                continue
            except Unreadable as error:
                if not error.is_gone:
                    raise GitFailed(f"cannot read {folder / os.fsdecode(name)}: {error}") from None
    finally:
        os.close(fd)
