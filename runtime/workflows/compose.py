"""Steps one after another, and steps side by side."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Unpack, overload

from pinfold.runtime.budget import is_budget
from pinfold.runtime.checks import require_count, require_function
from pinfold.runtime.errors import ConfigError, RunError
from pinfold.runtime.loop.calling import settled
from pinfold.runtime.run import OutputT
from pinfold.runtime.workflows.executor import Outcome, require_timeout
from pinfold.runtime.workflows.joining import all_answers, answers_in, join_contexts, join_files, keep, side_by_side
from pinfold.runtime.workflows.recording.resume import recorded
from pinfold.runtime.workflows.results import PatternResult, StepResult, reason_for
from pinfold.runtime.workflows.step import Step, StepLike, as_steps
from pinfold.runtime.workflows.workflow import Scope, Workflow, WorkflowOptions, has_answer, latest_answer

Chooser = Callable[[Sequence[StepResult]], StepResult | str | Awaitable[StepResult | str]]


class Sequential(Workflow[PatternResult[OutputT]], Generic[OutputT]):
    """Each step starts from the files of the one before it. With no message it gets that one's answer, or the task."""

    @overload
    def __init__(
        self,
        steps: tuple[*tuple[StepLike, ...], StepLike[OutputT]],
        *,
        continue_on_error: bool = False,
        **options: Unpack[WorkflowOptions],
    ) -> None: ...

    @overload
    def __init__(
        self, steps: Sequence[StepLike], *, continue_on_error: bool = False, **options: Unpack[WorkflowOptions]
    ) -> None: ...

    def __init__(
        self, steps: Sequence[StepLike], *, continue_on_error: bool = False, **options: Unpack[WorkflowOptions]
    ) -> None:
        super().__init__(**options)
        self._steps = as_steps(steps, f"{self.name}'s steps", numbered=True)
        self._continue_on_error = continue_on_error

    def _members(self) -> Sequence[Step]:
        return self._steps

    async def _work(self, scope: Scope) -> PatternResult[OutputT]:
        errors: list[Exception] = []
        for step in self._steps:
            if (result := await step._perform(scope)) is None:
                continue
            scope.absorb(result)
            if result.error is None:
                scope.message = result.content if has_answer(result) else scope.message
                continue
            errors.append(result.error)
            if is_budget(result.error) or not self._continue_on_error:
                break
        return PatternResult(exit_reason=reason_for(errors), error=next(iter(errors), None), **latest_answer(scope))


@dataclass(frozen=True, kw_only=True)
class ParallelResult(PatternResult[OutputT]):
    successful: Sequence[StepResult] = ()
    failed: Sequence[tuple[int, Exception]] = ()

    @property
    def all_succeeded(self) -> bool:
        return self.succeeded and not self.failed

    @property
    def consolidated_output(self) -> OutputT | None:
        return self.output


def collect_contents(results: Sequence[StepResult]) -> list[str]:
    return [result.content for result in results]


def collect_by_name(results: Sequence[StepResult]) -> dict[str, str]:
    return {result.name: result.content for result in results}


class Parallel(Workflow[ParallelResult[OutputT]], Generic[OutputT]):
    """Every step starts from the same context and files. What they leave is merged, and a conflict is a failure."""

    def __init__(
        self,
        steps: Sequence[StepLike],
        *,
        max_concurrency: int | None = None,
        consolidator: Callable[[Sequence[StepResult]], Awaitable[OutputT] | OutputT] | None = None,
        choose: Chooser | None = None,
        return_exceptions: bool = True,
        min_successes: int | None = None,
        timeout: float | None = None,
        **options: Unpack[WorkflowOptions],
    ) -> None:
        """With `min_successes` it succeeds as soon as that many steps have, and cancels the rest.

        With `choose` the steps compete: it gets the successes, and gives the one to keep, or its name.
        """
        super().__init__(**options)
        self._steps = as_steps(steps, f"{self.name}'s steps", numbered=True)
        for what, count in ("max_concurrency", max_concurrency), ("min_successes", min_successes):
            if count is not None:
                require_count(count, what)
        if (min_successes or 0) > len(steps):
            raise ConfigError(f"min_successes is {min_successes}, but {self.name} has only {len(steps)} steps")
        for what, function in ("consolidator", consolidator), ("choose", choose):
            if function is not None:
                require_function(function, what)
        require_timeout(timeout, "timeout")
        keys = [step.output_key for step in self._steps if step.output_key is not None and step._when is None]
        if choose is None and min_successes != 1 and (shared := [key for key in keys if keys.count(key) > 1]):
            raise ConfigError(f"two of {self.name}'s steps have the output_key {shared[0]!r}; give each its own")
        self._max_concurrency = max_concurrency
        self._consolidator = consolidator
        self._choose = choose
        self._return_exceptions = return_exceptions
        self._min_successes = min_successes
        self._timeout = timeout

    def _members(self) -> Sequence[Step]:
        return self._steps

    async def _work(self, scope: Scope) -> ParallelResult[OutputT]:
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
        errors = self._errors(successes, [error for _, error in failed])
        if errors and not self._return_exceptions:
            raise errors[0]
        kept = successful
        try:
            kept = await self._join(successful, scope)
        except ConfigError:
            raise
        except Exception as error:  # the steps' own results are still worth having
            if not self._return_exceptions:
                raise
            errors.append(error)
        output = await _consolidated(self._consolidator, successful) if self._consolidator else _only_output(kept)
        return ParallelResult(
            exit_reason=reason_for(errors),
            error=next(iter(errors), None),
            final_content=output if self._consolidator and isinstance(output, str) else all_answers(kept),
            output=output,
            successful=successful,
            failed=failed,
        )

    def _errors(self, successes: int, errors: list[Exception]) -> list[Exception]:
        """Those that make the whole fail. Where steps compete, one success is enough."""
        needed = self._min_successes or (1 if self._choose and self._return_exceptions else None)
        if needed is None:
            return errors
        if successes >= needed:
            return []
        return errors or [RunError(f"{self.name} needs {needed} of its steps, but `when` left {successes}")]

    async def _join(self, successful: list[StepResult], scope: Scope) -> list[StepResult]:
        """Takes their work into the scope, and gives those whose work it took."""
        if self._choose is None or not successful:
            await join_files(successful, scope)
            join_contexts(successful, scope)
            return successful
        index = await recorded("choose", partial(_chosen, self._choose, successful), answers_in(successful))
        keep(successful[index], successful, scope)
        return [successful[index]]


async def _consolidated(consolidator: Callable[[Sequence[StepResult]], Any], results: Sequence[StepResult]) -> Any:
    return await recorded("consolidator", lambda: settled(consolidator(results)), [consolidator, answers_in(results)])


def _only_output(results: Sequence[StepResult]) -> Any:
    return results[0].output if len(results) == 1 else None


async def _chosen(choose: Chooser, results: Sequence[StepResult]) -> int:
    chosen = await settled(choose(results))
    for index, result in enumerate(results):
        if chosen is result or chosen == result.name:
            return index
    raise RunError(f"choose gave {chosen!r:.100}, but the steps that succeeded are {[each.name for each in results]}")
