"""Runs steps side by side, and joins what they leave: their answers, their changes to the context, and their files."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pinfold.runtime.errors import RunError
from pinfold.runtime.workflows.executor import fan_out
from pinfold.runtime.workflows.forks import merged_files
from pinfold.runtime.workflows.results import StepResult
from pinfold.runtime.workflows.step import Step, is_same, report
from pinfold.runtime.workflows.workflow import Scope


async def side_by_side(steps: Sequence[Step], scope: Scope, **limits: Any) -> dict[int, StepResult]:
    """By index, in order. Steps that were skipped, or cancelled because enough had ended, are left out.

    The scope lists them, but takes neither their context nor their files: `keep` or `join` does that.
    """
    outcomes = await fan_out([partial(step._perform, scope) for step in steps], **limits)
    results = {}
    for outcome in sorted(outcomes, key=lambda each: each.index):
        result = outcome.value
        if outcome.error is not None:
            result = StepResult(name=steps[outcome.index].name or "", error=outcome.error, duration=outcome.duration)
            await report(result, scope)
        if result is not None:
            scope.note(result)
            results[outcome.index] = result
    return results


def keep(chosen: StepResult, results: Sequence[StepResult], scope: Scope) -> None:
    """Takes the chosen step's files. Its values win where the steps have set the same key."""
    for result in *results, chosen:
        scope.context.update(result._context_changes)
    scope.sessions.update(chosen._sessions)
    scope.files = scope.files.with_changes(chosen._files)


def join_contexts(results: Sequence[StepResult], scope: Scope) -> None:
    setters: dict[str, StepResult] = {}
    for result in results:
        for key, value in result._context_changes.items():
            first = setters.setdefault(key, result)
            if not is_same(first._context_changes[key], value):
                raise RunError(f"{first.name} and {result.name} both set {key!r} in the context; give each its own key")
            scope.context[key] = value


async def join_files(results: Sequence[StepResult], scope: Scope) -> None:
    """Raises MergeConflictError, and then leaves the scope's files as they were."""
    scope.files = await merged_files(results, scope.files)


def all_answers(results: Sequence[StepResult]) -> str:
    """One answer as it is; several, each under its step's name."""
    answered = [result for result in results if result.content]
    if len(answered) == 1:
        return answered[0].content
    return "\n\n".join(f"## {result.name}\n{result.content}" for result in answered)


def answers_in(results: Sequence[StepResult]) -> list[Any]:
    """What stays the same when the results are replayed."""
    return [(result.name, result.content, result.session_id) for result in results]
