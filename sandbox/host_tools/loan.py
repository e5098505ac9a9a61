"""What a sandbox borrows from outside its workspace. It is part of a stored plan: add fields with defaults."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Lent:
    """A host folder that the sandbox can write to without the host seeing it; read-only where overlays cannot work."""

    source: Path | None
    """A real path. A file is read-only. None gives an empty folder, for a tool's locks and state."""
    target: str
    hidden: list[str] = field(default_factory=list)
    """Files and folders in it, as relative paths that pass no link, which appear empty."""
    is_cache: bool = False
    """A change to it cannot change what a set-up command leaves."""


@dataclass(frozen=True)
class Loan:
    folders: list[Lent] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    """With the whole PATH. `sandbox.env` overrides it."""
    names: list[str] = field(default_factory=list)
    """For the line that says what was lent, such as `node (~/.nvm/versions/node/v22.1.0)`."""
    links: dict[str, str] = field(default_factory=dict)
    """Symbolic links to make, each with the lent program that it leads to. None lies in a lent folder."""
