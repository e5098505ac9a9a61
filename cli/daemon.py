"""`pinfold daemon`."""

from __future__ import annotations

import argparse

from pinfold.cli import exits, values

_EXAMPLES = """\
examples:
  pinfold daemon
  PINFOLD_STATE_DIR=~/sessions pinfold daemon --idle-exit 10m
"""


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "daemon",
        help="serve in the foreground",
        description="Serve in the foreground. Other commands start a daemon by themselves when none answers.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--idle-exit", type=values.duration, metavar="DURATION", help="exit after being idle this long")
    parser.add_argument("--until-stdin-closes", action="store_true", help=argparse.SUPPRESS)
    parser.set_defaults(run=_serve)


def _serve(args: argparse.Namespace) -> int:
    from pinfold.cli import output
    from pinfold.contract.errors import InvalidParams, PinfoldError
    from pinfold.daemon.main import serve

    try:
        serve(idle_exit=args.idle_exit, until_stdin_closes=args.until_stdin_closes)
    except PinfoldError as error:
        output.say(f"pinfold: {error}")
        return exits.USAGE if isinstance(error, InvalidParams) else exits.UNAVAILABLE
    return exits.DONE
