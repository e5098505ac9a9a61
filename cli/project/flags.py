"""The flags that describe a project's sandbox."""

from __future__ import annotations

import argparse

from pinfold.cli import values


def add_sandbox_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("sandbox").add_argument
    flag("--backend", metavar="NAME", help="auto (default), docker, bubblewrap or kubernetes")
    flag("--image", help="the image, on Docker or Kubernetes")
    flag("--allow-host", action="append", metavar="HOST", help="a host that the sandbox may reach; repeatable")
    flag("--env", action="append", metavar="NAME[=VALUE]", help="a variable, by default with this shell's value")
    flag("--mount", action="append", type=values.path, metavar="PATH[:TARGET]", help="a host path to show, read-only")
    flag("--no-host-tools", action="store_true", help="lend none of this shell's toolchains and dependencies")

    flag = parser.add_argument_group("set-up").add_argument
    flag("--setup", metavar="CMD", help="a shell command to run first; what it changes is not in the patch")
    flag("--setup-allow-host", action="append", metavar="HOST", help="a host for the set-up alone; repeatable")
    flag("--setup-secret", action="append", metavar="NAME", help="a variable of this shell, for the set-up alone")
    flag("--no-cache", action="store_true", help="run the set-up, even if an earlier one's result is still good")
