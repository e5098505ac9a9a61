"""Every format that was ever released still opens. `formats/N` is a state folder as format N wrote it.

For a new format, add its folder by running this file with `PYTHONPATH=tests`; never change an old one.
"""

import json
import shutil
import signal
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from pinfold.daemon.store.database import MIGRATIONS
from support.daemon import Daemon
from support.grammar import check_grammar
from support.repos import write_files
from support.soak_jobs import hear_job

FORMATS = Path(__file__).with_name("formats")


def unpack(version, state):
    shutil.copytree(FORMATS / str(version) / "sessions", state / "sessions")
    with closing(sqlite3.connect(state / "pinfold.db")) as database:
        database.executescript((FORMATS / str(version) / "pinfold.sql").read_text())
    return json.loads((FORMATS / str(version) / "answers.json").read_text())


def holds(new, old):
    """A later daemon may add fields, and nothing else."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_stored_folder_opens_whole(make_daemon, version):
    daemon = make_daemon({"retention": {"max_age": False}})
    answers = unpack(version, daemon.state)
    rpc = daemon.start().rpc()
    for method, params, answer in answers:
        assert holds(now := rpc.call(method, **params), answer), (method, now)
    session_id = answers[0][1]["sessionId"]
    assert rpc.create("mock", idempotencyKey="key").id == session_id
    resumed = rpc.create("mock", resumeSessionId=session_id)
    assert resumed.turn("again")["response"] == "Mock turn 3: again"
    assert resumed.sh("cat start.txt new.txt") == "start\none\ntwo\n"
    resumed.call("sessions.stop")
    check_grammar(resumed.events())


def test_a_newer_format_is_refused_untouched(make_daemon):
    daemon = make_daemon()
    unpack(1, daemon.state)
    path = daemon.state / "pinfold.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    before = path.read_bytes()
    daemon.spawn()
    assert daemon.process.wait(60) != 0
    daemon.process = None
    assert "upgrade Pinfold" in daemon.log and "Traceback" not in daemon.log
    assert path.read_bytes() == before and any(daemon.state.glob("sessions/*/files/*"))


def record_job(rpc, project):
    task = {"prompt": "Fix it.", "cwd": str(project), "check": "grep one start.txt", "labels": {"a": "b"}}
    agent = {"agent": "mock", "options": {"script": [[{"run": "echo one >> start.txt"}]]}}
    job = {"jobId": rpc.call("jobs.create", **task, **agent, sandbox={"hostTools": False})["jobId"]}
    hear_job(rpc, job["jobId"], [])
    return [(name, job, rpc.call(name, **job)) for name in ("jobs.get", "jobs.events")]


def record(target):
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(folder).start()
        script = [{"run": "echo one >> start.txt"}, {"say": "é"}], [{"write": "new.txt", "content": "two\n"}]
        session = daemon.rpc().mock(
            *script,
            cwd=write_files(Path(folder, "project"), {"start.txt": "start\n"}),
            labels={"a": "b"},
            idempotencyKey="key",
            policy={"rules": [{"action": "deny", "match": "rm *"}]},
            budget={"timeoutMs": 60_000, "pool": {"name": "pool", "usd": 1}},
        )
        first, _ = session.turn(), session.turn()
        session.call("sessions.stop")
        calls = [("sessions.get", {}), ("events.list", {}), ("workspace.diff", {})]
        calls += [("workspace.diff", {"turnId": first["turnId"]}), ("fs.read", {"path": "new.txt"})]
        answers = [(name, {"sessionId": session.id, **more}, session.call(name, **more)) for name, more in calls]
        answers += record_job(daemon.rpc(), Path(folder, "project"))
        daemon.kill(signal.SIGTERM)
        skipped = shutil.ignore_patterns("home", "tmp", "passwd", "group", "hosts")
        shutil.copytree(daemon.state / "sessions", target / "sessions", ignore=skipped)
        with closing(sqlite3.connect(daemon.state / "pinfold.db")) as database:
            dump = "\n".join([*database.iterdump(), f"PRAGMA user_version = {len(MIGRATIONS)};\n"])
        (target / "pinfold.sql").write_text(dump)
        (target / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    record(FORMATS / str(len(MIGRATIONS)))
