from support.rpc import of_type, refused


def states(*sessions):
    return [session.call("sessions.get")["state"] for session in sessions]


def stages(session):
    return [event["stage"] for event in of_type(session.stored(), "session.progress")]


def test_sessions_queue_in_order_up_to_a_bound(make_daemon):
    rpc = make_daemon({"max_sessions": 1, "max_queued_sessions": 3}).start().rpc()
    first, second, stopped, third = (rpc.create() for _ in range(4))
    first.wait_for("session.progress", stage="ready")
    assert states(first, second, stopped, third) == ["idle", "queued", "queued", "queued"]
    assert "queue" not in stages(first) and stages(second) == ["queue"]
    with refused("overloaded", "max_queued_sessions"):
        rpc.create()

    with rpc.connect() as waiting:
        waiting.send("processes.run", sessionId=stopped.id, command="true")
        assert stopped.call("sessions.stop")["endReason"] == "stopped"
        assert waiting.receive()["error"]["data"]["type"] == "session_ended"
        assert stages(stopped) == ["queue"]
        fourth = rpc.mock([{"say": "at last"}], prompt="go")

        waiting.send("processes.run", sessionId=second.id, command="echo started")
        assert waiting.call("sessions.get", sessionId=second.id)["state"] == "queued"
        first.call("sessions.stop")
        assert waiting.receive()["result"]["stdout"] == "started\n"

    assert states(third, fourth) == ["queued", "queued"]
    second.call("sessions.stop")
    third.wait_for("session.progress", stage="ready")
    assert states(fourth) == ["queued"]
    third.call("sessions.stop")
    assert fourth.wait_for("turn.completed")["response"] == "at last"


NEVER_TIDY = """
import anyio
from pinfold.daemon.sandboxes.session_sandbox import SessionSandbox

SessionSandbox.tidy = lambda *_: anyio.sleep_forever()
"""


def test_a_session_whose_end_was_announced_counts_no_more(make_daemon):
    daemon = make_daemon({"max_sessions": 1, "max_queued_sessions": 0}).start(NEVER_TIDY)
    for _ in range(2):
        session = daemon.rpc().create()
        assert session.sh("echo in") == "in\n"
        session.call("sessions.stop")
    assert daemon.rpc().call("daemon.stop")["leftRunning"] == []
    assert daemon.process.wait(60) == 0 and "0 sessions are left running" in daemon.log
