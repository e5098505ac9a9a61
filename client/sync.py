"""The blocking client: each method of `Client` without `await`."""

from collections.abc import Generator, Sequence
from typing import Any, Self

from pinfold.client.blocking import blocking, iterate, wrapped
from pinfold.client.blocking import run_blocking as run_blocking
from pinfold.client.client import Client
from pinfold.client.groups import Approvals, Files, Overview, Ports, Processes, Tools, Workspace
from pinfold.client.job_calls import Jobs
from pinfold.client.paths import AnyPath
from pinfold.client.sandbox import SandboxFiles, SandboxHandle, SandboxPorts
from pinfold.client.started import Output, ProcessHandle
from pinfold.contract.events import JobEvent, SessionEvent


class _Group:
    def __init__(self, inner: Any) -> None:
        self._inner = inner


class SyncJobs(_Group):
    create = blocking(Jobs.create)
    get = blocking(Jobs.get)
    list = blocking(Jobs.list)
    events = blocking(Jobs.events)
    stop = blocking(Jobs.stop)
    delete = blocking(Jobs.delete)
    set_secrets = blocking(Jobs.set_secrets)


class SyncOverview(_Group):
    list = blocking(Overview.list)
    spend = blocking(Overview.spend)


class SyncProcessHandle:
    """`ProcessHandle` without `await`."""

    def __init__(self, inner: ProcessHandle) -> None:
        self._inner = inner
        self.session_id, self.process_id, self.started = inner.session_id, inner.process_id, inner.started

    logs = blocking(ProcessHandle.logs)
    write = blocking(ProcessHandle.write)
    close_input = blocking(ProcessHandle.close_input)
    resize = blocking(ProcessHandle.resize)
    wait = blocking(ProcessHandle.wait)
    kill = blocking(ProcessHandle.kill)

    def output(self, *, offset: int = 0) -> Generator[Output, None, None]:
        """What it has written from that offset, and then what it writes, until it ends."""
        return iterate(self._inner.output(offset=offset), ahead=16)


class SyncProcesses(_Group):
    list = blocking(Processes.list)
    kill = blocking(Processes.kill)
    run = blocking(Processes.run)
    start = wrapped(Processes.start, SyncProcessHandle)
    started = blocking(Processes.started)
    get = wrapped(Processes.get, SyncProcessHandle)


class SyncFiles(_Group):
    read = blocking(Files.read)
    read_text = blocking(Files.read_text)
    write = blocking(Files.write)
    list = blocking(Files.list)
    stat = blocking(Files.stat)
    exists = blocking(Files.exists)
    mkdir = blocking(Files.mkdir)
    move = blocking(Files.move)
    delete = blocking(Files.delete)
    upload = blocking(Files.upload)
    download = blocking(Files.download)

    def stream(self, session_id: str, path: AnyPath) -> Generator[bytes, None, None]:
        """A file of any size, part by part."""
        return iterate(self._inner.stream(session_id, path), ahead=1)


class SyncPorts(_Group):
    forward = blocking(Ports.forward)
    list = blocking(Ports.list)
    close = blocking(Ports.close)


class SyncWorkspace(_Group):
    diff = blocking(Workspace.diff)
    summary = blocking(Workspace.summary)
    commits = blocking(Workspace.commits)
    originals = blocking(Workspace.originals)


class SyncApprovals(_Group):
    list = blocking(Approvals.list)
    respond = blocking(Approvals.respond)


class SyncTools(_Group):
    respond = blocking(Tools.respond)


class SyncSandboxFiles(_Group):
    read = blocking(SandboxFiles.read)
    read_text = blocking(SandboxFiles.read_text)
    write = blocking(SandboxFiles.write)
    list = blocking(SandboxFiles.list)
    stat = blocking(SandboxFiles.stat)
    exists = blocking(SandboxFiles.exists)
    mkdir = blocking(SandboxFiles.mkdir)
    move = blocking(SandboxFiles.move)
    delete = blocking(SandboxFiles.delete)
    upload = blocking(SandboxFiles.upload)
    download = blocking(SandboxFiles.download)

    def stream(self, path: AnyPath) -> Generator[bytes, None, None]:
        """A file of any size, part by part."""
        return iterate(self._inner.stream(path), ahead=1)


class SyncSandboxPorts(_Group):
    forward = blocking(SandboxPorts.forward)
    list = blocking(SandboxPorts.list)
    close = blocking(SandboxPorts.close)


class SyncSandboxHandle:
    """`SandboxHandle` without `await`. Leaving `with` stops the session; its files and patch stay."""

    session_id: str
    files: SyncSandboxFiles
    ports: SyncSandboxPorts

    def __init__(self, inner: SandboxHandle) -> None:
        self._inner = inner
        self.session_id = inner.session_id
        self.files = SyncSandboxFiles(inner.files)
        self.ports = SyncSandboxPorts(inner.ports)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    run = blocking(SandboxHandle.run)
    start = wrapped(SandboxHandle.start, SyncProcessHandle)
    started = blocking(SandboxHandle.started)
    process = wrapped(SandboxHandle.process, SyncProcessHandle)
    diff = blocking(SandboxHandle.diff)
    url = blocking(SandboxHandle.url)
    stop = blocking(SandboxHandle.stop)


class SyncClient:
    """`Client` without `await`. Threads may share one, and `with` is optional."""

    jobs: SyncJobs
    overview: SyncOverview
    processes: SyncProcesses
    fs: SyncFiles
    ports: SyncPorts
    workspace: SyncWorkspace
    approvals: SyncApprovals
    tools: SyncTools

    def __init__(self, socket: AnyPath | None = None, *, start_daemon: bool = False) -> None:
        self._inner = Client(socket, start_daemon=start_daemon)
        self.jobs = SyncJobs(self._inner.jobs)
        self.overview = SyncOverview(self._inner.overview)
        self.processes = SyncProcesses(self._inner.processes)
        self.fs = SyncFiles(self._inner.fs)
        self.ports = SyncPorts(self._inner.ports)
        self.workspace = SyncWorkspace(self._inner.workspace)
        self.approvals = SyncApprovals(self._inner.approvals)
        self.tools = SyncTools(self._inner.tools)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    close = blocking(Client.aclose)
    info = blocking(Client.info)
    config = blocking(Client.config)
    create_session = blocking(Client.create_session)
    create_sandbox = wrapped(Client.create_sandbox, SyncSandboxHandle)
    get_session = blocking(Client.get_session)
    list_sessions = blocking(Client.list_sessions)
    post_message = blocking(Client.post_message)
    open_chat = blocking(Client.open_chat)
    set_model_api = blocking(Client.set_model_api)
    interrupt_session = blocking(Client.interrupt_session)
    stop_session = blocking(Client.stop_session)
    delete_session = blocking(Client.delete_session)
    session_stats = blocking(Client.session_stats)
    list_events = blocking(Client.list_events)

    def sandbox(self, session_id: str) -> SyncSandboxHandle:
        """The commands, files and ports of any session."""
        return SyncSandboxHandle(self._inner.sandbox(session_id))

    def stream_events(
        self, session_id: str | None = None, *, after: int = 0, types: Sequence[str] | None = None, hold: bool = False
    ) -> Generator[SessionEvent, None, None]:
        """Stored events, then live ones, until the session ends. Without an id: the live events of all sessions."""
        return iterate(self._inner.stream_events(session_id, after=after, types=types, hold=hold), ahead=1000)

    def stream_job(
        self, job_id: str, *, after: int = 0, types: Sequence[str] | None = None, hold: bool = False
    ) -> Generator[SessionEvent | JobEvent, None, None]:
        """A job's events past a cursor, until it ends. With `hold`, an attached job does not stop meanwhile."""
        return iterate(self._inner.stream_job(job_id, after=after, types=types, hold=hold), ahead=1000)
