"""What sessions cost while they wait, and whether their number slows anything."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Row, Wire, at_most, daemon, daemon_process, expect, interleave, under

SESSIONS = 200
SETTLE_SECONDS, IDLE_SECONDS = 3, 10
NOISE = 1.1  # "no slower", as far as two daemons can be told apart


def start(wire: Wire, count: int) -> list[str]:
    started = []
    for _ in range(count):
        wire.run_true(session_id := wire.create())
        started.append(session_id)
    return started


def idle_sessions(socket: Path) -> Iterator[Row]:
    wire, process = Wire(socket), daemon_process(socket)
    session_ids = start(wire, SESSIONS)
    time.sleep(SETTLE_SECONDS)
    before = sum(process.cpu_times()[:2])
    time.sleep(IDLE_SECONDS)
    busy = (sum(process.cpu_times()[:2]) - before) / IDLE_SECONDS
    sandboxes = process.children(recursive=True)  # each guest, and the bwrap processes that wait for it
    expect(len({child.cmdline()[-1] for child in sandboxes}), SESSIONS)
    each = sum(child.memory_full_info().pss for child in sandboxes) / SESSIONS
    yield under(f"{SESSIONS} idle sessions: PSS of each", each / 1e6, 6, "MB")
    yield under("Their daemon's resident memory", process.memory_info().rss / 1e6, 100, "MB")
    yield under("Their daemon's CPU", 100 * busy, 1, "% of a core")
    with daemon() as other:
        alone = Wire(other)
        [only] = start(alone, 1)
        crowded, single = interleave(200, lambda: wire.run_true(session_ids[0]), lambda: alone.run_true(only), each=5)
    yield at_most("`processes.run` among them", crowded, NOISE, "with one session", single)


def more_sessions(socket: Path) -> Iterator[Row]:
    wire = Wire(socket)

    def start_and_keep(count: int) -> Callable[[], object]:
        started = start(wire, count)
        return lambda: [wire.call("sessions.delete", sessionId=session_id) for session_id in started]

    many, few = interleave(3, lambda: start_and_keep(100), lambda: start_and_keep(10))
    yield at_most("Starting 100 sessions", many, 12, "10", few)
