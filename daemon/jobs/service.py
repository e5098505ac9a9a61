"""All jobs of a daemon: makes, finds, stops and deletes them, and takes over from the daemon before."""

import logging
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from weakref import WeakValueDictionary

import anyio
from pydantic import ValidationError

from pinfold.common.text import headline
from pinfold.contract import events
from pinfold.contract.errors import Conflict, InternalError, InvalidParams, NotFound, SessionNotFound
from pinfold.contract.job_results import AttemptResult
from pinfold.contract.jobs import CreateJobParams, JobInfo, JobPage, ListJobsParams, SetSecretsParams
from pinfold.contract.model_access import public_url
from pinfold.daemon.admission.model_api import choose_api, resolve_model_api
from pinfold.daemon.jobs.live import LiveJob, note
from pinfold.daemon.jobs.owner import JobOwner
from pinfold.daemon.jobs.planning import make_job_plan, model_apis_of
from pinfold.daemon.jobs.records import AttemptState, Halted, JobPlan, JobState
from pinfold.daemon.jobs.sessions import JobSessions
from pinfold.daemon.jobs.verdict.judge import Task
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.daemon.state.records import Holder, Record
from pinfold.daemon.store import job_rows
from pinfold.providers.registry import calls_model

log = logging.getLogger(__name__)


class Jobs:
    """Holds the jobs that have not ended."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor, self._context = supervisor, supervisor.context
        self._store = supervisor.context.store
        self._live: dict[str, LiveJob] = {}
        self._key_locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    async def recover(self) -> None:
        """Comes after the sessions' recovery, and before the first call."""
        for job_id in await job_rows.unended(self._store):
            try:
                job = await self._read(job_id)
            except InternalError as error:  # Its sessions run on, each within its own caps.
                log.error("%s", error)
                job_rows.mark_as_ended(self._store, job_id)
                continue
            job.was_answered = True
            if job.lacks_setup_secrets or any(map(job.lacks_key, job.plan.kinds)):
                job.tell(events.JobSecretsNeededEvent(job_id=job_id))
            self._launch(job, JobSessions(self._supervisor, job))

    async def create(self, params: CreateJobParams, holder: Holder | None) -> JobInfo:
        key = params.idempotency_key
        async with self._key_locks.setdefault(key, anyio.Lock()) if key is not None else anyio.Lock():
            self._store.require_healthy()
            await self._store.committed_or_raise()  # An earlier caller may have left before its commit.
            if key is not None and (earlier := await job_rows.with_key(self._store, key)):
                return await self.get(earlier)
            job = await self._admit(params, holder)
            sessions = JobSessions(self._supervisor, job)
            if job.plan.is_staged:
                await sessions.refuse_unfit_agents()
            job_rows.add(self._store, job.id, key, job.plan.model_dump_json(exclude_unset=True))
            job.tell(events.JobStartedEvent(job_id=job.id))
            if message := _describe_cap(job.plan):
                job.tell(note("budget", message))
            owner = self._launch(job, sessions)
            while not (job.state.result or (sessions.backend if job.plan.is_staged else job.describe().session_id)):
                await job.changed.wait()  # What is wrong with the folder or the sandbox shows in the first session.
            job.was_answered = True
            if owner.trouble and not sessions.backend:
                await self._store.committed_or_raise()
                job_rows.delete_if_bare(self._store, job.id)
                await self._store.committed_or_raise()
                raise owner.trouble
            await self._store.committed_or_raise()
            return await self.get(job.id)

    async def get(self, job_id: str) -> JobInfo:
        if (job := self._live.get(job_id)) and not job.state.result:
            return job.describe()
        if job:
            await self._store.committed_or_raise()
        stored = await self._read(job_id)
        return stored.info.model_copy(update={"result": stored.state.result})

    async def page(self, params: ListJobsParams) -> JobPage:
        rows, found = await job_rows.page(self._store, params), []
        for _, text in rows[: params.limit]:
            with suppress(ValidationError):
                stored = JobInfo.model_validate_json(text)
                live = self._live.get(stored.job_id)
                unstored = {"usage": live.describe().usage, "needs_secrets": live.needs_secrets} if live else {}
                found.append(stored.model_copy(update=unstored))
        return JobPage(jobs=found, next_cursor=str(rows[params.limit - 1][0]) if len(rows) > params.limit else None)

    async def stop(self, job_id: str) -> None:
        if job := self._live.get(job_id):
            self._store.require_healthy()
            job.halt(Halted(reason="stopped"))
            while not job.state.result:
                await job.changed.wait()
            await self._store.committed_or_raise()
        await job_rows.row(self._store, job_id)
        for session_id in await job_rows.sessions_of(self._store, job_id, "attempt"):
            with suppress(SessionNotFound):
                await self._supervisor.stop(session_id, completed=True)  # one that was kept alive

    async def delete(self, job_id: str) -> None:
        await job_rows.row(self._store, job_id)
        if job := self._live.get(job_id):
            job.halt(Halted(reason="stopped"))
            while not (job.state.result or self._store.failure):  # On a full volume its sessions must go first.
                await job.changed.wait_at_most(0.1)
        for session_id in await job_rows.sessions_of(self._store, job_id, "attempt", "start", "check"):
            with suppress(SessionNotFound):
                await self._supervisor.delete(session_id)
        job_rows.delete_if_bare(self._store, job_id)
        if not self._store.is_full:
            await self._store.committed_or_raise()

    async def set_secrets(self, params: SetSecretsParams) -> None:
        job = self._live.get(params.job_id) or await self._read(params.job_id)
        if params.setup_secrets and sorted(params.setup_secrets) != job.plan.secret_names:
            raise InvalidParams(f"the job's set-up secrets are: {', '.join(job.plan.secret_names) or 'none'}")
        offered = model_apis_of(params.model_api, job.plan.kinds)
        offered = {kind: api for kind, api in offered.items() if api.secret and job.lacks_key(kind)}
        config = self._context.config
        for kind, api in offered.items():
            name = job.plan.agents[kind].model_api.name or choose_api(
                config, kind, api.model_copy(update={"name": None})
            )
            if choose_api(config, kind, api) != name:
                raise Conflict(f"the job's calls of {kind} go to the model API {name!r}; offer its key, with that name")
            if (api.base_url and public_url(api.base_url)) != (address := job.plan.agents[kind].model_api.base_url):
                raise Conflict(f"the job's calls of {kind} go to {address or 'the default address'}; offer its key")
        job.setup_secrets = params.setup_secrets or job.setup_secrets
        job.model_apis |= offered
        job.changed.notify()
        for session_id in await job_rows.sessions_of(self._store, job.id, "attempt"):
            if (live := self._supervisor.live.get(session_id)) and (key := offered.get(live.record.plan.kind)):
                at_its_address = key.model_copy(update={"base_url": key.base_url or live.record.state.base_url})
                if api_now := resolve_model_api(
                    config, live.record.plan.kind, at_its_address, live.record.plan.api_name
                ):
                    live.account.offer(api_now)

    async def _admit(self, params: CreateJobParams, holder: Holder | None) -> LiveJob:
        origin, earlier = await self._find_origin(params)
        job_id = secrets.token_hex(8)
        plan = make_job_plan(self._context.config, job_id, params, holder, origin, earlier)
        info = JobInfo(
            job_id=job_id,
            state="queued",
            task=headline(params.prompt),
            cwd=plan.task.cwd,
            check=plan.task.check,
            is_judged=plan.task.is_judged,
            labels=params.labels or {},
            cap_usd=plan.budget.usd or None,
            keep_alive=plan.keep_alive,
            created_at=datetime.now(UTC),
        )
        job = LiveJob(self._store, info, plan, JobState(attempts=_first_states(plan, origin)))
        job.setup_secrets = (params.sandbox.setup_secrets if params.sandbox else None) or {}
        job.model_apis = model_apis_of(params.model_api, plan.kinds)
        return job

    async def _find_origin(self, params: CreateJobParams) -> tuple[Record | None, Task | None]:
        """The session whose files the job takes, and the task of the job that it follows up."""
        session_id = params.patch_of.session_id if params.patch_of else params.from_session_id or params.resume
        if session_id is None:
            return None, None
        if params.workspace:
            raise InvalidParams("the files come from the earlier session; leave out 'workspace'")
        if params.resume is None:
            if params.patch_of and params.patch_of.turn_id is not None:
                await self._supervisor.checkpoint_of(session_id, params.patch_of.turn_id)
            return await self._store.record(session_id), None
        with suppress(NotFound):
            if not (info := await self.get(session_id)).result:
                raise Conflict(f"job {session_id} is still running; wait for it, or stop it")
            if not info.session_id:
                raise Conflict(f"job {session_id} started no agent, so there is nothing to follow up")
            session_id = info.session_id
        origin = await self._store.record(session_id)
        with suppress(NotFound):
            return origin, (await self._read(origin.session.labels.get("job") or "")).plan.task
        return origin, None

    async def _read(self, job_id: str) -> LiveJob:
        row = await job_rows.row(self._store, job_id)
        try:
            info, plan = JobInfo.model_validate_json(row.job), JobPlan.model_validate_json(row.plan)
            return LiveJob(self._store, info, plan, JobState.model_validate_json(row.state))
        except ValidationError as error:  # Its message may hold the prompt.
            raise InternalError(f"job {job_id} cannot be read ({error.title}); remove it with jobs.delete") from None

    def _launch(self, job: LiveJob, sessions: JobSessions) -> JobOwner:
        owner = JobOwner(job, sessions)

        async def own() -> None:
            try:
                await owner.run()
            except Exception as error:
                log.exception("a fault in Pinfold while ending a job")
                owner.give_up(error)
            await self._store.until_committed()
            del self._live[job.id], self._supervisor.jobs[job.id]
            self._supervisor.changed.notify()

        self._live[job.id] = job
        self._supervisor.jobs[job.id] = partial(job.halt, Halted(reason="stopped"))
        self._context.tasks.start_soon(own)
        return owner


def _first_states(plan: JobPlan, origin: Record | None) -> list[AttemptState]:
    if plan.patch_of and origin:
        session_id, turn_id = plan.patch_of.session_id, plan.patch_of.turn_id
        result = AttemptResult(session_id=session_id, agent=origin.plan.kind, reason="completed")
        about = {"session_ids": [session_id], "completed_turn_id": turn_id, "backend": origin.plan.backend}
        return [AttemptState.model_validate({"result": result, "phase": "fetch", **about})]
    return [AttemptState(result=AttemptResult(agent=kind, model=plan.agents[kind].model)) for kind in plan.kinds]


def _describe_cap(plan: JobPlan) -> str | None:
    if not any(map(calls_model, plan.agents)):
        return None
    if plan.cap_is_default:
        return f"the job stops at the default cap of ${plan.budget.usd:g}, counting the models whose price is known"
    if plan.budget.usd:
        return f"the job stops at ${plan.budget.usd:g}"
    return "the job has no dollar cap of its own"
