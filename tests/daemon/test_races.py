"""Calls that overlap on one session, or are under way when it ends."""

import json
import os
import shutil
import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from support.daemon import Daemon
from support.guests import guest
from support.rpc import PATIENCE, Session, eventually, of_type, refused

SLOW_TO_SAVE = "head -c 7M /dev/zero > big"


def replies(wire, count):
    return sorted((wire.receive() for _ in range(count)), key=lambda reply: reply["id"])


class Gate:
    """A daemon whose git waits while the gate is shut, which holds a patch half made."""

    def __init__(self, folder):
        self._shut, self._waiting = folder / "shut", folder / "waiting"
        wait = f"[ -e {self._shut} ] && ln -s $$ {self._waiting}; while [ -e {self._shut} ]; do sleep 0.01; done"
        script = f'case "$*" in *diff-tree*) {wait};; esac; exec {shutil.which("git")} "$@"'
        (folder / "git").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "git").chmod(0o755)
        self.daemon = Daemon(folder / "daemon", env={"PATH": f"{folder}:{os.environ['PATH']}"}).start()
        self.rpc = self.daemon.rpc()

    def hold_diff(self, wire, session):
        """Returns the git that waits."""
        self._waiting.unlink(missing_ok=True)
        self._shut.touch()
        wire.send("workspace.diff", sessionId=session.id, length=0)
        eventually(self._waiting.is_symlink)
        return psutil.Process(int(os.readlink(self._waiting)))

    def open(self):
        self._shut.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def gated_daemon(tmp_path_factory):
    gate = Gate(tmp_path_factory.mktemp("gate"))
    yield gate
    gate.daemon.close()


@pytest.fixture
def gate(gated_daemon):
    yield gated_daemon
    gated_daemon.open()


def changed(session):
    return [file["path"] for file in session.call("workspace.diff", length=0)["files"]]


def test_a_diff_and_a_fork_outlast_a_stop(rpc):
    session = rpc.create()
    session.sh(SLOW_TO_SAVE)
    with rpc.connect() as wire:
        wire.send("workspace.diff", sessionId=session.id, length=0)
        wire.send("sessions.create", kind="none", fromSessionId=session.id)
        session.call("sessions.stop")
        diff, fork = replies(wire, 2)
    assert [file["path"] for file in diff["result"]["files"]] == ["big"]
    assert rpc.call("fs.read", sessionId=fork["result"]["sessionId"], path="big", length=0)["size"] == 7 << 20
    rpc.call("sessions.delete", sessionId=fork["result"]["sessionId"])


@pytest.mark.parametrize("started", [False, True])
def test_a_read_that_loses_to_a_delete_says_that_the_session_is_gone(rpc, started):
    session = rpc.create()
    if started:
        session.sh(SLOW_TO_SAVE)
    with rpc.connect() as wire:
        wire.send("workspace.diff", sessionId=session.id, length=0)
        wire.send("fs.list", sessionId=session.id)
        wire.send("sessions.delete", sessionId=session.id)
        diff, listing, _ = replies(wire, 3)
    for reply in (diff, listing):
        assert "result" in reply or reply["error"]["data"]["type"] == "session_not_found"
    if started and "result" in diff:
        assert diff["result"]["files"]


def test_a_command_that_dies_with_its_session_answers_once_that_has_ended(rpc):
    session = rpc.create()
    with rpc.connect() as running, rpc.connect() as stopping:
        running.send("processes.run", sessionId=session.id, command=f"{SLOW_TO_SAVE}; exec sleep 1000")
        eventually(lambda: any(process["command"][:1] == ["sleep"] for process in session.processes()))
        stopping.send("sessions.stop", sessionId=session.id)
        assert running.receive()["result"]["exitCode"] == 137
        assert session.call("sessions.get")["state"] == "ended"


def test_a_session_that_ends_with_its_turn_is_never_idle(rpc):
    session = rpc.mock([{"say": "on it"}, {"sleep": 1000}], prompt="go")
    session.wait_for("message.text")
    answer = session.call("sessions.interrupt")
    assert (answer["state"], answer["endReason"]) == ("ended", "interrupted")
    session = rpc.mock(prompt="go")
    while (state := session.call("sessions.get")["state"]) != "ended":
        assert state != "idle"


@pytest.mark.parametrize("size", ["1", "9M"])
def test_a_delete_ends_the_calls_on_its_files_and_leaves_nothing(gate, size):
    session = gate.rpc.create()
    session.sh(f"head -c {size} /dev/zero > f")
    session.call("sessions.stop")
    with gate.rpc.connect() as wire:
        git = gate.hold_diff(wire, session)
        assert (git.ppid() == gate.daemon.process.pid) == (size == "1")  # a large patch is made outside the daemon
        wire.send("workspace.diff", sessionId=session.id)
        wire.send("sessions.create", kind="none", fromSessionId=session.id)
        session.call("fs.list")
        session.call("sessions.delete")
        assert not git.is_running()
        assert [reply["error"]["data"]["type"] for reply in replies(wire, 3)] == ["session_not_found"] * 3
    assert not list(gate.daemon.state.glob(f"*/{session.id}*"))


def test_a_resume_takes_no_files_of_a_turn_that_begins_meanwhile(gate):
    origin = gate.rpc.mock([{"run": "touch one"}], [{"run": "touch half; sleep 1000"}])
    origin.turn()
    with gate.rpc.connect() as diffing, gate.rpc.connect() as forking:
        gate.hold_diff(diffing, origin)
        forking.send("sessions.create", kind="mock", resumeSessionId=origin.id, sandbox={"backend": "bubblewrap"})
        origin.call("fs.list")
        origin.call("sessions.stats")
        origin.post()
        eventually(lambda: origin.processes("sleep"))
        gate.open()
        assert changed(Session(gate.rpc, forking.receive()["result"])) == ["one"]


def test_a_first_turn_cannot_be_resumed_though_edits_were_saved_before_it(rpc):
    origin = rpc.mock([{"run": "sleep 1000"}])
    origin.call("fs.write", path="mine", content="")
    origin.wait_for("tool.start", turnId=origin.post())
    with refused("conflict", "in its first turn"):
        rpc.mock(resumeSessionId=origin.id)


def test_a_write_under_way_is_in_the_last_patch_and_never_half_in_any(rpc):
    session = rpc.create()
    params = {"sessionId": session.id}
    write = ("fs.write", {**params, "path": "big", "content": "x" * (4 << 20)})
    with rpc.connect() as wire:

        def together(*calls):
            batch = [{"jsonrpc": "2.0", "id": 1, "method": name, "params": values} for name, values in calls]
            wire.socket.sendall(json.dumps(batch).encode() + b"\n")
            return [reply["result"] for reply in wire.receive()]

        _, diff = together(write, ("workspace.diff", {**params, "length": 0}))
        assert [file["path"] for file in diff["files"]] in ([], ["big"])
        session.call("fs.delete", path="big")
        together(write, ("sessions.stop", params))
    assert rpc.create(fromSessionId=session.id).sh("ls -A; wc -c < big") == f"big\n{4 << 20}\n"


def test_chunks_of_two_patches_of_one_size_can_be_told_apart(rpc):
    session = rpc.create()
    session.sh("echo old > f")
    first, rest = session.call("workspace.diff", length=5), session.call("workspace.diff", offset=5)
    session.sh("echo new > f")
    session.call("workspace.diff")
    other = session.call("workspace.diff", offset=5)
    assert other["size"] == first["size"]
    assert other["patchId"] != first["patchId"] == rest["patchId"]


def test_a_chunk_of_a_patch_can_come_without_the_list_of_files(rpc):
    session = rpc.create()
    session.sh("echo old > f")
    listed, bare = session.call("workspace.diff"), session.call("workspace.diff", withFiles=False)
    assert [file["path"] for file in listed["files"]] == ["f"]
    assert bare == {**listed, "files": []}


def test_a_clients_edits_never_count_for_the_next_turn(rpc):
    session = rpc.mock([{"write": "one"}], [{"write": "two"}])
    for name in ("one", "two"):
        session.call("fs.write", path=f"before-{name}", content="mine")
        assert session.turn()["filesChanged"] == [name]


def test_a_clients_edits_do_not_count_for_a_turn_that_the_next_daemon_begins(make_daemon):
    daemon = make_daemon().start()
    session = daemon.rpc().mock([{"write": "one"}])
    session.call("fs.write", path="before", content="mine")
    process = guest(session)
    process.suspend()  # so the edit cannot be saved yet
    try:
        turn_id = session.post()
        session.post()  # stores the state as it is while the saving waits
        daemon.kill()
    finally:
        process.resume()
    daemon.start()
    assert session.wait_for("turn.completed", turnId=turn_id)["filesChanged"] == ["one"]


def test_a_client_that_never_stops_editing_holds_no_turn_up(rpc):
    session = rpc.mock([{"write": "one"}])
    session.call("fs.write", path="mine", content="")
    session.post()
    deadline = time.monotonic() + PATIENCE
    with rpc.connect() as wire:
        while "one" not in [entry["name"] for entry in wire.call("fs.list", sessionId=session.id)["entries"]]:
            wire.call("fs.write", sessionId=session.id, path="mine", content="more", append=True)
            assert time.monotonic() < deadline, "the turn never began"


def test_a_sandbox_lost_as_a_turn_is_wound_up_keeps_the_turns_files(rpc, daemon):
    session = rpc.mock([{"write": "f"}, {"say": "{}"}], outputSchema={"type": "object"})
    session.sh("true")
    process = guest(session)

    def turn_has_reached(*phases):
        with closing(sqlite3.connect(daemon.state / "pinfold.db")) as database:
            [(state,)] = database.execute("SELECT state FROM sessions WHERE id = ?", [session.id])
        state = json.loads(state)
        return state["turn"]["phase"] in phases if state["turn"] else state["turns_begun"]

    session.post()
    eventually(lambda: turn_has_reached("checking", "closing"))  # The schema check takes a moment.
    process.suspend()
    try:
        eventually(lambda: turn_has_reached("closing"))
    finally:
        process.kill()
    events = session.events()
    assert events[-1]["reason"] == "sandbox_lost"
    assert of_type(events, "turn.completed")[0]["filesChanged"] == changed(session) == ["f"]


def test_only_the_workspace_is_kept_of_a_session_that_is_read_as_it_ends(rpc, daemon):
    session = rpc.create()
    session.sh("touch ~/junk /tmp/junk; echo kept > f")
    guest(session).kill()  # so its last changes are read through a second sandbox
    session.events()
    eventually(lambda: not list(daemon.state.glob(f"sessions/{session.id}/box/*/junk")))
    assert session.read("f") == "kept\n"


# A daemon that is told to exit while a thread stores a session's files, and closes its links before that is done.
TOLD_TO_EXIT = """
import os, signal, threading
from pinfold.sandbox.link.client import GuestClient
from pinfold.sandbox.workspace.snapshot_store import SnapshotStore

closed, commit, stay_connected = threading.Event(), SnapshotStore.commit, GuestClient.stay_connected

def commit_slowly(snapshots, state):
    if state.restored:  # so there is a link
        os.kill(os.getpid(), signal.SIGTERM)
        closed.wait()
    commit(snapshots, state)

async def note_closing(*arguments):
    try:
        await stay_connected(*arguments)
    finally:
        closed.set()

SnapshotStore.commit, GuestClient.stay_connected = commit_slowly, note_closing
"""


def test_the_links_that_an_exiting_daemon_closes_end_no_session(make_daemon):
    daemon = make_daemon()
    session = daemon.start(TOLD_TO_EXIT).rpc().create()
    assert daemon.process.wait(60) == 0
    daemon.start()
    assert session.sh("echo alive") == "alive\n"


def test_a_call_that_waits_for_a_start_hears_why_it_failed(rpc):
    session = rpc.create(sandbox={"setup": "echo no luck; exit 3"})
    for _ in ("while it ends", "afterwards"):
        with refused("session_ended", "exited with 3: no luck"):
            session.run("true")
        session.events()
