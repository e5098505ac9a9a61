"""Fails unless the daemon stays flat over many sessions, and a long log's end reads as quickly as a short one's."""

import argparse
import json
import sqlite3
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
from harness import Wire, at_most, daemon, interleave

MIB = 1024 * 1024
STAGES = 10
AT_ONCE = 4
MOST_GROWTH_MIB = 4
TAIL = 100


def run_session(path: Path) -> str:
    wire = Wire(path)
    session_id = wire.create("mock", prompt="go", options={"script": [[{"run": "echo a > b"}, {"chunks": 20}]]})
    wire.call("events.subscribe", sessionId=session_id, types=["agent.session.ended"])
    ended, _ = (json.loads(wire.lines.readline())["params"] for _ in range(2))
    if ended["event"]["reason"] != "completed":
        raise RuntimeError(f"a session failed: {ended}")
    if not wire.call("workspace.diff", sessionId=session_id)["files"]:
        raise RuntimeError("a session left no patch")
    return session_id


def stays_flat(path: Path, sessions: int) -> bool:
    process = psutil.Process(Wire(path).call("daemon.info")["pid"])
    memory, descriptors = [], []
    print("| Sessions | Resident MiB | Descriptors | Threads |\n|---|---|---|---|")
    for stage in range(1, STAGES + 1):
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(run_session, [path] * (sessions // STAGES)))
        time.sleep(1)  # for the last ones to be tidied
        memory.append(process.memory_info().rss / MIB)
        descriptors.append(process.num_fds())
        print(f"| {stage * (sessions // STAGES)} | {memory[-1]:.1f} | {descriptors[-1]} | {process.num_threads()} |")
    # SQLite's page caches fill during the first stages.
    growth = statistics.median(memory[-3:]) - statistics.median(memory[2:5])
    print(f"\nMemory grew by {growth:.1f} MiB after warming up, at most {MOST_GROWTH_MIB}.")
    return growth <= MOST_GROWTH_MIB and descriptors[-1] <= descriptors[0]


def tail_reader(path: Path, length: int) -> Callable[[], None]:
    """Over a real session's log, lengthened with copies of its first event."""
    wire, session_id = Wire(path), run_session(path)
    with closing(sqlite3.connect(path.parent / "state" / "pinfold.db", timeout=60)) as database, database:
        database.execute(
            """WITH RECURSIVE added(n) AS (
                   SELECT max(seq) + 1 FROM events WHERE session_id = :id
                   UNION ALL SELECT n + 1 FROM added WHERE n < :length)
               INSERT INTO events (session_id, seq, type, body)
               SELECT session_id, n, type, CAST(json_set(CAST(body AS TEXT), '$.seq', n) AS BLOB)
               FROM added, events WHERE session_id = :id AND seq = 1""",
            {"id": session_id, "length": length},
        )
        update = "UPDATE sessions SET session = json_set(session, '$.last_seq', ?) WHERE id = ?"
        database.execute(update, (length, session_id))

    def read() -> None:
        page = wire.call("events.list", sessionId=session_id, after=length - TAIL)
        if (len(page["events"]), page["events"][-1]["seq"], page["more"]) != (TAIL, length, False):
            raise RuntimeError("that is not the end of the log")

    return read


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--events", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with daemon() as path:
        flat = stays_flat(path, arguments.sessions)
    with daemon() as long_path, daemon() as short_path:
        long, short = interleave(200, tail_reader(long_path, arguments.events), tail_reader(short_path, 2 * TAIL))
    row = at_most(f"The last {TAIL} of {arguments.events:,} events", long, 1.25, f"of {2 * TAIL}", short)
    print(f"{row.work}: {row.ours}; {row.beside}; {row.target}")
    print("Flat." if flat and row.holds else "NOT FLAT.")
    return 0 if flat and row.holds else 1


if __name__ == "__main__":
    sys.exit(main())
