"""`pinfold ls`."""

from argparse import Namespace

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.render import output
from pinfold.cli.render.tables import age, cost, print_table, state_of
from pinfold.client.client import Client
from pinfold.contract.errors import InvalidParams
from pinfold.contract.jobs import JobInfo
from pinfold.contract.sessions import Session

_TASK_CHARS = 40
_MOST_IDS = 1000
_LIVE_STATES = ("queued", "starting", "idle", "running")


@with_client
async def list_sessions(client: Client, args: Namespace) -> int:
    if args.jobs:
        return await _list_jobs(client, args)
    # Asking state by state spares reading the history. In this order, a session that moves on is met again.
    states = [args.state] if args.state or args.all else [*_LIVE_STATES, "idle"]
    found = {
        session.session_id: session
        for state in states
        for session in await client.list_sessions(
            state=state,
            kind=args.agent,
            company_id=args.company_id,
            agent_id=args.agent_id,
            issue_id=args.issue_id,
            labels=dict(args.label) if args.label else None,
            last=args.last,
        )
    }
    sessions = sorted(found.values(), key=lambda session: session.created_at)[::-1][: args.last]
    jobs = {} if args.quiet else await _jobs_of(client, sessions)
    rows = [(session, jobs.get(session.labels.get("job") or "")) for session in sessions]
    if args.json:
        output.print_json({"sessions": [{**each.to_wire(), "verdict": _verdict(each, job)} for each, job in rows]})
    elif args.quiet:
        print_table([session.session_id] for session in sessions)
    else:
        heads = ("SESSION", "AGENT", "STATE", "VERDICT", "CREATED", "COST", "TASK", "FOLDER")
        print_table([heads, *(_row(session, job) for session, job in rows)])
        if not found and not (args.state or args.all):
            output.say("No live session; -a lists the ended ones.")
    return exits.DONE


async def _jobs_of(client: Client, sessions: list[Session]) -> dict[str, JobInfo]:
    if not (ids := list({job_id for session in sessions if (job_id := session.labels.get("job"))})):
        return {}
    # Each page would carry a long list of ids again.
    return {job.job_id: job for job in await client.jobs.list(job_ids=ids if len(ids) <= _MOST_IDS else None)}


async def _list_jobs(client: Client, args: Namespace) -> int:
    if args.company_id or args.agent_id or args.issue_id or args.state in ("starting", "idle"):
        raise InvalidParams("a job has labels and no tags, and is queued, running or ended; leave out --jobs")
    labels, last = dict(args.label) if args.label else None, None if args.agent else args.last
    found = {
        job.job_id: job
        for state in ([args.state] if args.state or args.all else ["queued", "running"])
        for job in await client.jobs.list(state=state, labels=labels, last=last)
    }
    jobs = sorted(found.values(), key=lambda job: job.created_at)
    jobs = [job for job in jobs if args.agent in (None, *(each.agent for each in job.attempts))][::-1][: args.last]
    if args.json:
        output.print_json({"jobs": [job.to_wire() for job in jobs]})
    elif args.quiet:
        print_table([job.job_id] for job in jobs)
    else:
        print_table([("JOB", "AGENT", "STATE", "VERDICT", "CREATED", "COST", "TASK", "FOLDER"), *map(_job_row, jobs)])
    return exits.DONE


def _verdict(session: Session, job: JobInfo | None) -> str | None:
    attempts = job.attempts if job else []
    return next((each.verdict for each in attempts if [session.session_id] == each.session_ids[-1:]), None)


def _row(session: Session, job: JobInfo | None) -> tuple[str, ...]:
    what = session.session_id, session.kind, state_of(session), _verdict(session, job) or "-"
    task = _short(job.task if job else session.task)
    return *what, age(session.created_at), cost(session.usage), task, session.cwd or "-"


def _job_row(job: JobInfo) -> tuple[str, ...]:
    agents = ",".join(dict.fromkeys(attempt.agent for attempt in job.attempts))
    what = job.job_id, agents, job.reason or job.state, job.verdict or "-"
    return *what, age(job.created_at), cost(job.usage), _short(job.task), job.cwd or "-"


def _short(task: str | None) -> str:
    return task[: _TASK_CHARS - 3] + "..." if task and len(task) > _TASK_CHARS else task or "-"
