"""Gives one run's events their trace fields, and sends them to its bus and its listener."""

import traceback
from typing import Any, NamedTuple

import anyio

from pinfold.runtime.errors import ConfigError
from pinfold.runtime.events import AGENT_EVENTS, ErrorEvent, Event, ToolCallIntent, ToolCallRejectedEvent
from pinfold.runtime.loop.bus import AgentEventBus, EventBus
from pinfold.runtime.loop.stream import Listener
from pinfold.runtime.loop.trace import new_id, place_of

_TYPE_OF = {cls: name for name, cls in AGENT_EVENTS.items()}
_LAST_WORDS_SECONDS = 5


class Span(NamedTuple):
    id: str
    parent_id: str | None

    def child(self) -> "Span":
        return Span(new_id(), self.id)


class Reporter:
    def __init__(self, bus: EventBus, listener: Listener | None, trace_id: str | None) -> None:
        self._bus = bus
        self._listener = listener
        self.run_id = new_id()
        self.trace_id, parent_id = place_of(self.run_id, trace_id)
        self.root = Span(new_id(), parent_id)

    @property
    def has_gates(self) -> bool:
        return isinstance(self._bus, AgentEventBus) and bool(self._bus._gates)

    def is_heard(self, cls: type[Event]) -> bool:
        return self._listener is not None or self._bus._is_heard(_TYPE_OF[cls])

    async def emit(self, cls: type[Event], span: Span, /, **fields: Any) -> None:
        if self.is_heard(cls):
            event = self._make(cls, span, fields)
            await self._bus.publish(event)
            if self._listener:
                await self._listener(event)

    async def emit_last(self, cls: type[Event], span: Span, /, **fields: Any) -> None:
        """Also while the run is being cancelled, so that no span stays open."""
        with anyio.move_on_after(_LAST_WORDS_SECONDS, shield=True):
            await self.emit(cls, span, **fields)

    async def fail(self, error: BaseException) -> None:
        """The last event of a run that raises."""
        if isinstance(error, Exception):
            about = {
                "error_type": type(error).__name__,
                "message": str(error),
                "stack_trace": "".join(traceback.format_exception(error)),
            }
        else:
            about = {"error_type": "cancelled", "message": "the run was cancelled"}
        await self.emit_last(ErrorEvent, self.root.child(), recoverable=False, **about)

    async def check(self, span: Span, /, **fields: Any) -> ToolCallIntent | ToolCallRejectedEvent | None:
        """What the gates made of an intent; None where there are none."""
        if not (isinstance(self._bus, AgentEventBus) and self._bus._gates):
            await self.emit(ToolCallIntent, span, **fields)
            return None
        decision = await self._bus.check(self._make(ToolCallIntent, span, fields))
        if self._listener:
            await self._listener(decision)
        return decision

    def _make(self, cls: type[Any], span: Span, fields: dict[str, Any]) -> Any:
        return cls(trace_id=self.trace_id, run_id=self.run_id, span_id=span.id, parent_span_id=span.parent_id, **fields)


def bus_or_new(bus: EventBus | None) -> EventBus:
    if not isinstance(bus, EventBus | None):
        raise ConfigError(f"bus must be an AgentEventBus, not {bus!r}")
    return bus or AgentEventBus()
