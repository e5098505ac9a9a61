"""`pinfold completion`, and the answers that a shell asks for on Tab."""

from __future__ import annotations

import argparse

from pinfold.cli import exits
from pinfold.cli.inputs import values

_EXAMPLES = """\
examples:
  eval "$(pinfold completion bash)"    in ~/.bashrc
  eval "$(pinfold completion zsh)"     in ~/.zshrc, after compinit
  pinfold completion fish > ~/.config/fish/completions/pinfold.fish
"""
_PATIENCE = 2


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "completion",
        help="print a script for shell completion",
        description="Print a script that completes commands, flags, and the session ids of a running daemon.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
    parser.set_defaults(run=_print_script)


def _print_script(args: argparse.Namespace) -> int:
    from argcomplete.shell_integration import shellcode

    from pinfold.cli.render import output

    output.write(output.STDOUT, shellcode(["pinfold"], shell=args.shell))
    return exits.DONE


def answer_shell(parser: argparse.ArgumentParser) -> None:
    """Exits the process."""
    import argcomplete

    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=_complete_value)  # type: ignore[arg-type]


def _complete_value(prefix: str, action: argparse.Action, **_: object) -> list[str]:
    import anyio
    from argcomplete.completers import FilesCompleter

    if action.metavar in ("SESSION", "APPROVAL"):
        return anyio.run(_ids, action.metavar)
    if action.metavar == "KIND":
        return values.kinds()
    return list(FilesCompleter()(prefix)) if action.metavar in ("FILE", "DIR") else []


async def _ids(kind: str) -> list[str]:
    """A Tab starts no daemon, and does not wait long for one."""
    from contextlib import suppress

    import anyio

    from pinfold.client.client import Client
    from pinfold.contract.errors import PinfoldError

    with anyio.move_on_after(_PATIENCE), suppress(PinfoldError):
        if kind == "APPROVAL":
            return [approval.approval_id for approval in await Client().approvals.list()]
        return [session.session_id for session in await Client().list_sessions()]
    return []
