"""The daemon's end of the stream to a guest. All that comes over it is untrusted, and bounded in size."""

import json
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from anyio.abc import ByteStream, TaskGroup

from pinfold.common.wakeup import Signal
from pinfold.contract.errors import PinfoldError, Problem, SandboxUnavailable, TooLarge, error_of_type
from pinfold.sandbox.guest.link import frames

Json = dict[str, Any]
Relay = Callable[[int, ByteStream], Awaitable[None]]

_GUEST_CURES = {"fs.list", "fs.read", "processes.list", "recursive"}
_GUEST_ERRORS = {
    "not_found",
    "outside_workspace",
    "conflict",
    "too_large",
    "invalid_params",
    "overloaded",
    "unsupported",
}
_BACKLOG_BYTES = 1024 * 1024  # past this, senders wait
_MAX_BACKLOG_FRAMES = 100_000


class LinkBroken(SandboxUnavailable):
    """The stream has ended. The sandbox may still be there."""


class GuestMisbehaved(SandboxUnavailable):
    """The guest broke the protocol or stopped answering, so its sandbox must go."""


class Channel(ByteStream):
    """A call to the guest, or a connection relayed from it. `receive` raises the guest's refusal, if it refuses."""

    def __init__(self, link: "Link", number: int) -> None:
        self._link = link
        self._number = number
        self._is_call = number % 2 == 1
        self._inbox = bytearray()
        self._unrepaid = 0  # bytes received, and not yet given back as credit
        self._credit = frames.WINDOW
        self._peer_sent_eof = False
        self._sent_eof = False
        self._closed = False
        self._error: PinfoldError | None = None
        self._changed = Signal()
        self.result: Json = {}

    @property
    def is_closed(self) -> bool:
        return self._closed

    def carry_connection(self) -> None:
        """Makes a call act as a relayed connection: each direction ends by itself, and a refusal only breaks it."""
        self._is_call = False

    async def wait_closed(self) -> None:
        while not self._closed:
            await self._changed.wait()

    async def receive(self, max_bytes: int = frames.WINDOW) -> bytes:
        if data := await self.read(max_bytes):
            return data
        raise anyio.EndOfStream

    async def read(self, max_bytes: int = frames.WINDOW) -> bytes:
        """Like `receive`, but returns no bytes at the end."""
        while not self._inbox:
            if self._error is not None:
                raise self._failure()
            if self._closed or (self._peer_sent_eof and not self._is_call):
                return b""
            await self._changed.wait()
        data = bytes(self._inbox[:max_bytes])
        del self._inbox[:max_bytes]
        consumed = self._unrepaid - len(self._inbox)
        if consumed >= frames.WINDOW // 4 and not self._closed:
            self._link.put(frames.encode_credit(self._number, consumed))
            self._unrepaid -= consumed
        return data

    async def send(self, item: bytes) -> None:
        sent = 0
        while sent < len(item):
            await self._link.wait_for_room()
            if self._closed:
                if self._error is None and self._is_call:
                    return  # the guest has answered without needing the rest
                raise self._failure()
            if self._credit == 0:
                await self._changed.wait()
                continue
            part = item[sent : sent + min(self._credit, frames.MAX_DATA)]
            self._credit -= len(part)
            sent += len(part)
            self._link.put(frames.encode(frames.DATA, self._number, part))

    async def send_eof(self) -> None:
        if not self._closed and not self._sent_eof:
            self._sent_eof = True
            self._link.put(frames.encode(frames.EOF, self._number))

    async def aclose(self) -> None:
        """Cancels a call that has not answered. A relayed connection still gets what was sent."""
        if not self._closed:
            self._link.put(frames.encode(frames.CLOSE, self._number))
            self.end(None)

    def take(self, kind: int, payload: bytes) -> None:
        if kind == frames.DATA:
            self._inbox += payload
            self._unrepaid += len(payload)
            if self._unrepaid > frames.WINDOW:
                raise frames.FrameError("more data than it had credit for")
        elif kind == frames.CREDIT:
            self._credit += int.from_bytes(payload[:8], "big")
            if self._credit > frames.WINDOW:
                raise frames.FrameError("more credit than it owed")
        elif kind == frames.EOF:
            self._peer_sent_eof = True
        else:
            outcome = _parse_object(payload)
            if isinstance(result := outcome.get("result"), dict):
                self.result = result
                self.end(None)
            else:
                error_type = str(outcome.get("error"))
                message = str(outcome.get("message"))[:2000].encode(errors="replace").decode()
                cure = str(outcome.get("cure"))
                problem = Problem(message, cure) if cure in _GUEST_CURES else message
                if error_type == "unsupported":  # A guest says so only of a call that is newer than itself.
                    problem = Problem(message, "fromSessionId")
                self.end(error_of_type(error_type if error_type in _GUEST_ERRORS else "internal", problem))
        self._changed.notify()

    def end(self, error: PinfoldError | None) -> None:
        self._closed, self._error = True, error
        self._link.channels.pop(self._number, None)
        self._changed.notify()

    def _failure(self) -> Exception:
        return self._error if self._is_call and self._error else anyio.BrokenResourceError()


class Link:
    """Carries many channels over the one byte stream to a guest. One task reads frames, and one writes them."""

    def __init__(self, stream: ByteStream, token: str) -> None:
        nonce = secrets.token_hex(frames.NONCE_LENGTH // 2).encode()
        self._stream = stream
        self._hello = frames.daemon_marker(token) + nonce
        self._decoder = frames.Decoder(frames.guest_marker(token, nonce), frames.VERSION_LENGTH)
        self._unread: deque[tuple[int, int, bytes]] = deque()
        self._outbox: list[bytes] = []
        self._outbox_bytes = 0
        self._has_output = Signal()
        self._has_room = Signal()
        self._last_call = -1
        self._relays = 0
        self._scope = anyio.CancelScope()
        self.channels: dict[int, Channel] = {}
        self.failure: SandboxUnavailable | None = None

    async def greet(self) -> None:
        try:
            await self._stream.send(self._hello)
            while not self._unread:
                self._unread.extend(self._decoder.feed(await self._stream.receive()))
        except (anyio.EndOfStream, anyio.BrokenResourceError, OSError):
            raise LinkBroken("the sandbox ended before its guest answered") from None
        except frames.FrameError as error:
            raise GuestMisbehaved(f"the sandbox's guest sent {error}") from None
        version = self._unread.popleft()[2]
        if not version.isdigit() or int(version) != frames.VERSION:
            raise GuestMisbehaved(
                f"the sandbox's guest speaks protocol {version.lstrip(b'0').decode(errors='replace')!r}, "
                f"and this daemon speaks {frames.VERSION}; it was started by another version of Pinfold"
            )

    async def run(self, relay: Relay) -> SandboxUnavailable:
        """Carries the channels until the link fails, and says why it did."""
        try:
            with self._scope:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._flush)
                    await self._read(tasks, relay)
        finally:
            self.fail(LinkBroken("the connection to the sandbox was closed"))
        assert self.failure is not None
        return self.failure

    def fail(self, error: SandboxUnavailable) -> None:
        self.failure = self.failure or error
        for channel in list(self.channels.values()):
            channel.end(self.failure)
        self._outbox.clear()
        self._has_room.notify()
        self._scope.cancel()

    def open(self, call: str, request: Json) -> Channel:
        if self.failure:
            raise self.failure
        payload = json.dumps({"call": call, **request}).encode()
        if len(payload) > frames.MAX_PAYLOAD:
            raise TooLarge(f"the arguments take over {frames.MAX_PAYLOAD} bytes; put them in a file or on stdin")
        self._last_call += 2
        channel = self.channels[self._last_call] = Channel(self, self._last_call)
        self.put(frames.encode(frames.OPEN, self._last_call, payload))
        return channel

    def put(self, frame: bytes) -> None:
        if len(self._outbox) > _MAX_BACKLOG_FRAMES:
            self.fail(GuestMisbehaved("the sandbox's guest has stopped reading"))
        if self.failure:
            return
        self._outbox.append(frame)
        self._outbox_bytes += len(frame)
        self._has_output.notify()

    async def wait_for_room(self) -> None:
        while self._outbox_bytes > _BACKLOG_BYTES and not self.failure:
            await self._has_room.wait()

    async def _read(self, tasks: TaskGroup, relay: Relay) -> None:
        try:
            while not self.failure:
                if not self._unread:
                    self._unread.extend(self._decoder.feed(await self._stream.receive(256 * 1024)))
                    continue
                kind, number, payload = self._unread.popleft()
                if kind == frames.OPEN:
                    tasks.start_soon(self._serve_relay, relay, *self._admit_relay(number, payload))
                elif kind == frames.HELLO:
                    raise frames.FrameError("a second hello")
                elif channel := self.channels.get(number):
                    channel.take(kind, payload)
        except (anyio.EndOfStream, anyio.BrokenResourceError, OSError):
            self.fail(LinkBroken("the connection to the sandbox was lost"))
        except frames.FrameError as error:
            self.fail(GuestMisbehaved(f"the sandbox's guest sent {error}"))

    def _admit_relay(self, number: int, payload: bytes) -> tuple[int, Channel]:
        port = _parse_object(payload).get("port")
        if number % 2 or number in self.channels or not isinstance(port, int):
            raise frames.FrameError("a connection that it may not open")
        if sum(other % 2 == 0 for other in self.channels) >= frames.MAX_RELAYS:
            raise frames.FrameError("too many connections")
        channel = self.channels[number] = Channel(self, number)
        return port, channel

    async def _serve_relay(self, relay: Relay, port: int, channel: Channel) -> None:
        self._relays += 1
        try:
            # The gateway may still be busy with connections that their callers have dropped.
            if self._relays <= 2 * frames.MAX_RELAYS:
                await relay(port, channel)
        finally:
            self._relays -= 1
            await channel.aclose()

    async def _flush(self) -> None:
        try:
            while True:
                while not self._outbox:
                    await self._has_output.wait()
                data = b"".join(self._outbox)
                self._outbox.clear()
                await self._stream.send(data)
                self._outbox_bytes -= len(data)
                self._has_room.notify()
        except (anyio.BrokenResourceError, OSError):
            self.fail(LinkBroken("the connection to the sandbox was lost"))


def _parse_object(payload: bytes) -> Json:
    try:
        value = json.loads(payload.decode())
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise frames.FrameError("a message that is not a JSON object")
    return value
