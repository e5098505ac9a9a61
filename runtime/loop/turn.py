"""The tool calls of one reply. All are gated first. Then they run in order, and neighbours that only read overlap."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import anyio
import anyio.lowlevel

from pinfold.runtime.events import ToolCallEndEvent, ToolCallRejectedEvent, ToolCallStartEvent
from pinfold.runtime.llm import ToolCall
from pinfold.runtime.loop.reporter import Reporter, Span
from pinfold.runtime.loop.toolbox import Toolbox
from pinfold.runtime.loop.trace import under
from pinfold.runtime.run import ToolCallRecord, result_text

_CHARACTERS_A_TOKEN = 4
_NOT_BEGUN = "the run was cancelled before this call"
_CUT_OFF = "the run was cancelled during this call, which may have had its effect"


class Turn:
    def __init__(self, calls: Sequence[ToolCall], box: Toolbox, reporter: Reporter) -> None:
        self._calls, self._box, self._reporter = list(calls), box, reporter
        self._done: dict[int, ToolCallRecord] = {}

    @property
    def records(self) -> list[ToolCallRecord]:
        """One for each call, in their order, also after a cancellation."""
        return [self._done.get(index) or _failed(call, _NOT_BEGUN) for index, call in enumerate(self._calls)]

    async def run(self, parent: Span) -> None:
        allowed: list[tuple[int, Span]] = []
        for index, call in enumerate(self._calls):
            span = parent.child()
            decision = await self._reporter.check(span, **self._about(call))
            if isinstance(decision, ToolCallRejectedEvent):
                self._done[index] = rejected(call, decision)
                continue
            if decision is not None and isinstance(call.input, dict):
                self._calls[index] = replace(call, input=decision.arguments)
            allowed.append((index, span))
        for only_reads, neighbours in groupby(allowed, key=lambda each: self._only_reads(each[0])):
            batch = list(neighbours)
            if only_reads and len(batch) > 1:
                async with anyio.create_task_group() as group:
                    for index, span in batch:
                        group.start_soon(self._run_call, index, span)
            else:
                for index, span in batch:
                    await self._run_call(index, span)

    async def _run_call(self, index: int, span: Span) -> None:
        call, reporter = self._calls[index], self._reporter
        about, began = self._about(call), time.perf_counter()
        try:
            await reporter.emit(ToolCallStartEvent, span, **about)
            began, self._done[index] = time.perf_counter(), _failed(call, _CUT_OFF)
            with under(reporter.trace_id, span.id):
                self._done[index] = record = await self._box.call(call)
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
        if index + 1 < len(self._calls):
            await anyio.lowlevel.checkpoint()  # no further change may begin once the run is cancelled

    def _only_reads(self, index: int) -> bool:
        tool = self._box.tools.get(self._calls[index].name)
        return tool is None or tool._only_reads

    def _about(self, call: ToolCall) -> dict[str, Any]:
        tool = self._box.tools.get(call.name)
        return {
            "tool_call_id": call.id,
            "tool_name": call.name,
            "tool_kind": tool.kind if tool else "other",
            "arguments": call.input if isinstance(call.input, dict) else {},
        }


def rejected(call: ToolCall, rejection: ToolCallRejectedEvent) -> ToolCallRecord:
    return _failed(call, f"the call was rejected: {rejection.reason}")


def _failed(call: ToolCall, error: str) -> ToolCallRecord:
    return ToolCallRecord(call.id, call.name, call.input, error=error)
