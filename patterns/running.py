"""Runs a pattern: its steps in order, and its retries on the workflows' attempt loop."""

import inspect
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Unpack

import anyio

from pinfold.patterns.agents import PatternAgent, PatternTask, checked_agents, plain_json
from pinfold.patterns.aggregation import Verdict, json_key
from pinfold.patterns.definitions import Pattern, PatternStep, ValidationConfig, Work
from pinfold.patterns.findings import Finding, PatternError
from pinfold.patterns.inputs import checked_input, may_be_left_out
from pinfold.patterns.library import find_pattern
from pinfold.patterns.outcome import Answer, PatternFailedError, PatternOutcome
from pinfold.patterns.outline import outline
from pinfold.patterns.references import AGGREGATE_ROOTS, Named, resolve
from pinfold.patterns.rounds import Assignment, Round, agent_faults, as_reference, summaries
from pinfold.patterns.validation import strategy_of, validate_pattern
from pinfold.runtime import ConfigError, PatternResult, StepResult
from pinfold.runtime.budget import metered
from pinfold.runtime.checks import require_function
from pinfold.runtime.loop.calling import until_signal
from pinfold.runtime.loop.trace import trace
from pinfold.runtime.workflows.attempts import FixedBackoff, repeat
from pinfold.runtime.workflows.records import RunStore
from pinfold.runtime.workflows.resume import in_step, recorded, resumable
from pinfold.runtime.workflows.step import report
from pinfold.runtime.workflows.workflow import Scope, Workflow, WorkflowOptions


async def run_pattern(
    pattern: Pattern,
    input: Any,
    agents: Sequence[PatternAgent],
    *,
    patterns: Sequence[Pattern] = (),
    on_answer: Callable[[Answer], object] | None = None,
    signal: anyio.Event | None = None,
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
    run = _Run(tuple(agents), tuple(patterns), Scope(), on_answer or (lambda _: None))
    with trace():
        return await resumable(
            str(pattern.name),
            partial(until_signal, signal, partial(run.outcome, pattern, input)),
            lambda: {"": json_key(_plain_input(input)), **dict(outline(pattern, agents, patterns))},
            run_id=run_id,
            store=store,
        )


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
        run = _Run(self._agents, self._patterns, scope, lambda _: None)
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
            session_id=outcome.session_id,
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


def _plain_input(given: Any) -> Any:
    try:
        return plain_json(given)
    except ValueError as error:
        raise PatternError(Finding("input", f"must be JSON: {error}", "INVALID_INPUT")) from None


def _check(pattern: Pattern, agents: Sequence[PatternAgent], patterns: Sequence[Pattern]) -> None:
    if not isinstance(patterns, list | tuple) or not all(isinstance(each, Pattern) for each in (pattern, *patterns)):
        raise ConfigError("give a Pattern, from parse_pattern or a builder's build(), and `patterns` as a list of them")
    if errors := validate_pattern(pattern, patterns=patterns).errors:
        raise PatternError(*errors)
    _require_agents(pattern, checked_agents(agents), patterns)


def _require_agents(start: Work, agents: Sequence[PatternAgent], patterns: Sequence[Pattern], name: str = "") -> None:
    """Checks the pattern before anything is spent. A switch's case is checked when it is taken."""
    seen: set[int] = set()

    def lacking(work: Work, path: str) -> Iterator[Finding]:
        if isinstance(work, PatternStep) and (inner := find_pattern(work.pattern or "", patterns)):
            if id(inner) not in seen:
                seen.add(id(inner))
                yield from lacking(inner, f"{inner.name}: ")
        elif isinstance(work, Pattern) and (work.steps or work.switch):
            for index, step in enumerate(work.steps or ()):
                yield from lacking(step, f"{path}steps.{index}.")
        else:
            yield from agent_faults(work, agents, path)

    if found := list(lacking(start, name)):
        raise PatternError(*found)


@dataclass
class _Done:
    """An attempt that reached a verdict."""

    verdict: Verdict
    roots: dict[str, Any] = field(default_factory=dict)
    answers: Sequence[Answer] = ()
    winner: Answer | None = None
    least_confidence: float = 0.0
    has_fallback: bool = False
    """Whether the attempt used a fallback: its own, or one of its steps'."""

    @property
    def succeeded(self) -> bool:
        """Read by a resumed run, which asks again the agents whose failure led to a fallback."""
        return not self.has_fallback


Attempt = Callable[[], Awaitable[_Done]]


@dataclass
class _Run:
    """One run of a pattern and of those that its steps name. It gathers the answers of all attempts."""

    agents: Sequence[PatternAgent]
    patterns: Sequence[Pattern]
    scope: Scope
    tell: Callable[[Answer], object]
    answers: list[Answer] = field(default_factory=list)
    asked: dict[str, Counter[str]] = field(default_factory=dict)
    """How often each agent was asked, by step."""

    async def outcome(self, pattern: Pattern, given: Any) -> PatternOutcome:
        began = time.monotonic()
        task = PatternTask(checked_input(pattern.input, _plain_input(given)), "", from_session_id=self.scope.session_id)
        try:
            done = await self._pattern(pattern, Assignment(task))
        except PatternFailedError as error:
            error.outcome = replace(error.outcome, answers=self.answers, duration=time.monotonic() - began)
            raise
        return PatternOutcome(
            output=plain_json(done.verdict.result),
            finish_reason="fallback" if done.has_fallback else "stop",
            confidence=float(done.verdict.confidence),
            answers=self.answers,
            duration=time.monotonic() - began,
            winner=done.winner,
        )

    async def _pattern(self, pattern: Pattern, around: Assignment) -> _Done:
        """Runs a pattern. The verdict's result is the pattern's output."""
        task = replace(around.task, description=pattern.description or around.task.description)
        assignment = replace(around, task=task, fields=pattern.input).under(pattern)
        body = self._steps if pattern.steps else self._switch if pattern.switch else self._round
        began = time.monotonic()

        async def milliseconds() -> int:
            return round((time.monotonic() - began) * 1000)

        async def with_output(done: _Done, retries: int) -> _Done:
            if pattern.output is None:
                return done
            least = max(done.least_confidence, (pattern.validation and pattern.validation.min_confidence) or 0.0)
            count = len({answer.agent for answer in done.answers})
            common = {
                "results": summaries(done.answers),
                "validResults": summaries(done.answers, least),
                # Recorded, since a later step that is given the duration must be given the same on a resume.
                "execution": {"agentCount": count, "duration": await recorded("duration", milliseconds)},
                "validation": {"passed": not done.has_fallback, "retryCount": retries},
            }
            output = resolve(pattern.output, done.roots | common | assignment.roots(), done.verdict.result)
            # The names that the author gave to the output come before `result` and `confidence`.
            named = output if isinstance(output, dict) else {}
            return replace(done, verdict=Verdict(output, done.verdict.confidence, named))

        return await self._validated(pattern.validation, partial(body, pattern, assignment), with_output)

    async def _validated(
        self,
        config: ValidationConfig | None,
        attempt: Attempt,
        finish: Callable[[_Done, int], Awaitable[_Done]] | None = None,
    ) -> _Done:
        """`finish` takes an attempt that is sure enough, and the count of retries. It may still fail the attempt."""
        config = config or ValidationConfig()
        passed: list[_Done] = []

        async def judged(retries: int) -> str:
            done = await attempt()
            if (confidence := done.verdict.confidence) < (least := config.min_confidence or 0.0):
                raise PatternFailedError("low_confidence", f"the confidence is {confidence:g}, below {least:g}")
            passed.append(await finish(done, retries) if finish else done)
            return "passed"

        ending = await repeat(
            judged,
            self.scope,
            max_attempts=1 + config.max_retries * (config.on_failure == "retry"),
            retryable=lambda error: isinstance(error, PatternFailedError) and error.reason != "budget",
            backoff=FixedBackoff(config.retry_delay),
        )
        if passed:
            return passed[0]
        if ending.reason == "budget" or ending.error is None:
            raise PatternFailedError("budget", "the budget is spent")
        if ending.reason == "error" or config.on_failure == "fail" or config.fallback is None:
            raise ending.error
        value = plain_json(config.fallback.value)
        return _Done(Verdict(value, 0.0, value if isinstance(value, dict) else {}), has_fallback=True)

    async def _round(self, work: Work, assignment: Assignment) -> _Done:
        asked = self.asked.setdefault(assignment.task.step, Counter())
        asking = Round(work, assignment, self.agents, asked, self.tell)
        try:
            verdict = await asking.run()
        finally:
            self.answers += asking.answers
        roots = dict(asking.roots)
        if strategy := work.aggregation.strategy if work.aggregation else "first" * (strategy_of(work) == "race"):
            reference = as_reference(verdict)
            alone = verdict.result if strategy == "merge" else reference.fields
            roots[AGGREGATE_ROOTS[strategy][0]] = Named(alone, reference.fields)
        return _Done(verdict, roots, asking.answers, asking.winner, asking.least_confidence)

    async def _steps(self, pattern: Pattern, assignment: Assignment) -> _Done:
        roots = assignment.roots()
        finished: list[_Done] = []
        for step in pattern.steps or ():
            finished.append(await self._reported_step(step, assignment, roots))
            roots.update(dict.fromkeys(filter(None, (step.id, step.output)), as_reference(finished[-1].verdict)))
        # A pattern is no surer than its least sure step.
        verdict = Verdict(finished[-1].verdict.result, min(done.verdict.confidence for done in finished))
        answers = [answer for done in finished for answer in done.answers]
        return _Done(verdict, roots, answers, finished[-1].winner, 0.0, any(done.has_fallback for done in finished))

    async def _reported_step(self, step: PatternStep, around: Assignment, roots: dict[str, Any]) -> _Done:
        """The hooks of a workflow around the pattern hear of the step as of one of its own."""
        name, began = str(step.id), time.monotonic()

        async def tell(**ending: Any) -> None:
            result = StepResult(name=name, usage=meter.usage, duration=time.monotonic() - began, **ending)
            await report(result, self.scope)

        await self.scope.emit("pattern.step.start", step_name=name)
        with metered() as meter:
            try:
                done = await self._step(step, name, around, roots)
            except PatternFailedError as error:
                await tell(error=error)
                raise
        await tell(output=plain_json(done.verdict.result))
        return done

    async def _switch(self, pattern: Pattern, assignment: Assignment) -> _Done:
        assert pattern.switch
        roots, cases = assignment.roots(), pattern.switch.cases
        value = resolve(pattern.switch.value, roots)
        label = value if isinstance(value, str) else json_key(value)
        if (name := label if label in cases else "default") not in cases:
            raise PatternFailedError(
                "no_case", f"{label!r:.100} is none of {', '.join(cases)}, and there is no default"
            )
        _require_agents(cases[name], self.agents, self.patterns, f"switch.cases.{name}.")
        done = await self._step(cases[name], name, assignment, roots)
        return replace(done, roots={"switch": as_reference(done.verdict)})

    async def _step(self, step: PatternStep, name: str, around: Assignment, roots: dict[str, Any]) -> _Done:
        async def attempt(assignment: Assignment) -> _Done:
            if (inner := find_pattern(step.pattern or "", self.patterns)) is None:
                return await self._round(step, assignment)
            try:
                checked = checked_input(inner.input, assignment.task.input)
            except PatternError as error:
                raise PatternFailedError("invalid_input", f"{inner.name} refuses its {error}") from None
            return await self._pattern(inner, replace(assignment, task=replace(assignment.task, input=checked)))

        own = replace(around, task=replace(around.task, step=".".join(filter(None, [around.task.step, name]))))
        try:
            if step.input is not None:
                own = replace(own, task=replace(own.task, input=resolve(step.input, roots)), fields=None)
            return await in_step(name, partial(self._validated, step.validation, partial(attempt, own.under(step))))
        except PatternFailedError as error:
            raise PatternFailedError(error.reason, f"{name}: {error}") from None
