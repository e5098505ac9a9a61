"""What the daemon asks of a backend: start, connect, list and destroy. It knows nothing of agents or files."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from anyio.abc import ByteStream

from pinfold.contract import layout
from pinfold.contract.errors import SandboxUnavailable
from pinfold.contract.sessions import Limit

# Runs sandboxes for a daemon that is root. No distribution hands out this id.
_UNPRIVILEGED_ID = 60900

_BOOT = f"import sys; sys.path.insert(0, {layout.KIT!r}); from guest.main import main; main()"
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class SandboxGone(SandboxUnavailable):
    """The sandbox has ended for good."""

    oom_kills: float = 0  # by the kernel, in all its life; infinite if one is known to have ended it


@dataclass(frozen=True)
class Limits:
    memory_mb: int
    cpus: float
    pids: int

    def enforced_by(self, memory: str, cpus: str, pids: str) -> dict[str, Limit]:
        return {
            "memoryMb": Limit(value=self.memory_mb, enforced_by=memory),
            "cpus": Limit(value=math.ceil(self.cpus) if cpus == "affinity" else self.cpus, enforced_by=cpus),
            "pids": Limit(value=self.pids, enforced_by=pids),
        }


@dataclass(frozen=True)
class Bind:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class SandboxSpec:
    name: str
    token: str  # for the hello; only the guest may learn it
    uid: int
    gid: int
    limits: Limits
    binds: list[Bind] = field(default_factory=list)  # later ones cover earlier ones
    image: str | None = None
    runtime: str | None = None
    report: Callable[[str, str], None] = lambda stage, message: None  # a slow start's progress


class Backend(Protocol):
    """Sandboxes go by name, which is all that a later daemon on the same state folder needs to find one again."""

    name: str
    remote: bool
    """It cannot see our files, so it copies read-only binds in and makes writable ones empty. Set by `check`."""

    async def check(self, image: str | None, runtime: str | None) -> str:
        """What was found. Raises SandboxUnavailable, with the cure, if a sandbox could not start."""

    async def start(self, spec: SandboxSpec) -> dict[str, Limit]:
        """Says how each limit is to be enforced: all but `cgroup` are left to the guest and the daemon.

        After a failure or a cancellation, the caller destroys the name.
        """

    async def connect(self, name: str) -> ByteStream:
        """A fresh stream to the guest. Raises SandboxGone, with the guest's last words if there are any."""

    async def destroy(self, name: str) -> None:
        """Returns when all its processes are dead, also if it is gone already. Never deletes what was bound."""

    async def discover(self) -> list[str]:
        """The names of all that this state folder owns, leaks included."""


def sandbox_user() -> tuple[int, int]:
    return (_UNPRIVILEGED_ID, _UNPRIVILEGED_ID) if os.geteuid() == 0 else (os.geteuid(), os.getegid())


def guest_command(listener: int | None, label: str) -> list[str]:
    """With no listener, the guest talks on stdin and stdout. The label only tells it from others in a process list."""
    return ["python3", "-I", "-S", "-B", "-X", "utf8", "-c", _BOOT, "-" if listener is None else str(listener), label]
