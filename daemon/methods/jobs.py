"""The `jobs.*` methods."""

from functools import partial

from pydantic_core import from_json

from pinfold.contract import jobs, methods
from pinfold.contract.methods import Empty
from pinfold.daemon.jobs.service import Jobs
from pinfold.daemon.methods.overview import list_work
from pinfold.daemon.methods.registry import Handlers
from pinfold.daemon.rpc.caller import CALLER_PID
from pinfold.daemon.sessions.attachments import holder_of
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.daemon.store import job_rows


def job_handlers(service: Jobs) -> Handlers:
    async def create(_: Supervisor, params: jobs.CreateJobParams) -> jobs.JobInfo:
        return await service.create(params, holder_of(CALLER_PID.get()) if params.attached else None)

    async def get(_: Supervisor, params: jobs.JobParams) -> jobs.JobInfo:
        return await service.get(params.job_id)

    async def list_jobs(_: Supervisor, params: jobs.ListJobsParams) -> jobs.JobPage:
        return await service.page(params)

    async def list_events(supervisor: Supervisor, params: jobs.JobEventsParams) -> jobs.JobEventPage:
        store = supervisor.context.store
        await job_rows.row(store, params.job_id)
        first, last, _ = await job_rows.span(store, params.job_id)
        after = max(params.after, first - 1)
        rows = await job_rows.events(store, params.job_id, after, last, params.limit, own=params.own)
        events = [from_json(body) for _, body in rows]
        return jobs.JobEventPage(events=events, cursor=rows[-1][0] if rows else params.after)

    async def stop(_: Supervisor, params: jobs.JobParams) -> jobs.JobInfo:
        await service.stop(params.job_id)
        return await service.get(params.job_id)

    async def delete(_: Supervisor, params: jobs.JobParams) -> Empty:
        await service.delete(params.job_id)
        return Empty()

    async def set_secrets(_: Supervisor, params: jobs.SetSecretsParams) -> Empty:
        await service.set_secrets(params)
        return Empty()

    return {
        methods.JOBS_CREATE.name: create,
        methods.JOBS_GET.name: get,
        methods.JOBS_LIST.name: list_jobs,
        methods.JOBS_EVENTS.name: list_events,
        methods.JOBS_STOP.name: stop,
        methods.JOBS_DELETE.name: delete,
        methods.JOBS_SET_SECRETS.name: set_secrets,
        methods.OVERVIEW_LIST.name: partial(list_work, service),
    }
