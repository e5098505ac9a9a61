"""Matches paths against `.gitignore` rules as git does, without git.

The agent writes these rules, so no pattern may take exponential time: a wildcard that has another
after it takes the earliest match and never gives it back.
"""

from __future__ import annotations

import itertools
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

MAX_RULES_BYTES = 256 * 1024

# A folder is matched with a NUL after its name, which no wildcard takes.
_CHAR = rb"[^/\0]"
_FOLDERS = rb"(?:[^/\0]+/)*"
_STAR, _STARS, _SLASH = b"*", b"**", b"/"
_NAMED_CLASSES = {
    b"alnum": rb"0-9A-Za-z",
    b"alpha": rb"A-Za-z",
    b"blank": rb" \t",
    b"cntrl": rb"\x01-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9A-Fa-f",
}


class Rules:
    """One file of rules. It is compiled when first asked."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._compiled: tuple[re.Pattern[bytes], re.Pattern[bytes]] | None = None
        self._ignores: list[bool] = []

    def verdict(self, path: bytes, is_folder: bool) -> bool | None:
        """Whether the last rule that matches ignores the path; None if none does. Parents are not looked at."""
        by_name, by_path = self._compiled or self._compile()
        subject = path + b"\0" if is_folder else path
        matches = (by_name.match(subject, subject.rfind(b"/") + 1), by_path.match(subject))
        numbers = [int(match.lastgroup[1:]) for match in matches if match and match.lastgroup]
        return self._ignores[max(numbers)] if numbers else None

    def count(self) -> int:
        """Of the rules that are well formed."""
        if self._compiled is None:
            self._compile()
        return len(self._ignores)

    def _compile(self) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
        by_name, by_path = [b"(?!)"], [b"(?!)"]
        groups = itertools.count()
        for line in _lines(self._text):
            pattern = line.removeprefix(b"!")
            ending = rb"\0" if pattern.endswith(b"/") else rb"\0?"
            pattern = pattern.removesuffix(b"/")
            try:
                body = _translate(pattern.removeprefix(b"/"), groups)
            except (IndexError, KeyError, ValueError):  # for git a malformed pattern matches nothing
                continue
            (by_path if b"/" in pattern else by_name).append(rb"%s%s\Z(?P<r%d>)" % (body, ending, len(self._ignores)))
            self._ignores.append(not line.startswith(b"!"))
        self._compiled = re.compile(b"|".join(reversed(by_name))), re.compile(b"|".join(reversed(by_path)))
        return self._compiled


class Layer:
    """Rules, and how a workspace path becomes one relative to their folder: drop `cut` bytes, prepend `lead`."""

    def __init__(self, rules: Rules, cut: int = 0, lead: bytes = b"") -> None:
        self.rules, self.cut, self.lead = rules, cut, lead


def is_ignored(layers: Sequence[Layer], path: bytes, is_folder: bool) -> bool:
    """Later layers win."""
    for layer in reversed(layers):
        verdict = layer.rules.verdict(layer.lead + path[layer.cut :], is_folder)
        if verdict is not None:
            return verdict
    return False


def _lines(text: bytes) -> Iterator[bytes]:
    for raw in text.removeprefix(b"\xef\xbb\xbf").split(b"\n"):
        line = raw.removesuffix(b"\r").partition(b"\0")[0]
        trimmed = line.rstrip(b" ")
        if (len(trimmed) - len(trimmed.rstrip(b"\\"))) % 2:
            trimmed = line[: len(trimmed) + 1]
        if trimmed and not trimmed.startswith(b"#"):
            yield trimmed


def _translate(pattern: bytes, groups: Iterator[int]) -> bytes:
    segments: list[list[bytes]] = [[]]
    for token in _tokens(pattern):
        if token == _SLASH:
            segments.append([])
        else:
            segments[-1].append(token)
    if segments[-1] == [_STARS]:
        segments.append([_STAR])
    runs = [b""]  # what lies between one `**/` and the next
    for segment in segments:
        if segment == [_STARS]:
            runs.append(b"")
            continue
        pieces = [b""]
        for token in segment:
            if token in (_STAR, _STARS):
                pieces.append(b"")
            else:
                pieces[-1] += token
        runs[-1] += _join(pieces, _CHAR + b"*", groups) + b"/"
    return _join(runs, _FOLDERS, groups)[:-1]


def _join(pieces: list[bytes], gap: bytes, groups: Iterator[int]) -> bytes:
    if len(pieces) == 1:
        return pieces[0]
    middle = [b"(?=(?P<g%d>%s?%s))(?P=g%d)" % (n, gap, piece, n) for piece, n in zip(pieces[1:-1], groups)]
    return b"".join([pieces[0], *middle, gap, pieces[-1]])


def _tokens(pattern: bytes) -> Iterator[bytes]:
    """Stars, slashes, and a regular expression for each other character."""
    at = 0
    while at < len(pattern):
        char = pattern[at : at + 1]
        at += 1
        if char == b"*":
            start = at
            while pattern[at : at + 1] == b"*":
                at += 1
            yield _STARS if at > start else _STAR
        elif char == b"?":
            yield _CHAR
        elif char == b"[":
            expression, at = _bracket(pattern, at)
            yield expression
        elif char == b"\\":
            yield _literal(bytes([pattern[at]]))
            at += 1
        else:
            yield _literal(char)


def _literal(char: bytes) -> bytes:
    return char if char.isalnum() or char == _SLASH else rb"\x%02x" % ord(char)


def _bracket(pattern: bytes, at: int) -> tuple[bytes, int]:
    negated = pattern[at] in b"!^"
    at += negated
    members, previous = b"", 0
    while not members or pattern[at] not in b"]":
        if pattern.startswith(b"[:", at):
            close = pattern.index(b"]", at + 2)
            if close > at + 2 and pattern[close - 1] in b":":
                members += _NAMED_CLASSES[pattern[at + 2 : close - 1]]
                at, previous = close + 1, 0
                continue
        is_range = previous and pattern[at] in b"-" and pattern[at + 1] not in b"]"
        at += bool(is_range)
        at += pattern[at] in b"\\"
        char = pattern[at]
        at += 1
        if not is_range:
            members += rb"\x%02x" % char
        elif previous <= char:
            members += rb"\x%02x-\x%02x" % (previous, char)
        previous = 0 if is_range else char
    return rb"(?![/\0])[%s%s]" % (b"^" * negated, members), at + 1
