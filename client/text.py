"""Text from agents, files and users stays text, on a terminal and in a CI log."""

import json
import re

# Controls but tab and newline, line separators, bidirectional overrides, and surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# GitHub reads `::x::` after leading space. It, Azure and TeamCity read `##[x]` or `##name[x]` anywhere in a line.
_LEADING_COMMAND = re.compile(r"^([^\w\n!-~]*)::", re.MULTILINE)
_INLINE_COMMAND = re.compile(r"##(?=\w*\[)")


def visible(text: str) -> str:
    """Control characters as their escapes."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def inert(text: str) -> str:
    """Also no line that a CI runner would obey."""
    text = _LEADING_COMMAND.sub(r"\1\\::", visible(text.replace("\r\n", "\n")))
    return _INLINE_COMMAND.sub(r"#\\#", text)


def inert_json(value: object) -> str:
    return _INLINE_COMMAND.sub(r"#\\u0023", json.dumps(value))


def one_line(text: str) -> str:
    return text.replace("\n", "\\n")
