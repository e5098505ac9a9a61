"""Evaluators that say whether a goal has been reached."""

import inspect
import re
from collections.abc import Awaitable, Sequence
from typing import Any, NamedTuple, Protocol

from pinfold.runtime.agents import Agent
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.loop.calling import unblocked
from pinfold.runtime.run import RunnerProtocol
from pinfold.runtime.workflows.claims import admits, checked_phrases, claims, is_hedged, mentions, rest_of_sentence
from pinfold.runtime.workflows.loops.judging import consult, markers_in, require_evaluator
from pinfold.runtime.workflows.step import StepLike, as_step
from pinfold.runtime.workflows.workflow import checked_runner

_STATUS = re.compile(r"GOAL_STATUS[*`]*:[\s*`]*(NOT[_ ])?ACHIEVED\b", re.IGNORECASE)
_PROGRESS = re.compile(r"PROGRESS[*`]*:[ \t*`]*([^\r\n]*)", re.IGNORECASE)
_MARKERS = (
    "End with a line that has `GOAL_STATUS:` and then ACHIEVED or NOT_ACHIEVED, "
    "and a line that has `PROGRESS:` and then one sentence on what is done and what is missing."
)


class GoalVerdict(NamedTuple):
    achieved: bool
    reason: str
    """A `TaskLoop` shows it to the agent in the next iteration."""
    confident: bool


class GoalEvaluatorProtocol(Protocol):
    """`evaluate` may be async or blocking. It may also take the keywords `session_id` and `context`.

    `session_id` is the session with the latest files, or None if no step was sandboxed. If the evaluator has a text
    `instructions`, a `TaskLoop` adds it to each prompt, so that the agent knows what to say.
    """

    def evaluate(self, goal: str, output: str, /) -> tuple[bool, str, bool] | Awaitable[tuple[bool, str, bool]]: ...


async def verdict_of(evaluator: GoalEvaluatorProtocol, goal: str, output: str, **offered: Any) -> GoalVerdict:
    """Passes only the keywords that the evaluator takes."""
    parameters = inspect.signature(evaluator.evaluate).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        offered = {name: value for name, value in offered.items() if name in parameters}
    match await unblocked(evaluator.evaluate, goal, output, **offered):
        case (bool(achieved), str(reason), bool(confident)):
            return GoalVerdict(achieved, reason, confident)
        case other:
            raise ConfigError(f"{type(evaluator).__name__} must return (achieved, reason, confident), not {other!r}")


class SimpleGoalEvaluator:
    """The goal is reached if the reply plainly states a phrase of success, and reports no failure."""

    def __init__(
        self,
        *,
        success_patterns: Sequence[str] = ("GOAL_ACHIEVED", "TASK_COMPLETE", "SUCCESS"),
        failure_patterns: Sequence[str] = ("CANNOT_PROCEED", "FAILED", "ERROR"),
    ) -> None:
        self._success = checked_phrases(success_patterns, "success_patterns")
        self._failure = checked_phrases(failure_patterns, "failure_patterns")
        self._definition = [self._success, self._failure]
        ask = 'Write "{}" on a line of its own when the goal is reached, not before.'
        self.instructions = ask.format(self._success[0]) if self._success else ""

    async def evaluate(self, goal: str, output: str) -> GoalVerdict:
        rules = (False, self._failure, admits), (True, self._success, claims), (False, self._failure, mentions)
        for achieved, phrases, says in rules:
            for phrase in phrases:
                if says(output, phrase):
                    return GoalVerdict(achieved, f"the reply says {phrase}", True)
        return GoalVerdict(False, "the reply does not say that the goal is reached", False)


class SelfEvalGoalEvaluator:
    """Takes the agent's own word, in the markers `GOAL_STATUS:` and `PROGRESS:`."""

    instructions = _MARKERS

    async def evaluate(self, goal: str, output: str) -> GoalVerdict:
        return _read_markers(output)


class LLMGoalEvaluator:
    """Asks a judge."""

    def __init__(self, *, agent: StepLike | None = None, runner: RunnerProtocol | None = None) -> None:
        self._judge = as_step(agent or Agent("judge"))
        self._runner = checked_runner(runner)

    async def evaluate(self, goal: str, output: str) -> GoalVerdict:
        question = f"Does the output reach the goal? {_MARKERS}"
        return _read_markers(await consult(self._judge, self._runner, question, goal=goal, output=output))


class EvaluatorChain:
    """The first confident verdict, or else the last one."""

    def __init__(self, evaluators: Sequence[GoalEvaluatorProtocol]) -> None:
        if not isinstance(evaluators, list | tuple) or not evaluators:
            raise ConfigError(f"an EvaluatorChain needs a list of at least one evaluator, not {evaluators!r}")
        for evaluator in evaluators:
            require_evaluator(evaluator)
        self._evaluators = tuple(evaluators)
        self._definition = [(each, getattr(each, "_definition", None)) for each in evaluators]
        self.instructions = " ".join(filter(None, (getattr(each, "instructions", "") for each in evaluators)))

    async def evaluate(self, goal: str, output: str, **offered: Any) -> GoalVerdict:
        for evaluator in self._evaluators:
            verdict = await verdict_of(evaluator, goal, output, **offered)
            if verdict.confident:
                break
        return verdict


def _read_markers(text: str) -> GoalVerdict:
    """Markers that disagree are a no."""
    statuses, progress = markers_in(text, _STATUS), markers_in(text, _PROGRESS)
    reason = progress[0][1].strip() if progress else ""
    if any(status[1] for status in statuses):
        return GoalVerdict(False, reason or "the goal is reported as not reached", True)
    if not statuses or any(map(_is_qualified, statuses)):
        return GoalVerdict(False, reason or "the reply has no plain GOAL_STATUS", False)
    return GoalVerdict(True, reason or "the goal is reported as reached", True)


def _is_qualified(status: re.Match[str]) -> bool:
    """As in "I cannot report GOAL_STATUS: ACHIEVED", or "ACHIEVED or NOT_ACHIEVED"."""
    before, after = rest_of_sentence(status.string, status)
    return is_hedged(f"{before} {_PROGRESS.sub('', after)}".replace("_", " "))
