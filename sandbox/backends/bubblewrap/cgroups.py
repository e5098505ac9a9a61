"""Puts a process tree under limits through cgroups: v1, v2, or a scope of the user's systemd."""

import errno
import json
import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from pinfold.contract.limits import MIB
from pinfold.sandbox.backends.base import Limits

_CONTROLLERS = ("memory", "cpu", "pids")
_PERIOD = 100_000  # microseconds
_OWN_LEAF = "daemon"
_OOM_COUNTERS = ("memory.events", "memory.oom_control")
# 0 is the writer. Through `tasks`, a process that moves itself is spared a machine-wide lock.
_JOIN = 'while [ "$1" != -- ]; do echo 0 > "$1" || exit; shift; done; shift; exec "$@"'


@dataclass
class Confinement:
    launcher: list[str] = field(default_factory=list)  # goes before the command
    controllers: set[str] = field(default_factory=set)  # those that hold
    oom_counter: Path | None = None


class Cgroups:
    """A sandbox's `record` lists its cgroups, since a later daemon may itself run in another."""

    def __init__(self, proc: Path = Path("/proc/self")) -> None:
        self._proc = proc
        self._v1: dict[str, Path] = {}  # for each controller, where we may make cgroups
        self._v2: dict[str, Path] = {}
        self._scopes: dict[str, Path] = {}
        self._scope_options: list[str] = []

    async def find(self) -> None:
        with suppress(OSError):
            own = _own_cgroups(self._proc)
            self._v1 = {name: own[name] for name in _CONTROLLERS if name in own and os.access(own[name], os.W_OK)}
            if not self._v1 and "" in own:
                self._v2 = _claim(own[""])
                if not self._v2 and "XDG_RUNTIME_DIR" in os.environ and shutil.which("systemd-run"):
                    await self._try_a_scope()

    def confine(self, name: str, limits: Limits, record: Path) -> Confinement:
        if self._scopes:
            return self._in_scope(name, limits, record)
        groups = {controller: parent / name for controller, parent in (self._v1 or self._v2).items()}
        record.write_text("".join(f"{group}\n" for group in set(groups.values())))
        settings = _v1_settings(limits) if self._v1 else _v2_settings(limits)
        held, written = {}, {}
        for controller, group in groups.items():
            with suppress(OSError):  # the limit then falls to something weaker, and is reported so
                group.mkdir(exist_ok=True)
                for number, (file, value) in enumerate(settings[controller].items()):
                    if number == 0 or (group / file).exists():  # kernels differ in the others
                        (group / file).write_text(str(value))
                        written[str(group / file)] = str(value)
                held[controller] = group
        if self._v2:
            record.with_suffix(".json").write_text(json.dumps(written))
        doors = {str(group / ("tasks" if self._v1 else "cgroup.procs")) for group in held.values()}
        counter = held["memory"] / _OOM_COUNTERS[bool(self._v1)] if "memory" in held else None
        return Confinement(["/bin/sh", "-c", _JOIN, "sh", *sorted(doors), "--"] if held else [], set(held), counter)

    async def renew(self, record: Path) -> None:
        """On v2, systemd can start the next daemon only with the controllers switched off, which wipes the limits."""
        with suppress(OSError, ValueError):
            written = json.loads(record.with_suffix(".json").read_bytes())
            if not self._v2:
                await self.find()
            for file, value in written.items():
                Path(file).write_text(value)

    def _in_scope(self, name: str, limits: Limits, record: Path) -> Confinement:
        group = next(iter(self._scopes.values())) / f"{name}.scope"
        record.write_text(f"{group}\n")
        counter = group / _OOM_COUNTERS[0] if "memory" in self._scopes else None
        launcher = _scope_launcher(limits, f"--unit={name}", *self._scope_options)
        return Confinement(launcher, set(self._scopes), counter)

    async def _try_a_scope(self) -> None:
        """Those cgroups are systemd's to make."""
        look = 'cd "$0$(sed -n s/^0:://p /proc/self/cgroup)" && pwd && cat cgroup.controllers'
        with anyio.move_on_after(5):
            usage = await anyio.run_process(["systemd-run", "--help"], stdin=subprocess.DEVNULL, check=False)
            # From 258 on, it would expand `${NAME}` in a mount's path, after we have checked that path.
            self._scope_options = ["--expand-environment=no"] if b"--expand-environment" in usage.stdout else []
            launcher = _scope_launcher(Limits(64, 1, 64), *self._scope_options)
            command = [*launcher, "/bin/sh", "-c", look, str(_mounts(self._proc)[""][1])]
            trial = await anyio.run_process(command, stdin=subprocess.DEVNULL, check=False)
            if trial.returncode == 0:
                group, _, granted = os.fsdecode(trial.stdout).partition("\n")
                self._scopes = {name: Path(group).parent for name in _CONTROLLERS if name in granted.split()}


def oom_kills(record: Path) -> int:
    for group in _recorded(record):
        for name in _OOM_COUNTERS:
            with suppress(OSError, IndexError):
                return int((group / name).read_text().partition("oom_kill ")[2].split()[0])
    return 0


async def remove(record: Path) -> bool:
    """For when the sandbox is dead; its last processes may take a moment to leave."""
    with anyio.move_on_after(5):
        for group in _recorded(record):
            while _is_busy(group):
                await anyio.sleep(0.005)
        return True
    return False


def _is_busy(group: Path) -> bool:
    try:
        group.rmdir()
    except OSError as error:
        return error.errno == errno.EBUSY
    return False


def _recorded(record: Path) -> list[Path]:
    try:
        return [Path(line) for line in record.read_text().splitlines()]
    except OSError:
        return []


def _v1_settings(limits: Limits) -> dict[str, dict[str, object]]:
    memory = limits.memory_mb * MIB
    return {
        "memory": {"memory.limit_in_bytes": memory, "memory.memsw.limit_in_bytes": memory, "memory.swappiness": 0},
        "cpu": {"cpu.cfs_quota_us": round(limits.cpus * _PERIOD)},
        "pids": {"pids.max": limits.pids},
    }


def _v2_settings(limits: Limits) -> dict[str, dict[str, object]]:
    return {
        "memory": {"memory.max": limits.memory_mb * MIB, "memory.swap.max": 0},
        "cpu": {"cpu.max": f"{round(limits.cpus * _PERIOD)} {_PERIOD}"},
        "pids": {"pids.max": limits.pids},
    }


def _scope_launcher(limits: Limits, *options: str) -> list[str]:
    properties = {
        "MemoryMax": f"{limits.memory_mb}M",
        "MemorySwapMax": 0,
        "CPUQuota": f"{round(limits.cpus * 100)}%",
        "TasksMax": limits.pids,
        "Delegate": "yes",  # or systemd may stop the whole scope when one command runs out of memory
    }
    return [
        *("env", f"XDG_RUNTIME_DIR={os.environ['XDG_RUNTIME_DIR']}", shutil.which("systemd-run") or "systemd-run"),
        *("--user", "--scope", "--quiet", "--collect", *options),
        *(f"--property={name}={value}" for name, value in properties.items()),
        *("--", "env", "-u", "XDG_RUNTIME_DIR", "-u", "INVOCATION_ID"),
    ]


def _claim(own: Path) -> dict[str, Path]:
    """On v2, a cgroup that hands controllers to its children may hold no process itself."""
    parent = own.parent if own.name == _OWN_LEAF else own
    with suppress(OSError):
        offered = [name for name in _CONTROLLERS if name in (parent / "cgroup.controllers").read_text().split()]
        occupants = (parent / "cgroup.procs").read_text().split()
        if offered and occupants == [str(os.getpid())]:
            (parent / _OWN_LEAF).mkdir(exist_ok=True)
            (parent / _OWN_LEAF / "cgroup.procs").write_text("0")
        elif occupants and os.geteuid() == 0 and (parent.parent / "cgroup.procs").exists():
            parent = parent.parent  # ours is shared, as a login's is: beside it, then
        (parent / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in offered))
        return dict.fromkeys(offered, parent)
    return {}


def _own_cgroups(proc: Path) -> dict[str, Path]:
    """The folder for each controller of v1, and under "" that of v2."""
    mounts, own = _mounts(proc), {}
    for line in (proc / "cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        for name in names.split(","):
            if name in mounts and Path(path).is_relative_to(mounts[name][0]) and ".." not in Path(path).parts:
                own[name] = mounts[name][1] / Path(path).relative_to(mounts[name][0])
    return own


def _mounts(proc: Path) -> dict[str, tuple[Path, Path]]:
    """Which cgroup is mounted, and where."""
    mounts: dict[str, tuple[Path, Path]] = {}
    for line in os.fsdecode((proc / "mountinfo").read_bytes()).split("\n")[:-1]:
        fields = line.split(" ")
        kind, options = fields[-3], fields[-1]
        for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, []):
            mounts.setdefault(name, (Path(fields[3]), Path(fields[4])))
    return mounts
