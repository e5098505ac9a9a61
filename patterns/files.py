"""Patterns to and from text."""

import json
import math
import re
from typing import Any, Literal, NamedTuple, overload

import yaml

from pinfold.patterns.definitions import Pattern
from pinfold.patterns.findings import PatternError, ValidationResult
from pinfold.patterns.loading import load
from pinfold.patterns.reading import FLOAT, read_document
from pinfold.patterns.validation import validate_pattern

_COMMENTS = {
    "input": "What a caller gives",
    "agents": "Which agents take part",
    "execution": "How they are run; times are milliseconds",
    "aggregation": "How their answers become one",
    "steps": "Run in order",
    "switch": "Runs the one case that the value names",
    "validation": "What happens when the answer is not sure enough",
    "output": "What the caller gets",
}
_ORDER = ["name", "version", "description", "author", "tags", "metadata", *_COMMENTS]


class Parsed(NamedTuple):
    """A pattern read from text, with what validation found in it."""

    pattern: Pattern
    validation: ValidationResult


@overload
def parse_pattern(text: str | bytes, *, validate: Literal[False] = False) -> Pattern: ...
@overload
def parse_pattern(text: str | bytes, *, validate: Literal[True]) -> Parsed: ...
def parse_pattern(text: str | bytes, *, validate: bool = False) -> Pattern | Parsed:
    """Raises `PatternError` for what is not YAML or JSON. All else is for `validate_pattern` to report."""
    document, lines = read_document(text, text_keys=("name", "version", "description", "author"))
    document.pop("$schema", None)
    if isinstance(version := document.get("version"), str) and re.fullmatch(r"\d+(\.\d+)?", version):
        document["version"] += ".0" * (2 - version.count("."))
    pattern = load(document, lines)
    return Parsed(pattern, validate_pattern(pattern)) if validate else pattern


def compile_to_json(pattern: Pattern, *, minify: bool = False, sort_keys: bool = False) -> str:
    layout: dict[str, Any] = {"separators": (",", ":")} if minify else {"indent": 2}
    return json.dumps(_document(pattern), ensure_ascii=False, sort_keys=sort_keys, **layout) + "\n"


def compile_to_yaml(
    pattern: Pattern, *, include_comments: bool = False, minify: bool = False, sort_keys: bool = False
) -> str:
    """Minified, the text is one line and has no comments."""

    def dump(data: object) -> str:
        return yaml.dump(
            data, Dumper=_Dumper, allow_unicode=True, sort_keys=sort_keys, default_flow_style=minify, width=math.inf
        )

    document = _document(pattern)
    if minify or not include_comments or not document:
        return dump(document)
    keys = sorted(document) if sort_keys else document
    return "".join((f"\n# {_COMMENTS[key]}\n" if key in _COMMENTS else "") + dump({key: document[key]}) for key in keys)


def _document(pattern: Pattern) -> dict[str, Any]:
    if rejected := pattern._origin.rejected:  # the text would silently lack the rejected values
        raise PatternError(*rejected)
    found = {"version": pattern.version, **pattern.model_dump(mode="json", by_alias=True, exclude_unset=True)}
    return {key: found[key] for key in _ORDER if key in found} | found


class _Dumper(yaml.SafeDumper):
    """Quotes text that either version of YAML would take for something else."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    needs_quotes = FLOAT.match(text) or not text.isprintable()
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, '"' if needs_quotes else None)


_Dumper.add_representer(str, _represent_text)
