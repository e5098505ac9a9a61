"""How long a short command takes, beside the start of the same Python."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import Row, Wire, at_most, command, expect, interleave

_SESSIONS = 5


def startup(socket: Path) -> Iterator[Row]:
    wire = Wire(socket)
    sessions = {wire.create() for _ in range(_SESSIONS)}
    for session_id in sessions:
        wire.run_true(session_id)
    pinfold, env = str(Path(sys.executable).with_name("pinfold")), {**os.environ, "PINFOLD_SOCKET": str(socket)}

    def list_sessions() -> None:
        table = subprocess.check_output([pinfold, "ls"], env=env, text=True)
        expect({row.split()[0] for row in table.splitlines()[1:]}, sessions)

    bare, helping, listing = interleave(
        25, command(sys.executable, "-c", "pass", env=env), command(pinfold, "--help", env=env), list_sessions
    )
    yield at_most("`pinfold --help`", helping, 5, "`python -c pass`", bare)
    yield at_most(f"`pinfold ls` of {_SESSIONS} sessions", listing, 25, "`python -c pass`", bare)
