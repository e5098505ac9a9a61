"""What a run of a pattern gives, and how it fails."""

import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from pinfold.contract.usage import Usage
from pinfold.runtime import RunError, RunResult
from pinfold.runtime.run import Summarised

Failure = Literal[
    "too_few_answers", "no_winner", "low_confidence", "missing_value", "no_case", "invalid_input", "timeout", "budget"
]


@dataclass(frozen=True)
class Answer:
    """What came of asking one agent once."""

    agent: str
    _: KW_ONLY
    status: Literal["answered", "failed", "timeout", "budget", "cancelled"] = "answered"
    """Only `answered` has a result and a vote."""
    result: Any = None
    confidence: float = 0.0
    error: str | None = None
    duration: float = 0.0
    usage: Usage = field(default_factory=Usage)
    session_id: str | None = None
    """Of a sandboxed agent: where its files and its patch are."""
    step: str = ""
    """The ids of the steps that led to this answer, joined by dots."""
    replayed: bool = False
    """Whether it came from the records of an earlier call. Its time and cost are that call's."""

    @property
    def succeeded(self) -> bool:
        return self.status == "answered"


@dataclass(frozen=True, kw_only=True)
class PatternOutcome(Summarised):
    """How a pattern's run ended, with every answer that led there."""

    output: Any
    finish_reason: Literal["stop", "fallback"] | Failure
    """Only `stop` is success. A failure's outcome is on its `PatternFailedError`."""
    confidence: float
    answers: Sequence[Answer]
    """The answers of all steps and attempts; within one, in the order of selection."""
    duration: float
    winner: Answer | None = None
    """The answer that won the race, or ended the sequence, with which the pattern ended."""

    @property
    def succeeded(self) -> bool:
        return self.finish_reason == "stop"

    @property
    def usage(self) -> Usage:
        return sum((answer.usage for answer in self.answers), Usage())

    def _as_run_result(self) -> RunResult:
        return RunResult(
            self.output if isinstance(self.output, str) else json.dumps(self.output, ensure_ascii=False),
            finish_reason=self.finish_reason,
            output=self.output,
            usage=self.usage,
            duration=self.duration,
            session_id=self.winner.session_id if self.winner else None,
        )


class PatternFailedError(RunError):
    """The agents reached no answer that the pattern accepts."""

    type = "pattern_failed"

    def __init__(self, reason: Failure, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.outcome = PatternOutcome(output=None, finish_reason=reason, confidence=0.0, answers=(), duration=0.0)
