"""`pinfold diff` and `report`."""

import os
import stat
from argparse import Namespace
from pathlib import Path

from pinfold.cli import exits
from pinfold.cli.commands.sessions.lookup import resolve, resolve_turn
from pinfold.cli.render import output
from pinfold.cli.render.tables import print_table
from pinfold.cli.render.wording import file_row
from pinfold.client.client import Client
from pinfold.client.jobs.result import read_session
from pinfold.client.left_out import left_out_lines, subfolder_lines
from pinfold.client.wording import count
from pinfold.contract.errors import InvalidParams
from pinfold.contract.files import encode_content


async def print_diff(client: Client, args: Namespace) -> int:
    session_id = await resolve(client, args.session)
    diff = await client.workspace.diff(session_id, turn_id=await resolve_turn(client, session_id, args.turn))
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
    for line in (
        *left_out_lines(session_id, diff.left_out),
        *subfolder_lines(diff.start, b"" if args.stat else diff.patch),
    ):
        output.say(line)
    return exits.DONE


async def write_report(client: Client, args: Namespace) -> int:
    from pinfold.client.report import report_html, summary_markdown  # more than `diff` needs

    result, events = await read_session(client, await resolve(client, args.session))
    form = args.format or ("markdown" if args.output.lower().endswith(".md") else "html")
    text = summary_markdown(result) if form == "markdown" else report_html(result, events)
    facts = {"sessionId": result.session_id, "format": form}
    if args.output != "-":
        path = Path(os.path.expanduser(args.output))
        try:
            path.write_bytes(text.encode())
        except OSError as error:
            raise InvalidParams(f"cannot write {path}: {error.strerror}; choose another file") from None
        output.print_result(args.json, {**facts, "path": str(path.absolute())})
    elif args.json:
        output.print_json({**facts, "content": text})
    elif stat.S_ISREG(os.fstat(output.STDOUT).st_mode):
        output.print_bytes(text.encode())
    else:  # it may be a CI log
        output.print_bytes(output.inert(text).encode())
    return exits.DONE
