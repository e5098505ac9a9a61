"""Retells a session's events as those of a run: one iteration for each model call, in spans of the caller's trace."""

from typing import Any

from pinfold.contract import events as wire
from pinfold.contract.events import Event
from pinfold.runtime import events
from pinfold.runtime.loop.reporter import Reporter, Span

_NOT_CARRIED_OVER = frozenset({"type", "trace_id", "run_id", "span_id", "parent_span_id"})


class Mirror:
    def __init__(self, reporter: Reporter, max_iterations: int) -> None:
        self.iterations = 0
        self._reporter = reporter
        self._max_iterations = max_iterations
        self._iteration: Span | None = None
        self._spans: dict[str, Span] = {}  # of model calls and tool calls, by the session's id for them
        self._model_span = reporter.root
        self._model_end: wire.LlmEndEvent | None = None  # kept until it shows whether the reply had tool calls
        self._tool_calls = 0
        self._chunks = 0

    def span_of(self, event: Event) -> Span:
        """The call that it belongs to; else the latest model call."""
        return self._spans.get(event.span_id, self._model_span)

    async def retell(self, event: Event, cls: type[Event], **changes: Any) -> None:
        await self._reporter.emit(cls, self.span_of(event), **fields_for(cls, event) | changes)

    async def take(self, event: Event) -> None:
        """Publishes all but the events of tool calls, which have to pass the gates first."""
        match event:
            case wire.LlmStartEvent():
                await self._end_model_call()
                if self.iterations < self._max_iterations:  # one more is cut off at once
                    await self.end_iteration(has_more=True)
                    await self._start_iteration(event)
                self._model_span = self._open(event)
                await self.retell(event, events.LLMCallStartEvent, has_tools=True)
            case wire.LlmEndEvent():
                await self._end_model_call()
                self._model_end = event
            case wire.ToolIntentEvent():
                self._tool_calls += 1
                await self._end_model_call()
                self._open(event)
            case wire.MessageChunkEvent():
                self._chunks += 1
                await self.retell(event, events.MessageChunkEvent, chunk_index=self._chunks - 1)
            case wire.ReasoningEvent():
                await self.retell(event, events.ReasoningEvent)
            case wire.ErrorEvent():
                await self.report(event.error_type, event.message, recoverable=event.recoverable)
            case wire.NetworkBlockedEvent():
                await self.report("network_blocked", event.message, recoverable=True)

    async def end_iteration(self, *, has_more: bool) -> None:
        await self._end_model_call()
        if span := self._iteration:
            self._iteration = None
            counts = {"iteration": self.iterations - 1, "tool_calls_count": self._tool_calls}
            await self._reporter.emit(events.IterationEndEvent, span, **counts, has_more=has_more)

    async def report(self, error_type: str, message: str, *, recoverable: bool) -> None:
        span = self._reporter.root.child()
        await self._reporter.emit(
            events.ErrorEvent, span, error_type=error_type, message=message, recoverable=recoverable
        )

    async def _start_iteration(self, cause: Event) -> None:
        self._iteration, self._tool_calls = self._reporter.root.child(), 0
        counts = {"iteration": self.iterations, "max_iterations": self._max_iterations}
        self.iterations += 1
        await self._reporter.emit(events.IterationStartEvent, self._iteration, **counts, timestamp=cause.timestamp)

    async def _end_model_call(self) -> None:
        if end := self._model_end:
            self._model_end, has_calls = None, self._tool_calls > 0
            reason = "error" if end.estimated else "tool_calls" if has_calls else "stop"
            await self.retell(end, events.LLMCallEndEvent, has_tool_calls=has_calls, finish_reason=reason)

    def _open(self, event: Event) -> Span:
        span = self._spans[event.span_id] = (self._iteration or self._reporter.root).child()
        return span


def fields_for(cls: type[Event], event: Event) -> dict[str, Any]:
    return {name: value for name, value in event if name in cls.model_fields and name not in _NOT_CARRIED_OVER}
