"""Calls that are under way when their session ends."""

import pytest

from support.rpc import eventually

SLOW_TO_SAVE = "head -c 20M /dev/urandom > big"


def replies(wire, count):
    return sorted((wire.receive() for _ in range(count)), key=lambda reply: reply["id"])


def test_a_diff_and_a_fork_outlast_a_stop(rpc):
    session = rpc.create()
    session.sh(SLOW_TO_SAVE)
    with rpc.connect() as wire:
        wire.send("workspace.diff", sessionId=session.id, length=0)
        wire.send("sessions.create", kind="none", fromSessionId=session.id)
        session.call("sessions.stop")
        diff, fork = replies(wire, 2)
    assert [file["path"] for file in diff["result"]["files"]] == ["big"]
    assert rpc.call("fs.read", sessionId=fork["result"]["sessionId"], path="big", length=0)["size"] == 20 << 20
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
