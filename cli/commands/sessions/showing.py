"""`pinfold show`."""

from argparse import Namespace
from collections.abc import Iterator

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.sessions.lookup import Turn, find, list_turns, session_of
from pinfold.cli.render import output
from pinfold.cli.render.cures import explain
from pinfold.cli.render.tables import cost, local_time, print_table, state_of
from pinfold.cli.render.wording import describe_check, describe_usage
from pinfold.client.client import Client
from pinfold.client.jobs.result import attempt_of, job_of
from pinfold.client.left_out import left_out_lines
from pinfold.contract.errors import PinfoldError
from pinfold.contract.files import LeftOut
from pinfold.contract.jobs import JobInfo
from pinfold.contract.sessions import Session

_PROMPT_CHARS = 60


@with_client
async def show(client: Client, args: Namespace) -> int:
    named = await find(client, args.session)
    if named.job and named.job.session_id is None:
        return _show_unstarted(named.job, args.json)
    session = await client.get_session(await session_of(client, named))
    turns, job = await list_turns(client, session.session_id), named.job or await job_of(client, session)
    left_out, judged = await _left_out(client, session, turns), attempt_of(job, session.session_id)
    check = judged.check if judged else None
    if args.json:
        lists = {"turns": [turn.to_wire() for turn in turns], "leftOut": [work.to_wire() for work in left_out]}
        verdict = {"job": job and job.to_wire(), "verdict": check and check.verdict, "check": check and check.to_wire()}
        output.print_json({**session.to_wire(), **lists, **verdict})
    else:
        print_table((name, value) for name, value in (*_facts(session, turns), *_job_facts(job)) if value)
        for line in (*(describe_check(check) if check else ()), *left_out_lines(session.session_id, left_out)):
            output.print_text(line)
    return exits.DONE


def _show_unstarted(job: JobInfo, as_json: bool) -> int:
    if as_json:
        output.print_json({"job": job.to_wire()})
    else:
        error = explain(job.result.error, job.result.problem) if job.result else None
        facts = *_job_facts(job), ("folder", job.cwd), ("created", local_time(job.created_at)), ("error", error)
        print_table((name, value) for name, value in facts if value)
    return exits.DONE


async def _left_out(client: Client, session: Session, turns: list[Turn]) -> list[LeftOut]:
    """As last saved: to look at a session must not wait for its sandbox."""
    finished = [turn.turn_id for turn in turns if turn.finish_reason]
    if session.state != "ended" and not finished:
        return []
    try:
        turn_id = None if session.state == "ended" else finished[-1]
        return (await client.workspace.summary(session.session_id, turn_id=turn_id)).left_out
    except PinfoldError:  # The session's files are gone, and the rest is still worth showing.
        return []


def _facts(session: Session, turns: list[Turn]) -> Iterator[tuple[str, str | None]]:
    yield "session", session.session_id
    yield "agent", f"{session.kind} on {session.backend}"
    yield "state", state_of(session)
    yield "folder", session.cwd
    yield "created", local_time(session.created_at)
    yield "ended", local_time(session.ended_at) if session.ended_at else None
    yield "usage", describe_usage(session.usage)
    yield from (("company id", session.company_id), ("agent id", session.agent_id), ("issue id", session.issue_id))
    yield from (("label", f"{name}={value or ''}") for name, value in session.labels.items())
    for number, turn in enumerate(turns, 1):
        prompt = turn.text if len(turn.text) <= _PROMPT_CHARS else turn.text[:_PROMPT_CHARS] + "..."
        yield f"turn {number}", f"{turn.turn_id} {turn.finish_reason or 'running'}: {prompt}"
        yield "  error", turn.error


def _job_facts(job: JobInfo | None) -> Iterator[tuple[str, str | None]]:
    if job:
        yield "job", f"{job.job_id} {job.reason or job.state}: {job.task}"
        yield "  check", job.check
        yield "  cap", f"${job.cap_usd:g}, of which {cost(job.usage)} is spent" if job.cap_usd else None
        for number, each in enumerate(job.attempts if len(job.attempts) > 1 else (), 1):
            yield f"  attempt {number}", " ".join([each.agent, *each.session_ids[-1:], each.verdict or "-"])
