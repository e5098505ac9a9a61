import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from pinfold.daemon.store.database import MIGRATIONS
from support.grammar import check_grammar
from support.rpc import of_type, refused


def test_a_session_from_start_to_deletion(each_rpc, daemon):
    tags = {"companyId": "acme", "agentId": "dev-1", "issueId": None}
    session = each_rpc.create("mock", labels={"a": "b"}, **tags)
    assert session.answer.items() >= {"state": "starting", "backend": each_rpc.backend, "endedAt": None, **tags}.items()
    assert "Fix it" in session.turn("Fix it")["response"]
    assert session.call("sessions.get")["state"] == "idle"
    stopped = session.call("sessions.stop")
    assert session.call("sessions.stop") == stopped
    events = session.events()
    check_grammar(events)
    assert events[0].items() >= {"kind": "mock", "backend": each_rpc.backend, **tags}.items()
    assert (stopped["state"], stopped["endReason"], stopped["lastSeq"]) == ("ended", "stopped", len(events))
    assert stopped["usage"] == {"inputTokens": 0, "cachedInputTokens": 0, "outputTokens": 0, "costUsd": 0}
    assert datetime.fromisoformat(stopped["endedAt"]).utcoffset() == timedelta(0)
    with refused("session_ended", "stopped"):
        session.post()
    with refused("session_ended"):
        session.run("true")
    session.call("fs.list")
    assert session.call("sessions.delete") == {}
    with refused("session_not_found"):
        session.call("events.list")
    assert not list(daemon.state.glob(f"*/{session.id}*"))
    with closing(sqlite3.connect(daemon.state / "pinfold.db")) as database:
        assert not any(session.id in line for line in database.iterdump())
        assert database.execute("SELECT count(*) FROM events WHERE session_id = ?", [session.id]).fetchone() == (0,)
        assert database.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS),)


def test_a_session_can_be_stopped_while_it_starts(each_rpc):
    session = each_rpc.create("mock", prompt="go", sandbox={"setup": "sleep 1000"})
    assert session.call("sessions.stop")["endReason"] == "stopped"
    check_grammar(session.events())
    assert session.wait_for("turn.completed")["finishReason"] == "stopped"
    assert session.call("workspace.diff")["files"] == []


def test_spans_nest(rpc):
    events = rpc.mock([{"run": "true"}], prompt="go").events()
    [turn], [start], [end] = (of_type(events, name) for name in ("turn.started", "tool.start", "tool.end"))
    assert len({event["traceId"] for event in events}) == 1
    assert (events[0]["parentSpanId"], events[0]["turnId"]) == (None, None)
    assert turn["parentSpanId"] == events[0]["spanId"]
    assert start["parentSpanId"] == turn["spanId"] != start["spanId"] == end["spanId"]


def test_listing_filters_and_pages(rpc):
    made = [rpc.create(companyId="o'list", labels={'k."ey': str(n % 2)}).id for n in range(3)]
    rpc.call("sessions.stop", sessionId=made[0])

    def found(**filters):
        return [s["sessionId"] for s in rpc.call("sessions.list", companyId="o'list", **filters)["sessions"]]

    assert found() == made
    assert found(state="ended") == made[:1]
    assert found(labels={'k."ey': "0"}) == made[::2]
    assert found(kind="mock") == found(agentId="x") == []
    cursor = rpc.call("sessions.list", companyId="o'list", limit=2)["nextCursor"]
    rest = rpc.call("sessions.list", companyId="o'list", limit=2, cursor=cursor)
    assert ([s["sessionId"] for s in rest["sessions"]], rest["nextCursor"]) == (made[2:], None)


def test_idempotency_keys_hold_under_a_race(rpc):
    with ThreadPoolExecutor(6) as pool:
        sessions = list(pool.map(lambda _: rpc.create("mock", idempotencyKey="once"), range(6)))
        turns = set(pool.map(lambda _: sessions[0].post(idempotencyKey="m"), range(6)))
    assert len({session.id for session in sessions}) == len(turns) == 1
    sessions[0].call("sessions.stop")
    assert {sessions[0].post(idempotencyKey="m")} == turns
    assert len(of_type(sessions[0].events(), "turn.started")) == 1


def test_many_sessions_at_once_keep_to_themselves(rpc):
    sessions = [rpc.mock([{"run": f"echo {n} > f"}, {"chunks": 50}], prompt="go") for n in range(12)]
    for n, session in enumerate(sessions):
        check_grammar(session.events())
        assert session.call("workspace.diff")["content"].endswith(f"+{n}\n")


def test_subscriptions_replay_from_a_cursor(rpc):
    session = rpc.mock([{"chunks": 3000}], prompt="go")
    events = session.events()
    assert [event["delta"] for event in of_type(events, "message.chunk")] == [f"{n} " for n in range(3000)]
    assert session.stored() == events
    assert list(session.stream(after=2990)) == events[2990:]
    assert list(session.stream(after=10**9)) == []
    assert session.call("events.list", after=1, limit=2) == {"events": events[1:3], "more": True}


def test_a_subscription_to_all_sessions_is_live_until_unsubscribed(rpc):
    rpc.create().call("sessions.stop")
    with rpc.connect() as wire:
        subscription = wire.call("events.subscribe", types=["agent.session.started"])
        made = [rpc.create().id, rpc.create().id]
        assert [wire.receive()["params"]["event"]["sessionId"] for _ in made] == made
        assert wire.call("events.unsubscribe", **subscription) == {}
        rpc.create().wait_for("session.progress")
        with refused("not_found"):
            wire.call("events.unsubscribe", **subscription)


def test_a_subscriber_that_never_reads_holds_nobody_up_and_misses_nothing(rpc):
    session = rpc.mock([{"chunks": 8000}])
    with rpc.connect() as stalled:
        stalled.call("events.subscribe", sessionId=session.id)
        assert session.turn()["finishReason"] == "completed"
        last = session.call("sessions.stop")["lastSeq"]
        assert [stalled.receive()["params"]["event"]["seq"] for _ in range(last)] == list(range(1, last + 1))


def test_an_event_is_on_disk_before_anyone_hears_of_it(rpc, daemon):
    session = rpc.mock([{"chunks": 100, "perSecond": 1000}], prompt="go")
    with closing(sqlite3.connect(daemon.state / "pinfold.db")) as database:
        for event in session.stream():
            query = "SELECT type FROM events WHERE session_id = ? AND seq = ?"
            assert database.execute(query, [session.id, event["seq"]]).fetchall() == [(event["type"],)]


@pytest.mark.parametrize(
    ("params", "error_type", "phrase"),
    [
        ({"kind": "claud"}, "invalid_params", "'claude-code'"),
        ({"cwd": "/no/such/folder"}, "not_found", "/no/such/folder"),
        ({"cwd": "relative"}, "invalid_params", "absolute"),
        ({"kind": "claude-code"}, "provider_unavailable", "ANTHROPIC_API_KEY"),
        ({"kind": "codex"}, "provider_unavailable", "OPENAI_API_KEY"),
        ({"sandbox": {"backend": "docker", "image": "absent:1"}}, "sandbox_unavailable", "pinfold image build"),
        ({"sandbox": {"backend": "auto", "image": "absent:1"}}, "sandbox_unavailable", "absent:1"),
        ({"sandbox": {"image": "any"}}, "unsupported", "docker backend"),
        ({"sandbox": {"env": {"A=B": "c"}}}, "invalid_params", "environment variable"),
        ({"kind": "mock", "prompt": " \n"}, "invalid_params", "empty"),
        ({"prompt": "hello"}, "unsupported", "no agent"),
        ({"kind": "mock", "options": {"trustWorkspace": True}}, "invalid_params", "trustWorkspace"),
        ({"options": {"mcpServers": {"x" * 2000: {"args": [1] * 1000}}}}, "invalid_params", "48 characters"),
        ({"kind": "mock", "clientTools": [{"name": "add"}]}, "unsupported", "clientTools"),
        ({"sandbox": {"backend": "kubernetes"}}, "sandbox_unavailable", "[kubernetes]"),
    ],
)
def test_a_bad_request_is_refused_at_once_and_leaves_nothing(rpc, params, error_type, phrase):
    with refused(error_type, phrase):
        rpc.create(issueId="refused", **params)
    assert rpc.call("sessions.list", issueId="refused")["sessions"] == []


def test_auto_takes_docker_where_it_can_and_says_which(rpc, make_daemon, tmp_path):
    auto = {"backend": "auto"}
    assert rpc.create(sandbox=auto).answer["backend"] == "docker"
    no_engine = make_daemon(env={"DOCKER_HOST": f"unix://{tmp_path}/none"}).start().rpc()
    no_image = make_daemon({"sandbox": {"image": "absent:1"}}).start().rpc()
    for other, why in ((no_engine, "no Docker engine answers"), (no_image, "no image")):
        session = other.create(sandbox=auto)
        assert session.answer["backend"] == "bubblewrap"
        assert why in session.wait_for("session.progress", stage="ready")["message"]
        with refused("sandbox_unavailable", why):
            other.create(sandbox={"backend": "docker"})


def test_with_no_working_backend_there_is_no_session(make_daemon, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    env = {"DOCKER_HOST": f"unix://{tmp_path}/none", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with refused("sandbox_unavailable", "user namespaces", "AppArmor", "no Docker engine"):
        make_daemon(env=env).start().rpc().create(sandbox={"backend": "auto"})
