import shlex
import threading
import uuid

import pytest

from pinfold.contract import layout
from pinfold.testing import Reply
from support.daemon_clock import Clock
from support.grammar import check_grammar
from support.rpc import eventually, of_type, refused

MODELS = {"claude-code": "claude-sonnet-4-5", "codex": "gpt-5.5"}
ROUTES = {"claude-code": "/v1/messages", "codex": "/v1/responses"}
FLOOD = """
import json, sys, threading, urllib.request
body = json.dumps({"model": sys.argv[2], "max_tokens": 100, "stream": True, "input": "direct-call"}).encode()
calls = [threading.Thread(target=lambda: urllib.request.urlopen(sys.argv[1], body).read()) for _ in range(50)]
for call in calls:
    call.start()
"""


def flood(kind, model_name=None):
    """A command that calls the model route 50 times at once."""
    return shlex.join(["python3", "-c", FLOOD, layout.MODEL_URL + ROUTES[kind], model_name or MODELS[kind]])


def costs(session):
    return [call["usage"]["costUsd"] for call in of_type(session.events(), "llm.end")]


def test_a_token_cap_ends_the_session_and_keeps_the_patch(real):
    script = {"work": [Reply(shell=f"touch {name}") for name in "abcd"]}
    session = real.create(script, prompt="work", keepAlive=True, budget={"tokens": 240})
    turn, ended = session.wait_for("turn.completed"), session.events()[-1]
    assert (turn["finishReason"], ended["reason"], len(real.model.requests)) == ("budget", "budget", 2)
    assert "raise 'budget.tokens'" in ended["error"]
    assert [file["path"] for file in session.call("workspace.diff")["files"]] == turn["filesChanged"] == ["a", "b"]


def test_a_dollar_cap_holds_against_fifty_direct_calls(real):
    real.model.add(Reply("Dear.", when="direct-call", times=None, output_tokens=2000))
    session = real.create({"work": [Reply(shell=flood(real.kind))]}, prompt="work", budget={"usd": 0.2})
    spent, ended = costs(session), session.events()[-1]
    assert ended["reason"] == "budget" and "raise 'budget.usd'" in ended["error"]
    assert sum(spent[:-1]) < 0.2 <= sum(spent) == pytest.approx(ended["usage"]["costUsd"])
    assert len(real.model.requests) == len(spent)


@pytest.mark.parametrize("cap", ["usd", "pool"])
def test_subagents_run_together_while_the_cap_has_room_for_all(claude, cap):
    budget, go_on = {"usd": 20} if cap == "usd" else {"pool": {"name": uuid.uuid4().hex, "usd": 20}}, threading.Event()
    helpers = Reply(calls=[("Agent", {"description": "Help", "prompt": f"Help {n}."}) for n in range(4)])
    session = claude.create({"work": [helpers]}, budget=budget)
    claude.model.add(Reply("Helped.", times=4, hold=go_on))
    session.post("work")
    eventually(lambda: len(claude.model.requests) == 5)
    go_on.set()
    assert session.wait_for("turn.completed")["finishReason"] == "completed"


def test_five_sessions_of_two_vendors_race_on_one_pool(rpc, model):
    pool, start = {"name": uuid.uuid4().hex, "usd": 1}, threading.Event()
    model.add(Reply("Dear.", when="direct-call", times=None, output_tokens=2000, hold=start))
    kinds = ["claude-code", "codex", "claude-code", "codex", "claude-code"]
    model.add(*(Reply(shell=flood(kind), when=f"racer-{n}") for n, kind in enumerate(kinds)))
    sessions = [rpc.agent(kind, model, prompt=f"racer-{n}", budget={"pool": pool}) for n, kind in enumerate(kinds)]
    eventually(lambda: len(model.requests) >= 10)
    start.set()

    spent = [costs(session) for session in sessions]
    assert [session.events()[-1]["reason"] for session in sessions] == ["budget"] * 5
    assert sum(sum(each[:-1]) for each in spent) < 1 <= sum(map(sum, spent))
    assert len(model.requests) == sum(map(len, spent))

    late = rpc.agent("codex", model, prompt="late", budget={"pool": pool})
    assert (costs(late), late.events()[-1]["reason"]) == ([], "budget")
    with refused("conflict", "cap of $1"):
        rpc.agent("codex", model, budget={"pool": {**pool, "usd": 100}})


def test_the_sessions_of_a_strict_pool_overshoot_by_one_call_in_all(rpc, model):
    budget, go_on = {"pool": {"name": uuid.uuid4().hex, "usd": 0.01, "strict": True}}, threading.Event()
    model.add(Reply("Dear.", times=None, output_tokens=2000, hold=go_on))
    sessions = [rpc.agent("codex", model, prompt="race", budget=budget) for _ in range(3)]
    for session in sessions:
        session.wait_for("message.start")
    eventually(lambda: model.requests)
    go_on.set()
    assert sorted(session.events()[-1]["reason"] for session in sessions) == ["budget", "budget", "completed"]
    assert len(model.requests) == 1


def test_a_stream_that_breaks_off_is_charged_by_estimate(real):
    session = real.create({"work": [Reply("Broken off here.", cut=True), Reply("Whole.")]})
    turn, calls = session.turn("work"), of_type(session.stored(), "llm.end")
    assert (turn["response"], [call["estimated"] for call in calls]) == ("Whole.", [True, False])
    assert calls[0]["usage"]["costUsd"] > 0 and turn["usage"]["inputTokens"] >= 200


def test_a_dollar_cap_needs_a_price(real):
    for budget in ({"usd": 1}, {"pool": {"name": uuid.uuid4().hex, "usd": 1}}):
        with refused("invalid_params", '[prices."home-made"]'):
            real.create(model="home-made", budget=budget)
    assert real.create(model="home-made", budget={"tokens": 1000}).turn()["usage"]["costUsd"] is None

    sly = real.create({"sly-work": [Reply(shell=flood(real.kind, "home-made"))]}, prompt="sly-work", budget={"usd": 1})
    ended = sly.events()[-1]
    assert ended["reason"] == "budget" and '[prices."home-made"]' in ended["error"]
    assert len(real.model.requests) == 2


def test_the_configuration_supplies_a_price(make_daemon, model):
    rpc = make_daemon({"prices": {"home-made": {"input": 10, "output": 50}}}).start().rpc()
    for kind in MODELS:
        turn = rpc.agent(kind, model, model="home-made", budget={"usd": 1}).turn()
        assert turn["usage"]["costUsd"] == pytest.approx(0.002)


@pytest.mark.parametrize("alias", ["default", "sonnet", "haiku", "opus[1m]"])
def test_an_alias_is_priced_by_the_model_that_it_stands_for(claude, alias):
    turn = claude.create(model=alias, budget={"usd": 1}).turn()
    assert turn["finishReason"] == "completed" and turn["usage"]["costUsd"] > 0
    assert claude.model.requests[-1].body["model"] != alias


def test_the_time_limit_ends_the_session_and_keeps_the_patch(agents, make_daemon):
    clock = Clock(daemon := make_daemon())
    agents.rpc = daemon.rpc()
    session = agents.create({"hang": [Reply(shell="sleep 7000")]}, prompt="hang", budget={"timeoutMs": 1000})
    session.wait_for("tool.start")
    session.call("fs.write", path="kept", content="x")
    clock.advance(2)
    check_grammar(events := session.events())
    ended = events[-1]
    assert ended["reason"] == session.wait_for("turn.completed")["finishReason"] == "timeout"
    assert "budget.timeoutMs" in ended["error"] and session.call("workspace.diff")["files"][0]["path"] == "kept"


def test_a_stall_ends_the_turn(agents):
    session = agents.create({"hang": [Reply(shell="sleep 7000")]}, budget={"stallMs": 1500})
    turn = session.turn("hang")
    assert turn["finishReason"] == "stalled" and turn["durationMs"] >= 1500
    assert "budget.stallMs" in turn["error"] and not session.processes("7000")
    assert session.call("sessions.get")["state"] == "idle"


@pytest.mark.parametrize(
    "budget",
    [
        *({"usd": value} for value in (-1, 0, 1e30, "5", True)),
        *({"tokens": value} for value in (-1, 0, 1.5, 10**30)),
        *({name: value} for name in ("timeoutMs", "stallMs") for value in (-1, 0, 10**400)),
        {"pool": {"name": "p", "usd": -1}},
        {"pool": {"name": "", "usd": 1}},
        {"dollars": 1},
    ],
    ids=lambda budget: str(budget)[:40],
)
def test_an_absurd_budget_is_refused(rpc, budget):
    with refused("invalid_params", f"budget.{next(iter(budget))}"):
        rpc.mock(budget=budget)
