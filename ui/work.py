"""A job or a session, read from the daemon in one form: a session counts as a job of one attempt."""

from contextlib import suppress
from dataclasses import dataclass

from pinfold.client.client import Client
from pinfold.contract.errors import SessionNotFound
from pinfold.contract.job_results import AttemptResult, JobResult
from pinfold.contract.jobs import JobInfo
from pinfold.contract.sessions import Approval, Session
from pinfold.contract.usage import Usage
from pinfold.contract.verdicts import Verdict
from pinfold.ui import status
from pinfold.ui.status import Status

# Labels that the console puts on what it starts. The value is the earlier session's id.
FOLLOWS, FORKED_FROM = "follows", "forked-from"


@dataclass(frozen=True)
class Attempt:
    number: int
    agent: str
    status: Status
    session_ids: list[str]
    session: Session | None
    """Its latest; None before it has one, or if that was deleted."""
    verdict: Verdict | None = None
    result: AttemptResult | None = None

    @property
    def usage(self) -> Usage:
        return latest_usage(*(each.usage for each in (self.result, self.session) if each))


@dataclass(frozen=True)
class Work:
    about: JobInfo | Session
    status: Status
    attempts: list[Attempt]
    approvals: list[Approval]

    @property
    def job(self) -> JobInfo | None:
        return self.about if isinstance(self.about, JobInfo) else None

    @property
    def result(self) -> JobResult | None:
        return self.job.result if self.job else None

    @property
    def usage(self) -> Usage:
        return latest_usage(self.about.usage, sum((attempt.usage for attempt in self.attempts), Usage()))

    @property
    def path(self) -> str:
        return path_of(self.about)

    @property
    def is_live(self) -> bool:
        sessions = [attempt.session for attempt in self.attempts if attempt.session]
        return self.about.state != "ended" or any(session.state != "ended" for session in sessions)

    @property
    def best(self) -> Attempt:
        """The one whose patch is the job's; until then, the first."""
        chosen = (each for each in self.attempts if self.result and self.result.session_id in each.session_ids)
        return next(chosen, self.attempts[0])


def latest_usage(*known: Usage | None) -> Usage:
    """A session that is kept alive spends on after its job's result."""
    return max(filter(None, known), key=lambda usage: usage.input_tokens, default=Usage())


def path_of(about: JobInfo | Session) -> str:
    return f"/jobs/{about.job_id}" if isinstance(about, JobInfo) else f"/sessions/{about.session_id}"


async def read_session(client: Client, session_id: str) -> Work:
    session = await client.get_session(session_id)
    approvals = await client.approvals.list(session_id) if session.state == "running" else []
    standing = status.of_session(session, is_asking=bool(approvals))
    return Work(session, standing, [Attempt(1, session.kind, standing, [session_id], session)], approvals)


async def read_job(client: Client, job_id: str) -> Work:
    job, attempts = await client.jobs.get(job_id), []
    own = {session_id for attempt in job.attempts for session_id in attempt.session_ids}
    approvals = [each for each in await client.approvals.list() if each.session_id in own]
    results = job.result.attempts if job.result else []
    for number, info in enumerate(job.attempts, 1):
        session = None
        with suppress(SessionNotFound):
            session = await client.get_session(info.session_ids[-1]) if info.session_ids else None
        result = results[number - 1] if number <= len(results) else None
        is_asking = any(each.session_id in info.session_ids for each in approvals)
        standing = _attempt_status(job, session, result, info.verdict, is_asking=is_asking)
        attempts.append(Attempt(number, info.agent, standing, info.session_ids, session, info.verdict, result))
    kept = next((each.session for each in attempts if each.session and each.session.state != "ended"), None)
    return Work(job, status.of_work(job, kept, is_asking=bool(approvals)), attempts, approvals)


def _attempt_status(
    job: JobInfo, session: Session | None, result: AttemptResult | None, verdict: Verdict | None, *, is_asking: bool
) -> Status:
    if job.state == "ended" and (session is None or session.state == "ended"):
        return status.of_ending(result.reason if result else job.reason)
    if session is None:
        return status.QUEUED
    awaits_verdict = session.state == "idle" or (session.end_reason == "completed" and verdict is None)
    if job.state != "ended" and job.is_judged and awaits_verdict:
        return status.CHECKING
    return status.of_session(session, is_asking=is_asking)
