"""Reads what the agent has done with git: what it tracks, its new objects, and the files that hold its refs and index.

The agent can write git's configuration, so only commands that run nothing from it are given that configuration.
"""

from __future__ import annotations

import os
import stat
import time

from pinfold.sandbox.guest.files.beneath import DRAFT_PREFIX
from pinfold.sandbox.guest.files.walk import remove_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# In `.git`, beside git's own files. Lines of an id and a name; lines of a kind and a name.
REFS, LEFT_OUT = b"pinfold/session-refs", b"pinfold/left-out"
# Folders of `.git` that are no part of its state.
NOT_STATE = (b"objects", b"hooks", b"worktrees", b"modules", b"lfs", b"pinfold")

_MOST_STATE_FILES = 20_000
_MOST_PATHSPECS = 200
_GIT_SECONDS = 30
_HARMLESS_KEYS = rb"^(core\.(repositoryformatversion|autocrlf|eol)|extensions\.objectformat)$"
_OPTIONS = (b"-c", b"core.fsmonitor=", b"-c", b"core.hooksPath=/dev/null", b"--literal-pathspecs")
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_CONFIG_NOSYSTEM": "1",
    "LC_ALL": "C",
}


class Scratch:
    """A folder for git's input and output, made when it is first needed."""

    def __init__(self) -> None:
        self._name = DRAFT_PREFIX + os.urandom(8).hex().encode()
        self._is_made = False

    def path(self, name: bytes) -> bytes:
        if not self._is_made:
            os.mkdir(b"/tmp/" + self._name, 0o700)
            self._is_made = True
        return b"/tmp/%s/%s" % (self._name, name)

    def remove(self) -> None:
        if self._is_made:
            parent = os.open("/tmp", os.O_PATH)
            for _ in remove_tree(parent, self._name):
                pass
            os.close(parent)
            self._is_made = False


class Repository:
    """One of those that the workspace started with. Git's failures come as OSError."""

    def __init__(self, root: bytes, prefix: bytes, starting_refs: bytes, scratch: Scratch) -> None:
        self.prefix = prefix
        self._top = root + b"/" + prefix
        self._git_dir = self._top + b".git/"
        self._start = _parse_refs(starting_refs)
        self._scratch = scratch

    def state_files(self, folder: bytes = b"") -> Iterator[tuple[bytes, os.stat_result]]:
        """By their paths in `.git`."""
        if not folder and not (os.path.isfile(self._git_dir + b"HEAD") and not os.path.islink(self._git_dir[:-1])):
            return
        for count, name in enumerate(sorted(os.listdir(self._git_dir + folder))):
            if count > _MOST_STATE_FILES:
                raise OSError(0, f"it has over {_MOST_STATE_FILES} files in one folder of .git")
            try:
                status = os.lstat(self._git_dir + folder + name)
                if stat.S_ISDIR(status.st_mode) and folder + name not in NOT_STATE:
                    yield from self.state_files(folder + name + b"/")
                elif stat.S_ISREG(status.st_mode) and not name.endswith(b".lock"):
                    yield folder + name, status
            except FileNotFoundError:  # git is at work
                continue

    def refresh_index(self) -> None:
        if not any(name.startswith(b"sharedindex.") for name in os.listdir(self._git_dir)):
            self._git(b"update-index", b"-q", b"--refresh", git_dir=self._without_configuration(), may_fail=True)

    def tracked(self) -> list[bytes]:
        return [self.prefix + path for path in self._git(b"ls-files", b"-z").split(b"\0")[:-1]]

    def export(self) -> dict[bytes, bytes]:
        """The files that make a fresh copy of the start this repository: by path in `.git`, where each is now."""
        files = {path: self._git_dir + path for path, _ in self.state_files()}
        refs = _parse_refs(self._git(b"for-each-ref", b"--format=%(objectname) %(refname)"))
        if refs.pop(b"refs/stash", None):
            stashes = self._git(b"rev-list", b"--walk-reflogs", b"refs/stash").split()
            refs.update((b"refs/stash@{%d}" % number, each) for number, each in enumerate(stashes))
        moved = {name: each for name, each in refs.items() if self._start.get(name) != each}
        if head := self._git(b"rev-parse", b"--quiet", b"--verify", b"HEAD", may_fail=True).strip():
            moved[b"HEAD"] = head
        files[REFS] = self._write(REFS, b"".join(b"%s %s\n" % (each, name) for name, each in moved.items()))
        files[LEFT_OUT] = self._write(LEFT_OUT, b"".join(self._left_out(moved)))
        return {**files, **self._pack()}

    def as_at_start(self, paths: list[bytes]) -> set[bytes]:
        """Those of these paths that git tracks, and holds to be as they are in the starting commit."""
        if b"HEAD" not in self._start:
            return set()
        wanted = [path[len(self.prefix) :] for path in paths] if len(paths) <= _MOST_PATHSPECS else []
        alone = self._without_configuration()
        differing = self._git(b"diff-index", b"-z", b"--name-only", self._start[b"HEAD"], b"--", *wanted, git_dir=alone)
        # Git does not look at a file that is marked as skipped (S) or as unchanged (lower case).
        entries = self._git(b"ls-files", b"-v", b"-z", b"--", *wanted, git_dir=alone).split(b"\0")
        is_sparse = os.path.exists(self._git_dir + b"info/sparse-checkout")
        same = {
            entry[2:]
            for entry in entries
            if entry[:1] == b"H" or (entry[:1] == b"S" and is_sparse and not os.path.lexists(self._top + entry[2:]))
        } - set(differing.split(b"\0"))
        return {path for path in paths if path[len(self.prefix) :] in same}

    def _left_out(self, moved: dict[bytes, bytes]) -> Iterator[bytes]:
        branches = [name for name, each in moved.items() if name.startswith(b"refs/heads/")]
        if b"HEAD" in moved and any(moved[name] != moved[b"HEAD"] for name in branches):
            apart = self._git(b"for-each-ref", b"--no-merged=HEAD", b"--format=%(refname)", b"refs/heads").split()
            branches = [name for name in branches if name in apart]
        elif b"HEAD" in moved:
            branches = []
        known = set(self._start.values())
        yield from (b"branch %s\n" % name[len(b"refs/heads/") :] for name in branches if moved[name] not in known)
        yield from (b"stash %s\n" % name[len(b"refs/") :] for name in moved if name.startswith(b"refs/stash@"))

    def _pack(self) -> dict[bytes, bytes]:
        """Of all that the start lacks. The agent may have repacked, so new files would not do."""
        had = [b"^%s\n" % each for each in set(self._start.values())]
        had += [b"^%s^{tree}\n" % self._start[b"HEAD"]] if b"HEAD" in self._start else []
        reach = (b"--objects", b"--all", b"--reflog", b"--indexed-objects", b"--missing=allow-any", b"--ignore-missing")
        if not (objects := self._git(b"rev-list", *reach, b"--stdin", stdin=b"".join(had))):
            return {}
        alone = self._without_configuration()  # git drafts a pack among its objects, and cannot move it far
        base = alone + b"objects/pack/new"
        name = self._git(b"pack-objects", b"--quiet", b"--threads=1", base, stdin=objects, git_dir=alone).strip()
        return {b"objects/pack/pack-%s%s" % (name, end): b"%s-%s%s" % (base, name, end) for end in (b".pack", b".idx")}

    def _without_configuration(self) -> bytes:
        """A git folder with our index and objects, in which no filter is defined. Comparing a file would run it."""
        folder = self._scratch.path(os.urandom(4).hex().encode()) + b"/"
        for name in (b"refs", b"objects/info", b"objects/pack"):
            os.makedirs(folder + name)
        os.symlink(self._git_dir + b"objects", folder + b"borrowed")
        for name in os.listdir(self._git_dir):
            if name in (b"index", b"info") or name.startswith(b"sharedindex."):
                os.symlink(self._git_dir + name, folder + name)
        entries = self._git(b"config", b"--get-regexp", _HARMLESS_KEYS, rb"^[a-z0-9]+$", may_fail=True).splitlines()
        keys = (entry.replace(b" ", b" = ").partition(b".") for entry in entries)
        config = b"".join(b"[%s]\n%s\n" % (section, setting) for section, _, setting in keys)
        files = {b"config": config, b"HEAD": b"ref: refs/heads/unborn\n", b"objects/info/alternates": b"../borrowed\n"}
        for name, content in files.items():
            with open(folder + name, "wb") as file:
                file.write(content)
        return folder

    def _write(self, name: bytes, content: bytes) -> bytes:
        path = self._scratch.path(os.urandom(4).hex().encode() + os.path.basename(name))
        with open(path, "wb") as file:
            file.write(content)
        return path

    def _git(self, *arguments: bytes, stdin: bytes = b"", git_dir: bytes = b"", may_fail: bool = False) -> bytes:
        argv = [b"git", *_OPTIONS, b"--git-dir=" + (git_dir or self._git_dir), b"--work-tree=" + self._top, *arguments]
        streams = [self._write(b"in", stdin), *(self._scratch.path(name) for name in (b"out", b"errors"))]
        if (pid := os.fork()) == 0:
            try:
                for target, path in enumerate(streams):
                    os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC if target else os.O_RDONLY), target)
                os.chdir(self._top)
                os.execvpe(argv[0], argv, {"PATH": os.environ["PATH"], **_VARIABLES})
            finally:
                os._exit(127)
        if _wait(pid) and not may_fail:
            with open(streams[2], "rb") as errors:
                raise OSError(0, "git failed: " + errors.read(200).decode(errors="replace").strip())
        with open(streams[1], "rb") as output:
            return output.read()


def _wait(pid: int) -> int:
    """Git would wait for good on a named pipe in place of one of its files."""
    deadline, pause = time.monotonic() + _GIT_SECONDS, 0.0005
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(pid, 9)
        time.sleep(pause)
        pause = min(pause * 1.3, 0.05)
    return ended[1]


def refresh_indexes(root: bytes, starting_refs: dict[bytes, bytes]) -> None:
    """Does what a `git status` would do to each index. The sandbox may have no git."""
    scratch = Scratch()
    for prefix, refs in starting_refs.items():
        try:
            Repository(root, prefix, refs, scratch).refresh_index()
        except OSError:
            continue
    scratch.remove()


def _parse_refs(lines: bytes) -> dict[bytes, bytes]:
    return {name: each for each, _, name in (line.partition(b" ") for line in lines.splitlines())}
