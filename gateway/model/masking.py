"""Hides a secret that an upstream echoes."""

import re
from dataclasses import dataclass

from pinfold.contract.limits import MIB
from pinfold.contract.settings import ModelApi
from pinfold.gateway.model.events import Event, Piece

MASK = b"[masked]"
_FREE_CHARS = 3  # of a secret's start, such as `sk-`. Text that ends in more of it waits for what follows.
_MOST_HELD_BYTES = MIB


class Mask:
    """Finds a secret as it is, percent-encoded, or JSON-escaped up to three times.

    No spelling holds a line break, so a stream can be masked line by line.
    """

    def __init__(self, secret: str) -> None:
        self.secret = secret
        self._pattern = re.compile("".join(map(_spellings, secret)).encode())

    @property
    def is_plain_word(self) -> bool:
        """Local model servers take stand-ins such as `none`. Masking those would damage the model's own text."""
        return len(self.secret) < (16 if self.secret.isalpha() else 8)

    def __call__(self, data: bytes) -> bytes:
        return self._pattern.sub(MASK, data)

    def text(self, text: str) -> str:
        return self(text.encode(errors="replace")).decode(errors="replace")


class Masks:
    """Hides all the secrets of one model API."""

    def __init__(self, api: ModelApi) -> None:
        self.api = api
        certain = api.secrets()
        # The longest go first, as one may hold another.
        every = [Mask(secret) for secret in sorted(set(api.secrets(doubtful=True)), key=len, reverse=True)]
        self._for_errors = [mask for mask in every if mask.secret == api.secret or len(mask.secret) >= 8]
        # A header such as a project's name may rightly be in the model's text.
        self._for_output = [mask for mask in every if mask.secret in certain and not mask.is_plain_word]

    def error(self, data: bytes) -> bytes:
        for mask in self._for_errors:
            data = mask(data)
        return data

    def message(self, text: str) -> str:
        return self.error(text.encode(errors="replace")).decode(errors="replace")

    def output(self, data: bytes) -> bytes:
        for mask in self._for_output:
            data = mask(data)
        return data

    def for_stream(self) -> "StreamMask":
        return StreamMask([mask.secret for mask in self._for_output])


@dataclass
class _Tail:
    """The end of one streamed text, where that could be the start of a secret."""

    text: str
    pieces: list[tuple[Piece, int]]  # those that it came in, each with how many of its last characters


class StreamMask:
    """Hides a secret that comes a piece at a time. An event that has no part of one passes unchanged."""

    def __init__(self, secrets: list[str]) -> None:
        self._secrets = secrets
        self._tails: dict[str, _Tail] = {}  # by channel, since texts may interleave
        self._suspects: set[str] = set()  # the channels that the held events wait for
        self._held: list[Event] = []
        self._held_bytes = 0

    def take(self, event: Event) -> list[Event]:
        """Returns the events that may now be sent, in their order."""
        self._held.append(event)
        self._held_bytes += len(event.raw)
        for piece in event.pieces:
            self._follow(piece)
        if self._suspects and self._held_bytes < _MOST_HELD_BYTES and not event.ends_text:
            return []
        return self.flush()

    def flush(self) -> list[Event]:
        held, self._held, self._held_bytes = self._held, [], 0
        self._suspects.clear()
        return held

    def _follow(self, piece: Piece) -> None:
        channel = piece.channel
        tail = self._tails.pop(channel, None) or _Tail("", [])
        self._suspects.discard(channel)
        for secret in self._secrets:
            if 0 <= (start := (tail.text + piece.text).find(secret)) < len(tail.text):
                self._cut(tail, len(tail.text) - start)
                piece.text = MASK.decode() + piece.text[start + len(secret) - len(tail.text) :]
                tail = _Tail("", [])
        text = tail.text + piece.text
        if size := max((_overlap(text, secret) for secret in self._secrets), default=0):
            earlier = tail.pieces if size > len(piece.text) else []
            self._tails[channel] = _Tail(text[-size:], [*earlier[-size:], (piece, min(size, len(piece.text)))])
            if size > _FREE_CHARS:
                self._suspects.add(channel)

    @staticmethod
    def _cut(tail: _Tail, count: int) -> None:
        """Removes so many characters from the end. Those of an event that is already sent are past recall."""
        for piece, size in reversed(tail.pieces):
            if size := min(size, count):
                piece.text, count = piece.text[:-size], count - size


def _overlap(text: str, secret: str) -> int:
    """The length of the longest start of the secret, short of all of it, that the text ends in."""
    start = max(0, len(text) - len(secret) + 1)
    while (start := text.find(secret[0], start)) >= 0:
        if secret.startswith(text[start:]):
            return len(text) - start
        start += 1
    return 0


def _spellings(character: str) -> str:
    code = f"(?i:{ord(character):02x})"
    escaped = rf"|\\{{1,7}}{re.escape(character)}" if character in '/"\\' else ""
    return rf"(?:{re.escape(character)}|%{code}|\\\\{{0,3}}u00{code}{escaped})"
