"""Drafts, scores and drafts again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Unpack

from pinfold.runtime.checks import require_count
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.run import OutputT
from pinfold.runtime.workflows.attempts import repeat
from pinfold.runtime.workflows.files import Files, starting_from
from pinfold.runtime.workflows.loops.judging import require_evaluator
from pinfold.runtime.workflows.loops.refinement import Evaluation, RefinementEvaluatorProtocol, evaluation_of
from pinfold.runtime.workflows.recording.resume import recorded
from pinfold.runtime.workflows.results import PatternContext, PatternResult
from pinfold.runtime.workflows.step import Step, StepLike, as_step, required
from pinfold.runtime.workflows.workflow import Scope, Workflow, WorkflowOptions, answer_of, latest_answer


@dataclass(frozen=True, kw_only=True)
class EvaluatorLoopResult(PatternResult[OutputT]):
    """`exit_reason` is `quality_met`, `max_refinements`, `no_improvement`, `error` or `budget`."""

    iterations: int = 0
    best_score: float = 0.0
    evaluations: Sequence[Evaluation] = ()

    @property
    def best_output(self) -> str:
        return self.final_content


class EvaluatorLoop(Workflow[EvaluatorLoopResult[OutputT]], Generic[OutputT]):
    """Its answer, its context and its files are those of the best draft, the earliest on a tie."""

    def __init__(
        self,
        producer: StepLike[OutputT],
        evaluator: RefinementEvaluatorProtocol,
        *,
        max_refinements: int = 5,
        quality_threshold: float = 0.8,
        min_improvement: float = 0.01,
        **options: Unpack[WorkflowOptions],
    ) -> None:
        """`max_refinements` counts the first draft. With no other runner, the producer uses the evaluator's."""
        super().__init__(**options)
        require_evaluator(evaluator)
        require_count(max_refinements, "max_refinements")
        for what, value, least in ("quality_threshold", quality_threshold, 0), ("min_improvement", min_improvement, -1):
            if not isinstance(value, int | float) or not least <= value <= 1:
                raise ConfigError(f"{what} must be a number from {least} to 1, not {value!r}")
        self._producer = as_step(producer)
        self._evaluator = evaluator
        self._max_refinements = max_refinements
        self._quality_threshold = quality_threshold
        self._min_improvement = min_improvement

    def _members(self) -> Sequence[Step]:
        return [self._producer]

    async def _work(self, scope: Scope) -> EvaluatorLoopResult[OutputT]:
        task = prompt = scope.required_message(self.name)
        scope.runner = scope.runner or getattr(self._evaluator, "_runner", None)
        evaluations: list[Evaluation] = []
        states: list[tuple[Files, PatternContext, dict[str, str | None]]] = []  # as each draft left them

        async def attempt(number: int) -> str | None:
            nonlocal prompt
            draft = await required(self._producer, scope, prompt)
            states.append((scope.files, dict(scope.context), dict(scope.sessions)))
            judge = partial(evaluation_of, self._evaluator, task, draft.content)
            with starting_from(scope.files):
                given = [self._evaluator, draft.content, scope.session_id]
                evaluations.append(await recorded("evaluator", judge, given, shown=True))
            score, feedback = evaluations[-1]
            if score >= self._quality_threshold:
                return "quality_met"
            if number and round(score - evaluations[-2].score, 10) < self._min_improvement:
                return "no_improvement"
            prompt = (
                f"{task}\n\nYour last draft:\n{draft.content}\n\nIt got {score:.2f} of 1. What the reader said:\n"
                f"{feedback}\n\nReply with a better version, whole."
            )
            return None

        ending = await repeat(attempt, scope, max_attempts=self._max_refinements, exhausted="max_refinements")
        best = max(range(len(evaluations)), key=lambda index: evaluations[index].score, default=None)
        if best is not None:
            scope.files, scope.context, scope.sessions = states[best]
        answer = latest_answer(scope) if best is None else answer_of(scope.steps[best])
        result = EvaluatorLoopResult[Any](exit_reason=ending.reason, error=ending.error, **answer)
        best_score = 0.0 if best is None else evaluations[best].score
        return replace(result, iterations=ending.attempts, best_score=best_score, evaluations=evaluations)
