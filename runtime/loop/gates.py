"""Gates decide whether a tool call may run."""

import math
import re
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from time import monotonic
from typing import Any, Protocol

import anyio

from pinfold.runtime.checks import require_count, require_function
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.events import ToolCallIntent, ToolCallRejectedEvent
from pinfold.runtime.loop.calling import settled, unblocked

Decision = ToolCallIntent | ToolCallRejectedEvent

_SHORTEST_SLIP = 5  # shorter words are often a letter apart, as `lock` is from `block`


class GateCategory(IntEnum):
    """In the order in which they are asked."""

    SAFETY = 0
    RATE_LIMIT = 1
    APPROVAL = 2
    AUDIT = 3


@dataclass(frozen=True)
class GateResult:
    allowed: bool
    _: KW_ONLY
    reason: str = ""
    arguments: dict[str, Any] | None = None

    @classmethod
    def allow(cls) -> "GateResult":
        return cls(True)

    @classmethod
    def block(cls, reason: str) -> "GateResult":
        return cls(False, reason=reason)

    @classmethod
    def modify(cls, arguments: dict[str, Any]) -> "GateResult":
        """Allows the call with these arguments instead, which later gates then see."""
        return cls(True, arguments=dict(arguments))


class Gate(Protocol):
    """One that raises, or answers with anything but a GateResult, blocks the call."""

    @property
    def category(self) -> GateCategory: ...

    def check(self, intent: ToolCallIntent) -> GateResult | Awaitable[GateResult]: ...


class SafetyGate:
    """Blocks tools by name: text must be the whole name, and a compiled pattern may match anywhere in it."""

    category = GateCategory.SAFETY

    def __init__(self, blocked: Iterable[str | re.Pattern[str]]) -> None:
        self._tools = _ToolNames(blocked, "SafetyGate")

    def check(self, intent: ToolCallIntent) -> GateResult:
        if intent.tool_name in self._tools:
            return GateResult.block(f"the tool {intent.tool_name} is not allowed")
        return GateResult.allow()


class RateLimitGate:
    """One token bucket for all tools. It starts full, and blocks a call rather than delay it."""

    category = GateCategory.RATE_LIMIT

    def __init__(self, *, calls_per_minute: float = 60, burst_size: int | None = None) -> None:
        rate = calls_per_minute
        if isinstance(rate, bool) or not isinstance(rate, int | float) or not 0 < rate < math.inf:
            raise ConfigError(f"calls_per_minute must be a number above zero, not {rate!r}")
        self._burst_size = max(1, int(rate)) if burst_size is None else burst_size
        require_count(self._burst_size, "burst_size")
        self._calls_per_minute = rate
        self._tokens = float(self._burst_size)
        self._filled_at = monotonic()

    def check(self, intent: ToolCallIntent) -> GateResult:
        now = monotonic()
        self._tokens = min(self._burst_size, self._tokens + (now - self._filled_at) * self._calls_per_minute / 60)
        self._filled_at = now
        if self._tokens < 1:
            wait = math.ceil((1 - self._tokens) * 60 / self._calls_per_minute)
            return GateResult.block(f"over {self._calls_per_minute:g} tool calls a minute; the next is due in {wait} s")
        self._tokens -= 1
        return GateResult.allow()


class HumanApprovalGate:
    """Asks one question at a time, about the named tools or else all. Only the answer `True` approves."""

    category = GateCategory.APPROVAL

    def __init__(
        self,
        ask: Callable[[ToolCallIntent], bool | Awaitable[bool]] | None = None,
        *,
        tools: Iterable[str | re.Pattern[str]] | None = None,
        auto_approve: bool = False,
    ) -> None:
        if ask is not None:
            require_function(ask, "HumanApprovalGate's callback")
        if not isinstance(auto_approve, bool):
            raise ConfigError(f"auto_approve must be True or False, not {auto_approve!r}")
        self._ask = ask
        self._tools = None if tools is None else _ToolNames(tools, "HumanApprovalGate")
        self._auto_approve = auto_approve
        self._asking = anyio.Lock()

    async def check(self, intent: ToolCallIntent) -> GateResult:
        if self._auto_approve or (self._tools is not None and intent.tool_name not in self._tools):
            return GateResult.allow()
        if self._ask is None:
            return GateResult.block("it needs approval, and there is nobody to ask")
        async with self._asking:
            answer = await unblocked(self._ask, intent)
        return GateResult.allow() if answer is True else GateResult.block("it was not approved")


class AuditGate:
    """Records every decision: the intent of a call that is allowed, and the rejection of one that is not.

    They go to `log`, or without one to `entries`. A call that cannot be recorded does not run.
    """

    category = GateCategory.AUDIT

    def __init__(self, log: Callable[[Decision], object] | None = None) -> None:
        self.entries: list[Decision] = []
        self._log = self.entries.append if log is None else log
        require_function(self._log, "AuditGate's log")

    async def check(self, intent: ToolCallIntent) -> GateResult:
        await self._record(intent)
        return GateResult.allow()

    async def _record(self, decision: Decision) -> None:
        await settled(self._log(decision))


class _ToolNames:
    def __init__(self, names: Iterable[str | re.Pattern[str]], owner: str) -> None:
        listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else None
        if listed is None or not all(isinstance(name, str | re.Pattern) for name in listed):
            raise ConfigError(f"{owner} takes a list of tool names or compiled patterns, not {names!r}")
        for name in listed:
            if isinstance(name, str) and not re.fullmatch(r"[\w.-]+", name):
                raise ConfigError(f"{owner} matches tools' names, and {name!r} is none; for a pattern, use re.compile")
        self._names, self._owner = listed, owner

    def __contains__(self, name: str) -> bool:
        return any(each == name if isinstance(each, str) else each.search(name) for each in self._names)

    def refuse_slips(self, offered: Collection[str]) -> None:
        """A bus may serve other agents, so a name that this one lacks is wrong only if it is all but one of its own."""
        for name in (each for each in self._names if isinstance(each, str) and each not in offered):
            for meant in offered:
                if meant not in self and _is_slip(name, meant):
                    cure = f"if another agent's tool is meant, write re.compile('^{name}$')"
                    raise ConfigError(f"{self._owner} names {name!r}, which would let the tool {meant!r} pass; {cure}")


def refuse_mistyped_names(gates: Iterable[Gate], offered: Collection[str]) -> None:
    for gate in gates:
        if isinstance(gate, SafetyGate | HumanApprovalGate) and gate._tools is not None:
            gate._tools.refuse_slips(offered)


def _is_slip(one: str, other: str) -> bool:
    """They differ in case or punctuation, or by one letter left out or moved. `get_user` is no slip for `set_user`."""
    one, other = (re.sub(r"[\W_]", "", name).casefold() for name in (one, other))
    if min(len(one), len(other)) < _SHORTEST_SLIP:
        return one == other
    is_moved = sorted(one) == sorted(other) and not _shortened(one).isdisjoint(_shortened(other))
    return is_moved or one in _shortened(other) or other in _shortened(one)


def _shortened(name: str) -> set[str]:
    return {name[:index] + name[index + 1 :] for index in range(len(name))}
