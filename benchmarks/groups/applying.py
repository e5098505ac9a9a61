"""Committing a patch to a branch must cost little more than writing its files."""

import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import Row, Samples, Wire, at_most, command, expect

from groups.workspace import repository

FILES = 10_000


def apply_to_branch(socket: Path) -> Iterator[Row]:
    """The agent has changed and committed every file. The CPU time includes that of git."""
    wire, source = Wire(socket), repository(socket.parent, FILES)
    session_id = wire.create(cwd=str(source))
    edit = 'for f in */*/*.py; do echo "# more" >>$f; done; git -c core.bigFileThreshold=1 add -u'
    commit = "git -c user.name=A -c user.email=a@example.invalid commit -qm More"
    expect(wire.call("processes.run", sessionId=session_id, command=f"{edit}; {commit}")["exitCode"], 0)
    wire.call("sessions.stop", sessionId=session_id)
    env = {"PATH": os.environ["PATH"], "HOME": str(socket.parent), "PINFOLD_SOCKET": str(socket)}

    def cpu(*arguments: str) -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command(sys.executable, "-m", "pinfold", "apply", *arguments, env=env)()
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    branch = [cpu(session_id, f"--branch=fix-{number}") for number in range(2)]
    plain = [cpu(session_id)]
    cpu("--undo", "-C", str(source))
    plain.append(cpu(session_id))
    yield at_most("CPU of `apply --branch`, 10,000 files", Samples(branch), 2, "apply", Samples(plain))
