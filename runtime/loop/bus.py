"""Delivers events to their subscribers, and tool calls to the gates."""

import difflib
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, get_args

from pinfold.contract.model import suggest
from pinfold.runtime.checks import require_function
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.events import AGENT_EVENTS, Event, ToolCallIntent, ToolCallRejectedEvent
from pinfold.runtime.loop.calling import describe, settled
from pinfold.runtime.loop.gates import AuditGate, Gate, GateCategory, GateResult

Handler = Callable[[Any], object]
"""Takes the class of the event that it subscribed to. It may be async."""
Unsubscribe = Callable[[], None]

_log = logging.getLogger("pinfold.runtime")
_A_TYPO_APART = 0.9


class EventProfile(StrEnum):
    UX = "ux"
    OBSERVABILITY = "obs"
    DEBUG = "debug"
    TOOLS = "tools"
    STREAMING = "stream"

    @property
    def types(self) -> frozenset[str]:
        match self:
            case EventProfile.OBSERVABILITY:
                return frozenset(AGENT_EVENTS) - EventProfile.STREAMING.types
            case EventProfile.TOOLS:
                return frozenset(name for name in AGENT_EVENTS if name.startswith("agent.tool."))
            case EventProfile.STREAMING:
                return frozenset({"agent.message.chunk"})
        return frozenset(AGENT_EVENTS)


@dataclass(frozen=True, eq=False)
class _Subscription:
    types: frozenset[str]
    handler: Handler
    priority: int


class EventBus:
    """An event's handlers run one at a time, highest priority first. One that raises is logged, and the rest go on."""

    def __init__(self) -> None:
        # Replaced, never changed, so that a handler may subscribe or unsubscribe.
        self._subscriptions: tuple[_Subscription, ...] = ()
        self._middleware: tuple[Handler, ...] = ()
        self._heard: frozenset[str] = frozenset()

    def subscribe(self, event_type: str | Iterable[str], handler: Handler, *, priority: int = 0) -> Unsubscribe:
        """To one type, to several, or with `*` to all."""
        require_function(handler, "a handler")
        if isinstance(event_type, EventProfile):
            event_type = event_type.types
        several = isinstance(event_type, Iterable) and not isinstance(event_type, str)
        types = frozenset(map(_checked_type, event_type if several else [event_type]))
        added = _Subscription(types, handler, priority)
        self._keep([*self._subscriptions, added])
        return lambda: self._keep(each for each in self._subscriptions if each is not added)

    def add_middleware(self, middleware: Handler) -> None:
        """It sees each event before the handlers, and returns it, another in its place, or None to drop it."""
        require_function(middleware, "middleware")
        self._middleware += (middleware,)

    def _is_heard(self, event_type: str) -> bool:
        """If not, there is no need to make the event."""
        return event_type in self._heard or "*" in self._heard or bool(self._middleware)

    async def publish(self, event: Event) -> None:
        for middleware in self._middleware:
            try:
                passed = await settled(middleware(event))
            except Exception:
                _log.exception("Middleware failed, so an event of type %s was dropped", event.type)
                return  # it may have been there to take out a secret
            if not isinstance(passed, Event):
                return
            event = passed
        for subscription in self._subscriptions:
            if event.type in subscription.types or "*" in subscription.types:
                try:
                    if (returned := subscription.handler(event)) is not None:
                        await settled(returned)
                except Exception:
                    _log.exception("A handler of %s failed", event.type)

    def _keep(self, subscriptions: Iterable[_Subscription]) -> None:
        self._subscriptions = tuple(sorted(subscriptions, key=lambda each: -each.priority))
        self._heard = frozenset(name for each in self._subscriptions for name in each.types)


class AgentEventBus(EventBus):
    """A bus with gates. They are asked in the order of their categories, and the first block is final."""

    def __init__(self) -> None:
        super().__init__()
        self._gates: list[Gate] = []

    def add_gate(self, gate: Gate) -> None:
        whole = isinstance(getattr(gate, "category", None), GateCategory) and callable(getattr(gate, "check", None))
        if not whole or isinstance(gate, type):
            raise ConfigError(f"{gate!r} is not a gate: an object with a GateCategory as `category`, and `check`")
        self._gates = sorted([*self._gates, gate], key=lambda each: each.category)

    async def check(self, intent: ToolCallIntent) -> ToolCallIntent | ToolCallRejectedEvent:
        """Publishes and returns the intent, with the arguments to use, or the rejection in its place."""
        decision = await self._decide(intent)
        await self.publish(decision)
        return decision

    async def _decide(self, original: ToolCallIntent) -> ToolCallIntent | ToolCallRejectedEvent:
        intent = original
        for gate in self._gates:
            try:
                result = await settled(gate.check(intent))
                if not isinstance(result, GateResult):
                    raise TypeError(f"a gate must return a GateResult, not {result!r}")
            except Exception as error:
                result = GateResult.block(f"a gate failed: {describe(error)}")
            if result.allowed is not True:
                return await self._reject(original, gate, str(result.reason))
            if result.arguments is not None:
                intent = intent.model_copy(update={"arguments": result.arguments})
        return intent

    async def _reject(self, intent: ToolCallIntent, gate: Gate, reason: str) -> ToolCallRejectedEvent:
        rejection = ToolCallRejectedEvent(
            **{name: value for name, value in intent if name not in ("type", "timestamp")},
            reason=reason,
            gate_name=str(getattr(gate, "name", type(gate).__name__)),
            gate_category=gate.category.name.lower(),
            original_intent=intent,
        )
        for audit in self._gates:
            if isinstance(audit, AuditGate):
                try:
                    await audit._record(rejection)
                except Exception:
                    _log.exception("The rejection of a call of %s could not be recorded", intent.tool_name)
        return rejection


def subscribe_profile(
    bus: EventBus, profile: EventProfile | str, handler: Handler, *, priority: int = 0
) -> Unsubscribe:
    if profile not in list(EventProfile):
        raise ConfigError(f"there is no profile {profile!r}; {suggest(str(profile), EventProfile)}")
    return bus.subscribe(EventProfile(profile).types, handler, priority=priority)


def _checked_type(name: object) -> str:
    if not isinstance(name, str):
        raise ConfigError(f"an event's type is text, such as 'agent.tool.end', not {name!r}")
    if "*" in name and name != "*":
        raise ConfigError(f"{name!r} is not a type, and `*` works only alone; give a list of types or a profile")
    if name == "*" or name in (known := _types_under(Event)):
        return name
    # Any other name may be that of a program's own event, unless it is all but one of ours.
    dotted = name.replace(":", ".")
    shortened = [each for each in known if each.partition(".")[2] == dotted and "." in dotted]
    if name.startswith("agent.") or shortened or difflib.get_close_matches(dotted, known, cutoff=_A_TYPO_APART):
        raise ConfigError(f"no event has the type {name!r}; {suggest(name, shortened or known)}")
    return name


def _types_under(cls: type[Event]) -> set[str]:
    return set(get_args(cls.model_fields["type"].annotation)).union(*map(_types_under, cls.__subclasses__()))
