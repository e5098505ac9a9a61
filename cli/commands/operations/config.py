"""`pinfold config show`."""

from __future__ import annotations

import argparse

from pinfold.cli import exits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from pinfold.client.client import Client
    from pinfold.contract.daemon import DaemonConfig

_DESCRIPTION = """\
Print the settings in force, without secrets: those under which a job from this shell would run.
Exits with 2 if the file has a fault."""


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    actions = commands.add_parser("config", help="show the settings").add_subparsers(metavar="ACTION", required=True)
    epilog = "examples:\n  pinfold config show\n  PINFOLD_CONFIG=new.toml pinfold config show --json"
    show = actions.add_parser("show", help="print the settings in force", description=_DESCRIPTION, epilog=epilog)
    show.add_argument("--json", action="store_true", help="print one JSON object")
    show.set_defaults(run=_show)


def _show(args: argparse.Namespace) -> int:
    import anyio

    from pinfold.cli.render import output

    config = anyio.run(_in_force)
    if args.json:
        output.print_json(config.to_wire())
    else:
        output.print_text("\n".join([f"# {output.one_line(config.path)}", *_as_toml(config.settings, "")]))
    if config.error:
        output.say(f"pinfold: the daemon keeps its old settings: {config.error}")
    return exits.USAGE if config.error else exits.DONE


async def _in_force() -> DaemonConfig:
    import os
    from contextlib import suppress

    from pinfold.client.control import ask_running_daemon
    from pinfold.client.own_config import may_serve
    from pinfold.contract import locations, methods
    from pinfold.contract.daemon import DaemonConfig
    from pinfold.contract.errors import DaemonUnavailable

    path, named = locations.config_path(), bool(os.environ.get("PINFOLD_CONFIG"))
    with suppress(DaemonUnavailable):
        running = await ask_running_daemon(methods.DAEMON_CONFIG)
        if may_serve(running):
            return running
    from pinfold.daemon.config.file import load_config

    return DaemonConfig(path=str(path), settings=load_config(path, required=named).shown(), error=None)


async def say_whose_config(client: Client, say: Callable[[str], None] | None = None) -> None:
    """For a command that starts sessions. It raises, or says so, unless the daemon has this shell's configuration."""
    from pinfold.cli.render import output
    from pinfold.client.own_config import is_own

    if not is_own(config := await client.config(own=True)):
        (say or output.say)(f"configuration: the daemon's own, {output.one_line(config.path)}")


def _as_toml(table: dict[str, Any], name: str) -> Iterator[str]:
    values = {key: value for key, value in table.items() if not isinstance(value, dict)}
    if values and name:
        yield f"\n[{name}]"
    yield from (f"{_key(key)} = {_value(value)}" for key, value in values.items())
    for key in sorted(table.keys() - values.keys()):
        yield from _as_toml(table[key], f"{name}.{_key(key)}" if name else _key(key))


def _key(key: str) -> str:
    return key if key.isascii() and key.replace("-", "_").isidentifier() else _value(key)


def _value(value: object) -> str:
    import json

    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_value(inner)}" for key, inner in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
