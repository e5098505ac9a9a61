"""`$root.path` references and `{{x}}` templates. They look values up in plain data, and evaluate nothing."""

import json
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from pinfold.patterns.findings import Path
from pinfold.patterns.outcome import PatternFailedError

TEMPLATE = "$template"
PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
NAME = re.compile(r"[^\W\d][\w-]*\Z")
_REFERENCE = re.compile(r"\$([^\W\d][\w-]*)((?:\.[\w-]+|\[\d+\])*)\??\Z")
_PERCENT_SIGN = re.compile(r"\s?%")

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
    """A reference's root and then its steps; None if it is malformed."""
    match = _REFERENCE.match(text)
    return [match[1], *re.findall(r"[\w-]+", match[2])] if match else None


def find_references(value: JsonValue, path: Path) -> Iterator[tuple[Path, str, set[str] | None]]:
    """Each reference, with its place. For a placeholder with no `$`, also the names beside it, which come first."""

    def visit(value: JsonValue, path: Path, siblings: set[str]) -> Iterator[tuple[Path, str, set[str] | None]]:
        if isinstance(value, str) and is_reference(value):
            yield path, value, None
        elif isinstance(value, list):
            for index, inner in enumerate(value):
                yield from visit(inner, (*path, index), siblings)
        elif (template := _template_in(value)) is not None:
            for placeholder in PLACEHOLDER.findall(template):
                name = placeholder.strip()
                if split_reference(reference := "$" + name.removeprefix("$")):
                    yield path, reference, None if name.startswith("$") else siblings
        elif isinstance(value, dict):
            beside = siblings | {key for key, inner in value.items() if _template_in(inner) is None}
            for key, inner in value.items():
                yield from visit(inner, (*path, key), beside)

    return visit(value, path, set())


def fields_read(value: JsonValue, root: str) -> set[str] | None:
    """The fields of that root's result that the value can read; None if it reads the whole."""
    names = set()
    for _, text, siblings in find_references(value, ()):
        first, *steps = split_reference(text) or [""]
        if first == root:
            if not (steps := steps[1:] if steps[:1] == ["result"] else steps):
                return None
            names.add(steps[0])
        elif siblings is not None:
            names.add(first)
    return names


class Share(float):
    """A confidence or a share, from 0 to 1. Before a percent sign a template writes it as a percentage.

    An agent's own number is never scaled, since its 0.5 may already mean half a percent.
    """


@dataclass(frozen=True)
class Named:
    """A root that is `value` when it stands alone, and has `fields` besides the value's own."""

    value: Any
    fields: Mapping[str, Any]


@dataclass(frozen=True)
class _Template:
    text: str


def resolve(value: JsonValue, roots: Mapping[str, Any], result: Any = None) -> Any:
    """Only the pattern's own text is read for references. What they bring in is data, whatever it looks like.

    A placeholder may also name a field of `result`. A path that leads nowhere raises `PatternFailedError`.
    """

    def refer(value: JsonValue) -> Any:
        if isinstance(value, str) and is_reference(value):
            return _value_of(value, value, [roots])
        if isinstance(value, str):
            return value[1:] if value.startswith("$$") else value
        if (template := _template_in(value)) is not None:
            return _Template(template)
        if isinstance(value, dict):
            return {key: refer(inner) for key, inner in value.items()}
        return [refer(inner) for inner in value] if isinstance(value, list) else value

    def fill(value: Any, beside: ChainMap[str, Any]) -> Any:
        if isinstance(value, _Template):
            return PLACEHOLDER.sub(lambda found: _text_for(found, beside, roots, result), value.text)
        if isinstance(value, dict):
            beside = beside.new_child({key: each for key, each in value.items() if not isinstance(each, _Template)})
            return {key: fill(inner, beside) for key, inner in value.items()}
        return [fill(inner, beside) for inner in value] if isinstance(value, list) else value

    return fill(refer(value), ChainMap())


def _template_in(value: JsonValue) -> str | None:
    return text if isinstance(value, dict) and isinstance(text := value.get(TEMPLATE), str) else None


def _text_for(placeholder: re.Match[str], beside: Mapping[str, Any], roots: Mapping[str, Any], result: Any) -> str:
    name = placeholder[1].strip()
    if not split_reference(reference := "$" + name.removeprefix("$")):
        return placeholder[0]
    value = _value_of(reference, placeholder[0], [roots] if name.startswith("$") else [beside, roots, result])
    if isinstance(value, Share) and _PERCENT_SIGN.match(placeholder.string, placeholder.end()):
        return f"{round(value * 100, 1):g}"
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except TypeError:
        raise PatternFailedError("missing_value", f"{placeholder[0]} holds a template itself") from None


def _value_of(reference: str, written: str, scopes: Sequence[Any]) -> Any:
    """Looks the reference up in the first scope that has its root."""
    steps = split_reference(reference) or [""]
    scope = next((each for each in scopes if isinstance(each, Mapping) and steps[0] in each), {})
    try:
        return _look_up(scope, steps)
    except LookupError as error:
        if reference.endswith("?"):
            return None
        raise PatternFailedError("missing_value", f"{written} has no value: {error}") from None


def _look_up(node: Any, steps: Sequence[str]) -> Any:
    for index, step in enumerate(steps):
        if isinstance(node, Named):
            node = node.fields if step in node.fields else node.value
        if isinstance(node, Mapping) and step in node:
            node = node[step]
        elif isinstance(node, list | str) and step == "length":
            node = len(node)
        elif isinstance(node, list) and step.isdecimal() and len(step) < 10 and int(step) < len(node):
            node = node[int(step)]
        elif index:
            raise LookupError(f"there is no {step!r} in {node!r:.200}")
        else:
            raise LookupError(f"nothing has given {step!r}")
    return node.value if isinstance(node, Named) else node
