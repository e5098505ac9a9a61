"""What a run calls a success, and what it keeps when it is none."""

import dataclasses
import datetime
from contextlib import nullcontext
from typing import Literal

import anyio
import pytest

from pinfold.runtime import (
    Agent,
    AgentEventBus,
    AgentRunner,
    Budget,
    CanonicalMessage,
    CanonicalMessagePart,
    ConfigError,
    Conversation,
    EventBus,
    HumanApprovalGate,
    LLMError,
    LLMResponse,
    MemoryStore,
    Message,
    MockRunner,
    RunError,
    SafetyGate,
    Tool,
    ToolCall,
    Usage,
    convert_history,
    create_runtime,
)
from support.listed_llm import ListedLLM, calls

SEND = Tool("send", execute=lambda: "sent")
AGENT = Agent("a", tools=[SEND])


async def run(*replies, **options):
    return await AgentRunner(ListedLLM(*replies)).run(AGENT, "go", **options)


@pytest.mark.parametrize("text", ["", " \n"])
async def test_no_answer_and_no_work_is_no_success(text):
    result = await run(text)
    assert (result.succeeded, result.finish_reason) == (False, "empty")
    with pytest.raises(RunError, match="gave no answer"):
        result.require_output()


async def test_an_answer_beside_the_last_tool_call_is_kept():
    result = await run(calls(("send", {}), text="It is 5."), "")
    assert (result.succeeded, result.response) == (True, "It is 5.")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (LLMResponse("I was cut o", stop_reason="length"), "stop_reason is 'length'"),
        (LLMResponse("Sending.", stop_reason="tool_use"), "no tool call"),
        (LLMResponse(tool_calls=[ToolCall("", "send", {})]), "with an id"),
        (LLMResponse(tool_calls=[{"name": "send"}]), "must be a ToolCall"),
    ],
)
async def test_a_malformed_reply_fails_and_keeps_what_was_done(reply, cause):
    with pytest.raises(LLMError, match=cause) as raised:
        await run(calls(("send", {})), reply)
    partial = raised.value.partial
    assert (partial.succeeded, [call.result for call in partial.tool_calls]) == (False, ["sent"])
    assert [message.role for message in partial.messages] == ["user", "assistant", "tool"]


async def test_a_tool_that_could_not_save_its_work_fails_the_run():
    store = Tool("store", execute=list, dispose=lambda: 1 / 0)
    result = await run(calls(("store", {})), "1", tools=[store], output_schema=int)
    assert (result.succeeded, result.output) == (False, None)
    assert result.error == "the tool store could not be disposed of: ZeroDivisionError: division by zero"


async def test_tokens_with_no_price_are_not_free():
    with Budget(100):
        result = await run(calls(("send", {}), usage=Usage(input_tokens=10**9)), "done")
    assert (result.finish_reason, result.usage.cost_usd) == ("budget", None)
    assert "no known price" in result.error


async def test_two_tools_of_one_name_are_refused():
    with pytest.raises(ConfigError, match="two tools named 'send'"):
        await run("ok", tools=[SEND, Tool("send")])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Message("tool", "5"), "needs the tool_call_id"),
        (lambda: Message("system", "Be brief."), "instructions go in `system`"),
        (lambda: Message("user", [{"type": "text"}]), "content is text"),
        (lambda: Message("user", images=["cat.png"]), "list of Image"),
        (lambda: Message("user", tool_calls=[ToolCall("1", "send", {})]), "only an assistant's"),
        (lambda: convert_history([CanonicalMessage("request", [CanonicalMessagePart("txt", "Hi")])]), "part 'txt'"),
        (lambda: EventBus().subscribe("tool.end", print), "did you mean 'agent.tool.end'"),
        (lambda: EventBus().subscribe("memory:save", print), "did you mean 'memory.save'"),
        (lambda: EventBus().subscribe("sandbox.agent.mesage", print), "did you mean 'sandbox.agent.message'"),
    ],
)
def test_what_would_be_dropped_is_refused(make, cause):
    with pytest.raises(ConfigError, match=cause):
        make()


async def test_a_result_that_was_stored_with_no_call_id_still_loads():
    store, part = MemoryStore(), CanonicalMessagePart("tool_result", "5", metadata={"id": None})
    await store.create_conversation("a", conversation_id="c")
    await store.add_message("c", CanonicalMessage("request", [part]))
    assert [message.content for message in await Conversation("c", "a", store=store).load()] == ["5"]


@dataclasses.dataclass
class Bug:
    found: datetime.date


BUG, WRITTEN = Bug(datetime.date(2024, 1, 2)), '{"found": "2024-01-02"}'


@pytest.mark.parametrize(
    ("schema", "answer", "output"),
    [
        (Bug, WRITTEN, BUG),
        (list[Bug], f'{{"response": [{WRITTEN}]}}', [BUG]),
        (list[Bug], f"[{WRITTEN}]", [BUG]),
        (Bug | None, '{"response": null}', None),
        (Literal["yes", "no"], '{"response": "no"}', "no"),
        (dict[str, int], '{"response": 1}', {"response": 1}),
    ],
)
async def test_output_may_be_of_any_type_and_is_asked_for_as_an_object(schema, answer, output):
    llm = ListedLLM('{"response": [{"found": "never"}]}', answer)
    result = await AgentRunner(llm).run(AGENT, "go", output_schema=schema)
    assert (result.require_output(), result.iterations) == (output, 2)
    assert llm.requests[0]["output_schema"]["type"] == "object"
    assert "$defs" not in llm.requests[0]["output_schema"].get("properties", {}).get("response", {})


@dataclasses.dataclass
class Review:
    bugs: list[Bug] = dataclasses.field(default_factory=list)
    earlier: "Review | None" = None


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (f'{{"bug": [{WRITTEN}]}}', "bug: there is no such field; did you mean 'bugs'?"),
        (f'{{"bugs": [], "earlier": {{"issues": [{WRITTEN}]}}}}', "earlier.issues: there is no such field"),
        ('{"bugs": [], "earlier": null, "mood": "good"}', ""),
        ("{}", ""),
    ],
)
async def test_an_answer_under_a_wrong_key_is_not_replaced_by_the_default(answer, error):
    result = await run(answer, output_schema=Review, max_iterations=1)
    assert (result.succeeded, error in (result.error or "")) == (not error, True)


@pytest.mark.parametrize("gate", [SafetyGate, lambda names: HumanApprovalGate(tools=names)])
@pytest.mark.parametrize(
    ("names", "is_slip"),
    [(["delte_user"], True), (["deleteUser"], True), (["deleet_user"], True), (["set_user", "block", "rm"], False)],
)
async def test_a_gate_with_a_mistyped_name_stops_the_run(gate, names, is_slip):
    (bus := AgentEventBus()).add_gate(gate(names))
    agent = Agent("a", tools=[Tool("delete_user"), Tool("get_user"), Tool("lock")])
    with pytest.raises(ConfigError, match="'delete_user' pass") if is_slip else nullcontext():
        assert (await AgentRunner(ListedLLM("ok"), bus).run(agent, "go")).succeeded


def test_run_sync_keeps_the_budget_around_it_and_raises_as_run_does():
    with Budget(1) as budget:
        paid = LLMResponse("[1]", usage=Usage(cost_usd=0.25))
        assert AgentRunner(ListedLLM(paid)).run_sync(AGENT, "go", output_schema=list[int]).output == [1]
        assert create_runtime(ListedLLM(paid)).run_sync("go").content == "[1]"
    assert budget.remaining_usd == 0.5
    with pytest.raises(RunError, match="down"):
        MockRunner().add_response("*", error="down").run_sync(AGENT, "go")


async def test_run_sync_is_for_threads_and_not_for_the_event_loop():
    with pytest.raises(ConfigError, match="await run"):
        MockRunner().run_sync(AGENT, "go")
    asking = Tool("ask", execute=lambda: MockRunner().add_response("*", "inner").run_sync(AGENT, "go").response)
    outer = AgentRunner(ListedLLM(calls(("ask", {})), "done"))
    result = await anyio.to_thread.run_sync(lambda: outer.run_sync(AGENT, "go", tools=[asking]))
    assert result.tool_calls[0].result == "inner"
