"""Accepts connections, from the daemon's own user alone."""

import logging
import os
import socket
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import UNIXSocketStream

from pinfold.contract.errors import Conflict, InvalidRequest, Overloaded, PinfoldError
from pinfold.contract.limits import MAX_CONNECTIONS
from pinfold.daemon.rpc import Connection, error_reply
from pinfold.daemon.supervisor import Supervisor
from pinfold.sandbox import unix

log = logging.getLogger(__name__)


@contextmanager
def listening(path: Path) -> Iterator[socket.socket]:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _remove_stale(path)
    with unix.listen(path, MAX_CONNECTIONS) as listener:
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


class Server:
    def __init__(self, listener: socket.socket, supervisor: Supervisor) -> None:
        self._listener = listener
        self._supervisor = supervisor
        self.connections: set[Connection] = set()

    async def run(self) -> None:
        self._listener.setblocking(False)
        async with anyio.create_task_group() as tasks:
            try:
                while True:
                    await anyio.wait_readable(self._listener)
                    try:
                        client, _ = self._listener.accept()
                    except OSError:  # it has gone, or we are out of descriptors
                        await anyio.sleep(0.01)
                        continue
                    if refusal := self._refusal(client):
                        with client, suppress(OSError):
                            client.send(error_reply(None, refusal) + b"\n", socket.MSG_DONTWAIT)
                        continue
                    stream = await UNIXSocketStream.from_socket(client)
                    connection = Connection(stream, self._supervisor)
                    self.connections.add(connection)
                    tasks.start_soon(self._serve, stream, connection)
            finally:
                for connection in self.connections:
                    connection.close()

    def _refusal(self, client: socket.socket) -> PinfoldError | None:
        _, uid, _ = struct.unpack("3I", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if uid != os.geteuid():
            return InvalidRequest(f"this daemon serves only the user with uid {os.geteuid()}; start one of your own")
        if len(self.connections) >= MAX_CONNECTIONS:
            return Overloaded(f"the daemon has {MAX_CONNECTIONS} connections; close some, as one can carry many calls")
        return None

    async def _serve(self, stream: UNIXSocketStream, connection: Connection) -> None:
        self._supervisor.changed.notify()
        try:
            async with stream:
                await connection.serve()
        except Exception:
            log.exception("a fault in Pinfold has closed a connection")
        finally:
            self.connections.discard(connection)
            self._supervisor.changed.notify()


def _remove_stale(path: Path) -> None:
    try:
        if not stat.S_ISSOCK(path.lstat().st_mode):
            raise Conflict(f"{path} exists and is not a socket; move it, or set PINFOLD_SOCKET to another path")
        with suppress(BlockingIOError):
            unix.connect(path).close()
    except FileNotFoundError:
        return None
    except ConnectionRefusedError:
        return path.unlink()
    raise Conflict(f"another daemon is listening on {path}; use it, or set PINFOLD_SOCKET to another path")
