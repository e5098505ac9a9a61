import asyncio
import json
import re
import threading
from collections import Counter

import anyio
import pytest
from pydantic import BaseModel

import pinfold
from pinfold.runtime import (
    AbortError,
    Agent,
    AgentEventBus,
    Budget,
    ClaudeCodeRunner,
    ConfigError,
    GateCategory,
    GateResult,
    Message,
    RunContext,
    SessionRunner,
    tool,
)
from pinfold.testing import Reply
from support.repos import make_repo

CODER = Agent("coder")
LETTERS = {
    "message.start": "M",
    "iteration.start": "(",
    "llm.start": "l",
    "llm.end": "L",
    "tool.intent": "i",
    "tool.rejected": "r",
    "tool.start": "s",
    "tool.end": "e",
    "iteration.end": ")",
    "message.complete": "C",
}


def spell(events):
    return "".join(LETTERS.get(event.type.removeprefix("agent."), "") for event in events)


class Gate:
    category = GateCategory.SAFETY

    def __init__(self, check):
        self.check = check


@pytest.fixture
async def client(daemon):
    async with pinfold.Client(daemon.socket) as connected:
        yield connected


@pytest.fixture
def heard():
    return []


@pytest.fixture
def make(client, model, heard):
    def make(kind="claude-code", check=None, **settings):
        bus = AgentEventBus()
        bus.subscribe("*", heard.append)
        if check:
            bus.add_gate(Gate(check))
        settings = {"client": client, "model_api": model.model_api(kind), **settings}
        return SessionRunner(kind, bus=bus, sandbox={"backend": "bubblewrap"}, **settings)

    return make


def sent(model):
    return json.dumps(model.requests[-1].body)


async def test_a_run_has_the_loops_events_and_calls_python_tools(make, model, heard, real_kind, tmp_path):
    @tool
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    calls = [Reply(calls=[("mcp__pinfold__add", arguments)]) for arguments in ({"a": 40_000, "b": 321}, {"a": "x"})]
    model.add(*calls, Reply(write=("sum.txt", "5\n")), "All done.")
    runner = make(real_kind, cwd=make_repo(tmp_path / "repo", {"a.txt": "a\n"}))
    result = await runner.run(Agent("coder", "Count in Welsh.", tools=[add]), "Add.", trace_id="t1")
    assert (result.response, result.finish_reason, result.iterations) == ("All done.", "stop", 4)
    assert (result.input_tokens, result.output_tokens, result.tool_calls_count) == (400, 80, 3)
    assert result.tool_calls[0].result == 40_321 and "invalid arguments for add" in result.tool_calls[1].error
    assert all(text in sent(model) for text in ("40321", "invalid arguments for add", "Count in Welsh."))
    assert spell(heard) == "M" + "(lLise)" * 3 + "(lL)C"
    assert {(event.trace_id, event.run_id) for event in heard} == {("t1", heard[0].run_id)}
    first = {event.type.removeprefix("agent."): event for event in reversed(heard)}
    assert first["tool.end"].parent_span_id == first["llm.end"].parent_span_id == first["iteration.start"].span_id
    assert first["iteration.start"].parent_span_id == heard[0].span_id == heard[-1].span_id
    assert [event.has_tool_calls for event in heard if event.type == "agent.llm.end"] == [True, True, True, False]
    assert [file.path for file in (await runner.diff(result)).files] == ["sum.txt"]
    assert not (tmp_path / "repo/sum.txt").exists()


async def test_gates_block_change_and_fail_closed(make, model, heard, real_kind):
    def check(intent):
        match intent.arguments["command"].split()[1]:
            case "blocked":
                return GateResult.block("Not today.")
            case "old":
                return GateResult.modify({"command": "touch new"})
            case "unfit":
                return GateResult.modify({"command": ["touch", "unfit"]})
            case "dropped":
                return GateResult.modify({})
        raise RuntimeError("the gate is broken")

    model.add(*(Reply(shell=f"touch {name}") for name in ("blocked", "old", "unfit", "dropped", "broken")))
    runner = make(real_kind, check)
    result = await runner.run(CODER, "Go.")
    assert [file.path for file in (await runner.diff(result)).files] == ["new"]
    assert re.sub("[^irse]", "", spell(heard)) == "r" + "ise" + "ir" + "ir" + "r"
    assert all(text in sent(model) for text in ("Not today.", "a gate changed", "the gate is broken"))


async def test_a_gate_can_take_an_argument_from_a_python_tool(make, model):
    @tool
    def remove(name: str, force: bool = False) -> str:
        """Remove it."""
        return f"{name} {force}"

    model.add(Reply(calls=[("mcp__pinfold__remove", {"name": "a", "force": True})]))
    runner = make(check=lambda intent: GateResult.modify({"name": "b"}))
    [call] = (await runner.run(Agent("coder", tools=[remove]), "Go.")).tool_calls
    assert (call.arguments, call.result) == ({"name": "b"}, "b False")


async def test_the_daemons_policy_holds_beside_the_gates_and_across_a_restart(make, make_daemon, model):
    rules = [{"action": "allow", "match": "touch gate*"}, {"action": "ask", "match": "touch person"}]
    rules.append({"action": "allow", "tool": "restart"})
    daemon = make_daemon({"policy": {"default": "deny", "rules": rules}}).start()

    @tool
    def restart() -> str:
        """Kills the daemon, and has another started."""
        daemon.kill()
        threading.Thread(target=daemon.start).start()
        return "back again"

    async def refuse_as_a_person():
        async for event in client.stream_events(types=["agent.approval.requested"]):
            if event.arguments == {"command": "touch person"}:
                await client.approvals.respond(event.approval_id, False, reason="A person says no.")
                break

    model.add(*(Reply(shell=f"touch {name}") for name in ("gate-yes", "gate-no", "person", "unlisted")))
    model.add(Reply(calls=[("mcp__pinfold__restart", {})]))
    async with pinfold.Client(daemon.socket) as client, anyio.create_task_group() as tasks:
        tasks.start_soon(refuse_as_a_person)
        runner = make(
            check=lambda intent: GateResult("gate-no" not in str(intent.arguments), reason="no"), client=client
        )
        result = await runner.run(Agent("coder", tools=[restart]), "Go.")
        assert [file.path for file in (await runner.diff(result)).files] == ["gate-yes"]
    assert result.succeeded and "A person says no." in sent(model) and "back again" in sent(model)


async def test_the_gates_do_not_answer_for_a_person_whom_the_policy_asks(make, model):
    model.add(Reply(shell="touch unapproved"))
    runner = make(defaults={"policy": {"ask_before": ["execute"], "approval_timeout": 1}})
    result = await runner.run(CODER, "Go.")
    assert (await runner.diff(result)).files == [] and "nobody approved it" in sent(model)


async def test_history_resumes_the_session_or_becomes_a_transcript(make, model, client, real_kind):
    model.add(Reply(shell="echo kept > note; expr 7000 + 77"), "Noted.")
    runner = make(real_kind)
    first = await runner.run(CODER, "Take a note.", history=[Message("user", "My name is Ada.")])
    assert "My name is Ada." in sent(model)
    second = await runner.run(CODER, "And now?", history=first.messages)
    assert "7077" in sent(model) and sent(model).count("Take a note.") == 1 and len(second.messages) == 5
    edited = await runner.run(CODER, "And now?", history=first.messages[1:])
    assert "Ada" not in sent(model) and "Noted." in sent(model)
    other = await make("codex").run(CODER, "Review.", from_session_id=first.session_id)
    assert "Noted." not in sent(model)
    for result in (second, edited, other):
        assert await client.fs.read_text(result.session_id, "note") == "kept\n"
    await client.delete_session(first.session_id)
    with pytest.raises(pinfold.SessionNotFound, match="this history's files"):
        await runner.run(CODER, "Still there?", history=first.messages)


async def test_structured_output_and_failures(make, model, real_kind):
    class Count(BaseModel):
        bugs: int

    model.add(Reply(output={"bugs": 2}, when="Count."), Reply(status=401, when="Fail."))
    runner = make(real_kind)
    assert (await runner.run(CODER, "Count.", output_schema=Count)).output == Count(bugs=2)
    assert (await runner.run(CODER, "Chat.", output_schema=Count)).finish_reason == "invalid_output"
    assert (await runner.run(CODER, "Fail.")).finish_reason == "auth"


CHECKER_CRASHES = """
import types
from pinfold.daemon.admission import output_schema

output_schema.sys = types.SimpleNamespace(executable={program!r})
"""


@pytest.mark.parametrize("program", ["/bin/false", "/missing"])
async def test_a_crashed_schema_checker_is_not_blamed_on_the_agent(make, make_daemon, model, program):
    class Count(BaseModel):
        bugs: int

    model.add(Reply(output={"bugs": 2}))
    async with pinfold.Client(make_daemon().start(CHECKER_CRASHES.format(program=program)).socket) as client:
        result = await make(client=client).run(CODER, "Count.", output_schema=Count)
    assert result.finish_reason == "failed" and "could not be held to 'outputSchema'" in result.error


async def test_max_iterations_is_no_success_and_starts_no_further_call(make, model, heard, real_kind):
    model.add(Reply("Working.", shell="true", times=None))
    result = await make(real_kind).run(CODER, "Go.", max_iterations=2)
    assert (result.finish_reason, result.succeeded, result.iterations) == ("max_iterations", False, 2)
    assert len(model.requests) == 2 and spell(heard) == "M(lLise)(lLr)C"


async def test_one_budget_covers_parallel_sessions(make, model, heard):
    model.add(Reply(shell="true", output_tokens=20_000, times=None))
    runners = [make("claude-code", defaults={"model": "sonnet"}), make("codex")]
    with Budget(1) as budget:
        results = await asyncio.gather(*(runner.run(CODER, "Go.") for runner in runners))
        late = await runners[0].run(CODER, "Go.")
    assert [result.finish_reason for result in (*results, late)] == ["budget"] * 3 and late.session_id is None
    assert budget.usage == results[0].usage + results[1].usage
    last_calls = {event.run_id: event.usage.cost_usd for event in heard if event.type == "agent.llm.end"}
    assert 1 <= budget.usage.cost_usd < 1 + sum(last_calls.values())


@pytest.mark.parametrize("way", ["signal", "scope", "task", "stream"])
async def test_cancelling_stops_the_session_and_closes_every_span(make, model, client, heard, way):
    started, signal, cleaned = anyio.Event(), anyio.Event(), []

    @tool
    async def wait() -> None:
        """Never returns."""
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            cleaned.append(True)

    async def run():
        with scope:
            await runner.run(agent, "Go.", signal=signal)

    model.add(Reply(calls=[("mcp__pinfold__wait", {})]))
    runner, agent, scope = make(), Agent(f"cancelled-by-{way}", tools=[wait]), anyio.CancelScope()
    if way == "stream":
        async with runner.stream(agent, "Go.") as stream:
            async for event in stream:
                if event.type == "agent.tool.start":
                    break
    else:
        task = asyncio.create_task(run())
        await started.wait()
        {"signal": signal.set, "scope": scope.cancel, "task": task.cancel}[way]()
        [outcome] = await asyncio.gather(task, return_exceptions=True)
        assert type(outcome) is {"signal": AbortError, "scope": type(None), "task": asyncio.CancelledError}[way]
        assert cleaned
    [session] = await client.list_sessions(agent_id=agent.name)
    assert session.end_reason == "stopped"
    counts = Counter(spell(heard))
    assert counts["s"] == counts["e"] == counts["("] == counts[")"] == 1 and heard[-1].type == "agent.error"


async def test_a_gate_that_never_answers_does_not_outlive_its_session(make, model, client):
    async def check(intent):
        await client.stop_session(intent.session_id)
        await anyio.sleep_forever()

    model.add(Reply(shell="touch never"))
    result = await make(check=check).run(CODER, "Go.")
    assert result.finish_reason == "stopped" and "rejected" in result.tool_calls[0].error


async def test_a_session_that_cannot_start(client, model):
    runner = SessionRunner("codex", client=client, model_api=model.model_api("codex"), sandbox={"setup": "false"})
    result = await runner.run(CODER, "Go.")
    assert (result.finish_reason, result.iterations) == ("failed", 0) and "setup" in result.error
    with pytest.raises(pinfold.SessionNotFound):
        await runner.run(CODER, "Go.", from_session_id="unknown")


async def test_a_run_that_a_tool_starts_nests_in_its_trace(make, model, heard):
    @tool
    async def delegate() -> str:
        """Ask another agent."""
        return (await runner.run(Agent("inner"), "Inner task.")).response

    model.add(Reply(calls=[("mcp__pinfold__delegate", {})]))
    runner = make()
    stream = runner.stream(Agent("outer", tools=[delegate]), "Go.")
    own = [event async for event in stream]
    assert stream.result.succeeded and spell(own) == "M(lLise)(lL)C"
    [inner] = [event for event in heard if event.type == "agent.message.start" and event.agent_name == "inner"]
    call = next(event for event in own if event.type == "agent.tool.start")
    assert (inner.trace_id, inner.parent_span_id) == (call.trace_id, call.span_id)


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"defaults": {"modle": "sonnet"}}, "did you mean 'model'"),
        ({"sandbx": {}}, "did you mean 'sandbox'"),
        ({"sandbox": {"memory": 1}}, "memory_mb"),
        ({"cwd": "/no/such/folder"}, "exists"),
        ({"client": "a socket"}, "pinfold.Client"),
        ({"defaults": {"max_iterations": 0}}, "at least 1"),
        ({"defaults": {"workspace": {"mode": "direct"}}}, "works on a copy"),
    ],
)
def test_wrong_settings_fail_at_construction(settings, phrase):
    with pytest.raises(ConfigError, match=phrase):
        ClaudeCodeRunner(**settings)


async def test_a_coding_agent_s_python_tool_has_a_context_and_must_be_disposed_of(make, model):
    @tool(dispose=lambda: 1 / 0)
    def whoami(context: RunContext[str]):
        return context.deps, context.agent_name, context.trace_id

    model.add(Reply(calls=[("mcp__pinfold__whoami", {})]), "Done.")
    result = await make().run(Agent("coder", tools=[whoami]), "Go.", deps="ann", trace_id="t1")
    assert [call.result for call in result.tool_calls] == [("ann", "coder", "t1")]
    assert (result.finish_reason, "whoami could not be disposed of" in result.error) == ("error", True)
