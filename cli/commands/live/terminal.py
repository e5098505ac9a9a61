"""Joins the user's terminal to that of a process in a sandbox."""

import os
import signal
import termios
import tty
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import anyio

from pinfold.cli.commands.live.escapes import EscapeFilter
from pinfold.cli.commands.live.pumps import STDIN, Signalled, first_of, hold, send_stdin, until_signal
from pinfold.cli.render import output
from pinfold.client.started import ProcessHandle
from pinfold.contract.errors import Conflict, InvalidParams
from pinfold.contract.processes import StartedProcess, WindowSize

DETACH_KEYS = "Ctrl-] d"
READER_TIMEOUT = 5  # the seconds for which a process that may be detached waits for a slow terminal

_ESCAPE_KEY, _DETACH_KEY = b"\x1d", b"d"


def require_terminal(command: str, cure: str) -> None:
    if not (os.isatty(STDIN) and os.isatty(output.STDOUT)):
        raise InvalidParams(f"`{command}` needs a terminal as its stdin and stdout; {cure}")


def window_size() -> WindowSize:
    """The usual size where there is no terminal, or it states none."""
    for descriptor in (output.STDOUT, STDIN):
        with suppress(OSError):
            cols, rows = os.get_terminal_size(descriptor)
            if rows and cols:
                return WindowSize(rows=rows, cols=cols)
    return WindowSize()


def terminal_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in ("COLORTERM", "NO_COLOR") if name in os.environ}


async def attach(process: ProcessHandle, *, detachable: bool = True) -> StartedProcess | None:
    """Shows the process's terminal, from its oldest output on, until it ends. None if the user has detached.

    A process that is not `detachable` is killed when this command dies. A signal that ends the command is raised as
    `Signalled`, once the user's terminal is restored.
    """
    screen = EscapeFilter()
    is_typed = os.isatty(STDIN)

    async def show() -> StartedProcess:
        async for part in process.output():
            replayed = max(process.started.output_bytes - part.offset, 0)
            shown = screen.feed(part.data[:replayed], is_replay=True) + screen.feed(part.data[replayed:])
            notice = b"\r\n[%d bytes of output were dropped]\r\n" % part.dropped if part.dropped else b""
            if not output.write(output.STDOUT, notice + shown):
                raise Signalled(signal.SIGPIPE)
        return await process.wait()

    work: list[Callable[[], Awaitable[StartedProcess | None]]] = [show, partial(_follow_size, process), until_signal]
    work.append(partial(_send_keys, process, detachable) if is_typed else partial(send_stdin, process))
    if not detachable:
        work.append(partial(hold, process))
    with _raw_mode(is_typed):
        try:
            return await first_of(*work)
        finally:
            if os.isatty(output.STDOUT):
                with suppress(OSError):  # The terminal may have gone.
                    output.write(output.STDOUT, screen.restoring())


@contextmanager
def _raw_mode(wanted: bool) -> Iterator[None]:
    if not wanted:
        yield
        return
    before = termios.tcgetattr(STDIN)
    try:
        tty.setraw(STDIN, termios.TCSANOW)
        yield
    finally:
        with suppress(termios.error):
            # Unread input goes too: the answer to a question of the sandbox's must not reach the user's own shell.
            termios.tcsetattr(STDIN, termios.TCSAFLUSH, before)


class DetachKeys:
    """Finds the keys that detach in what is typed. Ctrl-] twice stands for one, and before any other key for itself."""

    def __init__(self) -> None:
        self.were_typed = False
        self._is_escaped = False

    def feed(self, typed: bytes) -> bytes:
        """Returns the keys that are meant for the process."""
        meant = b""
        while typed and not self.were_typed:
            if self._is_escaped:
                key, typed, self._is_escaped = typed[:1], typed[1:], False
                self.were_typed = key == _DETACH_KEY
                meant += b"" if self.were_typed else _ESCAPE_KEY + key.removeprefix(_ESCAPE_KEY)
            else:
                before, escape, typed = typed.partition(_ESCAPE_KEY)
                meant, self._is_escaped = meant + before, bool(escape)
        return meant


async def _send_keys(process: ProcessHandle, detachable: bool) -> None:
    """Returns when the user detaches. Reading goes on while the process takes no input, so that always works."""
    keys = DetachKeys()
    queue, queued = anyio.create_memory_object_stream[bytes](float("inf"))

    async def read() -> None:
        while not keys.were_typed:
            await anyio.wait_readable(STDIN)
            typed = b""
            with suppress(OSError):
                typed = os.read(STDIN, 65536)
            if not typed:
                raise Signalled(signal.SIGHUP)
            queue.send_nowait(keys.feed(typed) if detachable else typed)
        queue.close()
        await anyio.sleep(1)  # for the keys that came before to be sent

    async def send() -> None:
        async for typed in queued:
            with suppress(Conflict):  # The process has ended, and the rest of its output is on its way.
                await process.write(typed)

    with queue, queued:
        await first_of(read, send)


async def _follow_size(process: ProcessHandle) -> None:
    with anyio.open_signal_receiver(signal.SIGWINCH) as changes:
        while True:
            size = window_size()
            with suppress(Conflict):  # The process has ended.
                await process.resize(size.rows, size.cols)
            await anext(changes)
