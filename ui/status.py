"""Where a job or a session stands, in a word or two."""

from dataclasses import dataclass
from typing import Literal

from pinfold.client.report.wording import reason_outcome
from pinfold.contract.jobs import JobInfo
from pinfold.contract.sessions import Session


@dataclass(frozen=True)
class Status:
    tone: Literal["busy", "quiet", "good", "warn", "bad"]
    title: str


ASKING = Status("warn", "Needs approval")
CHECKING = Status("busy", "Checking")
QUEUED = Status("quiet", "Queued")
_OF_STATE = {
    "queued": QUEUED,
    "starting": Status("busy", "Starting"),
    "running": Status("busy", "Working"),
    "idle": Status("warn", "Your turn"),
}


def of_ending(reason: str | None) -> Status:
    if reason == "completed":
        return Status("quiet", "Done")
    outcome = reason_outcome(reason or "failed")
    return Status("quiet" if reason in ("stopped", "interrupted") else outcome.tone, outcome.title)


def of_session(session: Session, *, is_asking: bool) -> Status:
    if session.state == "ended":
        return of_ending(session.end_reason)
    if session.kind == "none" and session.state == "idle":
        return Status("quiet", "Open")
    return ASKING if is_asking else _OF_STATE.get(session.state, Status("busy", session.state))


def of_work(job: JobInfo | None, session: Session | None, *, is_asking: bool) -> Status:
    """Beside a job, `session` is one that the job has left alive."""
    if job and job.state != "ended":
        if job.needs_secrets:
            return Status("warn", "Needs its key")
        return ASKING if is_asking else _OF_STATE.get(job.state, Status("busy", job.state))
    return of_session(session, is_asking=is_asking) if session else of_ending(job.reason if job else None)
