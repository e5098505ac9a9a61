"""Works on a goal until an evaluator says that it is reached."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

from pinfold.runtime.checks import require_count
from pinfold.runtime.workflows.attempts import repeat
from pinfold.runtime.workflows.goals import GoalEvaluatorProtocol, GoalVerdict, SimpleGoalEvaluator, verdict_of
from pinfold.runtime.workflows.judging import checked_phrases, mentions, require_evaluator
from pinfold.runtime.workflows.members import Member
from pinfold.runtime.workflows.results import PatternResult
from pinfold.runtime.workflows.resume import recorded
from pinfold.runtime.workflows.step import Step, as_step, required
from pinfold.runtime.workflows.workflow import Scope, Workflow, WorkflowOptions, latest_answer

_CLAIM = "TASK_COMPLETE"
# The history has a bounded size: the latest replies at length, some before them in brief, and no others.
_LATEST, _LATEST_CHARS = 3, 4000
_LISTED, _BRIEF_CHARS = 20, 200


@dataclass(frozen=True, kw_only=True)
class TaskLoopResult(PatternResult):
    """`exit_reason` is `goal_achieved`, `max_iterations`, `explicit_stop`, `error` or `budget`."""

    iterations: int = 0
    verdicts: Sequence[GoalVerdict] = ()


class TaskLoop(Workflow[TaskLoopResult]):
    """Each iteration starts from the context and the files that the one before it left."""

    def __init__(
        self,
        agent: Step | Member,
        evaluator: GoalEvaluatorProtocol | None = None,
        *,
        max_iterations: int = 10,
        stop_phrases: Sequence[str] = (_CLAIM, "CANNOT_PROCEED"),
        include_history: bool = True,
        **options: Unpack[WorkflowOptions],
    ) -> None:
        super().__init__(**options)
        require_count(max_iterations, "max_iterations")
        self._body = as_step(agent)
        self._evaluator = SimpleGoalEvaluator() if evaluator is None else evaluator
        require_evaluator(self._evaluator)
        self._max_iterations = max_iterations
        self._stop_phrases = checked_phrases(stop_phrases, "stop_phrases")
        self._include_history = include_history

    def _members(self) -> Sequence[Step]:
        return [self._body]

    async def _work(self, scope: Scope) -> TaskLoopResult:
        goal = scope.required_message(self.name)
        instructions = getattr(self._evaluator, "instructions", "")
        replies: list[str] = []
        verdicts: list[GoalVerdict] = []

        async def attempt(_: int) -> str | None:
            parts = [goal, *(_history(replies) if self._include_history else ())]
            if verdicts:
                parts.append(f"The goal is not reached yet. The last check found: {verdicts[-1].reason}")
            prompt = "\n\n".join(filter(None, [*parts, instructions]))
            step = await required(self._body, scope, prompt)
            scope.session_id = step.session_id or scope.session_id
            reply = step.content.replace(instructions, "")  # a quotation is no verdict
            replies.append(reply)
            offered = {"session_id": scope.session_id, "context": dict(scope.context)}
            judge = partial(verdict_of, self._evaluator, goal, reply, **offered)
            given = [self._evaluator, getattr(self._evaluator, "_definition", None), reply, scope.session_id]
            verdicts.append(verdict := await recorded("evaluator", judge, given, shown=True))
            return "goal_achieved" if verdict.achieved else "explicit_stop" if self._stops(reply, verdict) else None

        ending = await repeat(attempt, scope, max_attempts=self._max_iterations, exhausted="max_iterations")
        result = TaskLoopResult(exit_reason=ending.reason, error=ending.error, **latest_answer(scope))
        return replace(result, iterations=ending.attempts, verdicts=verdicts)

    def _stops(self, reply: str, verdict: GoalVerdict) -> bool:
        # An agent that says it is done, when the evaluator is sure that it is not, has to go on.
        phrases = (each for each in self._stop_phrases if not (verdict.confident and each.upper() == _CLAIM))
        return any(mentions(reply, phrase) for phrase in phrases)


def _history(replies: Sequence[str]) -> list[str]:
    parts = []
    for index in range(max(0, len(replies) - _LISTED), len(replies)):
        reply, limit = replies[index].strip(), _LATEST_CHARS if index >= len(replies) - _LATEST else _BRIEF_CHARS
        if len(reply) > limit:
            reply = f"{reply[: limit // 2]} [...] {reply[-limit // 2 :]}"
        parts.append(f"Your reply in iteration {index + 1}:\n{reply}")
    return parts
