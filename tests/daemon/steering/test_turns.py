import json
import threading

import pytest

from pinfold.testing import Reply
from support.repos import write_files
from support.rpc import eventually, of_type, refused

# An orphan that ignores TERM in a session of its own, and writes `late` if it lives to see `go`.
STUBBORN = (
    """(env -i setsid sh -c 'trap "" TERM; touch up; until [ -e go ]; do sleep 0.05; done; touch late' &) 2>&-;"""
)


def test_messages_queue_in_order_and_each_turn_has_its_own_usage_and_files(agents, tmp_path):
    script = {
        "prompt-1": [Reply(shell="until [ -e /tmp/go ]; do sleep 0.05; done; echo 1 > one"), Reply("First.")],
        "prompt-2": [Reply(write=("two", "2\n"), input_tokens=300, cached_input_tokens=200), Reply("Second.")],
        "prompt-3": [Reply("Third.")],
    }
    session = agents.create(script, cwd=write_files(tmp_path, {"notes.txt": "inlined-by-the-agent"}))
    turn_ids = [session.post("prompt-1")]
    session.wait_for("tool.start")
    turn_ids += [session.post("prompt-2"), session.post("prompt-3")]
    assert session.call("sessions.get")["state"] == "running"
    session.sh("touch /tmp/go")
    session.wait_for("turn.completed", turnId=turn_ids[-1])

    turns = of_type(session.stored(), "turn.completed")
    assert [(t["turnId"], t["finishReason"], t["response"], t["filesChanged"]) for t in turns] == [
        (turn_ids[0], "completed", "First.", ["one"]),
        (turn_ids[1], "completed", "Second.", ["two"]),
        (turn_ids[2], "completed", "Third.", []),
    ]
    if agents.is_real:
        used = [[t["usage"][n] for n in ("inputTokens", "cachedInputTokens", "outputTokens")] for t in turns]
        assert used == [[200, 0, 40], [400, 200, 40], [100, 0, 20]]
        assert [sum(map(agents.sent(n).count, script)) for n in range(5)] == [1, 1, 2, 2, 3]
        assert all(turn["usage"]["costUsd"] > 0 for turn in turns), "the default model has a price"
        total = session.call("sessions.get")["usage"]["costUsd"]
        assert total == pytest.approx(sum(turn["usage"]["costUsd"] for turn in turns))

    texts = ["/clear", "read @notes.txt", "!touch banged"]
    assert [session.turn(text)["filesChanged"] for text in texts] == [[], [], []]
    assert agents.recalled(session, *script, *texts, "inlined-by-the-agent") == [*script, *texts]


def test_background_work_neither_holds_a_turn_nor_starts_one(agents):
    background = "setsid sh -c 'until [ -e go ]; do sleep 0.05; done; touch /tmp/done' >/dev/null 2>&1 & sleep 0.2"
    session = agents.create({"serve": [Reply(shell=background), Reply("Started.")]})
    assert session.turn("serve")["response"] == "Started."
    session.sh("touch go; until [ -e /tmp/done ]; do sleep 0.05; done")
    assert session.turn("next")["filesChanged"] == []
    assert [turn["text"] for turn in of_type(session.stored(), "turn.started")] == ["serve", "next"]
    assert len(agents.model.requests) == (3 if agents.is_real else 0)


def test_a_subagent_stays_within_its_turn_and_under_the_policy(claude):
    task = {"description": "help", "prompt": "the-subtask", "subagent_type": "general-purpose", "model": "sonnet"}
    replies = [Reply(calls=[("Agent", task)]), Reply("Parent done.")]
    claude.model.add(replies[0], Reply(shell="touch no"), Reply(shell="touch yes"), "Child done.", replies[1])
    session = claude.create(policy={"rules": [{"action": "deny", "match": "touch no"}]}, budget={"usd": 5})
    turn, events = session.turn(), session.stored()
    assert (turn["response"], turn["filesChanged"], turn["usage"]["inputTokens"]) == ("Parent done.", ["yes"], 500)
    assert [event["toolKind"] for event in of_type(events, "tool.intent")] == ["delegate", "execute", "execute"]
    assert [event["text"] for event in of_type(events, "message.text")] == ["Parent done."]


def test_codex_is_offered_nothing_that_works_behind_a_turn(codex):
    codex.create().turn()
    assert "exec_command" in codex.sent()
    assert not [tool for tool in ("spawn_agent", "create_goal") if tool in codex.sent()]


def test_an_interrupt_kills_all_that_the_turn_started(agents, backend):
    agents.rpc.backend = backend
    script = {
        "serve": [Reply(shell="setsid sleep 7001 >/dev/null 2>&1 & sleep 0.2"), Reply("Serving.")],
        "hang": [Reply(shell=f"{STUBBORN} sleep 7002; touch late")],
    }
    session = agents.create(script)
    session.turn("serve")
    session.sh("sleep 7003 >/dev/null 2>&1 &")
    turn_id = session.post("hang")
    eventually(lambda: session.run("test -e up")["exitCode"] == 0)

    assert session.call("sessions.interrupt")["state"] == "idle"
    assert not session.processes("late") and not session.processes("7002")
    assert session.processes("7001") and session.processes("7003"), "what the turn did not start lives on"
    events = [event for event in session.stored() if event["turnId"] == turn_id]
    assert (events[-1]["finishReason"], events[-1]["filesChanged"]) == ("interrupted", ["up"])
    assert [bool(end["error"]) for end in of_type(events, "tool.end")] == [True]

    session.sh("touch go")
    assert agents.recalled(session, "serve", "hang") == ["serve", "hang"]
    assert session.sh("ls") == "go\nup\n"
    last_seq = session.call("sessions.get")["lastSeq"]
    assert session.call("sessions.interrupt")["lastSeq"] == last_seq


def test_an_interrupt_ends_only_the_running_turn_and_charges_a_cut_stream(real):
    session = real.create({"long-answer": [Reply("Never to be finished.", hold=threading.Event())]})
    first, second = session.post("long-answer"), session.post("queued")
    session.wait_for("message.chunk")
    session.call("sessions.interrupt")
    cut, call = session.wait_for("turn.completed", turnId=first), session.wait_for("llm.end")
    assert (cut["finishReason"], call["estimated"], call["usage"]) == ("interrupted", True, cut["usage"])
    assert cut["usage"]["costUsd"] > 0 and cut["usage"]["outputTokens"] > 0
    after = session.wait_for("turn.completed", turnId=second)
    assert (after["finishReason"], after["usage"]["inputTokens"]) == ("completed", 100)
    assert "long-answer" in real.sent()


def test_an_interrupt_before_the_agent_is_up_leaves_the_session_usable(agents):
    session = agents.create({"early-turn": [Reply(shell="sleep 5")]})
    turn_id = session.post("early-turn")
    session.call("sessions.interrupt")
    assert session.wait_for("turn.completed", turnId=turn_id)["finishReason"] == "interrupted"
    assert session.turn("later")["finishReason"] == "completed"


def test_a_stop_completes_every_queued_turn(agents):
    session = agents.create({"hang": [Reply(shell="sleep 7000")]}, prompt="hang")
    session.wait_for("tool.start")
    session.post("never sent")
    assert session.call("sessions.stop")["endReason"] == "stopped"
    assert [turn["finishReason"] for turn in of_type(session.events(), "turn.completed")] == ["stopped"] * 2
    with refused("session_ended", "resumeSessionId"):
        session.post()


def test_the_system_prompt_and_the_model_reach_the_api(real):
    name = {"claude-code": "claude-sonnet-4-5", "codex": "gpt-5.5"}[real.kind]
    session = real.create(model=name, systemPrompt="Answer in Frisian.")
    session.turn()
    assert real.model.requests[-1].body["model"] == session.wait_for("llm.start")["model"] == name
    assert "Answer in Frisian." in real.sent()
    assert {"claude-code": "Claude", "codex": "Codex"}[real.kind] in real.sent(), "the agent's own prompt stays"


@pytest.mark.parametrize("closed", [True, False], ids=["strict", "loose"])
def test_output_is_held_to_the_schema(agents, closed):
    schema = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
    script = {"good": [Reply(output={"count": 3})], "bad": [Reply(output={"count": "x"})], "none": [Reply("Hm.")]}
    session = agents.create(
        {f"turn-{name}": replies for name, replies in script.items()},
        outputSchema={**schema, "additionalProperties": False} if closed else schema,
    )
    good = session.turn("turn-good")
    assert (good["finishReason"], good["structuredOutput"]) == ("completed", {"count": 3})
    assert json.loads(good["response"]) == {"count": 3}
    for text in ("turn-bad", "turn-none"):
        turn = session.turn(text)
        assert (turn["finishReason"], turn["structuredOutput"]) == ("failed", None)
        assert "outputSchema" in turn["error"] and turn["errorType"] == "invalid_output"
    assert "errorType" not in good
    assert session.call("sessions.get")["state"] == "idle"


def test_output_need_not_be_an_object(agents):
    schema = {"type": "array", "items": {"type": "integer", "minimum": 1}}
    session = agents.create({"turn-1": [Reply(output=[1, 2])], "turn-2": [Reply(output=[0])]}, outputSchema=schema)
    assert session.turn("turn-1")["structuredOutput"] == [1, 2]
    assert "at $[0], 0 is less than the minimum" in session.turn("turn-2")["error"]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "thing"},
        {"required": "name"},
        {"properties": {"a": {"pattern": "("}}},
        {"$ref": "#/$defs/missing"},
        {"properties": {"a": {"$ref": "other.json"}}},
        {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"$ref": "#/definitions/missing"}]},
        {"$dynamicRef": "#missing"},
        {"$schema": "http://["},
    ],
    ids=str,
)
def test_an_invalid_schema_is_refused(rpc, schema):
    with refused("invalid_params", "outputSchema"):
        rpc.mock(outputSchema=schema)


def test_a_pattern_that_backtracks_for_ever_fails_its_turn_and_holds_nobody_up(rpc):
    endless, fine = ([{"say": f'"{text}"'}] for text in ("a" * 80 + "b", "aa"))
    session = rpc.mock(endless, fine, endless, outputSchema={"pattern": "^(a+)+$"})
    turn = session.turn()
    assert "simplify its patterns" in turn["error"] and turn["errorType"] == "output_check_failed"
    assert session.turn()["structuredOutput"] == "aa"
    last = session.post()
    session.wait_for("message.text", turnId=last)
    session.call("sessions.stop")
    assert session.wait_for("turn.completed", turnId=last)["finishReason"] == "stopped"


def test_a_schema_is_read_in_the_draft_that_it_names(rpc):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"$ref": "#/definitions/n"}]}
    session = rpc.mock([{"say": "[1]"}], [{"say": "[0]"}], outputSchema={**schema, "definitions": {"n": {"const": 1}}})
    assert [session.turn()["finishReason"] for _ in range(2)] == ["completed", "failed"]
