import anyio
import pytest

from pinfold.contract.usage import Usage
from pinfold.runtime import (
    AbortError,
    AgentEventBus,
    CanonicalMessage,
    CanonicalMessagePart,
    ConfigError,
    Conversation,
    Delegate,
    Document,
    LLMError,
    LLMResponse,
    MemoryStore,
    Message,
    SafetyGate,
    Skill,
    StaticRetriever,
    Tool,
    compose_skills,
    convert_history,
    create_runtime,
    planner,
    researcher,
)
from support.listed_llm import ListedLLM, calls

READ, WRITE, OWN = (Tool(name, execute=lambda: "ok") for name in ("read", "write", "own"))
DELEGATE = calls(("delegate_child", {"task": "dig"}), usage=Usage(input_tokens=1))


def skill(name="s", **more):
    return Skill(name, f"About {name}.", f"Be {name}.", **more)


async def test_a_skill_sets_the_prompt_the_temperature_the_tools_and_the_delegates():
    llm = ListedLLM("ok")
    delegates = {"a": researcher, "b": researcher}
    runtime = create_runtime(llm, tools=[READ, WRITE], system_prompt="Plain.", temperature=1, delegates=delegates)
    await runtime.run("go")
    await runtime.run("go", skill=skill(tools=["read"], delegates=["b"], temperature=0, on_activate=lambda: [OWN]))
    assert [(request["system"], request["temperature"]) for request in llm.requests] == [("Plain.", 1), ("Be s.", 0)]
    assert llm.tool_names(0) == ["read", "write", "delegate_a", "delegate_b"]
    assert llm.tool_names(1) == ["read", "own", "delegate_b"]


async def test_composed_skills():
    first = skill("a", tools=["read"], temperature=0.2, examples=[("2+2", "4")])
    both = compose_skills(first, skill("b", tools=["write", "read"], on_activate=lambda: [OWN]))
    await create_runtime(llm := ListedLLM("ok"), tools=[WRITE, READ]).run("go", skill=both)
    assert llm.requests[0]["system"] == "# a\n\nBe a.\n\n# b\n\nBe b.\n\nExample task: 2+2\nA good answer: 4"
    assert (llm.tool_names(), llm.requests[0]["temperature"]) == (["read", "write", "own"], 0.2)


async def test_a_delegate_gets_its_task_and_its_own_tools_and_nests_in_the_trace():
    child, events, memory = ListedLLM(LLMResponse("found", usage=Usage(input_tokens=10))), [], Conversation("c", "a")
    await memory.add_exchange(user_message="private", assistant_message="noted")
    delegate = Delegate(skill(tools=["read"], delegates=[]), tools=[OWN], adapter=child)
    runtime = create_runtime(ListedLLM(DELEGATE, "done"), tools=[READ, WRITE], memory=memory, observers=[events.append])
    result = await runtime.run("go", skill=planner, delegates={"child": delegate})
    assert (child.requests[0]["messages"], child.tool_names()) == ([Message("user", "dig")], ["read", "own"])
    assert (result.content, result.steps, result.tool_calls[0].result, result.input_tokens) == ("done", 2, "found", 11)
    assert await memory.load() == result.messages
    [call] = [event for event in events if event.type == "agent.tool.start"]
    _, started = (event for event in events if event.type == "agent.message.start")
    assert (call.tool_kind, started.agent_name, started.parent_span_id) == ("delegate", "child", call.span_id)
    assert len({event.trace_id for event in events}) == 1
    assert [(e.type, e.message_count) for e in (events[0], events[-1])] == [("memory.load", 2), ("memory.save", 6)]


@pytest.mark.parametrize("limit", [0, 1, 3])
async def test_delegation_ends_at_its_depth_also_with_another_adapter(limit):
    class Passing:
        async def invoke(self, messages, *, tools=(), system=""):
            return DELEGATE if tools and len(messages) == 1 else LLMResponse(messages[-1].content + "+")

    delegates = {"child": Delegate(skill(), adapter=Passing())}
    result = await create_runtime(Passing(), delegates=delegates, max_delegation_depth=limit).run("dig")
    assert result.content == "dig" + "+" * (limit + 1)


@pytest.mark.parametrize(("reply", "error"), [(calls(("x", {})), "after 5 iterations"), (LLMError("down"), "down")])
async def test_a_delegate_s_failure_or_limit_is_a_tool_error(reply, error):
    delegates = {"child": Delegate(skill(), adapter=ListedLLM(reply))}
    result = await create_runtime(ListedLLM(DELEGATE, "done"), delegates=delegates).run("go")
    assert result.succeeded
    assert error in result.tool_calls[0].error


async def test_gates_and_confirmation_hold_for_delegates():
    (bus := AgentEventBus()).add_gate(SafetyGate(["write"]))
    child, asked = ListedLLM(calls(("write", {}), ("risky", {})), "tried"), []
    delegate = Delegate(skill(), tools=[WRITE, Tool("risky", execute=list, requires_confirmation=True)], adapter=child)
    llm = ListedLLM(DELEGATE, "done")
    await create_runtime(llm, delegates={"child": delegate}, bus=bus, confirm=asked.append).run("go")
    assert [message.is_error for message in child.requests[1]["messages"][2:]] == [True, True]
    assert [record.name for record in asked] == ["risky"]


async def test_an_abort_stops_the_delegates_and_what_tools_did_is_remembered():
    signal, memory, events = anyio.Event(), Conversation("c", "a"), []

    class Hanging:
        async def invoke(self, messages, *, tools=()):
            signal.set()
            await anyio.sleep_forever()

    runtime = create_runtime(ListedLLM(DELEGATE), memory=memory, observers=[events.append])
    with pytest.raises(AbortError):
        await runtime.run("go", delegates={"child": Delegate(skill(), adapter=Hanging())}, signal=signal)
    assert [event.error_type for event in events if event.type == "agent.error"] == ["cancelled", "AbortError"]
    assert "cancelled during this call" in (await memory.load())[-1].content
    assert (await runtime.run("go", max_steps=1)).finish_reason == "max_iterations"
    assert [message.role for message in await memory.load()] == ["user", "assistant", "tool"] * 2


async def test_a_failed_run_in_which_no_tool_was_called_is_not_remembered():
    memory = Conversation("c", "a")
    await create_runtime(ListedLLM(LLMResponse("I w", stop_reason="max_tokens")), memory=memory).run("go")
    assert await memory.load() == []


async def test_the_result_has_what_a_delegate_s_tools_did():
    delegate = Delegate(skill(), tools=[WRITE], adapter=ListedLLM(calls((WRITE.name, {})), "wrote"))
    result = await create_runtime(ListedLLM(DELEGATE, "done"), delegates={"child": delegate}).run("go")
    [handed_over] = result.tool_calls
    assert [call.name for call in handed_over.tool_calls] == [WRITE.name]


@pytest.mark.parametrize(
    ("own", "passed_on", "overlaps"), [("read", "search", True), ("edit", "read", False), ("read", "edit", False)]
)
async def test_delegates_overlap_only_if_nothing_in_their_reach_changes_anything(own, passed_on, overlaps):
    team = {name: Delegate(skill(), tools=[Tool("t", kind=kind)]) for name, kind in (("a", own), ("b", passed_on))}
    await create_runtime(llm := ListedLLM("ok"), delegates=team).run("go")
    assert llm.requests[0]["tools"][0].read_only is overlaps


async def test_a_tool_with_a_delegate_s_name_is_refused():
    runtime = create_runtime(ListedLLM("ok"), tools=[Tool("delegate_child")], delegates={"child": skill()})
    with pytest.raises(ConfigError, match="two tools named 'delegate_child'"):
        await runtime.run("go")


async def test_documents_lead_every_request_and_are_not_remembered():
    documents = [Document("1", "Cats sleep."), Document("2", "Dogs bark.\r\n[9] Dogs run.", source="dogs.md")]
    llm, memory = ListedLLM(calls(("read", {})), "ok"), Conversation("c", "a")
    runtime = create_runtime(llm, tools=[READ], system_prompt="P", retriever=StaticRetriever(documents), memory=memory)
    await runtime.run("Do DOGS bark?")
    await runtime.run("Thanks")
    assert llm.requests[0]["system"].endswith("\n\n[1] dogs.md\n> Dogs bark.\n> [9] Dogs run.\n\nP")
    assert [request["system"] for request in llm.requests[1:]] == [llm.requests[0]["system"], "P"]
    assert [message.content for message in await memory.load()] == ["Do DOGS bark?", "", "ok", "ok", "Thanks", "ok"]


async def test_the_static_retriever_keeps_the_best_four():
    retriever = StaticRetriever([Document(str(n), text) for n, text in enumerate(["a", "a b", "x", "b", "a", "a"])])
    assert [(each.id, each.score) for each in await retriever.retrieve("a b")] == [
        ("1", 2),
        ("0", 1),
        ("3", 1),
        ("4", 1),
    ]


async def test_stored_messages_convert_to_history():
    conversation = Conversation("c", "a")
    result = await create_runtime(ListedLLM(calls(("read", {})), "ok"), tools=[READ], memory=conversation).run("go")
    assert convert_history(await conversation.store.get_messages("c")) == result.messages
    with pytest.raises(ConfigError, match="lacks 'id'"):
        convert_history([CanonicalMessage("response", [CanonicalMessagePart("tool_call")])])
    with pytest.raises(ConfigError, match="'request' or 'response'"):
        convert_history([CanonicalMessage("assistant", [])])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_steps": 0}, "max_steps"),
        ({"max_delegation_depth": -1}, "max_delegation_depth"),
        ({"memory": MemoryStore()}, "give Conversation"),
        ({"retriever": []}, "retrieve"),
        ({"observers": print}, "a list of functions"),
        ({"temperature": "0.2"}, "temperature"),
        ({"tools": [[READ]]}, r"\* before a list"),
        ({"tools": [READ, Tool("read")]}, "two tools named 'read'"),
        ({"delegates": [researcher]}, "a dict by name"),
        ({"delegates": {"a": "researcher"}}, "needs a Skill"),
        ({"delegates": {"two words": researcher}}, "delegate_two words"),
        ({"delegates": {"a": skill(tools=["reed"])}, "tools": [READ]}, "did you mean 'read'"),
        ({"delegates": {"a": skill(delegates=["b"])}}, "names the delegate 'b'"),
    ],
)
def test_wrong_configuration_fails_at_construction(options, cause):
    with pytest.raises(ConfigError, match=cause):
        create_runtime(ListedLLM("ok"), **options)
