"""The framing of the one byte stream between daemon and guest. No I/O; both ends import it.

A connection opens with a hello each way, and all before a hello is dropped: an engine's attach stream can still hold
half a frame of a dead daemon. The daemon's hello is its token and a fresh nonce. The guest's is its own token, that
nonce and its version, so neither a stale reply nor a process in the sandbox can pass for it.

After that, frames carry numbered channels: odd ones opened by the daemon (calls), even ones by the guest (relayed
connections). Each direction of a channel has a window of credit, so that a download cannot delay a kill.
"""

from __future__ import annotations

import struct

VERSION = 1  # of the frames and of the guest's calls; the hello's shape never changes

HELLO, OPEN, DATA, CREDIT, EOF, CLOSE = range(6)  # OPEN and CLOSE carry a JSON object

WINDOW = 512 * 1024
MAX_DATA = 64 * 1024
MAX_PAYLOAD = 8 * 1024 * 1024
MAX_RELAYS = 128
TOKEN_VARIABLE = "PINFOLD_TOKEN"
NONCE_LENGTH = 32
VERSION_LENGTH = 4

_HEADER = struct.Struct("!BII")
_TRAILER = 0xFE  # in no hello, so the start of one cannot complete a dead daemon's frame


class FrameError(Exception):
    """The peer broke the framing."""


def daemon_marker(token: str) -> bytes:
    return b"<pinfold:" + token[: len(token) // 2].encode()


def guest_marker(token: str, nonce: bytes) -> bytes:
    return b">pinfold:" + token[len(token) // 2 :].encode() + nonce


def encode(kind: int, channel: int, payload: bytes = b"") -> bytes:
    return b"%b%b%c" % (_HEADER.pack(kind, channel, len(payload)), payload, _TRAILER)


def encode_credit(channel: int, amount: int) -> bytes:
    return encode(CREDIT, channel, amount.to_bytes(4, "big"))


class Decoder:
    """Bytes in, `(kind, channel, payload)` out. A hello's payload is the `tail` bytes after its marker."""

    def __init__(self, marker: bytes, tail: int) -> None:
        self._marker = marker
        self._hello_length = len(marker) + tail
        self._buffer = bytearray()
        self._in_step = False

    def feed(self, data: bytes) -> list[tuple[int, int, bytes]]:
        """After a FrameError, everything up to the next hello is dropped."""
        buffer = self._buffer
        unsearched = max(0, len(buffer) - self._hello_length)
        buffer += data
        frames = []
        hello_at = buffer.rfind(self._marker, unsearched)
        if hello_at >= 0:
            del buffer[:hello_at]
            self._in_step = len(buffer) >= self._hello_length
            if self._in_step:
                frames.append((HELLO, 0, bytes(buffer[len(self._marker) : self._hello_length])))
                del buffer[: self._hello_length]
        if not self._in_step:
            del buffer[: -self._hello_length]
            return frames
        while len(buffer) >= _HEADER.size:
            kind, channel, length = _HEADER.unpack_from(buffer)
            end = _HEADER.size + length
            if not OPEN <= kind <= CLOSE or length > MAX_PAYLOAD or (len(buffer) > end and buffer[end] != _TRAILER):
                self._in_step = False
                raise FrameError(f"a malformed frame (kind {kind}, {length} bytes)")
            if len(buffer) <= end:
                break
            frames.append((kind, channel, bytes(buffer[_HEADER.size : end])))
            del buffer[: end + 1]
        return frames
