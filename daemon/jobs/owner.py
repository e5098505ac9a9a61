"""Takes a job from any stored state to its result."""

import logging
import time
from datetime import UTC, datetime

import anyio
from anyio.abc import TaskGroup

from pinfold.common.globs import Globs
from pinfold.common.job_results import refusal, result_of
from pinfold.contract import events
from pinfold.contract.errors import (
    InternalError,
    PinfoldError,
    SandboxUnavailable,
    first_cause,
    message_and_problem,
)
from pinfold.contract.job_results import AttemptResult, JobResult
from pinfold.daemon.jobs.attempt import Attempt, out_of_time
from pinfold.daemon.jobs.checking import Helper, SessionBench
from pinfold.daemon.jobs.live import LiveJob
from pinfold.daemon.jobs.records import Halted
from pinfold.daemon.jobs.sessions import JobSessions
from pinfold.daemon.jobs.verdict.judge import Judge
from pinfold.daemon.sessions.attachments import GONE
from pinfold.daemon.state.records import Holder
from pinfold.daemon.store import job_rows

log = logging.getLogger(__name__)


class JobOwner:
    """The task of one job. A daemon that exits cancels it, and it then leaves all as it is for the next one."""

    def __init__(self, job: LiveJob, sessions: JobSessions) -> None:
        self._job, self._plan, self._state = job, job.plan, job.state
        self._sessions, self._supervisor = sessions, sessions.supervisor
        self.trouble: PinfoldError | None = None  # that ended the whole job

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._stop_sessions_when_halted)
            if self._plan.deadline:
                tasks.start_soon(self._halt_on_time, self._plan.deadline)
            if self._plan.holder:
                tasks.start_soon(self._halt_when_alone, self._plan.holder)
            try:
                if self._job.was_answered:
                    await self._sessions.remove_helpers("check")
                await self._prepare(tasks)
                if self._state.is_prepared:
                    await self._compete(tasks)
            except Exception as error:
                self.trouble = _as_ours(first_cause(error))
            result = self._conclude()
            await self._end_sessions(but=result.session_id if self._keeps_session() else None)
            await self._sessions.remove_helpers("start", "check")
            tasks.cancel_scope.cancel()
        self._end(result)

    def give_up(self, error: Exception) -> None:
        """After `run` has failed. The job still ends, so that nobody waits for it."""
        self._end(refusal(_as_ours(first_cause(error))))

    async def _prepare(self, tasks: TaskGroup) -> None:
        job, plan, state = self._job, self._plan, self._state
        if state.is_prepared:
            return
        with job.until_halted():
            await self._warn_of_idle_globs()
            if plan.is_staged and not (plan.origin_id or state.start_id):
                await self._freeze()
            if plan.task.check is not None:
                bench = SessionBench(job, self._sessions, tasks, str(plan.origin_id or state.start_id))
                state.baseline = await Judge(plan.task).run_before(bench)
            state.is_prepared = True
            job.save()

    async def _warn_of_idle_globs(self) -> None:
        """No refusal, since such a glob also keeps the agent from adding a file."""
        task = self._plan.task
        if task.protect and task.cwd is not None and not self._job.was_answered:
            unmatched_in = Globs(task.protect, task.cwd).unmatched_in
            for glob in await anyio.to_thread.run_sync(unmatched_in, task.cwd, abandon_on_cancel=True):
                message = f"the protected glob {glob!r} matches nothing in the folder; check its spelling"
                self._job.tell(events.ErrorEvent(error_type="glob_unmatched", message=message, recoverable=True))

    async def _freeze(self) -> None:
        start_id = (await self._sessions.create_start()).session_id
        start = Helper(self._job, self._sessions, start_id)
        await start.until_ready()
        if start.ended and start.ended.reason != "completed":
            raise SandboxUnavailable(f"cannot copy the starting files: {start.ended.error or start.ended.reason}")
        self._state.start_id = start_id
        self._job.save()

    async def _compete(self, tasks: TaskGroup) -> None:
        attempts, start_id = self._state.attempts, self._state.start_id
        async with anyio.create_task_group() as running:
            for number in range(1, len(attempts) + 1):
                running.start_soon(Attempt(self._job, self._sessions, tasks, number).run)
            while any(each.phase == "send" and not each.session_ids for each in attempts):
                await self._job.changed.wait()
            if start_id:  # It is deleted while the agents work.
                self._sessions.remove_soon(tasks, start_id)

    async def _halt_on_time(self, deadline: float) -> None:
        await anyio.sleep(deadline - time.time())
        self._job.halt(Halted(reason="timeout", error=out_of_time(self._plan.budget.timeout or 0)))

    async def _halt_when_alone(self, holder: Holder) -> None:
        await self._supervisor.attachments.until_gone(self._job.id, holder)
        self._job.halt(Halted(reason="stopped", error=GONE))

    async def _stop_sessions_when_halted(self) -> None:
        while True:
            if halted := self._state.halted:
                at_work = [each for each in self._state.attempts if each.is_open and each.phase in ("send", "follow")]
                for attempt in at_work:
                    if live := self._supervisor.live.get(attempt.session_ids[-1]):
                        live.cut_short(halted.reason, halted.error)
            await self._job.changed.wait()

    def _keeps_session(self) -> bool:
        halted = self._state.halted
        return self._plan.keep_alive and (halted is None or (self._plan.first and halted.error not in (None, GONE)))

    async def _end_sessions(self, but: str | None) -> None:
        """Those that were kept alive in case they won, or that an attempt in trouble has left. Nobody watches them."""
        store = self._supervisor.context.store
        await store.until_committed()
        for session_id in await job_rows.sessions_of(store, self._job.id, "attempt"):
            if session_id != but and (live := self._supervisor.live.get(session_id)):
                await live.stop(completed=True)

    def _conclude(self) -> JobResult:
        prompt, attempts, halted = self._plan.task.prompt, self._state.attempts, self._state.halted
        started = [each for each in attempts if each.session_ids and each.began_at]
        if not started:
            if failed := next((each for each in attempts if each.error_type), None):
                return JobResult(error=failed.result.error, error_type=failed.error_type, problem=failed.result.problem)
            if self.trouble:
                return refusal(self.trouble)
            assert halted
            error, problem = message_and_problem(halted.error)
            return JobResult(prompt=prompt, reason=halted.reason, error=error, problem=problem)
        best = min(started, key=lambda attempt: _rank(attempt.result))
        result = result_of([each.result for each in attempts], best.result, prompt=prompt, backend=best.backend)
        result.error_type = best.error_type
        if self.trouble:
            result.error, result.error_type = str(self.trouble), self.trouble.type
        return result

    def _end(self, result: JobResult) -> None:
        job, info = self._job, self._job.info
        result.job_id, result.prompt, self._state.result = job.id, self._plan.task.prompt, result
        info.state, info.ended_at, info.reason = "ended", datetime.now(UTC), result.reason
        info.verdict = result.check.verdict if result.check else None
        job.tell(events.JobEndedEvent(job_id=job.id, reason=result.reason, verdict=info.verdict))


def _as_ours(error: BaseException) -> PinfoldError:
    if isinstance(error, PinfoldError):
        return error
    log.error("a fault in Pinfold has ended a job", exc_info=error)
    detail = str(error) if isinstance(error, OSError) else f"{type(error).__name__}; the daemon's log has more"
    return InternalError(f"the job failed: {detail}")


def _rank(attempt: AttemptResult) -> tuple[float, ...]:
    """Least is best. An empty patch is the smallest, but must not beat work where the check passed all along."""
    cost = attempt.usage.cost_usd
    return (
        not attempt.passed,
        not attempt.patch_bytes,
        attempt.verdict in ("protected", "unverified"),
        attempt.reason != "completed",
        attempt.patch_bytes,
        float("inf") if cost is None else cost,
    )
