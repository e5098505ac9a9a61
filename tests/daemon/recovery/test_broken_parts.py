"""The database, the disk or the engine fails: the error is clear, and what was stored is not harmed."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import docker
import pytest

from support.daemon_clock import Clock
from support.grammar import check_grammar
from support.guests import guests
from support.rpc import RpcError, eventually, of_type, refused

CHUNKS = 300
WAIT = "until [ -e go ]; do sleep 0.02; done"


def assert_whole(session):
    events = session.events()
    check_grammar(events)
    assert [chunk["delta"] for chunk in of_type(events, "message.chunk")] == [f"{n} " for n in range(CHUNKS)]
    assert events[-1]["reason"] == "completed"


def fail_to_start(daemon):
    daemon.spawn()
    assert daemon.process.wait(60) == 5
    assert "Traceback" not in daemon.log
    return daemon.log


@contextmanager
def database_locked(daemon):
    with closing(sqlite3.connect(daemon.state / "pinfold.db", timeout=60)) as intruder:
        intruder.execute("BEGIN EXCLUSIVE")
        yield


def test_a_locked_database_makes_sessions_wait_which_is_no_stall(make_daemon):
    clock = Clock(daemon := make_daemon())
    rpc = daemon.rpc()
    session = rpc.mock([{"run": WAIT}, {"chunks": CHUNKS, "perSecond": 100}], prompt="go", budget={"stallMs": 1000})
    session.wait_for("tool.start")
    with database_locked(daemon):
        session.call("fs.write", path="go", content="")
        eventually(lambda: "database is locked" in daemon.log)
        clock.advance(2)
        with refused("internal", "locked", "close the program"):
            rpc.create()
        assert session.stored()
    assert_whole(session)
    assert len(rpc.call("sessions.list")["sessions"]) == 1


def test_a_wait_for_the_database_that_is_over_does_not_count_towards_a_stall(make_daemon):
    clock = Clock(daemon := make_daemon())
    session = daemon.rpc().mock([{"run": WAIT}], prompt="go", budget={"stallMs": 3000})
    session.wait_for("tool.start")
    with database_locked(daemon), daemon.rpc().connect() as wire:
        clock.advance(2)
        wire.send("sessions.postMessage", sessionId=session.id, text="next")
        assert "locked" in wire.receive()["error"]["message"]
    eventually(lambda: "the database works again" in daemon.log)
    clock.advance(2)
    session.call("fs.write", path="go", content="")
    assert session.wait_for("turn.completed")["finishReason"] == "completed"


def test_the_changes_of_another_session_that_wait_for_the_database_cause_no_stall(make_daemon):
    clock = Clock(daemon := make_daemon())
    other = daemon.rpc().mock()
    other.turn()
    session = daemon.rpc().mock([{"run": WAIT}], prompt="go", budget={"stallMs": 3000})
    session.wait_for("tool.start")
    [agent] = session.processes("mock_agent")

    def print_as_the_agent(line):
        session.sh(f"echo '{line}' >/proc/{agent['pid']}/fd/1")
        session.sh("true")  # its answer comes after that line

    with database_locked(daemon):
        with refused("internal", "locked"):
            other.post()
        print_as_the_agent("")  # which gives no event
        clock.advance(2)
        print_as_the_agent('{"mock": "think", "text": "progress"}')
        clock.advance(2)
    session.call("fs.write", path="go", content="")
    assert session.wait_for("turn.completed")["finishReason"] == "completed"


def test_a_locked_database_holds_up_no_refusal(make_daemon):
    clock = Clock(daemon := make_daemon())
    session = daemon.rpc().create(budget={"timeoutMs": 1000})
    session.sh("true")
    with database_locked(daemon):
        clock.advance(2)
        with refused("session_ended", "timeout"):
            session.run("true")
    assert session.events()[-1]["reason"] == "timeout"


def test_no_work_is_done_in_a_sandbox_that_the_next_daemon_would_start_afresh(make_daemon):
    daemon = make_daemon().start()
    session = daemon.rpc().create(sandbox={"setup": WAIT})
    session.wait_for("session.progress", stage="setup")
    workspace = daemon.state / "sessions" / session.id / "box/workspace"
    with database_locked(daemon), daemon.rpc().connect() as wire:
        wire.send("fs.write", sessionId=session.id, path="written", content="")
        wire.send("processes.run", sessionId=session.id, command="touch ran")
        (workspace / "go").touch()
        eventually(lambda: "database is locked" in daemon.log)  # the end of its start cannot be stored
        daemon.kill()
        assert wire.receive() is None
    assert not {"written", "ran"} & set(os.listdir(workspace))


def test_an_edit_that_a_crash_keeps_out_of_the_database_counts_for_no_turn(make_daemon):
    daemon = make_daemon().start()
    session = daemon.rpc().mock([{"write": "one"}], [{"write": "two"}])
    session.turn()
    with database_locked(daemon):
        session.call("fs.write", path="mine", content="kept")
        daemon.kill()
    daemon.start()
    assert session.turn()["filesChanged"] == ["two"]
    assert session.read("mine") == "kept"


def test_a_damaged_database_is_left_alone_and_so_are_the_sandboxes(make_daemon):
    daemon = make_daemon().start()
    session = daemon.rpc().create()
    session.sh("echo kept > /tmp/f")
    daemon.kill(signal.SIGTERM)
    path = daemon.state / "pinfold.db"
    sound = path.read_bytes()
    for damaged in (b"rubbish!" * 1000, sound[:4096] + b"\xff" * (len(sound) - 4096), b""):
        path.write_bytes(damaged)
        (daemon.folder / "log").write_text("")
        said = fail_to_start(daemon)
        assert str(path) in said and "backup" in said
        assert path.read_bytes() == damaged
    path.write_bytes(sound)
    daemon.start()
    assert session.sh("cat /tmp/f") == "kept\n"


def test_a_full_state_disk(make_daemon, tmp_path):
    """The disk is a small tmpfs that only the daemon sees."""
    disk = tmp_path / "disk"
    disk.mkdir()
    own_mounts = ["unshare", "--mount"] if os.geteuid() == 0 else ["unshare", "--mount", "-c", "--keep-caps"]
    drop = "" if os.geteuid() == 0 else "setpriv --inh-caps=-all --ambient-caps=-all"
    wrapper = [*own_mounts, "sh", "-c", f'mount -t tmpfs -o size=24m none "$0" && exec {drop} "$@"', disk]
    daemon = make_daemon(env={"PINFOLD_STATE_DIR": f"{disk}/state", "PINFOLD_SOCKET": f"{tmp_path}/s"}, wrapper=wrapper)
    daemon.socket = tmp_path / "s"
    rpc = daemon.start().rpc()
    earlier = rpc.mock([{"run": "echo kept > f"}], prompt="go")
    stored, patch = earlier.events(), earlier.call("workspace.diff")
    session = rpc.mock([{"chunks": CHUNKS, "perSecond": 100}], prompt="go")
    session.wait_for("message.chunk")

    filler = f"/proc/{daemon.process.pid}/root{disk}/filler"
    assert subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=4k"], capture_output=True).returncode == 1

    def refusal():
        try:
            rpc.create().call("sessions.stop")
        except RpcError as error:
            return error

    error = eventually(refusal)
    assert error.type == "internal" and "space" in str(error)
    assert (earlier.events(), earlier.call("workspace.diff")) == (stored, patch)
    os.remove(filler)
    assert_whole(session)
    assert rpc.create().sh("echo works") == "works\n"


@pytest.mark.restarts_engine
def test_a_restart_of_the_docker_engine(make_daemon):
    engine = Path(os.environ["DOCKER_HOST"].removeprefix("unix://")).parent
    assert engine.name.startswith("pinfold-docker."), "only an engine that scripts/with-docker started may be restarted"
    daemon = make_daemon().start()
    bystander = daemon.rpc("bubblewrap").create()
    session = daemon.rpc("docker").mock([{"run": "echo kept > f"}, {"sleep": 1000}], prompt="go")
    session.wait_for("tool.end")
    (engine / "restart").touch()
    eventually(lambda: not (engine / "restart").exists())

    events = session.events()
    check_grammar(events)
    assert events[-1]["reason"] == "sandbox_lost" and "container" in events[-1]["error"]
    assert session.call("workspace.diff")["content"].endswith("+kept\n")
    assert bystander.sh("echo alive") == "alive\n"
    assert daemon.rpc("docker").create(fromSessionId=session.id).read("f") == "kept\n"
    daemon.close()
    assert docker.from_env().containers.list(all=True) == []


FAILS_TO_DESTROY = """
from pathlib import Path
from pinfold.sandbox.backends.bubblewrap.backend import Bubblewrap
async def destroy_if_allowed(self, name, destroy=Bubblewrap.destroy):
    if not Path.home().joinpath("allowed").exists():
        raise OSError("the kernel says no")
    await destroy(self, name)
Bubblewrap.destroy = destroy_if_allowed
"""


def test_a_session_ends_though_its_sandbox_will_not_which_is_reaped_later(make_daemon):
    daemon = make_daemon()
    rpc = daemon.start(FAILS_TO_DESTROY).rpc()
    session = rpc.create()
    session.sh("true")
    assert session.call("sessions.stop")["state"] == "ended"
    assert guests(session)
    (daemon.folder / "home/allowed").touch()
    rpc.call("daemon.gc")
    assert eventually(lambda: not guests(session))


def test_a_commands_answer_comes_after_the_events_that_it_caused(make_daemon):
    rpc = (daemon := make_daemon().start()).rpc()
    session = rpc.create()
    session.sh("true")
    with rpc.connect() as wire:
        with database_locked(daemon):
            wire.send("processes.run", sessionId=session.id, command="curl -s http://blocked.invalid/; touch done")
            eventually(lambda: session.call("fs.list")["entries"])
        wire.receive()
        listed = wire.call("events.list", sessionId=session.id, types=["agent.network.blocked"])
    assert [event["host"] for event in listed["events"]] == ["blocked.invalid"]
