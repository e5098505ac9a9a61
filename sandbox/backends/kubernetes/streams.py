"""Exec and port-forward, as byte streams over the API server's WebSockets."""

import json
from abc import abstractmethod
from contextlib import suppress
from typing import Any

import aiohttp
import anyio
from anyio.abc import ByteStream

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.link.connection import Unreachable

PROTOCOL = "v4.channel.k8s.io"  # the newest that both speak

_STDOUT, _STDERR, _STATUS = 1, 2, 3
_PORT_DATA, _PORT_ERROR = 0, 1


class _Channels(ByteStream):
    """A WebSocket whose messages each begin with the number of a channel. We write to channel 0."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._unread = b""

    @abstractmethod
    def _take(self, channel: int, data: bytes) -> bytes:
        """What of it is for the reader."""

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while not self._unread:
            message = await self._socket.receive()
            if message.type != aiohttp.WSMsgType.BINARY:
                raise anyio.EndOfStream
            self._unread = message.data and self._take(message.data[0], message.data[1:])
        data, self._unread = self._unread[:max_bytes], self._unread[max_bytes:]
        return data

    async def send(self, item: bytes) -> None:
        try:
            await self._socket.send_bytes(b"\0" + item)
        except (aiohttp.ClientError, OSError):
            raise anyio.BrokenResourceError from None

    async def send_eof(self) -> None:
        await self.aclose()  # the protocol has no half close

    async def aclose(self) -> None:
        with anyio.move_on_after(1, shield=True):
            await self._socket.close()


class ForwardedPort(_Channels):
    """A pod's port as a byte stream, through the API server."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        super().__init__(socket)
        self._unopened = {_PORT_DATA, _PORT_ERROR}

    def _take(self, channel: int, data: bytes) -> bytes:
        if channel in self._unopened:  # each begins with the port's number
            self._unopened.remove(channel)
            data = data[2:]
        if channel == _PORT_ERROR and data:
            raise anyio.EndOfStream
        return data


class Execution(_Channels):
    """A command's stdin and stdout."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse, patience: float) -> None:
        super().__init__(socket)
        self._patience = patience
        self._stderr = self._status = b""

    def _take(self, channel: int, data: bytes) -> bytes:
        if channel == _STDERR:
            self._stderr = (self._stderr + data)[-1000:]
        elif channel == _STATUS and data:
            self._status = data
        return data if channel == _STDOUT else b""

    async def answer(self) -> Any:
        """Its next line, as JSON."""
        line = b""
        with suppress(anyio.EndOfStream, ValueError):
            while not line.endswith(b"\n") and len(line) < 4096:
                line += await self.receive()
            return json.loads(line)
        if not (self._status or self._stderr or line):
            raise Unreachable("the stream to the pod was cut", self._patience)
        said = (self._stderr or self._status or line).decode(errors="replace").strip()
        raise SandboxUnavailable(f"the pod could not be prepared: {said}")
