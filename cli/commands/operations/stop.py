"""`pinfold daemon stop`."""

import argparse

import anyio

from pinfold.cli import exits
from pinfold.cli.render import output
from pinfold.client.control import stop_daemon


def run(args: argparse.Namespace) -> int:
    result = anyio.run(stop_daemon, args.all)
    if result is None:
        output.say("No daemon is running.")
    elif result.left_running:
        output.say(
            f"Stopped. Sessions left running: {len(result.left_running)}; `pinfold daemon stop --all` ends them."
        )
    else:
        output.say(f"Stopped. Sessions ended: {len(result.stopped)}." if args.all else "Stopped.")
    return exits.DONE
