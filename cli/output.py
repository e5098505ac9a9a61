"""All that the commands print. Text from agents, files and users stays text, on a terminal and in a CI log."""

import json
import locale
import os
import re
import select
from contextlib import suppress

STDOUT, STDERR = 1, 2

# Controls but tab and newline, line separators, bidirectional overrides, and surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# GitHub reads `::x::` after leading space. It, Azure and TeamCity read `##[x]` or `##name[x]` anywhere in a line.
_LEADING_COMMAND = re.compile(r"^([^\w\n!-~]*)::", re.MULTILINE)
_INLINE_COMMAND = re.compile(r"##(?=\w*\[)")


class Unwritable(OSError):
    """The output is closed, or its disk is full."""


def visible(text: str) -> str:
    """Control characters as their escapes."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def inert(text: str) -> str:
    """Also no line that a CI runner would obey."""
    text = _LEADING_COMMAND.sub(r"\1\\::", visible(text.replace("\r\n", "\n")))
    return _INLINE_COMMAND.sub(r"#\\#", text)


def one_line(text: str) -> str:
    return text.replace("\n", "\\n")


def write(descriptor: int, data: bytes | str) -> bool:
    """False if the reader has left, which is no error."""
    rest = memoryview(data.encode(encoding(), "backslashreplace") if isinstance(data, str) else data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # whoever shares the pipe made it non-blocking
            select.select([], [descriptor], [])
        except (BrokenPipeError, ConnectionResetError):
            return False
        except OSError as error:
            raise Unwritable(*error.args) from None
    return True


def encoding() -> str:
    return locale.getpreferredencoding(False)


def say(text: str, end: str = "\n") -> None:
    """To stderr, whose loss never costs a result."""
    with suppress(OSError):
        write(STDERR, inert(text) + end)


def print_text(text: str) -> bool:
    return write(STDOUT, inert(text) + "\n")


def print_json(value: object) -> bool:
    return write(STDOUT, _INLINE_COMMAND.sub(r"#\\u0023", json.dumps(value)) + "\n")


def print_bytes(data: bytes, descriptor: int = STDOUT) -> bool:
    """Exact, unless a terminal would show them."""
    return write(descriptor, visible(data.decode(errors="backslashreplace")) if os.isatty(descriptor) else data)


def print_result(as_json: bool, value: object, text: str | None = None) -> None:
    if as_json:
        print_json(value)
    elif text is not None:
        print_text(text)
