"""The jobs of one server. Each is the user's template with a prompt, and all draw on one pool."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import anyio
from anyio.abc import TaskGroup

from pinfold.client.jobs.decisions import Decision
from pinfold.client.jobs.follow_up import following_up, for_one_agent, speaker_of
from pinfold.client.jobs.job import Job, as_request
from pinfold.client.jobs.running import run_job
from pinfold.client.surface import Surface
from pinfold.client.text import short_line
from pinfold.client.wording import subject_of
from pinfold.contract import events
from pinfold.contract.errors import Conflict, InvalidParams, NotFound, first_cause
from pinfold.contract.job_results import JobResult
from pinfold.contract.jobs import DEFAULT_CAP_USD, JobInfo
from pinfold.contract.settings import Budget, Pool

LABEL = "mcp"


@dataclass
class Run:
    """A job that this server has started, or is starting."""

    job: Job
    id: str = ""
    activity: str = "starting"
    dropped: dict[str, str] = field(default_factory=dict)
    blocked: set[str] = field(default_factory=set)
    decision: Decision | None = None
    failure: BaseException | None = None
    started: anyio.Event = field(default_factory=anyio.Event)
    stop: anyio.Event = field(default_factory=anyio.Event)
    ended: anyio.Event = field(default_factory=anyio.Event)

    def see(self, event: events.Event) -> None:
        match event:
            case events.SessionProgressEvent():
                self.activity = short_line(f"{event.stage}: {event.message}")
            case events.ApprovalRequestedEvent():
                self.activity = "waiting for the user to allow a call, with `pinfold approve`"
            case events.ToolEvent():
                self.activity = short_line(f"{event.tool_name}: {subject_of(event)}")
            case events.NetworkBlockedEvent():
                self.blocked.add(f"{event.host}:{event.port}")


class Jobs:
    def __init__(self, client: Surface, template: Job, tasks: TaskGroup) -> None:
        """The template's `budget.usd` is for all jobs together."""
        self.client, self._tasks = client, tasks
        self._id = secrets.token_hex(8)
        self._runs: list[Run] = []
        self.applying = anyio.Lock()
        budget = as_request(template).budget or Budget()
        self.total_usd = DEFAULT_CAP_USD if budget.usd is None else budget.usd or None
        if self.total_usd:
            # Strict, since the caller chooses how many sessions there are, and each could overshoot otherwise.
            pool = Pool(name=f"{LABEL}-{self._id}", usd=self.total_usd, strict=True)
            budget = budget.model_copy(update={"usd": None, "pool": pool})
        self.template = replace(template, budget=budget, labels={**(template.labels or {}), LABEL: self._id})

    def find(self, job_id: str) -> Run:
        """Other jobs are out of reach: they may hold other folders, and a follow-up would read their conversation."""
        if run := next((each for each in self._runs if each.id and each.id == job_id), None):
            return run
        raise NotFound(f"this server has started no job {job_id[:100]!r}; list_jobs shows those that it has")

    async def listed(self) -> list[JobInfo]:
        return await self.client.jobs.list(labels={LABEL: self._id})

    async def usd_left(self) -> float | None:
        if self.total_usd is None:
            return None
        return max(round(self.total_usd - sum(job.usage.cost_usd or 0 for job in await self.listed()), 6), 0)

    async def start(self, prompt: str, check: str | None, may_change: Sequence[str]) -> Run:
        job = replace(self.template, prompt=prompt)
        if job.check is None:
            job = replace(job, check=check, may_change=[*job.may_change, *may_change])
        elif check not in (None, job.check) or may_change:
            raise InvalidParams(f"the user has fixed the check as {job.check!r}; leave out 'check' and 'may_change'")
        return await self._launch(job, None, None)

    async def follow_up(self, earlier: Run, prompt: str, *, discard: bool) -> Run:
        result = (await self.ended(earlier)).result
        if not result or not (speaker := speaker_of(result)):
            raise Conflict("that job ended before its agent began, so there is nothing to follow up; use start_job")
        job = for_one_agent(replace(earlier.job, prompt=prompt), speaker.agent)
        return await self._launch(job, result, earlier.decision or ("rejected" if discard else None))

    async def ended(self, run: Run) -> JobInfo:
        if (job := await self.client.jobs.get(run.id)).result is None:
            raise Conflict("that job is still running; call wait_for_job or stop_job first")
        return job

    def stop_all(self) -> None:
        for run in self._runs:
            run.stop.set()

    async def _launch(self, job: Job, earlier: JobResult | None, decision: Decision | None) -> Run:
        await self._require_money()
        self._runs.append(run := Run(job))
        self._tasks.start_soon(self._own, run, earlier, decision)
        try:
            await run.started.wait()
        except anyio.get_cancelled_exc_class():
            run.stop.set()  # The caller will never learn its id.
            raise
        if not run.id:
            raise run.failure or Conflict("the server is stopping")
        return run

    async def _require_money(self) -> None:
        """The daemon holds the cap. This only spares the caller a job that could make no model call."""
        if await self.usd_left() == 0:
            raise Conflict(f"this server has spent its ${self.total_usd:g}; only the user can give it more")
        if self.total_usd and (await self.client.config(own=True)).settings.get("budget", {}).get("pool"):
            raise Conflict(
                "the daemon's configuration has a budget pool, which this server's own would replace; "
                "the user can start the server with `--budget-usd none` to draw on that pool"
            )

    async def _own(self, run: Run, earlier: JobResult | None, decision: Decision | None) -> None:
        def on_start(job: JobInfo) -> None:
            run.id = job.job_id
            run.started.set()

        try:
            async with following_up(self.client, run.job, earlier, decision, run.stop) as turn:
                run.dropped = turn.dropped
                await run_job(
                    self.client, turn.job, on_start=on_start, on_event=run.see, approve=_leave_to_user, stop=run.stop
                )
        except Exception as error:  # One job's trouble must not end the others.
            run.failure = first_cause(error)
        run.started.set()
        run.ended.set()


async def _leave_to_user(request: events.ApprovalRequestedEvent) -> bool:
    """The calling model has no say. This is cancelled once the user has answered, or the question has lapsed."""
    await anyio.sleep_forever()
    return False
