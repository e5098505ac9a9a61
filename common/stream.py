"""A socket as an anyio stream, for the connections to a guest and to a model API.

Unlike anyio's own stream, it stays registered with the event loop between reads, gives what came before a reset, and
can tell whether an idle connection is still good.
"""

import asyncio
import select
from contextlib import suppress
from typing import Any, Self

import anyio
from anyio.abc import ByteStream

_READ_BYTES = 120 * 1024  # for asyncio's 256 KiB, malloc would map and unmap memory on every read


class _Reader(asyncio.StreamReader):
    """Counts the bytes that it holds, and keeps a failure back until they are read."""

    unread = 0
    failure: BaseException | None = None

    def set_exception(self, exc: BaseException) -> None:
        """What came before a reset is still read: a server may answer, and close, in the middle of a request."""
        self.failure = exc
        self.feed_eof()

    def feed_data(self, data: Any) -> None:
        self.unread += len(data)
        super().feed_data(data)


class SocketStream(ByteStream):
    """One connected socket, on an asyncio transport."""

    def __init__(self, reader: _Reader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, **where: Any) -> Self:
        """Takes the arguments of `loop.create_connection`: a connected `sock`, or a `host` and a `port`."""
        loop, reader = asyncio.get_running_loop(), _Reader(limit=256 * 1024)
        transport, protocol = await loop.create_connection(lambda: asyncio.StreamReaderProtocol(reader), **where)
        with suppress(AttributeError):  # another event loop has its own buffer
            transport.max_size = _READ_BYTES  # type: ignore[attr-defined]
        return cls(reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    def is_quiet(self) -> bool:
        """Whether the socket is open at both ends, with nothing to read."""
        if self._reader.unread or self._writer.is_closing():
            return False
        poll = select.poll()
        poll.register(self._writer.get_extra_info("socket"), select.POLLIN)
        return not poll.poll(0)

    async def receive(self, max_bytes: int = 65536) -> bytes:
        if not (data := await self._reader.read(max_bytes)):
            if self._reader.failure:
                raise anyio.BrokenResourceError from self._reader.failure
            raise anyio.EndOfStream
        self._reader.unread -= len(data)
        return data

    async def send(self, item: bytes) -> None:
        try:
            self._writer.write(item)
            await self._writer.drain()
        except OSError as error:
            raise anyio.BrokenResourceError from error

    async def send_eof(self) -> None:
        self._writer.write_eof()

    async def aclose(self) -> None:
        self._writer.transport.abort()
