"""Workflows, loops and topologies."""

from pinfold.runtime.workflows.compose import Parallel, ParallelResult, Sequential, collect_by_name, collect_contents
from pinfold.runtime.workflows.goals import (
    EvaluatorChain,
    GoalEvaluatorProtocol,
    GoalVerdict,
    LLMGoalEvaluator,
    SelfEvalGoalEvaluator,
    SimpleGoalEvaluator,
)
from pinfold.runtime.workflows.hooks import PatternEvent, PatternHooks
from pinfold.runtime.workflows.members import AgentHandle
from pinfold.runtime.workflows.results import PatternContext, PatternResult, StepFailedError, StepResult
from pinfold.runtime.workflows.step import MessageTemplate, Step, execute_step, make_step_name, resolve_message
from pinfold.runtime.workflows.workflow import PatternProtocol

__all__ = [
    "AgentHandle",
    "EvaluatorChain",
    "GoalEvaluatorProtocol",
    "GoalVerdict",
    "LLMGoalEvaluator",
    "MessageTemplate",
    "Parallel",
    "ParallelResult",
    "PatternContext",
    "PatternEvent",
    "PatternHooks",
    "PatternProtocol",
    "PatternResult",
    "SelfEvalGoalEvaluator",
    "Sequential",
    "SimpleGoalEvaluator",
    "Step",
    "StepFailedError",
    "StepResult",
    "collect_by_name",
    "collect_contents",
    "execute_step",
    "make_step_name",
    "resolve_message",
]
