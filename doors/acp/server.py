"""The methods that an editor calls. ACP's session is a thread here, as Pinfold's sessions are something else."""

import os
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, cast

import acp
import anyio
import anyio.to_thread
from acp import schema
from anyio.abc import TaskGroup

from pinfold.contract import VERSION
from pinfold.contract.errors import Conflict, InvalidParams, PinfoldError, first_cause
from pinfold.doors.acp.content import prompt_text
from pinfold.doors.acp.editor import Editor
from pinfold.doors.acp.thread import LABEL, Setup, Thread
from pinfold.doors.acp.updates import notice

_PROTOCOL_VERSION = 1
_THREAD_ID = re.compile(r"thread-[0-9a-f]{16}")
_NO_SERVERS = "They would run outside the sandbox, or bring their secrets into it. Give `pinfold acp` an --mcp-config."


@asynccontextmanager
async def opened(setup: Setup) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Yields what serves stdin and stdout. When the block ends, turns stop, and keep their changes."""
    async with anyio.create_task_group() as turns:
        server = Server(setup, turns)
        try:
            yield lambda: acp.run_agent(cast(acp.Agent, server))  # The SDK refuses the methods that it does not find.
        finally:
            server.stop_all()


class Server:
    def __init__(self, setup: Setup, turns: TaskGroup) -> None:
        self._setup, self._turns = setup, turns
        self._threads: dict[str, Thread] = {}
        self._connection: acp.Client

    def on_connect(self, conn: acp.Client) -> None:
        self._connection = conn

    def stop_all(self) -> None:
        for thread in self._threads.values():
            if thread.stop:
                thread.stop.set()

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        abilities = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(embedded_context=True),
            session_capabilities=schema.SessionCapabilities(
                list=schema.SessionListCapabilities(), resume=schema.SessionResumeCapabilities()
            ),
        )
        about = schema.Implementation(name="pinfold", title="Pinfold", version=VERSION)
        return schema.InitializeResponse(
            protocol_version=_PROTOCOL_VERSION, agent_capabilities=abilities, agent_info=about, auth_methods=[]
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        with self._answering():
            thread = await self._open(f"thread-{secrets.token_hex(8)}", cwd, mcp_servers)
        return schema.NewSessionResponse(session_id=thread.id)

    async def resume_session(
        self, session_id: str, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        with self._answering():
            await self._reopen(session_id, cwd, mcp_servers)
        return schema.ResumeSessionResponse()

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with self._answering():
            thread = await self._reopen(session_id, cwd, mcp_servers)
            async with Editor.open(self._connection, session_id) as editor:
                await thread.replay(editor)
        return schema.LoadSessionResponse()

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        """The latest first. A thread is stored from its first turn on."""
        found: dict[str, schema.SessionInfo] = {}
        with self._answering():
            for job in await self._setup.client.jobs.list():
                thread_id = job.labels.get(LABEL) or ""
                if _THREAD_ID.fullmatch(thread_id) and job.cwd and (cwd is None or Path(cwd) == Path(job.cwd)):
                    info = found.pop(thread_id, schema.SessionInfo(session_id=thread_id, cwd=job.cwd, title=job.task))
                    info.updated_at = (job.ended_at or job.created_at).isoformat()
                    found[thread_id] = info
        return schema.ListSessionsResponse(sessions=list(reversed(found.values())))

    async def prompt(self, session_id: str, prompt: Sequence[object], **_: Any) -> schema.PromptResponse:
        if (thread := self._threads.get(session_id)) is None:
            raise acp.RequestError.session_not_found(session_id)
        with self._answering():
            text = prompt_text(prompt, thread.folder)
            if thread.stop:
                raise Conflict("this thread is in the middle of a turn; wait for it, or cancel it")
            stop = thread.stop = anyio.Event()
            failures: list[BaseException] = []
            self._turns.start_soon(self._take_turn, thread, text, stop, failures, ended := anyio.Event())
            try:
                await ended.wait()
            except anyio.get_cancelled_exc_class():
                stop.set()
                raise
            if failures and not stop.is_set():
                raise failures[0]
        return schema.PromptResponse(stop_reason="cancelled" if stop.is_set() else "end_turn")

    async def cancel(self, session_id: str, **_: Any) -> None:
        if (thread := self._threads.get(session_id)) and thread.stop:
            thread.stop.set()

    async def _take_turn(
        self, thread: Thread, text: str, stop: anyio.Event, failures: list[BaseException], ended: anyio.Event
    ) -> None:
        """A task of our own, since the SDK cancels its tasks in a way that would cut an apply or a job's stop short."""
        try:
            async with Editor.open(self._connection, thread.id) as editor:
                await thread.take_turn(editor, text, stop)
        except Exception as error:
            failures.append(error)
        thread.stop = None
        ended.set()

    async def _open(self, thread_id: str, cwd: str, mcp_servers: Sequence[Any] | None) -> Thread:
        if not os.path.isabs(cwd):
            raise InvalidParams(f"'cwd' must be an absolute path, not {cwd!r}")
        folder = Path(os.path.normpath(cwd))
        await anyio.to_thread.run_sync(self._setup.job_for, folder)  # Wrong settings show before the first prompt.
        thread = self._threads.setdefault(thread_id, Thread(self._setup, thread_id, folder))
        if mcp_servers:
            names = ", ".join(server.name for server in mcp_servers)
            thread.notices = [notice("The editor's MCP servers are not used", f"{names}\n{_NO_SERVERS}")]
        return thread

    async def _reopen(self, thread_id: str, cwd: str, mcp_servers: Sequence[Any] | None) -> Thread:
        """A thread with no turn yet has left no trace, so the form of its id has to do."""
        if not _THREAD_ID.fullmatch(thread_id):
            raise acp.RequestError.session_not_found(thread_id)
        folders = [job.cwd for job in await self._setup.client.jobs.list(labels={LABEL: thread_id})]
        folders += [str(self._threads[thread_id].folder)] if thread_id in self._threads else []
        if folders and folders[0] != os.path.normpath(cwd):
            raise InvalidParams(f"this thread works on {folders[0]}; open it there, or start a new one")
        return await self._open(thread_id, cwd, mcp_servers)

    @contextmanager
    def _answering(self) -> Iterator[None]:
        """Editors show an error's message, and little else."""
        try:
            yield
        except Exception as caught:
            if not isinstance(error := first_cause(caught), PinfoldError):
                raise
            kind = (
                acp.RequestError.invalid_params if isinstance(error, InvalidParams) else acp.RequestError.internal_error
            )
            message = self._setup.explain(str(error), error.problem)
            raise acp.RequestError(kind().code, message, {"type": error.type}) from None
