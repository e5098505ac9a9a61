"""`pinfold report`."""

import os
import stat
from argparse import Namespace
from pathlib import Path

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.sessions.lookup import find, session_of
from pinfold.cli.render import output
from pinfold.client.client import Client
from pinfold.client.jobs.result import read_job, read_session
from pinfold.client.report import report_html, summary_markdown
from pinfold.contract.errors import InvalidParams


@with_client
async def write_report(client: Client, args: Namespace) -> int:
    named = await find(client, args.session)
    if named.job and named.job.result and not named.job.keep_alive:
        result, events = await read_job(client, named.job)
    else:
        result, events = await read_session(client, await session_of(client, named))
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
    else:  # A pipe may lead to a CI log.
        output.print_bytes(output.inert(text).encode())
    return exits.DONE
