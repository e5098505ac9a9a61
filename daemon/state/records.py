"""All that is stored of a session besides its events and files: enough for another daemon to carry on.

These models are a stored format. Add fields with defaults; anything else needs a migration.
"""

from typing import Any, Literal

from pydantic import BaseModel, Field, SerializeAsAny, model_validator

from pinfold.contract import layout
from pinfold.contract.errors import Problem, Unsupported, message_and_problem
from pinfold.contract.events import Reason
from pinfold.contract.options import Options
from pinfold.contract.sessions import Limit, Session
from pinfold.contract.settings import (
    VENDOR_OF_PROTOCOL,
    ApiProtocol,
    Budget,
    ClientTool,
    Policy,
    SandboxSettings,
    Vendor,
    WorkspaceSettings,
)
from pinfold.contract.usage import Usage
from pinfold.providers.acp.description import Description
from pinfold.providers.acp.kinds import provider_of
from pinfold.providers.acp.provider import AcpProvider
from pinfold.providers.base import DEFAULT_CONTEXT_TOKENS, AgentSetup, Provider
from pinfold.providers.registry import PROVIDERS, VENDOR_OF_KIND
from pinfold.sandbox.backends.base import Bind, Limits
from pinfold.sandbox.host_tools.loan import Loan

SessionPhase = Literal["queued", "starting", "live", "ended"]
TurnPhase = Literal[
    "waiting",  # for an agent that is ready for the prompt
    "running",
    "checking",  # The agent is done, and its output is being held to the schema.
    "stopping",  # We have cut the turn short, and the agent has a moment to save its conversation.
    "closing",  # The agent has no more to say; the turn's files are saved, and then its end is announced.
]


class Holder(BaseModel):
    """The process that holds a session or a job attached."""

    pid: int  # 0 if it is in a namespace that the daemon cannot see
    started: str | None  # tells it from a later process with that pid


class Plan(BaseModel):
    """A request with every default resolved. It never changes, and holds no key."""

    kind: str
    backend: str
    backend_note: str  # why that one
    remote: bool = False  # The sandbox shares no disk with the daemon.
    cwd: str | None
    inherited: bool  # The files come from another session.
    only_freezes: bool = False  # It ends once it has the starting files, for others to take. It gets no sandbox.
    model: str | None
    system_prompt: str | None
    output_schema: dict[str, Any] | None
    workspace: WorkspaceSettings
    sandbox: SandboxSettings
    policy: Policy
    budget: Budget
    options: Options
    program: str  # the agent's binary, inside the sandbox
    binds: list[Bind]
    guarded: list[str]  # in direct mode, what of the workspace is read-only
    oauth: bool
    token: str
    uid: int
    gid: int
    client_tools: list[ClientTool] = []
    root: str = layout.WORKSPACE  # where processes start; the same files as `layout.WORKSPACE`
    instructions_ref: str | None = None  # `workspace.ref`, also in a fork, for the instructions above the folder
    loan: Loan | None = None
    secret_names: list[str] = []  # of the set-up's secrets, whose values are never stored
    model_names: dict[str, str] = {}  # what the model API calls each alias, such as `sonnet`
    cap_is_default: bool = False  # Nobody asked for the dollar cap, so a model with no price is not refused.
    holder: Holder | None = None
    agent: Description | None = None  # of an ACP agent, which the configuration may since have lost
    node: str | None = None  # inside the sandbox, if `program` is a script
    model_api: str | None = None  # read through `api_name`
    protocol: ApiProtocol | None = None
    context_tokens: int = DEFAULT_CONTEXT_TOKENS

    @property
    def provider(self) -> type[Provider] | None:
        return provider_of(self.agent) if self.agent else PROVIDERS.get(self.kind)

    @property
    def api_name(self) -> str | None:
        """Of its model API. None if it calls no model."""
        return self.model_api or VENDOR_OF_KIND.get(self.kind)

    @property
    def vendor(self) -> Vendor | None:
        """Whose form its model calls have."""
        return VENDOR_OF_PROTOCOL[self.protocol] if self.protocol else VENDOR_OF_KIND.get(self.kind)

    @property
    def limits(self) -> Limits:
        assert self.sandbox.memory_mb and self.sandbox.cpus and self.sandbox.pids
        return Limits(self.sandbox.memory_mb, self.sandbox.cpus, self.sandbox.pids)


class Ending(BaseModel):
    """Why a turn or a session ends."""

    reason: Reason
    error: str | None = None
    error_type: str | None = None
    problem: Problem | None = None

    @classmethod
    def of(cls, reason: Reason, error: str | Problem | None) -> "Ending":
        message, problem = message_and_problem(error)
        return cls(reason=reason, error=message, problem=problem)


class ChatWish(BaseModel):
    """The terminal on which a turn is to run the agent's own screen."""

    rows: int
    cols: int
    env: dict[str, str]


class Message(BaseModel):
    """A prompt in the queue."""

    turn_id: str
    text: str
    chat: ChatWish | None = None


class OpenTool(BaseModel):
    """A tool call that has been neither rejected nor ended."""

    name: str
    kind: str
    arguments: dict[str, Any]
    size: int  # of the arguments, in bytes
    since: float
    approval_id: str | None = None  # set while it waits for one
    ask_id: int | None = None  # set for a client's tool


class Turn(BaseModel):
    """The current turn, from `agent.turn.started` to `agent.turn.completed`."""

    turn_id: str
    number: int
    phase: TurnPhase
    unsent: str | None  # the prompt, until the agent has it
    started_at: float
    usage: Usage = Field(default_factory=Usage)
    tools: dict[str, OpenTool] = {}
    response: str = ""
    structured_output: Any = None
    outcome: Ending | None = None  # from `stopping` or `closing` on
    cut: bool = False  # We ended the turn, so the agent and its commands must die.
    output_json: str | None = None  # while `checking`
    model_error: str | None = None  # why the latest model call failed, if it did
    chat: ChatWish | None = None
    after: int = 0  # the `seq` before its first event

    @property
    def is_open(self) -> bool:
        """Whether the agent may still start work."""
        return self.phase in ("waiting", "running")

    @model_validator(mode="before")
    @classmethod
    def _infer_phase(cls, data: Any) -> Any:
        """A row without `phase` has the flag `agent_done` in its place."""
        if not isinstance(data, dict) or "phase" in data:
            return data
        if data.get("outcome"):
            phase = "closing" if data.get("agent_done") else "stopping"
        elif data.get("agent_done"):
            phase = "checking"
        else:
            phase = "running" if data.get("unsent") is None else "waiting"
        return {**data, "phase": phase}


class AgentProcess(BaseModel):
    """One process of the agent: its provider's state, and how far its pipes have been served."""

    kind: str
    generation: int
    provider: SerializeAsAny[Provider]
    is_acp: bool = False
    is_screen: bool = False  # It runs on a terminal, for one turn.
    ready: bool = False
    stdout_offset: int = 0  # of the first byte that is not yet accounted for
    skipping: bool = False  # inside a line that is too long
    stdin_offset: int = 0  # of the first byte of `stdin_owed`
    stdin_owed: str = ""  # ASCII

    @model_validator(mode="before")
    @classmethod
    def _load_provider(cls, data: Any) -> Any:
        if isinstance(data["provider"], Provider):
            return data
        if not (provider := AcpProvider if data.get("is_acp") else PROVIDERS.get(data["kind"])):
            raise ValueError(f"there is no provider {data['kind']!r}")
        provider = (data.get("is_screen") and provider.screen) or provider
        return {**data, "provider": provider.model_validate(data["provider"])}


def screen_of(kind: str) -> type[Provider]:
    if kind in PROVIDERS and (screen := PROVIDERS[kind].screen):
        return screen
    able = " or ".join(name for name, each in PROVIDERS.items() if each.screen)
    cause = "has no agent" if kind == "none" else "has no interactive screen that Pinfold can run under its policy"
    raise Unsupported(f"the kind {kind[:100]!r} {cause}; chat with {able}")


class OpenModelCall(BaseModel):
    """A model call that has been sent and not yet charged."""

    model: str
    estimate: Usage
    since: float
    turn_id: str | None
    number: int = 0  # within its session, from 1


class SessionState(BaseModel):
    """What changes in a session's life. Only the modules of this folder write it."""

    phase: SessionPhase = "queued"
    ending: Ending | None = None  # Once this is set, the session is wound up.
    ends_with_turn: bool = False
    deadline: float | None = None
    queue: list[Message] = []
    turn: Turn | None = None
    turns_begun: int = 0
    last_checkpoint: str | None = None
    files_touched: bool = False  # by a client, since the last checkpoint
    files_final: bool = False  # nothing has run since the last checkpoint, and nothing will
    agent: AgentProcess | None = None
    generations: int = 0
    python: str = "python3"  # the guest's own, since the first on PATH may be the project's
    conversation_id: str | None = None  # of the conversation in the last checkpoint
    base_url: str | None = None
    key_source: Literal["request", "daemon"] = "daemon"
    model_calls_begun: int = 0
    model_calls: dict[str, OpenModelCall] = {}
    recent_tool_calls: list[float] = []  # for `callsPerMinute`
    limits: dict[str, Limit] = {}  # as they are enforced
    oom_kills: int = 0  # how many the guest has outlived
    log_bytes: int = 0
    log_full: bool = False
    dropped_bytes: int = 0  # of the events that a full log has left out


class Record(BaseModel):
    """A session: what clients see of it, what was asked for, and its state."""

    session: Session
    plan: Plan
    state: SessionState

    @property
    def agent_setup(self) -> AgentSetup:
        plan = self.plan
        return AgentSetup(
            plan.program,
            plan.model,
            plan.system_prompt,
            plan.output_schema,
            plan.options,
            plan.oauth,
            plan.client_tools,
            plan.root,
            self.state.python,
            plan.model_names,
            protocol=plan.protocol,
            context_tokens=plan.context_tokens,
            agent=plan.agent,
            node=plan.node,
            has_policy=plan.policy.restricts,
        )
