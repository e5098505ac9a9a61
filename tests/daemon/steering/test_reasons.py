import threading

import pytest

from pinfold.testing import Reply
from support.rpc import of_type


def test_each_refusal_of_the_model_api_has_one_reason_after_one_call(real):
    session, requests = real.create(), real.model.requests
    refusals = [
        (Reply(status=401), "auth"),
        (Reply(status=403), "auth"),
        (Reply(status=402), "rate_limited"),
        (Reply(status=429, headers={"retry-after": "3600"}), "rate_limited"),
    ]
    for reply, reason in refusals:
        real.model.add(reply)
        before, turn = len(requests), session.turn()
        assert (reply.status, turn["finishReason"], len(requests) - before) == (reply.status, reason, 1)
        assert turn["error"] and (turn["response"], turn["usage"]["costUsd"]) == ("", 0)
    assert session.turn()["finishReason"] == "completed"
    assert len({request.body["model"] for request in requests}) == 1, "it never falls back to another model"


@pytest.mark.parametrize("status", [400, 404])
def test_a_lasting_error_fails_the_turn_with_no_back_off_and_no_other_model(real, status):
    script = {"work": [Reply(status=status, message="what-is-wrong", times=None)]}
    events = real.create(script, prompt="work").events()
    assert (events[-1]["reason"], of_type(events, "error")) == ("failed", [])
    assert ("answered 404" if status == 404 else "what-is-wrong") in events[-1]["error"]
    assert len({request.body["model"] for request in real.model.requests}) == 1


def test_a_wrong_key_ends_a_run_as_auth(real):
    api = {"baseUrl": real.model.base_url(real.kind), "apiKey": "sk-wrong-0123456789abcdef"}
    events = real.rpc.create(real.kind, prompt="go", modelApi=api).events()
    assert (events[-1]["reason"], len(real.model.requests)) == ("auth", 1)
    assert "check the key" in events[-1]["error"] and api["apiKey"] not in str(events)


def test_passing_trouble_is_waited_out_with_an_event(real):
    limited = Reply(status=429, headers={"retry-after": "0.1"}, times=2)
    overloaded = Reply(status=529 if real.kind == "claude-code" else 503, headers={"retry-after": "0.1"}, times=3)
    session = real.create({"work": [limited, overloaded, Reply(status=500), Reply("Through.")]})
    turn = session.turn("work")
    assert (turn["finishReason"], turn["response"], turn["usage"]["inputTokens"]) == ("completed", "Through.", 100)
    warnings = [error["errorType"] for error in of_type(session.stored(), "error")]
    assert warnings[:5] == ["rate_limited"] * 5 and set(warnings[5:]) == {"retry"}
    assert len({request.body["model"] for request in real.model.requests}) == 1


def test_a_rate_limit_that_outlasts_the_time_limit(real):
    script = {"work": [Reply(status=429, headers={"retry-after": "100"})]}
    assert real.create(script, prompt="work", budget={"timeoutMs": 90_000}).events()[-1]["reason"] == "rate_limited"


def test_a_model_that_goes_silent_is_a_stall(real):
    script = {"work": [Reply("Then silence.", hold=threading.Event())]}
    assert real.create(script, prompt="work", budget={"stallMs": 1500}).events()[-1]["reason"] == "stalled"


@pytest.mark.parametrize("when", ["running", "idle"])
def test_a_dead_agent_is_crashed(agents, when):
    session = agents.create({"work": [Reply(shell="touch kept" + "; sleep 7000" * (when == "running"))]})
    session.post("work")
    session.sh("until [ -e kept ]; do sleep 0.05; done")
    if when == "idle":
        session.wait_for("turn.completed")
    agent = min((process for process in session.processes() if process["ppid"] == 1), key=lambda p: p["pid"])
    session.call("processes.kill", pid=agent["pid"], signal="KILL", tree=False)
    ended = session.events()[-1]
    assert ended["reason"] == "crashed" and "signal 9" in ended["error"]
    assert session.wait_for("turn.completed")["finishReason"] == ("crashed" if when == "running" else "completed")
    assert session.call("workspace.diff")["files"][0]["path"] == "kept"


def test_a_crash_comes_with_the_tail_of_stderr(make_daemon, model, tmp_path):
    (binary := tmp_path / "agent").write_text("#!/bin/sh\nseq 100000 >&2; echo last words >&2; exit 3\n")
    binary.chmod(0o755)
    kinds = ("claude-code", "codex")
    rpc = make_daemon({"providers": {kind: {"binary": str(binary)} for kind in kinds}}).start().rpc()
    mock = rpc.mock([{"raw": "last words", "stream": "stderr"}, {"exit": 3}], prompt="go")
    for session in (mock, *(rpc.agent(kind, model, prompt="go") for kind in kinds)):
        ended = session.events()[-1]
        assert ended["reason"] == session.wait_for("turn.completed")["finishReason"] == "crashed"
        assert "code 3" in ended["error"] and ended["error"].endswith("last words") and len(ended["error"]) < 10_000
