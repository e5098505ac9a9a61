"""`pinfold pattern`: its flags."""

import argparse

from pinfold.cli.commands import Command, Subparsers
from pinfold.cli.inputs import values

_EPILOG = """\
examples:
  pinfold pattern validate review.yaml
  pinfold pattern compile review.yaml --json
  git diff | pinfold pattern run review.yaml --agents reviewers.yaml --input-text diff=-
  pinfold pattern run race.yaml --agents vendors.yaml --input task="Fix the failing test" --patch fix.patch

exit codes:
  0 done   1 too few agents answered   2 wrong usage, or an invalid pattern or input
  3 no winner, too little confidence, conflicting files, or the fallback was used   4 budget or timeout
  5 no daemon, or the results could not be written   130, 143 stopped by SIGINT, SIGTERM
"""


def add_parser(commands: Subparsers) -> None:
    summary = "check, convert or run a pattern for several agents"
    group = commands.add_parser("pattern", help=summary, description=summary, epilog=_EPILOG)
    actions = group.add_subparsers(title="commands", metavar="COMMAND", dest="action", required=True)

    def add(name: str, command: Command, summary: str) -> argparse.ArgumentParser:
        parser = actions.add_parser(name, help=summary, description=summary, epilog=_EPILOG)
        parser.set_defaults(run=command)
        parser.add_argument("file", type=values.path, metavar="FILE", help="the pattern, as YAML or JSON; - is stdin")
        parser.add_argument(
            "--pattern",
            action="append",
            type=values.path,
            metavar="FILE",
            help="a pattern that its steps run; repeatable (default: NAME.yaml, .yml or .json beside it)",
        )
        parser.add_argument("--json", action="store_true", help="print one JSON object on stdout, whatever happens")
        return parser

    add("validate", Command.PATTERN_VALIDATE, "list a pattern's errors and warnings")

    flag = add("compile", Command.PATTERN_COMPILE, "print a valid pattern as plain YAML or JSON").add_argument
    flag("--comments", action="store_true", help="say what each part is for")
    flag("--minify", action="store_true", help="on one line")
    flag("--sort-keys", action="store_true", help="in alphabetical order")

    flag = add("run", Command.PATTERN_RUN, "run a pattern, and print its output as JSON").add_argument
    flag("--agents", required=True, type=values.path, metavar="FILE", help="the agents, as YAML or JSON")
    flag("--input", action="append", type=values.label, metavar="NAME=VALUE", help="one field; repeatable")
    flag(
        "--input-text",
        action="append",
        type=values.label,
        metavar="NAME=FILE",
        help="one field, from a file; - is stdin",
    )
    flag("--input-file", type=values.path, metavar="FILE", help="all fields, as YAML or JSON; - is stdin")
    flag("-C", dest="cwd", type=values.path, default=".", metavar="DIR", help="what sandboxed agents get a copy of")
    flag("--budget-usd", type=values.dollars, metavar="USD", help="stop when this much is spent, by all agents")
    flag("--run-id", metavar="ID", help="record each answer; the same command with the same ID resumes the run")
    flag("--store", type=values.path, metavar="FILE", help="for those records (default: runs.db in the state folder)")
    flag("--patch", type=values.path, metavar="FILE", help="write the sandboxed agents' patch there")
