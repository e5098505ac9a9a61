"""The `pinfold` command.

Each command's module has `add_parser(commands)`, which sets `run` to a function from the arguments to an exit code,
and may set `failure_json` to a function from an error to what `--json` prints. Modules import what is heavy inside
those functions, so that `--help` stays quick.
"""

from __future__ import annotations

import argparse
import os
import signal
import sys

from pinfold.cli import (
    apply,
    completion,
    config,
    daemon,
    doctor,
    gc,
    image,
    pattern,
    run,
    service,
    session_flags,
    status,
)
from pinfold.contract import VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, NoReturn

_EXAMPLES = """\
examples:
  pinfold doctor
  pinfold run "Fix the failing test" > fix.patch
  pinfold ls -a
  pinfold logs -f 3f2a    a unique start of a session's id is enough
  pinfold run --help
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(**{"allow_abbrev": False, "formatter_class": argparse.RawDescriptionHelpFormatter, **settings})

    def error(self, message: str) -> NoReturn:
        from pinfold.contract.errors import InvalidParams

        raise InvalidParams(f"{message}; see `{self.prog} --help`")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuses an unknown word here, so that the error points to this command's help."""
        namespace, unknown = super().parse_known_args(args, namespace)
        if unknown and "_ARGCOMPLETE" not in os.environ:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return namespace, unknown

    def _match_arguments_partial(self, actions: Sequence[argparse.Action], arg_strings_pattern: str) -> list[int]:
        """Before Python 3.12.7, `send ID --wait TEXT` would take TEXT as left out on reaching the flag."""
        counts = super()._match_arguments_partial(actions, arg_strings_pattern)
        while counts and not counts[-1] and arg_strings_pattern[sum(counts) :].startswith("O"):
            counts.pop()
        return counts


def build_parser() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """The whole, and each command's by name."""
    parser = _Parser(prog="pinfold", description="Run coding agents in one sandbox per session.", epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"pinfold {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    for module in (run, apply, pattern, session_flags, status, doctor, daemon, config, gc, service, image, completion):
        module.add_parser(commands)
    return parser, commands.choices


def main() -> int:
    argv = sys.argv[1:]
    parser, commands = build_parser()
    if "_ARGCOMPLETE" in os.environ:
        completion.answer_shell(parser)
    args = None
    try:
        signal.signal(signal.SIGTERM, _terminate)
        args = parser.parse_args(argv)
        return int(args.run(args))
    except (Exception, KeyboardInterrupt, BaseExceptionGroup) as error:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        from pinfold.cli.failures import report

        own_words = argv[: argv.index("--")] if "--" in argv else argv
        as_json = "--json" in own_words if args is None else getattr(args, "json", False)
        command = commands.get(argv[0], parser) if argv else parser
        return report(error, as_json=as_json, describe=command.get_default("failure_json"))


def _terminate(number: int, _: object) -> NoReturn:
    raise KeyboardInterrupt(number)
