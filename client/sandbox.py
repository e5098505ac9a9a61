"""One session's sandbox as an object, so that no call needs its id."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

import anyio

from pinfold.client.groups import Files, Ports, Processes, Workspace

if TYPE_CHECKING:
    from pinfold.client.surface import Surface

A = ParamSpec("A")
T = TypeVar("T")


def _of(group: str, method: Callable[Concatenate[Any, str, A], T]) -> Callable[Concatenate[Any, A], T]:
    """A method of one of the client's groups, with the session's id filled in."""

    @functools.wraps(method)
    def call(self: "_OfSession", /, *args: A.args, **kwargs: A.kwargs) -> T:
        return method(getattr(self._client, group), self.session_id, *args, **kwargs)

    signature = inspect.signature(method)
    others = [each for each in signature.parameters.values() if each.name != "session_id"]
    call.__signature__ = signature.replace(parameters=others)  # type: ignore[attr-defined]
    return call


class _OfSession:
    def __init__(self, client: "Surface", session_id: str) -> None:
        self._client = client
        self.session_id = session_id


class SandboxFiles(_OfSession):
    """The files in its workspace."""

    read = _of("fs", Files.read)
    read_text = _of("fs", Files.read_text)
    stream = _of("fs", Files.stream)
    write = _of("fs", Files.write)
    list = _of("fs", Files.list)
    stat = _of("fs", Files.stat)
    exists = _of("fs", Files.exists)
    mkdir = _of("fs", Files.mkdir)
    move = _of("fs", Files.move)
    delete = _of("fs", Files.delete)
    upload = _of("fs", Files.upload)
    download = _of("fs", Files.download)


class SandboxPorts(_OfSession):
    """Its forwarded ports."""

    forward = _of("ports", Ports.forward)
    list = _of("ports", Ports.list)
    close = _of("ports", Ports.close)


class SandboxHandle(_OfSession):
    """Commands, files and ports of one session. Leaving `async with` stops the session; its files and patch stay."""

    run = _of("processes", Processes.run)
    start = _of("processes", Processes.start)
    started = _of("processes", Processes.started)
    process = _of("processes", Processes.get)
    diff = _of("workspace", Workspace.diff)

    @property
    def files(self) -> SandboxFiles:
        return SandboxFiles(self._client, self.session_id)

    @property
    def ports(self) -> SandboxPorts:
        return SandboxPorts(self._client, self.session_id)

    async def url(self, port: int) -> str:
        """Forwards that port, and returns its HTTP address on this machine."""
        return (await self.ports.forward(port)).url

    async def stop(self) -> None:
        await self._client.stop_session(self.session_id, completed=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.stop()
