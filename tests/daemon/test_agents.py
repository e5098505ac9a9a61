"""The main job, with the makers' binaries."""

import itertools
import json

import pytest

from pinfold.testing import Reply
from support.grammar import check_grammar
from support.repos import fingerprint, make_repo, patched_copy
from support.rpc import of_type, refused

TASK = [
    Reply("I will look.", reasoning="Where is it?", shell="cat a.txt && echo shell > b.txt"),
    Reply(write=("c.txt", "edit\n"), input_tokens=1000, cached_input_tokens=400),
    "All done.",
]
PRICED = {"claude-code": "claude-sonnet-4-6", "codex": "gpt-5.5"}
# 800 fresh input tokens, 400 cached and 60 out, at $3, $0.30 and $15 or at $5, $0.50 and $30 a million.
COST = {"claude-code": 0.00342, "codex": 0.006}


def test_a_real_agent_runs_a_command_edits_a_file_and_leaves_a_patch(each_rpc, real_kind, model, tmp_path):
    repo = make_repo(tmp_path / "repo", {"a.txt": "from the user\n"})
    before = fingerprint(repo)
    model.add(*TASK)
    session = each_rpc.agent(real_kind, model, cwd=repo, prompt="Do it", model=PRICED[real_kind])
    events = session.events()

    check_grammar(events)
    command, edit = of_type(events, "tool.end")
    assert (command["toolKind"], command["arguments"]["command"]) == ("execute", TASK[0].shell)
    assert "from the user" in command["result"] and command["error"] is None
    assert (edit["toolKind"], edit["arguments"]["paths"], edit["error"]) == ("edit", ["c.txt"], None)
    [turn] = of_type(events, "turn.completed")
    assert (turn["finishReason"], turn["response"]) == ("completed", "All done.")
    assert turn["filesChanged"] == ["b.txt", "c.txt"]
    usage = {"inputTokens": 1200, "cachedInputTokens": 400, "outputTokens": 60, "costUsd": COST[real_kind]}
    assert turn["usage"] == events[-1]["usage"] == session.call("sessions.get")["usage"] == pytest.approx(usage)
    assert {request.body["model"] for request in model.requests} == {PRICED[real_kind]}
    noise = of_type(events, "unrecognized") + of_type(events, "network.blocked") + of_type(events, "error")
    assert [event.get("message") or event["raw"] for event in noise] == []

    patched = patched_copy(repo, session.call("workspace.diff"), tmp_path / "patched")
    assert [(patched / name).read_text() for name in ("b.txt", "c.txt")] == ["shell\n", "edit\n"]
    assert fingerprint(repo) == before


def test_the_same_task_gives_the_same_event_types_from_all_three(rpc, model):
    def types(session):
        # The gateway's events keep no order with the agent's, and may fall between two chunks of one text.
        names = (event["type"].removeprefix("agent.") for event in session.events())
        own = (name for name in names if not name.startswith(("llm.", "network.")))
        return [name for name, _ in itertools.groupby(own)]

    steps = [{"think": "Hm"}, {"say": "I will look."}, {"run": "true"}, {"write": "c", "content": ""}, {"say": "Done."}]
    tool, text = ["tool.intent", "tool.start", "tool.end"], ["message.chunk", "message.text"]
    opening = ["session.started", "session.progress", "turn.started", "message.start", "reasoning"]
    expected = [*opening, *text, *tool, *tool, *text, "message.complete", "turn.completed", "session.ended"]
    assert types(rpc.mock(steps, prompt="Do it")) == expected
    for kind in ("claude-code", "codex"):
        model.add(*TASK)
        assert types(rpc.agent(kind, model, prompt="Do it")) == expected, kind


def test_a_failed_turn_is_never_completed(rpc, real_kind, model):
    model.add(Reply(status=400, message="the request is no good", times=None))
    events = rpc.agent(real_kind, model, prompt="Do it").events()
    check_grammar(events)
    assert of_type(events, "turn.completed")[0]["finishReason"] == events[-1]["reason"] == "failed"
    assert "the request is no good" in events[-1]["error"]


def test_a_retry_notice_is_only_a_warning(rpc, real_kind, model):
    model.add(Reply("This is cut short", cut=True), "Second try.")
    events = rpc.agent(real_kind, model, prompt="Do it").events()
    assert (events[-1]["reason"], of_type(events, "turn.completed")[0]["response"]) == ("completed", "Second try.")
    assert {error["recoverable"] for error in of_type(events, "error")} == {True}


def test_running_totals_are_not_summed_not_even_after_a_respawn(rpc, real_kind, model):
    model.add(*(Reply("Fine.", input_tokens=count) for count in (100, 150, 70)))
    session = rpc.agent(real_kind, model)
    assert [session.turn()["usage"]["inputTokens"] for _ in range(2)] == [100, 150]
    assert session.call("sessions.stop")["usage"]["inputTokens"] == 250
    assert rpc.agent(real_kind, model, resumeSessionId=session.id).turn()["usage"]["inputTokens"] == 70


def test_the_key_comes_from_the_daemons_environment_and_stays_outside(make_daemon, model):
    api = model.model_api("claude-code")
    daemon = make_daemon(env={"ANTHROPIC_API_KEY": api["api_key"], "ANTHROPIC_BASE_URL": api["base_url"]}).start()
    model.add(Reply(shell="env; cat /proc/*/environ"))
    events = daemon.rpc().create("claude-code", prompt="Show it").events()
    assert events[-1]["reason"] == "completed"
    assert "pinfold-placeholder" in of_type(events, "tool.end")[0]["result"]
    assert api["api_key"] not in json.dumps(events) + daemon.log
    assert {request.headers["x-api-key"] for request in model.requests} == {api["api_key"]}
    with refused("provider_unavailable", "no other address"):
        daemon.rpc().create("claude-code", modelApi={"baseUrl": "http://127.0.0.1:1"})


def test_a_configured_binary_comes_first_and_a_missing_one_is_named(make_daemon, model, tmp_path):
    binary = tmp_path / "my-claude"
    providers = {"claude-code": {"binary": str(binary)}, "codex": {"binary": "~no-such-user/codex"}}
    rpc = make_daemon({"providers": providers}).start().rpc()
    with refused("provider_unavailable", "~no-such-user/codex", "[providers.codex]"):
        rpc.agent("codex", model)
    with refused("provider_unavailable", str(binary), "[providers.claude-code]"):
        rpc.agent("claude-code", model)
    binary.write_text('#!/bin/sh\nfor word; do [ "$word" = -p ] && echo "mine, with $word" >&2; done; exit 3\n')
    binary.chmod(0o755)
    ended = rpc.agent("claude-code", model, prompt="Do it").events()[-1]
    assert ended["reason"] == "crashed" and "code 3" in ended["error"] and "mine, with -p" in ended["error"]
