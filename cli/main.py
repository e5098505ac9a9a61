"""The `pinfold` command.

Each command's module has `add_parser(commands)`, which sets `run` to a function from the arguments to an exit code,
and may set `failure_json` to a function from an error to what `--json` prints. Modules import what is heavy inside
those functions, so that `--help` stays quick.
"""

from __future__ import annotations

import argparse
import os
import sys
from importlib import import_module

from pinfold.cli import exits, signals
from pinfold.contract import VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, NoReturn

# In the order of the help. Each is named after its command, but for the two that have several.
_SESSIONS, _PROJECT = "sessions.flags", "project.flags"
_MODULES = [
    *("run.flags", _PROJECT, "apply.flags", "pattern.flags", _SESSIONS, "operations.status", "doctor.report"),
    *(f"operations.{name}" for name in ("daemon", "config", "gc", "service", "image")),
    "completion",
]
_OF_A_PROJECT = ("check", "init", "trust")

_EXAMPLES = """\
examples:
  pinfold doctor
  pinfold check "make test"
  pinfold run "Fix the failing test" > fix.patch
  pinfold ls -a
  pinfold logs -f 3f2a    a unique start of a session's id is enough
  pinfold run --help
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        if sys.version_info >= (3, 14):
            settings["color"] = False  # finding the colours would add a third to the time of `--help`
        # An abbreviation that works today would break when a flag is added.
        super().__init__(**{"allow_abbrev": False, "formatter_class": argparse.RawDescriptionHelpFormatter, **settings})

    def error(self, message: str) -> NoReturn:
        from pinfold.contract.errors import InvalidParams

        raise InvalidParams(f"{message}; see `{self.prog} --help`")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        """After `--help` or `--version`, whose reader may have left."""
        try:
            print(end="", flush=True)
        except OSError as error:
            if isinstance(error, BrokenPipeError):  # the interpreter would report it, as it does any other
                os._exit(status)
        super().exit(status, message)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuses an unknown word here, so that the error points to this command's help."""
        namespace, unknown = super().parse_known_args(args, namespace)
        if unknown and "_ARGCOMPLETE" not in os.environ:
            self.error(f"unrecognized arguments: {' '.join(unknown)}{self._hint(unknown[0])}")
        return namespace, unknown

    def _hint(self, word: str) -> str:
        from difflib import get_close_matches

        if not word.startswith("-"):
            takes_prompt = any(action.dest == "prompt" for action in self._actions)
            return " (a prompt of several words needs quotes)" if takes_prompt else ""
        flags = [flag for action in self._actions if action.help != argparse.SUPPRESS for flag in action.option_strings]
        if nearest := get_close_matches(word.partition("=")[0][:100], flags, n=1, cutoff=0.75):
            return f" (did you mean {nearest[0]}?)"
        return "" if self.get_default("run") else " (flags go after the command)"

    # These releases take TEXT in `send ID --wait TEXT` as left out. Their private method will not change.
    if sys.version_info < (3, 13, 1):

        def _match_arguments_partial(self, actions: Sequence[argparse.Action], arg_strings_pattern: str) -> list[int]:
            counts = super()._match_arguments_partial(actions, arg_strings_pattern)
            while counts and not counts[-1] and arg_strings_pattern[sum(counts) :].startswith("O"):
                counts.pop()
            return counts


def build_parser(
    modules: Sequence[str] = _MODULES,
) -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """The whole, and each command's by name."""
    parser = _Parser(prog="pinfold", description="Run coding agents in one sandbox per session.", epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"pinfold {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    for module in modules:
        import_module(f"pinfold.cli.commands.{module}").add_parser(commands)
    return parser, commands.choices


def _parser_for(word: str) -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """Without the other commands if it is one, since building them all is slow."""
    if word.isalpha():
        named = (module for module in _MODULES if word in module.split("."))
        module = next(named, _PROJECT if word in _OF_A_PROJECT else _SESSIONS)
        parser, commands = build_parser([module])
        if word in commands:
            return parser, commands
    return build_parser()


def main() -> int:
    # Looking for pydantic's plugins reads every installed package, and one that traces would see keys.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    argv = sys.argv[1:]
    args = command = None
    try:
        signals.raise_as_interrupts()
        _hold_closed_streams()
        name = argv[0] if argv else ""
        parser, commands = _parser_for(name)
        command = commands.get(name)
        if "_ARGCOMPLETE" in os.environ:
            from pinfold.cli.commands.completion import answer_shell

            answer_shell(parser)
        if not argv:
            parser.print_help(sys.stderr)
            return exits.USAGE
        args = parser.parse_args(argv)
        return int(args.run(args))
    except (Exception, KeyboardInterrupt, BaseExceptionGroup) as error:
        signals.ignore()
        from pinfold.cli.failures import report

        own_words = argv[: argv.index("--")] if "--" in argv else argv
        as_json = "--json" in own_words if args is None else getattr(args, "json", False)
        return report(error, as_json=as_json, describe=command.get_default("failure_json") if command else None)


def _hold_closed_streams() -> None:
    """Or a socket or file of ours would get that number, and with it our output. Using them still fails."""
    for descriptor, wrong_way in enumerate((os.O_WRONLY, os.O_RDONLY, os.O_RDONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, wrong_way)
