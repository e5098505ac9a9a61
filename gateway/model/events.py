"""Splits a model's stream into its server-sent events, and says what each carries. No I/O."""

import json
import re
from collections.abc import Iterator
from typing import Any

_LAST_KINDS = ("message_stop", "error", "response.completed", "response.incomplete", "response.failed")
_IDLE_KINDS = ("ping", "keepalive")
_OPENING_KINDS = ("response.created", "response.queued", "response.in_progress")
_ANTHROPIC_DELTAS = ("text", "thinking", "partial_json")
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


class Event:
    """One event or comment. Its bytes are passed on as they came, unless its `delta` is changed."""

    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        lines = raw.removeprefix(_BYTE_ORDER_MARK).splitlines()
        data = b"".join(line[5:] for line in lines if line.startswith(b"data:"))
        self.data = json_object(data)
        # Some compatible servers send a bare error, with no type.
        self.kind = str(self.data.get("type") or ("error" if self.data.get("error") else ""))
        self.is_idle = not data or self.kind in _IDLE_KINDS
        self._holder, self._name = self.data, "delta"
        if inner := as_object(self.data.get("delta")):
            self._holder, self._name = inner, next((name for name in _ANTHROPIC_DELTAS if name in inner), "")
        piece = self._holder.get(self._name)
        self.delta = piece if isinstance(piece, str) else ""
        """The piece of text, reasoning or a tool's input that it adds."""
        self._received_delta = self.delta

    @property
    def channel(self) -> str:
        """The same for all the pieces of one text."""
        return repr([self.data.get(name) for name in _CHANNEL_FIELDS])

    @property
    def is_last(self) -> bool:
        return self.kind in _LAST_KINDS

    @property
    def ends_text(self) -> bool:
        return self.is_last or self.kind.endswith(("_stop", ".done"))

    @property
    def is_opening(self) -> bool:
        """Whether a server may send it before it has taken the call on."""
        if self.kind == "message_start":  # Anthropic states the input here. A gateway that has yet to ask does not.
            usage = as_object(as_object(self.data.get("message")).get("usage"))
            return not any(count for name, count in usage.items() if name.endswith("input_tokens"))
        return self.is_idle or self.kind in _OPENING_KINDS

    def encode(self) -> bytes:
        if self.delta == self._received_delta:
            return self.raw
        self._holder[self._name] = self.delta
        names = (line + b"\n" for line in self.raw.splitlines() if line and not line.startswith(b"data:"))
        return b"%bdata: %b\n\n" % (b"".join(names), json.dumps(self.data).encode())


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
