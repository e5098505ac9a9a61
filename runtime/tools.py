"""Tools, and the decorator that makes one from a function."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from pinfold.contract.events import ToolKind

__all__ = ["Tool"]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    input_schema: dict[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})
    _: KW_ONLY
    execute: Callable[..., Any] | None = None
    """Gets the arguments as keywords. Async, or blocking and then run on a thread. None: the run's executor has it."""
    kind: ToolKind = "other"
    requires_confirmation: bool = False
    init: Callable[[], Any] | None = None
    """Runs before its first use in a run."""
    dispose: Callable[[], Any] | None = None
    """Runs at the end of a run in which it was used."""
