"""Agents, their roles, and presets."""

from pinfold.runtime.agents.agent import Agent
from pinfold.runtime.agents.presets import (
    ANALYSIS,
    EVIDENCE_QUALITY,
    INFORMATION_RETRIEVAL,
    INTENT_CLASSIFICATION,
    INTENT_ROUTING,
    ORCHESTRATION,
    QUALITY_GATE,
    QUALITY_REVIEW,
    RESPONSE_SYNTHESIS,
    RETRIEVAL_STRATEGY,
    ROUTING,
    analyst_role,
    coordinator_role,
    orchestrator_role,
    retrieval_role,
)
from pinfold.runtime.agents.roles import Capability, Judgment, JudgmentExample, Mission, Persona, Responsibility, Role

__all__ = [
    "ANALYSIS",
    "EVIDENCE_QUALITY",
    "INFORMATION_RETRIEVAL",
    "INTENT_CLASSIFICATION",
    "INTENT_ROUTING",
    "ORCHESTRATION",
    "QUALITY_GATE",
    "QUALITY_REVIEW",
    "RESPONSE_SYNTHESIS",
    "RETRIEVAL_STRATEGY",
    "ROUTING",
    "Agent",
    "Capability",
    "Judgment",
    "JudgmentExample",
    "Mission",
    "Persona",
    "Responsibility",
    "Role",
    "analyst_role",
    "coordinator_role",
    "orchestrator_role",
    "retrieval_role",
]
