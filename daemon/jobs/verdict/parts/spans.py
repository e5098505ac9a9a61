"""Swaps named stretches of one text for those of another."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

_C_LIKE = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|\bb?r(\#{0,9})".*?(?:"\1|\Z)|"(?:\\.|[^"\\])*"?|'(?:\\.[^'\n]{0,8}|[^'\\\n])'""",
    re.S,
)
_SCRIPT_LIKE = re.compile(
    r"""(?<!\\)//[^\n]*|/\*.*?(?:\*/|\Z)|`(?:\\.|[^`\\])*`?|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?""", re.S
)
_PUNCTUATION = re.compile(r"[][(){};\n]")


class Span(NamedTuple):
    name: str
    start: int
    end: int


Finder = Callable[[str], Iterable[Span]]
"""Gives the spans of a text in order, with none inside another."""


def swap(
    start: str, patched: str, find: Finder, *, keep_new: bool = False, is_alike: Callable[[str, str], bool] = str.__eq__
) -> str:
    """The patched text with the start's spans. A span that `is_alike` its original stays as the patch has it.

    A deleted span takes the place of a new one, as after a rename, or else goes to the end. One that was nested and
    has no such place stays deleted, which the counts of tests then show.
    """
    old = {key: start[span.start : span.end] for key, span in _numbered(find(start))}
    new = dict(_numbered(find(patched)))
    deleted = [text for key, text in old.items() if key not in new]
    pieces, done = [], 0
    for key, span in new.items():
        text = patched[span.start : span.end]
        if key in old:
            text = text if is_alike(old[key], text) else old[key]
        elif deleted and _indent(deleted[0]) == _indent(text):
            text = deleted.pop(0)
        elif not keep_new:
            text = ""
        pieces += [patched[done : span.start], text]
        done = span.end
    return "".join([*pieces, patched[done:], *(f"\n{text}\n" for text in deleted if not _indent(text))])


def _numbered(spans: Iterable[Span]) -> Iterator[tuple[tuple[str, int], Span]]:
    seen: Counter[str] = Counter()
    for span in spans:
        seen[span.name] += 1
        yield (span.name, seen[span.name]), span


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip(" \t"))


def matches(pattern: str) -> Finder:
    """Each match is a span, named by its first group."""
    return lambda text: (Span(found[1], *found.span()) for found in re.finditer(pattern, text, re.M))


def code_of(text: str, *, is_script: bool = False) -> str:
    """With blanks for comments and strings. In a script, single quotes and backticks make strings too."""
    return (_SCRIPT_LIKE if is_script else _C_LIKE).sub(lambda found: re.sub(".", " ", found[0]), text)


def end_of(code: str, at: int, enders: str) -> int:
    """Past the first of `enders` outside all brackets that open after `at`, or before a bracket that opened earlier."""
    depth = 0
    for found in _PUNCTUATION.finditer(code, at):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if depth < 0:
            return found.start()
        if depth == 0 and found[0] in enders:
            return found.end()
    return len(code)


def statements(opener: str) -> Finder:
    """In JavaScript, Groovy or Kotlin: each statement that begins with a match of `opener`, which is also its name."""

    def find(text: str) -> Iterator[Span]:
        code, done = code_of(text, is_script=True), 0
        for found in re.finditer(opener, text, re.M):
            if found.start() >= done and code[found.start() : found.end()].strip():
                done = end_of(code, found.start(), "\n")
                yield Span(found[0].strip(), found.start(), done)

    return find
