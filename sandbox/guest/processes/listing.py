"""Lists and signals the processes of the sandbox. Starts none, so it works at the process limit too."""

from __future__ import annotations

import os
import signal
import time

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.engines import IS_GVISOR
from pinfold.sandbox.guest.errors import Refusal
from pinfold.sandbox.guest.processes import children

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pinfold.sandbox.guest.link.channels import Channel, Json

    Table = dict[int, "Process"]

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_BOOTED_AT = round(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME), 2)  # once, so that start times stay put
_STATES = {"R": "running", "T": "stopped", "t": "stopped", "Z": "zombie", "X": "zombie"}
_PF_EXITING = 0x4
_STOPPING_SECONDS = 0.5
_COMMAND_BYTES_IN_ALL = 512 * 1024


class Process:
    """One process, as /proc shows it at this moment."""

    def __init__(self, pid: int) -> None:
        head, _, tail = _read(pid, "stat").rpartition(b") ")
        fields = tail.split()
        self.pid = pid
        self.name = head.partition(b"(")[2]
        self.state = _STATES.get(fields[0].decode(), "sleeping")
        if self.state == "zombie" and int(fields[17]) > 1:  # only its first thread has ended
            self.state = "sleeping"
        self.ppid = int(fields[1])
        self.session = int(fields[3])
        self.has_terminal = fields[4] != b"0"
        self.cpu_seconds = (int(fields[11]) + int(fields[12])) / _TICKS
        self.reaped_cpu_seconds = (int(fields[13]) + int(fields[14])) / _TICKS
        self.started_at = _BOOTED_AT + int(fields[19]) / _TICKS
        self.rss_bytes = int(fields[21]) * _PAGE
        self._rss_limit = int(fields[22])

    def lineage(self) -> int | None:
        if IS_GVISOR:
            return self._rss_limit - children.RSS_BASE
        soft_limit = _read(self.pid, "limits").partition(b"Max file locks")[2].split()[:1]
        return int(soft_limit[0]) if soft_limit and soft_limit[0].isdigit() else None

    def proportional_bytes(self) -> int:
        """Its share of the pages that it has in memory, where the kernel tells us that."""
        share = _read(self.pid, "smaps_rollup").partition(b"\nPss:")[2].split()[:1]
        return int(share[0]) * 1024 if share else self.rss_bytes

    def command(self, limit: int) -> list[str]:
        raw = _read(self.pid, "cmdline", limit).removesuffix(b"\0") or self.name
        return raw.decode(errors="replace").split("\0")


class Pause:
    """Nothing but the guest runs inside this block."""

    def __enter__(self) -> None:
        self._were_stopped = _stop_all()

    def __exit__(self, *_: object) -> None:
        _resume(table(), self._were_stopped)


def is_doomed(pid: int) -> bool:
    """Whether it has been sent SIGKILL."""
    pending = _read(pid, "status").partition(b"\nShdPnd:")[2].split()[:1]
    return not pending or bool(int(pending[0], 16) & 1 << signal.SIGKILL - 1)


def table() -> Table:
    found = {}
    for name in os.listdir("/proc"):
        if name.isdigit():
            try:
                found[int(name)] = Process(int(name))
            except IndexError:  # it has ended meanwhile
                continue
    return found


def with_descendants(processes: Table, roots: set[int]) -> set[int]:
    by_parent: dict[int, list[int]] = {}
    for process in processes.values():
        by_parent.setdefault(process.ppid, []).append(process.pid)
    found = set()
    pending = list(roots)
    while pending:
        pid = pending.pop()
        if pid not in found:
            found.add(pid)
            pending += by_parent.get(pid, ())
    return found


def signal_all(choose: Callable[[Table], set[int]], number: int) -> list[int]:
    """Everything is paused while we choose, so that nothing forks away from the signal."""
    were_stopped = _stop_all()
    processes = table()
    chosen: list[int] = []
    try:
        chosen = sorted(pid for pid in choose(processes) if pid != 1 and processes[pid].state != "zombie")
        for pid in chosen:
            if pid in children.running and number == signal.SIGKILL and not is_doomed(pid):
                children.running[pid].killed_by_us = True
            _send(pid, number)
    finally:
        # A stopped process must run to act on its signal.
        stay_stopped = were_stopped | set(chosen) if number == signal.SIGSTOP else were_stopped - set(chosen)
        _resume(processes, stay_stopped)
    return chosen


async def exterminate(choose: Callable[[Table], set[int]]) -> None:
    while signal_all(choose, signal.SIGKILL):
        await loop.sleep(0.001)


def of_lineage(processes: Table, lineage: int) -> set[int]:
    return {pid for pid, process in processes.items() if process.lineage() == lineage}


def describe_all() -> list[Json]:
    processes = table()
    limit = min(_COMMAND_BYTES_IN_ALL // len(processes), 32 * 1024)
    return [
        {
            "pid": pid,
            "ppid": process.ppid,
            "command": ["pinfold-guest"] if pid == 1 else process.command(limit),
            "state": process.state,
            "rssBytes": process.rss_bytes,
            "cpuSeconds": process.cpu_seconds,
            "startedAt": round(process.started_at, 2),
        }
        for pid, process in sorted(processes.items())
    ]


async def kill(_: Channel, request: Json) -> Json:
    pid, started_at = request["pid"], request["startedAt"]

    def choose(processes: Table) -> set[int]:
        if pid not in processes:
            raise Refusal("not_found", f"the sandbox has no process {pid}", "processes.list")
        if started_at is not None and abs(processes[pid].started_at - started_at) > 0.004:
            raise Refusal("not_found", f"pid {pid} now belongs to a process that started at another time; list again")
        if not request["tree"]:
            return {pid}
        # Orphans have lost their place in the tree, but not their session or lineage.
        roots = {pid} | {other for other, process in processes.items() if process.session == pid}
        if pid in children.running and children.running[pid].lineage != children.GUEST_LINEAGE:
            roots |= of_lineage(processes, children.running[pid].lineage)
        return with_descendants(processes, roots)

    return await signal_and_linger(choose, request["signal"])


async def signal_and_linger(choose: Callable[[Table], set[int]], number: int) -> Json:
    killed = signal_all(choose, number)
    if number in (signal.SIGTERM, signal.SIGKILL):
        # A moment for them to go, so that a list right after agrees. One that ignores TERM stays.
        for _attempt in range(50):
            if not any(os.path.exists(f"/proc/{target}") for target in killed):
                break
            await loop.sleep(0.005)
    return {"killed": killed}


async def kill_everything(_: Channel, request: Json) -> Json:
    """Freeing an agent's memory takes tens of milliseconds. Until then it counts against the sandbox's limits."""

    def able_to_act(processes: Table) -> set[int]:
        return {pid for pid in processes if not (is_doomed(pid) and _is_exiting(pid))}

    await exterminate(set if request["untilFreed"] else able_to_act)
    return {}


def _stop_all() -> set[int]:
    """Returns those that were stopped already.

    A shell on a terminal that sees its job stop takes the terminal back from it. So such parents stop first.
    """
    processes = table()
    parents = {process.ppid for process in processes.values()}
    give_up = time.monotonic() + _STOPPING_SECONDS
    for process in _oldest_first(processes):
        if process.has_terminal and process.pid in parents:
            _send(process.pid, signal.SIGSTOP)
            while _is_awake(process.pid) and time.monotonic() < give_up:
                time.sleep(0.0001)
    _send(-1, signal.SIGSTOP)
    return {pid for pid, process in processes.items() if process.state == "stopped"}


def _resume(processes: Table, left_stopped: set[int]) -> None:
    """Children first, so that no shell finds its job stopped."""
    for process in reversed(_oldest_first(processes)):
        if process.pid != 1 and process.pid not in left_stopped:
            _send(process.pid, signal.SIGCONT)


def _oldest_first(processes: Table) -> list[Process]:
    return sorted(processes.values(), key=lambda process: (process.started_at, process.pid))


def _is_awake(pid: int) -> bool:
    return _read(pid, "stat").rpartition(b") ")[2][:1] in (b"R", b"S")


def _is_exiting(pid: int) -> bool:
    """Whether all its threads have left their last system call. They can then start none, and no thread."""
    try:
        threads = set(os.listdir(f"/proc/{pid}/task"))
        states = [_read(pid, f"task/{thread}/stat").rpartition(b") ")[2].split() for thread in threads]
        all_exiting = all(not fields or int(fields[6]) & _PF_EXITING for fields in states)
        return all_exiting and threads.issuperset(os.listdir(f"/proc/{pid}/task"))
    except OSError:
        return False


def _send(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        pass


def _read(pid: int, name: str, limit: int = 4096) -> bytes:
    try:
        fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.read(fd, limit)
        finally:
            os.close(fd)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
