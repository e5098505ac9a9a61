"""`pinfold ui`: its flags."""

import argparse

from pinfold.cli.commands import Command, Subparsers

_DESCRIPTION = """\
Watch and steer every job and session in a browser. It listens on 127.0.0.1 alone.
The address that it prints has a secret: whoever has it can run agents as you."""
_EXAMPLES = """\
examples:
  pinfold ui
  pinfold ui --port 7400 --no-browser    to reach it through `ssh -L 7400:127.0.0.1:7400`
"""


def add_parser(commands: Subparsers) -> None:
    parser = commands.add_parser("ui", help="open the console in a browser", description=_DESCRIPTION, epilog=_EXAMPLES)
    parser.set_defaults(run=Command.UI)
    parser.add_argument("--port", type=_port, default=0, metavar="N", help="default: any free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 6 and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port; give a number up to 65535")
    return int(text)
