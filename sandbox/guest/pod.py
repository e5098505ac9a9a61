"""The guest's door in a pod: a loopback port, which the daemon reaches by port-forward.

The agent can dial it too, so a caller counts for nothing until it has sent the daemon's hello. The agent cannot
listen there in our place, since we hold the port from before it starts, nor overhear it, having no capability.
"""

from __future__ import annotations

import os
import socket
import sys
from hmac import compare_digest

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.link import frames, sockets
from pinfold.sandbox.guest.pod_setup import GUEST_PORT, TOKEN_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.sandbox.guest.link.channels import Link

_MAX_STRANGERS = 128
_HELLO_SECONDS = 30
_FIRST_CALL_SECONDS = 120  # the daemon calls only once the kubelet has said that we run


def take_token() -> str:
    with open(TOKEN_FILE) as file:
        os.unlink(TOKEN_FILE)
        return file.read()


class Door:
    """The port on which a pod's guest waits for a daemon that knows its token."""

    def __init__(self, link: Link, token: str, patience: float) -> None:
        self._link = link
        self._marker = frames.daemon_marker(token)
        self._patience = patience
        self._strangers: dict[sockets.Socket, loop.Task] = {}
        self._serving = loop.Task(_end_after(max(patience, _FIRST_CALL_SECONDS)))
        self._daemon: sockets.Socket | None = None

    async def keep(self) -> None:
        listener = sockets.listen_loopback(GUEST_PORT)
        # The kernel holds back those that have said nothing, so they cannot crowd out a daemon.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, _HELLO_SECONDS)
        while True:
            caller = await sockets.accept(listener)
            self._strangers[caller] = loop.Task(self._admit(caller))
            if len(self._strangers) > _MAX_STRANGERS:
                oldest = next(iter(self._strangers))
                self._strangers.pop(oldest).cancel()
                oldest.close()

    async def _admit(self, caller: sockets.Socket) -> None:
        # Woken only by a whole marker: a verdict on a part of one would let it be guessed byte by byte.
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, len(self._marker))
        await loop.readable(caller.fileno())
        del self._strangers[caller]
        try:
            is_daemon = compare_digest(caller.recv(len(self._marker), socket.MSG_PEEK), self._marker)
        except OSError:
            is_daemon = False
        if not is_daemon:
            caller.close()
            return
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        self._serving.cancel()
        if self._daemon:
            self._daemon.close()
        self._daemon, self._serving = caller, loop.Task(self._serve(caller))

    async def _serve(self, daemon: sockets.Socket) -> None:
        try:
            await self._link.serve(daemon.fileno(), daemon.fileno())
        except Exception:  # the clock must start however the stream ended
            sys.excepthook(*sys.exc_info())
        daemon.close()
        await _end_after(self._patience)


async def _end_after(patience: float) -> None:
    await loop.sleep(patience)
    os.write(2, b"no daemon came for %g s\n" % patience)
    os._exit(1)
