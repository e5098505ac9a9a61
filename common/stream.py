"""A socket as an anyio stream, for the connections to a guest and to a model API.

Unlike anyio's own stream, it stays registered with the event loop between reads, gives what came before a reset, and
can tell whether an idle connection is still good.
"""

import asyncio
import select
from contextlib import suppress
from typing import Any, Self, cast

import anyio
from anyio.abc import ByteStream

from pinfold.common.wakeup import Signal

_READ_BYTES = 120 * 1024  # for asyncio's 256 KiB, malloc would map and unmap memory on every read
_MAX_UNREAD_BYTES = 512 * 1024  # past this, the socket is not read


class SocketStream(asyncio.Protocol, ByteStream):
    """One connected socket, and the bytes that have come on it but are not yet received."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._unread = bytearray()
        self._at_end = False
        self._failure: Exception | None = None
        self._is_backed_up = False
        self._readable = Signal()
        self._writable = Signal()

    @classmethod
    async def open(cls, **where: Any) -> Self:
        """Takes the arguments of `loop.create_connection`: a connected `sock`, or a `host` and a `port`."""
        transport, stream = await asyncio.get_running_loop().create_connection(cls, **where)
        with suppress(AttributeError):  # another event loop has its own buffer
            transport.max_size = _READ_BYTES  # type: ignore[attr-defined]
        return stream

    def is_quiet(self) -> bool:
        """Whether the socket is open at both ends, with nothing to read."""
        if self._unread or self._transport.is_closing():
            return False
        poll = select.poll()
        poll.register(self._transport.get_extra_info("socket"), select.POLLIN)
        return not poll.poll(0)

    async def receive(self, max_bytes: int = 65536) -> bytes:
        """What came before a reset is still given: a server may answer, and close, in the middle of a request."""
        while not self._unread:
            if self._failure:
                raise anyio.BrokenResourceError from self._failure
            if self._at_end:
                raise anyio.EndOfStream
            self._transport.resume_reading()
            await self._readable.wait()
        data = bytes(self._unread[:max_bytes])
        del self._unread[:max_bytes]
        return data

    async def send(self, item: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(item)
        while self._is_backed_up and not self._transport.is_closing():
            await self._writable.wait()
        if self._transport.is_closing():
            raise anyio.BrokenResourceError from self._failure

    async def send_eof(self) -> None:
        self._transport.write_eof()

    async def aclose(self) -> None:
        self._transport.abort()

    # The transport calls the methods below.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        if len(self._unread) > _MAX_UNREAD_BYTES:
            self._transport.pause_reading()
        self._readable.notify()

    def eof_received(self) -> bool:
        self._at_end = True
        self._readable.notify()
        return True  # our sending half stays open

    def connection_lost(self, exc: Exception | None) -> None:
        self._at_end, self._failure = True, exc
        self._readable.notify()
        self._writable.notify()

    def pause_writing(self) -> None:
        self._is_backed_up = True

    def resume_writing(self) -> None:
        self._is_backed_up = False
        self._writable.notify()
