"""One prompt from start to verified patch: what `pinfold run` does, without a terminal."""

from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass
from typing import Literal

import anyio
import anyio.from_thread
import anyio.to_thread

from pinfold.client.apply.branch import BranchOptions
from pinfold.client.apply.deliver import check_branch_early, default_message, deliver
from pinfold.client.apply.work import Work
from pinfold.client.groups import Diff
from pinfold.client.jobs.attempt import Approver, Attempt, Shared, out_of_time
from pinfold.client.jobs.check import Checker
from pinfold.client.jobs.folder import ResultFolder
from pinfold.client.jobs.halt import Halt
from pinfold.client.jobs.helpers import helper_sessions
from pinfold.client.jobs.plan import Job, Plan
from pinfold.client.jobs.result import AttemptResult, JobResult, add_error, refusal, result_of
from pinfold.client.paths import AnyPath, host_path
from pinfold.client.surface import Surface
from pinfold.contract.errors import PinfoldError, ProviderUnavailable, error_of_type, message_and_problem
from pinfold.contract.events import ErrorEvent, Event
from pinfold.contract.sessions import Session
from pinfold.contract.settings import ModelApi, WorkspaceSettings

__all__ = ["Detached", "Job", "detach_job", "run_job"]

_DAEMON_FIRST_SECONDS = 0.5  # so that sessions end as `timeout`, not as `stopped`


async def run_job(
    client: Surface,
    job: Job,
    *,
    out: AnyPath | None = None,
    on_event: Callable[[Event], None] | None = None,
    approve: Approver | None = None,
    stop: anyio.Event | None = None,
) -> JobResult:
    """Raises only while no agent has started; later trouble is in the result, which `out` gets either way.

    Setting `stop` ends the attempts and keeps their patches. `approve` is cancelled when its question lapses.
    """
    async with AsyncExitStack() as cleanup:
        folder = None if out is None else cleanup.enter_context(closing(ResultFolder(host_path("out", out))))
        helpers = await cleanup.enter_async_context(helper_sessions(client))
        stop = stop or anyio.Event()

        def tell(event: Event) -> None:
            if folder and event.seq:
                folder.add_event(event)
            if on_event:
                on_event(event)

        try:
            plan = Plan(job)
            await _check_branch(job)
            shared = Shared(client, plan, helpers, Checker(client, plan, helpers), Halt(), tell, approve)
            attempts = await _compete(shared, stop)
            result = _conclude(shared, attempts)
        except PinfoldError as error:
            if folder:
                folder.save(refusal(error), [])
            raise
        if (job.apply or job.branch) and result.ok:
            turn_id = next(attempt.turn_id for attempt in attempts if attempt.result.winner)
            await _deliver(client, job, result, turn_id, stop)
        if folder:
            folder.save(result, [attempt.session_ids for attempt in attempts])
        return result


async def _compete(shared: Shared, stop: anyio.Event) -> list[Attempt]:
    plan, halt = shared.plan, shared.halt

    async def halt_on_stop() -> None:
        await stop.wait()
        halt.call("stopped")

    async def halt_on_time(seconds: float) -> None:
        await anyio.sleep_until(plan.deadline + _DAEMON_FIRST_SECONDS)
        halt.call("timeout", out_of_time(seconds))

    async with anyio.create_task_group() as watchers:
        watchers.start_soon(halt_on_stop)
        if plan.budget.timeout:
            watchers.start_soon(halt_on_time, plan.budget.timeout)
        try:
            return await _run_attempts(shared)
        except PinfoldError as error:
            trouble = error  # raised in here, it would reach the caller inside a group
        finally:
            watchers.cancel_scope.cancel()
    raise trouble


async def _run_attempts(shared: Shared) -> list[Attempt]:
    plan, halt, checker = shared.plan, shared.halt, shared.checker
    origin = plan.source

    async def run(attempt: Attempt) -> None:
        await attempt.run(origin)
        if plan.job.first and attempt.result.passed and attempt.result.patch:
            halt.call("stopped", "another attempt passed first")

    with halt.cuts_short():
        await plan.choose_tools(shared.client)
        await plan.look_up_agents(shared.client)
        await _warn_of_idle_globs(shared)
    if halt.reason:
        return []
    async with AsyncExitStack() as start:
        if plan.is_staged:
            await checker.try_agents()
            start_id = await start.enter_async_context(checker.frozen_start())
            origin = {"from_session_id": start_id}
            with halt.cuts_short():
                await checker.freeze(start_id, shared.tell)
                if plan.job.check is not None:
                    await checker.run_before(start_id, shared.tell)
        if halt.reason:
            return []
        attempts = [Attempt(shared, kind, number) for number, kind in enumerate(plan.kinds, 1)]
        async with anyio.create_task_group() as tasks:
            for attempt in attempts:
                tasks.start_soon(run, attempt)
            for attempt in attempts:
                await attempt.has_files.wait()
            await start.aclose()  # the start is deleted while the agents work
    return attempts


async def _warn_of_idle_globs(shared: Shared) -> None:
    """No refusal, since such a glob also keeps the agent from adding a file."""
    job, protected = shared.plan.job, shared.plan.protected
    if job.protect and job.cwd is not None:
        folder = host_path("cwd", job.cwd)
        for glob in await anyio.to_thread.run_sync(protected.unmatched_in, folder, abandon_on_cancel=True):
            message = f"the protected glob {glob!r} matches nothing in the folder; check its spelling"
            shared.tell(ErrorEvent(error_type="glob_unmatched", message=message, recoverable=True))


def _conclude(shared: Shared, attempts: list[Attempt]) -> JobResult:
    prompt = shared.plan.job.prompt
    started = [attempt for attempt in attempts if attempt.session_ids]
    if not started:
        if trouble := next((attempt.trouble for attempt in attempts if attempt.trouble), None):
            raise trouble
        error, problem = message_and_problem(shared.halt.error)
        return JobResult(prompt=prompt, reason=shared.halt.reason or "stopped", error=error, problem=problem)
    best = min(started, key=lambda attempt: _rank(attempt.result))
    results = [attempt.result for attempt in attempts]
    result = result_of(results, best.result, prompt=prompt, backend=best.backend)
    result.error_type = best.trouble.type if best.trouble else None
    return result


def _rank(attempt: AttemptResult) -> tuple[float, ...]:
    """Least is best. An empty patch is the smallest, but must not beat work where the check passed all along."""
    cost = attempt.usage.cost_usd
    return (
        not attempt.passed,
        not attempt.patch,
        attempt.verdict == "protected",
        attempt.reason != "completed",
        attempt.patch_bytes,
        float("inf") if cost is None else cost,
    )


async def _check_branch(job: Job) -> None:
    if job.branch is not None and job.cwd is not None:
        ref = WorkspaceSettings.from_python(job.workspace or {}).ref
        await anyio.to_thread.run_sync(check_branch_early, host_path("cwd", job.cwd), job.branch, ref)


async def _deliver(client: Surface, job: Job, result: JobResult, turn_id: str | None, stop: anyio.Event) -> None:
    assert job.cwd is not None and result.session_id
    diff = Diff(result.files, result.patch, result.start, result.left_out)
    work = Work(client, anyio.from_thread.run, result.session_id, diff, turn_id)
    branch = BranchOptions(job.branch, default_message(job.prompt, result.session_id)) if job.branch else None
    try:
        if stop.is_set():
            raise error_of_type("interrupted", "the job was stopped, so its patch was not applied")
        done = await anyio.to_thread.run_sync(deliver, host_path("cwd", job.cwd), work, branch)
    except PinfoldError as error:
        add_error(result, error)
        return
    result.applied = done.is_in_folder or (job.apply and done.status == "already_applied")
    result.branch = job.branch if done.commit else None
    result.saved, result.saved_in, result.warnings = done.saved, done.saved_in, done.warnings


@dataclass(frozen=True)
class Detached:
    session: Session
    key: Literal["daemon", "caller"] | None
    """Whose it uses. The caller's is lost when the daemon restarts, as nobody stays to offer it again."""
    vendor: str | None


async def detach_job(client: Surface, job: Job) -> Detached:
    """Starts a job's first attempt, unjudged, and leaves it running. The daemon's key is preferred, since it lasts."""
    plan = Plan(job)
    await plan.choose_tools(client)
    await plan.look_up_agents(client)
    kind = plan.kinds[0]
    settings = plan.settings(kind, attempt="1") | plan.source

    async def create(model_api: ModelApi | None) -> Session:
        settings["model_api"] = model_api
        return await client.create_session(kind, prompt=job.prompt, **settings)

    if (vendor := plan.vendors[kind]) is None:
        return Detached(await create(None), None, None)
    api = ModelApi.from_python(settings["model_api"]) if settings["model_api"] else None
    if not api or not api.secret:
        return Detached(await create(api), "daemon", vendor)
    if not job.model_api:
        with suppress(ProviderUnavailable):  # it has none, or none for this address
            return Detached(await create(ModelApi(base_url=api.base_url)), "daemon", vendor)
    return Detached(await create(api), "caller", vendor)
