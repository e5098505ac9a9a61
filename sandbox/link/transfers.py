"""The host's end of an upload and of a download. The file work runs in a thread, and streams through a call."""

import io
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import anyio
from anyio import from_thread
from anyio.to_thread import run_sync

from pinfold.contract import files, limits
from pinfold.contract.errors import Conflict, NotFound, Overloaded, error_of_type
from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.files.copying import Receiver, Sender
from pinfold.sandbox.link.channels import Channel, Json
from pinfold.sandbox.link.connection import GuestConnection

_BUFFER_BYTES = 128 * limits.KIB
# A copy can take long, and must not use up the threads that start and end sessions.
_THREADS = anyio.CapacityLimiter(16)
_UNDER_WAY = anyio.Semaphore(limits.MAX_COPIES)  # with those that wait for a thread


async def upload(guest: GuestConnection, params: files.UploadParams, max_bytes: int) -> files.Copied:
    rules, source = _rules(max_bytes, with_git=True), os.fsencode(params.source)

    def send() -> Sender:
        sender = Sender(sink := io.BufferedWriter(raw := _ChannelFile(channel), _BUFFER_BYTES), rules)
        try:
            with _in_folder_of(os.path.realpath(source)) as (folder, name):
                sender.send(folder, name, source)
            sink.flush()
        finally:
            raw.close()  # so that nothing tries to flush what a failure has left
        return sender

    if not await run_sync(os.path.exists, source):
        raise NotFound(f"there is nothing at {params.source}")
    async with _copying(guest, "fs.upload", params, rules) as channel:
        sender = await run_sync(send, limiter=_THREADS)
        await channel.send_eof()
        await channel.read()  # raises the guest's refusal
    return _result(sender)


async def download(guest: GuestConnection, params: files.DownloadParams) -> files.Copied:
    # Git runs what a repository's settings and hooks say, so one that a sandbox wrote must not reach the host unasked.
    rules, target = _rules(limits.MAX_COPY_BYTES, with_git=False), os.fsencode(params.target)

    def receive() -> Receiver:
        receiver = Receiver(source := io.BufferedReader(_ChannelFile(channel), _BUFFER_BYTES), rules)
        source.peek(1)  # The guest's refusal comes before any folder is made.
        with _in_folder_of(target, make=True) as (folder, name):
            receiver.receive(folder, name, target)
        return receiver

    async with _copying(guest, "fs.download", params, rules) as channel:
        return _result(await run_sync(receive, limiter=_THREADS))


@asynccontextmanager
async def _copying(guest: GuestConnection, call: str, params: files.PathParams, rules: Json) -> AsyncIterator[Channel]:
    try:
        _UNDER_WAY.acquire_nowait()
    except anyio.WouldBlock:
        raise Overloaded(
            f"{limits.MAX_COPIES} copies are under way; wait for some, or copy their folder in one"
        ) from None
    try:
        async with await guest.open(call, {"path": params.raw_path.decode("latin-1"), "rules": rules}) as channel:
            yield channel
    finally:
        _UNDER_WAY.release()


class _ChannelFile(io.RawIOBase):
    """A call to the guest as a file, for a worker thread."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        from_thread.check_cancelled()
        room = memoryview(buffer)
        data = from_thread.run(self._channel.read, len(room))
        room[: len(data)] = data
        return len(data)

    def write(self, buffer: Any) -> int:
        from_thread.check_cancelled()
        from_thread.run(self._channel.send, data := bytes(buffer))
        return len(data)


@contextmanager
def _in_folder_of(path: bytes, *, make: bool = False) -> Iterator[tuple[int, bytes]]:
    """Its folder, opened, and its name there. A refusal of the copying code leaves as an error of the protocol's."""
    parent, name = os.path.split(path.rstrip(b"/") or b"/.")
    try:
        if make:
            os.makedirs(parent, exist_ok=True)
        folder = os.open(parent, os.O_PATH | os.O_DIRECTORY)
    except OSError as error:
        raise Conflict(f"cannot use the folder {files.encode_path(parent)[0]}: {error.strerror}") from None
    try:
        yield folder, name
    except Refusal as refusal:
        raise error_of_type(refusal.error_type, str(refusal)) from None
    finally:
        os.close(folder)


def _rules(max_bytes: int, *, with_git: bool) -> Json:
    return {"bytes": max_bytes, "entries": limits.MAX_COPY_ENTRIES, "depth": limits.MAX_COPY_DEPTH, "withGit": with_git}


def _result(copy: Sender | Receiver) -> files.Copied:
    skipped = [files.encode_path(path[:4096])[0] for path in copy.skipped]
    return files.Copied(files=copy.files, size=copy.content_bytes, skipped=skipped, skipped_count=copy.skipped_count)
