"""The flags that `run` and `check` share. A flag that is left out is None, so that `pinfold.toml` can fill it in."""

from __future__ import annotations

import argparse

from pinfold.cli.inputs import values

SWITCH = argparse.BooleanOptionalAction


def add_folder_flags(parser: argparse.ArgumentParser, *, folder: bool = True, ref: bool = True) -> None:
    flag = parser.add_argument_group("project").add_argument
    if folder:
        flag("-C", dest="cwd", type=values.path, default=".", metavar="DIR", help="the folder to work on (default: .)")
    if ref:
        flag("--ref", metavar="COMMIT", help="start from this commit, not from the working tree")
    flag("--include", action="append", metavar="GLOB", help="ignored files to bring along; repeatable")
    flag("--no-project", action="store_true", help="ignore the folder's pinfold.toml")
    flag("--trust", type=values.sha256, metavar="SHA256", help="approve a pinfold.toml with this digest, for this run")


def add_sandbox_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("sandbox").add_argument
    flag("--backend", metavar="NAME", help="auto (default), docker, bubblewrap or kubernetes")
    flag("--image", help="the image, on Docker or Kubernetes")
    flag("--allow-host", action="append", metavar="HOST", help="a host that the sandbox may reach; repeatable")
    flag("--env", action="append", metavar="NAME[=VALUE]", help="a variable, by default with this shell's value")
    flag("--mount", action="append", type=values.path, metavar="PATH[:TARGET]", help="a host path to show, read-only")
    flag("--host-tools", action=SWITCH, help="lend this shell's toolchains and dependencies (default: yes)")

    flag = parser.add_argument_group("set-up").add_argument
    flag("--setup", metavar="CMD", help="a shell command to run first; what it changes is not in the patch")
    flag("--setup-allow-host", action="append", metavar="HOST", help="a host for the set-up alone; repeatable")
    flag("--setup-secret", action="append", metavar="NAME", help="a variable of this shell, for the set-up alone")
    flag("--cache", action=SWITCH, help="use what an earlier set-up left, while that is still good (default: yes)")
