"""Parameters and results of `sessions.*`, `events.*`, `approvals.*` and `tools.*`."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pinfold.contract.limits import MAX_CLIENT_TOOLS, MAX_PAGE
from pinfold.contract.model import OsText, Params, Result
from pinfold.contract.options import Options
from pinfold.contract.settings import Budget, ClientTool, ModelApi, Policy, SandboxSettings, WorkspaceSettings
from pinfold.contract.usage import Usage


def _refuse_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty; say what the agent should do")
    return text


State = Literal["queued", "starting", "idle", "running", "ended"]
Prompt = Annotated[str, AfterValidator(_refuse_blank)]
Tag = Annotated[str, Field(max_length=1024)]
Kind = Annotated[str, Field(max_length=64)]
Labels = Annotated[dict[Tag, Tag | None], Field(max_length=256)]
Seq = Annotated[int, Field(ge=0, lt=2**63)]


class Session(Result):
    """A session, as last committed."""

    session_id: str
    kind: str
    state: str
    """`queued`, `starting`, `idle`, `running` or `ended`."""
    backend: str
    model_api: str | None = None
    """The name of the model API that it calls."""
    cwd: str | None = None
    task: str | None = None
    """The start of its first prompt's first line."""
    company_id: str | None = None
    agent_id: str | None = None
    issue_id: str | None = None
    labels: dict[str, str | None] = Field(default_factory=dict)
    created_at: datetime
    ended_at: datetime | None = None
    end_reason: str | None = None
    usage: Usage = Field(default_factory=Usage)
    last_seq: int = 0


class CreateParams(Params):
    kind: Kind
    """An agent that `daemon.info` lists, such as `claude-code`, `codex` or `mock`; or `none`, for no agent."""
    cwd: OsText | None = None
    """The absolute path of the host folder that appears as `/workspace`. Left out: an empty workspace."""
    prompt: Prompt | None = None
    """With a prompt the session ends after that turn and any queued by then, unless `keepAlive`."""
    keep_alive: bool = False
    company_id: Tag | None = None
    agent_id: Tag | None = None
    issue_id: Tag | None = None
    labels: Labels | None = None
    model: OsText | None = Field(default=None, pattern=r"^[^\s-]\S*$", max_length=256)
    system_prompt: str | None = None
    """Appended to the agent's own."""
    output_schema: dict[str, Any] | None = None
    """A JSON Schema that each turn's output must meet, or the turn fails."""
    resume_session_id: str | None = None
    """Carry on that session's conversation and files. The original is untouched, so twice is a fork."""
    from_session_id: str | None = None
    """Start from that session's files alone. Diffs stay relative to the first session's start."""
    at_turn_id: str | None = None
    """With either of the two: as of the end of that turn."""
    with_commits: bool = True
    """With either of the two: take its git state too. False gives the start with the patch and nothing else."""
    conversation_of: str | None = None
    """Carry on that session's conversation alone, on the files of `cwd` as they are now, or of `fromSessionId`."""
    workspace: WorkspaceSettings | None = None
    sandbox: SandboxSettings | None = None
    model_api: ModelApi | None = None
    """By default the daemon's configuration, else its `ANTHROPIC_*` or `OPENAI_*` variables."""
    policy: Policy | None = None
    budget: Budget | None = None
    client_tools: list[ClientTool] | None = Field(default=None, max_length=MAX_CLIENT_TOOLS)
    """Tools that the client runs, for an agent that takes `options.mcpServers`. It is offered them over MCP."""
    options: Options | None = None
    for_chat: bool = False
    """It is for `sessions.chat`: refused unless its agent has a screen, and with a job's default for `budget.usd`."""
    attached: bool = False
    """It stops, and keeps its patch, 10 s after its client [is gone](#attached)."""
    idempotency_key: Tag | None = None
    """Repeating it returns the same session."""

    @model_validator(mode="after")
    def _check_one_origin(self) -> Self:
        if self.resume_session_id is not None and self.from_session_id is not None:
            raise ValueError("give resumeSessionId or fromSessionId, not both")
        if self.resume_session_id is not None and self.conversation_of is not None:
            raise ValueError("give resumeSessionId or conversationOf, not both")
        if self.at_turn_id is not None and self.origin is None:
            raise ValueError("atTurnId needs resumeSessionId or fromSessionId")
        return self

    @property
    def origin(self) -> str | None:
        return self.from_session_id if self.resume_session_id is None else self.resume_session_id


class SessionParams(Params):
    session_id: str


class StopParams(SessionParams):
    completed: bool = False
    """Its work is done: if it is idle, with no turn queued, it ends as `completed`. Otherwise it ends as `stopped`."""


class ListParams(Params):
    labels: Labels | None = None
    """Those that have all of these."""
    id_prefix: Annotated[OsText, Field(max_length=1024)] | None = None
    """Those whose id starts with this."""
    last: Seq | None = None
    """Leaves out all but this many of the newest that match."""
    limit: int = Field(default=100, ge=1, le=MAX_PAGE)
    cursor: str | None = Field(default=None, pattern=r"^[0-9]{1,18}$")


class ListSessionsParams(ListParams):
    state: State | None = None
    kind: Kind | None = None
    company_id: Tag | None = None
    agent_id: Tag | None = None
    issue_id: Tag | None = None


class SessionPage(Result):
    sessions: list[Session]
    """Oldest first."""
    next_cursor: str | None = None


class PostMessageParams(SessionParams):
    text: Prompt
    idempotency_key: Tag | None = None
    """Repeating it returns the same turn."""


class Posted(Result):
    turn_id: str


class SetModelApiParams(SessionParams):
    model_api: ModelApi


class Limit(Result):
    """One resource limit of a sandbox."""

    value: float
    enforced_by: str
    """`cgroup`, `rlimit`, `watchdog`, `affinity` or `none`."""


class SessionStats(Result):
    cpu_seconds: float
    memory_bytes: int
    disk_bytes: int
    """What the session has added to its starting files."""
    process_count: int
    limits: dict[str, Limit]
    """For `memoryMb`, `cpus`, `pids` and `diskMb`."""


class SubscribeParams(Params):
    session_id: str | None = None
    """With neither this nor `jobId`: the live events of all sessions, and the `job.*` events that `types` names."""
    job_id: str | None = None
    """The events of a job's attempts, and the job's own, whose `seq` is 0."""
    after: Seq = 0
    """An exclusive `seq`; with `jobId`, an exclusive `cursor`."""
    types: list[str] | None = Field(default=None, max_length=100)
    hold: bool = False
    """While this subscription is open, an `attached` session or job [still has its client](#attached)."""


class Subscribed(Result):
    subscription_id: str


class UnsubscribeParams(Params):
    subscription_id: str


class ListEventsParams(SessionParams):
    after: Seq = 0
    """An exclusive `seq`."""
    before: Seq | None = None
    """An exclusive `seq`. The page then has the last events before it, so that a client can read backwards."""
    types: list[str] | None = Field(default=None, max_length=100)
    limit: int = Field(default=1000, ge=1, le=MAX_PAGE)


class EventPage(Result):
    events: list[dict[str, Any]]
    """Oldest first. Fewer than `limit` when they are large."""
    more: bool
    """There are later ones; with `before`, earlier ones."""


class Approval(Result):
    """A tool call that waits for an answer."""

    approval_id: str
    session_id: str
    turn_id: str
    tool_call_id: str
    tool_name: str
    tool_kind: str
    arguments: dict[str, Any]
    expires_at: datetime


class ListApprovalsParams(Params):
    session_id: str | None = None


class ApprovalList(Result):
    approvals: list[Approval]


class RespondParams(Params):
    approval_id: str
    allow: bool
    reason: str | None = Field(default=None, max_length=10_000)
    """On a denial, the model is told this."""
    arguments: dict[str, Any] | None = None
    """Run the call with these changed. Refused where the agent does not allow it."""


class RespondToolParams(SessionParams):
    tool_call_id: str
    result: Any = None
    """The model is given a string as it is, and any other value as JSON."""
    error: str | None = Field(default=None, min_length=1)
    """In place of `result`: why the call failed."""

    @model_validator(mode="after")
    def _check_one_outcome(self) -> Self:
        if self.result is not None and self.error is not None:
            raise ValueError("give 'result' or 'error', not both")
        return self
