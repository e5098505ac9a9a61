"""The short, untimed forms of `make endurance`."""

import signal
import sqlite3
from contextlib import closing

import psutil
import pytest

from pinfold.daemon.store.store import Store
from support.rpc import eventually

# Runs the daemon with a signal that makes it count its objects.
COUNTING = """
import gc, os, signal
def count(*_):
    gc.collect()
    kept = [each for each in gc.get_objects() if type(each).__name__ in ("LiveSession", "Connection", "Task", "Site")]
    with open(os.environ["HOME"] + "/counts", "a") as counts:
        print(len(kept), len(gc.get_objects()), file=counts)
signal.signal(signal.SIGUSR1, count)
"""
SESSIONS = 30


@pytest.mark.long
def test_sessions_leave_no_descriptor_thread_or_object(make_daemon):
    daemon = make_daemon()
    rpc, process = daemon.start(COUNTING).rpc(), psutil.Process(daemon.process.pid)
    counts = daemon.folder / "home" / "counts"

    def run_sessions(count):
        for number in range(count):
            session = rpc.mock([{"run": "echo a > b"}, {"say": "done"}], prompt="go")
            ended = session.events()[-1]
            assert ended["reason"] == "completed", ended["error"]
            if number % 2:
                session.call("sessions.delete")

    def measure():
        counts.write_text("")
        daemon.process.send_signal(signal.SIGUSR1)
        eventually(lambda: counts.read_text().endswith("\n"))
        owners, objects = map(int, counts.read_text().split())
        return {"owners": owners, "objects": objects, "files": process.num_fds(), "threads": process.num_threads()}

    run_sessions(6)
    before = measure()
    run_sessions(SESSIONS)
    slack = {"owners": 0, "objects": 5 * SESSIONS, "files": 0, "threads": 3}  # caches and the thread pool vary
    assert eventually(lambda: all(value <= before[name] + slack[name] for name, value in measure().items()))


async def test_reading_the_end_of_a_log_takes_no_more_steps_when_it_is_long(tmp_path):
    async def steps(length):
        path, taken = tmp_path / f"{length}.db", []
        async with Store.open(path) as store:
            with closing(sqlite3.connect(path)) as database, database:
                insert = "INSERT INTO events (session_id, seq, type, body) VALUES ('s', ?, 'chunk', x'7b7d')"
                database.executemany(insert, ((seq,) for seq in range(1, length + 1)))
            await store._reader.set_progress_handler(lambda: taken.append(1), 10)
            for session_id in ("s", None):
                rows = await store.events(session_id, length - 100, 1000)
                assert [row[0] for row in rows] == list(range(length - 99, length + 1))
            assert await store.last_event_number() == length
        return len(taken)

    assert 0 < await steps(50_000) <= 1.1 * await steps(200)
