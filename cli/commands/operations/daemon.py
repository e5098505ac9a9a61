"""`pinfold daemon`."""

from __future__ import annotations

import argparse

from pinfold.cli import exits
from pinfold.cli.inputs import values

_EXAMPLES = """\
examples:
  pinfold daemon
  PINFOLD_STATE_DIR=~/sessions pinfold daemon --idle-exit 10m
  pinfold daemon stop --all
"""


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "daemon",
        help="serve in the foreground, or stop the daemon",
        description="Serve in the foreground. Other commands start a daemon by themselves when none answers.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--idle-exit", type=values.duration, metavar="DURATION", help="exit after being idle this long")
    parser.add_argument("--until-stdin-closes", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--on-demand", action="store_true", help=argparse.SUPPRESS)
    parser.set_defaults(run=_serve)
    stop = parser.add_subparsers(metavar="[ACTION]").add_parser(
        "stop",
        help="stop the daemon, and wait until it has gone",
        description="Stop the daemon. Its sessions run on, and the next daemon adopts them.",
    )
    stop.add_argument("--all", action="store_true", help="end every session first; their patches are kept")
    stop.set_defaults(run=_stop)


def _stop(args: argparse.Namespace) -> int:
    import anyio

    from pinfold.cli.render import output
    from pinfold.client.control import stop_daemon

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


def _serve(args: argparse.Namespace) -> int:
    from pinfold.cli.render import output
    from pinfold.contract.errors import InvalidParams, PinfoldError
    from pinfold.daemon.main import serve

    try:
        serve(idle_exit=args.idle_exit, until_stdin_closes=args.until_stdin_closes, on_demand=args.on_demand)
    except PinfoldError as error:
        output.say(f"pinfold: {error}")
        return exits.USAGE if isinstance(error, InvalidParams) else exits.UNAVAILABLE
    return exits.DONE
