"""`pinfold show`."""

from argparse import Namespace
from collections.abc import Iterator

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.sessions.lookup import Turn, list_turns, resolve
from pinfold.cli.render import output
from pinfold.cli.render.tables import local_time, print_table, state_of
from pinfold.cli.render.wording import describe_usage
from pinfold.client.client import Client
from pinfold.client.left_out import left_out_lines
from pinfold.contract.errors import PinfoldError
from pinfold.contract.files import LeftOut
from pinfold.contract.sessions import Session

_PROMPT_CHARS = 60


@with_client
async def show(client: Client, args: Namespace) -> int:
    session = await client.get_session(await resolve(client, args.session))
    turns = await list_turns(client, session.session_id)
    left_out = await _left_out(client, session, turns)
    if args.json:
        lists = {"turns": [turn.to_wire() for turn in turns], "leftOut": [work.to_wire() for work in left_out]}
        output.print_json({**session.to_wire(), **lists})
    else:
        print_table((name, value) for name, value in _facts(session, turns) if value)
        for line in left_out_lines(session.session_id, left_out):
            output.print_text(line)
    return exits.DONE


async def _left_out(client: Client, session: Session, turns: list[Turn]) -> list[LeftOut]:
    """As last saved: to look at a session must not wait for its sandbox."""
    finished = [turn.turn_id for turn in turns if turn.finish_reason]
    if session.state != "ended" and not finished:
        return []
    try:
        turn_id = None if session.state == "ended" else finished[-1]
        return (await client.workspace.diff(session.session_id, turn_id=turn_id)).left_out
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
