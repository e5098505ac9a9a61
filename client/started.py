"""A process that runs in a sandbox while its caller does other things."""

import uuid
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Protocol

from pinfold.contract import methods
from pinfold.contract.files import content_bytes, encode_content
from pinfold.contract.limits import MIB
from pinfold.contract.methods import Method, P, R
from pinfold.contract.processes import Logs, StartedProcess


class Request(Protocol):
    """Calls a method. An argument that is None is left out."""

    async def __call__(self, method: Method[P, R], /, **arguments: object) -> R: ...


@dataclass(frozen=True)
class Output:
    """Some of what a process wrote."""

    stream: str
    """`stdout` or `stderr`. A terminal has only `stdout`."""
    data: bytes
    offset: int
    """Of its first byte, counting both streams."""
    dropped: int = 0
    """The bytes just before it that the sandbox no longer had."""


class ProcessHandle:
    """Each of its calls carries on across a restart of the daemon."""

    def __init__(self, request: Request, session_id: str, started: StartedProcess) -> None:
        self._request = request
        self._address = {"session_id": session_id, "process_id": started.process_id}
        self.session_id = session_id
        self.process_id = started.process_id
        self.started = started
        """The process as it was when this handle was made."""

    async def logs(self, *, offset: int = 0, follow: bool = False) -> Logs:
        """One page of output. With `follow`, waits until there is some, or the process has ended."""
        return await self._request(
            methods.PROCESSES_LOGS, **self._address, offset=offset, follow=follow, encoding="base64"
        )

    async def output(self, *, offset: int = 0) -> AsyncGenerator[Output, None]:
        """What it has written from that offset, and then what it writes, until it ends."""
        while True:
            page = await self.logs(offset=offset, follow=True)
            dropped = page.dropped
            for chunk in page.chunks:
                yield Output(chunk.stream, data := chunk.data, offset + dropped, dropped)
                offset, dropped = offset + dropped + len(data), 0
            if page.eof:
                await self.logs(offset=offset)  # tells the sandbox that it need keep nothing for this reader
                return

    async def write(self, content: str | bytes) -> None:
        """To its stdin or terminal. Waits while the process is behind with reading."""
        data = content_bytes(content)
        for start in range(0, len(data), MIB):
            text, encoding = encode_content(data[start : start + MIB], "base64")
            await self._input(content=text, encoding=encoding)

    async def close_input(self) -> None:
        """Closes its stdin, or types Ctrl-D on its terminal."""
        await self._input(eof=True)

    async def resize(self, rows: int, cols: int) -> None:
        await self._request(methods.PROCESSES_RESIZE, **self._address, rows=rows, cols=cols)

    async def wait(self, *, timeout: float | None = None, kill_on_cancel: bool = False) -> StartedProcess:
        """Its `exit_code` is None if it still runs after `timeout` seconds.

        With `kill_on_cancel`, the process is killed if this call is cancelled, or this program dies.
        """
        return await self._request(
            methods.PROCESSES_WAIT, **self._address, timeout=timeout, kill_on_hangup=kill_on_cancel
        )

    async def kill(self, signal: str | int = "TERM", *, tree: bool = True) -> list[int]:
        """Returns the pids that got the signal."""
        return (await self._request(methods.PROCESSES_KILL, **self._address, signal=signal, tree=tree)).killed

    async def _input(self, **arguments: object) -> None:
        await self._request(methods.PROCESSES_INPUT, **self._address, **arguments, idempotency_key=uuid.uuid4().hex)
