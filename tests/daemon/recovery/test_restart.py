import signal
import sqlite3
import threading
from contextlib import closing

import docker
import pytest

from pinfold.testing import Reply
from support.daemon import docker_image
from support.grammar import check_grammar
from support.guests import guest, guests
from support.rpc import eventually, of_type, refused
from support.soak import leaks, soak

WAIT = "until [ -e go ]; do sleep 0.02; done"


def restart(daemon, how=signal.SIGKILL):
    daemon.kill(how)
    daemon.start()


def change_database(daemon, sql, *values):
    with closing(sqlite3.connect(daemon.state / "pinfold.db")) as database, database:
        database.execute(sql, values)


@pytest.mark.long
def test_a_short_soak(make_daemon):
    assert soak(make_daemon(), sessions=4, kills=6, seed=7, longest_life=3)["sessions"] >= 4


def test_a_real_agent_carries_on_through_a_crash_that_cuts_its_model_call(make_daemon, model, real_kind):
    daemon = make_daemon().start()
    model.add(
        Reply(shell="echo once >> log"), Reply("This is cut", hold=threading.Event()), "First done.", "Second done."
    )
    session = daemon.rpc().agent(real_kind, model, prompt="first", keepAlive=True)
    second = session.post("second")
    session.wait_for("message.chunk")
    restart(daemon)

    # The key came with the request, so it is gone.
    session.wait_for("error", errorType="key_needed")
    assert len(model.requests) == 2
    session.call("sessions.setModelApi", modelApi={"apiKey": model.model_api(real_kind)["api_key"]})
    session.wait_for("turn.completed", turnId=second)
    assert session.read("log") == "once\n"
    session.call("sessions.stop")
    events = session.events()
    check_grammar(events)
    assert [turn["response"] for turn in of_type(events, "turn.completed")] == ["First done.", "Second done."]
    calls = of_type(events, "llm.end")
    assert [call["estimated"] for call in calls] == [False, True, False, False]
    assert events[-1]["usage"]["inputTokens"] == sum(call["usage"]["inputTokens"] for call in calls) > 300


# A daemon that never gets to commit the start of its second model call.
STUCK_AT_SECOND_CALL = """
import anyio
from pinfold.daemon.store.batch import Batch

commit, calls = Batch.commit, []

async def commit_until_then(batch, connection):
    calls.extend(event for event in batch.events if event[2] == "agent.llm.start")
    if len(calls) > 1:
        await anyio.sleep_forever()
    await commit(batch, connection)

Batch.commit = commit_until_then
"""


def test_a_model_call_that_was_sent_just_before_a_crash_is_charged_once(make_daemon, model):
    daemon = make_daemon()
    model.add("First done.", Reply("This is cut", hold=threading.Event()))
    session = daemon.start(STUCK_AT_SECOND_CALL).rpc().agent("claude-code", model, prompt="first", keepAlive=True)
    session.wait_for("turn.completed")
    session.post("second")
    eventually(lambda: len(model.requests) == 2)
    for _ in range(2):
        restart(daemon)
        eventually(lambda: len(of_type(session.stored(), "llm.end")) > 1)
        with (daemon.state / "sessions" / session.id / "calls").open("ab") as notes:
            notes.write(b'\0\0{"model": "to')  # as a power cut may leave it
    session.call("sessions.stop")
    events = session.events()
    check_grammar(events)
    calls = of_type(events, "llm.end")
    assert [call["estimated"] for call in calls] == [False, True] and calls[1]["usage"]["inputTokens"] > 0
    assert events[-1]["usage"]["inputTokens"] == sum(call["usage"]["inputTokens"] for call in calls)


def test_a_key_of_the_daemons_own_and_what_was_spent_survive(make_daemon, model):
    daemon = make_daemon({"model_apis": {"anthropic": model.model_api("claude-code")}}).start()
    rpc = daemon.rpc()
    model.add(Reply("Fine.", input_tokens=100_000, output_tokens=0, times=None))  # $0.30 a call
    pooled = {"model": "claude-sonnet-4-6", "budget": {"pool": {"name": "team", "usd": 0.5}}}
    session = rpc.create("claude-code", **pooled)
    capped = rpc.create("claude-code", budget={"tokens": 1000})
    assert session.turn()["finishReason"] == capped.turn()["finishReason"] == "completed"
    restart(daemon)
    assert capped.turn()["finishReason"] == "budget"
    assert session.turn()["finishReason"] == "completed"
    restart(daemon)
    assert rpc.create("claude-code", prompt="more", **pooled).events()[-1]["reason"] == "budget"
    assert len(model.requests) == 3


def test_an_exiting_daemon_reports_the_connections_that_it_has_only_counted(make_daemon):
    daemon = make_daemon().start()
    session = daemon.rpc().create()
    session.run("for n in 1 2 3 4 5; do curl -s https://blocked.test; done")
    restart(daemon, signal.SIGTERM)
    assert [event["count"] for event in of_type(session.stored(), "network.blocked")] == [1, 4]


def test_a_wait_for_a_key_ends_with_the_budget(make_daemon, model):
    daemon = make_daemon().start()
    session = daemon.rpc().agent("claude-code", model, budget={"stallMs": 3000})
    session.sh("true")
    restart(daemon)
    assert session.turn()["finishReason"] == "stalled"
    assert model.requests == []


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_approvals_queues_and_idempotency_keys_survive(make_daemon, backend, how):
    daemon = make_daemon().start()
    rpc = daemon.rpc(backend)
    request = {"policy": {"default": "ask"}, "idempotencyKey": "k"}
    session = rpc.mock([{"run": "echo ran >> log"}], **request)
    turns = [session.post(text, idempotencyKey=text) for text in ("one", "two")]
    asked = session.wait_for("approval.requested")
    before = session.call("approvals.list")
    restart(daemon, how)

    assert session.call("approvals.list") == before
    assert rpc.mock(**request).id == session.id
    assert session.post("two", idempotencyKey="two") == turns[1]
    rpc.call("approvals.respond", approvalId=asked["approvalId"], allow=True)
    assert "two" in session.wait_for("turn.completed", turnId=turns[1])["response"]
    assert session.read("log") == "ran\n"


def test_an_agent_that_fills_the_spool_during_an_outage_waits_and_loses_nothing(make_daemon, backend):
    daemon = make_daemon().start()
    flood = [{"raw": f"{n} " + "x" * 1_000_000} for n in range(24)]
    session = daemon.rpc(backend).mock([{"run": WAIT}, *flood], prompt="go")
    eventually(lambda: session.processes("until"))
    daemon.kill()
    workspace = daemon.state / "sessions" / session.id / "box/workspace"
    (workspace / "go").touch()
    [agent] = guest(session).children()
    eventually(lambda: agent.io_counters().write_chars > 17_000_000)
    daemon.start()
    events = session.events()
    assert [event["raw"].split()[0] for event in of_type(events, "unrecognized")] == [str(n) for n in range(24)]
    assert events[-1]["reason"] == "completed"


def test_a_sandbox_that_went_with_the_daemon_is_lost_and_its_patch_kept(make_daemon, backend):
    daemon = make_daemon().start()
    session = daemon.rpc(backend).mock([{"run": "echo kept > f"}, {"run": WAIT}], prompt="go")
    session.post("queued")
    eventually(lambda: session.processes("until"))
    daemon.kill()
    guest(session).kill()
    daemon.start()
    events = session.events()
    check_grammar(events)
    assert [turn["finishReason"] for turn in of_type(events, "turn.completed")] == ["sandbox_lost"] * 2
    assert session.call("workspace.diff")["content"].endswith("+kept\n")


def test_what_is_half_done_is_finished_and_nothing_of_others_is_touched(make_daemon, each_rpc):
    daemon = make_daemon().start()
    rpc = daemon.rpc(each_rpc.backend)
    neighbour, forgotten, half_deleted = each_rpc.create(), rpc.create(), rpc.create()
    half_started = rpc.create(sandbox={"setup": f"echo begun >> log; {WAIT}"})
    for session in (neighbour, forgotten, half_deleted):
        session.sh("true")
    half_deleted.call("sessions.stop")
    log = daemon.state / "sessions" / half_started.id / "box/workspace/log"
    half_started.wait_for("session.progress", stage="setup")
    eventually(log.exists)
    first_guest = guests(half_started)
    daemon.kill()
    change_database(daemon, "DELETE FROM sessions WHERE id = ?", forgotten.id)
    change_database(daemon, "UPDATE sessions SET deleting = 1 WHERE id = ?", half_deleted.id)
    name = f"pinfold-stranger-{forgotten.id}"
    stranger = docker.from_env().containers.create(docker_image(), ["true"], name=name, network_mode="none")
    try:
        daemon.start()
        eventually(lambda: len(of_type(half_started.stored(), "session.progress")) == 2 and log.exists())
        (log.parent / "go").touch()
        assert half_started.read("log") == "begun\n"
        assert not set(first_guest) & set(guests(half_started))
        with refused("session_not_found"):
            half_deleted.call("sessions.get")
        half_started.call("sessions.delete")
        eventually(lambda: not leaks(daemon, {forgotten.id, half_deleted.id, half_started.id}))
        assert neighbour.sh("echo alive") == "alive\n"
    finally:
        stranger.remove()  # fails if it is gone
