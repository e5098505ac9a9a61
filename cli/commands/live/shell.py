"""`pinfold shell` and `pinfold attach`."""

from argparse import Namespace

from pinfold.cli import exits
from pinfold.cli.commands.connecting import say_whose_config
from pinfold.cli.commands.live import pumps, starting, terminal
from pinfold.cli.commands.sessions.lookup import live, resolve
from pinfold.cli.project.merge import read_project
from pinfold.cli.project.settings import Settings
from pinfold.cli.render import output
from pinfold.client.client import Client
from pinfold.client.jobs.job import add_own_tools
from pinfold.client.started import ProcessHandle
from pinfold.contract.errors import NotFound
from pinfold.contract.sessions import Session
from pinfold.contract.settings import SandboxSettings

_NAME = "shell"  # of the process, and of the label on a session that exists only for it
# No login shell, whose profile would replace the PATH with the lent tools on it.
_COMMAND = 'exec "${SHELL:-$(command -v bash || echo sh)}"'
_PROMPT = "sandbox:$PWD$ "
_PROJECT_KEYS = {"include", "cache", *SandboxSettings.model_fields}  # The others are for agents and checks.


@pumps.interruptible
async def open_shell(client: Client, args: Namespace) -> int:
    terminal.require_terminal("pinfold shell", "`pinfold exec` runs a command without one")
    session = await (_choose_session(client, args) if args.session is not None else _start_on_folder(client, args))
    session_id = session.session_id
    async with live(client, session_id):
        process = None if args.new else await _detached_shell(client, session_id)
        output.say(f"A shell in session {session_id}. {terminal.DETACH_KEYS} detaches, and `exit` ends it.")
        process = process or await client.processes.start(
            session_id,
            _COMMAND,
            env={"PS1": _PROMPT, **terminal.terminal_variables()},
            tty=terminal.window_size(),
            name=_NAME,
            reader_timeout=terminal.READER_TIMEOUT,
        )
        ended = await terminal.attach(process)
    if ended is None:
        output.say(f"\nDetached. `pinfold shell {session_id}` attaches again.")
        return exits.DONE
    if _NAME in session.labels:
        await _stop_if_unused(client, session_id)
    return ended.exit_code or exits.DONE


@pumps.interruptible
async def attach(client: Client, args: Namespace) -> int:
    async with live(client, args.session) as session_id:
        process = await client.processes.get(session_id, await _process_id(client, session_id, args.process))
        if process.started.tty:
            ended = await terminal.attach(process)
        else:
            ended = await pumps.first_of(lambda: pumps.print_output(process, may_drop=True), pumps.until_signal)
    if ended is None:
        output.say("\nDetached.")
    return (ended and ended.exit_code) or exits.DONE


async def _process_id(client: Client, session_id: str, prefix: str | None) -> str:
    """The latest that fits, and one that runs before one that has ended."""
    known = await client.processes.started(session_id)
    if fitting := [each for each in reversed(known) if each.process_id.startswith(prefix or "")]:
        return min(fitting, key=lambda each: each.exit_code is not None).process_id
    cause = f"has no command whose id starts with {prefix!r}" if prefix else "has started no command"
    raise NotFound(f"the session {cause}; `pinfold exec -d` starts one, and prints its id")


async def _choose_session(client: Client, args: Namespace) -> Session:
    """An ended session never changes, so the shell gets a new one on its files."""
    starting.refuse_flags(
        args,
        (*starting.FOLDER_FLAGS, *starting.SANDBOX_FLAGS),
        "is for a new sandbox on a folder; drop it, or the session's id",
    )
    session = await client.get_session(await resolve(client, args.session))
    if session.state != "ended":
        return session
    await say_whose_config(client)
    output.say(f"Session {session.session_id} has ended, so this is a new sandbox on its files.")
    fork = await client.create_session("none", from_session_id=session.session_id, labels={_NAME: "fork"})
    return await starting.once_ready(client, fork)


async def _start_on_folder(client: Client, args: Namespace) -> Session:
    project = read_project(args, unused=Settings.model_fields.keys() - _PROJECT_KEYS)
    await say_whose_config(client)
    sandbox = await add_own_tools(client, project.sandbox)
    session = await client.create_session(
        "none", cwd=project.folder, workspace=project.workspace, sandbox=sandbox, labels={_NAME: "folder"}
    )
    return await starting.once_ready(client, session)


async def _detached_shell(client: Client, session_id: str) -> ProcessHandle | None:
    for started in reversed(await client.processes.started(session_id)):
        if started.name == _NAME and started.exit_code is None and not started.followed:
            return await client.processes.get(session_id, started.process_id)
    return None


async def _stop_if_unused(client: Client, session_id: str) -> None:
    if (await client.get_session(session_id)).state != "ended":
        if any(started.exit_code is None for started in await client.processes.started(session_id)):
            output.say(f"Session {session_id} still runs other commands. `pinfold stop {session_id}` ends it.")
            return
        await client.stop_session(session_id, completed=True)
    if count := len((await client.workspace.summary(session_id)).files):
        changes = f"{count} changed file{'s' * (count > 1)}"
        output.say(
            f"{changes}. `pinfold diff {session_id}` shows the patch, and `pinfold apply {session_id}` takes it."
        )
    else:
        output.say("No file has changed.")
