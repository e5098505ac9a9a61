"""The daemon dies in the middle of a slow commit. Nothing that it did meanwhile may depend on that commit."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest

from pinfold.daemon.sessions.agent import _ACKNOWLEDGE_BYTES
from pinfold.testing import Reply
from support.grammar import check_grammar
from support.repos import write_files
from support.rpc import of_type

# Its files are then taken to go with its sandbox.
REMOTE = "from pinfold.sandbox.backends.bubblewrap.backend import Bubblewrap; Bubblewrap.remote = True\n"


def dies_storing(text):
    return f"""
import anyio, os, signal
from pinfold.daemon.store.batch import Batch

async def commit_or_die(batch, connection, commit=Batch.commit):
    if {text!r} in repr(batch):
        await anyio.sleep(1.5)  # in which all else goes on
        os.kill(os.getpid(), signal.SIGKILL)
    await commit(batch, connection)

Batch.commit = commit_or_die
"""


def events_after_the_crash(daemon, session, patch=""):
    assert daemon.process.wait(90) == -signal.SIGKILL
    daemon.start(patch)
    check_grammar(events := session.events())
    return events


def test_a_limit_found_at_the_end_of_a_turn_stands(make_daemon):
    daemon = make_daemon().start(dies_storing('"reason":"disk"'))
    session = daemon.rpc().mock([{"run": "fallocate -l 15M /tmp/big"}], prompt="go", sandbox={"diskMb": 10})
    assert events_after_the_crash(daemon, session)[-1]["reason"] == "disk"


def test_a_remote_turn_whose_files_were_saved_is_completed(make_daemon):
    daemon = make_daemon().start(REMOTE + dies_storing("agent.turn.completed"))
    session = daemon.rpc().mock([{"write": "f"}], prompt="go")
    events = events_after_the_crash(daemon, session, REMOTE)
    assert (events[-1]["reason"], of_type(events, "turn.completed")[0]["filesChanged"]) == ("completed", ["f"])


def test_a_starting_file_that_was_left_out_is_still_reported(make_daemon, tmp_path):
    os.mkfifo(write_files(tmp_path / "project", {"a": ""}) / "pipe")
    daemon = make_daemon().start(dies_storing("agent.turn.completed"))
    session = daemon.rpc().mock([{"say": "hello"}], prompt="go", cwd=tmp_path / "project")
    [warning] = of_type(events_after_the_crash(daemon, session), "error")
    assert warning["errorType"] == "file_skipped" and "'pipe'" in warning["message"]


@pytest.fixture
def keyed_daemon(make_daemon, model):
    return make_daemon({"model_apis": {"anthropic": model.model_api("claude-code")}})


def test_a_spent_budget_is_not_taken_for_a_rate_limit(keyed_daemon, model):
    model.add(Reply(shell="true"), "Done.")
    rpc = keyed_daemon.start(dies_storing('"reason":"budget"')).rpc()
    session = rpc.create("claude-code", prompt="go", budget={"tokens": 10})
    assert events_after_the_crash(keyed_daemon, session)[-1]["reason"] == "budget"
    assert len(model.requests) == 1


def test_a_reply_that_has_come_is_charged_in_full(keyed_daemon, model):
    model.add(Reply("Done.", input_tokens=123, output_tokens=4567, times=None))
    session = keyed_daemon.start(dies_storing("agent.llm.end")).rpc().create("claude-code", prompt="go")
    events = events_after_the_crash(keyed_daemon, session)
    calls = of_type(events, "llm.end")
    assert (calls[0]["estimated"], calls[0]["usage"]["inputTokens"]) == (False, 123)
    assert events[-1]["usage"]["outputTokens"] == 4567 * len(model.requests)


def test_nobody_hears_that_an_approval_was_answered_if_it_will_be_open_again(make_daemon):
    daemon = make_daemon().start(dies_storing("agent.approval.resolved"))
    session = daemon.rpc().mock([{"run": "true"}], prompt="go", policy={"default": "ask"})
    approval_id = session.wait_for("approval.requested")["approvalId"]
    with daemon.rpc().connect() as wire:
        for _ in range(2):
            wire.send("approvals.respond", approvalId=approval_id, allow=False)
        assert wire.receive() is None
    daemon.process.wait(90)
    assert [each["approvalId"] for each in daemon.start().rpc().call("approvals.list")["approvals"]] == [approval_id]


def test_nobody_hears_that_a_session_has_ended_if_it_will_live_on(make_daemon):
    daemon = make_daemon().start(dies_storing('"reason":"stopped"'))
    session = daemon.rpc().mock()
    session.sh("true")
    with daemon.rpc().connect() as wire:
        wire.send("sessions.stop", sessionId=session.id)
        wire.send("sessions.postMessage", sessionId=session.id, text="late")
        wire.send("processes.run", sessionId=session.id, command="true")
        assert wire.receive() is None
    daemon.process.wait(90)
    daemon.start()
    assert session.sh("echo alive") == "alive\n"


DIES_ONCE_THE_GUEST_FORGETS = """
import os, signal
from pinfold.sandbox.link.client import GuestClient

async def call_and_die(sandbox, name, *rest, call=GuestClient.call):
    answer = await call(sandbox, name, *rest)
    if name == "agent.acknowledge":
        os.kill(os.getpid(), signal.SIGKILL)
    return answer

GuestClient.call = call_and_die
"""


def test_output_that_gave_no_event_is_accounted_for_before_the_guest_forgets_it(make_daemon):
    daemon = make_daemon().start(DIES_ONCE_THE_GUEST_FORGETS)
    blank_lines = {"raw": (" " * 999 + "\n") * 1000}
    session = daemon.rpc().mock([blank_lines, {"say": "once"}], prompt="go")
    daemon.process.wait(90)
    with closing(sqlite3.connect(daemon.state / "pinfold.db")) as database:
        [(offset,)] = database.execute("SELECT json_extract(state, '$.agent.stdout_offset') FROM sessions")
    assert offset >= _ACKNOWLEDGE_BYTES
    events = events_after_the_crash(daemon, session)
    assert [event["text"] for event in of_type(events, "message.text")] == ["once"]
    assert (of_type(events, "unrecognized"), events[-1]["reason"]) == ([], "completed")
