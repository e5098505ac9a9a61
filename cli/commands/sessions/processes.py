"""`pinfold ps`, `kill` and `exec`."""

import shlex
from argparse import Namespace

from pinfold.cli import exits
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.commands.sessions.files import read_local
from pinfold.cli.commands.sessions.lookup import live
from pinfold.cli.render import output
from pinfold.cli.render.tables import age, print_table
from pinfold.client.client import Client
from pinfold.contract.errors import InvalidParams
from pinfold.contract.limits import MAX_LINE_BYTES, MIB
from pinfold.contract.processes import Process

_TIMED_OUT = 124  # The exit code of `timeout`.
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


@with_client
async def execute(client: Client, args: Namespace) -> int:
    argv = args.argv[1:] if args.argv[:1] == ["--"] else args.argv
    if args.tty:
        raise InvalidParams("`exec` gives the command no terminal; drop -t, and name a command that ends by itself")
    if not argv or argv[0].startswith("-"):
        raise InvalidParams("give a command after the session, and our own flags before it: `exec -i SESSION cat`")
    async with live(client, args.session) as session_id:
        stdin = _read_stdin() if args.interactive else None
        result = await client.processes.run(session_id, argv, stdin=stdin, timeout=args.timeout)
    if args.json:
        output.print_json(result.to_wire())
    else:
        output.print_bytes(result.stdout.encode())
        output.print_bytes(result.stderr.encode(), output.STDERR)
    if result.truncated:
        output.say("pinfold: the middle of the output was left out; send it to a file, and use `pinfold fs cat`")
    if result.exit_code is None:
        output.say(f"pinfold: the command was killed after {args.timeout:g} s" if args.timeout else "pinfold: timeout")
        return _TIMED_OUT
    return result.exit_code


def _read_stdin() -> str:
    data, _ = read_local("-", MAX_LINE_BYTES)
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise InvalidParams(f"byte {error.start} of stdin is not UTF-8; send such data with `pinfold fs put`") from None


def _row(process: Process) -> tuple[object, ...]:
    memory, cpu = f"{process.rss_bytes / MIB:.1f}M", f"{process.cpu_seconds:.1f}s"
    command = shlex.join(process.command)
    shown = command if len(command) <= _COMMAND_CHARS else command[:_COMMAND_CHARS] + "..."
    return process.pid, process.ppid, process.state, memory, cpu, age(process.started_at), shown
