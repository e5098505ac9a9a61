"""`$root.path` references and `{{x}}` templates. They look values up in plain data, and evaluate nothing."""

import re
from collections.abc import Iterator

from pydantic import JsonValue

from pinfold.patterns.findings import Path

TEMPLATE = "$template"
PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
NAME = re.compile(r"[^\W\d][\w-]*\Z")
_REFERENCE = re.compile(r"\$([^\W\d][\w-]*)((?:\.[\w-]+|\[\d+\])*)\Z")

# The roots that every pattern has, and that of each aggregation, with their fields where those are fixed.
COMMON_ROOTS: dict[str, tuple[str, ...] | None] = {
    "input": None,
    "results": None,
    "validResults": None,
    "execution": ("agentCount", "duration"),
    "validation": ("passed", "retryCount"),
}
AGGREGATE_ROOTS: dict[str, tuple[str, tuple[str, ...] | None]] = {
    "voting": ("vote", ("result", "confidence", "distribution", "unanimous")),
    "consensus": ("consensus", ("result", "confidence", "agreement", "reached")),
    "merge": ("merged", None),
    "first": ("first", ("result", "confidence")),
}


def is_reference(text: str) -> bool:
    """`$$` at the start stands for a plain dollar, and so does one before a digit or a space."""
    return re.match(r"\$[^\W\d]", text) is not None


def split_reference(text: str) -> list[str] | None:
    """Its root and then its steps; None if it is malformed."""
    match = _REFERENCE.match(text)
    return [match[1], *re.findall(r"[\w-]+", match[2])] if match else None


def find_references(value: JsonValue, path: Path) -> Iterator[tuple[Path, str, set[str] | None]]:
    """Each with its place. For a template's placeholder, also the names beside it, which come first."""

    def visit(value: JsonValue, path: Path, siblings: set[str]) -> Iterator[tuple[Path, str, set[str] | None]]:
        if isinstance(value, str) and is_reference(value):
            yield path, value, None
        elif isinstance(value, list):
            for index, inner in enumerate(value):
                yield from visit(inner, (*path, index), siblings)
        elif isinstance(value, dict) and isinstance(template := value.get(TEMPLATE), str):
            for placeholder in PLACEHOLDER.findall(template):
                yield path, "$" + placeholder.strip().removeprefix("$"), siblings
        elif isinstance(value, dict):
            for key, inner in value.items():
                yield from visit(inner, (*path, key), siblings | (value.keys() - {key}))

    return visit(value, path, set())
