"""Evaluators that score a draft and say how to better it."""

import math
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from pinfold.runtime.agents import Agent
from pinfold.runtime.checks import require_function
from pinfold.runtime.errors import ConfigError, RunError
from pinfold.runtime.loop.calling import unblocked
from pinfold.runtime.run import RunnerProtocol
from pinfold.runtime.workflows.executor import fan_out
from pinfold.runtime.workflows.loops.judging import consult, markers_in, require_evaluator
from pinfold.runtime.workflows.step import StepLike, as_step
from pinfold.runtime.workflows.workflow import checked_runner

_NUMBER = r"(?:\d+(?:[.,]\d+)?|\.\d+)"
_SCALE = rf"[ \t*`(]*(?:/|out of|of)[ \t]*({_NUMBER})"
_SCORE = re.compile(rf"(?i:SCORE)[*`]*:[\s*`]*(-?{_NUMBER}(?:e-?\d+)?)(?:[ \t]*(%)|{_SCALE})?")
_FEEDBACK = re.compile(r"FEEDBACK[*`]*:[*`]*(.*)", re.DOTALL)
_MARKERS = "Reply with a line that has `SCORE:` and then a number from 0 to 1. Then write `FEEDBACK:` and what to mend."


class Evaluation(NamedTuple):
    score: float
    """From 0 to 1."""
    feedback: str = ""


class RefinementEvaluatorProtocol(Protocol):
    """`evaluate` may be async or blocking."""

    def evaluate(self, task: str, output: str, /) -> tuple[float, str] | Awaitable[tuple[float, str]]: ...


async def evaluation_of(evaluator: RefinementEvaluatorProtocol, task: str, output: str) -> Evaluation:
    match await unblocked(evaluator.evaluate, task, output):
        case (int() | float() as score, str(feedback)):
            return Evaluation(_checked(score, type(evaluator).__name__), feedback)
        case other:
            raise ConfigError(f"{type(evaluator).__name__} must return (score, feedback), not {other!r}")


class LLMRefinementEvaluator:
    """Asks a judge. If its reply has no score from 0 to 1, it is asked once more, and then that is an error."""

    def __init__(
        self, *, agent: StepLike | None = None, criteria: str = "", runner: RunnerProtocol | None = None
    ) -> None:
        if not isinstance(criteria, str):
            raise ConfigError("criteria must be text; for a list with weights, use RubricEvaluator")
        self._judge = as_step(agent or Agent("judge"))
        self._question = f"Judge the output by this alone: {criteria}" if criteria else "How well is the task done?"
        self._runner = checked_runner(runner)

    async def evaluate(self, task: str, output: str) -> Evaluation:
        question = f"{self._question}\n{_MARKERS}"
        for asked in question, f"{question}\nA reply without such a number, such as 0.4, cannot be used.":
            reply = await consult(self._judge, self._runner, asked, task=task, output=output)
            if (score := _score_in(reply)) is not None:
                feedback = markers_in(reply, _FEEDBACK)
                return Evaluation(score, (feedback[0][1] if feedback else reply).strip())
        raise RunError(f"{self._judge.name} twice gave no SCORE from 0 to 1; it said {reply!r:.200}")


@dataclass(frozen=True)
class Criterion:
    name: str
    description: str = ""
    _: KW_ONLY
    weight: float = 1.0
    score: Callable[[str], float | Awaitable[float]] | None = None
    """Scores the output with no model."""

    def __post_init__(self) -> None:
        _require_weight(self.weight)
        if self.score is not None:
            require_function(self.score, f"{self.name}'s score")


class RubricEvaluator:
    """The weighted mean over the criteria. A judge is asked about each one that has no function of its own."""

    def __init__(
        self,
        criteria: Sequence[Criterion | Mapping[str, Any]],
        *,
        agent: StepLike | None = None,
        runner: RunnerProtocol | None = None,
    ) -> None:
        if not isinstance(criteria, list | tuple) or not criteria:
            raise ConfigError(f"a rubric needs a list of at least one Criterion, not {criteria!r}")
        try:
            checked = [each if isinstance(each, Criterion) else Criterion(**each) for each in criteria]
        except TypeError as error:
            raise ConfigError(f"a criterion has a name, and may have description, weight and score: {error}") from None
        self._runner = checked_runner(runner)
        self._parts = [(_CriterionEvaluator(each, agent, runner), each.weight) for each in checked]
        _require_some_weight(self._parts)

    async def evaluate(self, task: str, output: str) -> Evaluation:
        return await _weighted_mean(self._parts, task, output)


class _CriterionEvaluator:
    def __init__(self, criterion: Criterion, agent: StepLike | None, runner: RunnerProtocol | None) -> None:
        self._criterion = criterion
        self._judge = LLMRefinementEvaluator(
            agent=agent, criteria=f"{criterion.name}. {criterion.description}", runner=runner
        )

    async def evaluate(self, task: str, output: str) -> Evaluation:
        if self._criterion.score is None:
            score, feedback = await self._judge.evaluate(task, output)
        else:
            score = _checked(await unblocked(self._criterion.score, output), self._criterion.name)
            feedback = self._criterion.description
        return Evaluation(score, f"{self._criterion.name} ({score:.2f}): {feedback}".removesuffix(": "))


class CompositeRefinementEvaluator:
    """The weighted mean over evaluators, each given alone (weight 1) or as (evaluator, weight)."""

    def __init__(
        self, evaluators: Sequence[RefinementEvaluatorProtocol | tuple[RefinementEvaluatorProtocol, float]]
    ) -> None:
        if not isinstance(evaluators, list | tuple) or not evaluators:
            raise ConfigError(f"a composite needs a list of at least one evaluator, not {evaluators!r}")
        self._parts: list[Any] = [
            each if isinstance(each, tuple) and len(each) == 2 else (each, 1) for each in evaluators
        ]
        for evaluator, weight in self._parts:
            require_evaluator(evaluator)
            _require_weight(weight)
        _require_some_weight(self._parts)
        self._runner = next(filter(None, (getattr(evaluator, "_runner", None) for evaluator, _ in self._parts)), None)

    async def evaluate(self, task: str, output: str) -> Evaluation:
        return await _weighted_mean(self._parts, task, output)


async def _weighted_mean(
    parts: Sequence[tuple[RefinementEvaluatorProtocol, float]], task: str, output: str
) -> Evaluation:
    jobs = [partial(evaluation_of, evaluator, task, output) for evaluator, _ in parts]
    outcomes = await fan_out(jobs, enough=lambda outcome: outcome.error is not None)
    if error := outcomes[-1].error:
        raise error
    scored = [(each.value, parts[each.index][1]) for each in sorted(outcomes, key=lambda o: o.index) if each.value]
    total = sum(weight for _, weight in scored)
    mean = sum(evaluation.score * weight for evaluation, weight in scored) / total
    return Evaluation(_checked(mean, "the mean"), "\n".join(each.feedback for each, _ in scored if each.feedback))


def _score_in(reply: str) -> float | None:
    """The lowest, if there are several. None unless each is on a scale that the reply names, or from 0 to 1."""
    scores = []
    for found in markers_in(reply, _SCORE):
        # A bare number may get its scale further on, as in "SCORE: 1" and then "a mere 1 out of 10".
        later = (
            re.search(rf"(?<![\d.,]){re.escape(found[1])}{_SCALE}", reply) if not found[2] and not found[3] else None
        )
        scale_text = "100" if found[2] else found[3] or (later[1] if later else "1")
        score, scale = (float(text.replace(",", ".")) for text in (found[1], scale_text))
        if not scale or not 0 <= score <= scale:
            return None
        scores.append(_checked(score / scale, "the judge"))
    return min(scores, default=None)


def _checked(score: Any, who: str) -> float:
    if not isinstance(score, int | float) or not 0 <= round(score, 10) <= 1:
        raise RunError(f"{who} gave the score {score!r:.40}, but a score is from 0 to 1")
    return round(float(score), 10)  # or a mean of 0.8s could fall short of 0.8


def _require_some_weight(parts: Sequence[tuple[object, float]]) -> None:
    if not any(weight for _, weight in parts):
        raise ConfigError("every weight is 0, so there is no mean; give one a weight")


def _require_weight(weight: object) -> None:
    if not isinstance(weight, int | float) or not 0 <= weight < math.inf:
        raise ConfigError(f"a weight is a number from 0 up, not {weight!r}")
