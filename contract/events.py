"""The event stream. Envelope fields have defaults because the daemon fills them in as it logs an event."""

from datetime import UTC, datetime
from typing import Any, Literal, cast, get_args

from pydantic import Field

from pinfold.contract.errors import Problem
from pinfold.contract.model import Result, Seconds
from pinfold.contract.usage import Usage

Reason = Literal[
    "completed",
    "interrupted",
    "stopped",
    "failed",
    "auth",
    "rate_limited",
    "budget",
    "timeout",
    "stalled",
    "oom",
    "disk",
    "crashed",
    "sandbox_lost",
]
ToolKind = Literal["execute", "read", "edit", "search", "fetch", "delegate", "other"]


class Event(Result):
    """What every event has. An event of an unknown type is read as this class, with its fields kept."""

    type: str
    timestamp: datetime = Field(default_factory=lambda: datetime.now(UTC))
    trace_id: str = ""
    run_id: str = ""
    """The turn's id, or the session's outside a turn."""
    span_id: str = ""
    """Spans nest: session, turn, then tool or model call. An end has its start's span."""
    parent_span_id: str | None = None
    session_id: str | None = None
    turn_id: str | None = None
    seq: int = 0
    """From 1, with no gap."""
    truncated: bool = Field(default=False, exclude_if=lambda cut: not cut)
    """Present when an oversized field was cut."""


class SessionStartedEvent(Event):
    """Always first."""

    type: Literal["agent.session.started"] = "agent.session.started"
    kind: str
    backend: str
    company_id: str | None = None
    agent_id: str | None = None
    issue_id: str | None = None


class SessionProgressEvent(Event):
    """A step of the start."""

    type: Literal["agent.session.progress"] = "agent.session.progress"
    stage: str
    """`queue`, `image`, `workspace`, `setup` or `ready`."""
    message: str


class TurnStartedEvent(Event):
    """A message leaves the queue."""

    type: Literal["agent.turn.started"] = "agent.turn.started"
    text: str
    chat: bool = Field(default=False, exclude_if=lambda is_chat: not is_chat)
    """Present for a turn of `sessions.chat`. It lasts until the agent's screen exits."""


class ChatPromptEvent(Event):
    """The person at the agent's own screen has sent a message."""

    type: Literal["agent.chat.prompt"] = "agent.chat.prompt"
    text: str


class MessageStartEvent(Event):
    """Opens one whole reply, tool calls included."""

    type: Literal["agent.message.start"] = "agent.message.start"
    agent_name: str


class MessageChunkEvent(Event):
    """A piece of a text block. A block whose stream was cut never gets its `agent.message.text`."""

    type: Literal["agent.message.chunk"] = "agent.message.chunk"
    block_id: str
    delta: str


class MessageTextEvent(Event):
    """A finished text block."""

    type: Literal["agent.message.text"] = "agent.message.text"
    block_id: str
    text: str


class MessageCompleteEvent(Event):
    """Closes the reply."""

    type: Literal["agent.message.complete"] = "agent.message.complete"
    agent_name: str
    response: str
    usage: Usage


class ReasoningEvent(Event):
    """The model's reasoning, as far as its vendor shows it."""

    type: Literal["agent.reasoning"] = "agent.reasoning"
    content: str
    is_complete: bool = True


class ToolEvent(Event):
    tool_call_id: str
    tool_name: str
    tool_kind: str
    """`execute`, `read`, `edit`, `search`, `fetch`, `delegate` or `other`."""
    arguments: dict[str, Any]
    """Has `command` for execute, and `paths` for read and edit."""
    client_tool: bool = Field(default=False, exclude_if=lambda is_ours: not is_ours)
    """Present for one of `clientTools`. Its start waits for `tools.respond`."""


class ToolIntentEvent(ToolEvent):
    """The model wants a tool. A rejection or a start follows."""

    type: Literal["agent.tool.intent"] = "agent.tool.intent"


class ToolRejectedEvent(ToolEvent):
    """The call did not run."""

    type: Literal["agent.tool.rejected"] = "agent.tool.rejected"
    reason: str


class ToolStartEvent(ToolEvent):
    """The call runs, with these arguments. Every start gets an end."""

    type: Literal["agent.tool.start"] = "agent.tool.start"


class ToolEndEvent(ToolEvent):
    """The call is over."""

    type: Literal["agent.tool.end"] = "agent.tool.end"
    result: Any = None
    error: str | None = None
    duration: Seconds = Field(alias="durationMs")


class ApprovalRequestedEvent(ToolEvent):
    """A call waits for `approvals.respond`."""

    type: Literal["agent.approval.requested"] = "agent.approval.requested"
    approval_id: str
    reason: str | None = None
    allowed_by_rules: bool = False
    """The policy's rules or default allow the call, and it waits only because of `askBefore`."""


class ApprovalResolvedEvent(Event):
    """An approval was answered, timed out, or ended with its turn."""

    type: Literal["agent.approval.resolved"] = "agent.approval.resolved"
    approval_id: str
    tool_call_id: str
    allow: bool
    reason: str | None = None


class LlmStartEvent(Event):
    """The gateway forwards a model call."""

    type: Literal["agent.llm.start"] = "agent.llm.start"
    model: str


class LlmEndEvent(Event):
    """A model call is over."""

    type: Literal["agent.llm.end"] = "agent.llm.end"
    model: str
    usage: Usage
    estimated: bool = False
    """The reply was cut or gave no usage, so the gateway estimated it."""
    duration: Seconds = Field(alias="durationMs")


class NetworkEvent(Event):
    host: str
    port: int
    count: int = 1
    """How many like decisions this event stands for."""


class NetworkAllowedEvent(NetworkEvent):
    """The gateway let a connection out."""

    type: Literal["agent.network.allowed"] = "agent.network.allowed"


class NetworkBlockedEvent(NetworkEvent):
    """The gateway refused a connection."""

    type: Literal["agent.network.blocked"] = "agent.network.blocked"
    message: str
    """Why, and the setting that would admit it."""
    problem: Problem | None = Field(default=None, exclude_if=lambda problem: problem is None)
    """The parts of `message`. Present for the [cures](#errors) that have a name."""


class ErrorEvent(Event):
    """Something went wrong. Only `agent.turn.completed` says how the turn ended."""

    type: Literal["agent.error"] = "agent.error"
    error_type: str
    message: str
    problem: Problem | None = Field(default=None, exclude_if=lambda problem: problem is None)
    """The parts of `message`. Present for the [cures](#errors) that have a name."""
    recoverable: bool


class UnrecognizedEvent(Event):
    """A line from the agent that we could not read."""

    type: Literal["agent.unrecognized"] = "agent.unrecognized"
    raw: str


class TurnCompletedEvent(Event):
    """Exactly one a turn."""

    type: Literal["agent.turn.completed"] = "agent.turn.completed"
    finish_reason: str
    error: str | None = None
    error_type: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """Present when the output did not meet `outputSchema` (`invalid_output`), or could not be checked against it
    (`output_check_failed`)."""
    problem: Problem | None = Field(default=None, exclude_if=lambda problem: problem is None)
    """The parts of `error`. Present for the [cures](#errors) that have a name."""
    response: str
    """The last text block."""
    structured_output: Any = None
    usage: Usage
    """This turn's own."""
    files_changed: list[str]
    duration: Seconds = Field(alias="durationMs")


class SessionEndedEvent(Event):
    """Exactly one, always last."""

    type: Literal["agent.session.ended"] = "agent.session.ended"
    reason: str
    error: str | None = None
    problem: Problem | None = Field(default=None, exclude_if=lambda problem: problem is None)
    """The parts of `error`. Present for the [cures](#errors) that have a name."""
    usage: Usage


class JobStartedEvent(Event):
    """A job's first event. Like the other `job.*` events, it is in no session's stream."""

    type: Literal["job.started"] = "job.started"
    job_id: str


class JobSecretsNeededEvent(Event):
    """The daemon has restarted, and stores no secret of a request. The job waits for `jobs.setSecrets`."""

    type: Literal["job.secrets.needed"] = "job.secrets.needed"
    job_id: str


class JobEndedEvent(Event):
    """A job's last event. `jobs.get` has the result."""

    type: Literal["job.ended"] = "job.ended"
    job_id: str
    reason: str
    verdict: str | None = None


SessionEvent = (
    SessionStartedEvent
    | SessionProgressEvent
    | TurnStartedEvent
    | ChatPromptEvent
    | MessageStartEvent
    | MessageChunkEvent
    | MessageTextEvent
    | MessageCompleteEvent
    | ReasoningEvent
    | ToolIntentEvent
    | ToolRejectedEvent
    | ToolStartEvent
    | ToolEndEvent
    | ApprovalRequestedEvent
    | ApprovalResolvedEvent
    | LlmStartEvent
    | LlmEndEvent
    | NetworkAllowedEvent
    | NetworkBlockedEvent
    | ErrorEvent
    | UnrecognizedEvent
    | TurnCompletedEvent
    | SessionEndedEvent
)
"""Any event of a session. A type checker narrows it by `type`."""
JobEvent = JobStartedEvent | JobSecretsNeededEvent | JobEndedEvent

EVENT_CLASSES: dict[str, type[Event]] = {
    cls.model_fields["type"].default: cls for cls in get_args(SessionEvent | JobEvent)
}


def parse_event(wire: dict[str, Any]) -> SessionEvent:
    """A newer daemon's event is a plain `Event`. The union leaves that out, since its `type` would fit every test."""
    return cast(SessionEvent, EVENT_CLASSES.get(wire["type"], Event).from_wire(wire))
