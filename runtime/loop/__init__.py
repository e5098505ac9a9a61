"""The tool loop, its events and its gates."""

from pinfold.runtime.loop.bus import AgentEventBus, EventBus, EventProfile, subscribe_profile
from pinfold.runtime.loop.front import Delegate, Memory, Runtime, TaskOptions, create_runtime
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
from pinfold.runtime.loop.retrieval import Document, Retriever, StaticRetriever
from pinfold.runtime.loop.runner import AgentRunner
from pinfold.runtime.loop.skills import Skill, compose_skills, planner, researcher
from pinfold.runtime.loop.stream import RunStream

__all__ = [
    "AgentEventBus",
    "AgentRunner",
    "AuditGate",
    "Delegate",
    "Document",
    "EventBus",
    "EventProfile",
    "Gate",
    "GateCategory",
    "GateResult",
    "HumanApprovalGate",
    "Memory",
    "MockRunner",
    "RateLimitGate",
    "Retriever",
    "RunStream",
    "Runtime",
    "SafetyGate",
    "Skill",
    "StaticRetriever",
    "TaskOptions",
    "compose_skills",
    "create_runtime",
    "planner",
    "researcher",
    "subscribe_profile",
]
