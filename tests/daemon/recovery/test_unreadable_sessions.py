"""One session that cannot be read costs the others nothing."""

import sqlite3
from contextlib import closing

import pytest

from support.guests import guests
from support.rpc import eventually, refused

STATE = "UPDATE sessions SET state = {} WHERE id = ?"
SESSION = "UPDATE sessions SET session = {} WHERE id = ?"
PLAN = "UPDATE plans SET plan = {} WHERE session_id = ?"
DAMAGE = {
    "torn-state": STATE.format("substr(state, 1, 40)"),
    "unknown-agent": STATE.format("json_set(state, '$.agent.kind', 'gone')"),
    "agent-of-no-shape": STATE.format("json_set(state, '$.agent', 7)"),
    "torn-session": SESSION.format("substr(session, 1, 40)"),
    "session-not-text": SESSION.format("CAST(x'7b2261223a22ff227d' AS TEXT)"),
    "unknown-kind": PLAN.format("json_set(plan, '$.kind', 'gone')"),
    "unknown-backend": PLAN.format("json_set(plan, '$.backend', 'gone')"),
    "no-plan": "DELETE FROM plans WHERE session_id = ?",
}


def restart_with(daemon, damage):
    daemon.kill()
    with closing(sqlite3.connect(daemon.state / "pinfold.db")) as database, database:
        for session_id, statement in damage.items():
            database.execute(statement, [session_id])
    return daemon.start().rpc()


def listed(rpc, **filters):
    return [each["sessionId"] for each in rpc.call("sessions.list", **filters)["sessions"]]


def test_unreadable_live_sessions_are_set_aside_and_the_others_go_on(make_daemon):
    daemon = make_daemon().start()
    damaged = {name: daemon.rpc().mock() for name in DAMAGE}
    sound = daemon.rpc().mock(labels={"is": "sound"})
    for session in (*damaged.values(), sound):
        session.turn()
        assert guests(session)
    rpc = restart_with(daemon, {damaged[name].id: statement for name, statement in DAMAGE.items()})

    assert sound.turn("again")["finishReason"] == "completed"
    assert listed(rpc, state="idle") == listed(rpc, labels={"is": "sound"}) == [sound.id]
    assert listed(rpc, state="ended") == [session.id for session in damaged.values()]
    status = rpc.call("daemon.status")
    assert status["storeHealthy"] and (status["sessions"]["idle"], status["sessions"]["ended"]) == (1, len(DAMAGE))
    eventually(lambda: not any(guests(session) for session in damaged.values()))
    for name, session in damaged.items():
        assert f"session {session.id} cannot be read" in daemon.log, name
        assert session.call("sessions.get")["endReason"] == "failed"
        assert session.stored()[0]["type"] == "agent.session.started"
        with refused("internal", "cannot be read", "sessions.delete"):
            session.post()
        session.call("sessions.delete")
        assert not (daemon.state / "sessions" / session.id).exists()
    assert listed(rpc) == [sound.id] and guests(sound)


@pytest.mark.parametrize("name", ["torn-state", "torn-session"])
def test_an_unreadable_ended_session_holds_up_no_listing_or_retention(make_daemon, name):
    daemon = make_daemon().start()
    damaged, sound = sessions = [daemon.rpc().mock(prompt="go") for _ in range(2)]
    for session in sessions:
        session.events()
    rpc = restart_with(daemon, {damaged.id: DAMAGE[name]})
    assert listed(rpc, state="ended") == [damaged.id, sound.id]
    with refused("internal", "cannot be read"):
        damaged.call("workspace.diff")
    assert sound.id in rpc.call("daemon.gc", olderThanMs=0)["deleted"]
