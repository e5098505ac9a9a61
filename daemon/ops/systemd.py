"""What systemd hands a service, and what it wants to hear: a socket, and notices."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

import anyio

from pinfold.contract.errors import InvalidParams

_FIRST_DESCRIPTOR = 3
_STATUS_SECONDS = 2.0
_SEND_PATIENCE = 5


def take_listener() -> socket.socket | None:
    """The socket that we were started for. No child inherits it, or hears of it."""
    pid, count, *_ = (os.environ.pop(f"LISTEN_{name}", "") for name in ("PID", "FDS", "FDNAMES", "PIDFDID"))
    if pid != str(os.getpid()) or count in ("", "0"):
        return None
    with suppress(OSError):
        listener = socket.socket(fileno=_FIRST_DESCRIPTOR)
        listener.set_inheritable(False)
        is_unix_stream = (listener.family, listener.type) == (socket.AF_UNIX, socket.SOCK_STREAM)
        accepts = listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        if count == "1" and is_unix_stream and accepts and isinstance(listener.getsockname(), str):
            return listener
        listener.close()
    raise InvalidParams("systemd must pass one listening socket: give the unit one ListenStream=PATH, and Accept=no")


class Notifier:
    """Silent when no service manager listens."""

    def __init__(self) -> None:
        address, pid, microseconds = (os.environ.pop(n, "") for n in ("NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"))
        self._address = "\0" + address[1:] if address.startswith("@") else address
        is_watched = microseconds.isdecimal() and pid in ("", str(os.getpid()))
        self._watchdog_seconds = int(microseconds) / 1e6 if is_watched else 0

    async def report(self, describe: Callable[[], str]) -> None:
        """Says that we are ready, and goes on saying so from the event loop: if that hangs, systemd restarts us."""
        told = describe()
        await self._send(f"READY=1\nSTATUS={told}")
        while self._address:
            if self._watchdog_seconds:
                await self._send("WATCHDOG=1")
            await anyio.sleep(min(self._watchdog_seconds / 3 or _STATUS_SECONDS, _STATUS_SECONDS))
            if (status := describe()) != told:
                told = status
                await self._send(f"STATUS={status}")

    async def stopping(self) -> None:
        await self._send("STOPPING=1")

    async def _send(self, notice: str) -> None:
        if not self._address:
            return
        with (
            anyio.move_on_after(_SEND_PATIENCE),
            suppress(OSError),
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as manager,
        ):
            manager.connect(self._address)
            await anyio.wait_writable(manager)
            manager.send(notice.encode())
