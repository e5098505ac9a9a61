import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest

from support import forking
from support.repos import make_repo
from support.rpc import eventually, refused


def ended(rpc, step):
    session = rpc.mock([step], prompt="go")
    session.events()
    return session


def stored(rpc):
    return [session["sessionId"] for session in rpc.call("sessions.list")["sessions"]]


def gc(daemon, *args):
    (done := forking.run([*forking.PINFOLD, "gc", "--json", *args], daemon.env)).check_returncode()
    return json.loads(done.stdout)


def test_gc_deletes_the_oldest_until_the_rest_fit_and_never_a_live_one(make_daemon):
    daemon = make_daemon({"retention": {"max_size_mb": "5m", "max_age": False}}).start()
    rpc = daemon.rpc()
    live = rpc.create()
    live.sh("head -c 9M /dev/urandom > f")
    first, second, third = (ended(rpc, {"run": "head -c 1M /dev/urandom > f"}).id for _ in range(3))  # kept twice
    preview = gc(daemon, "--dry-run")
    assert preview["deleted"] == [first] and preview["freedBytes"] > 2 * 1024 * 1024
    assert len(stored(rpc)) == 4
    assert gc(daemon)["deleted"] == [first]
    assert gc(daemon, "--older-than", "1h")["deleted"] == []
    assert gc(daemon, "--older-than", "0")["deleted"] == [second, third]
    assert stored(rpc) == [path.name for path in daemon.state.glob("sessions/*")] == [live.id]


def test_caches_and_then_starting_files_go_before_any_patch(make_daemon, tmp_path):
    daemon = make_daemon({"retention": {"max_size_mb": 7}}).start()
    rpc, sessions = daemon.rpc(), []
    for name in "abc":
        source = make_repo(tmp_path / name, {"big": os.urandom(1 << 20), "file": "old\n"})  # 2 MB with its history
        sessions.append(rpc.mock([{"run": "echo first >file"}], [{"run": "git checkout file; rm big"}], cwd=source))
        first_turn = sessions[-1].turn()["turnId"]
        if name == "a":
            turn_of_a = first_turn
            sessions[-1].turn()
        sessions[-1].call("sessions.stop")
    live = rpc.create(cwd=source)
    live.sh("true")
    assert (done := gc(daemon))["freedBytes"] > 3 << 20 and done["deleted"] == done["thinned"] == []
    assert live.sh("cat file") == "old\n"
    assert sessions[0].read("file") == "old\n"  # its layers are made again

    daemon.config_file.write_text(json.dumps({"retention": {"max_size_mb": 5}}))
    eventually(lambda: rpc.call("daemon.config")["settings"]["retention"]["max_size_mb"] == 5)
    assert ((done := gc(daemon))["deleted"], done["thinned"]) == ([], [sessions[0].id])
    assert "-old\n+first\n" in sessions[0].call("workspace.diff", turnId=turn_of_a)["content"]
    assert [file["path"] for file in sessions[0].call("workspace.diff")["files"]] == ["big"]
    for attempt in (lambda: sessions[0].read("file"), lambda: rpc.create(fromSessionId=sessions[0].id)):
        with refused("conflict", "only its patch is left"):
            attempt()


def test_gc_gives_the_databases_space_back(make_daemon):
    daemon = make_daemon().start()
    ended(daemon.rpc(), {"chunks": 10_000})
    daemon.kill(signal.SIGTERM)
    before = (daemon.state / "pinfold.db").stat().st_size
    gc(daemon.start(), "--older-than", "0")
    assert (daemon.state / "pinfold.db").stat().st_size < before / 10


@pytest.mark.long
def test_the_daemon_deletes_by_age_unasked(make_daemon):
    daemon = make_daemon().start()
    old, recent = (ended(daemon.rpc(), {"say": "hi"}).id for _ in range(2))
    daemon.kill(signal.SIGTERM)
    with closing(sqlite3.connect(daemon.state / "pinfold.db")) as database, database:
        backdate = "UPDATE sessions SET session = json_set(session, '$.ended_at', '2020-01-01T00:00:00Z') WHERE id = ?"
        database.execute(backdate, [old])
    daemon.start()
    assert eventually(lambda: stored(daemon.rpc()) == [recent])
