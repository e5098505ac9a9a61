"""The `pinfold` command."""

from __future__ import annotations

import argparse
import gc
import os
import sys

from pinfold.cli import dispatch, exits, signals
from pinfold.cli.commands import Command, Subparsers
from pinfold.cli.commands.apply import flags as apply
from pinfold.cli.commands.completion import flags as completion
from pinfold.cli.commands.doctor import flags as doctor
from pinfold.cli.commands.doors import flags as doors
from pinfold.cli.commands.live import flags as live
from pinfold.cli.commands.operations import flags as operations
from pinfold.cli.commands.pattern import flags as pattern
from pinfold.cli.commands.project import flags as project
from pinfold.cli.commands.run import flags as run
from pinfold.cli.commands.sessions import flags as sessions
from pinfold.cli.commands.ui import flags as ui
from pinfold.contract import VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, NoReturn

_SUBJECTS = (run, apply, operations, sessions, live, project, ui, doors, pattern, doctor, completion)
_BY_TASK = {
    "get a patch": "run chat wait diff apply report",
    "set up a project": "check init trust",
    "watch and steer": "ui ls show logs send approve interrupt fork stop rm",
    "work inside a sandbox": "shell exec attach cp port fs ps kill",
    "connect editors and agents": "acp mcp pattern",
    "look after this machine": "doctor status config gc daemon service image completion",
}
# These print nothing until they are done, and read no terminal.
_SILENT = (
    *(Command.APPLY, Command.DIFF, Command.REPORT, Command.SHOW, Command.LS, Command.INTERRUPT, Command.FORK),
    *(Command.STOP, Command.RM, Command.CP, Command.FS_LS, Command.FS_CAT, Command.FS_RM),
    *(Command.STATUS, Command.GC, Command.DOCTOR, Command.DAEMON_STOP),
)

_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # At Python's 700, imports and long lists spend much of their time in them.

_EXAMPLES = """\
examples:
  pinfold doctor
  pinfold check "make test"
  pinfold run "Fix the failing test" --check "make test" --apply
  pinfold ls -a
  pinfold logs -f 3f2a    a unique start of a session's id is enough
  pinfold run --help
"""


class _Parser(argparse.ArgumentParser):
    """Raises wrong usage as an error with a hint, so that `--json` can report it."""

    def __init__(self, **settings: Any) -> None:
        if sys.version_info >= (3, 14):
            settings["color"] = False  # Finding the colours would add a third to the time of `--help`.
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
            if isinstance(error, BrokenPipeError):  # The interpreter flushes again at exit, and reports any failure.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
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

    # Before Python 3.13.1, argparse takes TEXT in `send ID --wait TEXT` as left out. The private method of those
    # releases will not change.
    if sys.version_info < (3, 13, 1):

        def _match_arguments_partial(self, actions: Sequence[argparse.Action], arg_strings_pattern: str) -> list[int]:
            counts = super()._match_arguments_partial(actions, arg_strings_pattern)
            while counts and not counts[-1] and arg_strings_pattern[sum(counts) :].startswith("O"):
                counts.pop()
            return counts


def build_parser(wanted: str = "") -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """The top parser, and each command's parser by name. It stops once it has the `wanted` one."""
    description = "Run coding agents in sandboxes, and get patches that your tests have verified."
    parser = _Parser(prog="pinfold", usage="pinfold [-h] [--version] COMMAND ...", description=description)
    parser.add_argument("--version", action="version", version=f"pinfold {VERSION}")
    commands: Subparsers = parser.add_subparsers(
        prog="pinfold", metavar="COMMAND", dest="command", required=True, parser_class=_Parser, help=argparse.SUPPRESS
    )
    for subject in _SUBJECTS:
        subject.add_parser(commands)
        if wanted in commands.choices:
            break
    else:
        parser.epilog = f"{_commands_by_task(commands)}\n{_EXAMPLES}"
    return parser, commands.choices


def _commands_by_task(commands: Subparsers) -> str:
    """argparse can list commands only as one group."""
    summaries = {action.dest: action.help for action in commands._choices_actions}
    return "\n".join(
        f"{task}:\n" + "".join(f"  {name:12}{summaries[name]}\n" for name in names.split())
        for task, names in _BY_TASK.items()
    )


def main() -> int:
    # Looking for pydantic's plugins reads every installed package, and one that traces would see keys.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    argv = sys.argv[1:]
    args = command = None
    try:
        signals.raise_as_interrupts()
        _hold_closed_streams()
        name = argv[0] if argv else ""
        parser, commands = build_parser(name)
        command = commands.get(name)
        if "_ARGCOMPLETE" in os.environ:
            from pinfold.cli.commands.completion.answers import answer_shell

            answer_shell(parser)
        if not argv:
            parser.print_help(sys.stderr)
            return exits.USAGE
        args = parser.parse_args(argv)
        work = dispatch.work_of(args.run)
        if args.run not in _SILENT:
            return work(args)
        from pinfold.cli.render import busy_line

        with busy_line.shown(args.command):
            return work(args)
    except (Exception, KeyboardInterrupt, BaseExceptionGroup) as error:
        signals.ignore()
        from pinfold.cli.failures import report

        own_words = argv[: argv.index("--")] if "--" in argv else argv
        as_json = "--json" in own_words if args is None else getattr(args, "json", False)
        describe = dispatch.failure_json_of(command.get_default("run")) if command and as_json else None
        return report(error, as_json=as_json, describe=describe)
    finally:
        gc.freeze()  # At exit, Python would search all our objects for garbage.


def _hold_closed_streams() -> None:
    """Fills a closed standard stream's number, which a socket of ours would get otherwise. Using it still fails."""
    for descriptor, wrong_way in enumerate((os.O_WRONLY, os.O_RDONLY, os.O_RDONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, wrong_way)
