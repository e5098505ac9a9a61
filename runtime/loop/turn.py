"""The tool calls of one reply: all are gated in order, and then those allowed run at once."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import anyio

from pinfold.runtime.events import ToolCallEndEvent, ToolCallRejectedEvent, ToolCallStartEvent
from pinfold.runtime.llm import ToolCall
from pinfold.runtime.loop.reporter import Reporter, Span
from pinfold.runtime.loop.toolbox import Toolbox
from pinfold.runtime.loop.trace import under
from pinfold.runtime.run import ToolCallRecord, result_text

_CHARACTERS_A_TOKEN = 4


async def run_tools(calls: Sequence[ToolCall], box: Toolbox, reporter: Reporter, parent: Span) -> list[ToolCallRecord]:
    """One record for each call, in their order."""
    records: dict[int, ToolCallRecord] = {}
    allowed: list[tuple[int, ToolCall, Span]] = []
    for index, call in enumerate(calls):
        span = parent.child()
        decision = await reporter.check(span, **_about(call, box))
        if isinstance(decision, ToolCallRejectedEvent):
            records[index] = rejected(call, decision)
        elif decision is not None and isinstance(call.input, dict):
            allowed.append((index, replace(call, input=decision.arguments), span))
        else:
            allowed.append((index, call, span))

    async def run(index: int, call: ToolCall, span: Span) -> None:
        records[index] = await _run_tool(call, box, reporter, span)

    if len(allowed) == 1:  # the usual case, and a task group would cost more than the rest of the step
        await run(*allowed[0])
    else:
        async with anyio.create_task_group() as group:
            for each in allowed:
                group.start_soon(run, *each)
    return [records[index] for index in range(len(calls))]


def rejected(call: ToolCall, rejection: ToolCallRejectedEvent) -> ToolCallRecord:
    return ToolCallRecord(call.id, call.name, call.input, error=f"the call was rejected: {rejection.reason}")


async def _run_tool(call: ToolCall, box: Toolbox, reporter: Reporter, span: Span) -> ToolCallRecord:
    about, began = _about(call, box), time.perf_counter()
    try:
        await reporter.emit(ToolCallStartEvent, span, **about)
        began = time.perf_counter()
        with under(reporter.trace_id, span.id):
            record = await box.call(call)
    except BaseException:
        duration = time.perf_counter() - began
        await reporter.emit_last(ToolCallEndEvent, span, **about, error="the run was cancelled", duration=duration)
        raise
    if reporter.is_heard(ToolCallEndEvent):
        await reporter.emit(
            ToolCallEndEvent,
            span,
            **about,
            result=record.result,
            error=record.error,
            duration=time.perf_counter() - began,
            result_tokens=-(-len(result_text(record)) // _CHARACTERS_A_TOKEN),
        )
    return record


def _about(call: ToolCall, box: Toolbox) -> dict[str, Any]:
    return {
        "tool_call_id": call.id,
        "tool_name": call.name,
        "tool_kind": box.tools[call.name].kind if call.name in box.tools else "other",
        "arguments": call.input if isinstance(call.input, dict) else {},
    }
