"""The order of one reply's calls, tools that are methods, and their context."""

import anyio
import pytest

from pinfold.runtime import (
    AbortError,
    Agent,
    AgentRunner,
    ConfigError,
    Delegate,
    RunContext,
    Skill,
    create_runtime,
    tool,
)
from support.listed_llm import ListedLLM, calls


async def run(tools, *wanted, **options):
    return await AgentRunner(ListedLLM(calls(*wanted), "done")).run(Agent("a", tools=tools), "go", **options)


async def test_a_change_waits_for_the_calls_before_it_and_holds_up_those_after_it():
    log = []

    async def work(name: str):
        log.append(f"<{name}")
        for _ in range(20):
            await anyio.sleep(0)
        log.append(f"{name}>")

    tools = [tool(work, name="look", kind="read"), tool(work, name="change")]
    tools.append(tool(work, name="post", kind="fetch", read_only=False))
    order = ["look", "look", "change", "post", "look"]
    await run(tools, *((name, {"name": str(number)}) for number, name in enumerate(order)))
    assert (set(log[:2]), set(log[2:4])) == ({"<0", "<1"}, {"0>", "1>"})
    assert log[4:] == ["<2", "2>", "<3", "3>", "<4", "4>"]


async def test_no_change_begins_after_an_abort_and_every_call_has_a_record():
    signal = anyio.Event()

    @tool
    async def change(n: int):
        if n == 2:
            signal.set()
            await anyio.sleep_forever()
        return n

    with pytest.raises(AbortError) as raised:
        await run([change], *(("change", {"n": n}) for n in (1, 2, 3)), signal=signal)
    done, cut, left = raised.value.partial.tool_calls
    assert (done.result, "during this call" in cut.error, "before this call" in left.error) == (1, True, True)


class Shop:
    def __init__(self, stock):
        self.stock, self.log = stock, []

    def open(self):
        self.log.append("open")

    async def close(self):
        self.log.append("close")

    @tool(init=open, dispose=close)
    async def look(self: "Shop", item: str) -> "int | Shop":
        """Count an item."""
        await anyio.sleep(0)
        return self.stock[item]

    @tool
    @staticmethod
    def hours(day: str):
        return f"{day}: 9 to 5"


async def test_a_method_is_the_tool_of_its_object():
    near, far = Shop({"tea": 1}), Shop({"tea": 2})
    assert (list(near.look.input_schema["properties"]), near.look.description) == (["item"], "Count an item.")
    for shop, count in ((near, 1), (far, 2)):
        result = await run([shop.look, shop.hours], ("look", {"item": "tea"}), ("hours", {"day": "Mon"}))
        assert ([call.result for call in result.tool_calls], shop.log) == ([count, "Mon: 9 to 5"], ["open", "close"])
    assert await far.look("tea") == 2
    with pytest.raises(ConfigError, match="take it from an object"):
        Agent("a", tools=[Shop.look])


async def test_runs_that_overlap_share_the_init_of_one_object_s_method():
    shop = Shop({"tea": 1})

    @tool
    async def ask_another():
        return (await run([shop.look], ("look", {"item": "tea"}))).response

    await run([shop.look, ask_another], ("look", {"item": "tea"}), ("ask_another", {}))
    assert shop.log == ["open", "close"]


@tool
def balance(context: RunContext[dict], account: str):
    return context.deps[account], context.agent_name, context.tool_call_id, context.trace_id


async def test_a_tool_gets_its_run_s_context_and_the_model_cannot_set_it():
    assert list(balance.input_schema["properties"]) == ["account"]
    wanted = ("balance", {"account": "x"}), ("balance", {"account": "x", "context": {"deps": {"x": 9}}})
    honest, forged = (await run([balance], *wanted, deps={"x": 1}, trace_id="t")).tool_calls
    assert honest.result == (1, "a", "c0", "t")
    assert "context: Unexpected" in forged.error


async def test_deps_come_from_the_runner_and_reach_delegates():
    replies = calls(("balance", {"account": "x"})), "done"
    result = await AgentRunner(ListedLLM(*replies), deps={"x": 2}).run(Agent("a", tools=[balance]), "go")
    assert result.tool_calls[0].result[0] == 2
    clerk = Delegate(Skill("clerk", "", ""), tools=[balance], adapter=ListedLLM(*replies))
    runtime = create_runtime(ListedLLM(calls(("delegate_clerk", {"task": "?"})), "done"), delegates={"clerk": clerk})
    assert (await runtime.run("go", deps={"x": 3})).tool_calls[0].tool_calls[0].result[:2] == (3, "clerk")
    with pytest.raises(ConfigError, match="give them as deps="):
        await runtime.run("go")


async def test_deps_are_needed_only_by_a_tool_that_names_their_type():
    def whoami(context: RunContext[dict | None]):
        return context.deps

    assert (await run([tool(whoami)], ("whoami", {}))).tool_calls[0].error is None
    with pytest.raises(ConfigError, match="balance takes a RunContext with deps"):
        await run([balance])
