"""Accepts connections, from the daemon's own user alone."""

import logging
import os
import socket
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio

from pinfold.common import unix
from pinfold.contract.errors import Conflict, InvalidRequest, PinfoldError
from pinfold.contract.limits import MAX_CONNECTIONS
from pinfold.daemon.rpc.caller import CALLER_PID
from pinfold.daemon.rpc.connection import Connection, Routes
from pinfold.daemon.rpc.messages import error_reply
from pinfold.daemon.rpc.quota import Quota, Quotas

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
    """Serves each client that connects. It calls `on_change` whenever `connections` has changed."""

    def __init__(self, listener: socket.socket, routes: Routes, on_change: Callable[[], None]) -> None:
        self._listener = listener
        self._routes = routes
        self._on_change = on_change
        self._quotas = Quotas()
        self.connections: set[socket.socket] = set()

    async def run(self) -> None:
        self._listener.setblocking(False)
        async with anyio.create_task_group() as tasks:
            while True:
                await anyio.wait_readable(self._listener)
                try:
                    client, _ = self._listener.accept()
                except OSError:  # the client has gone, or we are out of descriptors
                    await anyio.sleep(0.01)
                    continue
                client.setblocking(False)
                try:
                    pid = _own_users_pid(client)
                    tasks.start_soon(self._serve, client, pid, self._quotas.open(pid))
                except PinfoldError as refusal:
                    with client, suppress(OSError):
                        client.send(error_reply(None, refusal), socket.MSG_NOSIGNAL)

    async def _serve(self, client: socket.socket, pid: int, quota: Quota) -> None:
        CALLER_PID.set(pid)
        self.connections.add(client)
        self._on_change()
        try:
            await Connection(client, quota, self._routes).serve()
        except Exception:
            log.exception("a fault in Pinfold has closed a connection")
        finally:
            client.close()
            quota.close()
            self.connections.discard(client)
            self._on_change()


def _own_users_pid(client: socket.socket) -> int:
    pid, uid, _ = struct.unpack("3I", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if uid != os.geteuid():
        raise InvalidRequest(f"this daemon serves only the user with uid {os.geteuid()}; start one of your own")
    return int(pid)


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
