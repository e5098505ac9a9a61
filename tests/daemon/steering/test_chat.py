"""`sessions.chat`, with no terminal in front of it. tests/cli/test_chat.py shows the screens."""

import threading
from concurrent.futures import ThreadPoolExecutor

from pinfold.testing import Reply
from support.rpc import eventually, of_type, refused


def shown(session, process):
    return "".join(each["content"] for each in session.call("processes.logs", **process)["chunks"])


def test_a_chat_waits_for_the_turn_and_its_failure_leaves_the_session(claude):
    hold = threading.Event()
    session = claude.create({"first": [Reply("One moment.", hold=hold)]})
    first = session.post("first")
    with ThreadPoolExecutor() as pool:
        opening = pool.submit(session.call, "sessions.chat")
        session.wait_for("message.chunk")
        hold.set()
        chat = opening.result()
    assert session.wait_for("turn.completed", turnId=first)["seq"] <= chat["after"]
    again = session.call("sessions.chat")
    assert (chat["rejoined"], again["rejoined"], again["turnId"]) == (False, True, chat["turnId"])
    assert len(session.processes("--setting-sources")) == 1

    session.call("processes.kill", processId=chat["process"]["processId"], signal="KILL")
    ended = session.wait_for("turn.completed", turnId=chat["turnId"])
    assert ended["finishReason"] == "failed" and "signal 9" in ended["error"]
    assert claude.recalled(session, "One moment.") == ["One moment."]
    assert [each.get("chat") for each in of_type(session.stored(), "turn.started")] == [None, True, None]


def test_a_screen_without_hooks_gets_no_model_call_under_a_policy(claude):
    without_hooks, impatient = {"env": {"CLAUDE_CODE_SIMPLE": "1"}}, {"stallMs": 1}  # A chat never stalls.
    session = claude.create(forChat=True, policy={"default": "deny"}, sandbox=without_hooks, budget=impatient)
    process = {"processId": session.call("sessions.chat")["process"]["processId"]}
    eventually(lambda: "shift+tab" in shown(session, process))
    session.call("processes.input", **process, content="\x1b[200~greetings\x1b[201~")
    eventually(lambda: "greetings" in shown(session, process))
    session.call("processes.input", **process, content="\r")
    assert "the policy cannot hold" in session.wait_for("error", errorType="call_refused")["message"]
    assert claude.model.requests == []


def test_a_session_for_a_chat_has_a_default_cap(claude):
    session = claude.create({"spend": [Reply(shell="true", output_tokens=10_000_000)]}, forChat=True)
    assert "has spent its $20" in session.turn("spend")["error"]


def test_an_agent_with_no_screen_is_refused(rpc):
    with refused("unsupported", "'none' has no agent", "claude-code or codex"):
        rpc.create().call("sessions.chat")
    with refused("unsupported", "no interactive screen"):
        rpc.mock(forChat=True)
