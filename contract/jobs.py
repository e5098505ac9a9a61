"""Parameters and results of `jobs.*`."""

from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationInfo, field_validator, model_validator

from pinfold.contract.errors import TooLarge
from pinfold.contract.job_results import JobResult
from pinfold.contract.limits import MAX_PAGE, MAX_PROMPT_CHARS
from pinfold.contract.model import OsText, Params, Result
from pinfold.contract.options import Options
from pinfold.contract.sessions import Kind, Labels, ListParams, Seq, Tag
from pinfold.contract.settings import Budget, Environment, ModelApi, Policy, SandboxSettings, WorkspaceSettings
from pinfold.contract.usage import Usage
from pinfold.contract.verdicts import Verdict

DEFAULT_AGENT = "claude-code"
DEFAULT_CAP_USD = 20.0
MAX_ATTEMPTS = 100
OWN_LABELS = ("job", "attempt", "helper")


def _one_or_by_agent(model: type[Params]) -> BeforeValidator:
    """Chooses the form first, so that an error names the caller's own fields, and not both sides of a union."""

    @cache
    def adapter(by_agent: bool) -> TypeAdapter[Any]:
        return TypeAdapter(dict[str, model | None] if by_agent else model)  # type: ignore[valid-type]

    def read(value: object, info: ValidationInfo) -> object:
        own_names = {name for field, about in model.model_fields.items() for name in (field, about.alias)}
        by_agent = isinstance(value, Mapping) and bool(value) and own_names.isdisjoint(value)
        if isinstance(value, Mapping) and not all(isinstance(each, Mapping | Params | None) for each in value.values()):
            by_agent = False
        wire = info.context is not None
        return adapter(by_agent).validate_python(
            value, strict=None if wire else False, by_alias=wire, by_name=not wire, context=info.context
        )

    return BeforeValidator(read)


ModelApis = Annotated[ModelApi | dict[str, ModelApi | None], _one_or_by_agent(ModelApi)]
AgentOptions = Annotated[Options | dict[str, Options | None], _one_or_by_agent(Options)]


class PatchOf(Params):
    """The patch of a session."""

    session_id: str
    turn_id: str | None = None
    """As of the end of that turn. Left out: as of now."""


class CreateJobParams(Params):
    prompt: str = ""
    """What to do. Only `patchOf` needs none."""
    agent: Kind | list[Kind] | None = None
    """A kind, or several that compete. By default `claude-code`."""
    cwd: OsText | None = None
    """The absolute path of the host folder. Left out: an empty workspace."""
    check: OsText | None = None
    """A shell command that must pass on a clean copy with the patch."""
    protect: list[str] = []
    """Files that the patch may not touch, as `.gitignore` patterns."""
    may_change: list[str] = []
    """Tests and their launchers that the task is meant to change, as `.gitignore` patterns."""
    retries: int = Field(default=2, ge=0)
    """How often a rejected patch goes back to its agent."""
    attempts: int | None = None
    """In all, dealt to the agents in turn. By default one for each."""
    first: bool = False
    """Stop the other attempts at the first pass."""
    resume: str | None = None
    """A job or a session to follow up. Its agent, conversation, files, check and settings hold unless given here."""
    conversation_of: str | None = None
    """A session whose conversation the agent carries on. Its files and settings play no part."""
    from_session_id: str | None = None
    """Start from that session's files, in place of `cwd`. The patch and the verdict cover its changes too."""
    patch_of: PatchOf | None = None
    """Run no agent, and judge this patch against its session's start."""
    keep_alive: bool = False
    """The session whose patch the job gives stays live after it."""
    labels: Labels | None = None
    """The job's sessions get them too."""
    system_prompt: str | None = None
    output_schema: dict[str, Any] | None = None
    model: str | dict[str, str] | None = None
    """One value, or an object by agent, as `modelApi` and `options` may be too."""
    model_api: ModelApis | None = None
    workspace: WorkspaceSettings | None = None
    sandbox: SandboxSettings | None = None
    """`hostTools` is true, unless this or the configuration says otherwise."""
    policy: Policy | None = None
    budget: Budget | None = None
    """`usd` and `timeoutMs` are for the whole job. Without `usd` here or in the configuration, the cap is $20."""
    options: AgentOptions | None = None
    attached: bool = False
    """It stops, and keeps its patch, 10 s after its client [is gone](#attached)."""
    idempotency_key: Tag | None = None
    """Repeating it returns the same job."""

    @field_validator("protect", "may_change", mode="before")
    @classmethod
    def _read_one_glob(cls, globs: object) -> object:
        return [globs] if isinstance(globs, str) else globs

    @model_validator(mode="after")
    def _refuse_nonsense(self) -> Self:
        if not self.prompt.strip() and self.patch_of is None:
            raise ValueError("the prompt is empty; say what the agent should do")
        if len(self.prompt) > MAX_PROMPT_CHARS:
            raise TooLarge(f"a prompt may have {MAX_PROMPT_CHARS} characters; put the bulk in a file")
        if self.check is not None and not self.check.strip():
            raise ValueError("the check is empty; give a shell command, or leave it out")
        if self.agent == []:
            raise ValueError("'agent' must be a kind, such as 'claude-code', or a list of them")
        least = len(self.agent) if isinstance(self.agent, list) else 1
        if not least <= (least if self.attempts is None else self.attempts) <= MAX_ATTEMPTS:
            raise ValueError(f"'attempts' must be from {least}, one for each agent, to {MAX_ATTEMPTS}")
        if taken := [name for name in OWN_LABELS if name in (self.labels or {})]:
            raise ValueError(f"the job sets the label {taken[0]!r} itself; choose another name")
        if self.patch_of and (self.resume or self.agent or self.attempts or self.keep_alive):
            raise ValueError("'patchOf' runs no agent; leave out 'agent', 'attempts', 'resume' and 'keepAlive'")
        if (self.conversation_of or self.from_session_id) and (self.resume or self.patch_of):
            raise ValueError("'conversationOf' and 'fromSessionId' take the place of 'resume' and 'patchOf'")
        if self.patch_of and self.check is None and not self.protect:
            raise ValueError("'patchOf' needs something to judge by; give 'check' or 'protect'")
        return self


class JobParams(Params):
    job_id: str


class SetSecretsParams(JobParams):
    model_api: ModelApis | None = None
    """A key is taken only with the address that the job was created with."""
    setup_secrets: Environment | None = Field(default=None, repr=False)


class JobEventsParams(JobParams):
    after: Seq = 0
    """An exclusive `cursor`."""
    limit: int = Field(default=1000, ge=1, le=MAX_PAGE)
    own: bool = False
    """Only the job's own events, such as the steps of its checks, and none of its sessions'."""


class JobEventPage(Result):
    events: list[dict[str, Any]]
    """Fewer than `limit` when they are large; none when there are no more yet."""
    cursor: int
    """For the next page, or for `events.subscribe`."""


class ListJobsParams(ListParams):
    state: Literal["queued", "running", "ended"] | None = None
    job_ids: list[Tag] | None = Field(default=None, max_length=MAX_PAGE)
    """Those of these that exist."""


class AttemptInfo(Result):
    """Where one of a job's attempts stands."""

    agent: str
    session_ids: list[str] = []
    """Several only if it gave up its sandbox between turns, and was resumed."""
    verdict: Verdict | None = None
    """Of its latest patch that has been judged."""


class JobInfo(Result):
    """A job: one prompt from its start to a judged patch."""

    job_id: str
    """A job with one attempt and no check has the id of its first session."""
    state: str
    """`queued`, `running` or `ended`."""
    task: str
    """The start of the prompt's first line."""
    cwd: str | None = None
    check: str | None = None
    is_judged: bool = False
    """It has a check, or protected files."""
    labels: dict[str, str | None] = Field(default_factory=dict)
    cap_usd: float | None = None
    keep_alive: bool = False
    needs_secrets: bool = False
    """The daemon has restarted, and lacks a key or a set-up secret of the job's. `jobs.setSecrets` offers it."""
    created_at: datetime
    ended_at: datetime | None = None
    attempts: list[AttemptInfo] = []
    session_id: str | None = None
    """The result's; until the job ends, that of the first attempt that has one."""
    reason: str | None = None
    """The result's, like `verdict`."""
    verdict: Verdict | None = None
    usage: Usage = Field(default_factory=Usage)
    result: JobResult | None = None
    """What `pinfold run --json` prints. Null until the job has ended, and in `jobs.list`."""


class JobPage(Result):
    jobs: list[JobInfo]
    """Oldest first."""
    next_cursor: str | None = None
