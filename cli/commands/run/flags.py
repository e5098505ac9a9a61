"""`pinfold run`: its flags."""

from argparse import ArgumentParser
from collections.abc import Callable

from pinfold.cli.commands import Command, Subparsers
from pinfold.cli.inputs import values
from pinfold.cli.project.flags import SWITCH, add_folder_flags, add_sandbox_flags

_DESCRIPTION = """\
Give an agent a prompt and a private copy of a folder, and get back a patch and its cost.
Progress goes to stderr. Without --out, --json, --apply or --branch, the patch goes to stdout.
A pinfold.toml in the folder gives defaults for these flags; `pinfold init` writes one."""

_EPILOG = """\
examples:
  pinfold run "Fix the failing test" > fix.patch
  pinfold run "Fix the failing test" --check "make test" --protect tests/ --apply
  pinfold run "Fix the failing test" --check "make test" --agent claude --agent codex --budget-usd 5 --out results
  pinfold run --agent codex -C ~/app --prompt-file task.md --budget-usd 2 --timeout 10m --out results
  pinfold run "Upgrade requests" --allow-host pypi.org --allow-host files.pythonhosted.org --ask
  echo "Hello" | pinfold run - --agent mock --json

exit codes:
  0 done   1 the agent failed   2 wrong usage, a failing --setup, or a check that cannot start
  3 the check failed, the fix is unverified, a protected file changed, or the patch cannot be applied
  4 budget, timeout or stall   5 no daemon, sandbox, agent or key, or the results could not be written
  130, 143 stopped by SIGINT, SIGTERM
"""
_WAIT_EPILOG = """\
examples:
  id=$(pinfold run "Fix the failing test" --check "make test" --detach)
  pinfold wait $id && pinfold apply $id

It exits as `pinfold run` would have; with several jobs, as the first that did not succeed.
Ctrl-C leaves the jobs running.
"""


def add_parser(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "run", help="run an agent on a prompt, and get a patch", description=_DESCRIPTION, epilog=_EPILOG
    )
    parser.set_defaults(run=Command.RUN)

    task = parser.add_argument_group("task").add_argument
    task("prompt", nargs="?", metavar="PROMPT", help="what to do; - reads it from stdin")
    task("--prompt-file", type=values.path, metavar="FILE", help="read the prompt from a file")
    task("--resume", metavar="ID", help="follow up a job or a session, checked as before")
    task("--output-schema", type=values.path, metavar="FILE", help="a JSON Schema that the answer must meet")

    add_agent_flags(parser)
    add_folder_flags(parser)

    checks = parser.add_argument_group("checks and attempts").add_argument
    add_check_flags(checks)
    checks("--attempts", type=int, metavar="N", help="how many run in parallel (default: one for each --agent)")
    checks("--first", action=SWITCH, help="stop the other attempts at the first pass")

    add_sandbox_flags(parser)

    limits = parser.add_argument_group("limits").add_argument
    limits("--budget-usd", type=values.dollars, metavar="USD", help="for all attempts together, or none (default: 20)")
    limits("--timeout", type=values.duration, metavar="DURATION", help="for the whole job, such as 90s or 10m")
    limits("--policy", type=values.path, metavar="FILE", help="rules for tool calls, as JSON or TOML")
    limits("--ask", action="store_true", help="ask before every command and edit")

    results = parser.add_argument_group("results").add_argument
    results("--out", type=values.path, metavar="DIR", help="write the result, patch, events, summary and report there")
    results("--apply", action="store_true", help="apply the patch to the folder, if it passed")
    results("--branch", metavar="NAME", help="commit the work to this branch, if it passed")
    results("--json", action="store_true", help="print one JSON object on stdout, whatever happens")
    results("--detach", action="store_true", help="print the job's id, and leave it running; see `pinfold wait`")
    results("--keep-alive", action="store_true", help="leave the session live for `send` and `exec`")

    wait = commands.add_parser("wait", help="wait for jobs, and print their results", epilog=_WAIT_EPILOG)
    wait.set_defaults(run=Command.WAIT)
    flag = wait.add_argument
    flag("sessions", nargs="+", metavar="SESSION", help="the id of a job or a session, or a unique start of it")
    flag("--out", type=values.path, metavar="DIR", help="as for `run`; several jobs get a folder each, by id")
    flag("--json", action="store_true", help="print the JSON object of `run`, one line for each job")


def add_agent_flags(parser: ArgumentParser) -> None:
    flag = parser.add_argument_group("agent").add_argument
    flag(
        "--agent",
        action="append",
        type=values.agent,
        metavar="KIND",
        help="claude-code (default; also claude), codex, opencode, qwen-code, openclaw, mock or one of your own; "
        "repeat it to have them compete",
    )
    flag("--model", action="append", metavar="[KIND=]MODEL", help="default: the agent's own; repeatable, one an agent")
    flag("--model-api", action="append", metavar="[KIND=]NAME", help="anthropic, openai or a configured one; likewise")
    flag("--mcp-config", type=values.path, metavar="FILE", help="MCP servers to start in the sandbox, like .mcp.json")
    flag("--trust-workspace", action=SWITCH, help="let the repository's own hooks, settings and MCP servers run")
    flag("--user-instructions", action=SWITCH, help="also your own notes, rules and skills")
    flag("--system-prompt", metavar="TEXT", help="appended to the agent's own")
    flag("--label", type=values.label, action="append", metavar="NAME=VALUE", help="to find the job by; repeatable")
    flag("--script", type=values.path, metavar="FILE", help="what the mock does: a JSON list of turns")


def add_check_flags(checks: Callable[..., object]) -> None:
    checks("--check", action="append", metavar="CMD", help="a shell command that must pass on a clean, patched copy")
    checks("--no-check", action="store_true", help="leave out the check of pinfold.toml")
    checks("--protect", action="append", metavar="GLOB", help="files that the patch may not touch; repeatable")
    checks("--may-change", action="append", metavar="GLOB", help="tests that the task is meant to change; repeatable")
    checks("--retries", type=int, default=values.Default(2), metavar="N", help="of a rejected patch (default: 2)")
