"""Keeps the limits that only the guest can, with or without a daemon, and reports what the sandbox uses."""

from __future__ import annotations

import os
import resource
import time

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.engines import IS_GVISOR
from pinfold.sandbox.guest.harden import forbid_affinity
from pinfold.sandbox.guest.processes import agent, children, listing, oom
from pinfold.sandbox.guest.processes.disk import Meter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.sandbox.guest.link.channels import Channel, Json

# Between two looks: right after something was started, while processes are at work, and while they all wait.
_SOONEST, _BUSY, _QUIET = 0.01, 0.1, 2.0
_QUIET_SHARE = 0.05  # of a core
_REST_FACTOR = 10  # times as long as a look took

_keeper: Keeper


class Keeper:
    """Watches whether processes are at work, and measures the disk when they may have filled it."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self.changed = loop.Signal()
        self.busy = False
        self.disk_full = False
        self._unmeasured = False  # something may have been written since the last walk
        self._measuring = False
        self._walked = loop.Signal()
        self._cpu_seconds = 0.0
        self._pids = {1}

    async def keep(self) -> None:
        pause = _SOONEST
        while True:
            if not (self.busy or self._unmeasured or len(self._pids) > 1):
                await children.activity.wait(None)
                await loop.sleep(_SOONEST)
            began = time.process_time()
            self._look(pause)
            await loop.sleep(_REST_FACTOR * (time.process_time() - began))
            if self._is_due():
                self._begin_measuring()
            pause = _SOONEST if children.activity.take() else min(2 * pause, _BUSY if self.busy else _QUIET)
            await loop.sleep(_SOONEST)
            await children.activity.wait(pause - _SOONEST)

    async def measure(self) -> None:
        """Waits for a walk that begins after now."""
        await self._end_of_walk()
        self._begin_measuring()
        await self._end_of_walk()

    def _begin_measuring(self) -> None:
        async def work() -> None:
            try:
                await self.meter.enforce()
                self.disk_full = self.meter.added > self.meter.limit
            finally:
                self._measuring = False
                self._walked.notify()
                self.changed.notify()

        if not self._measuring and not self.disk_full:
            self._measuring, self._unmeasured = True, False
            loop.Task(work())  # never cancelled, which would leave closed folders open

    async def _end_of_walk(self) -> None:
        if self._measuring:
            await self._walked.wait()

    def _is_due(self) -> bool:
        if not (self._unmeasured or len(self._pids) > 1):
            return False
        return self.meter.may_be_over() or (self._unmeasured and self.meter.is_rested())

    def _look(self, elapsed: float) -> None:
        table = listing.table()
        if child := agent.process():
            oom.note_alive(child)
            oom.expose_commands(table, child)
        if IS_GVISOR:
            oom.shed(table, child)
        cpu_seconds = sum(process.cpu_seconds for pid, process in table.items() if pid != 1)
        self.busy = (
            children.activity.is_set
            or table.keys() != self._pids
            or cpu_seconds - self._cpu_seconds > _QUIET_SHARE * elapsed
            or any(process.state == "running" for pid, process in table.items() if pid != 1)
        )
        self._unmeasured = (self._unmeasured or self.busy) and not self.disk_full
        self._cpu_seconds, self._pids = cpu_seconds, set(table)
        self.changed.notify()


async def apply(_: Channel, request: Json) -> Json:
    """Comes once the starting files are in place, and before anything runs."""
    global _keeper
    meter = Meter(request["folders"], request["mounts"], request["diskBytes"])
    await meter.take_baseline()
    # Well past the limit, so that it is the meter that ends the session, and not a writer's odd error.
    _lower(resource.RLIMIT_FSIZE, 2 * meter.limit + meter.largest_file)
    if request["pids"]:
        _lower(resource.RLIMIT_NPROC, request["pids"])
    if request["cpus"]:
        cpus = sorted(os.sched_getaffinity(0))
        first = int.from_bytes(os.urandom(4), "big") % len(cpus)  # so that sandboxes spread out
        os.sched_setaffinity(0, (cpus + cpus)[first : first + request["cpus"]])
        if request["cpus"] < (os.cpu_count() or 1):
            forbid_affinity()
    _keeper = Keeper(meter)
    loop.Task(_keeper.keep())
    return {}


async def watch(_: Channel, request: Json) -> Json:
    """Answers when one of the facts in `known` is no longer so."""
    while True:
        child = agent.process()
        facts = {
            "diskFull": _keeper.disk_full,
            "oomKills": oom.kills(),
            "busy": _keeper.busy,
            "agentPid": child and child.pid,
        }
        if any(facts[name] != value for name, value in request["known"].items()):
            return facts
        await _keeper.changed.wait()


async def check(_: Channel, request: Json) -> Json:
    child = agent.process()
    out_of_memory = child is not None and oom.took(child)
    if _keeper.meter.is_cheap() or _keeper.meter.may_be_over():
        await _keeper.measure()
    return {"diskFull": _keeper.disk_full, "agentOutOfMemory": out_of_memory}


async def stats(_: Channel, request: Json) -> Json:
    await _keeper.measure()
    table = listing.table().values()
    return {
        "cpuSeconds": round(sum(process.cpu_seconds + process.reaped_cpu_seconds for process in table), 2),
        "memoryBytes": sum(process.proportional_bytes() for process in table),
        "diskBytes": _keeper.meter.added,
        "processCount": len(table),
    }


def _lower(which: int, value: int) -> None:
    ceiling = resource.getrlimit(which)[1]
    value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
    resource.setrlimit(which, (value, value))
