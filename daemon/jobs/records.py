"""All that is stored of a job besides its events: enough for another daemon to carry on.

These models are a stored format. Add fields with defaults; anything else needs a migration.
"""

from typing import Any, Literal

from pydantic import BaseModel, Field

from pinfold.contract.errors import Problem
from pinfold.contract.job_results import AttemptResult, JobResult
from pinfold.contract.jobs import PatchOf
from pinfold.contract.options import Options
from pinfold.contract.settings import Budget, ModelApi, Policy, SandboxSettings, WorkspaceSettings
from pinfold.contract.usage import Usage
from pinfold.daemon.jobs.verdict.judge import Baseline, Task
from pinfold.daemon.state.records import Holder

AttemptPhase = Literal["send", "follow", "fetch", "judge", "close", "done"]


class AgentPlan(BaseModel):
    """How a job runs one kind of agent."""

    model: str | None = None
    options: Options | None = None
    model_api: ModelApi  # the request's, without what is secret
    has_own_key: bool = False  # from the request, so a restart loses it


class JobPlan(BaseModel):
    """A request with its defaults resolved. It never changes, and holds no secret."""

    task: Task
    kinds: list[str]  # of each attempt
    agents: dict[str, AgentPlan]
    retries: int
    first: bool
    keep_alive: bool
    resume_session_id: str | None
    patch_of: PatchOf | None
    system_prompt: str | None
    output_schema: dict[str, Any] | None
    workspace: WorkspaceSettings | None
    sandbox: SandboxSettings
    secret_names: list[str]  # of the set-up's secrets
    policy: Policy | None
    budget: Budget
    cap_is_default: bool
    deadline: float | None
    holder: Holder | None
    conversation_of: str | None = None
    from_session_id: str | None = None

    @property
    def origin_id(self) -> str | None:
        return self.patch_of.session_id if self.patch_of else self.resume_session_id

    @property
    def is_staged(self) -> bool:
        """Several sessions need the starting files."""
        return self.task.check is not None or len(self.kinds) > 1

    @property
    def is_direct(self) -> bool:
        return self.workspace is not None and self.workspace.mode == "direct"


class AttemptState(BaseModel):
    """Where an attempt stands. `result` has taken in its session's events up to `seq`."""

    result: AttemptResult
    phase: AttemptPhase = "send"
    sent: int = 0  # messages
    session_ids: list[str] = []
    is_open: bool = False
    stays_open: bool = False  # after a turn
    seq: int = 0
    stage: str = ""  # of its first session's start, which stays `ready`
    earlier_usage: Usage = Field(default_factory=Usage)  # of its sessions before this one
    completed_turn_id: str | None = None  # of the latest message
    patch_id: str | None = None
    backend: str = ""
    began_at: float | None = None
    error_type: str | None = None  # if Pinfold could not go on


class Halted(BaseModel):
    """Why a job is ending early."""

    reason: Literal["stopped", "timeout"]
    error: str | Problem | None = None


class JobState(BaseModel):
    """What changes in a job's life. It is consistent at every `await`, since any commit may store it."""

    attempts: list[AttemptState]
    start_id: str | None = None  # the session that holds the frozen starting files
    is_prepared: bool = False  # The attempts may begin.
    baseline: Baseline | None = None
    halted: Halted | None = None
    notes: int = 0  # events of its own
    result: JobResult | None = None
