"""Reads YAML or JSON as people write it, in bounded time and memory, and remembers each key's line."""

import json
import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import yaml

from pinfold.common.text import decode
from pinfold.patterns.findings import Finding, Path, PatternError

MAX_CHARS = 256 * 1024
MAX_DEPTH = 40
MAX_VALUES = 20_000  # once aliases are expanded

# The constants of YAML 1.2, in which `no` and `on` are words.
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})\Z")
FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?\Z")
_ODD_SPACE = re.compile(r"^ *(-|[\w$-]+:)?\xa0", re.MULTILINE)  # where YAML needs a plain space
_NOT_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def read_document(source: str | bytes, *, text_keys: Collection[str] = ()) -> tuple[dict[str, Any], dict[Path, int]]:
    """Keys are always text. So are the values of the `text_keys` at the top, such as a version of 1.10."""
    documents, lines = _read(source, text_keys)
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise _fault(None, "a file holds one mapping, with lines such as `name: value`")
    return documents[0], lines


def read_value(source: str) -> Any:
    documents, _ = _read(source)
    if len(documents) != 1:
        raise _fault(None, "give one value, such as 3, true or [a, b]")
    return documents[0]


def _read(source: str | bytes, text_keys: Collection[str] = ()) -> tuple[list[Any], dict[Path, int]]:
    text = _decode(source)
    reader = _Reader(yaml.parse(text, yaml.SafeLoader), text_keys)
    try:
        documents = list(reader.documents())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        if odd := _ODD_SPACE.search(text):
            message = "a no-break space, as in text copied from a web page; type a plain one"
            raise _fault(text.count("\n", 0, odd.start()) + 1, message) from None
        tab = error.problem_mark is not None and text.startswith("\t", error.problem_mark.index)
        raise _fault(line, "a tab; indent with spaces" if tab else f"this is not YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise _fault(text.count("\n", 0, error.position) + 1, "a control character; remove it") from None
    return documents, reader.lines


def _decode(source: str | bytes) -> str:
    if len(source) > MAX_CHARS:
        raise _fault(None, f"a file may have {MAX_CHARS} characters; split it", "TOO_LARGE")
    try:
        text = source if isinstance(source, str) else decode(source)
    except UnicodeDecodeError as error:
        raise _fault(error.object.count(b"\n", 0, error.start) + 1, "this is not UTF-8; save it as that") from None
    text = text.removeprefix("\ufeff")
    with suppress(ValueError, RecursionError):
        json.loads(text)
        # JSON is valid YAML, except for tabs and these characters.
        text = _NOT_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\t", " "))
    return text


class _Reader:
    """Builds values from YAML's events, and keeps the anchors, the count of values and each key's line."""

    def __init__(self, events: Iterator[yaml.Event], text_keys: Collection[str]) -> None:
        self._events = events
        self._always_text = {(key,) for key in text_keys}
        self._anchors: dict[str | None, Any] = {}
        self._values = 0
        self.lines: dict[Path, int] = {}

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (document := self._value(event, ())) is not None:
                yield document

    def _value(self, event: yaml.Event, path: Path) -> Any:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark
        line = event.start_mark.line + 1
        self.lines.setdefault(path, line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _fault(line, f"*{event.anchor} names no anchor that has ended above it")
            return self._copy(self._anchors[event.anchor], len(path), line)
        self._count(len(path), line)
        tag = getattr(event, "tag", None)
        if tag not in (None, "tag:yaml.org,2002:str"):
            raise _fault(line, f"the tag {tag} is not taken; write a plain value")
        if isinstance(event, yaml.ScalarEvent):
            plain = event.implicit[0] and not (path in self._always_text and event.value not in ("", "null"))
            value = _scalar(event.value) if plain else _text(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*path, index)) for index, item in enumerate(self._members())]
        else:
            value = self._mapping(path)
        self._anchors[event.anchor] = value
        return value

    def _members(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, path: Path) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key in self._members():
            assert key.start_mark
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarEvent):
                raise _fault(line, "a key must be plain text; if this is a {{template}}, put it in quotes")
            name = _text(key.value)
            if name in own:
                first = self.lines[(*path, name)]
                raise _fault(line, f"duplicate key {name!r}, first on line {first}; keep one", "DUPLICATE_KEY")
            self.lines[(*path, name)] = line
            value = self._value(next(self._events), (*path, name))
            if name != "<<" or not key.implicit[0]:
                own[name] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise _fault(line, "<< takes a mapping, or a list of them")
                merged = source | merged
        return merged | own

    def _copy(self, value: Any, depth: int, line: int) -> Any:
        self._count(depth, line, len(value) // 100 if isinstance(value, str) else 0)
        if isinstance(value, dict):
            return {self._copy(key, depth, line): self._copy(inner, depth + 1, line) for key, inner in value.items()}
        return [self._copy(inner, depth + 1, line) for inner in value] if isinstance(value, list) else value

    def _count(self, depth: int, line: int, extra: int = 0) -> None:
        self._values += 1 + extra
        if depth > MAX_DEPTH:
            raise _fault(line, f"it nests more than {MAX_DEPTH} levels deep", "TOO_LARGE")
        if self._values > MAX_VALUES:
            raise _fault(line, f"it has more than {MAX_VALUES} values, with its aliases expanded", "TOO_LARGE")


def _scalar(text: str) -> Any:
    if text.lower() in _CONSTANTS and text in (text.lower(), text.upper(), text.title()):
        return _CONSTANTS[text.lower()]
    if INTEGER.match(text):
        return int(text)
    return float(text) if FLOAT.match(text) and math.isfinite(float(text)) else text


def _text(text: str) -> str:
    """JSON writes a rare character as two escapes."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _fault(line: int | None, message: str, code: str = "INVALID_SYNTAX") -> PatternError:
    return PatternError(Finding("", message, code, line=line))
