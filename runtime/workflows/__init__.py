"""Workflows, loops and topologies."""

from pinfold.runtime.workflows.attempts import Backoff, ExponentialBackoff, FixedBackoff, JitteredBackoff
from pinfold.runtime.workflows.compose import Parallel, ParallelResult, Sequential, collect_by_name, collect_contents
from pinfold.runtime.workflows.files import MergeConflictError
from pinfold.runtime.workflows.hooks import PatternEvent, PatternHooks
from pinfold.runtime.workflows.loops.conversation_loop import ConversationLoop, ConversationLoopResult
from pinfold.runtime.workflows.loops.evaluator_loop import EvaluatorLoop, EvaluatorLoopResult
from pinfold.runtime.workflows.loops.goals import (
    EvaluatorChain,
    GoalEvaluatorProtocol,
    GoalVerdict,
    LLMGoalEvaluator,
    SelfEvalGoalEvaluator,
    SimpleGoalEvaluator,
)
from pinfold.runtime.workflows.loops.refinement import (
    CompositeRefinementEvaluator,
    Criterion,
    Evaluation,
    LLMRefinementEvaluator,
    RefinementEvaluatorProtocol,
    RubricEvaluator,
)
from pinfold.runtime.workflows.loops.retry_loop import RetryLoop, RetryLoopResult
from pinfold.runtime.workflows.loops.task_loop import TaskLoop, TaskLoopResult
from pinfold.runtime.workflows.members import AgentHandle
from pinfold.runtime.workflows.recording.resume import WorkflowChangedError
from pinfold.runtime.workflows.results import PatternContext, PatternResult, StepFailedError, StepResult
from pinfold.runtime.workflows.step import MessageTemplate, Step, execute_step, make_step_name, resolve_message
from pinfold.runtime.workflows.topologies import HierarchicalNode, blackboard, hierarchical, supervisor, swarm
from pinfold.runtime.workflows.workflow import PatternProtocol

__all__ = [
    "AgentHandle",
    "Backoff",
    "CompositeRefinementEvaluator",
    "ConversationLoop",
    "ConversationLoopResult",
    "Criterion",
    "Evaluation",
    "EvaluatorChain",
    "EvaluatorLoop",
    "EvaluatorLoopResult",
    "ExponentialBackoff",
    "FixedBackoff",
    "GoalEvaluatorProtocol",
    "GoalVerdict",
    "HierarchicalNode",
    "JitteredBackoff",
    "LLMGoalEvaluator",
    "LLMRefinementEvaluator",
    "MergeConflictError",
    "MessageTemplate",
    "Parallel",
    "ParallelResult",
    "PatternContext",
    "PatternEvent",
    "PatternHooks",
    "PatternProtocol",
    "PatternResult",
    "RefinementEvaluatorProtocol",
    "RetryLoop",
    "RetryLoopResult",
    "RubricEvaluator",
    "SelfEvalGoalEvaluator",
    "Sequential",
    "SimpleGoalEvaluator",
    "Step",
    "StepFailedError",
    "StepResult",
    "TaskLoop",
    "TaskLoopResult",
    "WorkflowChangedError",
    "blackboard",
    "collect_by_name",
    "collect_contents",
    "execute_step",
    "hierarchical",
    "make_step_name",
    "resolve_message",
    "supervisor",
    "swarm",
]
