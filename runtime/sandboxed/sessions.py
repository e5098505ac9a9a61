"""The runtime's way to the daemon. The client is imported only when it is used."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import anyio

from pinfold.contract.errors import DaemonUnavailable, InvalidParams, PinfoldError, SessionNotFound
from pinfold.runtime.errors import ConfigError, RunError

if TYPE_CHECKING:
    from pinfold.client.surface import Surface
    from pinfold.contract.sessions import CreateParams, Session
    from pinfold.contract.settings import SandboxSettings


@dataclass(frozen=True, eq=False)
class Access:
    """How a runner reaches its daemon, and where its sessions work."""

    client: "Surface | None"
    folder: str = ""
    sandbox: "SandboxSettings | None" = None


def check_client(client: object) -> None:
    from pinfold.client.surface import Surface

    if client is not None and not isinstance(client, Surface):
        raise ConfigError(f"'client' must be an async pinfold.Client, not {type(client).__name__}")


def session_params(kind: str, settings: Mapping[str, Any]) -> "CreateParams":
    from pinfold.contract.sessions import CreateParams

    given = {name: value for name, value in settings.items() if value is not None}
    if (cwd := given.get("cwd")) is not None:
        if not isinstance(cwd, str | os.PathLike) or not os.path.isdir(folder := os.path.expanduser(cwd)):
            raise ConfigError(f"'cwd' must be a folder that exists, not {cwd!r}")
        given["cwd"] = os.path.abspath(folder)
    try:
        return CreateParams.from_python({**given, "kind": kind})
    except InvalidParams as error:
        raise ConfigError(str(error)) from None


@asynccontextmanager
async def connected(client: "Surface | None") -> AsyncIterator["Surface"]:
    """The given client, or one on the shared daemon, which is started if need be."""
    from pinfold.client.client import Client

    if client is not None:
        yield client
    else:
        async with Client(start_daemon=True) as shared:
            yield shared


@asynccontextmanager
async def holding(daemons: Sequence[Access], sessions: Mapping[str, str]) -> AsyncIterator[tuple["Surface", Access]]:
    """A client of the daemon that has all these sessions, which are given by their steps' names.

    With no runner to go by it tries the shared daemon, but does not start it: the ids may be a stranger's.
    """
    from pinfold.client.client import Client

    for access in daemons or [Access(None)]:
        async with connected(access.client) if daemons else Client() as client:
            try:
                found = [await client.get_session(session_id) for session_id in sessions.values()]
            except SessionNotFound:
                continue
            except DaemonUnavailable:
                if daemons:
                    raise
                continue
            yield client, next((each for each in daemons if each.folder == found[0].cwd), access)
            return
    listed = ", ".join(f"{name} ({session_id})" for name, session_id in sessions.items())
    raise RunError(f"no daemon of the workflow's runners has the files of {listed}; the runners must share one")


@asynccontextmanager
async def owned_session(client: "Surface", kind: str, **settings: Any) -> AsyncIterator["Session"]:
    """The session has ended when the block is left, however that is. If this process dies, the daemon stops it."""
    created: list[Session] = []
    failures: list[Exception] = []

    async def create() -> None:
        try:
            with anyio.CancelScope(shield=True):
                created.append(await client.create_session(kind, attached=True, **settings))
        except Exception as error:
            failures.append(error)

    try:
        # In a task of its own: asyncio's own cancellation passes a shield, and we would never learn the id.
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(create)
        if failures:
            raise failures[0]
        yield created[0]
    finally:
        for session in created:
            with suppress(PinfoldError), anyio.CancelScope(shield=True):
                await client.stop_session(session.session_id)


async def run_shell(client: "Surface", session_id: str, command: str, timeout: float) -> tuple[str | None, str]:
    """What went wrong, if anything, and stdout and stderr in the order in which they came."""
    ran = await client.processes.run(session_id, f"exec 2>&1; {command}", timeout=timeout)
    problem = f"timed out after {timeout:g} s" if ran.timed_out else f"exit code {ran.exit_code}"
    return None if ran.exit_code == 0 else problem, ran.stdout + ran.stderr
