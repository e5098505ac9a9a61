"""Runs a pattern's parts: its steps in order, and its retries on the workflows' attempt loop."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pinfold.patterns.agents import PatternAgent, PatternTask, plain_json
from pinfold.patterns.aggregation import Verdict, json_key
from pinfold.patterns.definitions import Pattern, PatternStep, ValidationConfig, Work
from pinfold.patterns.findings import Finding, PatternError
from pinfold.patterns.inputs import checked_input
from pinfold.patterns.library import find_pattern
from pinfold.patterns.outcome import Answer, PatternFailedError, PatternOutcome
from pinfold.patterns.references import AGGREGATE_ROOTS, Named, resolve
from pinfold.patterns.rounds import Assignment, Round, agent_faults, as_reference, summaries
from pinfold.patterns.validation import strategy_of
from pinfold.runtime import StepResult
from pinfold.runtime.budget import metered
from pinfold.runtime.workflows.attempts import FixedBackoff, repeat
from pinfold.runtime.workflows.files import Files, known_daemons, note_daemon
from pinfold.runtime.workflows.recording.resume import in_step, recorded
from pinfold.runtime.workflows.step import report
from pinfold.runtime.workflows.workflow import Scope


def plain_input(given: Any) -> Any:
    try:
        return plain_json(given)
    except ValueError as error:
        raise PatternError(Finding("input", f"must be JSON: {error}", "INVALID_INPUT")) from None


def require_agents(start: Work, agents: Sequence[PatternAgent], patterns: Sequence[Pattern], name: str = "") -> None:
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
    files: Files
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


Attempt = Callable[[Assignment], Awaitable[_Done]]


@dataclass
class Run:
    """One run of a pattern and of those that its steps name. It gathers the answers of all attempts."""

    agents: Sequence[PatternAgent]
    patterns: Sequence[Pattern]
    scope: Scope
    """Its `files` are kept up to date, so that a failed run still gives the work of its finished steps."""
    tell: Callable[[Answer], object]
    answers: list[Answer] = field(default_factory=list)
    asked: dict[str, Counter[str]] = field(default_factory=dict)
    """How often each agent was asked, by step."""

    async def outcome(self, pattern: Pattern, given: Any) -> PatternOutcome:
        began = time.monotonic()
        task = PatternTask(checked_input(pattern.input, plain_input(given)), "")
        for agent in self.agents:  # one whose answers are all replayed never reaches its daemon itself
            note_daemon(agent._runner)

        def completed(outcome: PatternOutcome) -> PatternOutcome:
            outcome = replace(outcome, _name=str(pattern.name), _files=self.scope.files, _daemons=known_daemons())
            return replace(outcome, answers=self.answers, duration=time.monotonic() - began)

        try:
            done = await self._pattern(pattern, Assignment(task, self.scope.files))
        except PatternFailedError as error:
            error.outcome = completed(error.outcome)
            raise
        self.scope.files = done.files
        outcome = PatternOutcome(
            output=plain_json(done.verdict.result),
            finish_reason="fallback" if done.has_fallback else "stop",
            confidence=float(done.verdict.confidence),
            answers=(),
            duration=0.0,
            winner=done.winner,
        )
        return completed(outcome)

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

        return await self._validated(pattern.validation, partial(body, pattern), assignment, with_output)

    async def _validated(
        self,
        config: ValidationConfig | None,
        attempt: Attempt,
        assignment: Assignment,
        finish: Callable[[_Done, int], Awaitable[_Done]] | None = None,
    ) -> _Done:
        """`finish` takes an attempt that is sure enough, and the count of retries. It may still fail the attempt."""
        config = config or ValidationConfig()
        passed: list[_Done] = []

        async def judged(retries: int) -> str:
            done = await attempt(assignment)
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
        return _Done(Verdict(value, 0.0, value if isinstance(value, dict) else {}), assignment.files, has_fallback=True)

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
        return _Done(verdict, asking.files, roots, asking.answers, asking.winner, asking.least_confidence)

    async def _steps(self, pattern: Pattern, assignment: Assignment) -> _Done:
        roots = assignment.roots()
        finished: list[_Done] = []
        for step in pattern.steps or ():
            finished.append(await self._reported_step(step, assignment, roots))
            assignment = replace(assignment, files=finished[-1].files)
            self.scope.files = assignment.files
            roots.update(dict.fromkeys(filter(None, (step.id, step.output)), as_reference(finished[-1].verdict)))
        # A pattern is no surer than its least sure step.
        verdict = Verdict(finished[-1].verdict.result, min(done.verdict.confidence for done in finished))
        answers = [answer for done in finished for answer in done.answers]
        has_fallback = any(done.has_fallback for done in finished)
        return _Done(verdict, assignment.files, roots, answers, finished[-1].winner, has_fallback=has_fallback)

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
        await tell(output=plain_json(done.verdict.result), session_id=done.files.latest)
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
        require_agents(cases[name], self.agents, self.patterns, f"switch.cases.{name}.")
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
            return await in_step(name, partial(self._validated, step.validation, attempt, own.under(step)))
        except PatternFailedError as error:
            raise PatternFailedError(error.reason, f"{name}: {error}") from None
