"""A shell and file tools in a session's sandbox, for any model."""

from typing import TYPE_CHECKING

from pinfold.common.text import shortened
from pinfold.runtime.checks import require_seconds
from pinfold.runtime.errors import ConfigError, RunError
from pinfold.runtime.sandboxed.file_tools import MAX_OUTPUT_CHARS, file_tools, parameters
from pinfold.runtime.sandboxed.sessions import check_client, connected, run_shell
from pinfold.runtime.tools import Tool

if TYPE_CHECKING:
    from pinfold.client.surface import Surface
    from pinfold.contract.sessions import Session


def sandbox_tools(session: "Session | str", *, client: "Surface | None" = None, timeout: float = 600) -> list[Tool]:
    """`shell` and the tools of `filesystem`, in a live session that stays yours to stop. `timeout` is per command."""
    session_id = getattr(session, "session_id", session)
    if not isinstance(session_id, str) or not session_id:
        raise ConfigError(f"sandbox_tools needs a session or its id, not {type(session).__name__}")
    check_client(client)
    require_seconds(timeout, "timeout")

    async def shell(command: str) -> str:
        async with connected(client) as daemon:
            problem, output = await run_shell(daemon, session_id, command, timeout)
        if problem:
            raise RunError(f"{problem}\n{shortened(output, MAX_OUTPUT_CHARS)}")
        return shortened(output, MAX_OUTPUT_CHARS)

    about = "Run a command with /bin/sh in the workspace, and get its stdout and stderr. Each call has a new shell."
    schema = parameters({"command": {"type": "string", "minLength": 1}})
    return [Tool("shell", about, schema, execute=shell, kind="execute"), *file_tools(_Workspace(client, session_id))]


class _Workspace:
    def __init__(self, client: "Surface | None", session_id: str) -> None:
        self._client = client
        self._session_id = session_id

    async def read(self, path: str, offset: int, length: int) -> bytes:
        async with connected(self._client) as client:
            return await client.fs.read(self._session_id, path, offset=offset, length=length)

    async def write(self, path: str, data: bytes) -> None:
        async with connected(self._client) as client:
            await client.fs.write(self._session_id, path, data)

    async def names(self, path: str) -> list[str]:
        async with connected(self._client) as client:
            entries = await client.fs.list(self._session_id, path)
        return [entry.name + "/" * (entry.entry_type == "directory") for entry in entries]
