"""Puts a process tree under limits through cgroups: v1, v2, or a scope of systemd's.

It writes only to cgroups that it has made, or that were delegated to the daemon.
"""

import errno
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from pinfold.contract.limits import MIB
from pinfold.sandbox.backends.base import Limits
from pinfold.sandbox.backends.bubblewrap import scopes

_CONTROLLERS = ("memory", "cpu", "pids")
_PERIOD = 100_000  # microseconds
_OWN_LEAF = "daemon"
_OOM_COUNTERS = ("memory.events", "memory.oom_control")
_LAST_COUNT = ".events"  # the suffix of a file beside the record
_SYSTEMD = Path("/run/systemd/system")  # there while systemd runs the machine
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
        self._scopes: scopes.Scopes | None = None

    async def find(self) -> None:
        with suppress(OSError):
            own = _own_cgroups(self._proc)
            self._v1 = {name: own[name] for name in _CONTROLLERS if name in own and os.access(own[name], os.W_OK)}
            if not self._v1 and "" in own:
                self._scopes = await scopes.Scopes.find(_mounts(self._proc)[""][1])
                self._v2 = {} if self._scopes else _claim(own[""])

    def confine(self, name: str, limits: Limits, record: Path) -> Confinement:
        if self._scopes:
            return _in_scope(self._scopes, name, limits, record)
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

    def renew(self, record: Path) -> dict[str, str]:
        """See `Backend.renew_limits`.

        systemd can restart a service only with its controllers switched off, which wipes the limits of the cgroups in
        it. A new memory controller would not count what is in use already, so memory goes to the watchdog.
        """
        try:
            written = {
                Path(file): value for file, value in json.loads(record.with_suffix(".json").read_bytes()).items()
            }
        except (OSError, ValueError):
            return {}
        weakened = {}
        for file, value in written.items():
            if file.name == "memory.max" and not _holds(file, value):
                weakened["memoryMb"] = "watchdog"
            elif (limit := {"cpu.max": "cpus", "pids.max": "pids"}.get(file.name)) and not _holds(file, value):
                try:
                    if file.is_relative_to(_without_leaf(own := _own_cgroups(self._proc)[""])):
                        _claim(own)
                    file.write_text(value)
                except OSError:
                    weakened[limit] = "none"
        return weakened


def _in_scope(manager: scopes.Scopes, name: str, limits: Limits, record: Path) -> Confinement:
    group = manager.new_group(name)
    record.write_text(f"{group}\n")
    held, counter = set(_CONTROLLERS).intersection(manager.controllers), group / _OOM_COUNTERS[0]
    launcher = manager.launcher(group, limits, counter, record.with_suffix(_LAST_COUNT))
    return Confinement(launcher, held, counter if "memory" in held else None)


def oom_kills(record: Path) -> int:
    counters = [group / name for group in _recorded(record) for name in _OOM_COUNTERS]
    for counter in (*counters, record.with_suffix(_LAST_COUNT)):
        with suppress(OSError, IndexError):
            return int(counter.read_text().partition("oom_kill ")[2].split()[0])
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
        if group.suffix == scopes.SUFFIX:  # systemd removes it
            return "populated 1" in (group / "cgroup.events").read_text()
        group.rmdir()
    except OSError as error:
        return error.errno == errno.EBUSY
    return False


def _holds(file: Path, value: str) -> bool:
    try:
        return file.read_text().strip() == value
    except OSError:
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


def _claim(own: Path) -> dict[str, Path]:
    """On v2, a cgroup that hands controllers to its children may hold no process itself, unless it is the root."""
    parent = _without_leaf(own)
    with suppress(OSError):
        offered = [name for name in _CONTROLLERS if name in (parent / "cgroup.controllers").read_text().split()]
        occupants = set((parent / "cgroup.procs").read_text().split())
        is_root = not (parent / "cgroup.type").exists()
        if not offered or not _is_delegated(parent) or (occupants - {str(os.getpid())} and not is_root):
            return {}
        if occupants and not is_root:
            (parent / _OWN_LEAF).mkdir(exist_ok=True)
            (parent / _OWN_LEAF / "cgroup.procs").write_text("0")
        (parent / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in offered))
        return dict.fromkeys(offered, parent)
    return {}


def _without_leaf(own: Path) -> Path:
    return own.parent if own.name == _OWN_LEAF else own


def _is_delegated(group: Path) -> bool:
    """Under systemd every other cgroup is systemd's, whatever its permissions allow."""
    if not _SYSTEMD.exists() or {"user.delegate", "trusted.delegate"}.intersection(os.listxattr(group)):
        return True
    return group.stat().st_uid == os.geteuid() != group.parent.stat().st_uid  # before 251, a user saw no mark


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
