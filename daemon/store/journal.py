"""One session's way into the store. Its events and its state go into the same transaction."""

import hashlib
import time
from collections.abc import Callable
from typing import Any

from pinfold.common.wakeup import Signal
from pinfold.contract import events
from pinfold.contract.limits import KIB, MAX_EVENT_FIELD_CHARS
from pinfold.contract.sessions import Session
from pinfold.daemon.state.records import Record
from pinfold.daemon.store.batch import Batch, StoredEvent
from pinfold.daemon.store.store import Store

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
_HELD_UP_SECONDS = 1


class Journal:
    """Change the record without awaiting in between, then call `save` or `emit`: any await may see a commit."""

    def __init__(
        self,
        store: Store,
        record: Record,
        max_bytes: int,
        on_overflow: Callable[[], None],
        on_released: Callable[[], None],
    ) -> None:
        """`on_released` follows a commit that has held the session up."""
        self._store = store
        self._record = record
        self._max_bytes = max_bytes
        self._on_overflow = on_overflow
        self._on_released = on_released
        self._pending: list[StoredEvent] = []
        self._unstored_since: dict[int, float] = {}  # by the number of the batch that will store it
        self._trace_id = hashlib.sha256(record.session.session_id.encode()).hexdigest()[:32]
        self.committed_seq = record.session.last_seq
        self.committed_phase = record.state.phase
        self.grown = Signal()

    @property
    def closed(self) -> bool:
        """Its last event is committed."""
        return self.committed_phase == "ended"

    @property
    def is_held_up(self) -> bool:
        """The database is slow, or out of order."""
        return any(time.monotonic() - since > _HELD_UP_SECONDS for since in self._unstored_since.values())

    def save(self) -> None:
        self._unstored_since.setdefault(self._store.include(self._contribute), time.monotonic())

    async def until_own_committed(self) -> None:
        """Waits for this session's changes so far. A wait for another's would not show in `is_held_up`."""
        batch = max(self._unstored_since, default=None)
        while batch in self._unstored_since:
            await self.grown.wait()

    def emit(self, event: events.Event, span: str | None = None) -> None:
        """`span` names the tool or model call that it belongs to."""
        state = self._record.state
        if state.phase == "ended":
            return
        if state.log_bytes > self._max_bytes and not state.log_full:
            state.log_full = True
            message = "the log has reached 'max_log_mb': from here on, text is left out and fields are cut short"
            self._append(events.ErrorEvent(error_type="log_full", message=message, recoverable=True, truncated=True))
        if state.log_full and isinstance(event, _DISPENSABLE):
            state.dropped_bytes += len(event.__pydantic_serializer__.to_json(event))
        else:
            self._append(event, span)
        if state.log_bytes + state.dropped_bytes > 2 * self._max_bytes:
            self._on_overflow()

    def _append(self, event: events.Event, span: str | None = None) -> None:
        session, state = self._record.session, self._record.state
        session_id = session.session_id
        turn_id = state.turn.turn_id if state.turn else None
        run_id = turn_id or session_id
        seq = session.last_seq + 1
        # Through `vars`, here and below: pydantic's own setters would take a third of an event's time.
        vars(event).update(
            trace_id=self._trace_id,
            run_id=run_id,
            span_id=hashlib.sha256(f"{run_id} {span}".encode()).hexdigest()[:16] if span else run_id,
            parent_span_id=run_id if span else session_id if turn_id else None,
            session_id=session_id,
            turn_id=turn_id,
            seq=seq,
        )
        body = _encode(event, _CHARS_WHEN_FULL if state.log_full else MAX_EVENT_FIELD_CHARS)
        vars(session)["last_seq"] = seq
        vars(state)["log_bytes"] += len(body)
        if not self._pending:
            self.save()
        self._pending.append((session_id, seq, event.type, body))

    def session(self) -> Session:
        """As the next commit will have it."""
        session, state = self._record.session, self._record.state
        if state.phase != "live":
            session.state = state.phase
        elif state.turn or state.queue:
            session.state = "running"
        elif not state.ending:  # one that ends with its turn is never idle, as it takes no more messages
            session.state = "idle"
        return session

    def _contribute(self, batch: Batch) -> None:
        session, state = self.session(), self._record.state
        phase, ended, seq = state.phase, state.phase == "ended", session.last_seq

        def tell() -> None:
            self.committed_seq, self.committed_phase = seq, phase
            if self.is_held_up:
                self._on_released()
            del self._unstored_since[self._store.commits]
            self.grown.notify()

        batch.sessions.append((session.model_dump_json(), state.model_dump_json(), ended, session.session_id))
        batch.events += self._pending
        batch.afterwards.append(tell)
        self._pending = []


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


def _encode(event: events.Event, room: int) -> bytes:
    body = event.__pydantic_serializer__.to_json(event, by_alias=True)
    if len(body) <= room:
        return body
    cut = {name: short for name, value in event if (short := clip(value, room)) != value}
    event = event.model_copy(update={**cut, "truncated": True}) if cut else event
    return event.__pydantic_serializer__.to_json(event, by_alias=True)
