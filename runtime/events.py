"""The thirteen events of a run. They extend a session's, so one handler serves a model's run and a coding agent's."""

from typing import Any, Literal, get_args

from pydantic import Field

from pinfold.contract import events as wire
from pinfold.contract.events import ErrorEvent as _WireError
from pinfold.contract.events import Event as Event
from pinfold.contract.events import ReasoningEvent as ReasoningEvent
from pinfold.contract.usage import Usage

__all__ = [
    "AgentEvent",
    "ErrorEvent",
    "IterationEndEvent",
    "IterationStartEvent",
    "LLMCallEndEvent",
    "LLMCallStartEvent",
    "MemoryEvent",
    "MessageChunkEvent",
    "MessageCompleteEvent",
    "MessageStartEvent",
    "ReasoningEvent",
    "ToolCallEndEvent",
    "ToolCallIntent",
    "ToolCallRejectedEvent",
    "ToolCallStartEvent",
]


class _Counted:
    usage: Usage

    @property
    def input_tokens(self) -> int:
        return self.usage.input_tokens

    @property
    def output_tokens(self) -> int:
        return self.usage.output_tokens


class MessageStartEvent(wire.MessageStartEvent):
    agent_config: dict[str, Any] | None = None


class MessageChunkEvent(wire.MessageChunkEvent):
    chunk_index: int = 0


class MessageCompleteEvent(wire.MessageCompleteEvent, _Counted):
    model: str = ""
    finish_reason: str = "stop"


class ToolCallIntent(wire.ToolIntentEvent):
    pass


class ToolCallRejectedEvent(wire.ToolRejectedEvent):
    gate_name: str | None = None
    gate_category: str | None = None
    original_intent: ToolCallIntent | None = None


class ToolCallStartEvent(wire.ToolStartEvent):
    pass


class ToolCallEndEvent(wire.ToolEndEvent):
    result_tokens: int = 0
    """An estimate."""


class IterationStartEvent(Event):
    type: Literal["agent.iteration.start"] = "agent.iteration.start"
    iteration: int
    """From 0."""
    max_iterations: int


class IterationEndEvent(Event):
    type: Literal["agent.iteration.end"] = "agent.iteration.end"
    iteration: int
    tool_calls_count: int
    has_more: bool


class LLMCallStartEvent(wire.LlmStartEvent):
    provider_name: str = ""
    message_count: int = 0
    has_tools: bool = False


class LLMCallEndEvent(wire.LlmEndEvent, _Counted):
    has_tool_calls: bool = False
    finish_reason: str = ""


class ErrorEvent(_WireError):
    stack_trace: str | None = None
    context: dict[str, Any] = Field(default_factory=dict)


class MemoryEvent(Event):
    """`create_runtime` has read or written its memory."""

    type: Literal["memory.load", "memory.save"]
    message_count: int


AgentEvent = (
    MessageStartEvent
    | MessageChunkEvent
    | MessageCompleteEvent
    | ReasoningEvent
    | ToolCallIntent
    | ToolCallRejectedEvent
    | ToolCallStartEvent
    | ToolCallEndEvent
    | IterationStartEvent
    | IterationEndEvent
    | LLMCallStartEvent
    | LLMCallEndEvent
    | ErrorEvent
)
"""Any event of a run. A type checker narrows it by `type`."""

AGENT_EVENTS: dict[str, type[Event]] = {cls.model_fields["type"].default: cls for cls in get_args(AgentEvent)}


def from_session(event: Event) -> Event:
    """As the runtime's class, where it has one."""
    cls = AGENT_EVENTS.get(event.type)
    return event if cls is None or isinstance(event, cls) else cls.model_construct(**dict(event))
