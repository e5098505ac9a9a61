"""Steps one after another, and steps side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from pinfold.runtime.budget import is_budget
from pinfold.runtime.checks import require_count, require_function
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.loop.calling import settled
from pinfold.runtime.workflows.executor import Outcome, fan_out, require_timeout
from pinfold.runtime.workflows.members import Member
from pinfold.runtime.workflows.results import PatternResult, StepResult, reason_for
from pinfold.runtime.workflows.resume import recorded
from pinfold.runtime.workflows.step import Step, as_steps, report
from pinfold.runtime.workflows.workflow import Scope, Workflow, WorkflowOptions, latest_answer


class Sequential(Workflow[PatternResult]):
    """A step with no message gets the answer of the step before it, or the task if it is the first."""

    def __init__(
        self, steps: Sequence[Step | Member], *, continue_on_error: bool = False, **options: Unpack[WorkflowOptions]
    ) -> None:
        super().__init__(**options)
        self._steps = as_steps(steps, f"{self.name}'s steps", numbered=True)
        self._continue_on_error = continue_on_error

    def _members(self) -> Sequence[Step]:
        return self._steps

    async def _work(self, scope: Scope) -> PatternResult:
        errors: list[Exception] = []
        for step in self._steps:
            if (result := await step._perform(scope)) is None:
                continue
            scope.absorb(result)
            if result.error is None:
                scope.message = result.content
                continue
            errors.append(result.error)
            if is_budget(result.error) or not self._continue_on_error:
                break
        return PatternResult(exit_reason=reason_for(errors), error=next(iter(errors), None), **latest_answer(scope))


@dataclass(frozen=True, kw_only=True)
class ParallelResult(PatternResult):
    successful: Sequence[StepResult] = ()
    failed: Sequence[tuple[int, Exception]] = ()

    @property
    def all_succeeded(self) -> bool:
        return not self.failed

    @property
    def consolidated_output(self) -> Any:
        return self.output


def collect_contents(results: Sequence[StepResult]) -> list[str]:
    return [result.content for result in results]


def collect_by_name(results: Sequence[StepResult]) -> dict[str, str]:
    return {result.name: result.content for result in results}


class Parallel(Workflow[ParallelResult]):
    """Every step sees the same context. Results, and changes to the context, are taken in the steps' order."""

    def __init__(
        self,
        steps: Sequence[Step | Member],
        *,
        max_concurrency: int | None = None,
        consolidator: Callable[[Sequence[StepResult]], Any] | None = None,
        return_exceptions: bool = True,
        min_successes: int | None = None,
        timeout: float | None = None,
        **options: Unpack[WorkflowOptions],
    ) -> None:
        """With `min_successes` it succeeds as soon as that many steps have, and cancels the rest."""
        super().__init__(**options)
        self._steps = as_steps(steps, f"{self.name}'s steps", numbered=True)
        for what, count in ("max_concurrency", max_concurrency), ("min_successes", min_successes):
            if count is not None:
                require_count(count, what)
        if (min_successes or 0) > len(steps):
            raise ConfigError(f"min_successes is {min_successes}, but {self.name} has only {len(steps)} steps")
        if consolidator is not None:
            require_function(consolidator, "consolidator")
        require_timeout(timeout, "timeout")
        self._max_concurrency = max_concurrency
        self._consolidator = consolidator
        self._return_exceptions = return_exceptions
        self._min_successes = min_successes
        self._timeout = timeout

    def _members(self) -> Sequence[Step]:
        return self._steps

    async def _work(self, scope: Scope) -> ParallelResult:
        successes = 0

        def enough(outcome: Outcome[StepResult | None]) -> bool:
            nonlocal successes
            if outcome.value is None:
                return False
            successes += outcome.value.succeeded
            return successes == self._min_successes or not (outcome.value.succeeded or self._return_exceptions)

        results = await side_by_side(
            self._steps, scope, max_concurrency=self._max_concurrency, timeout=self._timeout, enough=enough
        )
        successful = [result for result in results.values() if result.succeeded]
        failed = [(index, result.error) for index, result in results.items() if result.error is not None]
        errors = [] if successes == self._min_successes else [error for _, error in failed]
        if errors and not self._return_exceptions:
            raise errors[0]
        return ParallelResult(
            exit_reason="error" if successes < (self._min_successes or 0) and not errors else reason_for(errors),
            error=next(iter(errors), None),
            final_content=successful[-1].content if successful else "",
            session_id=next((result.session_id for result in reversed(successful) if result.session_id), None),
            output=await self._consolidated(successful),
            successful=successful,
            failed=failed,
        )

    async def _consolidated(self, results: Sequence[StepResult]) -> Any:
        if (consolidator := self._consolidator) is None:
            return None
        return await recorded(
            "consolidator", lambda: settled(consolidator(results)), [consolidator, answers_in(results)]
        )


def answers_in(results: Sequence[StepResult]) -> list[Any]:
    """What stays the same when the results are replayed."""
    return [(result.name, result.content, result.session_id) for result in results]


async def side_by_side(steps: Sequence[Step], scope: Scope, **limits: Any) -> dict[int, StepResult]:
    """By index, in order. Steps that were skipped, or cancelled because enough had ended, are left out."""
    outcomes = await fan_out([partial(step._perform, scope) for step in steps], **limits)
    results = {}
    for outcome in sorted(outcomes, key=lambda each: each.index):
        result = outcome.value
        if outcome.error is not None:
            result = StepResult(name=steps[outcome.index].name or "", error=outcome.error, duration=outcome.duration)
            await report(result, scope)
        if result is not None:
            scope.absorb(result)
            results[outcome.index] = result
    return results
