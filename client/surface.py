"""The methods that users call, written once over `_call` and `_subscribe`."""

import builtins
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol, Self

from pinfold.contract import methods
from pinfold.contract.daemon import DaemonConfig, DaemonInfo
from pinfold.contract.errors import InvalidParams
from pinfold.contract.events import Event, parse_event
from pinfold.contract.files import ChangedFile, Entry, encode_content, encode_path
from pinfold.contract.limits import MAX_CHUNK_BYTES, MAX_PAGE, MIB
from pinfold.contract.methods import Method, P, R
from pinfold.contract.model import Params
from pinfold.contract.processes import Process, RunResult
from pinfold.contract.sessions import Approval, Session, SessionStats, SubscribeParams

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Group = Mapping[str, Any] | Params
"""A nested group of settings: a dict with snake_case keys and durations in seconds."""

_WRITE_PART_BYTES = 16 * MIB  # as base64, still within one line


class Request(Protocol):
    async def __call__(self, method: Method[P, R], /, **arguments: object) -> R: ...


class Surface(ABC):
    @abstractmethod
    async def _call(self, method: Method[P, R], params: P) -> R: ...

    @abstractmethod
    def _subscribe(self, params: SubscribeParams) -> AsyncGenerator[Event, None]: ...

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
    def processes(self) -> "Processes":
        return Processes(self._request)

    @property
    def fs(self) -> "Files":
        return Files(self._request)

    @property
    def workspace(self) -> "Workspace":
        return Workspace(self._request)

    @property
    def approvals(self) -> "Approvals":
        return Approvals(self._request)

    @property
    def tools(self) -> "Tools":
        return Tools(self._request)

    async def info(self) -> DaemonInfo:
        """The daemon's version, backends, agents and limits."""
        return await self._request(methods.DAEMON_INFO)

    async def config(self) -> DaemonConfig:
        """The daemon's settings in force, without secrets."""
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
        workspace: Group | None = None,
        sandbox: Group | None = None,
        model_api: Group | None = None,
        policy: Group | None = None,
        budget: Group | None = None,
        client_tools: Sequence[Group] | None = None,
        options: Group | None = None,
        idempotency_key: str | None = None,
    ) -> Session:
        """Returns at once. With a prompt the session ends after that turn, unless `keep_alive`."""
        return await self._request(
            methods.SESSIONS_CREATE,
            kind=kind,
            cwd=None if cwd is None else _host_folder(cwd),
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
            workspace=workspace,
            sandbox=sandbox,
            model_api=model_api,
            policy=policy,
            budget=budget,
            client_tools=client_tools,
            options=options,
            idempotency_key=_or_fresh(idempotency_key),
        )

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
    ) -> list[Session]:
        """All that match, oldest first."""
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

    async def interrupt_session(self, session_id: str) -> Session:
        """End the running turn and its commands. The session stays."""
        return await self._request(methods.SESSIONS_INTERRUPT, session_id=session_id)

    async def stop_session(self, session_id: str) -> Session:
        """Returns once it has ended. Its events, files and patch stay."""
        return await self._request(methods.SESSIONS_STOP, session_id=session_id)

    async def delete_session(self, session_id: str) -> None:
        """Stop it, and remove its events and files."""
        await self._request(methods.SESSIONS_DELETE, session_id=session_id)

    async def session_stats(self, session_id: str) -> SessionStats:
        return await self._request(methods.SESSIONS_STATS, session_id=session_id)

    def stream_events(
        self, session_id: str | None = None, *, after: int = 0, types: Sequence[str] | None = None
    ) -> AsyncGenerator[Event, None]:
        """Stored events, then live ones, until the session ends. Without an id: the live events of all sessions."""
        return self._subscribe(SubscribeParams.from_python({"session_id": session_id, "after": after, "types": types}))

    async def list_events(self, session_id: str, *, after: int = 0, limit: int | None = None) -> list[Event]:
        """The events stored so far."""
        events: list[Event] = []
        while True:
            wanted = None if limit is None else min(limit - len(events), MAX_PAGE)
            page = await self._request(methods.EVENTS_LIST, session_id=session_id, after=after, limit=wanted)
            events += map(parse_event, page.events)
            if not page.more or len(events) == limit:
                return events
            after = events[-1].seq


@dataclass(frozen=True)
class Processes:
    """The processes in a session's sandbox."""

    _request: Request

    async def list(self, session_id: str) -> builtins.list[Process]:
        return (await self._request(methods.PROCESSES_LIST, session_id=session_id)).processes

    async def kill(
        self,
        session_id: str,
        pid: int,
        *,
        signal: str | int = "TERM",
        tree: bool = True,
        started_at: datetime | None = None,
    ) -> builtins.list[int]:
        """Returns the pids that got the signal. `started_at`, as listed, guards against a reused pid."""
        result = await self._request(
            methods.PROCESSES_KILL, session_id=session_id, pid=pid, signal=signal, tree=tree, started_at=started_at
        )
        return result.killed

    async def run(
        self, session_id: str, command: str | Sequence[str], *, stdin: str | None = None, timeout: float | None = None
    ) -> RunResult:
        """Run arguments, or a shell string, in the workspace."""
        return await self._request(
            methods.PROCESSES_RUN, session_id=session_id, command=command, stdin=stdin, timeout=timeout
        )


@dataclass(frozen=True)
class Files:
    """The files in a session's workspace."""

    _request: Request

    async def read(self, session_id: str, path: AnyPath, *, offset: int = 0, length: int | None = None) -> bytes:
        data = bytearray()
        while True:
            chunk = await self._request(
                methods.FS_READ,
                session_id=session_id,
                **_path_arguments(path),
                offset=offset + len(data),
                length=None if length is None else length - len(data),
            )
            data += chunk.data
            if chunk.eof or len(data) == length:
                return bytes(data)

    async def read_text(self, session_id: str, path: AnyPath, *, encoding: str = "utf-8") -> str:
        """Line ends are left as they are."""
        return (await self.read(session_id, path)).decode(encoding)

    async def write(
        self, session_id: str, path: AnyPath, content: str | bytes, *, append: bool = False, mode: int | None = None
    ) -> int:
        """Returns the bytes written. Makes parent folders. Atomic up to 16 MiB, unless appending."""
        try:
            data = content.encode() if isinstance(content, str) else bytes(memoryview(content))
        except (TypeError, UnicodeEncodeError) as error:
            raise InvalidParams(f"'content' must be bytes or valid text: {error}") from None
        for start in range(0, len(data) or 1, _WRITE_PART_BYTES):
            part = data[start : start + _WRITE_PART_BYTES]
            is_last = start + len(part) == len(data)
            # JSON can make text six times longer.
            text, encoding = encode_content(part, "base64" if len(part) > MAX_CHUNK_BYTES else None)
            await self._request(
                methods.FS_WRITE,
                session_id=session_id,
                **_path_arguments(path),
                content=text,
                encoding=encoding,
                append=append or start > 0,
                mode=mode if mode is None or is_last else mode | 0o200,  # writable until the last part
            )
        return len(data)

    async def list(self, session_id: str, path: AnyPath = ".", *, recursive: bool = False) -> builtins.list[Entry]:
        """Sorted by path."""
        entries: builtins.list[Entry] = []
        cursor = None
        while True:
            page = await self._request(
                methods.FS_LIST, session_id=session_id, **_path_arguments(path), recursive=recursive, cursor=cursor
            )
            entries += page.entries
            if (cursor := page.next_cursor) is None:
                return entries

    async def delete(self, session_id: str, path: AnyPath, *, recursive: bool = False) -> None:
        await self._request(methods.FS_DELETE, session_id=session_id, **_path_arguments(path), recursive=recursive)


@dataclass(frozen=True)
class Diff:
    files: list[ChangedFile]
    patch: bytes
    """For `git apply`."""


@dataclass(frozen=True)
class Workspace:
    _request: Request

    async def diff(self, session_id: str, *, turn_id: str | None = None) -> Diff:
        """All changes since the start, as of now or of the end of a turn."""
        while True:
            first = chunk = await self._request(methods.WORKSPACE_DIFF, session_id=session_id, turn_id=turn_id)
            patch = bytearray(first.data)
            while not chunk.eof:
                chunk = await self._request(
                    methods.WORKSPACE_DIFF, session_id=session_id, turn_id=turn_id, offset=len(patch)
                )
                patch += chunk.data
            if chunk.size == first.size:  # else another caller made a newer patch meanwhile
                return Diff(first.files, bytes(patch))


@dataclass(frozen=True)
class Approvals:
    """Tool calls that a policy holds for an answer."""

    _request: Request

    async def list(self, session_id: str | None = None) -> builtins.list[Approval]:
        return (await self._request(methods.APPROVALS_LIST, session_id=session_id)).approvals

    async def respond(
        self, approval_id: str, allow: bool, *, reason: str | None = None, arguments: Mapping[str, Any] | None = None
    ) -> None:
        await self._request(
            methods.APPROVALS_RESPOND, approval_id=approval_id, allow=allow, reason=reason, arguments=arguments
        )


@dataclass(frozen=True)
class Tools:
    """Calls of a session's `client_tools`."""

    _request: Request

    async def respond(
        self, session_id: str, tool_call_id: str, result: Any = None, *, error: str | None = None
    ) -> None:
        """Answer an `agent.tool.start` that has `client_tool`, with a JSON value or with why the call failed."""
        await self._request(
            methods.TOOLS_RESPOND, session_id=session_id, tool_call_id=tool_call_id, result=result, error=error
        )


def _or_fresh(idempotency_key: str | None) -> str:
    return uuid.uuid4().hex if idempotency_key is None else idempotency_key


def _path_bytes(name: str, path: AnyPath) -> bytes:
    try:
        return os.fsencode(path)
    except (TypeError, UnicodeEncodeError) as error:
        raise InvalidParams(f"'{name}' is not a path: {error}") from None


def _host_folder(cwd: AnyPath) -> str:
    if not (raw := _path_bytes("cwd", cwd)):  # most likely an unset variable
        raise InvalidParams("'cwd' is empty; name a folder, or leave it out for an empty workspace")
    return str(Path(os.path.expanduser(os.fsdecode(raw))).absolute())


def _path_arguments(path: AnyPath) -> dict[str, str]:
    text, exact = encode_path(_path_bytes("path", path))
    return {"path": text} if exact is None else {"path_base64": exact}
