"""The grammar of turns, the same for every agent. Nothing here waits: `session.py` does what takes time."""

import secrets
import time
from collections.abc import Callable
from typing import Any

from pinfold.common.wakeup import Signal
from pinfold.contract import events
from pinfold.contract.errors import Overloaded
from pinfold.contract.events import Reason
from pinfold.contract.limits import MAX_EVENT_FIELD_CHARS, MAX_QUEUED_TURNS, MIB
from pinfold.daemon.sessions.tools import ToolCalls
from pinfold.daemon.state.records import Ending, Message, Record, Turn
from pinfold.daemon.store.journal import Journal, clip
from pinfold.daemon.store.store import Store
from pinfold.providers.base import Output, Ready, Send, ToolCall, ToolResult, TurnEnd

_MAX_QUEUED_CHARS = 16 * MIB  # the queue is stored again with every commit
_AGENT_START_SECONDS = 120


class Turns:
    def __init__(self, record: Record, store: Store, max_log_bytes: int, send: Callable[[Send], None]) -> None:
        self._record = record
        self._state = record.state
        self._store = store
        self._send = send
        self._progress_at = time.time()
        self.journal = Journal(store, record, max_log_bytes, self._note_overflow, self.progress)
        self.tools = ToolCalls(record, self.journal, self.take)
        self.changed = Signal()  # something that the session's owner or its clock may have to act on
        self.log_overflowed = False

    def queue(self, text: str, idempotency_key: str | None) -> str:
        queue = self._state.queue
        if len(queue) >= MAX_QUEUED_TURNS or sum(len(message.text) for message in queue) > _MAX_QUEUED_CHARS:
            raise Overloaded(f"{len(queue)} messages are queued already; wait for some turns to complete")
        turn_id = secrets.token_hex(8)
        queue.append(Message(turn_id=turn_id, text=text))
        self._store.add_turn(self._record.session.session_id, turn_id, idempotency_key)
        self._save()
        return turn_id

    def begin(self) -> Turn:
        message, state = self._state.queue.pop(0), self._state
        state.turn = Turn(
            turn_id=message.turn_id, number=state.turns_begun, unsent=message.text, started_at=time.time()
        )
        state.turns_begun += 1
        self.progress()
        self.journal.emit(events.TurnStartedEvent(text=message.text))
        self.journal.emit(events.MessageStartEvent(agent_name=self._record.plan.kind))
        self._save()
        return state.turn

    def take(self, outputs: list[Output]) -> None:
        """Acts on what a provider has made of the agent's lines."""
        for output in outputs:
            turn = self._state.turn
            match output:
                case events.MessageChunkEvent() | events.MessageTextEvent() | events.ReasoningEvent():
                    if turn is None or turn.agent_done:
                        continue
                    if isinstance(output, events.MessageTextEvent):
                        turn.response = output.text[: MAX_EVENT_FIELD_CHARS + 1]  # one over, so that it shows as cut
                    self.journal.emit(output)
                case events.Event():
                    self.journal.emit(output)
                case Send():
                    self._send(output)
                case Ready() if self._state.agent:
                    self._state.agent.ready = True
                    self._save()
                case ToolCall():
                    self.tools.request(output)
                    self._save()
                case ToolResult():
                    self.tools.finish(output)
                case TurnEnd():
                    self._take_turn_end(output)
            self.progress()

    def take_output(self, turn: Turn, output: Any, fault: Ending | None) -> None:
        """Ends a turn whose output has been held to the schema, unless it was cut meanwhile."""
        if turn.outcome:
            return
        if clip(output) != output:  # once cut, it might no longer meet the schema
            fault = Ending(
                reason="failed", error=f"the output is over {MAX_EVENT_FIELD_CHARS} characters; ask for a file"
            )
        turn.structured_output = None if fault else output
        self._conclude(turn, fault or Ending(reason="completed"))

    def cut(self, reason: Reason, error: str | None = None) -> None:
        """Ends the running turn from our side. The first reason stands."""
        turn, agent = self._state.turn, self._state.agent
        if turn is None or turn.outcome:
            return
        turn.cut = True
        turn.agent_done = turn.agent_done or turn.unsent is not None or agent is None
        if agent and not turn.agent_done:
            self.take(agent.provider.interrupt())
        self._conclude(turn, Ending(reason=reason, error=error))

    def end_session(self, reason: Reason, error: str | None = None) -> None:
        """The first reason stands."""
        if self._state.ending is None:
            self._state.ending = Ending(reason=reason, error=error)
            self.cut(reason, error)
            self._save()

    def complete(self, files_changed: list[str]) -> None:
        state, turn = self._state, self._state.turn
        assert turn and turn.outcome
        self.tools.end_all(f"the turn ended ({turn.outcome.reason}) before this call did")
        kind = self._record.plan.kind
        self.journal.emit(events.MessageCompleteEvent(agent_name=kind, response=turn.response, usage=turn.usage))
        completed = events.TurnCompletedEvent(
            finish_reason=turn.outcome.reason,
            error=turn.outcome.error,
            error_type=turn.outcome.error_type,
            response=turn.response,
            structured_output=turn.structured_output,
            usage=turn.usage,
            files_changed=files_changed,
            duration=max(0.0, time.time() - turn.started_at),
        )
        self.journal.emit(completed)
        self._store.complete_turn(
            self._record.session.session_id, turn.turn_id, state.last_checkpoint, state.conversation_id
        )
        state.turn = None
        self._save()

    def abandon_queue(self, outcome: Ending) -> None:
        while self._state.queue:
            self.begin().outcome = outcome
            self.complete([])

    def warn(self, error_type: str, message: str) -> None:
        self.journal.emit(events.ErrorEvent(error_type=error_type, message=message, recoverable=True))

    def note_unsaved(self, message: str) -> None:
        """Work that is not in the patch must not pass for done."""
        self.warn("snapshot_failed", message)
        for outcome in (self._state.turn and self._state.turn.outcome, self._state.ending):
            if isinstance(outcome, Ending) and outcome.reason == "completed":
                outcome.reason, outcome.error = "failed", message

    def progress(self) -> None:
        self._progress_at = time.time()

    def enforce_deadlines(self) -> float | None:
        """Returns when to come again, unless something changes first."""
        state, budget, now = self._state, self._record.plan.budget, time.time()
        if self.log_overflowed:
            self.end_session("disk", "the session's log has passed twice 'max_log_mb'; raise that setting")
        if state.deadline is not None and now >= state.deadline:
            self.end_session("timeout", f"the session has used its {budget.timeout:g} s; raise 'budget.timeoutMs'")
        self.tools.expire_approvals()
        deadlines = [approval.expires_at.timestamp() for approval in self.tools.approvals()]
        waits_for_client = bool(deadlines) or self.tools.client_is_working()
        turn = state.turn
        if turn and not (turn.outcome or turn.agent_done or waits_for_client) and budget.stall is not None:
            patience = budget.stall if turn.unsent is None else _AGENT_START_SECONDS
            if now >= self._progress_at + patience and self.journal.is_held_up:
                self.progress()  # the agent's pipes wait for the database
            if now >= self._progress_at + patience:
                self.cut("stalled", f"the agent showed no progress for {patience:g} s; raise 'budget.stallMs'")
            else:
                deadlines.append(self._progress_at + patience)
        if state.deadline is not None and not state.ending:
            deadlines.append(state.deadline)
        return min(deadlines, default=None)

    def _take_turn_end(self, end: TurnEnd) -> None:
        turn, agent = self._state.turn, self._state.agent
        if agent and not agent.ready:
            self.end_session("failed", f"the agent could not start: {end.error}")
        if turn is None or turn.unsent is not None or turn.agent_done:
            return
        turn.agent_done = True
        if not turn.outcome:
            if end.reason == "completed" and self._record.plan.output_schema is not None:
                turn.output_json = end.output_json
            else:
                self._conclude(turn, Ending(reason=end.reason, error=clip(end.error)))
        self._save()

    def _conclude(self, turn: Turn, outcome: Ending) -> None:
        turn.outcome, turn.output_json = outcome, None
        self.tools.deny_approvals(f"the turn ended ({outcome.reason}) before an answer came")
        if self._state.ends_with_turn and not self._state.queue:
            self.end_session(outcome.reason, outcome.error)
        self._save()

    def _note_overflow(self) -> None:
        # Only noted: this is called in the middle of other changes.
        self.log_overflowed = True
        self.changed.notify()

    def _save(self) -> None:
        self.journal.save()
        self.changed.notify()
