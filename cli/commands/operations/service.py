"""`pinfold service install`."""

import argparse
import os
import pwd
import re
import shlex
import sys
from pathlib import Path

from pinfold.cli import exits
from pinfold.cli.render import output
from pinfold.contract.errors import InvalidParams
from pinfold.contract.locations import config_home
from pinfold.systemd.units import write_units


def run(args: argparse.Namespace) -> int:
    if args.system != (args.user is not None):
        raise InvalidParams("--system and --user NAME go together; give neither for a service of your own")
    stop = [sys.executable, "-P", "-m", "pinfold", "daemon", "stop"]  # An on-demand daemon would hold the lock.
    if args.system:
        _check_user(args.user)
        usual, name, systemctl = Path("/etc/systemd/system"), f"pinfold@{args.user}", ["sudo", "systemctl"]
        keys, stop = Path("/etc/pinfold/credentials", args.user), ["sudo", "-H", "-u", args.user, *stop]
    else:
        usual, name, systemctl = config_home() / "systemd/user", "pinfold", ["systemctl", "--user"]
        keys = config_home() / "pinfold/credentials"
    folder = Path(os.path.abspath(os.path.expanduser(args.dir))) if args.dir else usual
    paths = write_units(folder, system=args.system)
    steps = [stop] if folder == usual else [stop, [*systemctl, "link", *map(str, paths)]]
    steps += [[*systemctl, "daemon-reload"], [*systemctl, "enable", "--now", f"{name}.socket", f"{name}.service"]]
    if not args.system:
        steps.append(["loginctl", "enable-linger"])  # Without lingering, logging out ends the sandboxes.
    output.say(f"Wrote {paths[0]} and {paths[1].name}.")
    output.say(f"Keys, if any, go in {keys}/ as anthropic-api-key, anthropic-oauth-token or openai-api-key.")
    output.say("To start it:")
    output.print_text("\n".join(map(shlex.join, steps)))
    return exits.DONE


def _check_user(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", name):
        raise InvalidParams(f"--user {name!r} cannot be part of a unit's name; give a name of letters, digits, _ . -")
    try:
        pwd.getpwnam(name)
    except KeyError:
        raise InvalidParams(f"--user: there is no user {name!r}; make one with `useradd --create-home`") from None
