"""Answers a shell that asks what Tab can complete."""

import argparse

import argcomplete
from argcomplete.completers import FilesCompleter

from pinfold.cli.inputs import values


def answer_shell(parser: argparse.ArgumentParser) -> None:
    """Exits the process."""
    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=_complete_value)  # type: ignore[arg-type]


def _complete_value(prefix: str, action: argparse.Action, **_: object) -> list[str]:
    if action.metavar in ("SESSION", "APPROVAL"):
        from pinfold.cli.commands.completion.ids import list_ids  # The client is slow to import.

        return list_ids(action.metavar, prefix)
    if action.metavar == "KIND":
        return values.kinds()
    return list(FilesCompleter()(prefix)) if action.metavar in ("FILE", "DIR") else []
