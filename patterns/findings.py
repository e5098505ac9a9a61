"""What is wrong with a pattern, and where."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field

from pinfold.runtime import ConfigError

Path = tuple[str | int, ...]


def near_miss(name: str, known: Iterable[str]) -> str | None:
    """The known name of which this one looks like a misspelling."""
    return next(iter(difflib.get_close_matches(name[:100], list(known), n=1, cutoff=0.8)), None)


@dataclass(frozen=True)
class Finding:
    """One error or warning, with its place in the pattern."""

    path: str
    """As in a file, such as `agents.min`."""
    message: str
    code: str
    line: int | None = field(default=None, kw_only=True)

    def __str__(self) -> str:
        place = [*([f"line {self.line}"] if self.line else []), *([self.path] if self.path else [])]
        return f"{', '.join(place)}: {self.message}" if place else self.message


@dataclass(frozen=True, kw_only=True)
class ValidationResult:
    """All that validation found. Warnings do not make a pattern invalid."""

    errors: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)

    @property
    def valid(self) -> bool:
        return not self.errors


class PatternError(ConfigError):
    """A pattern, or its input, cannot be read or used."""

    def __init__(self, *errors: Finding) -> None:
        super().__init__("; ".join(map(str, errors[:10])))
        self.errors = list(errors)


@dataclass(frozen=True)
class Origin:
    """Where a pattern came from. No part of what it is, so two patterns are equal whatever their origins."""

    lines: dict[Path, int] = field(default_factory=dict, compare=False)
    rejected: list[Finding] = field(default_factory=list, compare=False)  # values that had to be left out

    def finding(self, path: Path, code: str, message: str) -> Finding:
        lines = (self.lines[path[:depth]] for depth in range(len(path), 0, -1) if path[:depth] in self.lines)
        return Finding(".".join(map(str, path)), message, code, line=next(lines, None))
