"""What a connection's client has yet to read."""

import socket
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar

import anyio

from pinfold.common.wakeup import Signal
from pinfold.contract.limits import KIB
from pinfold.daemon.rpc.quota import Quota

T = TypeVar("T")

_BACKLOG_BYTES = 256 * KIB


class Outbox:
    """Buffers what the socket does not take at once, and counts it against the client's quota."""

    def __init__(self, client: socket.socket, quota: Quota) -> None:
        self._socket = client
        self._quota = quota
        self._unsent = bytearray()
        self._broken = False
        self._filled = Signal()
        self._drained = Signal()

    @property
    def is_backed_up(self) -> bool:
        return len(self._unsent) > _BACKLOG_BYTES

    def put(self, data: bytes) -> None:
        """Never waits, so that reading goes on while a client only writes, and a cancelled task cuts no line short."""
        sent = 0 if self._unsent else self._send(data)
        if sent < len(data):
            self._unsent += memoryview(data)[sent:]
            self._quota.add(len(data) - sent)
            self._filled.notify()

    async def in_turn(self, source: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """Makes an answer that may be large: a few at a time from one source, and no faster than the client reads."""
        async with self._quota.lane((self, source)):
            while self.is_backed_up or self._broken:
                await self._drained.wait()
            # All clients share this lane. It is taken last, so that one that does not read never holds it.
            async with self._quota.lane(source):
                return await make()

    async def flushed(self) -> None:
        while self._unsent:
            await self._drained.wait()

    async def write_forever(self) -> None:
        while True:
            while not self._unsent:
                await self._filled.wait()
            await anyio.wait_writable(self._socket)
            sent = self._send(self._unsent)
            del self._unsent[:sent]
            self._quota.add(-sent)
            if not self.is_backed_up:
                self._drained.notify()

    def _send(self, data: bytes | bytearray) -> int:
        try:
            return self._socket.send(data, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return 0
        except OSError:  # the client has gone, but the calls that it sent are still carried out
            self._broken = True
            return len(data)
