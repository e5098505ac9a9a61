"""Runs the guest's real jobs in forked children, over pipes, as a user whom permissions bind."""

import hashlib  # noqa: F401  A job imports it late, when it may no longer read Python's own files.
import os
import shutil
import signal
import stat
import subprocess
import tempfile
import traceback
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from anyio.abc import ByteStream

from pinfold.contract.errors import error_of_type
from pinfold.contract.settings import WorkspaceSettings
from pinfold.sandbox.cache import Cache
from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.snapshots.tree import JOBS
from pinfold.sandbox.guest_bundle import remove_folder
from pinfold.sandbox.workspace.capture import Source
from pinfold.sandbox.workspace.store import Workspace

AGENT = 54321 if os.getuid() == 0 else os.getuid()


class Pipes(ByteStream):
    def __init__(self, sink, source, verdict):
        self.sink, self.source, self.verdict = sink, source, verdict
        os.set_blocking(sink.fileno(), False)

    async def send(self, item):
        view = memoryview(item)
        while view:
            await anyio.wait_writable(self.sink)
            try:
                view = view[self.sink.write(view) or 0 :]
            except BrokenPipeError:
                await self.receive()

    async def send_eof(self):
        self.sink.close()

    async def receive(self, max_bytes=65536):
        await anyio.wait_readable(self.source)
        if data := self.source.read(max_bytes):
            return data
        error_type, _, message = self.verdict.read().decode().partition(" ")
        raise anyio.EndOfStream if error_type == "ok" else error_of_type(error_type, message)

    async def aclose(self):
        for file in (self.sink, self.source, self.verdict):
            file.close()


class ForkedJobs:
    def __init__(self, table=JOBS):
        self.table = table
        self.ran = []

    @asynccontextmanager
    async def job(self, name, request):
        self.ran.append(name)
        down, up, verdict = os.pipe(), os.pipe(), os.pipe()
        pid = os.fork()
        if pid == 0:
            try:
                os.close(down[1])
                os.setuid(AGENT)
                with open(down[0], "rb") as source, open(up[1], "wb") as sink:
                    self.table[name](request, source, sink)
                os.write(verdict[1], b"ok")
            except Refusal as refusal:
                os.write(verdict[1], f"{refusal.error_type} {refusal}".encode())
            except BaseException:
                os.write(verdict[1], f"internal {traceback.format_exc()}".encode())
            finally:
                os._exit(0)
        for fd in (down[0], up[1], verdict[1]):
            os.close(fd)
        try:
            async with Pipes(open(down[1], "wb", 0), open(up[0], "rb", 0), open(verdict[0], "rb", 0)) as pipes:
                yield pipes
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


class Session:
    def __init__(self, folder, max_bytes):
        self.root, self.home, self.store = folder / "root", folder / "home", folder / "store"
        self.max_bytes = max_bytes
        self.jobs = ForkedJobs()
        for path in (self.root, self.home):
            path.mkdir()
            os.chown(path, AGENT, -1)

    @property
    def workspace(self):
        """Opened afresh for every call, as after a restart of the daemon."""
        places = {"root": str(self.root), "home": str(self.home)}
        return Workspace(self.store, conversation_folder=".agent/talk", max_bytes=self.max_bytes, **places)

    async def snapshot(self, checkpoint=None):
        return await self.workspace.snapshot(self.jobs, checkpoint)

    async def changes(self, checkpoint=None):
        if checkpoint is None:
            await self.snapshot()
        return {file.path: file.status for file in (await self.workspace.patch(checkpoint)).files}


class Bench:
    """Folders, git and sessions for one test."""

    jobs_of = ForkedJobs

    def __init__(self, top):
        self.top = top
        self.cache = Cache(top / "cache")

    def folder(self, files=None):
        path = Path(tempfile.mkdtemp(dir=self.top))
        path.chmod(0o755)
        self.write(path, files or {})
        return path

    def write(self, folder, files):
        for name, content in files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def git(self, folder, *arguments, **options):
        settings = ("user.name=T", "user.email=t@example.test", "safe.directory=*", "protocol.file.allow=always")
        argv = ["git", *(part for setting in settings for part in ("-c", setting)), *map(str, arguments)]
        environment = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"]}
        done = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, **options)
        assert done.returncode == 0 or arguments[0] == "check-ignore", done.stderr
        return os.fsdecode(done.stdout)

    def repository(self, files, *options):
        path = self.folder(files)
        self.git(path, "init", "-b", "main", *options)
        self.commit(path)
        return path

    def commit(self, path):
        self.git(path, "add", "--all", "--force")
        self.git(path, "commit", "-m", "work")

    def read(self, folder, *, with_git=False):
        """Each file's content and exec bit, and each link's target."""
        found = {}
        for parent, folders, files in os.walk(folder):
            folders[:] = [name for name in folders if with_git or name != ".git"]
            for name in folders + files:
                path = Path(parent, name)
                if path.is_symlink():
                    found[str(path.relative_to(folder))] = os.readlink(path)
                elif path.is_file() and (with_git or name != ".git"):
                    found[str(path.relative_to(folder))] = (path.read_bytes(), path.stat().st_mode & stat.S_IXUSR)
        return found

    def session(self, max_bytes=1 << 30):
        return Session(self.folder(), max_bytes)

    async def start(self, cwd, *, max_bytes=1 << 30, exclude=(), **settings):
        session = self.session(max_bytes)
        await session.workspace.capture(cwd and Source(cwd, WorkspaceSettings(**settings), exclude), self.cache)
        await session.workspace.restore(session.jobs)
        return session

    async def fork(self, parent, checkpoint, *, conversation=True):
        session = self.session()
        await session.workspace.inherit(parent.workspace, checkpoint, conversation=conversation)
        await session.workspace.restore(session.jobs)
        return session

    async def applied(self, session, source, checkpoint=None):
        """The files of a copy of the source, after `git apply`."""
        copy = self.folder() / "copy"
        shutil.copytree(source, copy, symlinks=True)
        patch = await session.workspace.patch(checkpoint)
        if patch.files:
            self.git(copy, "apply", "--check", patch.path)
            self.git(copy, "apply", patch.path)
        return self.read(copy)


@pytest.fixture
def bench(monkeypatch):
    top = Path(tempfile.mkdtemp()).resolve()  # pytest's own folders are closed to other users
    top.chmod(0o755)
    (top / "home").mkdir()
    monkeypatch.setenv("HOME", str(top / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    umask = os.umask(0o022)
    yield Bench(top)
    os.umask(umask)
    remove_folder(top)
