"""What a job gives back. A client fills in the patches, and what applying has done."""

from typing import Any

from pydantic import Field

from pinfold.contract.errors import Problem
from pinfold.contract.files import ChangedFile, LeftOut, Start
from pinfold.contract.model import Result, Seconds
from pinfold.contract.usage import Usage
from pinfold.contract.verdicts import ACCEPTED, CheckResult, Verdict


class AttemptResult(Result):
    """One agent's try."""

    session_id: str | None = None
    turn_id: str | None = None
    """The turn whose patch was judged, for `workspace.diff`. Null if none completed: take the session's last patch."""
    agent: str
    model: str | None = None
    reason: str = "failed"
    error: str | None = None
    problem: Problem | None = Field(default=None, exclude_if=lambda problem: problem is None)
    """The parts of `error`, if its cure has a name."""
    response: str = ""
    structured_output: Any = None
    """With `outputSchema`."""
    verdict: Verdict | None = None
    """Null when there was nothing to judge by."""
    check: CheckResult | None = None
    usage: Usage = Field(default_factory=Usage)
    duration: Seconds = Field(default=0.0, alias="durationMs")
    turns: int = 0
    files: list[ChangedFile] = []
    left_out: list[LeftOut] = []
    start: Start | None = None
    patch_bytes: int = 0
    files_in_common: list[str] = []
    """The paths that the job's own patch changes too."""
    winner: bool = False
    """Its patch is the job's, and the work is done. When no attempt passes, none is the winner."""
    patch: bytes = Field(default=b"", exclude=True, repr=False)

    @property
    def passed(self) -> bool:
        return self.reason == "completed" and self.verdict in (None, *ACCEPTED)


class JobResult(Result):
    """The winner's result, or else the best attempt's, with the usage of all."""

    job_id: str | None = None
    session_id: str | None = None
    turn_id: str | None = None
    """With `sessionId`, what `workspace.diff` takes to give the patch."""
    backend: str | None = None
    prompt: str = ""
    reason: str = "failed"
    response: str = ""
    structured_output: Any = None
    """With `outputSchema`."""
    usage: Usage = Field(default_factory=Usage)
    files: list[ChangedFile] = []
    left_out: list[LeftOut] = []
    """Work that the session has saved, but that is not in the patch."""
    start: Start | None = None
    """Where in the repository the job began; null outside one."""
    sensitive_files: list[str] = []
    """The tests and CI files among `files`."""
    check: CheckResult | None = None
    """Null when there was nothing to judge by."""
    attempts: list[AttemptResult] = []
    applied: bool = False
    """The patch was applied to the host folder."""
    branch: str | None = None
    """The branch that the work was committed to."""
    saved: list[str] = []
    """The files that applying replaced, and that git cannot bring back."""
    saved_in: str | None = None
    """The folder that has them."""
    warnings: list[str] = []
    """From applying."""
    error: str | None = None
    error_type: str | None = None
    """Set when Pinfold refused the job or could not finish it, as opposed to the agent failing."""
    problem: Problem | None = Field(default=None, exclude_if=lambda problem: problem is None)
    """The parts of `error`, if its cure has a name."""
    patch: bytes = Field(default=b"", exclude=True, repr=False)

    @property
    def ok(self) -> bool:
        """The work was done, and delivered as asked."""
        return self.error_type is None and any(attempt.winner for attempt in self.attempts)
