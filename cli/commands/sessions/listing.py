"""`pinfold ls`."""

from argparse import Namespace

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.render import output
from pinfold.cli.render.tables import age, cost, print_table, state_of
from pinfold.client.client import Client
from pinfold.contract.sessions import Session

_LIVE_STATES = ("queued", "starting", "idle", "running")


@with_client
async def list_sessions(client: Client, args: Namespace) -> int:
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
        )
    }
    sessions = sorted(found.values(), key=lambda session: session.created_at)[::-1][: args.last]
    if args.json:
        output.print_json({"sessions": [session.to_wire() for session in sessions]})
    elif args.quiet:
        print_table([session.session_id] for session in sessions)
    else:
        print_table([("SESSION", "AGENT", "STATE", "CREATED", "COST", "FOLDER"), *map(_row, sessions)])
        if not found and not (args.state or args.all):
            output.say("No live session; -a lists the ended ones.")
    return exits.DONE


def _row(session: Session) -> tuple[str, ...]:
    created = age(session.created_at)
    return session.session_id, session.kind, state_of(session), created, cost(session.usage), session.cwd or "-"
