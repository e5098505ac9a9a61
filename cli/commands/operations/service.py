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
from pinfold.systemd.units import write_drop_in, write_units


def run(args: argparse.Namespace) -> int:
    if args.system != (args.user is not None):
        raise InvalidParams("--system and --user NAME go together; give neither for a service of your own")
    stop = [sys.executable, "-P", "-m", "pinfold", "daemon", "stop"]  # An on-demand daemon would hold the lock.
    if args.system:
        uid = _uid_of(args.user)
        usual, name, systemctl = Path("/etc/systemd/system"), f"pinfold@{args.user}", ["sudo", "systemctl"]
        keys, stop = Path("/etc/pinfold/credentials", args.user), ["sudo", "-H", "-u", args.user, *stop]
    else:
        usual, name, systemctl = config_home() / "systemd/user", "pinfold", ["systemctl", "--user"]
        keys = config_home() / "pinfold/credentials"
    folder = Path(os.path.abspath(os.path.expanduser(args.dir))) if args.dir else usual
    paths = write_units(folder, system=args.system)
    steps = [stop] if folder == usual else [stop, [*systemctl, "link", *map(str, paths)]]
    if args.system:
        drop_in = write_drop_in(folder, args.user, uid)
        if folder != usual:  # A link brings no drop-in along.
            steps.append(["sudo", "install", "-Dm644", str(drop_in), str(usual / drop_in.relative_to(folder))])
    # Sandboxes belong to the user's own systemd, which without lingering ends at a logout.
    start = [[*systemctl, "daemon-reload"], [*systemctl, "enable", "--now", f"{name}.socket", f"{name}.service"]]
    linger = ["loginctl", "enable-linger"]
    steps += [["sudo", *linger, args.user], *start] if args.system else [*start, linger]  # polkit may refuse the last
    output.say(f"Wrote {paths[0]} and {paths[1].name}.")
    output.say(f"Keys, if any, go in {keys}/ as anthropic-api-key, anthropic-oauth-token or openai-api-key.")
    output.say("To start it:")
    output.print_text("\n".join(map(shlex.join, steps)))
    return exits.DONE


def _uid_of(name: str) -> int:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", name):
        raise InvalidParams(f"--user {name!r} cannot be part of a unit's name; give a name of letters, digits, _ . -")
    try:
        return pwd.getpwnam(name).pw_uid
    except KeyError:
        raise InvalidParams(f"--user: there is no user {name!r}; make one with `useradd --create-home`") from None
