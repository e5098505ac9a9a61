"""A container's attach stream.

Not through the `docker` package, which loses bytes that come with the headers and times out a silent stream.
"""

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.base import SandboxGone

_STDOUT = 1


class Attachment(ByteStream):
    """A container's stdin and stdout. The end of its stderr is kept in the given buffer.

    The output of a container that `has_terminal` comes as it is, and not in the engine's frames.
    """

    def __init__(self, connection: ByteStream, stderr: bytearray, *, has_terminal: bool = False) -> None:
        self._has_terminal = has_terminal
        self._connection = connection
        self._reader = BufferedByteReceiveStream(connection)
        self._stderr = stderr
        self._stream = self._left = 0  # of the engine's current frame

    async def open(self, container: str, api_version: str) -> None:
        request = (
            f"POST /v{api_version}/containers/{container}/attach?stream=1&stdin=1&stdout=1&stderr=1"
            "&detachKeys= HTTP/1.1\r\n"  # or Podman would hang up on the bytes of Ctrl-P and Ctrl-Q
            "Host: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0\r\n\r\n"
        )
        await self._connection.send(request.encode())
        status = (await self._reader.receive_until(b"\r\n\r\n", 65536))[9:12]
        if status == b"404":
            raise SandboxGone("the sandbox's container was removed")
        if status not in (b"101", b"200"):
            raise SandboxUnavailable(f"the Docker engine would not attach to the sandbox (HTTP {status.decode()})")

    async def receive(self, max_bytes: int = 65536) -> bytes:
        if self._has_terminal:
            return await self._reader.receive(max_bytes)
        while True:
            while not self._left:
                try:
                    header = await self._reader.receive_exactly(8)
                except anyio.IncompleteRead:
                    raise anyio.EndOfStream from None
                self._stream, self._left = header[0], int.from_bytes(header[4:], "big")
            data = await self._reader.receive(min(max_bytes, self._left))
            self._left -= len(data)
            if self._stream == _STDOUT:
                return data
            self._stderr += data
            del self._stderr[:-2000]

    async def send(self, item: bytes) -> None:
        await self._connection.send(item)

    async def send_eof(self) -> None:
        await self._connection.send_eof()

    async def aclose(self) -> None:
        await self._connection.aclose()
