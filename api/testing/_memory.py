"""`Client`'s methods over sessions that live in this process."""

import json
import math
import os
from collections.abc import AsyncGenerator, Callable
from typing import Any

import anyio
import anyio.lowlevel
from anyio.streams.memory import MemoryObjectSendStream

from pinfold.client.connection import encode_request
from pinfold.client.surface import Surface
from pinfold.contract import files, methods, processes, sessions
from pinfold.contract.errors import InvalidParams, NotFound, SessionEnded, SessionNotFound, TooLarge, Unsupported
from pinfold.contract.events import SessionEndedEvent, SessionEvent
from pinfold.contract.limits import MAX_PROMPT_CHARS
from pinfold.contract.methods import Empty, Method, P, R
from pinfold.contract.model import Result, suggest
from pinfold.providers.registry import PROVIDERS
from pinfold.testing._memory_files import MemoryFiles
from pinfold.testing._memory_session import MemorySession

_CURE = "use `pinfold.embedded()` for that"


class InMemoryAgentRuntime(Surface):
    """A stand-in for `Client` with no process and no daemon.

    Every kind of agent acts as the mock, and a turn is over as soon as it is posted. A workspace starts empty: `cwd`
    is checked, but not read. What needs a real sandbox raises `Unsupported`.
    """

    def __init__(self) -> None:
        self._sessions: dict[str, MemorySession] = {}
        self._session_of_key: dict[str, str] = {}
        self._listeners: dict[MemoryObjectSendStream[SessionEvent], str | None] = {}
        self._handlers: dict[Method[Any, Any], Callable[[Any], Result]] = {
            methods.SESSIONS_CREATE: self._create,
            methods.SESSIONS_GET: lambda params: self._find(params.session_id).record,
            methods.SESSIONS_LIST: self._list,
            methods.SESSIONS_POST_MESSAGE: self._post,
            methods.SESSIONS_INTERRUPT: lambda params: self._live(params.session_id).record,
            methods.SESSIONS_STOP: self._stop,
            methods.SESSIONS_DELETE: self._delete,
            methods.EVENTS_LIST: self._list_events,
            methods.APPROVALS_LIST: self._list_approvals,
            methods.APPROVALS_RESPOND: self._respond,
            methods.TOOLS_RESPOND: self._respond_to_tool,
            methods.PROCESSES_LIST: self._list_processes,
            methods.PROCESSES_KILL: self._kill,
            methods.FS_READ: lambda params: self._find(params.session_id).files.read(params),
            methods.WORKSPACE_COMMITS: self._commits,
            methods.WORKSPACE_ORIGINALS: self._originals,
            methods.FS_LIST: lambda params: self._find(params.session_id).files.list(params),
            methods.FS_WRITE: self._write_file,
            methods.FS_DELETE: self._delete_file,
            methods.FS_STAT: lambda params: self._find(params.session_id).files.stat(params),
            methods.FS_MKDIR: self._make_folder,
            methods.FS_MOVE: self._move,
        }

    async def aclose(self) -> None:
        """Stop every session."""
        for session in self._sessions.values():
            session.end("stopped")

    async def _call(self, method: Method[P, R], params: P) -> R:
        await anyio.lowlevel.checkpoint()
        if method not in self._handlers:
            raise Unsupported(f"{method.name} needs a real daemon; {_CURE}")
        # Through the wire format both ways: the same checks, and nothing shared with the caller.
        received = method.params.from_wire(json.loads(encode_request(method, params))["params"])
        return method.result.from_wire(self._handlers[method](received).to_wire())

    async def _subscribe(self, params: sessions.SubscribeParams) -> AsyncGenerator[SessionEvent, None]:
        send, receive = anyio.create_memory_object_stream[SessionEvent](math.inf)
        with send, receive:
            if params.session_id is not None:
                for event in self._find(params.session_id).events:
                    send.send_nowait(event)
            self._listeners[send] = params.session_id
            try:
                async for event in receive:
                    if event.seq > params.after and (params.types is None or event.type in params.types):
                        yield event.model_copy(deep=True)
                    if params.session_id is not None and isinstance(event, SessionEndedEvent):
                        return
            finally:
                del self._listeners[send]

    def _publish(self, event: SessionEvent) -> None:
        for listener, session_id in self._listeners.items():
            if session_id in (None, event.session_id):
                listener.send_nowait(event)

    def _find(self, session_id: str) -> MemorySession:
        if session_id not in self._sessions:
            raise SessionNotFound(f"there is no session {session_id!r}; list the sessions to see their ids")
        return self._sessions[session_id]

    def _live(self, session_id: str) -> MemorySession:
        if (session := self._find(session_id)).record.state == "ended":
            raise SessionEnded(f"session {session_id} has ended; resume it in a new session")
        return session

    def _create(self, params: sessions.CreateParams) -> sessions.Session:
        if known := self._sessions.get(self._session_of_key.get(params.idempotency_key or "", "")):
            return known.record
        if params.kind not in (kinds := [*PROVIDERS, "none"]):
            raise InvalidParams(f"there is no kind {params.kind!r}; {suggest(params.kind, kinds)}")
        # The workspace's own name is a folder that every session has.
        if params.cwd is not None and params.cwd != "/workspace" and not os.path.isdir(params.cwd):
            raise NotFound(f"there is no folder at {params.cwd}; give an existing one as 'cwd'")
        if params.prompt is not None:
            _check_prompt(params.kind, params.prompt)
        if params.options and params.options.script and params.kind != "mock":
            raise InvalidParams(f"'options.script' is not an option of kind '{params.kind}'")
        if params.policy or params.output_schema:
            raise Unsupported(f"the in-memory runtime applies no policy or output schema; {_CURE}")
        if params.options and any(step.run is not None for turn in params.options.script for step in turn):
            raise Unsupported(f"the in-memory runtime runs no commands; {_CURE}")
        session = MemorySession(params, self._starting_files(params), self._publish)
        self._sessions[session.record.session_id] = session
        if params.idempotency_key:
            self._session_of_key[params.idempotency_key] = session.record.session_id
        created = session.record.model_copy()
        if params.prompt is not None:
            session.play_turn(params.prompt, is_last=not params.keep_alive)
        return created

    def _starting_files(self, params: sessions.CreateParams) -> MemoryFiles:
        if params.origin is None:
            return MemoryFiles()
        origin = self._find(params.origin)
        if params.resume_session_id is not None and origin.record.kind != params.kind:
            raise InvalidParams(f"that session is of kind {origin.record.kind!r}; use fromSessionId for its files")
        if params.at_turn_id is None:
            return MemoryFiles(dict(origin.files.nodes))
        if params.at_turn_id not in origin.files_after_turn:
            raise NotFound(f"session {params.origin} has no turn {params.at_turn_id!r}")
        return MemoryFiles(dict(origin.files_after_turn[params.at_turn_id]))

    def _list(self, params: sessions.ListSessionsParams) -> sessions.SessionPage:
        wanted = params.model_dump(exclude_none=True, exclude={"labels", "limit", "cursor"})
        return sessions.SessionPage(
            sessions=[
                session.record
                for session in self._sessions.values()
                if all(getattr(session.record, name) == value for name, value in wanted.items())
                and (params.labels or {}).items() <= session.record.labels.items()
            ]
        )

    def _post(self, params: sessions.PostMessageParams) -> sessions.Posted:
        turns, key = self._find(params.session_id).turn_of_key, params.idempotency_key or ""
        if not key or key not in turns:
            session = self._live(params.session_id)
            _check_prompt(session.record.kind, params.text)
            turns[key] = session.play_turn(params.text)
        return sessions.Posted(turn_id=turns[key])

    def _stop(self, params: sessions.StopParams) -> sessions.Session:
        (session := self._find(params.session_id)).end("completed" if params.completed else "stopped")
        return session.record

    def _delete(self, params: sessions.SessionParams) -> Empty:
        self._find(params.session_id).end("stopped")
        del self._sessions[params.session_id]
        return Empty()

    def _list_events(self, params: sessions.ListEventsParams) -> sessions.EventPage:
        stored = self._find(params.session_id).events[params.after : params.before and params.before - 1]
        found = [event for event in stored if params.types is None or event.type in params.types]
        page = found[: params.limit] if params.before is None else found[-params.limit :]
        return sessions.EventPage(events=[event.to_wire() for event in page], more=len(page) < len(found))

    def _list_approvals(self, params: sessions.ListApprovalsParams) -> sessions.ApprovalList:
        if params.session_id is not None:
            self._find(params.session_id)
        return sessions.ApprovalList(approvals=[])

    def _respond(self, params: sessions.RespondParams) -> Empty:
        raise NotFound(f"there is no open approval {params.approval_id!r}")

    def _respond_to_tool(self, params: sessions.RespondToolParams) -> Empty:
        self._find(params.session_id)
        raise NotFound(f"no call {params.tool_call_id!r} of a client tool waits for an answer; the mock makes none")

    def _list_processes(self, params: sessions.SessionParams) -> processes.ProcessList:
        self._live(params.session_id)
        return processes.ProcessList(processes=[])

    def _kill(self, params: processes.KillParams) -> processes.Killed:
        self._live(params.session_id)
        raise NotFound(f"there is no process {params.pid or params.process_id}; an in-memory session has none")

    def _commits(self, params: files.DiffParams) -> files.CommitsChunk:
        self._find(params.session_id)
        return files.CommitsChunk(content="", encoding="utf8", size=0, eof=True)

    def _originals(self, params: files.OriginalsParams) -> files.Originals:
        self._find(params.session_id)
        return files.Originals(files=[None] * len(params.paths_base64))

    def _write_file(self, params: files.WriteParams) -> files.Written:
        data = files.decode_content(params.content, params.encoding)
        self._live(params.session_id).files.write(params.raw_path, data, append=params.append)
        return files.Written(bytes_written=len(data))

    def _make_folder(self, params: files.MkdirParams) -> Empty:
        self._live(params.session_id).files.make_folder(params.raw_path)
        return Empty()

    def _move(self, params: files.MoveParams) -> Empty:
        self._live(params.session_id).files.move(params)
        return Empty()

    def _delete_file(self, params: files.DeleteParams) -> Empty:
        self._live(params.session_id).files.delete(params)
        return Empty()


def _check_prompt(kind: str, text: str) -> None:
    if kind == "none":
        raise Unsupported("a session of kind 'none' has no agent to take a message; choose another kind")
    if len(text) > MAX_PROMPT_CHARS:
        raise TooLarge(f"a prompt may have {MAX_PROMPT_CHARS} characters, not {len(text)}; put the bulk in a file")
