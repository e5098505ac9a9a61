"""Splits a model's stream into its server-sent events, and says what each carries. No I/O."""

import json
import re
from collections.abc import Iterator
from typing import Any

_Spot = tuple[dict[str, Any], str, object]  # where a piece may be: an object, a key of it, and its channel

CHAT_CHUNK, CHAT_END = "chat.chunk", "chat.end"
_LAST_KINDS = ("message_stop", "error", "response.completed", "response.incomplete", "response.failed", CHAT_END)
_IDLE_KINDS = ("ping", "keepalive")
_OPENING_KINDS = ("response.created", "response.queued", "response.in_progress")
_ANTHROPIC_DELTAS = ("text", "thinking", "partial_json")
_CHAT_DELTAS = ("content", "refusal", "reasoning", "reasoning_content")
_CHANNEL_FIELDS = ("type", "index", "item_id", "output_index", "content_index", "summary_index")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def json_object(data: bytes) -> dict[str, Any]:
    try:
        return as_object(json.loads(data.decode("utf-8-sig", errors="replace")))
    except (ValueError, RecursionError):
        return {}


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


class Piece:
    """What an event adds to one text, to the reasoning or to a tool's input."""

    def __init__(self, holder: dict[str, Any], name: str, place: object) -> None:
        self._holder, self._name = holder, name
        self.received: str = holder[name]
        self.channel = repr(place)
        """The same for all the pieces of one text."""

    @property
    def text(self) -> str:
        return str(self._holder[self._name])

    @text.setter
    def text(self, text: str) -> None:
        self._holder[self._name] = text


class Event:
    """One event or comment. Its bytes are passed on as they came, unless one of its `pieces` is changed."""

    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        lines = raw.removeprefix(_BYTE_ORDER_MARK).splitlines()
        data = b"".join(line[5:] for line in lines if line.startswith(b"data:"))
        self.data = json_object(data)
        self.kind = _kind_of(self.data) or (CHAT_END if data.strip() == b"[DONE]" else "")
        self.is_idle = not data or self.kind in _IDLE_KINDS
        found = _chat_pieces(self.data) if self.kind == CHAT_CHUNK else _typed_pieces(self.data)
        self.pieces = [Piece(holder, name, place) for holder, name, place in found if _has_text(holder, name)]

    @property
    def output_bytes(self) -> int:
        """Some servers send their reasoning under two names at once."""
        return sum(len(text.encode(errors="replace")) for text in {piece.received for piece in self.pieces})

    @property
    def is_last(self) -> bool:
        return self.kind in _LAST_KINDS

    @property
    def ends_choice(self) -> bool:
        """Of Chat Completions, where only the usage follows."""
        return any(choice.get("finish_reason") for choice in _objects(self.data.get("choices")))

    @property
    def ends_text(self) -> bool:
        return self.is_last or self.kind.endswith(("_stop", ".done")) or self.ends_choice

    @property
    def is_opening(self) -> bool:
        """Whether a server may send it before it has taken the call on."""
        if self.kind == "message_start":  # Anthropic states the input here. A gateway that has yet to ask does not.
            usage = as_object(as_object(self.data.get("message")).get("usage"))
            return not any(count for name, count in usage.items() if name.endswith("input_tokens"))
        if self.kind == CHAT_CHUNK:
            return not (self.pieces or self.ends_choice)
        return self.is_idle or self.kind in _OPENING_KINDS

    def encode(self) -> bytes:
        if all(piece.text == piece.received for piece in self.pieces):
            return self.raw
        names = (line + b"\n" for line in self.raw.splitlines() if line and not line.startswith(b"data:"))
        return b"%bdata: %b\n\n" % (b"".join(names), json.dumps(self.data).encode())


def _kind_of(data: dict[str, Any]) -> str:
    """Chat Completions names no types, and some compatible servers send a bare error."""
    if kind := data.get("type") or (data.get("error") and "error"):
        return str(kind)
    return CHAT_CHUNK if "choices" in data or "usage" in data else ""


def _typed_pieces(data: dict[str, Any]) -> Iterator[_Spot]:
    place = [data.get(name) for name in _CHANNEL_FIELDS]
    yield data, "delta", place
    yield from ((as_object(data.get("delta")), name, place) for name in _ANTHROPIC_DELTAS)


def _chat_pieces(data: dict[str, Any]) -> Iterator[_Spot]:
    for choice in _objects(data.get("choices")):
        delta = as_object(choice.get("delta"))
        yield from ((delta, name, name) for name in _CHAT_DELTAS)
        for detail in _objects(delta.get("reasoning_details")):
            yield from ((detail, name, (name, detail.get("index"))) for name in ("text", "summary"))
        for call in _objects(delta.get("tool_calls")):
            yield as_object(call.get("function")), "arguments", ("call", call.get("index"))


def _has_text(holder: dict[str, Any], name: str) -> bool:
    return isinstance(text := holder.get(name), str) and bool(text)


def _objects(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


class EventReader:
    """Gathers a stream's bytes into whole events. No agent can act on less than one."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    @property
    def pending_bytes(self) -> int:
        return len(self._unfinished)

    def feed(self, data: bytes) -> list[Event]:
        events, start, searched = [], 0, max(0, len(self._unfinished) - 2)
        self._unfinished += data
        for end in [blank.end() for blank in _BLANK_LINE.finditer(self._unfinished, searched)]:
            events.append(Event(bytes(self._unfinished[start:end])))
            start = end
        del self._unfinished[:start]
        return events

    def finish(self) -> Iterator[Event]:
        """A last event that lacks its blank line."""
        if self._unfinished:
            yield Event(bytes(self._unfinished))
