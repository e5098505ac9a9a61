"""`pinfold config show`."""

import argparse
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import anyio

from pinfold.cli import exits
from pinfold.cli.render import output
from pinfold.client.control import ask_running_daemon
from pinfold.client.own_config import may_serve
from pinfold.contract import locations, methods
from pinfold.contract.daemon import DaemonConfig
from pinfold.contract.errors import DaemonUnavailable
from pinfold.daemon.config.file import load_config


def run(args: argparse.Namespace) -> int:
    config = anyio.run(_in_force)
    if args.json:
        output.print_json(config.to_wire())
    else:
        output.print_text("\n".join([f"# {output.one_line(config.path)}", *_as_toml(config.settings, "")]))
    if config.error:
        output.say(f"pinfold: the daemon keeps its old settings: {config.error}")
    return exits.USAGE if config.error else exits.DONE


async def _in_force() -> DaemonConfig:
    path, named = locations.config_path(), bool(os.environ.get("PINFOLD_CONFIG"))
    with suppress(DaemonUnavailable):
        running = await ask_running_daemon(methods.DAEMON_CONFIG)
        if may_serve(running):
            return running
    return DaemonConfig(path=str(path), settings=load_config(path, required=named).shown(), error=None)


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
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_value(inner)}" for key, inner in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
