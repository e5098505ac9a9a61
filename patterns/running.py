"""The two ways to start a pattern: by itself, and as a member of a workflow."""

import inspect
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Unpack

import anyio

from pinfold.patterns.agents import PatternAgent, checked_agents
from pinfold.patterns.aggregation import json_key
from pinfold.patterns.definitions import Pattern
from pinfold.patterns.engine import Run, plain_input, require_agents
from pinfold.patterns.findings import Finding, PatternError
from pinfold.patterns.inputs import may_be_left_out
from pinfold.patterns.outcome import Answer, PatternFailedError, PatternOutcome
from pinfold.patterns.outline import outline
from pinfold.patterns.validation import validate_pattern
from pinfold.runtime import ConfigError, PatternResult
from pinfold.runtime.checks import require_function
from pinfold.runtime.loop.calling import until_signal
from pinfold.runtime.loop.trace import trace
from pinfold.runtime.workflows.files import Files, files_in_force, note_forks
from pinfold.runtime.workflows.recording.records import RunStore
from pinfold.runtime.workflows.recording.resume import resumable
from pinfold.runtime.workflows.workflow import Scope, Workflow, WorkflowOptions


async def run_pattern(
    pattern: Pattern,
    input: Any,
    agents: Sequence[PatternAgent],
    *,
    patterns: Sequence[Pattern] = (),
    on_answer: Callable[[Answer], object] | None = None,
    signal: anyio.Event | None = None,
    from_session_id: str | None = None,
    run_id: str | None = None,
    store: RunStore | None = None,
) -> PatternOutcome:
    """`patterns` are those that its steps run. `on_answer`, which is not async, hears each answer as it comes.

    Raises `PatternError` for a wrong pattern or input or too few agents, and `PatternFailedError` when the agents
    reach no answer that the pattern accepts. Setting the signal raises `AbortError`.

    With a `run_id` and a `store` each answer is recorded, and a later call with that id resumes the run.
    """
    _check(pattern, agents, patterns)
    if on_answer is not None:
        require_function(on_answer, "on_answer")
    if inspect.iscoroutinefunction(on_answer):
        raise ConfigError("on_answer must not be async: nothing would await it")
    files = Files.of(from_session_id) if from_session_id else files_in_force()
    run = Run(tuple(agents), tuple(patterns), Scope(files=files), on_answer or (lambda _: None))
    with trace():
        outcome = await resumable(
            str(pattern.name),
            partial(until_signal, signal, partial(run.outcome, pattern, input)),
            lambda: {"": [json_key(plain_input(input)), from_session_id], **dict(outline(pattern, agents, patterns))},
            run_id=run_id,
            store=store,
        )
    note_forks(str(pattern.name), files, outcome._files, outcome.succeeded)
    return outcome


class PatternWorkflow(Workflow[PatternResult]):
    """A pattern as a member of a workflow or a topology."""

    def __init__(
        self,
        pattern: Pattern,
        agents: Sequence[PatternAgent],
        *,
        patterns: Sequence[Pattern] = (),
        **options: Unpack[WorkflowOptions],
    ) -> None:
        _check(pattern, agents, patterns)
        options.setdefault("name", str(pattern.name))
        super().__init__(**options)
        self._pattern, self._agents, self._patterns = pattern, tuple(agents), tuple(patterns)

    def _outline(self) -> Iterator[tuple[str, Any]]:
        return outline(self._pattern, self._agents, self._patterns)

    async def _work(self, scope: Scope) -> PatternResult:
        run = Run(self._agents, self._patterns, scope, lambda _: None)
        try:
            outcome = (await run.outcome(self._pattern, self._input(scope)))._as_run_result()
        except PatternFailedError as error:
            return PatternResult(exit_reason=error.reason, error=error)
        except PatternError as error:  # the input may be another agent's work
            if error.errors[0].code != "INVALID_INPUT":
                raise
            return PatternResult(exit_reason="invalid_input", error=PatternFailedError("invalid_input", str(error)))
        return PatternResult(
            exit_reason="completed" if outcome.succeeded else outcome.finish_reason,
            final_content=outcome.response,
            output=outcome.output,
        )

    def _input(self, scope: Scope) -> Any:
        """Fields come from the context. The task fills the one text field that is lacking, or else is JSON."""
        if (fields := self._pattern.input) is None:
            return scope.context if scope.message is None else scope.message
        given = {name: scope.context[name] for name in fields if name in scope.context}
        lacking = [name for name, each in fields.items() if name not in given and not may_be_left_out(each)]
        if len(lacking) == 1 and fields[lacking[0]].type == "string":
            return given if scope.message is None else {**given, lacking[0]: scope.message}
        with suppress(ValueError, TypeError, RecursionError):
            return json.loads(scope.message or "") | given
        if fields and scope.message and not given and not lacking:
            cure = f"give the task as a JSON object, or one of these in the context: {', '.join(fields)}"
            raise PatternError(Finding("input", f"no required field takes the task; {cure}", "INVALID_INPUT"))
        return given


def _check(pattern: Pattern, agents: Sequence[PatternAgent], patterns: Sequence[Pattern]) -> None:
    if not isinstance(patterns, list | tuple) or not all(isinstance(each, Pattern) for each in (pattern, *patterns)):
        raise ConfigError("give a Pattern, from parse_pattern or a builder's build(), and `patterns` as a list of them")
    if errors := validate_pattern(pattern, patterns=patterns).errors:
        raise PatternError(*errors)
    require_agents(pattern, checked_agents(agents), patterns)
