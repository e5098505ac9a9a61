"""What the daemon asks of a backend: start, connect, list and destroy. It knows nothing of agents or files."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from anyio.abc import ByteStream, TaskGroup

from pinfold.contract import layout
from pinfold.contract.errors import SandboxUnavailable
from pinfold.contract.sessions import Limit

# Runs sandboxes for a daemon that is root. No distribution hands out this id.
_UNPRIVILEGED_ID = 60900

_BOOT = f"import sys; sys.path.insert(0, {layout.GUEST_BUNDLE!r}); from pinfold.sandbox.guest.main import main; main()"
_BECOME = "import os; os.setgroups([]); os.setresgid({1}, {1}, {1}); os.setresuid({0}, {0}, {0}); "
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MOST_PIDS = 2**22  # that a cgroup takes as its limit

Marks = Literal["user", "trusted"]
"""The extended attributes in which an overlay notes replaced and renamed folders. With `user` it cannot rename them."""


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
class Overlay:
    """What lies under a bind's source, which is then the upper layer."""

    work: Path  # an empty folder on the same mount as the source
    lower: tuple[Path, ...]  # topmost first
    borrowed: Path | None = None  # a folder of the host's, below them all

    def options(self, upper: Path, marks: Marks) -> str:
        lower = ":".join(map(str, filter(None, (*self.lower, self.borrowed))))
        # A renamed folder of the host's could be found again under its old name, without what covers its secrets.
        renames = "userxattr" if marks == "user" else f"redirect_dir={'off' if self.borrowed else 'on'},metacopy=off"
        return f"lowerdir={lower},upperdir={upper},workdir={self.work},index=off,{renames}"


@dataclass(frozen=True)
class Bind:
    source: Path
    target: str
    writable: bool = False
    overlay: Overlay | None = None  # only for a backend with `overlay_marks`; equal ones are mounted once

    @property
    def is_agent(self) -> bool:
        return f"{self.target}/".startswith(f"{layout.AGENT}/")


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
    links: dict[str, str] = field(default_factory=dict)  # to make, by path; only a loan has any, so only bubblewrap


@dataclass(frozen=True)
class Owner:
    """The daemon, as its backends see it."""

    mark: str  # twelve hex digits that tell this state folder's sandboxes from all others
    state_dir: Path
    tasks: TaskGroup
    table: Callable[[str], Any]  # a backend's own part of the configuration as it is now, or None


class Backend(ABC):
    """Sandboxes go by name, which is all that a later daemon on the same state folder needs to find one again.

    A sandbox runs `guest_command` as PID 1 and as the spec's user, with no network, no capability and no file of the
    host but its binds. It outlives the daemon. The daemon takes all that on trust; `doctor --containment` tries it.
    """

    name: ClassVar[str]
    shown_folders: ClassVar[tuple[Path, ...]] = ()  # of the host, in every sandbox
    remote = False
    """It cannot use our files, so it copies read-only binds in and makes writable ones empty. `check` may set it."""

    def __init__(self, owner: Owner) -> None:
        """Every daemon makes every backend, so this must be quick and must not fail."""
        self._owner = owner

    @abstractmethod
    async def check(self, image: str | None, runtime: str | None) -> str:
        """What was found. Raises SandboxUnavailable, with the cure, if a sandbox could not start."""

    @abstractmethod
    async def start(self, spec: SandboxSpec) -> dict[str, Limit]:
        """Says how each limit is to be enforced: all but `cgroup` are left to the guest and the daemon.

        After a failure or a cancellation, the caller destroys the name.
        """

    @abstractmethod
    async def connect(self, name: str) -> ByteStream:
        """A fresh stream to the guest. Raises SandboxGone, with the guest's last words if there are any."""

    @abstractmethod
    async def destroy(self, name: str) -> None:
        """Returns when all its processes are dead, also if it is gone already. Never deletes what was bound."""

    @abstractmethod
    async def discover(self) -> list[str]:
        """The names of all that this state folder owns, leaks included."""

    def overlay_marks(self, runtime: str | None) -> Marks | None:
        """None if it mounts no overlays. The daemon tries one out before it relies on them."""
        return None

    async def stamp_of_tools(self, image: str | None) -> str | None:
        """Changes when the programs in a sandbox do. With None, a saved set-up serves no later job."""
        return None

    def default_image(self, configured: str | None) -> str | None:
        """For a request that names none, given the one under [sandbox]. None from a backend that has no images."""
        return None

    def private_paths(self) -> dict[Path, str]:
        """Its sockets and credentials, each with a description. No sandbox, on any backend, may mount them."""
        return {}

    async def version(self) -> str | None:
        """Of what it drives. Asked only after `check` has succeeded."""
        return None

    def renew_limits(self, name: str) -> dict[str, str]:
        """After a restart: the limits that are no longer enforced as `start` said, each with its present means."""
        return {}

    async def shed_memory(self, name: str, agent_pid: int | None, limit: int) -> bool:
        """One round of `Watchdog.shed`. Asked only while memory is left to the `watchdog`."""
        raise NotImplementedError


def sandbox_user() -> tuple[int, int]:
    return (_UNPRIVILEGED_ID, _UNPRIVILEGED_ID) if os.geteuid() == 0 else (os.geteuid(), os.getegid())


def guest_command(listener: int | None, label: str, becoming: tuple[int, int] | None = None) -> list[str]:
    """With no listener, the guest talks on stdin and stdout. The label only tells it from others in a process list.

    One that is started as root needs `becoming`: the user and the group that it turns into before all else.
    """
    boot = (_BECOME.format(*becoming) if becoming else "") + _BOOT
    return ["python3", "-I", "-S", "-B", "-X", "utf8", "-c", boot, "-" if listener is None else str(listener), label]
