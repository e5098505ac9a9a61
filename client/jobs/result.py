"""What a job gives back."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from pinfold.client.groups import Diff
from pinfold.client.jobs.globs import SENSITIVE
from pinfold.client.surface import Surface
from pinfold.contract.errors import PinfoldError, Problem, message_and_problem
from pinfold.contract.events import Event, LlmEndEvent, SessionEndedEvent, TurnCompletedEvent, TurnStartedEvent
from pinfold.contract.files import ChangedFile, LeftOut, Start
from pinfold.contract.model import Result, Seconds
from pinfold.contract.usage import Usage

Verdict = Literal["fixed", "passed", "failed", "protected"]


class CheckResult(Result):
    """How a patch was judged."""

    command: str | None = None
    """Null when files were protected and no check was given."""
    before: int | None = None
    """The command's exit code on the starting files; null if it did not finish."""
    after: int | None = None
    """Its exit code with the patch; null if it did not run or finish."""
    output: str = ""
    """Of its last run, stdout and stderr together."""
    protected_files: list[str] = []
    """Those that the patch touches."""
    verdict: Verdict
    """`passed` means that it passed before too."""


class AttemptResult(Result):
    """One agent's try."""

    session_id: str | None = None
    agent: str
    model: str | None = None
    reason: str = "failed"
    error: str | None = None
    problem: Problem | None = Field(default=None, exclude_if=lambda problem: problem is None)
    """The parts of `error`, if its cure has a name."""
    response: str = ""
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
        return self.reason == "completed" and self.verdict in (None, "fixed", "passed")


class JobResult(Result):
    """The winner's result, or else the best attempt's, with the usage of all."""

    session_id: str | None = None
    backend: str | None = None
    prompt: str = ""
    reason: str = "failed"
    response: str = ""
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


# Functions, since every member of the classes above is public.


def note_event(attempt: AttemptResult, event: Event) -> None:
    match event:
        case LlmEndEvent():  # stands in if the session's total never comes
            attempt.usage += event.usage
            attempt.model = attempt.model or event.model
        case TurnCompletedEvent():
            attempt.turns += 1
            attempt.reason, attempt.error, attempt.problem = event.finish_reason, event.error, event.problem
            attempt.response = event.response or attempt.response
        case SessionEndedEvent():
            attempt.usage = event.usage
            if attempt.turns == 0 or event.reason != "stopped":  # to stop an idle agent undoes no work
                attempt.reason = event.reason
                if event.error:
                    attempt.error, attempt.problem = event.error, event.problem


def take_diff(attempt: AttemptResult, diff: Diff) -> None:
    attempt.files, attempt.patch, attempt.patch_bytes = diff.files, diff.patch, len(diff.patch)
    attempt.left_out, attempt.start = diff.left_out, diff.start


def result_of(attempts: Sequence[AttemptResult], best: AttemptResult, *, prompt: str, backend: str) -> JobResult:
    paths = {file.path for file in best.files}
    for attempt in attempts:
        attempt.winner = attempt is best and attempt.passed
        attempt.files_in_common = [file.path for file in attempt.files if file.path in paths]
    return JobResult(
        session_id=best.session_id,
        backend=backend,
        prompt=prompt,
        reason=best.reason,
        response=best.response,
        usage=sum((attempt.usage for attempt in attempts), Usage()),
        files=best.files,
        left_out=best.left_out,
        start=best.start,
        sensitive_files=SENSITIVE.touched_by(best.files),
        check=best.check,
        attempts=list(attempts),
        error=best.error,
        problem=best.problem,
        patch=best.patch,
    )


def refusal(error: PinfoldError) -> JobResult:
    return JobResult(error=str(error), error_type=error.type, problem=error.problem)


def set_error(result: AttemptResult | JobResult, error: str | Problem | None) -> None:
    result.error, result.problem = message_and_problem(error)


def append_error(result: AttemptResult | JobResult, error: PinfoldError) -> None:
    """A result with two errors has no one `problem`."""
    set_error(result, f"{result.error}\n{error}" if result.error else error.problem or str(error))


def add_error(result: JobResult, error: PinfoldError) -> None:
    append_error(result, error)
    result.error_type = result.error_type or error.type


async def read_session(client: Surface, session_id: str) -> tuple[JobResult, dict[str, list[Event]]]:
    """Any stored session as a job of one attempt, and its events by session id. Checks are not stored.

    While a session has neither ended nor finished a turn, `reason` is its state.
    """
    session = await client.get_session(session_id)
    events = await client.list_events(session_id)
    attempt = AttemptResult(session_id=session_id, agent=session.kind, reason=session.state)
    for event in events:
        note_event(attempt, event)
    if session.state == "running":
        attempt.reason = session.state
    if events:
        attempt.duration = (events[-1].timestamp - events[0].timestamp).total_seconds()
    take_diff(attempt, await client.workspace.diff(session_id))
    prompt = next((event.text for event in events if isinstance(event, TurnStartedEvent)), "")
    return result_of([attempt], attempt, prompt=prompt, backend=session.backend), {session_id: list(events)}
