"""The blocking client: each method of `Client`, run on one event loop in a background thread."""

import atexit
import functools
import os
import threading
from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from pinfold.client.client import Client
from pinfold.client.groups import Approvals, Files, Processes, Tools, Workspace
from pinfold.client.paths import AnyPath
from pinfold.contract.events import SessionEvent

A = ParamSpec("A")
T = TypeVar("T")

_portal_lock = threading.Lock()


@functools.cache
def _portal_of(pid: int) -> BlockingPortal:
    """By pid, because a thread does not survive a fork."""
    running = start_blocking_portal(name="pinfold")
    portal = running.__enter__()

    @atexit.register
    def stop() -> None:
        if os.getpid() == pid:
            running.__exit__(SystemExit, SystemExit(), None)  # as an error, which cancels what other threads await

    return portal


def run_blocking(function: Callable[[], Awaitable[T]]) -> T:
    with _portal_lock:
        portal = _portal_of(os.getpid())
    future = portal.start_task_soon(function)
    try:
        return future.result()
    finally:
        future.cancel()  # after a KeyboardInterrupt


def _blocking(method: Callable[Concatenate[Any, A], Awaitable[T]]) -> Callable[Concatenate[Any, A], T]:
    @functools.wraps(method)
    def call(self: Any, /, *args: A.args, **kwargs: A.kwargs) -> T:
        return run_blocking(lambda: method(self._inner, *args, **kwargs))

    return call


class _Group:
    def __init__(self, inner: object) -> None:
        self._inner = inner


class SyncProcesses(_Group):
    list = _blocking(Processes.list)
    kill = _blocking(Processes.kill)
    run = _blocking(Processes.run)


class SyncFiles(_Group):
    read = _blocking(Files.read)
    read_text = _blocking(Files.read_text)
    write = _blocking(Files.write)
    list = _blocking(Files.list)
    delete = _blocking(Files.delete)


class SyncWorkspace(_Group):
    diff = _blocking(Workspace.diff)
    commits = _blocking(Workspace.commits)
    originals = _blocking(Workspace.originals)


class SyncApprovals(_Group):
    list = _blocking(Approvals.list)
    respond = _blocking(Approvals.respond)


class SyncTools(_Group):
    respond = _blocking(Tools.respond)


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

    close = _blocking(Client.aclose)
    info = _blocking(Client.info)
    config = _blocking(Client.config)
    create_session = _blocking(Client.create_session)
    get_session = _blocking(Client.get_session)
    list_sessions = _blocking(Client.list_sessions)
    post_message = _blocking(Client.post_message)
    interrupt_session = _blocking(Client.interrupt_session)
    stop_session = _blocking(Client.stop_session)
    delete_session = _blocking(Client.delete_session)
    session_stats = _blocking(Client.session_stats)
    list_events = _blocking(Client.list_events)

    def stream_events(
        self, session_id: str | None = None, *, after: int = 0, types: Sequence[str] | None = None
    ) -> Generator[SessionEvent, None, None]:
        """Stored events, then live ones, until the session ends. Without an id: the live events of all sessions."""
        stream = self._inner.stream_events(session_id, after=after, types=types)

        async def next_event() -> SessionEvent | None:
            return await anext(stream, None)

        # The event loop closes a stream that is dropped early.
        return (event for event in iter(lambda: run_blocking(next_event), None))
