"""Steers the kernel's choice of a victim when memory runs out, and tells whether it took the agent.

The kernel only counts its kills. So we note the count that the agent has outlived: if it is higher when the agent
is found killed, the last one was the agent.
"""

from __future__ import annotations

import os
import signal
import time

from pinfold.sandbox.guest.processes import children, listing

# Where bubblewrap is told to put the count, and where an engine shows it on cgroup v2 and v1.
COUNTERS = ("/opt/pinfold/memory.events", "/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")

# What is left over pays for gVisor itself, and for what a command takes between two looks.
_USABLE_SHARE, _GVISOR_BYTES = 0.8, 24 << 20
_FREEING_SECONDS, _AGENTS_GRACE_SECONDS = 0.3, 3  # a victim's memory comes back a moment after its death

_counter = next((path for path in COUNTERS if os.access(path, os.R_OK)), None)
_outlived = 0
_shed_at = -float("inf")
_shed_agent: children.Child | None = None
_exposed: set[tuple[int, float]] = set()


def kills() -> int:
    if _counter is None:
        return 0
    try:
        with open(_counter, "rb", buffering=0) as file:
            return int((file.read(4096).partition(b"oom_kill ")[2] or b"0").split()[0])
    except OSError:  # its controller has been switched off
        return 0


def note_alive(agent: children.Child) -> None:
    global _outlived
    count = kills()
    if count != _outlived and agent.exit_code is None and not listing.is_doomed(agent.pid):
        _outlived = count


def took(agent: children.Child) -> bool:
    return agent is _shed_agent or (agent.exit_code == -9 and not agent.killed_by_us and kills() > _outlived)


def shed(table: listing.Table, agent: children.Child | None) -> None:
    """Makes the kernel's choice under gVisor, where the host's kernel could only kill the whole sandbox."""
    global _shed_agent, _shed_at
    with open("/proc/meminfo", "rb", buffering=0) as file:
        sizes = {name: int(size) * 1024 for name, size, *_ in map(bytes.split, file.read(4096).splitlines())}
    rested = time.monotonic() - _shed_at
    if sizes[b"AnonPages:"] < sizes[b"MemTotal:"] * _USABLE_SHARE - _GVISOR_BYTES or rested < _FREEING_SECONDS:
        return
    spared = {1, agent and agent.pid}
    commands = [each for each in table.values() if each.pid not in spared and each.lineage() != children.GUEST_LINEAGE]
    if commands:
        largest = max(commands, key=lambda process: process.rss_bytes)
        listing.signal_all(lambda now: {largest.pid} & now.keys(), signal.SIGKILL)
        _shed_at = time.monotonic()
    elif agent and agent.exit_code is None and rested > _AGENTS_GRACE_SECONDS:
        _shed_agent = agent
        agent.kill()


def expose_commands(table: listing.Table, agent: children.Child) -> None:
    """They inherit the agent's score. With that, it would be the victim in place of many small commands."""
    global _exposed
    commands = {(pid, process.started_at) for pid, process in table.items() if pid not in (1, agent.pid)}
    for pid, _ in commands - _exposed:
        try:
            with open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as file:
                file.write(b"1000")
        except OSError:  # it has ended
            continue
    _exposed = commands
