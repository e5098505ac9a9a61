"""The `pinfold` command.

Each command's module has `add_parser(commands)`, which sets `run` to a function from the arguments to an exit code,
and may set `failure_json` to a function from an error to what `--json` prints. Modules import what is heavy inside
those functions, so that `--help` stays quick.
"""

from __future__ import annotations

import argparse
import signal
import sys
from contextlib import suppress

from pinfold.cli import config, daemon, doctor, exits, gc, image, run, service, status
from pinfold.contract import VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_EXAMPLES = """\
examples:
  pinfold doctor
  pinfold run "Fix the failing test" > fix.patch
  pinfold run --help
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(**{"allow_abbrev": False, "formatter_class": argparse.RawDescriptionHelpFormatter, **settings})

    def error(self, message: str) -> NoReturn:
        from pinfold.contract.errors import InvalidParams

        raise InvalidParams(f"{message}; see `{self.prog} --help`")


class _Terminated(KeyboardInterrupt):
    pass


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def main() -> int:
    argv = sys.argv[1:]
    parser = _Parser(prog="pinfold", description="Run coding agents in one sandbox per session.", epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"pinfold {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    for module in (run, status, doctor, daemon, config, gc, service, image):
        module.add_parser(commands)
    try:
        signal.signal(signal.SIGTERM, _terminate)
        args, unknown = parser.parse_known_args(argv)
        if unknown:
            commands.choices[args.command].error(f"unrecognized arguments: {' '.join(unknown)}")
        return int(args.run(args))
    except (Exception, KeyboardInterrupt) as error:
        return _report(error, argv, commands.choices.get(argv[0], parser) if argv else parser)


def _report(cause: BaseException, argv: list[str], command: argparse.ArgumentParser) -> int:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    import traceback

    from pinfold.cli import output
    from pinfold.contract.errors import InternalError, PinfoldError

    if isinstance(cause, KeyboardInterrupt):
        number = signal.SIGTERM if isinstance(cause, _Terminated) else signal.SIGINT
        error, code = PinfoldError.of_type("interrupted", f"interrupted by {number.name}"), exits.SIGNALLED + number
    elif isinstance(cause, PinfoldError):
        error, code = cause, exits.of_error(cause.type)
    else:
        output.say("".join(traceback.format_exception(cause)), end="")
        error, code = InternalError(f"unexpected error: {cause!r}"), exits.UNAVAILABLE
    output.say(f"pinfold: {error}")
    if "--json" in (argv[: argv.index("--")] if "--" in argv else argv):
        describe = command.get_default("failure_json")
        with suppress(OSError):
            output.print_json(describe(error) if describe else {"error": str(error), "errorType": error.type})
    return code
