"""Turns a job's events into ACP's updates. No I/O."""

import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, get_args

from acp import schema

from pinfold.client.text import excerpt, short_line, visible
from pinfold.client.wording import as_text, output_of, subject_of
from pinfold.contract import events
from pinfold.contract.errors import Problem
from pinfold.doors.acp.content import Content, text_block, verbatim
from pinfold.gitformat.names import is_relative

Update = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
    | schema.AvailableCommandsUpdate
)
Explain = Callable[[str | None, Problem | None], str]
"""Words a message for the user, with the flag that cures its problem."""
Status = Literal["pending", "in_progress", "completed", "failed"]

_Kind = Literal["execute", "read", "edit", "search", "fetch", "other"]
_SLOW_STAGES = {
    "queue": "Wait for a free sandbox",
    "image": "Get the sandbox's image",
    "setup": "Set up the sandbox",
    "check": "Run the check",
}
_OUTPUT_CHARS = 20_000


class Translator:
    """For the events of one job, in order."""

    def __init__(self, folder: Path, explain: Explain, warned: set[str]) -> None:
        """`warned` has the warnings that the thread has shown, since each turn's start repeats them."""
        self._folder, self._explain, self._warned = folder, explain, warned
        self._streamed: set[str] = set()  # the open blocks that have come in chunks
        self._last_block: str | None = None  # unless a tool call has followed it
        self._stage: tuple[str, str] | None = None  # that is under way, and the id of its row

    def translate(self, event: events.Event) -> Iterator[Update]:
        if isinstance(event, events.SessionProgressEvent):
            yield from self._progress(event)
        elif isinstance(event, events.TurnStartedEvent):
            yield from self.close("completed")
        elif isinstance(event, events.MessageChunkEvent):
            self._streamed.add(event.block_id)
            yield self._text(event.block_id, event.delta)
        elif isinstance(event, events.MessageTextEvent):
            if event.block_id not in self._streamed:
                yield self._text(event.block_id, event.text)
            self._streamed.discard(event.block_id)
        elif isinstance(event, events.ReasoningEvent):
            yield schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=text_block(event.content))
        elif isinstance(event, events.ToolEvent):
            yield from self._tool(event)
        elif isinstance(event, events.NetworkBlockedEvent):
            yield from self._warn(f"Blocked {event.host}:{event.port}", event.message, event.problem)
        elif isinstance(event, events.ErrorEvent) and event.recoverable:
            yield from self._warn("Warning", event.message, event.problem)

    def close(self, status: Status) -> Iterator[Update]:
        """Ends the row of a stage that is under way."""
        if self._stage:
            yield change(self._stage[1], status)
            self._stage = None

    def question(self, request: events.ApprovalRequestedEvent) -> schema.ToolCallUpdate:
        """Nothing is left out, since the user answers for all of it."""
        lines = [f"{name}: {as_text(value)}" for name, value in request.arguments.items()]
        lines += ["The call is too long to show in full."] if request.truncated else []
        lines += [f"Why you are asked: {request.reason}"] if request.reason else []
        return schema.ToolCallUpdate(
            tool_call_id=_id_of(request),
            title=_title_of(request),
            kind=_kind_of(request),
            raw_input=request.arguments,
            content=[verbatim("\n".join(lines))],
        )

    def _text(self, block_id: str, text: str) -> Update:
        """Editors join chunks as they come, so a block that follows another needs a break."""
        gap, self._last_block = "" if self._last_block in (None, block_id) else "\n\n", block_id
        return said(gap + text)

    def _progress(self, event: events.SessionProgressEvent) -> Iterator[Update]:
        if self._stage and self._stage[0] != event.stage:
            yield from self.close("completed")
        if self._stage:
            yield change(self._stage[1], "in_progress", [verbatim(event.message)])
        elif title := _SLOW_STAGES.get(event.stage):
            yield (update := row(title, "in_progress", [verbatim(event.message)]))
            self._stage = event.stage, update.tool_call_id

    def _tool(self, call: events.ToolEvent) -> Iterator[Update]:
        match call:
            case events.ToolIntentEvent():
                self._last_block = None
                paths = call.arguments.get("paths") if call.tool_kind in ("read", "edit") else None
                inside = [path for path in paths or () if is_relative(str(path).encode(errors="replace"))]
                yield schema.ToolCallStart(
                    session_update="tool_call",
                    tool_call_id=_id_of(call),
                    title=_title_of(call),
                    kind=_kind_of(call),
                    status="pending",
                    raw_input=call.arguments,
                    locations=[schema.ToolCallLocation(path=str(self._folder / str(path))) for path in inside],
                )
            case events.ToolStartEvent():
                yield change(_id_of(call), "in_progress")
            case events.ToolRejectedEvent():
                yield change(_id_of(call), "failed", [verbatim(call.reason)])
            case events.ToolEndEvent():
                output = excerpt(output_of(call), _OUTPUT_CHARS)
                yield change(
                    _id_of(call), "failed" if call.error else "completed", [verbatim(output)] if output else []
                )

    def _warn(self, title: str, message: str, problem: Problem | None) -> Iterator[Update]:
        if message not in self._warned:
            self._warned.add(message)
            yield notice(title, self._explain(message, problem))


def said(text: str) -> Update:
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=text_block(text))


def asked(text: str) -> Update:
    return schema.UserMessageChunk(session_update="user_message_chunk", content=text_block(text))


def row(title: str, status: Status, content: list[Content], kind: _Kind = "other") -> schema.ToolCallStart:
    """Something that Pinfold does or says. It is shown as a tool call, which the agent's text cannot imitate."""
    return schema.ToolCallStart(
        session_update="tool_call",
        tool_call_id=f"pinfold-{secrets.token_hex(8)}",
        title=visible(short_line(title)),
        kind=kind,
        status=status,
        content=content,
    )


def notice(title: str, text: str) -> Update:
    return row(title, "completed", [verbatim(text)])


def change(call_id: str, status: Status, content: list[Content] | None = None) -> schema.ToolCallProgress:
    return schema.ToolCallProgress(
        session_update="tool_call_update", tool_call_id=call_id, status=status, content=content
    )


def _id_of(call: events.ToolEvent) -> str:
    return f"{call.session_id}-{call.tool_call_id}"  # An agent's own ids may repeat in the next turn's session.


def _title_of(call: events.ToolEvent) -> str:
    subject = subject_of(call) if call.tool_kind == "execute" else f"{call.tool_name} {subject_of(call)}"
    return visible(short_line(subject))


def _kind_of(call: events.ToolEvent) -> _Kind:
    kinds: tuple[_Kind, ...] = get_args(_Kind)
    return next((kind for kind in kinds if kind == call.tool_kind), "other")
