"""The guest's end of the stream: takes hellos, runs a task for each channel, and keeps to its credit."""

from __future__ import annotations

import errno
import json
import os

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.link import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import Any

    Json = dict[str, Any]
    Handler = Callable[["Channel", Json], Awaitable[Json]]

_ERROR_TYPES = {
    errno.ENOENT: "not_found",
    errno.ENAMETOOLONG: "invalid_params",
    errno.E2BIG: "too_large",
    errno.EFBIG: "too_large",
    errno.EAGAIN: "overloaded",
    errno.ENOMEM: "overloaded",
    errno.EMFILE: "overloaded",
}


def describe(error: Exception) -> Json:
    if isinstance(error, Refusal):
        return {"error": error.error_type, "message": str(error), "cure": error.cure}
    if isinstance(error, OSError):
        return {"error": _ERROR_TYPES.get(error.errno or 0, "conflict"), "message": str(error)}
    return {"error": "internal", "message": f"the guest failed: {error!r}"}


class Channel:
    """One call or relayed connection: what has come in, and how much may be sent."""

    task: loop.Task

    def __init__(self, link: Link, number: int) -> None:
        self._link = link
        self._number = number
        self._inbox: list[bytes] = []
        self._at_eof = False
        self.closed = False
        self._credit = frames.WINDOW
        self._consumed = 0
        self._changed = loop.Signal()

    def take(self, kind: int, payload: bytes) -> None:
        if kind == frames.DATA:
            self._inbox.append(payload)
        elif kind == frames.CREDIT:
            self._credit += int.from_bytes(payload, "big")
        else:
            self._at_eof = True
            self.closed = kind == frames.CLOSE
        self._changed.notify()

    async def wait_closed(self) -> None:
        while not self.closed:
            await self._changed.wait()

    async def receive(self) -> bytes:
        """Empty at the end."""
        while not self._inbox and not self._at_eof:
            await self._changed.wait()
        data = b"".join(self._inbox)
        self._inbox.clear()
        self._consumed += len(data)
        if self._consumed >= frames.WINDOW // 4:
            self._link.put(frames.encode_credit(self._number, self._consumed))
            self._consumed = 0
        return data

    async def receive_all(self) -> bytes:
        parts = []
        while part := await self.receive():
            parts.append(part)
        return b"".join(parts)

    async def send(self, data: bytes) -> None:
        sent = 0
        while sent < len(data):
            while self._credit <= 0:
                await self._changed.wait()
            part = data[sent : sent + min(self._credit, frames.MAX_DATA)]
            self._credit -= len(part)
            sent += len(part)
            self._link.put(frames.encode(frames.DATA, self._number, part))

    def send_eof(self) -> None:
        self._link.put(frames.encode(frames.EOF, self._number))

    async def copy_to(self, fd: int) -> None:
        """Reads on to the end even if nobody takes it, so that the sender never waits for good."""
        while data := await self.receive():
            await loop.write(fd, data)

    async def copy_from(self, fd: int) -> None:
        while data := await loop.read(fd):
            await self.send(data)


class Link:
    """The open channels, and the frames that wait to be written. It outlasts each daemon."""

    def __init__(self, token: str, handlers: dict[str, Handler]) -> None:
        self._token = token
        self._handlers = handlers
        self._channels: dict[int, Channel] = {}
        self._outbox: list[bytes] = []
        self._has_output = loop.Signal()
        self._last_relay = 0
        self._connected = False
        self._room = loop.Signal()

    async def serve(self, source: int, sink: int) -> None:
        """Until the stream ends. What the daemon had open ends with it; the agent does not."""
        os.set_blocking(source, False)
        os.set_blocking(sink, False)
        decoder = frames.Decoder(frames.daemon_marker(self._token), frames.NONCE_LENGTH)
        try:
            with loop.Task(self._flush(sink)):
                while data := await loop.read(source):
                    try:
                        for frame in decoder.feed(data):
                            self._take(*frame)
                    except frames.FrameError:
                        self._reset()
        finally:
            self._reset()

    def put(self, frame: bytes) -> None:
        self._outbox.append(frame)
        self._has_output.notify()

    def can_open(self) -> bool:
        return self._connected and sum(number % 2 == 0 for number in self._channels) < frames.MAX_RELAYS

    async def wait_for_room(self) -> None:
        while not self.can_open():
            await self._room.wait()

    def open(self, request: Json, handler: Handler) -> None:
        self._last_relay += 2
        self.put(frames.encode(frames.OPEN, self._last_relay, json.dumps(request).encode()))
        self._start(self._last_relay, handler, request)

    def _take(self, kind: int, number: int, payload: bytes) -> None:
        if kind == frames.HELLO:
            self._reset()
            self.put(frames.guest_marker(self._token, payload) + b"%0*d" % (frames.VERSION_LENGTH, frames.VERSION))
            self._connected = True
            self._room.notify()
        elif kind == frames.OPEN:
            self._start(number, self._dispatch, json.loads(payload))
        elif number in self._channels:
            # A relayed connection is not cancelled: it first passes on what it has.
            if kind == frames.CLOSE and number % 2:
                self._channels.pop(number).task.cancel()
            else:
                self._channels[number].take(kind, payload)

    async def _dispatch(self, channel: Channel, request: Json) -> Json:
        if request["call"] not in self._handlers:
            raise Refusal("unsupported", f"this session's guest is older than the daemon, and lacks {request['call']}")
        return await self._handlers[request["call"]](channel, request)

    def _start(self, number: int, handler: Handler, request: Json) -> None:
        async def run() -> None:
            try:
                outcome: Json = {"result": await handler(channel, request)}
            except Exception as error:
                outcome = describe(error)
            del self._channels[number]
            self.put(frames.encode(frames.CLOSE, number, json.dumps(outcome).encode()))
            self._room.notify()

        channel = self._channels[number] = Channel(self, number)
        channel.task = loop.Task(run())

    def _reset(self) -> None:
        self._connected = False
        while self._channels:
            self._channels.popitem()[1].task.cancel()
        self._outbox.clear()

    async def _flush(self, sink: int) -> None:
        while True:
            while not self._outbox:
                await self._has_output.wait()
            data = b"".join(self._outbox)
            self._outbox.clear()
            await loop.write(sink, data)
