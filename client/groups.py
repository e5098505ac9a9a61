"""A client's `processes`, `fs`, `ports`, `workspace`, `approvals`, `tools` and `overview`."""

import base64
import builtins
import uuid
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pinfold.client.paths import AnyPath, host_path, path_bytes
from pinfold.client.started import ProcessHandle, Request
from pinfold.contract import methods
from pinfold.contract.errors import NotFound, Problem
from pinfold.contract.files import (
    ChangedFile,
    Copied,
    Entry,
    LeftOut,
    Original,
    Start,
    Status,
    content_bytes,
    encode_content,
    encode_path,
)
from pinfold.contract.limits import MAX_CHUNK_BYTES, MAX_PAGE, MIB
from pinfold.contract.overview import SpendPeriod, WorkPage
from pinfold.contract.ports import ForwardedPort
from pinfold.contract.processes import Process, RunResult, StartedProcess, WindowSize
from pinfold.contract.sessions import Approval

_WRITE_PART_BYTES = 16 * MIB  # as base64, still within one line


class _Group:
    def __init__(self, request: Request) -> None:
        self._request = request


class Processes(_Group):
    """The processes in a session's sandbox."""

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
        self,
        session_id: str,
        command: str | Sequence[str],
        *,
        stdin: str | None = None,
        timeout: float | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> RunResult:
        """Run arguments, or a shell string, and collect its output as text. Cancelling this kills the command."""
        return await self._request(
            methods.PROCESSES_RUN,
            session_id=session_id,
            command=command,
            stdin=stdin,
            timeout=timeout,
            cwd=cwd,
            env=env,
        )

    async def start(
        self,
        session_id: str,
        command: str | Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        tty: bool | WindowSize | Mapping[str, int] = False,
        name: str | None = None,
        timeout: float | None = None,
        reader_timeout: float | None = None,
    ) -> ProcessHandle:
        """Returns at once. It waits `reader_timeout` seconds for a reader that is behind, and else drops old output."""
        started = await self._request(
            methods.PROCESSES_START,
            session_id=session_id,
            command=command,
            cwd=cwd,
            env=env,
            tty=tty,
            name=name,
            timeout=timeout,
            reader_timeout=reader_timeout,
            idempotency_key=uuid.uuid4().hex,
        )
        return ProcessHandle(self._request, session_id, started)

    async def started(self, session_id: str) -> builtins.list[StartedProcess]:
        """Those that `start` has started, oldest first, with the ended ones that are still remembered."""
        return (await self._request(methods.PROCESSES_LIST, session_id=session_id)).started

    async def get(self, session_id: str, process_id: str) -> ProcessHandle:
        """A handle on a process that any client has started."""
        for started in await self.started(session_id):
            if started.process_id == process_id:
                return ProcessHandle(self._request, session_id, started)
        raise NotFound(Problem(f"the session has no started process {process_id[:100]!r}", "processes.list"))


class Files(_Group):
    """The files in a session's workspace."""

    async def read(
        self, session_id: str, path: AnyPath, *, offset: int = 0, length: int | None = None, original: bool = False
    ) -> bytes:
        """With `original`, the file as it was when the session started."""
        data = bytearray()
        while True:
            chunk = await self._request(
                methods.FS_READ,
                session_id=session_id,
                **_path_arguments(path),
                **({"original": True} if original else {}),  # an older daemon knows no such parameter
                offset=offset + len(data),
                length=None if length is None else length - len(data),
            )
            data += chunk.data
            if chunk.eof or len(data) == length:
                return bytes(data)

    async def stream(self, session_id: str, path: AnyPath) -> AsyncGenerator[bytes, None]:
        """A file of any size, part by part."""
        offset = 0
        while data := await self.read(session_id, path, offset=offset, length=MAX_CHUNK_BYTES):
            yield data
            offset += len(data)

    async def read_text(self, session_id: str, path: AnyPath, *, encoding: str = "utf-8") -> str:
        """Line ends are left as they are."""
        return (await self.read(session_id, path)).decode(encoding)

    async def write(
        self, session_id: str, path: AnyPath, content: str | bytes, *, append: bool = False, mode: int | None = None
    ) -> int:
        """Returns the bytes written. Makes parent folders. Atomic up to 16 MiB, unless appending."""
        data = content_bytes(content)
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
        cursor, asked = None, {**_path_arguments(path), "recursive": recursive, "limit": MAX_PAGE}
        while True:
            page = await self._request(methods.FS_LIST, session_id=session_id, **asked, cursor=cursor)
            entries += page.entries
            if (cursor := page.next_cursor) is None:
                return entries

    async def delete(self, session_id: str, path: AnyPath, *, recursive: bool = False) -> None:
        await self._request(methods.FS_DELETE, session_id=session_id, **_path_arguments(path), recursive=recursive)

    async def stat(self, session_id: str, path: AnyPath, *, follow: bool = False) -> Status:
        """With `follow`, of what a link leads to."""
        return await self._request(methods.FS_STAT, session_id=session_id, **_path_arguments(path), follow=follow)

    async def exists(self, session_id: str, path: AnyPath) -> bool:
        try:
            await self.stat(session_id, path)
        except NotFound:
            return False
        return True

    async def mkdir(self, session_id: str, path: AnyPath, *, mode: int | None = None) -> None:
        """With its parents. A folder that exists is left as it is."""
        await self._request(methods.FS_MKDIR, session_id=session_id, **_path_arguments(path), mode=mode)

    async def move(self, session_id: str, path: AnyPath, to: AnyPath, *, overwrite: bool = False) -> None:
        paths = _path_arguments(path) | _path_arguments(to, "to")
        await self._request(methods.FS_MOVE, session_id=session_id, **paths, overwrite=overwrite)

    async def upload(self, session_id: str, source: AnyPath, path: AnyPath) -> Copied:
        """Streams a file or folder of this machine to `path`, with modes, times and links. Folders are merged."""
        local = str(host_path("source", source))
        return await self._request(methods.FS_UPLOAD, session_id=session_id, source=local, **_path_arguments(path))

    async def download(self, session_id: str, path: AnyPath, target: AnyPath) -> Copied:
        """The other way. It writes nothing outside `target`, and leaves out each `.git` inside a folder."""
        local = str(host_path("target", target))
        return await self._request(methods.FS_DOWNLOAD, session_id=session_id, **_path_arguments(path), target=local)


class Ports(_Group):
    """Ways from this machine's loopback to servers in a session's sandbox."""

    async def forward(self, session_id: str, port: int, *, host_port: int | None = None) -> ForwardedPort:
        """From any free port, by default. Forwarding a port again gives the same answer."""
        return await self._request(methods.PORTS_FORWARD, session_id=session_id, port=port, host_port=host_port)

    async def list(self, session_id: str) -> builtins.list[ForwardedPort]:
        return (await self._request(methods.PORTS_LIST, session_id=session_id)).ports

    async def close(self, session_id: str, port: int) -> None:
        await self._request(methods.PORTS_CLOSE, session_id=session_id, port=port)


@dataclass(frozen=True)
class Diff:
    files: list[ChangedFile]
    patch: bytes
    """For `git apply`. Its paths are relative to the session's folder."""
    start: Start | None = None
    """None outside a repository."""
    left_out: list[LeftOut] = field(default_factory=list)


@dataclass(frozen=True)
class Commits:
    """The agent's word: verify the pack, and trust only the patch."""

    pack: bytes
    """A git pack of the objects that the session has made; empty if it has made none."""
    base: str | None
    """What the start commit is in the sandbox."""
    head: str | None
    refs: dict[str, str]
    """Those that the session has made or moved, by their full names."""


class Workspace(_Group):
    async def diff(self, session_id: str, *, turn_id: str | None = None) -> Diff:
        """All changes since the start, as of now or of the end of a turn."""
        while True:
            first = chunk = await self._request(methods.WORKSPACE_DIFF, session_id=session_id, turn_id=turn_id)
            patch = bytearray(first.data)
            while not chunk.eof and chunk.patch_id == first.patch_id:
                chunk = await self._request(
                    methods.WORKSPACE_DIFF, session_id=session_id, turn_id=turn_id, offset=len(patch), with_files=False
                )
                patch += chunk.data
            if chunk.patch_id == first.patch_id:  # else a newer patch was made meanwhile
                return Diff(first.files, bytes(patch), first.start, first.left_out)

    async def summary(self, session_id: str, *, turn_id: str | None = None) -> Diff:
        """As `diff`, with an empty `patch`, which spares fetching it."""
        chunk = await self._request(methods.WORKSPACE_DIFF, session_id=session_id, turn_id=turn_id, length=0)
        return Diff(chunk.files, b"", chunk.start, chunk.left_out)

    async def commits(self, session_id: str, *, turn_id: str | None = None) -> Commits:
        """What the agent has done with git, as of now or of the end of a turn."""
        while True:
            first = chunk = await self._request(methods.WORKSPACE_COMMITS, session_id=session_id, turn_id=turn_id)
            pack = bytearray(first.data)
            while not chunk.eof and chunk.pack_id == first.pack_id:
                chunk = await self._request(
                    methods.WORKSPACE_COMMITS, session_id=session_id, turn_id=turn_id, offset=len(pack)
                )
                pack += chunk.data
            if chunk.pack_id == first.pack_id:  # else a newer pack was made meanwhile
                return Commits(bytes(pack), first.base, first.head, first.refs)

    async def originals(self, session_id: str, paths: Sequence[AnyPath]) -> list[Original | None]:
        """What each path held when the session started; None where there was no file."""
        names = [base64.b64encode(path_bytes("paths", path)).decode() for path in paths]
        found: list[Original | None] = []
        for at in range(0, len(names), MAX_PAGE):
            page = names[at : at + MAX_PAGE]
            found += (await self._request(methods.WORKSPACE_ORIGINALS, session_id=session_id, paths_base64=page)).files
        return found


class Approvals(_Group):
    """Tool calls that a policy holds for an answer."""

    async def list(self, session_id: str | None = None) -> builtins.list[Approval]:
        return (await self._request(methods.APPROVALS_LIST, session_id=session_id)).approvals

    async def respond(
        self, approval_id: str, allow: bool, *, reason: str | None = None, arguments: Mapping[str, Any] | None = None
    ) -> None:
        await self._request(
            methods.APPROVALS_RESPOND, approval_id=approval_id, allow=allow, reason=reason, arguments=arguments
        )


class Tools(_Group):
    """Calls of a session's `client_tools`."""

    async def respond(
        self, session_id: str, tool_call_id: str, result: Any = None, *, error: str | None = None
    ) -> None:
        """Answer an `agent.tool.start` that has `client_tool`, with a JSON value or with why the call failed."""
        await self._request(
            methods.TOOLS_RESPOND, session_id=session_id, tool_call_id=tool_call_id, result=result, error=error
        )


class Overview(_Group):
    """All jobs and sessions together."""

    async def list(
        self,
        search: str = "",
        *,
        state: str | None = None,
        agent: str | None = None,
        verdict: str | None = None,
        offset: int = 0,
        limit: int = 50,
    ) -> WorkPage:
        """A page of those that match: the idle ones, the working ones, then the ended ones, each newest first."""
        return await self._request(
            methods.OVERVIEW_LIST, search=search, state=state, agent=agent, verdict=verdict, offset=offset, limit=limit
        )

    async def spend(self, since: datetime, *, step: float, periods: int) -> builtins.list[SpendPeriod]:
        """What was spent in each period of `step` seconds."""
        return (await self._request(methods.OVERVIEW_SPEND, since=since, step=step, periods=periods)).periods


def _path_arguments(path: AnyPath, name: str = "path") -> dict[str, str]:
    text, exact = encode_path(path_bytes(name, path))
    return {name: text} if exact is None else {f"{name}_base64": exact}
