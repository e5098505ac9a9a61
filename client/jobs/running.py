"""One prompt from start to verified patch: what `pinfold run` does, without a terminal."""

from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
import anyio.from_thread
import anyio.to_thread

from pinfold.client.apply.branch import BranchOptions
from pinfold.client.apply.deliver import check_branch_early, default_message, deliver
from pinfold.client.apply.work import Work
from pinfold.client.groups import Diff
from pinfold.client.jobs.folder import ResultFolder
from pinfold.client.jobs.following import Approver, answer_with, follow_job
from pinfold.client.jobs.job import Job, as_request, complete_request, resumed_session
from pinfold.client.jobs.result import with_patches
from pinfold.client.jobs.stopping import unless_stopped
from pinfold.client.paths import AnyPath, host_path
from pinfold.client.surface import Surface
from pinfold.common.job_results import add_error, note_event, refusal, result_of
from pinfold.contract.errors import InvalidParams, PinfoldError, ProviderUnavailable, error_of_type
from pinfold.contract.events import SessionEvent, SessionStartedEvent
from pinfold.contract.job_results import AttemptResult, JobResult
from pinfold.contract.jobs import CreateJobParams, JobInfo
from pinfold.contract.settings import KEY_FIELDS

__all__ = ["Detached", "Job", "detach_job", "run_job"]

_STOP_SECONDS = 6


async def run_job(
    client: Surface,
    job: Job,
    *,
    out: AnyPath | None = None,
    on_start: Callable[[JobInfo], None] | None = None,
    on_event: Callable[[SessionEvent], None] | None = None,
    approve: Approver | None = None,
    stop: anyio.Event | None = None,
) -> JobResult:
    """Raises only while no agent has started; later trouble is in the result, which `out` gets either way.

    `on_start` gets the job as soon as it has an id. Setting `stop` ends the attempts and keeps their patches.
    `approve` is cancelled when its question lapses.
    """
    stop = stop or anyio.Event()
    with nullcontext() if out is None else closing(ResultFolder(host_path("out", out))) as folder:

        def tell(event: SessionEvent) -> None:
            if folder and event.seq:
                folder.add_event(event)
            if on_event:
                on_event(event)

        try:
            result, sessions = JobResult(prompt=job.prompt, reason="stopped"), list[list[str]]()
            if prepared := await unless_stopped(stop, partial(_prepare, client, job)):
                request, target = prepared
                result, sessions = await _run(client, request, on_start, tell, approve, stop)
                if target and result.ok:
                    await _deliver(client, job, target, result, stop)
        except PinfoldError as error:
            if folder:
                folder.save(refusal(error), [])
            raise
        if folder:
            folder.save(result, sessions)
        return result


async def _prepare(client: Surface, job: Job) -> tuple[CreateJobParams, Path | None]:
    """The request, and the folder to deliver to."""
    if not isinstance(client, Surface):
        raise InvalidParams(f"a job needs an async pinfold.Client, not a {type(client).__name__}")
    request, target = as_request(job), None
    resumed = None if job.resume is None else await resumed_session(client, job.resume)
    if job.apply or job.branch:
        if not (folder := request.cwd or (resumed.cwd if resumed else None)):
            raise InvalidParams("the session was started on no folder, so there is none to apply to; give 'cwd'")
        target = Path(folder)
        if job.branch and not resumed:  # A follow-up may advance the branch that the earlier job made.
            ref = request.workspace.ref if request.workspace else None
            await anyio.to_thread.run_sync(check_branch_early, target, job.branch, ref)
    await complete_request(client, request, resumed)
    return request, target


async def _run(
    client: Surface,
    request: CreateJobParams,
    on_start: Callable[[JobInfo], None] | None,
    tell: Callable[[SessionEvent], None],
    approve: Approver | None,
    stop: anyio.Event,
) -> tuple[JobResult, list[list[str]]]:
    """The result, and each attempt's sessions."""
    request.attached = True
    with anyio.CancelScope(shield=True):  # Cut short, the call would leave a job that nobody knows of.
        started = await _create(client, request)
    job_id, seen = started.job_id, _Seen()
    secrets = request.sandbox.setup_secrets if request.sandbox else None

    def see(event: SessionEvent) -> None:
        seen.add(event)
        tell(event)

    try:
        if on_start:
            on_start(started)
        ended = await follow_job(
            client,
            job_id,
            on_event=see,
            offer_secrets=partial(client.jobs.set_secrets, job_id, model_api=request.model_api, setup_secrets=secrets),
            answer=partial(answer_with, client, approve),
            stop=stop,
            hold=True,
        )
    except BaseException as error:
        with anyio.move_on_after(_STOP_SECONDS, shield=True), suppress(PinfoldError):
            await client.jobs.stop(job_id)  # Nobody would watch it spend.
        if not isinstance(error, PinfoldError) or not seen.attempts:
            raise
        return seen.as_failed(job_id, request.prompt, error), [[each] for each in seen.attempts]
    assert ended.result
    if ended.result.error_type and not ended.result.session_id:
        raise error_of_type(ended.result.error_type, ended.result.problem or ended.result.error or "")
    return await with_patches(client, ended.result), [attempt.session_ids for attempt in ended.attempts]


class _Seen:
    """What the events so far say of a job's sessions. It stands in for the result if the daemon is lost for good."""

    def __init__(self) -> None:
        self.attempts: dict[str, AttemptResult] = {}  # by session
        self._backend = ""

    def add(self, event: SessionEvent) -> None:
        if isinstance(event, SessionStartedEvent) and event.session_id:
            self.attempts[event.session_id] = AttemptResult(session_id=event.session_id, agent=event.kind)
            self._backend = event.backend
        elif attempt := self.attempts.get(event.session_id or ""):
            note_event(attempt, event)

    def as_failed(self, job_id: str, prompt: str, error: PinfoldError) -> JobResult:
        attempts = [each.model_copy(update={"reason": "failed"}) for each in self.attempts.values()]
        result = result_of(attempts, attempts[0], prompt=prompt, backend=self._backend)
        result.job_id = job_id
        add_error(result, error)
        return result


async def _create(client: Surface, request: CreateJobParams) -> JobInfo:
    return await client.jobs.create(**{name: getattr(request, name) for name in request.model_fields_set})


async def _deliver(client: Surface, job: Job, folder: Path, result: JobResult, stop: anyio.Event) -> None:
    assert result.session_id
    diff = Diff(result.files, result.patch, result.start, result.left_out)
    work = Work(client, anyio.from_thread.run, result.session_id, diff, result.turn_id)
    branch = BranchOptions(job.branch, default_message(job.prompt, result.session_id)) if job.branch else None
    try:
        if stop.is_set():
            raise error_of_type("interrupted", "the job was stopped, so its patch was not applied")
        done = await anyio.to_thread.run_sync(deliver, folder, work, branch)
    except PinfoldError as error:
        add_error(result, error)
        return
    result.applied = done.is_in_folder or (job.apply and done.status == "already_applied")
    result.branch = job.branch if done.commit else None
    result.saved, result.saved_in, result.warnings = done.saved, done.saved_in, done.warnings


@dataclass(frozen=True)
class Detached:
    job: JobInfo
    callers_keys: list[str]
    """The agents that use the caller's key, which is lost when the daemon restarts."""


async def detach_job(client: Surface, job: Job) -> Detached:
    """Starts a job, and leaves it running. The daemon's keys are preferred, since they last."""
    request, _ = await _prepare(client, job)
    apis = request.model_api if isinstance(request.model_api, dict) else {}
    callers = [kind for kind, api in apis.items() if api and api.secret]
    if callers and not job.model_api:
        with suppress(ProviderUnavailable):  # It has none, or none for this address.
            keyless = {kind: api.model_copy(update=dict.fromkeys(KEY_FIELDS)) for kind, api in apis.items() if api}
            return Detached(await _create(client, request.model_copy(update={"model_api": keyless})), [])
    return Detached(await _create(client, request), callers)
