"""Text from agents, files and users stays text, on a terminal, in a CI log and in a report."""

import json
import re

# Controls but tab and newline, surrogates, and what reorders text or takes no room. Emoji and some scripts need the
# two joiners, so those stay where no ASCII is beside them.
HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u115f\u1160\u180e\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\u3164"
    "\ud800-\udfff\ufeff\uffa0\ufff9-\ufffb\U000e0000-\U000e01ef]+"
    "|(?<![^\x00-\x7f])[\u200c\u200d]+|[\u200c\u200d](?![^\x00-\x7f])"
)
_UNUSUAL = re.compile("[^\t\n -~]")  # Far quicker to search for, and most text has none.
# GitHub reads `::x::` after leading space. It, Azure and TeamCity read `##[x]` or `##name[x]` anywhere in a line.
_LEADING_COMMAND = re.compile(r"^([^\w\n!-~]*)::", re.MULTILINE)
_INLINE_COMMAND = re.compile(r"##(?=\w*\[)")


def escaped(text: str) -> str:
    return text.encode("unicode_escape").decode()


def visible(text: str) -> str:
    return HIDDEN.sub(lambda found: escaped(found[0]), text) if _UNUSUAL.search(text) else text


def inert(text: str) -> str:
    """Also no line that a CI runner would obey."""
    text = visible(text.replace("\r\n", "\n"))
    if "::" in text:
        text = _LEADING_COMMAND.sub(r"\1\\::", text)
    return _INLINE_COMMAND.sub(r"#\\#", text)


def inert_json(value: object) -> str:
    return _INLINE_COMMAND.sub(r"#\\u0023", json.dumps(value))


def one_line(text: str) -> str:
    return text.replace("\n", "\\n").replace("\t", "\\t")


def short_line(text: str, limit: int = 160) -> str:
    """Keeps both ends, since a path's end says most."""
    text = one_line(text)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2) :]}"


def excerpt(text: str, limit: int, lines: int = 200) -> str:
    """Keeps the start and more of the end, where a log has its conclusion."""
    text = text.replace("\r\n", "\n").strip("\n")
    if len(text) <= limit and text.count("\n") < lines:
        return text
    head = "\n".join(text[: limit // 3].split("\n")[: lines // 3])
    tail = "\n".join(text[len(head) :][-(limit * 2 // 3) :].split("\n")[-(lines * 2 // 3) :])
    return f"{head}\n[… {len(text) - len(head) - len(tail):,} characters left out …]\n{tail}"
