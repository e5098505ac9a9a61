"""The `overview.*` methods."""

from contextlib import suppress
from datetime import UTC, timedelta

from pydantic import ValidationError

from pinfold.contract import methods, overview
from pinfold.contract.errors import InvalidParams, NotFound
from pinfold.contract.jobs import JobInfo
from pinfold.daemon.jobs.service import Jobs
from pinfold.daemon.methods.registry import handles
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.daemon.store import overview as queries


async def list_work(jobs: Jobs, supervisor: Supervisor, params: overview.ListWorkParams) -> overview.WorkPage:
    store, items = supervisor.context.store, []
    rows, counts = await queries.work(store, params)
    sessions = await store.sessions_by_id([row.session_id for row in rows if row.session_id])
    for row in rows:
        with suppress(ValidationError, NotFound):  # It is damaged, or was deleted just now.
            job = JobInfo.model_validate_json(row.job) if row.job else None
            if job and job.job_id in supervisor.jobs:  # Its stored row lacks the latest spending.
                job = (await jobs.get(job.job_id)).model_copy(update={"result": None})
            if (session := sessions.get(row.session_id or "")) or job:
                items.append(overview.WorkItem(job=job, session=session))
    return overview.WorkPage(items=items, counts=counts)


@handles(methods.OVERVIEW_SPEND)
async def spend(supervisor: Supervisor, params: overview.SpendParams) -> overview.SpendOverTime:
    try:
        starts = [params.since.astimezone(UTC) + timedelta(seconds=params.step * n) for n in range(params.periods)]
    except OverflowError:
        raise InvalidParams("the periods must lie within the years 1 to 9999") from None
    periods = [overview.SpendPeriod(start=start, by_agent={}) for start in starts]
    for row in await queries.spend(supervisor.context.store, params.since.timestamp(), params.step, params.periods):
        periods[row.period].by_agent[row.agent] = row.usage
        periods[row.period].unpriced_calls += row.unpriced_calls
    return overview.SpendOverTime(periods=periods)
