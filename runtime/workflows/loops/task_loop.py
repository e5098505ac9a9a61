"""Works on a goal until an evaluator says that it is reached."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Unpack

from pinfold.runtime.agents import Agent
from pinfold.runtime.checks import require_count
from pinfold.runtime.run import OutputT
from pinfold.runtime.workflows.attempts import repeat
from pinfold.runtime.workflows.claims import checked_phrases, claims, mentions
from pinfold.runtime.workflows.files import starting_from
from pinfold.runtime.workflows.loops.goals import GoalEvaluatorProtocol, GoalVerdict, SimpleGoalEvaluator, verdict_of
from pinfold.runtime.workflows.loops.history import History
from pinfold.runtime.workflows.loops.judging import require_evaluator
from pinfold.runtime.workflows.recording.resume import recorded
from pinfold.runtime.workflows.results import PatternResult
from pinfold.runtime.workflows.step import Step, StepLike, as_step, required
from pinfold.runtime.workflows.workflow import Scope, Workflow, WorkflowOptions, latest_answer

_CLAIM = "TASK_COMPLETE"


@dataclass(frozen=True, kw_only=True)
class TaskLoopResult(PatternResult[OutputT]):
    """`exit_reason` is `goal_achieved`, `max_iterations`, `explicit_stop`, `error` or `budget`."""

    iterations: int = 0
    verdicts: Sequence[GoalVerdict] = ()


class TaskLoop(Workflow[TaskLoopResult[OutputT]], Generic[OutputT]):
    """Each iteration starts from the context and the files that the one before it left."""

    def __init__(
        self,
        agent: StepLike[OutputT],
        evaluator: GoalEvaluatorProtocol | None = None,
        *,
        max_iterations: int = 10,
        stop_phrases: Sequence[str] = (_CLAIM, "CANNOT_PROCEED"),
        include_history: bool = True,
        summarizer: StepLike | None = None,
        **options: Unpack[WorkflowOptions],
    ) -> None:
        """`summarizer` condenses a long history. By default that is a plain agent on the body's runner."""
        super().__init__(**options)
        require_count(max_iterations, "max_iterations")
        self._body = as_step(agent)
        self._evaluator = SimpleGoalEvaluator() if evaluator is None else evaluator
        require_evaluator(self._evaluator)
        self._max_iterations = max_iterations
        self._stop_phrases = checked_phrases(stop_phrases, "stop_phrases")
        self._include_history = include_history
        self._summarizer = None if summarizer is None else as_step(summarizer)

    def _members(self) -> Sequence[Step]:
        return [self._body]

    async def _work(self, scope: Scope) -> TaskLoopResult[OutputT]:
        goal = scope.required_message(self.name)
        instructions = getattr(self._evaluator, "instructions", "")
        history, summarizer = History(), self._summarizer or self._usual_summarizer(scope)
        verdicts: list[GoalVerdict] = []

        async def attempt(_: int) -> str | None:
            await history.condense(goal, summarizer, scope)
            parts = [goal, *history.parts()]
            if verdicts:
                parts.append(f"The goal is not reached yet. The last check found: {verdicts[-1].reason}")
            step = await required(self._body, scope, "\n\n".join(filter(None, [*parts, instructions])))
            reply = step.content.replace(instructions, "")  # a quotation is no verdict
            if self._include_history:
                history.replies.append(reply.strip())
            verdicts.append(verdict := await self._judge(goal, reply, scope))
            return "goal_achieved" if verdict.achieved else "explicit_stop" if self._stops(reply, verdict) else None

        ending = await repeat(attempt, scope, max_attempts=self._max_iterations, exhausted="max_iterations")
        result = TaskLoopResult[Any](exit_reason=ending.reason, error=ending.error, **latest_answer(scope))
        return replace(result, iterations=ending.attempts, verdicts=verdicts)

    def _usual_summarizer(self, scope: Scope) -> Step | None:
        runner = self._body._runner or getattr(self._body.agent, "_runner", None) or scope.runner
        return as_step(Step(Agent("summarizer"), runner=runner)) if runner else None

    async def _judge(self, goal: str, reply: str, scope: Scope) -> GoalVerdict:
        offered = {"session_id": scope.session_id, "context": dict(scope.context)}
        with starting_from(scope.files):
            ask = partial(verdict_of, self._evaluator, goal, reply, **offered)
            given = [self._evaluator, getattr(self._evaluator, "_definition", None), reply, scope.session_id]
            return await recorded("evaluator", ask, given, shown=True)

    def _stops(self, reply: str, verdict: GoalVerdict) -> bool:
        # An agent that says it is done, when the evaluator is sure that it is not, has to go on.
        phrases = (each for each in self._stop_phrases if not (verdict.confident and each.upper() == _CLAIM))
        return any(claims(reply, each) if each.upper() == _CLAIM else mentions(reply, each) for each in phrases)
