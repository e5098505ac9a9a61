"""The filters that the user's git configuration defines, and what stands for them in a sandbox."""

import os
import re
import shlex
from dataclasses import dataclass

from pinfold.sandbox.workspace.checkout.settings import setting
from pinfold.sandbox.workspace.checkout.stand_in import LFS, OPAQUE, PLAIN
from pinfold.sandbox.workspace.repository import Repository

FOLDER = b"pinfold/filter/"  # in `.git`: the stand-in, its table, and the real contents by their digests
PROGRAM = b"stand-in"  # with no ending, so that a search of the project for Python files passes it by

_KEY = re.compile(rb"filter\.(.*)\.(clean|smudge|process)")  # git also runs a filter whose name is empty
_IS_LFS = re.compile(rb"\bgit[- ]lfs\b")
# The project's own Python may be first on the PATH, and be any version.
_COMMAND = (
    'PATH="/usr/local/bin:/usr/bin:$PATH" exec python3 -IS '
    f'"$(git rev-parse --git-common-dir)/{(FOLDER + PROGRAM).decode()}"'
)


@dataclass(frozen=True)
class Driver:
    name: str
    commands: dict[str, str]  # by `clean`, `smudge` or `process`
    kind: str


def drivers_of(repository: Repository) -> dict[bytes, Driver]:
    defined: dict[bytes, dict[bytes, bytes]] = {}
    for key, value in repository.settings.items():
        if value and (found := _KEY.fullmatch(key)):
            defined.setdefault(found[1], {})[found[2]] = value
    return {
        name: Driver(os.fsdecode(name), {a.decode(): os.fsdecode(b) for a, b in commands.items()}, _kind(commands))
        for name, commands in defined.items()
    }


def stand_in_config(repository: Repository) -> bytes:
    lines = []
    for name, driver in drivers_of(repository).items():
        command = f"{_COMMAND} {driver.kind} {shlex.quote(driver.name)}"
        lines += [setting(b"filter.%s.process" % name, os.fsencode(command))]
        lines += [setting(b"filter.%s.required" % name, b"true")]
        if driver.kind == OPAQUE and b"diff.%s.textconv" % name in repository.settings:
            lines += [setting(b"diff.%s.textconv" % name, b"cat")]  # git gives it the real content
    return b"".join(lines)


def switched_off(drivers: list[Driver]) -> dict[str, str]:
    """Settings under which git runs none of these."""
    values = {"clean": "", "smudge": "", "process": "", "required": "false"}
    return {f"filter.{driver.name}.{key}": value for driver in drivers for key, value in values.items()}


def _kind(commands: dict[bytes, bytes]) -> str:
    smudge = commands.get(b"process") or commands.get(b"smudge", b"cat")
    return LFS if _IS_LFS.search(smudge) else PLAIN if smudge.strip() == b"cat" else OPAQUE
