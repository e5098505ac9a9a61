"""`pinfold ps` and `kill`."""

import shlex
from argparse import Namespace

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.sessions.lookup import live
from pinfold.cli.render import output
from pinfold.cli.render.tables import age, print_table
from pinfold.client.client import Client
from pinfold.contract.errors import InvalidParams
from pinfold.contract.limits import MIB
from pinfold.contract.processes import Process

_COMMAND_CHARS = 200


@with_client
async def list_processes(client: Client, args: Namespace) -> int:
    if args.session is None:
        raise InvalidParams("`ps` lists the processes of one session, so name one; `pinfold ls` lists the sessions")
    async with live(client, args.session) as session_id:
        processes = await client.processes.list(session_id)
    if args.json:
        output.print_json({"processes": [process.to_wire() for process in processes]})
    else:
        print_table([("PID", "PPID", "STATE", "MEMORY", "CPU", "STARTED", "COMMAND"), *map(_row, processes)])
    return exits.DONE


@with_client
async def kill(client: Client, args: Namespace) -> int:
    if args.pid is None:
        raise InvalidParams(
            f"`kill` signals one process, so give a pid from `pinfold ps {args.session}`; "
            f"to end the whole session, run `pinfold stop {args.session}`"
        )
    async with live(client, args.session) as session_id:
        killed = await client.processes.kill(session_id, args.pid, signal=args.signal, tree=not args.no_tree)
    output.print_result(args.json, {"killed": killed}, "\n".join(map(str, killed)))
    return exits.DONE


def _row(process: Process) -> tuple[object, ...]:
    memory, cpu = f"{process.rss_bytes / MIB:.1f}M", f"{process.cpu_seconds:.1f}s"
    command = shlex.join(process.command)
    shown = command if len(command) <= _COMMAND_CHARS else command[:_COMMAND_CHARS] + "..."
    return process.pid, process.ppid, process.state, memory, cpu, age(process.started_at), shown
