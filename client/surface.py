"""The methods that users call, written once over `_call` and `_subscribe`."""

import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Self

from pinfold.client.groups import Approvals, Files, Overview, Ports, Processes, Tools, Workspace
from pinfold.client.job_calls import Jobs
from pinfold.client.paths import AnyPath, host_path
from pinfold.client.sandbox import SandboxHandle
from pinfold.contract import methods
from pinfold.contract.chat import Chat
from pinfold.contract.daemon import DaemonConfig, DaemonInfo
from pinfold.contract.dicts import (
    BudgetDict,
    ClientToolDict,
    ModelApiDict,
    OptionsDict,
    PolicyDict,
    SandboxDict,
    WorkspaceDict,
)
from pinfold.contract.events import JobEvent, SessionEvent, parse_event
from pinfold.contract.host_tools import tool_variables
from pinfold.contract.limits import MAX_PAGE
from pinfold.contract.methods import Method, P, R
from pinfold.contract.model import Params
from pinfold.contract.sessions import Session, SessionStats, SubscribeParams
from pinfold.contract.settings import SandboxSettings


class Surface(ABC):
    @abstractmethod
    async def _call(self, method: Method[P, R], params: P) -> R: ...

    @abstractmethod
    def _subscribe(self, params: SubscribeParams) -> AsyncGenerator[SessionEvent, None]: ...

    @abstractmethod
    async def aclose(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def _request(self, method: Method[P, R], /, **arguments: object) -> R:
        given = {name: value for name, value in arguments.items() if value is not None}
        return await self._call(method, method.params.from_python(given))

    @property
    def jobs(self) -> Jobs:
        return Jobs(self._request)

    @property
    def overview(self) -> Overview:
        return Overview(self._request)

    @property
    def processes(self) -> Processes:
        return Processes(self._request)

    @property
    def fs(self) -> Files:
        return Files(self._request)

    @property
    def ports(self) -> Ports:
        return Ports(self._request)

    @property
    def workspace(self) -> Workspace:
        return Workspace(self._request)

    @property
    def approvals(self) -> Approvals:
        return Approvals(self._request)

    @property
    def tools(self) -> Tools:
        return Tools(self._request)

    async def info(self, *, backends: bool = True) -> DaemonInfo:
        """The daemon's version, agents and limits, and its backends, each of which it tries."""
        return await self._request(methods.DAEMON_INFO, backends=backends)

    async def config(self, *, own: bool = False) -> DaemonConfig:
        """The daemon's settings in force, without secrets.

        With `own`, those under which this client's sessions would run. That raises where creating one would.
        """
        return await self._request(methods.DAEMON_CONFIG)

    async def create_session(
        self,
        kind: str,
        *,
        cwd: AnyPath | None = None,
        prompt: str | None = None,
        keep_alive: bool | None = None,
        company_id: str | None = None,
        agent_id: str | None = None,
        issue_id: str | None = None,
        labels: Mapping[str, str | None] | None = None,
        model: str | None = None,
        system_prompt: str | None = None,
        output_schema: Mapping[str, Any] | None = None,
        resume_session_id: str | None = None,
        from_session_id: str | None = None,
        at_turn_id: str | None = None,
        with_commits: bool | None = None,
        conversation_of: str | None = None,
        workspace: WorkspaceDict | Params | None = None,
        sandbox: SandboxDict | Params | None = None,
        model_api: ModelApiDict | Params | None = None,
        policy: PolicyDict | Params | None = None,
        budget: BudgetDict | Params | None = None,
        client_tools: Sequence[ClientToolDict | Params] | None = None,
        options: OptionsDict | Params | None = None,
        for_chat: bool | None = None,
        attached: bool | None = None,
        idempotency_key: str | None = None,
    ) -> Session:
        """Returns at once. With a prompt the session ends after that turn, unless `keep_alive`."""
        return await self._request(
            methods.SESSIONS_CREATE,
            kind=kind,
            cwd=None if cwd is None else str(host_path("cwd", cwd)),
            prompt=prompt,
            keep_alive=keep_alive,
            company_id=company_id,
            agent_id=agent_id,
            issue_id=issue_id,
            labels=labels,
            model=model,
            system_prompt=system_prompt,
            output_schema=output_schema,
            resume_session_id=resume_session_id,
            from_session_id=from_session_id,
            at_turn_id=at_turn_id,
            with_commits=with_commits,
            conversation_of=conversation_of,
            workspace=workspace,
            sandbox=_with_own_tools(sandbox),
            model_api=model_api,
            policy=policy,
            budget=budget,
            client_tools=client_tools,
            options=options,
            for_chat=for_chat,
            attached=attached,
            idempotency_key=_or_fresh(idempotency_key),
        )

    async def create_sandbox(
        self,
        cwd: AnyPath | None = None,
        *,
        from_session_id: str | None = None,
        labels: Mapping[str, str | None] | None = None,
        workspace: WorkspaceDict | Params | None = None,
        sandbox: SandboxDict | Params | None = None,
        timeout: float | None = None,
    ) -> SandboxHandle:
        """A session with no agent: empty, on a copy of `cwd`, or on another's files. It lasts `timeout` seconds."""
        session = await self.create_session(
            "none",
            cwd=cwd,
            from_session_id=from_session_id,
            labels=labels,
            workspace=workspace,
            sandbox=sandbox,
            budget=None if timeout is None else {"timeout": timeout},
        )
        return self.sandbox(session.session_id)

    def sandbox(self, session_id: str) -> SandboxHandle:
        """The commands, files and ports of any session."""
        return SandboxHandle(self, session_id)

    async def get_session(self, session_id: str) -> Session:
        return await self._request(methods.SESSIONS_GET, session_id=session_id)

    async def list_sessions(
        self,
        *,
        state: str | None = None,
        kind: str | None = None,
        company_id: str | None = None,
        agent_id: str | None = None,
        issue_id: str | None = None,
        labels: Mapping[str, str | None] | None = None,
        id_prefix: str | None = None,
        last: int | None = None,
    ) -> list[Session]:
        """All that match, or the `last` so many, oldest first."""
        sessions: list[Session] = []
        cursor = None
        while True:
            page = await self._request(
                methods.SESSIONS_LIST,
                state=state,
                kind=kind,
                company_id=company_id,
                agent_id=agent_id,
                issue_id=issue_id,
                labels=labels,
                id_prefix=id_prefix,
                last=last,
                limit=1000,
                cursor=cursor,
            )
            sessions += page.sessions
            if (cursor := page.next_cursor) is None:
                return sessions

    async def post_message(self, session_id: str, text: str, *, idempotency_key: str | None = None) -> str:
        """Queue a turn and return its id at once."""
        posted = await self._request(
            methods.SESSIONS_POST_MESSAGE, session_id=session_id, text=text, idempotency_key=_or_fresh(idempotency_key)
        )
        return posted.turn_id

    async def open_chat(
        self, session_id: str, *, rows: int = 24, cols: int = 80, env: Mapping[str, str] | None = None
    ) -> Chat:
        """Run the agent's own screen on a terminal, once the session is free. `processes.get` gives a handle on it."""
        size = {"rows": rows, "cols": cols}
        return await self._request(methods.SESSIONS_CHAT, session_id=session_id, tty=size, env=env)

    async def set_model_api(self, session_id: str, model_api: ModelApiDict | Params) -> None:
        """Offer a key that a restart of the daemon has lost. The client that made the session does so by itself."""
        await self._request(methods.SESSIONS_SET_MODEL_API, session_id=session_id, model_api=model_api)

    async def interrupt_session(self, session_id: str) -> Session:
        """End the running turn and its commands. The session stays."""
        return await self._request(methods.SESSIONS_INTERRUPT, session_id=session_id)

    async def stop_session(self, session_id: str, *, completed: bool = False) -> Session:
        """Returns once it has ended; with `completed`, an idle one ends as that. Its events, files and patch stay."""
        return await self._request(methods.SESSIONS_STOP, session_id=session_id, completed=completed or None)

    async def delete_session(self, session_id: str) -> None:
        """Stop it, and remove its events and files."""
        await self._request(methods.SESSIONS_DELETE, session_id=session_id)

    async def session_stats(self, session_id: str) -> SessionStats:
        return await self._request(methods.SESSIONS_STATS, session_id=session_id)

    def stream_events(
        self, session_id: str | None = None, *, after: int = 0, types: Sequence[str] | None = None, hold: bool = False
    ) -> AsyncGenerator[SessionEvent, None]:
        """Stored events, then live ones, until the session ends. Without an id: the live events of all sessions.

        With `hold`, an attached session does not stop meanwhile.
        """
        given = {"session_id": session_id, "after": after, "types": types} | ({"hold": True} if hold else {})
        return self._subscribe(SubscribeParams.from_python(given))

    def stream_job(
        self, job_id: str, *, after: int = 0, types: Sequence[str] | None = None, hold: bool = False
    ) -> AsyncGenerator[SessionEvent | JobEvent, None]:
        """A job's events past a cursor, until it ends. With `hold`, an attached job does not stop meanwhile."""
        params = SubscribeParams.from_python({"job_id": job_id, "after": after, "types": types, "hold": hold})
        return self._subscribe(params)

    async def list_events(
        self,
        session_id: str,
        *,
        after: int = 0,
        before: int | None = None,
        types: Sequence[str] | None = None,
        limit: int | None = None,
    ) -> list[SessionEvent]:
        """The events stored so far, oldest first. With `before`, a `limit` keeps the last ones."""
        events: list[SessionEvent] = []
        while True:
            wanted = None if limit is None else min(limit - len(events), MAX_PAGE)
            page = await self._request(
                methods.EVENTS_LIST, session_id=session_id, after=after, before=before, types=types, limit=wanted
            )
            at = len(events) if before is None else 0
            events[at:at] = map(parse_event, page.events)
            if not page.more or len(events) == limit:
                return events
            after, before = (events[-1].seq, None) if before is None else (after, events[0].seq)


def _with_own_tools(sandbox: SandboxDict | Params | None) -> SandboxDict | Params | None:
    """On the wire, `hostTools: true` means the daemon's tools. A Python caller means those of its own process."""
    if isinstance(sandbox, SandboxSettings) and sandbox.host_tools is True:
        return sandbox.model_copy(update={"host_tools": tool_variables(os.environ)})
    if isinstance(sandbox, Mapping) and sandbox.get("host_tools") is True:
        return {**sandbox, "host_tools": tool_variables(os.environ)}
    return sandbox


def _or_fresh(idempotency_key: str | None) -> str:
    return uuid.uuid4().hex if idempotency_key is None else idempotency_key
