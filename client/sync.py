"""The blocking client: each method of `Client` without `await`."""

from collections.abc import Generator, Sequence
from typing import Self

from pinfold.client.blocking import blocking, iterate, wrapped
from pinfold.client.blocking import run_blocking as run_blocking
from pinfold.client.client import Client
from pinfold.client.groups import Approvals, Files, Processes, Tools, Workspace
from pinfold.client.paths import AnyPath
from pinfold.client.started import Output, ProcessHandle
from pinfold.contract.events import SessionEvent


class _Group:
    def __init__(self, inner: object) -> None:
        self._inner = inner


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
    delete = blocking(Files.delete)


class SyncWorkspace(_Group):
    diff = blocking(Workspace.diff)
    changed_files = blocking(Workspace.changed_files)
    commits = blocking(Workspace.commits)
    originals = blocking(Workspace.originals)


class SyncApprovals(_Group):
    list = blocking(Approvals.list)
    respond = blocking(Approvals.respond)


class SyncTools(_Group):
    respond = blocking(Tools.respond)


class SyncClient:
    """`Client` without `await`. Threads may share one, and `with` is optional."""

    processes: SyncProcesses
    fs: SyncFiles
    workspace: SyncWorkspace
    approvals: SyncApprovals
    tools: SyncTools

    def __init__(self, socket: AnyPath | None = None, *, start_daemon: bool = False) -> None:
        self._inner = Client(socket, start_daemon=start_daemon)
        self.processes = SyncProcesses(self._inner.processes)
        self.fs = SyncFiles(self._inner.fs)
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
    get_session = blocking(Client.get_session)
    list_sessions = blocking(Client.list_sessions)
    post_message = blocking(Client.post_message)
    interrupt_session = blocking(Client.interrupt_session)
    stop_session = blocking(Client.stop_session)
    delete_session = blocking(Client.delete_session)
    session_stats = blocking(Client.session_stats)
    list_events = blocking(Client.list_events)

    def stream_events(
        self, session_id: str | None = None, *, after: int = 0, types: Sequence[str] | None = None
    ) -> Generator[SessionEvent, None, None]:
        """Stored events, then live ones, until the session ends. Without an id: the live events of all sessions."""
        return iterate(self._inner.stream_events(session_id, after=after, types=types), ahead=1000)
