"""Misuse is a `ConfigError`, raised at construction. A run that could not go on raises a `RunError`."""

from typing import TYPE_CHECKING

from pinfold.contract.errors import PinfoldError

if TYPE_CHECKING:
    from pinfold.runtime.run import RunResult

__all__ = ["AbortError", "BudgetError", "ConfigError", "DeadlineError", "DelegateFailedError", "LLMError", "RunError"]


class ConfigError(PinfoldError, ValueError):
    type = "config_invalid"


class RunError(PinfoldError):
    type = "run_failed"
    partial: "RunResult | None" = None
    """What the tool loop had done when this ended it: its tool calls, messages and usage."""


class LLMError(RunError):
    """A model call failed. `status` is the HTTP status, if an answer came."""

    type = "llm_failed"

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class AbortError(RunError):
    """The run's `signal` was set."""

    type = "aborted"


class BudgetError(RunError):
    """A model was called directly when a `Budget` was spent. A run ends with this `reason` instead of raising."""

    type = "budget_spent"
    reason = "budget"


class DeadlineError(RunError, TimeoutError):
    type = "deadline"


class DelegateFailedError(RunError):
    """Every member failed. The first failure is its `__cause__`."""

    type = "delegate_failed"


def missing_extra(user: str, extra: str) -> ConfigError:
    cure = f"install Pinfold again with it, as in pip install '.[{extra}]' in its checkout"
    return ConfigError(f"{user} needs the extra {extra!r}: {cure}")
