"""`pinfold run`: its flags."""

from __future__ import annotations

import argparse

from pinfold.cli import values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.contract.errors import PinfoldError

_DESCRIPTION = """\
Give an agent a prompt and a private copy of a folder, and get back a patch and its cost.
Progress goes to stderr. Without --out or --json, the patch goes to stdout."""

_EPILOG = """\
examples:
  pinfold run "Fix the failing test" > fix.patch
  pinfold run --agent codex -C ~/app --prompt-file task.md --budget-usd 2 --timeout 10m --out results
  pinfold run "Upgrade requests" --allow-host pypi.org --allow-host files.pythonhosted.org --ask
  echo "Hello" | pinfold run - --agent mock --json

exit codes:
  0 done   1 the agent failed   2 wrong usage   4 budget, timeout or stall
  5 no daemon, sandbox, agent or key   130, 143 stopped by SIGINT, SIGTERM
"""


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "run", help="run an agent on a prompt, and get a patch", description=_DESCRIPTION, epilog=_EPILOG
    )
    parser.set_defaults(run=_run, failure_json=_failure_json)

    task = parser.add_argument_group("task").add_argument
    task("prompt", nargs="?", metavar="PROMPT", help="what to do; - reads it from stdin")
    task("--prompt-file", type=values.path, metavar="FILE", help="read the prompt from a file")
    task("-C", dest="cwd", type=values.path, default=".", metavar="DIR", help="the folder to work on (default: .)")
    task(
        "--agent",
        type=lambda name: "claude-code" if name == "claude" else name,
        choices=("claude-code", "codex", "mock"),
        default="claude-code",
        metavar="KIND",
        help="claude-code (default; also claude), codex or mock",
    )
    task("--model", help="default: the agent's own")
    task("--script", type=values.path, metavar="FILE", help="what the mock does: a JSON list of turns")

    sandbox = parser.add_argument_group("sandbox").add_argument
    sandbox("--backend", metavar="NAME", help="auto (default), docker or bubblewrap")
    sandbox("--image", help="the Docker image")
    sandbox("--allow-host", action="append", metavar="HOST", help="a host that the agent may reach; repeatable")
    sandbox("--setup", metavar="CMD", help="a shell command to run first; what it changes is not in the patch")

    limits = parser.add_argument_group("limits").add_argument
    limits("--budget-usd", type=values.dollars, metavar="USD", help="stop when this much is spent")
    limits("--timeout", type=values.duration, metavar="DURATION", help="stop after this long, such as 90s or 10m")
    limits("--policy", type=values.path, metavar="FILE", help="rules for tool calls, as JSON or TOML")
    limits("--ask", action="store_true", help="ask before every command and edit")

    results = parser.add_argument_group("results").add_argument
    results("--out", type=values.path, metavar="DIR", help="write result.json, changes.patch and events.jsonl there")
    results("--json", action="store_true", help="print one JSON object on stdout, whatever happens")
    results("--detach", action="store_true", help="print the session's id, and leave it running")


def _run(args: argparse.Namespace) -> int:
    if args.detach:
        from pinfold.cli.run_detach import detach

        return detach(args)
    from pinfold.cli.run_inputs import read_job
    from pinfold.cli.run_watch import watch_job

    return watch_job(read_job(args), out=args.out, as_json=args.json)


def _failure_json(error: PinfoldError) -> object:
    from pinfold.client.job_result import JobResult

    result = JobResult.of_error(error)
    if error.type == "interrupted":
        result.reason = "stopped"
    return result.to_wire()
