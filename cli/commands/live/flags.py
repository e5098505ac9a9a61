"""The flags of the commands that work inside a live sandbox."""

import argparse

from pinfold.cli.commands import Command, Subparsers
from pinfold.cli.inputs import values
from pinfold.cli.project.flags import SWITCH, add_folder_flags, add_sandbox_flags

_ID_HELP = "its id, or a unique start of it"


def add_parser(commands: Subparsers) -> None:
    for add in (_add_chat, _add_shell, _add_exec, _add_attach, _add_copy, _add_port):
        add(commands)


def _command(
    commands: Subparsers, name: str, command: Command, summary: str, details: str, *examples: str
) -> argparse.ArgumentParser:
    description, epilog = f"{summary[0].upper()}{summary[1:]}.\n{details}", "\n  ".join(("examples:", *examples))
    parser = commands.add_parser(name, help=summary, description=description, epilog=epilog)
    parser.set_defaults(run=command)
    return parser


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON on stdout, errors too")


def _add_chat(commands: Subparsers) -> None:
    parser = _command(
        commands,
        "chat",
        Command.CHAT,
        "talk to an agent on its own screen, in a sandbox",
        "On a copy of this folder, or in a session that exists. Leaving shows the changes and the cost,\n"
        "and offers to apply them. Ctrl-] d detaches, and `pinfold chat --resume ID` attaches again.",
        "pinfold chat",
        "pinfold chat --agent codex --budget-usd 5 --allow-host registry.npmjs.org",
        "pinfold chat --resume 3f2a",
    )
    parser.set_defaults(script=None)  # Only the mock takes one, and it has no screen.
    flag = parser.add_argument_group("agent").add_argument
    flag("--agent", type=values.agent, metavar="KIND", help="claude-code (default; also claude) or codex")
    flag("--resume", metavar="ID", help="take over a live session, or carry on an ended one or a job")
    flag("--model", help="default: the agent's own")
    flag("--model-api", metavar="NAME", help="a model API of the configuration (default: the agent's vendor)")
    flag("--mcp-config", type=values.path, metavar="FILE", help="MCP servers to start in the sandbox, like .mcp.json")
    flag("--trust-workspace", action=SWITCH, help="let the repository's own hooks, settings and MCP servers run")
    flag("--user-instructions", action=SWITCH, help="also your own notes, rules and skills")
    flag("--system-prompt", metavar="TEXT", help="appended to the agent's own")
    flag("--keep-alive", action="store_true", help="leave the session live afterwards, for `send` and `exec`")
    add_folder_flags(parser)
    add_sandbox_flags(parser)
    flag = parser.add_argument_group("limits").add_argument
    flag("--budget-usd", type=values.dollars, metavar="USD", help="for the session, or none (default: 20)")
    flag("--timeout", type=values.duration, metavar="DURATION", help="for the session, such as 90s or 10m")
    flag("--policy", type=values.path, metavar="FILE", help="rules for tool calls, as JSON or TOML")
    flag("--ask", action="store_true", default=None, help="ask before every command and edit")


def _add_shell(commands: Subparsers) -> None:
    parser = _command(
        commands,
        "shell",
        Command.SHELL,
        "open a shell in a sandbox",
        "In a live session, on an ended one's files, or with no SESSION on a copy of this folder.\n"
        "Ctrl-] d detaches, and the next `pinfold shell SESSION` attaches again.",
        "pinfold shell",
        "pinfold shell --allow-host pypi.org --allow-host files.pythonhosted.org",
        "pinfold shell 3f2a",
    )
    parser.add_argument("session", nargs="?", metavar="SESSION", help=_ID_HELP)
    parser.add_argument("--new", action="store_true", help="start another shell, though one is detached")
    add_folder_flags(parser)
    add_sandbox_flags(parser)


def _add_exec(commands: Subparsers) -> None:
    parser = _command(
        commands,
        "exec",
        Command.EXEC,
        "run a command in a session's sandbox",
        "Streams its output, and exits with its code, or 124 after --timeout.\n"
        "All that follows SESSION belongs to the command.",
        "pinfold exec --timeout 5m 3f2a pytest -q",
        "pinfold exec -i 3f2a python3 - < probe.py",
        "pinfold exec -t 3f2a top",
        "pinfold exec -d -w web 3f2a npm run dev",
    )
    _add_json(parser)
    flag = parser.add_argument
    flag("session", metavar="SESSION", help=_ID_HELP)
    flag("argv", nargs=argparse.REMAINDER, metavar="COMMAND", help="a program and its arguments")
    flag("-i", "--interactive", action="store_true", help="give it this command's stdin")
    flag("-t", "--tty", action="store_true", help="give it a terminal, and this command's stdin")
    flag("-d", "--detach", action="store_true", help="print its id for `pinfold attach`, and leave it running")
    flag("-w", "--workdir", type=values.path, metavar="DIR", help="where it runs (default: the workspace)")
    flag("-e", "--env", action="append", metavar="NAME[=VALUE]", help="a variable, by default with this shell's value")
    flag("--timeout", type=values.duration, metavar="DURATION", help="kill it after this long, such as 90s or 10m")


def _add_attach(commands: Subparsers) -> None:
    flag = _command(
        commands,
        "attach",
        Command.ATTACH,
        "follow a command that runs in the background",
        "Shows its output so far, follows it, and exits with its code. Ctrl-C leaves it running.\n"
        "One that has a terminal also gets your keys, and Ctrl-] d detaches.",
        "pinfold attach 3f2a",
        "pinfold attach 3f2a 9c01",
    ).add_argument
    flag("session", metavar="SESSION", help=_ID_HELP)
    flag("process", nargs="?", metavar="PROCESS", help=f"{_ID_HELP} (default: the latest)")


def _add_copy(commands: Subparsers) -> None:
    parser = _command(
        commands,
        "cp",
        Command.CP,
        "copy a file or folder into a session, or out of one",
        "Keeps modes, times and links. A TARGET that is a folder gets the copy inside; SOURCE/. copies the contents.",
        "pinfold cp fixtures 3f2a:tests",
        "pinfold cp 3f2a:dist/. public",
    )
    _add_json(parser)
    parser.add_argument("source", type=values.path, metavar="SOURCE", help="a path of yours, or SESSION:PATH")
    parser.add_argument("target", type=values.path, metavar="TARGET", help="SESSION:PATH, or a path of yours")


def _add_port(commands: Subparsers) -> None:
    parser = _command(
        commands,
        "port",
        Command.PORT,
        "reach a server in a session's sandbox",
        "Prints an address on 127.0.0.1, which works until the session ends. With no PORT, lists those in use.",
        "pinfold port 3f2a 5173",
        "pinfold port 3f2a 8080:5173",
        "pinfold port --close 3f2a 5173",
    )
    _add_json(parser)
    flag = parser.add_argument
    flag("session", metavar="SESSION", help=_ID_HELP)
    flag("port", nargs="?", type=_ports, metavar="[HOST_PORT:]PORT", help="by default any free port leads to PORT")
    flag("--close", action="store_true", help="stop forwarding PORT")


def _ports(text: str) -> tuple[int | None, int]:
    *host_port, port = numbers = [int(each) if each.isascii() and each.isdigit() else 0 for each in text.split(":")]
    if len(numbers) > 2 or not all(0 < number < 65536 for number in numbers):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port; write it like 5173 or 8080:5173")
    return host_port[0] if host_port else None, port
