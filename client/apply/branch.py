"""HEAD as the target of a patch, which becomes a commit on a new branch. Calls block.

Only git's plumbing runs, on objects and refs: it opens no index, and applies no attribute, filter or hook.
"""

import os
import re
import subprocess
import time
from collections.abc import Collection
from pathlib import Path

from pinfold.client.apply.folder import Folder
from pinfold.client.apply.parse import Change
from pinfold.client.apply.plan import File, Plan, has_id, make_plan, parents
from pinfold.contract.errors import Conflict, InvalidParams, Unsupported

_GITLINK = b"160000"
_CURE = "The commit goes on HEAD: commit the work that the session started from, or apply without a branch."
_KEPT_VARIABLES = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_", "GIT_CEILING_", "GIT_EXEC_PATH")
_NO_FETCH = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}


def commit_to_branch(folder: Path, changes: list[Change], branch: str, message: str) -> None:
    head = _Head(folder, changes)
    head.check_new(branch)
    plan = make_plan(changes, head, _CURE)
    commit = head.commit(plan, message)
    # The empty old value means that the ref must not exist.
    head.git("update-ref", "--no-deref", f"refs/heads/{branch}", commit.decode(), "")


class _Head:
    """HEAD's files under a folder. One that the patch changes and HEAD lacks is taken from the folder."""

    def __init__(self, folder: Path, changes: list[Change]) -> None:
        self._folder, self._disk = folder, Folder(folder)
        try:
            inside, _, lead = self.git("rev-parse", "--is-inside-work-tree", "--show-prefix").partition(b"\n")
        except Conflict as error:
            raise InvalidParams(f"a branch needs a git repository, and {folder} has none to use: {error}") from None
        if inside != b"true":
            raise InvalidParams(f"{folder} is not in a repository's working tree; choose a folder that is")
        self._lead = lead.removesuffix(b"\n")
        self._commit = self._ask("rev-parse", "--verify", "--quiet", "HEAD^{commit}")
        listing = self.git("ls-tree", "-r", "-z", self._commit.decode()) if self._commit else b""
        entries = (entry.partition(b"\t") for entry in listing.split(b"\0")[:-1])
        self._entries = {path: about.split()[::2] for about, _, path in entries}  # mode, id
        self._sources = {change.old_path: change for change in changes if change.old_path}
        self._crlf: set[bytes | None] = set()
        self._seen: dict[bytes, File | None] = {}

    def check_new(self, branch: str) -> None:
        ref = f"refs/heads/{branch}"
        is_odd = "\0" in branch or branch in ("HEAD", "@") or branch.startswith("-")
        if is_odd or self._ask("check-ref-format", ref) is None:
            raise InvalidParams(f"{branch!r} is not a valid branch name; choose one such as 'fix/parser'")
        names = self.git("for-each-ref", "--format=%(refname)", "refs/heads").splitlines()
        wanted = os.fsencode(ref)
        for name in filter(None, [*names, self._ask("symbolic-ref", "--quiet", "HEAD")]):
            if name == wanted or name in parents(wanted) or wanted in parents(name):
                taken = os.fsdecode(name).removeprefix("refs/heads/")
                raise Conflict(f"the branch {taken!r} already exists; choose another name than {branch!r}")

    def read(self, path: bytes) -> File | None:
        if path not in self._seen:
            self._seen[path] = self._read_now(path)
        return self._seen[path]

    def obstacle(self, path: bytes, removed: Collection[bytes], is_written: bool) -> str | None:
        for parent in (*parents(path), path):
            mode = self._entries.get(parent, [None])[0]
            if mode == _GITLINK or os.path.lexists(self._folder / os.fsdecode(parent) / ".git"):
                return f"it belongs to the submodule {os.fsdecode(parent)!r}, whose files this commit cannot hold"
            if mode and parent != path and parent not in removed:
                return f"{os.fsdecode(parent)!r} is a symlink or a file in HEAD"
        if is_written and path not in self._entries:
            inside = path + b"/"
            if any(other.startswith(inside) and other not in removed for other in self._entries):
                return "a folder is there in HEAD, with files that the patch does not delete"
        return None

    def commit(self, plan: Plan, message: str) -> bytes:
        plan = {path: file for path, file in plan.items() if file or path in self._entries}
        if not plan:
            raise Conflict("the patch only deletes files that HEAD lacks, so there is nothing to commit")
        text = message.replace("\0", "").strip().encode(errors="replace") + b"\n"
        stream = [b"commit refs/pinfold/draft\nmark :1\n"]
        for role in ("author", "committer"):
            stream.append(b"%s %s\n" % (role.encode(), self._identity(role)))
        stream.append(b"data %d\n%s" % (len(text), text))
        if self._commit:
            stream.append(b"from %s\n" % self._commit)
        for path, file in sorted(plan.items(), key=lambda item: item[1] is not None):
            name = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], self._lead + path)
            if file is None:
                stream.append(b'D "%s"\n' % name)
                continue
            content = file.content.replace(b"\r\n", b"\n") if path in self._crlf else file.content
            stream.append(b'M %s inline "%s"\ndata %d\n%s\n' % (file.mode, name, len(content), content))
        stream.append(b"\nget-mark :1\nreset refs/pinfold/draft\ndone\n")  # the reset leaves no such ref
        return self.git("fast-import", "--quiet", "--done", stdin=b"".join(stream)).strip()

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        ours = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith(_KEPT_VARIABLES)}
        argv = ["git", "-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=", *arguments]
        try:
            done = subprocess.run(argv, cwd=self._folder, env=ours | _NO_FETCH, input=stdin, capture_output=True)
        except FileNotFoundError:
            raise Unsupported("a branch needs git, which is not on PATH; install it") from None
        if done.returncode:
            raise Conflict(f"git failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def _ask(self, *arguments: str) -> bytes | None:
        try:
            return self.git(*arguments).strip()
        except Conflict:
            return None

    def _identity(self, role: str) -> bytes:
        ident = f"GIT_{role.upper()}_IDENT"
        configured = self._ask("-c", "user.useConfigOnly=true", "var", ident)
        return configured or b"Pinfold <pinfold@localhost> %d +0000" % time.time()

    def _read_now(self, path: bytes) -> File | None:
        change = self._sources.get(path)
        if path not in self._entries:
            return self._disk.read(path) if change else None
        mode, object_id = self._entries[path]
        if mode == _GITLINK:
            return None
        content = self.git("cat-file", "blob", object_id.decode())
        # Git checked the file out with CRLF, and the session saw that. The commit keeps the line ends that HEAD has.
        if change and b"\r" not in content and not has_id(content, change.old_id):
            converted = content.replace(b"\n", b"\r\n")
            if has_id(converted, change.old_id):
                self._crlf.add(change.new_path)
                content = converted
        return File(mode, content)
