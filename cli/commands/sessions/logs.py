"""`pinfold logs`."""

import fcntl
import os
import stat
from argparse import Namespace
from collections import deque
from contextlib import aclosing

import anyio

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.sessions.lookup import find
from pinfold.cli.render import output
from pinfold.cli.render.cures import explain
from pinfold.cli.render.tables import local_time
from pinfold.cli.render.wording import attempt_name, describe, describe_usage
from pinfold.client.client import Client
from pinfold.client.wording import subject_of
from pinfold.contract import events
from pinfold.contract.jobs import JobInfo
from pinfold.contract.sessions import Session

_TAIL_PAGE = 1000


@with_client
async def print_logs(client: Client, args: Namespace) -> int:
    named = await find(client, args.session)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_cancel_when_reader_leaves, tasks.cancel_scope)
        if named.job and named.job.session_id != named.id:
            await _print_job(client, named.job, args)
        else:
            await _print_events(client, await client.get_session(named.id), args)
        tasks.cancel_scope.cancel()
    return exits.DONE


def narrate(event: events.Event) -> str | None:
    """What `run` shows as progress, and also what it leaves to its questions and its summary."""
    match event:
        case events.TurnStartedEvent():
            text = f"turn {event.turn_id}: {event.text.strip()}"
        case events.ChatPromptEvent():
            text = f"user: {event.text.strip()}"
        case events.ApprovalRequestedEvent():
            text = f"waits for `pinfold approve {event.approval_id}`: {event.tool_name}: {subject_of(event)}"
        case events.TurnCompletedEvent():
            text = f"turn {event.finish_reason}: {describe_usage(event.usage)}\n{explain(event.error, event.problem)}"
        case events.SessionEndedEvent():
            text = f"session {event.reason}: {describe_usage(event.usage)}\n{explain(event.error, event.problem)}"
        case _:
            return described[0] if (described := describe(event)) else None
    return text.rstrip("\n").replace("\n", "\n    ")  # The indent keeps agent text from passing for our lines.


async def _print_events(client: Client, session: Session, args: Namespace) -> None:
    emit = output.print_json if args.json else lambda line: output.print_text(str(line))
    after = 0
    if args.tail is not None:
        after = session.last_seq
        if not all(map(emit, await _last_lines(client, session, args))):
            return
    if args.follow or after < session.last_seq:
        async with aclosing(client.stream_events(session.session_id, after=after)) as stream:
            async for event in stream:
                if not all(map(emit, _lines(event, args))) or (event.seq == session.last_seq and not args.follow):
                    return


async def _print_job(client: Client, job: JobInfo, args: Namespace) -> None:
    """Its attempts and its checks, in the order in which they happened."""
    emit = output.print_json if args.json else lambda line: output.print_text(str(line))
    labels: dict[str | None, str] = {}

    def lines(event: events.Event) -> list[object]:
        if isinstance(event, events.SessionStartedEvent) and len(job.attempts) > 1:
            labels[event.session_id] = f"[{attempt_name(event.kind, event.session_id)}] "
        found = _lines(event, args)
        return found if args.json else [labels.get(event.session_id, "") + str(line) for line in found]

    after, held = 0, deque[object](maxlen=args.tail)
    while (page := await client.jobs.events(job.job_id, after=after)).events:
        after, so_far = page.cursor, [line for wire in page.events for line in lines(events.parse_event(wire))]
        if args.tail is not None:
            held += so_far
        elif not all(map(emit, so_far)):
            return
    if all(map(emit, held)) and args.follow:
        async with aclosing(client.stream_job(job.job_id, after=after)) as stream:
            async for event in stream:
                if not all(map(emit, lines(event))):
                    return


def _lines(event: events.Event, args: Namespace) -> list[object]:
    if args.json:
        return [event.to_wire()]
    if (text := narrate(event)) is None:
        return []
    margin = local_time(event.timestamp) + " " if args.timestamps else ""
    return [margin + line for line in text.replace("\r\n", "\n").split("\n")]


async def _last_lines(client: Client, session: Session, args: Namespace) -> list[object]:
    lines: list[object] = []
    end = session.last_seq
    while end and len(lines) < args.tail:
        start = max(0, end - _TAIL_PAGE)
        page = await client.list_events(session.session_id, after=start, limit=end - start)
        lines[:0] = (line for event in page for line in _lines(event, args))
        end = start
    return lines[-args.tail :]


async def _cancel_when_reader_leaves(scope: anyio.CancelScope) -> None:
    """A quiet session writes nothing that would fail. The writing end of a pipe turns readable once it is broken."""
    is_pipe = stat.S_ISFIFO(os.fstat(output.STDOUT).st_mode)
    if is_pipe and fcntl.fcntl(output.STDOUT, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY:
        await anyio.wait_readable(output.STDOUT)
        scope.cancel()
