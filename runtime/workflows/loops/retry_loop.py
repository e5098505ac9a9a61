"""Tries again after a failure."""

import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, Unpack, overload

import anyio

from pinfold.runtime.checks import require_count, require_function
from pinfold.runtime.errors import AbortError, ConfigError
from pinfold.runtime.run import OutputT
from pinfold.runtime.workflows.attempts import Backoff, ExponentialBackoff, repeat
from pinfold.runtime.workflows.executor import require_timeout
from pinfold.runtime.workflows.results import PatternResult, StepResult
from pinfold.runtime.workflows.step import Step, StepLike, as_step
from pinfold.runtime.workflows.workflow import Scope, Workflow, WorkflowOptions, WorkflowRunOptions, answer_of

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class RetryLoopResult(PatternResult[OutputT]):
    """`exit_reason` is `success`, `max_attempts`, `fatal_error`, `timeout` or `budget`."""

    attempts: int = 0
    value: Any = None

    @property
    def last_error(self) -> Exception | None:
        return self.error


class RetryLoop(Workflow[RetryLoopResult[OutputT]], Generic[OutputT]):
    def __init__(
        self,
        body: StepLike[OutputT] | None = None,
        *,
        max_attempts: int = 3,
        backoff: Backoff | None = None,
        retryable_errors: Sequence[type[Exception]] = (Exception,),
        fatal_errors: Sequence[type[Exception]] = (),
        timeout: float | None = None,
        on_retry: Callable[[int, Any], object] | None = None,
        **options: Unpack[WorkflowOptions],
    ) -> None:
        """`timeout` covers all attempts and waits. `on_retry(attempt, error)` comes before each wait."""
        super().__init__(**options)
        require_count(max_attempts, "max_attempts")
        require_timeout(timeout, "timeout")
        if backoff is not None and (isinstance(backoff, type) or not hasattr(backoff, "delay")):
            raise ConfigError(f"backoff must be one such as FixedBackoff(0.5), not {backoff!r}")
        if on_retry is not None:
            require_function(on_retry, "on_retry")
        self._body = None if body is None else as_step(body)
        self._max_attempts = max_attempts
        self._backoff = backoff or ExponentialBackoff()
        self._retryable = _error_classes(retryable_errors, "retryable_errors")
        self._fatal: tuple[type[Exception], ...] = (AbortError, *_error_classes(fatal_errors, "fatal_errors"))
        self._timeout = timeout
        self._on_retry = on_retry

    @overload
    async def run(
        self,
        task: str | Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        signal: anyio.Event | None = None,
        **options: Unpack[WorkflowRunOptions],
    ) -> RetryLoopResult[OutputT]: ...

    @overload
    async def run(
        self,
        task: Callable[[], Awaitable[T]],
        context: Mapping[str, Any] | None = None,
        signal: anyio.Event | None = None,
        **options: Unpack[WorkflowRunOptions],
    ) -> RetryLoopResult[T]: ...

    @overload
    async def run(
        self,
        task: Callable[[], T],
        context: Mapping[str, Any] | None = None,
        signal: anyio.Event | None = None,
        **options: Unpack[WorkflowRunOptions],
    ) -> RetryLoopResult[T]: ...

    async def run(
        self,
        task: str | Mapping[str, Any] | Callable[[], Any] | None = None,
        context: Mapping[str, Any] | None = None,
        signal: anyio.Event | None = None,
        **options: Unpack[WorkflowRunOptions],
    ) -> RetryLoopResult[Any]:
        """In place of a task it takes a function with no arguments, which is then the body."""
        if not callable(task):
            return await super().run(task, context, signal, **options)
        if self._body is not None:
            raise ConfigError(f"{self.name} has a body, so its run takes a task and not a function")
        function, loop = task, copy.copy(self)
        loop._body = as_step(lambda: function())  # even one that has defaults gets no arguments
        return await loop.run(None, context, signal, **options)

    def _members(self) -> Sequence[Step]:
        return [self._body] if self._body else []

    async def _work(self, scope: Scope) -> RetryLoopResult[OutputT]:
        if (body := self._body) is None:
            raise ConfigError(f"{self.name} has nothing to try: write RetryLoop(body), or run(function)")
        last: StepResult | None = None

        async def attempt(_: int) -> str:
            nonlocal last
            if (last := await body._perform(scope)) is None:
                return "success"
            if last.error is not None:
                scope.steps.append(last)  # the next attempt starts from the same context and files
                raise last.error
            scope.absorb(last)
            return "success"

        ending = await repeat(
            attempt,
            scope,
            max_attempts=self._max_attempts,
            retryable=lambda error: isinstance(error, self._retryable) and not isinstance(error, self._fatal),
            backoff=self._backoff,
            timeout=self._timeout,
            on_retry=self._on_retry,
        )
        if last is not None:
            scope.files = scope.files.with_changes(last._files)  # a failed attempt's work can still be read
        return RetryLoopResult(
            exit_reason="fatal_error" if ending.reason == "error" else ending.reason,
            error=ending.error,
            attempts=ending.attempts,
            value=last.value if last and ending.reason == "success" else None,
            **answer_of(last),
        )


def _error_classes(given: Sequence[type[Exception]], what: str) -> tuple[type[Exception], ...]:
    if isinstance(given, list | tuple) and all(
        isinstance(each, type) and issubclass(each, Exception) for each in given
    ):
        return tuple(given)
    raise ConfigError(f"{what} must be a list of exception classes, not {given!r}")
