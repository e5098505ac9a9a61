"""What a tool may know of the run that calls it."""

from dataclasses import dataclass
from typing import Any, Generic

from typing_extensions import TypeVar

__all__ = ["RunContext"]

DepsT = TypeVar("DepsT", default=Any, covariant=True)


@dataclass(frozen=True, kw_only=True)
class RunContext(Generic[DepsT]):
    """A tool's parameter of this type is filled in by the run. The model neither sees nor sets it."""

    deps: DepsT
    """What the run was given as `deps`."""
    agent_name: str = ""
    run_id: str = ""
    trace_id: str = ""
    tool_call_id: str = ""
