"""Reads single entries of flags and of `pinfold.toml`. No message quotes a variable's value: it may be a secret."""

import argparse
import json
import os
import re
from collections.abc import Collection

from pinfold.cli.inputs.reading import read_text
from pinfold.client.paths import host_path
from pinfold.contract.errors import InvalidParams, NotFound
from pinfold.contract.options import McpServer, Options
from pinfold.contract.settings import Mount

_VARIABLE_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)


def read_folder(args: argparse.Namespace) -> str:
    folder = os.path.expanduser(args.cwd)
    if not os.path.isdir(host_path("-C", folder)):
        raise NotFound(f"-C: there is no folder at {folder}; name the folder to work on")
    return str(folder)


def variable_name(text: str) -> str:
    name = text.partition("=")[0]
    is_a_value = text == name and name not in os.environ and len(name) >= 8 and name in os.environ.values()
    if is_a_value or not _VARIABLE_NAME.fullmatch(name):  # `--setup-secret $TOKEN` gives a value.
        raise InvalidParams("that is not the name of a variable; write it like NPM_TOKEN, with no $ or spaces")
    return name


def secret_name(text: str) -> str:
    if (name := variable_name(text)) != text:
        raise InvalidParams("give the name alone, and export its value: others can read a command line or a repository")
    return name


def read_variable(text: str) -> tuple[str, str]:
    """Of `NAME=VALUE`, or of `NAME` with this shell's value."""
    if (name := variable_name(text)) != text:
        return name, _as_text(name, text.partition("=")[2])
    if name not in os.environ:
        raise InvalidParams(f"{name} is not set in this shell; export it, or give its value as {name}=VALUE")
    return name, _as_text(name, os.environ[name])


def read_secret(text: str) -> tuple[str, str]:
    if not os.environ.get(name := secret_name(text)):
        raise InvalidParams(f"{name} is {'empty' if name in os.environ else 'not set'} in this shell; export it")
    return name, _as_text(name, os.environ[name])


def _as_text(name: str, value: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidParams(f"the value of {name} is not UTF-8; give it in an encoding such as base64") from None
    return value


def parse_mount(text: str) -> Mount:
    if text.endswith(":rw"):
        raise InvalidParams(f"{text!r} cannot be writable, since no write reaches the host; leave out ':rw'")
    mount = Mount.from_python(text)
    if not mount.source:
        raise InvalidParams(f"{text!r} names no host path; write it like ~/data or ~/data:/mnt/data")
    if mount.target and not mount.target.startswith("/"):
        raise InvalidParams(f"the target {mount.target!r} must be an absolute path, such as /mnt/data")
    return mount


def read_mount(text: str, base: str, replaced: Collection[str | None] = ()) -> Mount:
    """A relative source starts at the folder `base`. It need not exist if its target is among `replaced`."""
    from pinfold.daemon.admission.mounts import binds_for

    written = parse_mount(text)
    source = os.path.abspath(os.path.join(base, os.path.expanduser(written.source)))
    mount = Mount(source=source, target=written.target or source)
    if mount.target not in replaced:
        if not os.path.exists(source):
            raise InvalidParams(f"there is nothing at {source}; make it, or correct the path")
        binds_for([mount], {})  # the daemon's refusal could not name the flag or the line
    return mount


def read_mcp_servers(file: str) -> dict[str, McpServer]:
    """From a file like `.mcp.json`."""
    document = json.loads(read_text(file))
    servers = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(servers, dict):
        raise InvalidParams('it must be like {"mcpServers": {"NAME": {"command": "PROGRAM", "args": []}}}')
    for name, server in servers.items():
        if isinstance(server, dict) and "url" in server:
            raise InvalidParams(
                f"the server {name!r} is remote, and only those with a 'command' can start in the sandbox; "
                "give a command that bridges to it, with --allow-host, or take it out"
            )
    return Options.from_wire({"mcpServers": servers}).mcp_servers
