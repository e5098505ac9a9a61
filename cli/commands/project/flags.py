"""`pinfold init`, `trust` and `check`: their flags."""

import argparse

from pinfold.cli.commands import Command, Subparsers
from pinfold.cli.inputs import values
from pinfold.cli.project.flags import add_folder_flags, add_sandbox_flags

_CHECK_EPILOG = """\
examples:
  pinfold check "make test"
  pinfold check                 the check in pinfold.toml
  pinfold check "npm test" --setup "npm ci" --setup-allow-host registry.npmjs.org

exit codes:
  0 it passed   2 wrong usage, or the set-up failed   3 it failed   4 timeout   5 no daemon or sandbox
"""


def add_parser(commands: Subparsers) -> None:
    def add(name: str, command: Command, summary: str, details: str, epilog: str) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}.\n{details}"
        parser = commands.add_parser(name, help=summary, description=description, epilog=epilog)
        parser.set_defaults(run=command)
        return parser

    check = add(
        "check",
        Command.CHECK,
        "run a project's check in a sandbox, and explain a failure",
        "It needs no agent and no key. The check's output goes to stdout, and all else to stderr.",
        _CHECK_EPILOG,
    )
    check.add_argument("check", nargs="?", metavar="CMD", help="a shell command (default: 'check' in pinfold.toml)")
    check.add_argument("--timeout", type=values.duration, metavar="DURATION", help="such as 90s or 10m")
    check.add_argument("--json", action="store_true", help="print one JSON object on stdout, errors too")
    add_folder_flags(check)
    add_sandbox_flags(check)

    init = add(
        "init",
        Command.INIT,
        "write a pinfold.toml for a project",
        "It looks at the folder's files, and runs nothing.",
        "examples:\n  pinfold init\n  pinfold init -C ~/app",
    )
    trust = add(
        "trust",
        Command.TRUST,
        "approve a project's pinfold.toml",
        "The approval is for this folder and this exact content. Read the file first.",
        "examples:\n  pinfold trust\n  pinfold trust --revoke -C ~/app",
    )
    trust.add_argument("--revoke", action="store_true", help="take the approval back")
    for parser in (init, trust):
        parser.add_argument("-C", dest="cwd", type=values.path, default=".", metavar="DIR", help="the project's folder")
