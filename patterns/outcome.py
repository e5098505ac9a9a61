"""What a run of a pattern gives, and how it fails."""

import json
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from pinfold.contract.usage import Usage
from pinfold.runtime import RunError, RunResult, StepResult
from pinfold.runtime.run import Summarised
from pinfold.runtime.workflows.files import Files
from pinfold.runtime.workflows.recording.values import UNRECORDED
from pinfold.runtime.workflows.results import failure_of

if TYPE_CHECKING:
    # These two are the client's, which patterns reach only through the runtime.
    from pinfold.runtime.sandboxed.delivering import Delivery, Diff  # type: ignore[attr-defined]
    from pinfold.runtime.sandboxed.sessions import Access

Failure = Literal[
    "too_few_answers",
    "no_winner",
    "low_confidence",
    "missing_value",
    "merge_conflict",
    "no_case",
    "invalid_input",
    "timeout",
    "budget",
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
    """The answer that won the closing race, ended the closing sequence, or was chosen by `files: winner`."""
    _name: str = field(default="", repr=False)
    _files: Files = field(default_factory=Files, repr=False)
    _daemons: Sequence["Access"] = field(default=(), repr=False, compare=False, metadata=UNRECORDED)

    @property
    def session_id(self) -> str | None:
        """The session with the files of all steps; after a failure, of those that finished."""
        return self._files.latest

    @property
    def succeeded(self) -> bool:
        return self.finish_reason == "stop"

    @property
    def usage(self) -> Usage:
        return sum((answer.usage for answer in self.answers), Usage())

    async def diff(self) -> "Diff":
        """The `files` and the `patch`: all changes since the folder was first copied."""
        return await self._as_work().diff()

    async def apply(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        branch: str | None = None,
        message: str | None = None,
        force: bool = False,
    ) -> "Delivery":
        """Applies the patch to its folder, or commits it on a branch there. Without `force`, only after success."""
        return await self._as_work().apply(folder, branch=branch, message=message, force=force)

    def _as_work(self) -> StepResult:
        return StepResult(
            name=self._name,
            error=failure_of(self._name, self._as_run_result()),
            session_id=self.session_id,
            _files=self._files,
            _task=self._name,
            _daemons=self._daemons,
        )

    def _as_run_result(self) -> RunResult:
        return RunResult(
            self.output if isinstance(self.output, str) else json.dumps(self.output, ensure_ascii=False),
            finish_reason=self.finish_reason,
            output=self.output,
            usage=self.usage,
            duration=self.duration,
            session_id=self.session_id,
        )


class PatternFailedError(RunError):
    """The agents reached no answer that the pattern accepts."""

    type = "pattern_failed"

    def __init__(self, reason: Failure, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.outcome = PatternOutcome(output=None, finish_reason=reason, confidence=0.0, answers=(), duration=0.0)
