"""What code needs of a runtime to work with both `Client` and `InMemoryAgentRuntime`."""

from collections.abc import AsyncIterator, Sequence
from typing import Protocol, runtime_checkable

from pinfold.client.paths import AnyPath
from pinfold.contract.events import SessionEvent
from pinfold.contract.files import Entry
from pinfold.contract.processes import Process
from pinfold.contract.sessions import Session


class RuntimeProcesses(Protocol):
    async def list(self, session_id: str) -> Sequence[Process]: ...

    async def kill(self, session_id: str, pid: int, *, signal: str | int = "TERM") -> Sequence[int]: ...


class RuntimeFiles(Protocol):
    async def read(self, session_id: str, path: AnyPath) -> bytes: ...

    async def write(self, session_id: str, path: AnyPath, content: str | bytes) -> int: ...

    async def list(self, session_id: str, path: AnyPath = ".", *, recursive: bool = False) -> Sequence[Entry]: ...

    async def delete(self, session_id: str, path: AnyPath, *, recursive: bool = False) -> None: ...


@runtime_checkable
class AgentRuntime(Protocol):
    """Sessions, messages, events, processes and files, whatever the transport."""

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
        resume_session_id: str | None = None,
    ) -> Session: ...

    async def get_session(self, session_id: str) -> Session: ...

    async def list_sessions(
        self,
        *,
        state: str | None = None,
        kind: str | None = None,
        company_id: str | None = None,
        agent_id: str | None = None,
        issue_id: str | None = None,
    ) -> Sequence[Session]: ...

    async def stop_session(self, session_id: str) -> Session: ...

    async def post_message(self, session_id: str, text: str) -> str: ...

    def stream_events(self, session_id: str, *, after: int = 0) -> AsyncIterator[SessionEvent]: ...

    @property
    def processes(self) -> RuntimeProcesses: ...

    @property
    def fs(self) -> RuntimeFiles: ...
