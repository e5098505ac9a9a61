"""One session's way into the store. Its events and its state go into the same transaction."""

import secrets
import time
from collections.abc import Callable

from pinfold.common.wakeup import Signal
from pinfold.contract import events
from pinfold.daemon.state import bookkeeping, machine
from pinfold.daemon.state.machine import P, T, Transition
from pinfold.daemon.state.records import Record
from pinfold.daemon.state.step import LoggedEvent, QueuedTurn, Step
from pinfold.daemon.store.batch import Batch
from pinfold.daemon.store.store import Store

_HELD_UP_SECONDS = 1


class Journal:
    """Runs a live session's state machine: gives each step the time, saves its result, and wakes those who wait.

    Anyone may read `record`. Only `apply` changes it.
    """

    def __init__(self, store: Store, record: Record, max_log_bytes: int) -> None:
        self.record = record
        self._store = store
        self._max_log_bytes = max_log_bytes
        self._pending: list[LoggedEvent] = []
        self._unstored_since: dict[int, float] = {}  # by the number of the batch that will store the change
        self.progress_at = time.time()  # when the agent last showed progress
        self.committed_seq = record.session.last_seq
        self.committed_phase = record.state.phase
        self.changed = Signal()  # after a step that is not minor
        self.grown = Signal()  # after a commit

    @property
    def closed(self) -> bool:
        """The session's last event is committed."""
        return self.committed_phase == "ended"

    @property
    def is_held_up(self) -> bool:
        """The database is slow, or out of order."""
        return any(time.monotonic() - since > _HELD_UP_SECONDS for since in self._unstored_since.values())

    def apply(self, transition: Transition[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        step = Step(self.record, time.time(), secrets.token_hex, self._max_log_bytes)
        try:
            return machine.run(step, transition, *args, **kwargs)
        finally:  # A step that fails halfway has still used up the numbers of its events.
            self._keep(step)

    def emit(self, event: events.Event) -> None:
        self.apply(bookkeeping.log, event)

    def warn(self, error_type: str, message: str) -> None:
        self.emit(events.ErrorEvent(error_type=error_type, message=message, recoverable=True))

    def report(self, stage: str, message: str) -> None:
        """Logs a step of the session's start."""
        self.emit(events.SessionProgressEvent(stage=stage, message=message))

    def note_progress(self) -> None:
        self.progress_at = time.time()

    async def until(self, condition: Callable[[], object]) -> None:
        """Waits for a condition on the state, which need not be committed yet."""
        while not condition():
            await self.changed.wait()

    async def until_own_committed(self) -> None:
        """Waits for this session's changes so far. A wait for another's would not show in `is_held_up`."""
        batch = max(self._unstored_since, default=None)
        while batch in self._unstored_since:
            await self.grown.wait()

    def _keep(self, step: Step) -> None:
        session_id = self.record.session.session_id
        for turn in step.turns:
            if isinstance(turn, QueuedTurn):
                self._store.add_turn(session_id, turn.turn_id, turn.idempotency_key)
            else:
                self._store.complete_turn(session_id, turn.turn_id, turn.checkpoint, turn.conversation_id)
        self._pending += step.events
        if step.is_progress:
            self.progress_at = step.now
        if step.events or not step.is_minor:
            self._unstored_since.setdefault(self._store.include(self._contribute), time.monotonic())
        if not step.is_minor:
            self.changed.notify()

    def _contribute(self, batch: Batch) -> None:
        session, state = self.record.session, self.record.state
        phase, ended, seq = state.phase, state.phase == "ended", session.last_seq

        def tell() -> None:
            self.committed_seq, self.committed_phase = seq, phase
            if self.is_held_up:  # Time spent waiting for the database does not count towards a stall.
                self.note_progress()
            del self._unstored_since[self._store.commits]
            self.grown.notify()

        batch.sessions.append((session.model_dump_json(), state.model_dump_json(), ended, session.session_id))
        batch.events += self._pending
        batch.afterwards.append(tell)
        self._pending = []
