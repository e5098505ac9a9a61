"""`pinfold daemon`."""

import argparse

from pinfold.cli import exits
from pinfold.cli.render import output
from pinfold.contract.errors import InvalidParams, PinfoldError
from pinfold.daemon.main import serve


def run(args: argparse.Namespace) -> int:
    try:
        serve(idle_exit=args.idle_exit, until_stdin_closes=args.until_stdin_closes, on_demand=args.on_demand)
    except PinfoldError as error:
        output.say(f"pinfold: {error}")
        return exits.USAGE if isinstance(error, InvalidParams) else exits.UNAVAILABLE
    return exits.DONE
