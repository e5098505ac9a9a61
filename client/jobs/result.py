"""Reads results, with their patches, from the daemon."""

from contextlib import suppress

from pinfold.client.surface import Surface
from pinfold.common.job_results import add_error, note_event, result_of
from pinfold.contract.errors import NotFound, PinfoldError
from pinfold.contract.events import Event, TurnStartedEvent
from pinfold.contract.job_results import AttemptResult, JobResult
from pinfold.contract.jobs import JobInfo
from pinfold.contract.sessions import Session

Timelines = dict[str, list[Event]]
"""By the id of each attempt's last session."""


async def with_patches(client: Surface, result: JobResult) -> JobResult:
    """A loser whose session has been deleted keeps an empty patch."""
    for attempt in result.attempts:
        is_the_jobs = attempt.session_id == result.session_id
        try:
            if attempt.session_id and attempt.patch_bytes:
                attempt.patch = (await client.workspace.diff(attempt.session_id, turn_id=attempt.turn_id)).patch
        except PinfoldError as error:
            if is_the_jobs:
                add_error(result, error)
        if is_the_jobs:
            result.patch = attempt.patch
    return result


async def job_of(client: Surface, session: Session) -> JobInfo | None:
    """The job that made it. Anyone may use the label, so the job must also know the session."""
    with suppress(NotFound):
        if job_id := session.labels.get("job"):
            job = await client.jobs.get(job_id)
            return job if any(session.session_id in each.session_ids for each in job.attempts) else None
    return None


def attempt_of(job: JobInfo | None, session_id: str) -> AttemptResult | None:
    """Of an ended job, the one whose judged patch is that session's."""
    attempts = job.result.attempts if job and job.result else []
    return next((each for each in attempts if each.session_id == session_id), None)


async def read_job(client: Surface, job: JobInfo) -> tuple[JobResult, Timelines]:
    assert job.result
    timelines: Timelines = {}
    for attempt in job.attempts:
        for session_id in attempt.session_ids:
            with suppress(PinfoldError):  # It may have been deleted.
                timelines.setdefault(attempt.session_ids[-1], []).extend(await client.list_events(session_id))
    return await with_patches(client, job.result), timelines


async def read_session(client: Surface, session_id: str) -> tuple[JobResult, Timelines]:
    """Any stored session as a job of one attempt. It has a verdict if a job has judged the patch that it has now.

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
    prompt = next((event.text for event in events if isinstance(event, TurnStartedEvent)), "")
    job, turn_id = await job_of(client, session), None
    if job and job.result and (judged := attempt_of(job, session_id)) and judged.turns >= attempt.turns:
        attempt.check, attempt.verdict = judged.check, judged.verdict
        prompt, turn_id = job.result.prompt, judged.turn_id
    diff = await client.workspace.diff(session_id, turn_id=turn_id if attempt.check else None)
    attempt.files, attempt.patch, attempt.patch_bytes = diff.files, diff.patch, len(diff.patch)
    attempt.left_out, attempt.start = diff.left_out, diff.start
    result = result_of([attempt], attempt, prompt=prompt, backend=session.backend)
    result.job_id = job.job_id if job else None
    return result, {session_id: list(events)}
