"""One round: choose the agents, ask them through the executor, and reach a verdict."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pinfold.contract.model import suggest
from pinfold.patterns import aggregation, joining
from pinfold.patterns.agents import PatternAgent, PatternTask, least_asked, matching, plain_json, read_answer
from pinfold.patterns.aggregation import Verdict
from pinfold.patterns.definitions import (
    AgentConfig,
    ConsensusConfig,
    ExecutionConfig,
    FirstConfig,
    InputSchema,
    MergeConfig,
    Pattern,
    VotingConfig,
    Work,
)
from pinfold.patterns.findings import Finding
from pinfold.patterns.inputs import as_root
from pinfold.patterns.outcome import Answer, Failure, PatternFailedError
from pinfold.patterns.references import Named, Share, fields_read, resolve
from pinfold.patterns.validation import strategy_of
from pinfold.runtime import ConfigError, RunResult
from pinfold.runtime.budget import is_budget, metered, remaining_usd
from pinfold.runtime.loop.calling import describe, unblocked
from pinfold.runtime.workflows.executor import Outcome, fan_out
from pinfold.runtime.workflows.files import Files, starting_from
from pinfold.runtime.workflows.forks import files_left_by
from pinfold.runtime.workflows.recording.resume import recorded


def agent_faults(work: Work, agents: Sequence[PatternAgent], path: str) -> Iterator[Finding]:
    """What the work asks of its agents, and these cannot give."""
    config, execution = work.agents or AgentConfig(), work.execution or ExecutionConfig()
    needs: list[tuple[str | None, int]] = [(step.capability, 1) for step in execution.steps or ()]
    votes = 1 if execution.steps else getattr(work.aggregation, "min_votes", None) or 1
    for capability, count in [(None, max(config.min, execution.min_results or 1, votes)), *needs]:
        if (found := len(matching(config, agents, capability))) < count:
            wanted = ", ".join([*config.capabilities, *([capability] if capability else [])]) or "any capability"
            message = f"it needs {count} with {wanted}, and has {found} among the {len(agents)} given"
            yield Finding(f"{path}agents", message, "TOO_FEW_AGENTS")
    names = {agent.name for agent in agents}
    weighted = [name for name in getattr(work.aggregation, "weights", ()) if name != "default"]
    for place, named in ("agents.prefer", config.prefer), ("aggregation.weights", weighted):
        for name in named:
            if name not in names:
                yield Finding(path + place, f"there is no agent {name!r}: {suggest(name, names)}", "UNKNOWN_AGENT")


def as_reference(verdict: Verdict) -> Named:
    fields = {"result": verdict.result, "confidence": Share(verdict.confidence), **verdict.details}
    return Named(verdict.result, fields)


def summaries(answers: Sequence[Answer], least_confidence: float = 0.0) -> list[dict[str, Any]]:
    good = (each for each in answers if each.status == "answered" and each.confidence >= least_confidence)
    return [{"agent": each.agent, "result": each.result, "confidence": Share(each.confidence)} for each in good]


@dataclass(frozen=True)
class Assignment:
    """What a pattern, a step or a round is given to do."""

    task: PatternTask
    files: Files
    """What its sandboxed agents start from."""
    fields: InputSchema | None = None
    """Those declared for the task's input."""
    is_gated: bool = False
    """Whether a `minConfidence` around it will judge its verdict."""

    def roots(self) -> dict[str, Any]:
        return {"input": as_root(self.fields, self.task.input)}

    def under(self, work: Work) -> "Assignment":
        return replace(self, is_gated=self.is_gated or bool(work.validation and work.validation.min_confidence))


@dataclass
class _Seat:
    """One selected agent's place in a round, and its answer so far."""

    agent: PatternAgent
    answer: Answer | None = None
    """None until the agent is asked."""
    is_final: bool = False


class Round:
    """One attempt at a piece of work: asks the selected agents, and collects their answers."""

    def __init__(
        self,
        work: Work,
        assignment: Assignment,
        agents: Sequence[PatternAgent],
        asked: Counter[str],
        tell: Callable[[Answer], object],
    ) -> None:
        """`asked` counts the earlier attempts' agents. `tell` hears of each answer as it is settled."""
        self._config = work.agents or AgentConfig()
        self._execution = work.execution or ExecutionConfig()
        self._strategy = strategy_of(work)
        self._aggregation = work.aggregation or (FirstConfig() if self._strategy == "race" else None)
        self._task, self._tell = assignment.task, tell
        self._output = work.output if isinstance(work, Pattern) else None
        if steps := self._execution.steps:
            chosen = [least_asked(matching(self._config, agents, step.capability), 1, asked)[0] for step in steps]
        else:
            count = self._config.max if work.execution or work.aggregation else 1
            chosen = least_asked(matching(self._config, agents), count, asked)
        self._seats = [_Seat(agent) for agent in chosen]
        self._arrived: list[Answer] = []
        self.least_confidence = max(
            self._execution.min_confidence or 0.0, getattr(self._aggregation, "min_confidence", None) or 0.0
        )
        # A vote's confidence is its winner's share, whatever the voters say of themselves.
        is_gated = assignment.is_gated and not isinstance(self._aggregation, VotingConfig)
        self._needs_confidence = is_gated or bool(self.least_confidence)
        self._quorum = max(self._execution.min_results or 0, getattr(self._aggregation, "min_votes", None) or 0)
        """How many answers the pattern says are enough; 0 if it does not say."""
        self.roots = assignment.roots()
        """The names that references can read, with the outputs of a sequence's steps, as they come."""
        self.winner: Answer | None = None
        self.files = assignment.files
        """What the next agent starts from, and in the end what the round passes on."""

    @property
    def answers(self) -> list[Answer]:
        return [seat.answer for seat in self._seats if seat.answer]

    async def run(self) -> Verdict:
        outcomes = await fan_out(
            [partial(self._ask, index) for index in range(len(self._seats))],
            max_concurrency=1 if self._strategy == "sequential" else None,
            timeout=self._execution.timeout,
            member_timeout=self._config.task_timeout,
            enough=self._is_enough,
        )
        await self._recall_cut_short({outcome.index for outcome in outcomes if outcome.error is None})
        for outcome in outcomes:
            self._settle(outcome)
        for seat in self._seats:
            if seat.answer and not seat.is_final:  # the answer was cancelled, or came when all was decided
                seat.answer = replace(seat.answer, status="cancelled", result=None, confidence=0.0, error=None)
                self._tell(seat.answer)
        verdict = self._verdict()
        if self._strategy != "sequential" and self._execution.files != "discard":
            self.files = await self._joined_files(verdict)
        return verdict

    async def _joined_files(self, verdict: Verdict) -> Files:
        answered = [(seat.agent, seat.answer) for seat in self._seats if seat.answer and seat.answer.succeeded]
        if self._execution.files == "merge" or isinstance(self._aggregation, MergeConfig):
            return await joining.merged(self.files, answered)
        if self.winner is None:
            winners = [pair for pair in answered if aggregation.agrees(self._aggregation, pair[1], verdict)]
            if self._execution.files is None:
                return await joining.uncontested(self.files, winners, answered)
            if not winners:
                raise PatternFailedError("no_winner", "no one agent gave the result, so there are no winner's files")
            self.winner = max(
                (answer for _, answer in winners), key=lambda each: (bool(each.session_id), each.confidence)
            )
        return joining.after(self.files, *next(pair for pair in answered if pair[1] is self.winner))

    async def _recall_cut_short(self, finished: set[int]) -> None:
        """A resumed run does not ask those who lost a race or were late, so their time and cost need a record."""

        async def answers() -> dict[int, Answer]:
            return {index: answer for index in cut_short if (answer := self._seats[index].answer)}

        if cut_short := [index for index in range(len(self._seats)) if index not in finished]:
            for index, answer in (await recorded("cut short", answers, cut_short, provisional=True)).items():
                if (seat := self._seats[index]).answer is not answer:
                    seat.answer = replace(
                        seat.answer or answer, duration=answer.duration, usage=answer.usage, replayed=True
                    )

    async def _ask(self, index: int) -> None:
        """Leaves an answer in the seat, with its time and cost, even when it is cancelled."""
        seat, began = self._seats[index], time.monotonic()
        blank = Answer(seat.agent.name, status="cancelled", step=self._task.step)
        answer, is_replayed = None, True

        async def ask(task: PatternTask) -> Answer:
            nonlocal is_replayed
            is_replayed = False
            return replace(await self._answer(seat.agent, task, blank), duration=time.monotonic() - began)

        with metered() as meter:
            try:
                task = self._task_for(index)
                answer = await recorded(seat.agent.name, partial(ask, task), task, shown=True)
                answer = replace(answer, replayed=True) if is_replayed else answer
            except PatternFailedError as error:  # its input refers to a value that is missing
                answer = replace(blank, status="failed", error=str(error))
            finally:
                seat.answer = replace(answer or replace(blank, duration=time.monotonic() - began), usage=meter.usage)

    async def _answer(self, agent: PatternAgent, task: PatternTask, blank: Answer) -> Answer:
        with metered() as meter:
            try:
                if remaining_usd() == 0:
                    returned = RunResult("", finish_reason="budget")
                else:
                    with starting_from(agent._starting_files(self.files)):
                        returned = await unblocked(agent.handler, task)
                        blank = replace(blank, session_id=(await files_left_by(returned)).latest)
                if isinstance(returned, RunResult):
                    meter.cover(returned.usage)
                return self._read(returned, blank)
            except ConfigError:
                raise
            except Exception as error:
                return replace(blank, status="budget" if is_budget(error) else "failed", error=describe(error))

    def _task_for(self, index: int) -> PatternTask:
        agent = self._seats[index].agent
        start = agent._starting_files(self.files).start_for(agent._folder)
        task = replace(self._task, agent=agent.name, from_session_id=start)
        if steps := self._execution.steps:
            step = steps[index]
            given = task.input if step.input is None else resolve(step.input, self.roots)
            return replace(task, input=plain_json(given), step=".".join(filter(None, [task.step, step.capability])))
        previous = plain_json(summaries(self._arrived)) if self._strategy == "sequential" else ()
        return replace(task, input=plain_json(task.input), previous=previous)

    def _read(self, returned: Any, answer: Answer) -> Answer:
        if isinstance(returned, RunResult):
            answer = replace(answer, session_id=returned.session_id or answer.session_id)
            if not returned.succeeded:
                reason = returned.finish_reason
                status: Any = reason if reason in ("budget", "timeout") else "failed"
                return replace(answer, status=status, error=returned.error or f"it ended with {reason}")
            returned = returned.output
        try:
            result, confidence = read_answer(returned, needs_confidence=self._needs_confidence)
        except ValueError as error:
            return replace(answer, status="failed", error=str(error))
        if fault := aggregation.shape_fault(self._aggregation, result):
            return replace(answer, status="failed", error=fault)
        return replace(answer, status="answered", result=result, confidence=confidence)

    def _settle(self, outcome: Outcome[None]) -> Answer:
        seat = self._seats[outcome.index]
        answer = seat.answer or Answer(seat.agent.name, step=self._task.step)
        if seat.is_final:
            return answer
        if outcome.error is not None:  # only a deadline gets past `_ask`
            answer = replace(answer, status="timeout", result=None, confidence=0.0, error=str(outcome.error))
        seat.answer, seat.is_final = answer, True
        if answer.status == "answered":
            self._arrived.append(answer)
            if self._strategy == "sequential" and self._execution.files != "discard":
                self.files = joining.after(self.files, seat.agent, answer)
            if self._execution.steps and (name := self._execution.steps[outcome.index].output):
                self.roots[name] = as_reference(Verdict(answer.result, answer.confidence))
        self._tell(answer)
        return answer

    def _is_enough(self, outcome: Outcome[None]) -> bool:
        answer, execution = self._settle(outcome), self._execution
        if answer.status != "answered":
            return self._strategy == "sequential" and execution.stop_on_error
        if isinstance(self._aggregation, FirstConfig) and answer.confidence >= self.least_confidence:
            self.winner = self.winner or answer
        if not execution.wait_for_all:
            is_decided = self.winner or not isinstance(self._aggregation, FirstConfig)
            return bool(is_decided) and len(self._arrived) >= self._quorum
        return self.winner is not None and "wait_for_all" not in execution.model_fields_set

    def _verdict(self) -> Verdict:
        config, answers = self._aggregation, self.answers
        votes = [answer for answer in answers if answer.status == "answered"]
        lost = [answer for answer in answers if answer.status not in ("answered", "cancelled")]
        # A vote that the budget has thinned is not the vote that was asked for.
        if not self.winner and (unpaid := [each for each in lost if each.status == "budget"]):
            raise PatternFailedError("budget", f"the budget is spent: {_listed(unpaid)}")
        if self._strategy == "sequential" and self._execution.stop_on_error and lost:
            raise PatternFailedError(_reason(lost), f"the sequence stopped at {_listed(lost[:1])}")
        if self._execution.steps and config is None and lost and lost[-1] is answers[-1]:
            raise PatternFailedError(_reason(lost[-1:]), f"the last step has no answer: {_listed(lost[-1:])}")
        if len(votes) < (needed := self._needed()):
            raise PatternFailedError(_reason(lost), f"{len(votes)} answered, and it needs {needed}: {_listed(lost)}")
        turnout = 1.0 if self._quorum else aggregation.turnout_of(config, votes, lost)
        if isinstance(config, VotingConfig) and turnout <= 0.5:
            raise PatternFailedError(_reason(lost), f"half of the vote's weight or more is missing: {_listed(lost)}")
        match config:
            case VotingConfig():
                return aggregation.vote(config, votes, len(lost), turnout)
            case ConsensusConfig():
                return aggregation.consensus(config, votes, turnout)
            case MergeConfig():
                used = None if self._output is None else fields_read(self._output, "merged")
                return aggregation.merge(config, votes, used)
            case None:
                self.winner = votes[-1]
        if self.winner is None:
            best = max(answer.confidence for answer in votes)
            message = f"no answer has a confidence of {self.least_confidence:g}; the highest is {best:g}"
            raise PatternFailedError("low_confidence", message)
        return Verdict(self.winner.result, self.winner.confidence)

    def _needed(self) -> int:
        """How many agents must answer."""
        if self._quorum:
            return self._quorum
        if isinstance(self._aggregation, MergeConfig) and self._execution.stop_on_error:
            return len(self._seats)  # each answer is a part of the result
        return 1 if isinstance(self._aggregation, FirstConfig | None) else len(self._seats) // 2 + 1


def _reason(lost: Sequence[Answer]) -> Failure:
    return "timeout" if {answer.status for answer in lost} == {"timeout"} else "too_few_answers"


def _listed(answers: Sequence[Answer]) -> str:
    """One cause, such as a missing key, often fails many."""
    agents_by_error: dict[str | None, list[str]] = {}
    for answer in answers[:5]:
        agents_by_error.setdefault(answer.error, []).append(answer.agent)
    return "; ".join(f"{', '.join(agents)}: {error!s:.300}" for error, agents in agents_by_error.items())
