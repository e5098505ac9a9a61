"""Reads the bodies of one session's model requests, in bounded memory and disk.

A conversation with images can be hundreds of megabytes. Such a body goes to a file, and only its text stays in memory.
"""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryFile

import anyio

from pinfold.common.wakeup import Signal
from pinfold.contract.limits import KIB, MIB
from pinfold.gateway.http.serving import Caller, Refusal

MAX_BODY_BYTES = 512 * MIB  # the most that a vendor takes: OpenAI
MAX_TEXT_BYTES = 32 * MIB  # of a body without its attachments; many times any model's context
MAX_UNSPOOLED_BYTES = 8 * MIB
MAX_HELD_BYTES = 64 * MIB  # in memory, of all one session's requests together
MAX_SPOOLED_BYTES = 1024 * MIB  # likewise, on disk

# Only base64 is dropped, and only after more of it, so the JSON keeps its structure whatever this matches.
_BASE64 = rb"[A-Za-z0-9+/=]"
_ATTACHMENT = re.compile(
    rb'("(?:data|image_url|file_data|url)": ?"(?:data:[^",]{0,100},)?%b{300})%b*' % (_BASE64, _BASE64)
)
_LOOK_BACK = KIB  # more than is kept of an attachment, so that one which spans two reads matches again


def count_attachments(text: bytes) -> int:
    return sum(1 for _ in _ATTACHMENT.finditer(text))


class SpooledBody:
    """A body in a file that has no name, so that a crash leaves nothing behind."""

    def __init__(self, folder: Path | None) -> None:
        with _refusing_without_disk():
            self._file = TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def close(self) -> None:
        self._file.close()

    async def append(self, data: bytes) -> None:
        self._size += len(data)
        with _refusing_without_disk():
            while data:
                data = data[await anyio.to_thread.run_sync(self._file.write, data) :]

    async def replace_end(self, size: int, data: bytes) -> None:
        self._size = self._file.seek(self._size - size)
        await self.append(data)

    async def parts(self) -> AsyncIterator[bytes]:
        for offset in range(0, self._size, MIB):
            size = min(MIB, self._size - offset)
            yield await anyio.to_thread.run_sync(os.pread, self._file.fileno(), size, offset)


class _Room:
    """A number of bytes that requests take shares of, in their order."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._queue = asyncio.Lock()
        self._freed = Signal()

    @asynccontextmanager
    async def share(self, size: int) -> AsyncIterator[Callable[[int], None]]:
        """Yields a function that shrinks the share to a size."""

        def shrink(kept: int) -> None:
            nonlocal size
            self._free, size = self._free + size - kept, kept
            self._freed.notify()

        async with self._queue:
            while self._free < size:
                await self._freed.wait()
            self._free -= size
        try:
            yield shrink
        finally:
            shrink(0)


class BodyReader:
    """A request that finds no room waits, unread."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._memory = _Room(MAX_HELD_BYTES)
        self._disk = _Room(MAX_SPOOLED_BYTES)

    @asynccontextmanager
    async def read(self, caller: Caller, length: int | None) -> AsyncIterator[tuple[bytes | SpooledBody, bytes]]:
        """Yields the body, and its text: the same JSON with each attachment cut short."""
        size = MAX_BODY_BYTES if length is None else length
        _check_size(size, 0)
        if length is not None and length <= MAX_UNSPOOLED_BYTES:
            async with self._memory.share(size):
                whole = b"".join([data async for data in caller.body()])
                yield whole, _ATTACHMENT.sub(rb"\1", whole)
            return
        async with AsyncExitStack() as stack:
            shrink_disk = await stack.enter_async_context(self._disk.share(size))
            shrink_memory = await stack.enter_async_context(self._memory.share(min(size, MAX_TEXT_BYTES)))
            stack.callback((body := SpooledBody(self._folder)).close)
            text = await _spool(caller, body)
            shrink_disk(len(body))
            shrink_memory(len(text))
            yield body, text


async def _spool(caller: Caller, body: SpooledBody) -> bytes:
    text = bytearray()
    async for data in caller.body():
        text[-_LOOK_BACK:] = _ATTACHMENT.sub(rb"\1", bytes(text[-_LOOK_BACK:]) + data)
        _check_size(len(body) + len(data), len(text))
        await body.append(data)
    return bytes(text)


def _check_size(body: int, text: int) -> None:
    if body > MAX_BODY_BYTES or text > MAX_TEXT_BYTES:
        most = f"{MAX_BODY_BYTES // MIB} MiB, and {MAX_TEXT_BYTES // MIB} MiB besides its images and files"
        raise Refusal(413, f"a model request may have at most {most}")


@contextmanager
def _refusing_without_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(507, f"a large model request cannot be kept in the state folder: {error.strerror}") from None
