"""One connection to the daemon, carrying one call or one subscription at a time.

A plain non-blocking socket, because it closes without awaiting and belongs to no event loop.
"""

import json
import os
import socket
import struct
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

import anyio
import anyio.lowlevel

from pinfold.common import unix
from pinfold.contract.errors import DaemonUnavailable, InvalidParams, TooLarge, error_from_wire
from pinfold.contract.limits import MAX_LINE_BYTES, MIB
from pinfold.contract.methods import Method, P, R

Json = dict[str, Any]

_BACKLOG_PATIENCE = 30
_SILENCE_SECONDS = 10  # after which we ask, on another connection, whether the daemon still answers
_ANSWER_SECONDS = 45


class NobodyListens(DaemonUnavailable):
    """No daemon is on the socket, so starting one would help."""


class ConnectionLost(DaemonUnavailable):
    """The daemon may or may not have acted on the call."""


def encode_request(method: Method[P, R], params: P) -> bytes:
    wire: Json = {}
    try:
        wire = params.to_wire()
        line = _encode({"jsonrpc": "2.0", "id": 1, "method": method.name, "params": wire})
    except ValueError as error:
        for name, value in wire.items():
            try:
                _encode(value)
            except UnicodeEncodeError:
                raise InvalidParams(f"'{name}' holds bytes that are not UTF-8; convert it first") from None
        raise InvalidParams(f"the arguments of {method.name} cannot be sent as JSON: {error}") from None
    if len(line) >= MAX_LINE_BYTES:
        raise TooLarge(f"{method.name} would be {len(line)} bytes, and the limit is {MAX_LINE_BYTES}; send less")
    return line + b"\n"


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


class Connection:
    """A socket to the daemon, and the lines that have come on it but are not yet read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        self._opened_by = os.getpid()
        self._lines: deque[bytes] = deque()
        self._partial: list[bytes] = []
        self._is_probe = False
        self.daemon_pid = 0
        weakref.finalize(self, self._socket.close)  # a client need not be closed

    @classmethod
    async def open(cls, path: Path) -> Self:
        connection = cls(path)
        try:
            await connection._connect()
            connection._check_peer()
        except BaseException:
            connection.close()
            raise
        return connection

    def close(self) -> None:
        self._socket.close()

    def is_stale(self) -> bool:
        """Between calls, anything to read means that the daemon has hung up."""
        if self._opened_by != os.getpid():  # after a fork, the parent still uses it
            return True
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    async def call(self, method: Method[P, R], request: bytes) -> R:
        """Closes the connection unless the call got its own answer, which would otherwise go to the next call."""
        try:
            await self._send(request)
            while "method" in (answer := await self.receive()):
                pass  # a notification that a newer daemon has added
        except BaseException:
            self.close()
            raise
        if answer.get("id") is None:
            self.close()
        if "error" in answer:
            raise error_from_wire(answer["error"])
        return method.result.from_wire(answer.get("result"))

    @property
    def closed(self) -> bool:
        return self._socket.fileno() < 0

    async def receive(self) -> Json:
        while not self._lines:
            *whole, rest = (await self._read()).split(b"\n")
            if whole:
                whole[0] = b"".join([*self._partial, whole[0]])
                self._partial.clear()
                self._lines.extend(line for line in whole if line.strip())
            self._partial.append(rest)
        try:
            message = json.loads(self._lines.popleft())
        except ValueError:
            message = None
        if not isinstance(message, dict):
            raise DaemonUnavailable(f"what listens on {self._path} is not a Pinfold daemon; check PINFOLD_SOCKET")
        return message

    async def _until(self, is_ready: Callable[[socket.socket], Awaitable[None]]) -> None:
        """A call or a stream may be silent for any time, but only while the daemon itself answers."""
        while True:
            with anyio.move_on_after(None if self._is_probe else _SILENCE_SECONDS):
                return await is_ready(self._socket)
            await self._require_an_answer()

    async def _require_an_answer(self) -> None:
        # Any reply will do. A daemon that has gone shows on this connection itself.
        with anyio.move_on_after(_ANSWER_SECONDS), closing(Connection(self._path)) as probe:
            probe._is_probe = True
            with suppress(NobodyListens, ConnectionLost):
                await probe._connect()
                await probe._send(b"{}\n")
                await probe.receive()
            return
        raise DaemonUnavailable(
            f"the daemon on {self._path} (pid {self.daemon_pid}) has not answered for "
            f"{_SILENCE_SECONDS + _ANSWER_SECONDS} s; see its log, or end that process, and the next one takes over"
        )

    async def _read(self) -> bytes:
        await self._until(anyio.wait_readable)
        try:
            data = self._socket.recv(MIB // 4)
        except BlockingIOError:
            return b""
        except OSError:
            data = b""
        if not data:
            raise ConnectionLost(
                f"the daemon on {self._path} went away before it answered, and may have acted on the call; see its log"
            )
        return data

    async def _send(self, data: bytes) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._socket.send(rest, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                await self._until(anyio.wait_writable)
            except OSError:
                return  # the daemon may have said why it hung up; reading finds out

    async def _connect(self) -> None:
        with anyio.move_on_after(_BACKLOG_PATIENCE):
            while True:
                try:
                    with unix.address(self._path) as address:
                        return self._socket.connect(address)
                except BlockingIOError:  # the daemon's backlog is full
                    await anyio.sleep(0.01)
                except (FileNotFoundError, ConnectionRefusedError):
                    raise NobodyListens(
                        f"no daemon answers on {self._path}; run `pinfold daemon`, or pass start_daemon=True"
                    ) from None
                except OSError as error:
                    raise DaemonUnavailable(
                        f"cannot connect to {self._path}: {error.strerror or error}; "
                        "set PINFOLD_SOCKET to a short path in a folder of your own"
                    ) from None
        raise DaemonUnavailable(f"the daemon on {self._path} accepts no connections; restart it")

    def _check_peer(self) -> None:
        """Prompts and keys go only to our own user."""
        credentials = struct.Struct("iII")
        self.daemon_pid, uid, _ = credentials.unpack(
            self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
        )
        # With socket activation the listener is the service manager's; the socket's owner then says whose it is.
        if uid != os.geteuid() and not (uid == 0 and self._path.stat().st_uid == os.geteuid()):
            raise DaemonUnavailable(
                f"the daemon on {self._path} belongs to uid {uid}, not to you ({os.geteuid()}); "
                "set PINFOLD_SOCKET to a path in a folder of your own"
            )
