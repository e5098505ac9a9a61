"""`pinfold diff`."""

from argparse import Namespace

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.sessions.lookup import find, resolve_turn, session_of
from pinfold.cli.render import output
from pinfold.cli.render.tables import print_table
from pinfold.cli.render.wording import file_row
from pinfold.client.client import Client
from pinfold.client.left_out import left_out_lines, subfolder_lines
from pinfold.client.wording import count
from pinfold.contract.files import encode_content


@with_client
async def print_diff(client: Client, args: Namespace) -> int:
    session_id = await session_of(client, named := await find(client, args.session))
    turn_id = await resolve_turn(client, session_id, args.turn) or named.judged_turn_id
    fetch = client.workspace.summary if args.stat else client.workspace.diff
    diff = await fetch(session_id, turn_id=turn_id)
    if args.json:
        patch = {} if args.stat else dict(zip(("content", "encoding"), encode_content(diff.patch), strict=True))
        about = {"start": diff.start and diff.start.to_wire(), "leftOut": [work.to_wire() for work in diff.left_out]}
        output.print_json({"files": [file.to_wire() for file in diff.files], **about, **patch})
        return exits.DONE
    if args.stat:
        print_table(map(file_row, diff.files))
        added, removed = sum(file.added or 0 for file in diff.files), sum(file.removed or 0 for file in diff.files)
        output.print_text(f"{count(len(diff.files), 'file')} changed, +{added} -{removed}")
    else:
        output.print_bytes(diff.patch)
    for line in (*left_out_lines(session_id, diff.left_out), *subfolder_lines(diff.start, diff.patch)):
        output.say(line)
    return exits.DONE
