import asyncio
import threading

import anyio
import pytest
from pydantic import BaseModel

from pinfold.contract.usage import Usage
from pinfold.runtime import (
    AbortError,
    Agent,
    AgentEventBus,
    AgentRunner,
    AnthropicLLM,
    Budget,
    ConfigError,
    LLMError,
    LLMResponse,
    Message,
    MockRunner,
    RunError,
    SafetyGate,
    Tool,
    ToolCall,
    tool,
)
from pinfold.runtime.loop.trace import trace
from pinfold.testing import Reply
from support.listed_llm import ListedLLM, calls

ADD = ("add", {"a": 2, "b": 3})


@tool
async def add(a: int, b: int) -> int:
    return a + b


helper = Agent("helper", tools=[add])


def heard():
    bus, events = AgentEventBus(), []
    bus.subscribe("*", events.append)
    return bus, events


def types(events):
    return " ".join(event.type.removeprefix("agent.") for event in events)


async def test_events_come_in_order_with_nested_spans():
    bus, events = heard()
    first = calls(ADD, reasoning="hm", usage=Usage(input_tokens=7))
    llm = ListedLLM(first, LLMResponse("5", usage=Usage(input_tokens=3, output_tokens=1), model="m"))
    result = await AgentRunner(llm, bus).run(helper, "go")
    assert types(events) == (
        "message.start iteration.start llm.start reasoning llm.end tool.intent tool.start tool.end iteration.end "
        "iteration.start llm.start message.chunk llm.end iteration.end message.complete"
    )
    run, iteration, llm_start, _, llm_end, intent, start, end, iteration_end, *_, complete = events
    assert {(event.trace_id, event.run_id) for event in events} == {(run.run_id, run.run_id)}
    assert (run.parent_span_id, iteration.parent_span_id) == (None, run.span_id)
    assert llm_start.parent_span_id == start.parent_span_id == iteration.span_id == iteration_end.span_id
    assert llm_start.span_id == llm_end.span_id != intent.span_id == start.span_id == end.span_id
    assert (llm_end.finish_reason, end.result, iteration_end.has_more) == ("tool_calls", 5, True)
    assert (complete.span_id, complete.response, complete.input_tokens, complete.model) == (run.span_id, "5", 10, "m")
    assert (result.response, result.iterations, result.tool_calls_count, result.input_tokens) == ("5", 2, 1, 10)


async def test_runs_in_one_trace_share_its_id_unless_they_name_another():
    bus, events = heard()
    runner = AgentRunner(ListedLLM("ok"), bus)
    with trace() as trace_id, trace():
        await runner.run(helper, "one")
        await runner.run(helper, "two", trace_id="mine")
    assert (events[0].trace_id, events[-1].trace_id) == (trace_id, "mine")


async def test_history_and_vendor_data_go_back_to_the_model():
    llm = ListedLLM(calls(ADD, vendor_data={"signature": "s"}), "5")
    first = await AgentRunner(llm).run(helper, "one")
    await AgentRunner(llm).run(helper, "two", history=first.messages)
    assert [len(request["messages"]) for request in llm.requests] == [1, 3, 5]
    assert llm.requests[2]["messages"][1].vendor_data == {"signature": "s"}
    assert llm.requests[2]["messages"][2] == Message("tool", "5", tool_call_id="c0")


async def test_a_model_gets_only_the_keywords_that_it_takes_and_no_instruction_is_lost():
    class Least:
        async def invoke(self, messages):
            self.text = messages[0].content
            return LLMResponse("1")

    agent = Agent("a", "Be brief.", model="m", temperature=0.0)
    result = await AgentRunner(least := Least()).run(agent, "go", output_schema={"type": "integer"})
    assert (least.text[:9], least.text[-23:]) == ("Be brief.", '{"type": "integer"}\n\ngo')
    assert (result.output, result.messages[0].content) == (1, "go")
    with pytest.raises(ConfigError, match="no `tools` keyword"):
        await AgentRunner(least).run(helper, "go")
    await AgentRunner(llm := ListedLLM("ok")).run(agent, "go")
    assert llm.requests[0].items() >= {"system": "Be brief.", "model": "m", "temperature": 0.0}.items()


async def test_read_only_tools_run_at_once_and_answer_in_the_order_of_their_calls():
    barrier = threading.Barrier(2, timeout=20)

    class Executor:
        async def execute(self, name, arguments):
            return name

    meet = Tool("meet", execute=lambda n: (barrier.wait(), n)[1], read_only=True)
    llm = ListedLLM(calls(("meet", {"n": 1}), ("remote", {}), ("meet", {"n": 2})), "done")
    result = await AgentRunner(llm).run(
        helper, "go", tools=[meet, Tool("remote", kind="fetch")], tool_executor=Executor()
    )
    assert [message.content for message in result.messages[2:5]] == ["1", "remote", "2"]


async def test_the_iteration_limit_is_no_success_and_closes_the_run():
    bus, events = heard()
    result = await AgentRunner(ListedLLM(calls(ADD, text="Working"), calls(ADD)), bus).run(helper, "go")
    assert (result.succeeded, result.finish_reason, result.response) == (False, "max_iterations", "Working")
    assert (result.iterations, result.messages[-1].role) == (10, "tool")
    assert (events[-2].has_more, events[-1].finish_reason) == (False, "max_iterations")
    assert (await AgentRunner(ListedLLM(calls(ADD), "5")).run(helper, "go", max_iterations=2)).succeeded


@pytest.mark.parametrize("reason", ["max_tokens", "refusal"])
async def test_a_reply_cut_short_is_no_success_and_runs_no_tool(reason):
    result = await AgentRunner(
        ListedLLM(LLMResponse("Half", tool_calls=[ToolCall("c", *ADD)], stop_reason=reason))
    ).run(helper, "go")
    assert (result.finish_reason, result.tool_calls_count) == (reason, 0)
    assert result.messages[-1] == Message("assistant", "Half")


async def test_no_call_starts_once_the_budget_is_spent():
    llm = ListedLLM(calls(ADD, usage=Usage(cost_usd=0.6)))
    with Budget(1) as budget:
        result = await AgentRunner(llm).run(helper, "go")
        mocked = await MockRunner().run(helper, "go")
    assert (result.finish_reason, mocked.finish_reason) == ("budget", "budget")
    assert (len(llm.requests), budget.usage.cost_usd) == (2, 1.2)


class Answer(BaseModel):
    total: int


@pytest.mark.parametrize(
    ("schema", "output"), [(Answer, Answer(total=5)), (Answer.model_json_schema(), {"total": 5})], ids=["model", "dict"]
)
async def test_the_model_is_asked_again_until_its_output_fits(schema, output):
    replies = "Five.", '{"total": "five"}', 'Here:\r\n```json\r\n{"total": 5}\r\n```'
    result = await AgentRunner(ListedLLM(*replies)).run(helper, "go", output_schema=schema)
    assert (result.succeeded, result.error, result.output) == (True, None, output)
    assert "not JSON" in result.messages[2].content
    assert "total: " in result.messages[4].content
    result = await AgentRunner(ListedLLM(*replies)).run(helper, "go", output_schema=schema, max_iterations=2)
    assert (result.finish_reason, result.output, result.messages[-1].role) == ("invalid_output", None, "assistant")


@pytest.mark.parametrize("signalled", [False, True])
async def test_a_model_s_error_closes_its_spans_and_is_raised_plain(signalled):
    bus, events = heard()
    with pytest.raises(LLMError, match="down"):
        await AgentRunner(ListedLLM(LLMError("down")), bus).run(
            helper, "go", signal=(signalled and anyio.Event()) or None
        )
    assert types(events[-3:]) == "llm.end iteration.end error"
    assert (events[-3].finish_reason, events[-1].error_type, events[-1].recoverable) == ("error", "LLMError", False)


def hanging(log, started):
    async def hang():
        try:
            started.set()
            await anyio.sleep_forever()
        finally:
            log.append("stopped")

    async def dispose():
        await anyio.wait_all_tasks_blocked()
        log.append("disposed")

    return Agent("a", tools=[tool(hang, dispose=dispose, read_only=True)])


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("how", ["signal", "scope", "task"])
@pytest.mark.parametrize("streamed", [False, True])
async def test_nothing_outlives_a_cancelled_run(how, count, streamed):
    (bus, events), log, started, signal, scope = heard(), [], anyio.Event(), anyio.Event(), anyio.CancelScope()
    runner, agent = AgentRunner(ListedLLM(calls(*[("hang", {})] * count)), bus), hanging(log, started)
    options = {"signal": signal} if how == "signal" else {}

    async def run():
        with scope:
            if streamed:
                return [event async for event in runner.stream(agent, "go", **options)]
            return await runner.run(agent, "go", **options)

    before, task = asyncio.all_tasks(), asyncio.create_task(run())
    await started.wait()
    await anyio.wait_all_tasks_blocked()
    {"signal": signal.set, "scope": scope.cancel, "task": task.cancel}[how]()
    [outcome] = await asyncio.gather(task, return_exceptions=True)
    assert type(outcome) is {"signal": AbortError, "scope": type(None), "task": asyncio.CancelledError}[how]
    assert (log, asyncio.all_tasks()) == (["stopped"] * count + ["disposed"], before)
    assert types(events).endswith("tool.start " + "tool.end " * count + "iteration.end error")


async def test_a_signal_that_is_set_already_calls_no_model():
    (signal := anyio.Event()).set()
    with pytest.raises(AbortError):
        await AgentRunner(llm := ListedLLM("ok")).run(helper, "go", signal=signal)
    assert llm.requests == []


async def test_a_blocked_thread_does_not_hold_up_an_abort():
    signal, release, loop = anyio.Event(), threading.Event(), asyncio.get_running_loop()
    stuck = Tool("stuck", execute=lambda: (loop.call_soon_threadsafe(signal.set), release.wait()))
    try:
        with pytest.raises(AbortError):
            await AgentRunner(ListedLLM(calls(("stuck", {})))).run(helper, "go", tools=[stuck], signal=signal)
    finally:
        release.set()


async def test_a_stream_has_the_text_of_a_real_model_in_pieces(model):
    model.add(Reply(calls=[ADD]), "It comes to five.")
    llm = AnthropicLLM("claude-sonnet-4-6", **model.model_api("claude-code"))
    stream = AgentRunner(llm).stream(helper, "go")
    chunks = [event async for event in stream if event.type == "agent.message.chunk"]
    assert len(chunks) > 1
    assert [chunk.chunk_index for chunk in chunks] == list(range(len(chunks)))
    assert "".join(chunk.delta for chunk in chunks) == stream.result.response == "It comes to five."


@pytest.mark.parametrize("stop_at", ["message.start", "llm.start", "llm.end", "tool.start", "iteration.end"])
async def test_leaving_a_stream_cancels_its_run_and_closes_every_span(stop_at):
    (bus, events), ran, before = heard(), [], asyncio.all_tasks()
    runner = AgentRunner(ListedLLM(calls(("t", {}), ("t", {}))), bus)
    stream = runner.stream(helper, "go", tools=[Tool("t", execute=lambda: ran.append(1))])
    async for event in stream:
        if event.type == f"agent.{stop_at}":
            break
    await anyio.wait_all_tasks_blocked()
    assert (asyncio.all_tasks(), len(ran)) == (before, 2 if stop_at == "iteration.end" else 0)
    assert (events[-1].error_type, types(events).count(".start")) == ("cancelled", types(events).count(".end") + 1)
    with pytest.raises(RunError, match="no result"):
        _ = stream.result


async def test_a_stream_s_block_ends_after_its_run():
    bus, events = heard()
    async with AgentRunner(ListedLLM(calls(ADD)), bus).stream(helper, "go") as stream:
        async for _ in stream:
            break
    assert types(events) == "message.start error"


async def test_streams_on_one_bus_have_their_own_events_and_raise_their_own_errors():
    runner = AgentRunner(ListedLLM("one", LLMError("down")))
    seen = []
    with pytest.raises(LLMError):
        async for event in runner.stream(helper, "go"):
            seen.append(event)
            if len(seen) == 1:
                await runner.run(helper, "other")
    assert (len({event.run_id for event in seen}), seen[-1].type) == (1, "agent.error")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_iterations": 0}, "at least 1"),
        ({"max_iteration": 3}, "did you mean 'max_iterations'"),
        ({"history": "hello"}, "list of Message"),
        ({"history": [{"role": "user"}]}, "not a Message"),
        ({"output_schema": "int"}, "JSON Schema or a type"),
        ({"output_schema": AgentRunner}, "has no JSON Schema"),
        ({"output_schema": {"type": 3}}, "not a JSON Schema"),
        ({"tools": [print]}, "not a tool"),
        ({"tool_executor": print}, "must be a function"),
    ],
)
async def test_wrong_options_fail_before_any_call(options, cause):
    with pytest.raises(ConfigError, match=cause):
        await AgentRunner(llm := ListedLLM("ok")).run(helper, "go", **options)
    assert llm.requests == []


def test_a_runner_needs_a_model_and_a_real_bus():
    with pytest.raises(ConfigError, match="not a model"):
        AgentRunner("claude-sonnet-4-6")
    with pytest.raises(ConfigError, match="AgentEventBus"):
        AgentRunner(ListedLLM("ok"), AgentEventBus)


async def test_the_mock_answers_by_first_trigger_then_wildcard_then_echo():
    mock = MockRunner().add_response("*", "any").add_response("a", "A", input_tokens=2).add_response("ab", "AB")
    results = [await mock.run(helper, message) for message in ("ab", "AB")]
    assert [(each.response, each.input_tokens, each.iterations) for each in results] == [("A", 2, 1), ("any", 0, 1)]
    assert [(call.message, call.agent_name) for call in mock.call_history] == [("ab", "helper"), ("AB", "helper")]
    assert mock.clear().call_history == []
    assert (await mock.run(helper, "ab")).response == "Mock response to: ab"


async def test_the_mock_streams_its_tool_calls_and_obeys_gates():
    mock = MockRunner().add_response("*", "ok", tool_calls=[{"name": "rm", "result": "gone"}])
    events = [event async for event in mock.stream(helper, "go")]
    assert types(events) == "message.start tool.start tool.end message.chunk message.complete"
    assert events[2].result == "gone"
    mock.bus.add_gate(SafetyGate(["rm"]))
    [record] = (await mock.run(helper, "go")).tool_calls
    assert (record.result, record.error) == (None, "the call was rejected: the tool rm is not allowed")


async def test_the_mock_s_error_is_raised_by_run_and_ends_a_stream_after_the_delay():
    mock = MockRunner().add_response("now", error=KeyError("k")).add_response("later", error="late", delay=3600)
    with pytest.raises(KeyError):
        await mock.run(helper, "now")
    stream = mock.stream(helper, "now")
    assert (types([event async for event in stream]), stream.result.succeeded) == ("message.start error", False)
    task = asyncio.create_task(mock.run(helper, "later", signal=(signal := anyio.Event())))
    await anyio.wait_all_tasks_blocked()
    signal.set()
    with pytest.raises(AbortError):
        await task


async def test_the_mock_checks_structured_output():
    mock = MockRunner().add_response("good", '{"total": 5}')
    assert (await mock.run(helper, "good", output_schema=Answer)).output == Answer(total=5)
    assert (await mock.run(helper, "bad", output_schema=Answer)).finish_reason == "invalid_output"
