"""One step of the tool loop: a model call and the tool call that it asks for. Both are instant."""

import asyncio
import itertools
import os
import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import peers
from harness import Row, Samples, at_most, faster, interleave

from pinfold.runtime import Agent, AgentEventBus, AgentRunner, LLMResponse, Message, Tool, ToolCall, tool

STEPS = 10
ROUNDS = 60
HISTORIES = (100, 1000, 10_000)

Run = Callable[[], Coroutine[Any, Any, None]]


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def blocking_add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def ours(function: Callable[..., Any], *, history: int = 0, heard: bool = False) -> Run:
    calls = itertools.count(1)

    class Instant:
        async def invoke(self, messages: Sequence[Message], *, tools: Sequence[Tool] = ()) -> LLMResponse:
            if (number := next(calls)) % STEPS == 0:
                return LLMResponse("done")
            return LLMResponse(tool_calls=[ToolCall(f"call{number}", "add", {"a": 2, "b": 3})], stop_reason="tool_use")

    bus = AgentEventBus()
    if heard:
        bus.subscribe("*", lambda event: None)
    runner, agent = AgentRunner(Instant(), bus), Agent("adder", tools=[tool(function, name="add")])
    earlier = [Message("assistant" if index % 2 else "user", f"message {index}") for index in range(history)]

    async def run() -> None:
        result = await runner.run(agent, "go", history=earlier, max_iterations=STEPS)
        _expect(result.response, [call.result for call in result.tool_calls])

    return run


def pydantic_ai(function: Callable[..., Any]) -> Run:
    if not peers.PYTHON.is_dir():
        raise SystemExit("pydantic-ai is not installed for comparison; run scripts/bench-peers")
    sys.path.append(str(peers.PYTHON))  # last, so that both use the same pydantic and anyio
    os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
    import pydantic_ai as peer
    from pydantic_ai.models.function import FunctionModel

    calls = itertools.count(1)

    async def instant(messages: object, info: object) -> Any:
        number = next(calls)
        call = peer.ToolCallPart("add", {"a": 2, "b": 3}, f"call{number}")
        # With no usage, FunctionModel would estimate one from the whole history, which a real model spares it.
        usage = peer.RequestUsage(input_tokens=1, output_tokens=1)
        return peer.ModelResponse([call if number % STEPS else peer.TextPart("done")], usage=usage)

    agent = peer.Agent(FunctionModel(instant), name="adder", tools=[peer.Tool(function, name="add")])

    async def run() -> None:
        result = await agent.run("go")
        parts = (part for message in result.all_messages() for part in message.parts)
        _expect(result.output, [part.content for part in parts if part.part_kind == "tool-return"])

    return run


def loop_step(socket: Path) -> Iterator[Row]:
    """The loop needs no daemon, so the socket is not used."""
    with asyncio.Runner() as loop:

        def a_step(*runs: Run) -> list[Samples]:
            timed = interleave(ROUNDS, *(partial(lambda run: loop.run(run()), run) for run in runs))
            return [Samples([seconds / STEPS for seconds in each.seconds]) for each in timed]

        plain, heard, peer = a_step(ours(add), ours(add, heard=True), pydantic_ai(add))
        yield faster("A step of the tool loop", plain, 15, "pydantic-ai", peer)
        yield faster("The same, with a subscriber to every event", heard, 5, "pydantic-ai, with none", peer)
        blocking, peer = a_step(ours(blocking_add), pydantic_ai(blocking_add))
        yield faster("The same, with a blocking tool", blocking, 5, "pydantic-ai", peer)
        steps = a_step(*(ours(add, history=length) for length in HISTORIES))
        for (fewer, before), (more, after) in itertools.pairwise(zip(HISTORIES, steps, strict=True)):
            yield at_most(f"A step after {more:,} messages", after, more / fewer, f"after {fewer:,}", before)


def _expect(answer: str, results: list[int]) -> None:
    if (answer, results) != ("done", [5] * (STEPS - 1)):
        raise RuntimeError(f"the run went wrong: it answered {answer!r} after {results}")
