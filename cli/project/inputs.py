"""Turns the sandbox's flags into settings. No message here quotes a variable's value, which may be a secret."""

import argparse
import json
import os
import re

from pinfold.cli.reading import given, read_text, reading
from pinfold.contract.errors import InvalidParams
from pinfold.contract.options import McpServer, Options
from pinfold.contract.settings import Mount, SandboxSettings

_VARIABLE_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)


def read_sandbox(args: argparse.Namespace) -> SandboxSettings | None:
    with reading("--env"):
        env = dict(map(read_variable, args.env or ()))
    with reading("--setup-secret"):
        secrets = dict(map(read_secret, args.setup_secret or ()))
    with reading("--mount"):
        mounts = {mount.target: mount for mount in (read_mount(text, ".") for text in args.mount or ())}
    return given(
        SandboxSettings,
        backend=args.backend,
        image=args.image,
        allow_hosts=args.allow_host,
        env=env or None,
        mounts=list(mounts.values()) or None,
        host_tools=False if args.no_host_tools else None,
        setup=args.setup,
        setup_allow_hosts=args.setup_allow_host,
        setup_secrets=secrets or None,
        setup_cache=False if args.no_cache else None,
    )


def read_variable(text: str) -> tuple[str, str]:
    """Of `NAME=VALUE`, or of `NAME` with this shell's value."""
    name, equals, value = text.partition("=")
    _check_name(name)
    if not equals and name not in os.environ:
        raise InvalidParams(f"{name} is not set in this shell; export it, or give its value as {name}=VALUE")
    return name, _as_text(name, value if equals else os.environ[name])


def read_secret(text: str) -> tuple[str, str]:
    name, equals, _ = text.partition("=")
    _check_name(name)
    if equals:
        raise InvalidParams("give the name alone, and export its value: others can read a command line or a repository")
    if not os.environ.get(name):
        raise InvalidParams(f"{name} is {'empty' if name in os.environ else 'not set'} in this shell; export it")
    return name, _as_text(name, os.environ[name])


def _check_name(name: str) -> None:
    is_a_value = name not in os.environ and len(name) >= 8 and name in os.environ.values()  # as after `$TOKEN`
    if is_a_value or not _VARIABLE_NAME.fullmatch(name):
        raise InvalidParams("that is not the name of a variable; write it like NPM_TOKEN, with no $ or spaces")


def _as_text(name: str, value: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidParams(f"the value of {name} is not UTF-8; give it in an encoding such as base64") from None
    return value


def read_mount(text: str, base: str) -> Mount:
    """A relative source starts at the folder `base`."""
    if text.endswith(":rw"):
        raise InvalidParams(f"{text!r} cannot be writable, since no write reaches the host; leave out ':rw'")
    mount = Mount.from_python(text)
    if not mount.source:
        raise InvalidParams(f"{text!r} names no host path; write it like ~/data or ~/data:/mnt/data")
    source = os.path.abspath(os.path.join(base, os.path.expanduser(mount.source)))
    if not os.path.exists(source):
        raise InvalidParams(f"there is nothing at {source}; make it, or correct the path")
    if mount.target and not mount.target.startswith("/"):
        raise InvalidParams(f"the target {mount.target!r} must be an absolute path, such as /mnt/data")
    return Mount(source=source, target=mount.target or source)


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
