"""A runner for tests, which answers from a table and calls no model."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self, Unpack

import anyio

from pinfold.contract.usage import Usage
from pinfold.runtime import events
from pinfold.runtime.budget import charge, remaining_usd, why_spent
from pinfold.runtime.checks import require_count
from pinfold.runtime.errors import ConfigError, RunError
from pinfold.runtime.llm import Message, ToolCall
from pinfold.runtime.loop.blocking import Runner
from pinfold.runtime.loop.bus import EventBus
from pinfold.runtime.loop.calling import describe, until_signal
from pinfold.runtime.loop.model import json_in
from pinfold.runtime.loop.options import check_run, opening_messages
from pinfold.runtime.loop.reporter import Reporter, bus_or_new
from pinfold.runtime.loop.stream import Listener, RunStream
from pinfold.runtime.loop.turn import rejected
from pinfold.runtime.run import AgentLike, OutputT, RunOptions, RunResult, ToolCallRecord, result_message
from pinfold.runtime.schemas import output_schema


@dataclass(frozen=True)
class MockCall:
    message: str
    agent_name: str
    model: str | None
    timestamp: datetime


@dataclass(frozen=True)
class _Response:
    content: str
    usage: Usage
    tool_calls: Sequence[ToolCallRecord] = ()
    delay: float = 0
    error: Exception | None = None


class MockRunner(Runner):
    """Answers with the first response whose trigger is in the message, else with that of `*`, else with an echo."""

    def __init__(self, *, bus: EventBus | None = None) -> None:
        self.bus = bus_or_new(bus)
        self.call_history: list[MockCall] = []
        self._responses: dict[str, _Response] = {}

    def add_response(
        self,
        trigger: str,
        content: str = "",
        *,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cost_usd: float | None = 0.0,
        tool_calls: Sequence[Mapping[str, Any]] = (),
        delay: float = 0,
        error: Exception | str | None = None,
    ) -> Self:
        """A tool call has a `name`, and may have `arguments` and a `result` or an `error`. No tool really runs."""
        if not isinstance(trigger, str) or not isinstance(content, str):
            raise ConfigError("a trigger and its content are text, as in add_response('hello', 'Hi', input_tokens=3)")
        require_count(input_tokens, "input_tokens", 0)
        require_count(output_tokens, "output_tokens", 0)
        if not isinstance(delay, int | float) or not 0 <= delay <= math.inf:
            raise ConfigError(f"delay is a number of seconds, not {delay!r}")
        if not isinstance(error, Exception | str | None):
            raise ConfigError(f"error must be an exception or its message, not {error!r}")
        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cost_usd=cost_usd)
        failure = RunError(error) if isinstance(error, str) else error
        self._responses.setdefault(trigger, _Response(content, usage, [*map(_record, tool_calls)], delay, failure))
        return self

    def clear(self) -> Self:
        """Forgets the responses and the calls."""
        self._responses.clear()
        self.call_history.clear()
        return self

    async def run(self, agent: AgentLike, message: str, **options: Unpack[RunOptions[OutputT]]) -> RunResult[OutputT]:
        check_run(agent, message, options, takes_images=True)
        return await self._run(agent, message, options)

    def stream(self, agent: AgentLike, message: str, **options: Unpack[RunOptions[OutputT]]) -> RunStream[OutputT]:
        """A response's `error` is the stream's last event, and is not raised."""
        check_run(agent, message, options, takes_images=True)

        async def run(listener: Listener) -> RunResult:
            simulated = self._response_to(message).error
            try:
                return await self._run(agent, message, options, listener)
            except Exception as error:
                if error is not simulated:
                    raise
                return RunResult("", finish_reason="error", error=describe(error))

        return RunStream(run)

    def _response_to(self, message: str) -> _Response:
        trigger = next((each for each in self._responses if each != "*" and each in message), "*")
        return self._responses.get(trigger) or _Response(f"Mock response to: {message}", Usage())

    async def _run(
        self, agent: AgentLike, message: str, options: RunOptions, listener: Listener | None = None
    ) -> RunResult:
        began, reporter = time.perf_counter(), Reporter(self.bus, listener, options.get("trace_id"))
        try:
            await reporter.emit(events.MessageStartEvent, reporter.root, agent_name=agent.name)
            result = await until_signal(options.get("signal"), partial(self._answer, agent, message, options, reporter))
        except BaseException as error:
            await reporter.fail(error)
            raise
        await reporter.emit(
            events.MessageCompleteEvent,
            reporter.root,
            agent_name=agent.name,
            response=result.response,
            usage=result.usage,
            model=agent.model or "mock",
            finish_reason=result.finish_reason,
        )
        return replace(result, duration=time.perf_counter() - began)

    async def _answer(self, agent: AgentLike, message: str, options: RunOptions, reporter: Reporter) -> RunResult:
        parse = None if options.get("output_schema") is None else output_schema(options["output_schema"])[1]
        messages = opening_messages(message, options)
        if remaining_usd() == 0:
            return RunResult("", finish_reason="budget", error=why_spent(), messages=messages)
        self.call_history.append(MockCall(message, agent.name, agent.model, datetime.now(UTC)))
        response = self._response_to(message)
        await anyio.sleep(response.delay)
        if response.error is not None:
            raise response.error
        charge(response.usage)
        records = [await _simulate(record, reporter) for record in response.tool_calls]
        if records:
            messages.append(Message("assistant", tool_calls=[ToolCall(r.id, r.name, r.arguments) for r in records]))
            messages += map(result_message, records)
        messages.append(Message("assistant", response.content))
        await reporter.emit(events.MessageChunkEvent, reporter.root, block_id=reporter.root.id, delta=response.content)
        result = RunResult(response.content, usage=response.usage, iterations=1, tool_calls=records, messages=messages)
        try:
            return replace(result, output=parse(json_in(response.content))) if parse else result
        except ValueError as error:
            return replace(
                result, finish_reason="invalid_output", error=f"the answer does not meet the schema: {error}"
            )


def _record(call: Mapping[str, Any]) -> ToolCallRecord:
    known = isinstance(call, Mapping) and call.keys() <= {"name", "arguments", "result", "error"}
    if not known or not isinstance(call.get("name"), str) or not isinstance(call.get("arguments", {}), dict):
        raise ConfigError(f"a mock tool call is like {{'name': 'add', 'arguments': {{}}, 'result': 5}}, not {call!r}")
    return ToolCallRecord(
        "", call["name"], call.get("arguments", {}), result=call.get("result"), error=call.get("error")
    )


async def _simulate(record: ToolCallRecord, reporter: Reporter) -> ToolCallRecord:
    span = reporter.root.child()
    record = replace(record, id=f"call_{span.id}")
    about = {"tool_call_id": record.id, "tool_name": record.name, "tool_kind": "other", "arguments": record.arguments}
    if reporter.has_gates and (decision := await reporter.check(span, **about)):
        if isinstance(decision, events.ToolCallRejectedEvent):
            return rejected(ToolCall(record.id, record.name, record.arguments), decision)
        record, about = replace(record, arguments=decision.arguments), {**about, "arguments": decision.arguments}
    await reporter.emit(events.ToolCallStartEvent, span, **about)
    await reporter.emit(events.ToolCallEndEvent, span, **about, result=record.result, error=record.error, duration=0)
    return record
