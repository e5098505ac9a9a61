import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest

from pinfold.daemon.ops.disk_use import measure_folder
from support.rpc import eventually

MIB = 1024 * 1024


def test_status_counts_sessions_spend_and_pools(make_daemon, model, command):
    daemon = make_daemon({"max_sessions": 1}).start()
    rpc = daemon.rpc()
    model.add("One.", "Two.")
    pool = {"pool": {"name": "night\n\x1b[2J", "usd": 5}}
    paid = rpc.agent("claude-code", model, model="claude-sonnet-4-6", budget=pool)
    first, second = paid.turn()["usage"], paid.turn()["usage"]
    rpc.create().call("sessions.stop")
    rpc.create()

    status = json.loads(command("status", "--json", env=daemon.env).stdout)
    assert status["sessions"] == {"queued": 1, "starting": 0, "idle": 1, "running": 0, "ended": 1}
    both = {name: first[name] + second[name] for name in ("costUsd", "inputTokens", "outputTokens")}
    assert both["costUsd"] > 0
    assert status["spend"] == status["spendLastDay"] == pytest.approx({**both, "unpricedSessions": 0})
    assert status["pools"] == [{**pool["pool"], "spentUsd": pytest.approx(both["costUsd"])}]
    assert (status["pid"], status["storeHealthy"]) == (daemon.process.pid, True)
    assert status["disk"]["databaseBytes"] > 0 and status["uptimeMs"] > 0
    text = command("status", env=daemon.env).stdout
    assert "1 queued, 0 starting, 1 idle" in text and f"${both['costUsd']:.4f}" in text
    assert r"night\n\x1b[2J" in text

    daemon.kill(signal.SIGTERM)
    with closing(sqlite3.connect(daemon.state / "pinfold.db")) as database, database:
        database.execute("UPDATE sessions SET session = json_set(session, '$.created_at', '2020-01-01T00:00:00Z')")
        database.execute(
            """UPDATE events
               SET body = CAST(json_set(CAST(body AS TEXT), '$.timestamp', '2020-01-01T00:00:01Z') AS BLOB)
               WHERE number = (SELECT min(number) FROM events WHERE type = 'agent.llm.end')"""
        )
    status = daemon.start().rpc().call("daemon.status")
    assert status["spend"]["costUsd"] == pytest.approx(both["costUsd"])
    assert status["spendLastDay"]["costUsd"] == pytest.approx(second["costUsd"])


def test_disk_use_follows_no_link_and_opens_no_file(make_daemon, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/large").write_bytes(os.urandom(20 * MIB))
    rpc = make_daemon().start().rpc()
    session = rpc.create()
    session.sh("true")
    before = rpc.call("daemon.status")["disk"]["sessionsBytes"]
    session.sh(
        f"ln -s {tmp_path}/outside out; ln -s {tmp_path}/outside/large file; ln -s . loop; mkfifo pipe; "
        "head -c 3M /dev/urandom > real; ln real twin; truncate -s 100M sparse"
    )
    disk = rpc.call("daemon.status")["disk"]
    assert 3 * MIB <= disk["sessionsBytes"] - before < 4 * MIB and disk["complete"]


def test_a_folder_too_deep_or_too_slow_to_count_is_said_to_be(tmp_path):
    tmp_path.joinpath(*["d"] * 250).mkdir(parents=True)
    assert not measure_folder(tmp_path)[1]
    assert measure_folder(tmp_path.joinpath(*["d"] * 100))[1]
    assert measure_folder(tmp_path, deadline=0) == (0, False)


def test_status_tells_of_a_database_that_cannot_be_written(make_daemon, command):
    daemon = make_daemon().start()
    session = daemon.rpc().mock()
    with closing(sqlite3.connect(daemon.state / "pinfold.db", timeout=60)) as rival, daemon.rpc().connect() as wire:
        rival.execute("BEGIN IMMEDIATE")
        wire.send("sessions.postMessage", sessionId=session.id, text="go")
        wire.receive()
        assert "holds a lock" in command("status", env=daemon.env, exit=5).stdout
    eventually(lambda: daemon.rpc().call("daemon.status")["storeHealthy"])


def test_status_and_stop_start_no_daemon(command, tmp_path):
    assert json.loads(command("status", "--json", exit=5).stdout)["errorType"] == "daemon_unavailable"
    assert "No daemon" in command("daemon", "stop").stderr
    assert "No daemon" in command("daemon", "stop", "--all").stderr
    assert not (tmp_path / "home").exists()
