"""The flags of the commands that work on sessions."""

import argparse

from pinfold.cli.commands import Command, Subparsers
from pinfold.cli.inputs import values

_STATES = ("queued", "starting", "idle", "running", "ended")
_ID_HELP = "its id or its job's, or a unique start of that"
_TURN_HELP = "as of the end of that turn: its number from 1, or its id"


def add_parser(commands: Subparsers) -> None:
    for add in (_add_looking, _add_steering, _add_processes, _add_files, _add_results, _add_ending):
        add(commands)


def _command(
    commands: Subparsers, name: str, command: Command, summary: str, details: str, *examples: str, session: bool = True
) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.\n{details}", epilog=_examples(*examples)
    )
    parser.set_defaults(run=command)
    parser.add_argument("--json", action="store_true", help="print JSON on stdout, errors too")
    if session:
        parser.add_argument("session", metavar="SESSION", help=_ID_HELP)
    return parser


def _examples(*lines: str) -> str:
    return "\n  ".join(("examples:", *lines))


def _add_prompt(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("prompt", nargs="?", metavar="PROMPT", help="what to do; - reads it from stdin")
    flag("--prompt-file", type=values.path, metavar="FILE", help="read the prompt from a file")
    flag("--wait", action="store_true", help="follow the turn, print its response, and exit by how it ended")


def _add_looking(commands: Subparsers) -> None:
    flag = _command(
        commands,
        "ls",
        Command.LS,
        "list sessions",
        "The live ones, newest first.",
        "pinfold ls -a --agent codex",
        "pinfold rm $(pinfold ls -q --state ended)",
        session=False,
    ).add_argument
    flag("-a", "--all", action="store_true", help="ended ones too")
    flag("--jobs", action="store_true", help="one row for each job, in place of its sessions")
    flag("-q", "--quiet", action="store_true", help="only their ids")
    flag("-n", "--last", type=values.count, metavar="N", help="only the newest N")
    flag("--state", choices=_STATES, metavar="STATE", help=", ".join(_STATES))
    flag("--agent", type=values.agent, metavar="KIND", help="such as claude-code, codex, mock or none")
    flag("--label", type=values.label, action="append", metavar="NAME=VALUE", help="with this label; repeatable")
    for tag in ("company", "agent", "issue"):
        flag(f"--{tag}-id", metavar="ID", help="with this tag")

    _command(commands, "show", Command.SHOW, "show a session's state, cost and turns", "", "pinfold show 3f2a")

    flag = _command(
        commands,
        "logs",
        Command.LOGS,
        "print what happened in a session",
        "Long tool output is shortened. --json prints every event whole, one a line.",
        "pinfold logs -f --tail 20 3f2a",
        "pinfold logs --json 3f2a | jq -r .type",
    ).add_argument
    flag("-f", "--follow", action="store_true", help="go on until the session ends")
    flag("-n", "--tail", type=values.count_or_all, metavar="N", help="start with the last N lines (default: all)")
    flag("-t", "--timestamps", action="store_true", help="begin each line with its time")


def _add_steering(commands: Subparsers) -> None:
    _add_prompt(
        _command(
            commands,
            "send",
            Command.SEND,
            "give a live session another prompt",
            "Queues a turn and prints its id. Ctrl-C during --wait leaves the turn running.",
            'pinfold send 3f2a "Now add a test" --wait',
            "pinfold send 3f2a < review.md",
        )
    )

    _command(
        commands,
        "interrupt",
        Command.INTERRUPT,
        "end the running turn",
        "Its commands end too. Queued turns go on, and a kept-alive session stays.",
        "pinfold interrupt 3f2a",
    )

    flag = _command(
        commands,
        "approve",
        Command.APPROVE,
        "list or answer tool calls that wait for approval",
        "With no id, lists the open ones.",
        "pinfold approve",
        'pinfold approve 3f2a --deny --reason "Leave pushing to me"',
        """pinfold approve 3f2a --arguments '{"command": "git push --dry-run"}'""",
        session=False,
    ).add_argument
    flag(
        "approval", nargs="?", metavar="APPROVAL", help="its id, or a unique start of it; it begins with its session's"
    )
    flag("--deny", action="store_true", help="refuse the call")
    flag("--reason", metavar="TEXT", help="on a denial, the model is told this")
    flag("--arguments", type=values.json_object, metavar="JSON", help="run the call with these changed")

    fork = _command(
        commands,
        "fork",
        Command.FORK,
        "carry on a session's conversation and files in a new one",
        "Prints the new id. Without a prompt the fork waits for `pinfold send`; with one it ends after that turn.\n"
        "It takes this shell's key, and the original's sandbox, policy and caps, unless flags give others.",
        "pinfold fork 3f2a",
        'pinfold fork 3f2a --at 1 "Try another way" --budget-usd 2',
        'pinfold fork 3f2a --agent codex "Review the changes" --wait',
    )
    _add_prompt(fork)
    flag = fork.add_argument
    flag("--at", metavar="TURN", help=_TURN_HELP)
    flag("--agent", type=values.agent, metavar="KIND", help="give the files alone to this agent")
    flag("--keep-alive", action="store_true", help="stay after the prompt's turn")
    flag("--model", help="default: the original's, or with --agent that agent's own")
    flag("--image", help="the image, on Docker or Kubernetes")
    flag("--allow-host", action="append", metavar="HOST", help="a host that the agent may reach; repeatable")
    flag("--budget-usd", type=values.dollars, metavar="USD", help="stop when this much is spent")
    flag("--timeout", type=values.duration, metavar="DURATION", help="stop after this long, such as 90s or 10m")
    flag("--policy", type=values.path, metavar="FILE", help="rules for tool calls, as JSON or TOML")


def _add_processes(commands: Subparsers) -> None:
    flag = _command(
        commands,
        "ps",
        Command.PS,
        "list the processes in a session's sandbox",
        "`pinfold ls` lists sessions.",
        "pinfold ps 3f2a",
        session=False,
    ).add_argument
    flag("session", nargs="?", metavar="SESSION", help=_ID_HELP)

    flag = _command(
        commands,
        "kill",
        Command.KILL,
        "signal a process in a session's sandbox",
        "Its descendants get the signal too. `pinfold stop` ends a whole session.",
        "pinfold kill 3f2a 41",
        "pinfold kill -s KILL 3f2a 41",
    ).add_argument
    flag("pid", nargs="?", type=values.count, metavar="PID", help="as `pinfold ps` lists it")
    flag("-s", "--signal", default="TERM", help="a name or number (default: TERM)")
    flag("-9", dest="signal", action="store_const", const="KILL", help="the same as -s KILL")
    flag("--no-tree", action="store_true", help="spare its descendants")


def _add_files(commands: Subparsers) -> None:
    listing, reading = "pinfold fs ls -r 3f2a src", "pinfold fs cat 3f2a logo.png > logo.png"
    writing, removing = "pinfold fs put 3f2a docs/notes.md notes.md", "pinfold fs rm -r 3f2a build"
    actions = commands.add_parser(
        "fs",
        help="list, read, write and remove a session's files",
        description="Paths are relative to the workspace. `ls` and `cat` also work after the session has ended.",
        epilog=_examples(listing, reading, writing, removing),
    ).add_subparsers(metavar="ACTION", required=True)

    flag = _command(actions, "ls", Command.FS_LS, "list a folder", "Links are not followed.", listing).add_argument
    flag("path", nargs="?", default=".", metavar="PATH", help="default: the workspace")
    flag("-r", "-R", "--recursive", action="store_true", help="and all below it")

    exactly = "A pipe or file gets the exact bytes; a terminal gets control characters as escapes."
    flag = _command(actions, "cat", Command.FS_CAT, "print a file", exactly, reading).add_argument
    flag("path", type=values.path, metavar="PATH", help="in the workspace")

    parents = "Makes its parent folders. An executable FILE stays executable."
    flag = _command(actions, "put", Command.FS_PUT, "write a file", parents, writing).add_argument
    flag("path", type=values.path, metavar="PATH", help="where to write, in the workspace")
    flag("file", nargs="?", default="-", type=values.path, metavar="FILE", help="a file of yours (default: stdin)")
    flag("--append", action="store_true", help="add to its end")

    flag = _command(actions, "rm", Command.FS_RM, "remove a file or folder", "", removing).add_argument
    flag("path", type=values.path, metavar="PATH", help="in the workspace")
    flag("-r", "-R", "--recursive", action="store_true", help="a folder with all that it holds")


def _add_results(commands: Subparsers) -> None:
    flag = _command(
        commands,
        "diff",
        Command.DIFF,
        "print a session's patch",
        "All that changed since its start. Paths are relative to its folder; `pinfold apply` takes care of that.",
        "pinfold diff 3f2a > fix.patch",
        "pinfold diff 3f2a --turn 1 --stat",
    ).add_argument
    flag("--turn", metavar="TURN", help=_TURN_HELP)
    flag("--stat", action="store_true", help="only the files, and their counts of lines")

    flag = _command(
        commands,
        "report",
        Command.REPORT,
        "write a session's report",
        "One HTML file that needs no network, or Markdown for a pull request.",
        "pinfold report 3f2a -o report.html",
        "pinfold report 3f2a --format markdown | gh pr comment --body-file -",
    ).add_argument
    flag("-o", "--output", type=values.path, default="-", metavar="FILE", help="default: stdout")
    flag("--format", choices=("html", "markdown"), help="default: markdown if FILE ends in .md, else html")


def _add_ending(commands: Subparsers) -> None:
    flag = _command(
        commands,
        "stop",
        Command.STOP,
        "end sessions",
        "Their events, files and patches stay.",
        "pinfold stop 3f2a",
        "pinfold stop $(pinfold ls -q)",
        session=False,
    ).add_argument
    flag("sessions", nargs="+", metavar="SESSION", help=_ID_HELP)

    flag = _command(
        commands,
        "rm",
        Command.RM,
        "delete sessions",
        "Their events, files and patches go too.",
        "pinfold rm 3f2a 9c01",
        "pinfold rm -f $(pinfold ls -aq)",
        session=False,
    ).add_argument
    flag("sessions", nargs="+", metavar="SESSION", help=_ID_HELP)
    flag("-f", "--force", action="store_true", help="also a live one, which is stopped first")
