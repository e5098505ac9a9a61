"""What steps and workflows give back."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, cast

from pinfold.contract.job_results import JobResult
from pinfold.contract.usage import Usage
from pinfold.runtime.budget import is_budget
from pinfold.runtime.errors import ConfigError, RunError
from pinfold.runtime.run import OutputT, RunResult, Summarised
from pinfold.runtime.workflows.files import Files
from pinfold.runtime.workflows.recording.values import UNRECORDED

if TYPE_CHECKING:
    from pinfold.client.apply.deliver import Delivery
    from pinfold.client.groups import Diff
    from pinfold.runtime.sandboxed.sessions import Access

PatternContext = dict[str, Any]

_SUCCESSES = {"completed", "goal_achieved", "quality_met", "success", "exit_phrase", "input_closed"}


class StepFailedError(RunError):
    """A run or a workflow ended without success. `reason` is its `finish_reason` or `exit_reason`."""

    type = "step_failed"

    def __init__(self, message: str, *, reason: str = "error") -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True, kw_only=True)
class _Work(Generic[OutputT]):
    """What the results of steps and of workflows share."""

    output: OutputT | None = None
    """Structured output, a consolidated output, or what a function returned other than text."""
    error: Exception | None = None
    usage: Usage = field(default_factory=Usage)
    """Of everything inside it: judges, failed runs and cancelled ones too."""
    duration: float = 0.0
    session_id: str | None = None
    """The session with its files."""
    _files: Files = field(default_factory=Files, repr=False)
    """The sessions that it has added."""
    _task: str = field(default="", repr=False)
    _daemons: Sequence["Access"] = field(default=(), repr=False, compare=False, metadata=UNRECORDED)

    @property
    def succeeded(self) -> bool:
        return self.error is None

    def require_output(self) -> OutputT:
        """The `output`, or the failure if it has not succeeded."""
        if failure := failure_of("the workflow", self):
            raise failure
        return cast(OutputT, self.output)

    async def diff(self) -> "Diff":
        """The `files` and the `patch`: all changes since the folder was first copied."""
        from pinfold.runtime.sandboxed import delivering

        return await delivering.diff(self._daemons, self._only_session())

    async def apply(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        branch: str | None = None,
        message: str | None = None,
        force: bool = False,
    ) -> "Delivery":
        """Applies the patch to the folder that it was made from, or commits it on a branch there. All or nothing.

        Without `force`, the failure of work that has not succeeded is raised instead.
        """
        from pinfold.runtime.sandboxed import delivering

        if not force and (failure := failure_of("the workflow", self)):
            raise RunError(f"nothing was applied, as the work failed ({failure}); force=True applies it") from failure
        return await delivering.apply(self._daemons, self._only_session(), folder, branch, message, self._task)

    def _only_session(self) -> str:
        if self.session_id is None:
            raise ConfigError("this result has no patch: no sandboxed step ran, or their files could not be merged")
        if len(folders := list(filter(None, self._files.by_folder))) > 1:
            raise ConfigError(f"the work is in {' and '.join(folders)}; take each patch from its result in `steps`")
        return self.session_id


@dataclass(frozen=True, kw_only=True)
class StepResult(_Work[OutputT]):
    name: str
    content: str = ""
    value: Any = field(default=None, repr=False)
    """As it came: an agent's `RunResult`, a nested workflow's result, or what a function returned."""
    replayed: bool = False
    """Whether all of it came from the records of an earlier call."""
    _context_changes: Mapping[str, Any] = field(default_factory=dict, repr=False)
    _sessions: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    _began_with: Files = field(default_factory=Files, repr=False)


@dataclass(frozen=True, kw_only=True)
class PatternResult(_Work[OutputT]):
    exit_reason: str = "completed"
    final_content: str = ""
    steps: Sequence[StepResult] = field(default=(), repr=False)
    final_context: PatternContext = field(default_factory=dict, repr=False)
    sessions: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    """By each step's name, nested ones too: the session with the files as that step left them."""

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


def results_in(value: object) -> list[Any]:
    """A function may return one result, or a list or a dict of them."""
    return list(value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value])


def failure_of(name: str, result: object) -> Exception | None:
    """The error for a result that has not succeeded."""
    if isinstance(result, Summarised):
        result = result._as_run_result()
    if isinstance(result, RunResult) and not result.succeeded:
        detail = f": {result.error}" if result.error else ""
        return StepFailedError(f"{name} ended with {result.finish_reason}{detail}", reason=result.finish_reason)
    if isinstance(result, PatternResult) and not result.succeeded:
        if result.error is not None and result.exit_reason != "budget":
            return result.error
        detail = f": {result.error}" if result.error else ""
        failure = StepFailedError(f"{name} ended with {result.exit_reason}{detail}", reason=result.exit_reason)
        failure.__cause__ = result.error
        return failure
    if isinstance(result, JobResult) and not result.ok:
        cause = result.error or (f"its verdict is {result.check.verdict}" if result.check else result.reason)
        return StepFailedError(f"{name}'s job has not succeeded: {cause}", reason=result.reason)
    return result.error if isinstance(result, StepResult) else None


def reason_for(errors: Sequence[Exception]) -> str:
    return "budget" if any(map(is_budget, errors)) else "error" if errors else "completed"
