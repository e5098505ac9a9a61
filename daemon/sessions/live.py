"""A session that has not ended, as calls see it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio

from pinfold.common.wakeup import Signal
from pinfold.contract.errors import Conflict, InternalError, PinfoldError, Problem, SessionEnded
from pinfold.contract.events import Reason
from pinfold.contract.limits import MIB
from pinfold.daemon.context import DaemonContext
from pinfold.daemon.sandboxes.limiter import Limiter
from pinfold.daemon.sandboxes.session_sandbox import SessionSandbox
from pinfold.daemon.sessions.account import Account
from pinfold.daemon.state import bookkeeping, machine
from pinfold.daemon.state.records import Record
from pinfold.daemon.store.journal import Journal
from pinfold.daemon.store.pools import PoolBalance
from pinfold.sandbox.link.client import GuestClient


class LiveSession:
    """Holds a session's parts. A call takes a step of the state machine, and waits for the `Owner` to act on it."""

    def __init__(
        self, context: DaemonContext, record: Record, sandbox: SessionSandbox, balance: PoolBalance | None
    ) -> None:
        self.id = record.session.session_id
        self.record = record
        self.sandbox = sandbox
        self.journal = Journal(context.store, record, context.config.max_log_mb * MIB)
        sandbox.ports.warn = self.journal.warn
        self.account = Account(context, self.journal, balance)
        self.limiter = Limiter(self.journal, sandbox.backend)
        self.posting = anyio.Lock(fast_acquire=True)
        self.setup_secrets: dict[str, str] = {}  # in memory alone, until the set-up has run
        self.was_used = True  # by an agent or a client; a daemon that adopts a session cannot know better
        self._store = context.store
        self._state = record.state
        self._edits = 0  # of clients, under way
        self._edit_ended = Signal()

    async def started(self) -> None:
        await self.journal.until(lambda: self._state.phase in ("live", "ended"))

    async def guest(self) -> GuestClient:
        """For a call that needs the session alive."""
        # Until its start is stored, the next daemon would start the session afresh, and undo whatever the call did.
        while self.journal.committed_phase != "live" and not self._state.ending:
            await self.journal.grown.wait()
        await self.refuse_if_ending()
        self.was_used = True
        assert self.sandbox.guest, "a live session keeps its sandbox until it is ending"
        return self.sandbox.guest

    async def refuse_if_ending(self) -> None:
        if self._state.ending:
            with suppress(InternalError):  # A database that is out of order holds up no refusal.
                await self._store.committed_or_raise()  # A crash could take back an ending that is not committed.
            raise has_ended(self.record) from None

    def note_files_touched(self) -> None:
        self.journal.apply(bookkeeping.touch_files)

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Around a client's change to a file, which the last snapshot waits for."""
        self.note_files_touched()
        self._edits += 1
        try:
            yield
        finally:
            self._edits -= 1
            self._edit_ended.notify()

    async def until_edits_end(self) -> None:
        while self._edits:
            await self._edit_ended.wait()

    async def interrupt(self) -> None:
        state = self._state
        # A message that was just accepted counts as running, though the owner may not have come to it yet.
        if state.queue:
            await self.journal.until(lambda: state.turn or state.ending)
        if turn := state.turn:
            self.journal.apply(machine.cut_turn, "interrupted")
            await self.journal.until(lambda: state.turn is not turn)
        await self.wait_if_ending()

    def ask_to_stop(self, *, completed: bool = False) -> None:
        state = self._state
        if not state.ending:
            idle = state.phase == "live" and not (state.turn or state.queue)
            self.journal.apply(machine.end_session, "completed" if completed and idle else "stopped")

    def cut_short(self, reason: Reason, error: str | Problem | None) -> None:
        if not self._state.ending:
            self.journal.apply(machine.end_session, reason, error)

    async def stop(self, *, completed: bool = False) -> None:
        self.ask_to_stop(completed=completed)
        await self.journal.until(lambda: self._state.phase == "ended")

    async def wait_if_ending(self) -> None:
        """If the session is ending, waits until it has. That kills all work in its sandbox."""
        if self._state.ending:
            await self.stop()
            await self._store.committed_or_raise()

    async def refresh(self) -> None:
        """Brings the latest snapshot up to now."""
        try:
            if not self.was_used:
                return
            if self._state.phase == "live" and not self._state.ending:
                await self.sandbox.snapshot(None)
                return
        except PinfoldError:
            if not self._state.ending:
                raise
        await self.wait_if_ending()  # Ending the session takes a final snapshot.

    async def resume_point(self) -> tuple[str | None, str | None]:
        """The latest checkpoint whose files match its conversation (None for now), and that conversation's id."""
        state = self._state
        await self.wait_if_ending()
        if not state.turn:
            turns_begun = state.turns_begun
            await self.refresh()
            if state.turns_begun == turns_begun:
                return None, state.conversation_id
        if state.last_checkpoint is None or (state.turn and state.turn.number == 0):
            raise Conflict("that session is in its first turn, and has no conversation saved; wait for its end")
        return state.last_checkpoint, state.conversation_id


def has_ended(record: Record) -> SessionEnded:
    state, ending = record.state, record.state.ending
    assert ending
    cause = f"{ending.reason}: {ending.error}" if ending.error else ending.reason
    has_started = state.phase == "live" or state.last_checkpoint is not None
    cure = "create a new one" + (" with resumeSessionId or fromSessionId" if has_started else "")
    return SessionEnded(f"session {record.session.session_id} has ended ({cause}); {cure}")
