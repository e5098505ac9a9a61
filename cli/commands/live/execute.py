"""`pinfold exec`."""

from argparse import Namespace
from collections.abc import Awaitable, Callable
from functools import partial

from pinfold.cli import exits
from pinfold.cli.commands.live import pumps, terminal
from pinfold.cli.commands.sessions.lookup import live
from pinfold.cli.inputs.reading import reading
from pinfold.cli.project.inputs import read_variable
from pinfold.cli.render import output
from pinfold.client.client import Client
from pinfold.client.started import ProcessHandle
from pinfold.contract.errors import InvalidParams, MethodNotFound, TooLarge, Unsupported
from pinfold.contract.limits import MAX_LINE_BYTES, MIB
from pinfold.contract.processes import StartedProcess
from pinfold.contract.units import MAX_SECONDS

_TIMED_OUT = 124  # The exit code of `timeout`.


@pumps.interruptible
async def run(client: Client, args: Namespace) -> int:
    argv = args.argv[1:] if args.argv[:1] == ["--"] else args.argv
    if not argv or argv[0].startswith("-"):
        raise InvalidParams("give a command after the session, and our own flags before it: `exec -i SESSION cat`")
    if args.json and (args.tty and not args.detach):
        raise InvalidParams("--json collects the output, and -t shows it on a terminal; drop one of the two")
    with reading("--env"):
        env = (terminal.terminal_variables() if args.tty else {}) | dict(map(read_variable, args.env or ()))
    async with live(client, args.session) as session_id:
        if args.json and not args.detach:
            return await _collect(client, session_id, argv, env, args)
        try:
            process = await client.processes.start(
                session_id,
                argv,
                cwd=args.workdir,
                env=env,
                tty=args.tty and terminal.window_size(),
                timeout=args.timeout,
                reader_timeout=None if args.detach else MAX_SECONDS,
            )
        except (Unsupported, MethodNotFound):  # The sandbox or the daemon is of a release that cannot stream.
            if args.tty or args.detach:
                raise
            return await _collect(client, session_id, argv, env, args)
        if args.detach:
            output.print_result(args.json, process.started.to_wire(), process.process_id)
            return exits.DONE
        ended = await (terminal.attach(process, detachable=False) if args.tty else _pipe(process, args.interactive))
    assert ended
    return _exit_code(None if ended.timed_out else ended.exit_code, args)


async def _pipe(process: ProcessHandle, with_input: bool) -> StartedProcess | None:
    work: list[Callable[[], Awaitable[StartedProcess | None]]] = [
        partial(pumps.print_output, process),
        partial(pumps.hold, process),
        pumps.until_signal,
    ]
    if with_input:
        work.append(partial(pumps.send_stdin, process))
    else:
        await process.close_input()
    return await pumps.first_of(*work)


async def _collect(client: Client, session_id: str, argv: list[str], env: dict[str, str], args: Namespace) -> int:
    """In one call, whose input and output are text of a bounded size."""
    stdin = _read_text() if args.interactive else None
    result = await client.processes.run(
        session_id, argv, stdin=stdin, timeout=args.timeout, cwd=args.workdir, env=env or None
    )
    if args.json:
        output.print_json(result.to_wire())
        return _exit_code(result.exit_code, args)
    output.print_bytes(result.stdout.encode())
    output.print_bytes(result.stderr.encode(), output.STDERR)
    cure = f"`pinfold fork {session_id}` gives a session that streams"
    if result.truncated:
        raise TooLarge(f"the middle of the output was left out, as an older Pinfold started this session; {cure}")
    if "\ufffd" in result.stdout + result.stderr:
        output.say(f"pinfold: bytes that are not UTF-8 may have been replaced; {cure}")
    return _exit_code(result.exit_code, args)


def _exit_code(code: int | None, args: Namespace) -> int:
    if code is not None:
        return code
    output.say(f"pinfold: the command was killed after {args.timeout:g} s" if args.timeout else "pinfold: timeout")
    return _TIMED_OUT


def _read_text() -> str:
    cure = "`exec` streams any bytes without --json, and so does `pinfold fs put`"
    try:
        with open(pumps.STDIN, "rb", closefd=False) as stdin:
            data = stdin.read(MAX_LINE_BYTES + 1)
        if len(data) > MAX_LINE_BYTES:
            raise TooLarge(f"stdin holds more than {MAX_LINE_BYTES // MIB} MiB; {cure}")
        return data.decode()
    except OSError as error:
        raise InvalidParams(f"cannot read stdin: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InvalidParams(f"byte {error.start} of stdin is not UTF-8; {cure}") from None
