"""An attempt's events as the entries of a conversation.

The events of one text block, or of one tool call, share an entry, and each replaces the one before. So any stretch of
the log can be shown by itself, and a page never has to read a session from its start.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from pinfold.client.client import Client
from pinfold.contract import events
from pinfold.contract.errors import SessionNotFound

_EVENTS_A_PAGE = 240
_CHUNKS_OF_OPEN_TEXT = 2000
_END = 2**62
_CHUNK = "agent.message.chunk"
_Whole = (
    events.SessionProgressEvent
    | events.TurnStartedEvent
    | events.MessageTextEvent
    | events.ReasoningEvent
    | events.ToolStartEvent
    | events.ToolEndEvent
    | events.ToolRejectedEvent
    | events.ApprovalRequestedEvent
    | events.NetworkBlockedEvent
    | events.ErrorEvent
    | events.TurnCompletedEvent
    | events.SessionEndedEvent
)
_WHOLE_TYPES = [name for name, each in events.EVENT_CLASSES.items() if each in get_args(_Whole)]
SHOWN_TYPES = [*_WHOLE_TYPES, _CHUNK]


class Place(NamedTuple):
    """An event's place in an attempt, which may have several sessions."""

    session: int
    """From 0."""
    seq: int

    def __str__(self) -> str:
        return f"{self.session}-{self.seq}"

    @classmethod
    def parse(cls, text: str) -> "Place":
        session, seq = map(int, text.split("-"))
        return cls(session, seq)


@dataclass
class Entry:
    id: str
    place: Place
    event: events.Event
    deltas: list[str] = field(default_factory=list)
    """Of a text block that is still being written. They add to what the page has of it."""


@dataclass(frozen=True)
class History:
    entries: list[Entry]
    earlier: Place | None
    """Where to read on backwards, if there is more."""
    last: Place


def entries_of(session: int, stretch: Iterable[events.Event]) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for event in stretch:
        key = _key_of(event)
        if key not in entries:
            name = hashlib.sha256(f"{event.session_id} {key}".encode(errors="replace")).hexdigest()[:20]
            entries[key] = Entry(f"e{name}", Place(session, event.seq), event)
        entries[key].event = event
        if isinstance(event, events.MessageChunkEvent):
            entries[key].deltas.append(event.delta)
    return list(entries.values())


def _key_of(event: events.Event) -> str:
    match event:
        case events.MessageChunkEvent() | events.MessageTextEvent():
            return f"text {event.turn_id} {event.block_id}"
        case events.ToolEvent():
            return f"call {event.turn_id} {event.tool_call_id}"
        case events.SessionProgressEvent():
            return "start"
    return str(event.seq)


async def read_history(client: Client, session_ids: list[str], before: Place | None = None) -> History:
    """The last entries, or those before a place."""
    entries: list[Entry] = []
    room, last = _EVENTS_A_PAGE, Place(max(len(session_ids) - 1, 0), 0)
    for index, session_id in reversed(list(enumerate(session_ids[: before and before.session + 1]))):
        try:
            end = min((await client.get_session(session_id)).last_seq + 1, _bound(before, index))
            whole = await client.list_events(session_id, before=end, types=_WHOLE_TYPES, limit=room)
            stretch = sorted([*whole, *await _open_texts(client, session_id, whole, end)], key=lambda each: each.seq)
        except SessionNotFound:
            continue
        last = max(last, Place(index, end - 1))
        entries[:0] = entries_of(index, stretch)
        if not (room := room - len(whole)):
            return History(entries, Place(index, whole[0].seq), last)
    return History(entries, None, last)


def _bound(before: Place | None, index: int) -> int:
    return before.seq if before and before.session == index else _END


async def _open_texts(
    client: Client, session_id: str, whole: list[events.SessionEvent], end: int
) -> list[events.SessionEvent]:
    """The chunks of the blocks that have no whole text: the one being written, and those of turns that were cut."""
    spans, after = [], 0
    for event in whole:
        if isinstance(event, events.TurnCompletedEvent) and event.finish_reason != "completed":
            spans.append((after, event.seq))
        if isinstance(event, events.MessageTextEvent | events.TurnStartedEvent | events.TurnCompletedEvent):
            after = event.seq
    chunks = []
    for since, until in [*spans, (after, end)]:
        found = await client.list_events(
            session_id, after=since, before=until, types=[_CHUNK], limit=_CHUNKS_OF_OPEN_TEXT
        )
        if len(found) == _CHUNKS_OF_OPEN_TEXT and isinstance(found[0], events.MessageChunkEvent):
            found[0].delta = "… "
        chunks += found
    return chunks
