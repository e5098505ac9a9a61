"""What steps and workflows give back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pinfold.contract.usage import Usage
from pinfold.runtime.budget import is_budget
from pinfold.runtime.errors import RunError
from pinfold.runtime.run import RunResult

PatternContext = dict[str, Any]

_SUCCESSES = {"completed", "goal_achieved", "quality_met", "success", "exit_phrase", "input_closed"}


class StepFailedError(RunError):
    """A run or a workflow ended without success. `reason` is its `finish_reason` or `exit_reason`."""

    type = "step_failed"

    def __init__(self, message: str, *, reason: str = "error") -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True, kw_only=True)
class StepResult:
    name: str
    content: str = ""
    output: Any = None
    """Structured output, a consolidated output, or what a function returned other than text."""
    error: Exception | None = None
    usage: Usage = field(default_factory=Usage)
    duration: float = 0.0
    session_id: str | None = None
    value: Any = field(default=None, repr=False)
    """As it came: an agent's `RunResult`, a nested workflow's result, or what a function returned."""
    replayed: bool = False
    """Whether all of it came from the records of an earlier call."""
    _context_changes: Mapping[str, Any] = field(default_factory=dict, repr=False)
    _sessions: Mapping[str, str | None] = field(default_factory=dict, repr=False)

    @property
    def succeeded(self) -> bool:
        return self.error is None


@dataclass(frozen=True, kw_only=True)
class PatternResult:
    exit_reason: str = "completed"
    final_content: str = ""
    output: Any = None
    error: Exception | None = None
    usage: Usage = field(default_factory=Usage)
    """Of everything inside it: judges, failed runs and cancelled ones too."""
    duration: float = 0.0
    session_id: str | None = None
    """The session with its files."""
    steps: Sequence[StepResult] = field(default=(), repr=False)
    final_context: PatternContext = field(default_factory=dict, repr=False)
    sessions: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    """The latest session of each step, nested ones too, by name."""

    @property
    def succeeded(self) -> bool:
        return self.exit_reason in _SUCCESSES

    @property
    def total_input_tokens(self) -> int:
        return self.usage.input_tokens

    @property
    def total_output_tokens(self) -> int:
        return self.usage.output_tokens

    def __str__(self) -> str:
        return self.final_content


def failure_of(name: str, result: object) -> Exception | None:
    """The error for a result that has not succeeded."""
    if isinstance(result, RunResult) and not result.succeeded:
        detail = f": {result.error}" if result.error else ""
        return StepFailedError(f"{name} ended with {result.finish_reason}{detail}", reason=result.finish_reason)
    if isinstance(result, PatternResult) and not result.succeeded:
        if result.error is not None and result.exit_reason != "budget":
            return result.error
        failure = StepFailedError(f"{name} ended with {result.exit_reason}", reason=result.exit_reason)
        failure.__cause__ = result.error
        return failure
    return None


def reason_for(errors: Sequence[Exception]) -> str:
    return "budget" if any(map(is_budget, errors)) else "error" if errors else "completed"
