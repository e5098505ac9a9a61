"""Writes what a guest's job sends to a file."""

from typing import BinaryIO

from anyio.abc import ByteReceiveStream
from anyio.to_thread import run_sync

_BATCH_BYTES = 2**20  # enough to be worth a trip to a thread


async def receive_into(file: BinaryIO, job: ByteReceiveStream, max_bytes: int) -> bool:
    """False if it sent more than that; the rest is then left unread."""
    pending = bytearray()
    async for chunk in job:
        pending += chunk
        if file.tell() + len(pending) > max_bytes:
            return False
        if len(pending) >= _BATCH_BYTES:
            await run_sync(file.write, pending)
            pending.clear()
    file.write(pending)
    return True
