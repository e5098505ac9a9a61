"""One step of a session's state machine: what a transition is given, and what it leaves to be stored."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pinfold.contract import events
from pinfold.contract.limits import KIB, MAX_EVENT_FIELD_CHARS
from pinfold.daemon.state.records import Record

LoggedEvent = tuple[str, int, str, bytes]  # session id, seq, type, body

# What a full log leaves out. The rest is needed for the grammar of a turn.
_DISPENSABLE = (
    events.MessageChunkEvent,
    events.MessageTextEvent,
    events.ReasoningEvent,
    events.UnrecognizedEvent,
    events.NetworkEvent,
    events.ErrorEvent,
)
_CHARS_WHEN_FULL = KIB


@dataclass(frozen=True)
class QueuedTurn:
    turn_id: str
    idempotency_key: str | None


@dataclass(frozen=True)
class CompletedTurn:
    turn_id: str
    checkpoint: str | None
    conversation_id: str | None


class Step:
    """A transition's whole world. It changes `record` in place; the time and new ids come from the caller."""

    def __init__(self, record: Record, now: float, new_id: Callable[[int], str], max_log_bytes: int) -> None:
        """`new_id` gives that many random bytes, in hex."""
        self.record, self.plan, self.state = record, record.plan, record.state
        self.now = now
        self.timestamp = datetime.fromtimestamp(now, UTC)
        self.new_id = new_id
        self._max_log_bytes = max_log_bytes
        self._trace_id = _digest(record.session.session_id)[:32]
        self.events: list[LoggedEvent] = []
        self.turns: list[QueuedTurn | CompletedTurn] = []
        self.is_progress = False  # whether the step puts off a stall
        self.log_overflowed = False
        # A minor step gives nobody anything to do, and the next daemon can do without it unless it logs an event.
        # Any other step is saved and announced.
        self.is_minor = False

    def emit(self, event: events.Event, span: str | None = None) -> None:
        """Fills in an event's envelope, and logs it. `span` names the tool call or model call that it belongs to."""
        state = self.state
        if state.phase == "ended":
            return
        if state.log_bytes > self._max_log_bytes and not state.log_full:
            state.log_full = True
            message = "the log has reached 'max_log_mb': from here on, text is left out and fields are cut short"
            self._append(events.ErrorEvent(error_type="log_full", message=message, recoverable=True, truncated=True))
        if state.log_full and isinstance(event, _DISPENSABLE):
            state.dropped_bytes += len(event.model_dump_json().encode())
        else:
            self._append(event, span)
        if state.log_bytes + state.dropped_bytes > 2 * self._max_log_bytes:
            self.log_overflowed = True

    def warn(self, error_type: str, message: str) -> None:
        self.emit(events.ErrorEvent(error_type=error_type, message=message, recoverable=True))

    def _append(self, event: events.Event, span: str | None = None) -> None:
        session, state = self.record.session, self.state
        session_id, seq = session.session_id, session.last_seq + 1
        turn_id = state.turn.turn_id if state.turn else None
        run_id = turn_id or session_id
        event.timestamp, event.seq = self.timestamp, seq
        event.session_id, event.turn_id = session_id, turn_id
        event.trace_id, event.run_id = self._trace_id, run_id
        event.span_id = _digest(f"{run_id} {span}")[:16] if span else run_id
        event.parent_span_id = run_id if span else session_id if turn_id else None
        body = _encode(event, _CHARS_WHEN_FULL if state.log_full else MAX_EVENT_FIELD_CHARS)
        session.last_seq = seq
        state.log_bytes += len(body)
        self.events.append((session_id, seq, event.type, body))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _encode(event: events.Event, room: int) -> bytes:
    body = event.model_dump_json(by_alias=True).encode()
    if len(body) <= room:
        return body
    cut = {name: short for name, value in event if (short := clip(value, room)) != value}
    return event.model_copy(update={**cut, "truncated": True}).model_dump_json(by_alias=True).encode() if cut else body


def clip(value: Any, room: int = MAX_EVENT_FIELD_CHARS) -> Any:
    """A JSON value cut down to about that many characters."""
    return _clip(value, room)[0]


def _clip(value: Any, room: int) -> tuple[Any, int]:
    if isinstance(value, str):
        return value[:room], min(len(value), room) + 1
    if not isinstance(value, dict | list):
        return value, 8
    # Short members first, so that one huge text does not push out a command or a path.
    members = list(value.items() if isinstance(value, dict) else enumerate(value))
    order = sorted(members, key=lambda member: len(str(member[1]))) if isinstance(value, dict) else members
    kept, used = {}, 2
    for key, member in order:
        if used + len(str(key)) >= room:
            break
        kept[key], size = _clip(member, room - used)
        used += size + len(str(key))
    return {key: kept[key] for key in value if key in kept} if isinstance(value, dict) else list(kept.values()), used
