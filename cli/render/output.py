"""All that the commands print. Text from agents, files and users stays text, on a terminal and in a CI log."""

import locale
import os
import select
from contextlib import suppress

from pinfold.cli.render import busy_line
from pinfold.client.text import inert as inert
from pinfold.client.text import inert_json
from pinfold.client.text import one_line as one_line
from pinfold.client.text import visible as visible

STDOUT, STDERR = 1, 2


class Unwritable(OSError):
    """The output is closed, or its disk is full."""


def write(descriptor: int, data: bytes | str) -> bool:
    """False if the reader has left, which is no error."""
    busy_line.erase()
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
    return write(STDOUT, inert_json(value) + "\n")


def print_bytes(data: bytes, descriptor: int = STDOUT) -> bool:
    """Exact, unless a terminal would show them."""
    return write(descriptor, visible(data.decode(errors="backslashreplace")) if os.isatty(descriptor) else data)


def print_result(as_json: bool, value: object, text: str | None = None) -> None:
    if as_json:
        print_json(value)
    elif text is not None:
        print_text(text)
