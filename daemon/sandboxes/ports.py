"""Ports of the host's loopback that lead to servers in a sandbox. Only the host can open such a connection."""

import json
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from anyio.abc import ByteStream, SocketListener, TaskGroup

from pinfold.contract.errors import Conflict, NotFound, Overloaded, PinfoldError
from pinfold.contract.limits import KIB, MAX_PORT_CONNECTIONS, MAX_PORTS
from pinfold.contract.ports import HOST_ADDRESS, ForwardedPort
from pinfold.sandbox.link.connection import GuestConnection

log = logging.getLogger(__name__)

_READ_BYTES = 256 * KIB
_BROKEN = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


@dataclass
class _Forward:
    """One listener, with all its connections."""

    host_port: int
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    closed: anyio.Event = field(default_factory=anyio.Event)


class Ports:
    """One session's forwarded ports. They are kept in `file`, so that the next daemon opens the same ones."""

    def __init__(self, tasks: TaskGroup, file: Path) -> None:
        self._tasks = tasks
        self._file = file
        self._forwards: dict[int, _Forward] = {}
        self._connections = 0
        self._has_warned = False  # since there were last few connections
        self.warn: Callable[[str, str], None] | None = None  # takes an error's type and message, for the session's log

    def describe(self) -> list[ForwardedPort]:
        return [ForwardedPort(port=port, host_port=each.host_port) for port, each in sorted(self._forwards.items())]

    def forward(self, guest: GuestConnection, port: int, host_port: int | None) -> ForwardedPort:
        if port not in self._forwards:
            if len(self._forwards) >= MAX_PORTS:
                raise Overloaded(f"a session may have {MAX_PORTS} forwarded ports; close one")
            self._listen(guest, port, host_port)
            self._save()
        if host_port not in (None, actual := self._forwards[port].host_port):
            raise Conflict(f"port {port} is already forwarded from {actual}; close it first")
        return ForwardedPort(port=port, host_port=actual)

    def reopen(self, guest: GuestConnection) -> None:
        """After a restart. A port that another program has taken meanwhile stays closed."""
        with suppress(OSError, ValueError):
            for port, host_port in json.loads(self._file.read_bytes()):
                try:
                    self._listen(guest, port, host_port)
                except Conflict as error:
                    log.warning("port %d is no longer forwarded: %s", port, error)

    async def close(self, port: int) -> None:
        if port not in self._forwards:
            raise NotFound(f"port {port} of the sandbox is not forwarded")
        forward = self._forwards.pop(port)
        self._save()
        forward.scope.cancel()
        await forward.closed.wait()

    async def close_all(self) -> None:
        while self._forwards:
            await self.close(next(iter(self._forwards)))

    def _save(self) -> None:
        with suppress(OSError):  # On a full volume the ports work until the daemon exits.
            self._file.write_text(json.dumps([(port, each.host_port) for port, each in self._forwards.items()]))

    def _listen(self, guest: GuestConnection, port: int, host_port: int | None) -> None:
        try:
            listener = socket.create_server((HOST_ADDRESS, host_port or 0), backlog=1024)
        except OSError as error:
            cause = (error.strerror or "").partition(" (")[0]
            raise Conflict(f"cannot listen on {HOST_ADDRESS}:{host_port or 0}: {cause}; choose another port") from None
        forward = self._forwards[port] = _Forward(listener.getsockname()[1])
        self._tasks.start_soon(self._serve, guest, port, listener, forward)

    async def _serve(self, guest: GuestConnection, port: int, listening: socket.socket, forward: _Forward) -> None:
        try:
            with forward.scope, listening:
                async with await SocketListener.from_socket(listening) as listener, anyio.create_task_group() as tasks:
                    while True:
                        try:
                            client = await listener.accept()
                        except OSError:  # the caller has gone, or we are out of descriptors
                            await anyio.sleep(0.05)
                            continue
                        tasks.start_soon(self._carry, guest, port, client)
        except Exception:
            log.exception("a fault in Pinfold has closed forwarded port %d", port)
        finally:
            forward.closed.set()

    async def _carry(self, guest: GuestConnection, port: int, client: ByteStream) -> None:
        if self._connections >= MAX_PORT_CONNECTIONS:
            if self.warn and not self._has_warned:  # TCP cannot give the caller a cause.
                self.warn("overloaded", f"forwarded ports carry {MAX_PORT_CONNECTIONS} connections; more are closed")
            self._has_warned = True
            await anyio.aclose_forcefully(client)
            return
        self._connections += 1
        try:
            with suppress(PinfoldError):  # The sandbox has gone.
                async with client, await guest.open("ports.connect", {"port": port}) as channel:
                    channel.carry_connection()
                    async with anyio.create_task_group() as tasks:

                        async def bring_in() -> None:
                            # What a server has sent before it closed is still for the client.
                            if not await _copy(client, channel) and not channel.is_closed:
                                tasks.cancel_scope.cancel()

                        tasks.start_soon(bring_in)
                        if await _copy(channel, client):
                            await channel.wait_closed()
                        tasks.cancel_scope.cancel()
        finally:
            self._connections -= 1
            self._has_warned &= self._connections > MAX_PORT_CONNECTIONS // 2


async def _copy(source: ByteStream, sink: ByteStream) -> bool:
    """Passes the end on too. False if either has broken."""
    try:
        with suppress(anyio.EndOfStream):
            while True:
                await sink.send(await source.receive(_READ_BYTES))
        await sink.send_eof()
    except _BROKEN:
        return False
    return True
