"""Holds a sandbox to its memory from outside, where no cgroup can."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

from pinfold.contract.limits import KIB

_FRESH_SECONDS = 0.1
_CENSUS_SHARE = 0.05  # of one core, however many processes the machine has


class Watchdog:
    """One for all sandboxes, which share its list of the machine's processes. It blocks; use one thread at a time."""

    def __init__(self) -> None:
        self._children: dict[int, list[psutil.Process]] = {}
        self._stale_at = 0.0

    def shed(self, guest: psutil.Process, agent_pid: int | None, limit: int) -> bool:
        """Kills commands, largest first, until the rest fits. False if the agent and the guest alone do not.

        `agent_pid` is as the sandbox sees it.
        """
        family = self._family(guest)
        if sum(map(_resident_bytes, family)) <= limit:  # quick, and never too low
            return True
        sizes = {process: _own_bytes(process) for process in family}
        excess = sum(sizes.values()) - limit
        commands = [process for process in family[1:] if _inner_pid(process) != agent_pid]
        for process in sorted(commands, key=sizes.__getitem__, reverse=True):
            if excess <= 0:
                break
            with suppress(psutil.Error):
                process.kill()
            excess -= sizes[process]
        return excess <= 0

    def _family(self, guest: psutil.Process) -> list[psutil.Process]:
        if time.monotonic() >= self._stale_at:
            began = time.thread_time()
            self._children = {}
            for process in psutil.process_iter(["ppid"]):
                self._children.setdefault(process.info["ppid"], []).append(process)
            self._stale_at = time.monotonic() + max(_FRESH_SECONDS, (time.thread_time() - began) / _CENSUS_SHARE)
        family = [guest] if guest.is_running() else []
        for process in family:
            family += [child for child in self._children.get(process.pid, ()) if child.is_running()]
        return family


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except psutil.Error:
        return 0


def _own_bytes(process: psutil.Process) -> int:
    """Pages shared by forks count once in all, and mapped files not at all. psutil has no such figure."""
    found = _fields(process, "smaps_rollup")
    if "Pss_Anon" not in found:
        return _resident_bytes(process)
    return (int(found["Pss_Anon"][0]) + int(found["Pss_Shmem"][0])) * KIB


def _inner_pid(process: psutil.Process) -> int:
    return int(_fields(process, "status").get("NSpid", ["0"])[-1])


def _fields(process: psutil.Process, file: str) -> dict[str, list[str]]:
    try:
        text = Path(f"/proc/{process.pid}/{file}").read_bytes().decode("latin-1")
    except OSError:
        return {}
    return {name: rest.split() for name, _, rest in (line.partition(":") for line in text.split("\n"))}
