"""An in-memory session. A turn plays its whole script at once, so none is ever found running."""

import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from pinfold.contract import events
from pinfold.contract.errors import PinfoldError
from pinfold.contract.options import MockStep
from pinfold.contract.sessions import CreateParams, Session
from pinfold.contract.usage import Usage
from pinfold.testing._memory_files import MemoryFiles, Node

BACKEND = "memory"
_AT_ONCE: dict[str, Any] = {"duration": 0}


def _new_id() -> str:
    return uuid.uuid4().hex[:16]


class MemorySession:
    def __init__(
        self, params: CreateParams, files: MemoryFiles, publish: Callable[[events.SessionEvent], None]
    ) -> None:
        tags: dict[str, Any] = params.model_dump(include={"kind", "company_id", "agent_id", "issue_id"})
        self.record = Session(
            session_id=_new_id(),
            state="idle",
            backend=BACKEND,
            cwd=params.cwd,
            labels=params.labels or {},
            created_at=datetime.now(UTC),
            **tags,
        )
        self.files = files
        self.events: list[events.SessionEvent] = []
        self.files_after_turn: dict[str, dict[bytes, Node]] = {}
        self.turn_of_key: dict[str, str] = {}
        self._script = params.options.script if params.options else []
        self._publish = publish
        self._trace_id = uuid.uuid4().hex
        self._turn_id: str | None = None
        self._emit(events.SessionStartedEvent(backend=BACKEND, **tags))
        self._emit(events.SessionProgressEvent(stage="ready", message="ready"))

    def play_turn(self, text: str, *, is_last: bool = False) -> str:
        number = len(self.files_after_turn)
        steps = self._script[number] if number < len(self._script) else [MockStep(say=f"You said: {text}")]
        turn_id = self._turn_id = _new_id()
        before = dict(self.files.nodes)
        self._emit(events.TurnStartedEvent(text=text))
        self._emit(events.MessageStartEvent(agent_name=self.record.kind))
        response, reason, error = "", "completed", None
        for step in steps:
            if step.fail is not None:
                reason, error = "failed", step.fail
                break
            if step.exit is not None:
                reason, error = "crashed", f"the agent exited with code {step.exit}"
                break
            if (said := self._play_step(step)) is not None:
                response = said
        changed = [
            path.decode(errors="replace")
            for path, node in sorted(self.files.nodes.items())
            if node.content != before.get(path, Node(None)).content
        ]
        self._emit(events.MessageCompleteEvent(agent_name=self.record.kind, response=response, usage=Usage()))
        self._emit(
            events.TurnCompletedEvent(
                finish_reason=reason, error=error, response=response, usage=Usage(), files_changed=changed, **_AT_ONCE
            )
        )
        self._turn_id = None
        self.files_after_turn[turn_id] = dict(self.files.nodes)
        if is_last or reason == "crashed":
            self.end(reason, error)
        return turn_id

    def end(self, reason: str, error: str | None = None) -> None:
        if self.record.state != "ended":
            self.record.state, self.record.end_reason, self.record.ended_at = "ended", reason, datetime.now(UTC)
            self._emit(events.SessionEndedEvent(reason=reason, error=error, usage=Usage()))

    def _play_step(self, step: MockStep) -> str | None:
        if step.say is not None:
            return self._say([step.say])
        if step.chunks is not None:
            return self._say([f"{number} " for number in range(step.chunks)])
        if step.think is not None:
            self._emit(events.ReasoningEvent(content=step.think))
        elif step.write is not None:
            self._write(step.write, step.content or "")
        elif step.raw is not None and step.stream != "stderr":
            self._emit(events.UnrecognizedEvent(raw=step.raw))
        return None

    def _say(self, deltas: list[str]) -> str:
        block_id, text = _new_id(), "".join(deltas)
        for delta in deltas:
            self._emit(events.MessageChunkEvent(block_id=block_id, delta=delta))
        self._emit(events.MessageTextEvent(block_id=block_id, text=text))
        return text

    def _write(self, path: str, content: str) -> None:
        call_id = _new_id()
        call: dict[str, Any] = {
            "tool_call_id": call_id,
            "tool_name": "write",
            "tool_kind": "edit",
            "arguments": {"paths": [path], "content": content},
        }
        self._emit(events.ToolIntentEvent(**call), call_id)
        self._emit(events.ToolStartEvent(**call), call_id)
        error = None
        try:
            self.files.write(path.encode(), content.encode())
        except PinfoldError as refusal:
            error = str(refusal)
        self._emit(events.ToolEndEvent(**call, result="", error=error, **_AT_ONCE), call_id)

    def _emit(self, event: events.SessionEvent, call_id: str | None = None) -> None:
        spans = [None, *filter(None, (self.record.session_id, self._turn_id, call_id))]
        event.parent_span_id, event.span_id = spans[-2], spans[-1] or ""
        event.session_id, event.turn_id = self.record.session_id, self._turn_id
        event.trace_id, event.run_id = self._trace_id, self._turn_id or self.record.session_id
        event.seq = self.record.last_seq = len(self.events) + 1
        self.events.append(event)
        self._publish(event)
