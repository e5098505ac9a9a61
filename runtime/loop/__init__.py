"""The tool loop, its events and its gates."""

from pinfold.runtime.loop.bus import AgentEventBus, EventBus, EventProfile, subscribe_profile
from pinfold.runtime.loop.gates import (
    AuditGate,
    Gate,
    GateCategory,
    GateResult,
    HumanApprovalGate,
    RateLimitGate,
    SafetyGate,
)
from pinfold.runtime.loop.mock import MockRunner
from pinfold.runtime.loop.runner import AgentRunner
from pinfold.runtime.loop.stream import RunStream

__all__ = [
    "AgentEventBus",
    "AgentRunner",
    "AuditGate",
    "EventBus",
    "EventProfile",
    "Gate",
    "GateCategory",
    "GateResult",
    "HumanApprovalGate",
    "MockRunner",
    "RateLimitGate",
    "RunStream",
    "SafetyGate",
    "subscribe_profile",
]
