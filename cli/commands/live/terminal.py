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
from pinfold.cli.commands.live.pumps import STDIN, Signalled, T, first_of, hold, send_stdin, until_signal
from pinfold.cli.render import output
from pinfold.client.started import ProcessHandle
from pinfold.contract.errors import Conflict, InvalidParams
from pinfold.contract.processes import StartedProcess, WindowSize

DETACH_KEYS = "Ctrl-] d"
READER_TIMEOUT = 5  # the seconds for which a process that may be detached waits for a slow terminal

_ESCAPE_KEY, _DETACH_KEY = b"\x1d", b"d"
_REDRAW_SECONDS = 0.2
_PAUSE_SECONDS = 0.7  # between two keys, past which the user has stopped typing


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
    if detachable:
        return await View(process, DetachKeys()).show()
    return await View(process, None).show(partial(hold, process))


class View:
    """A process's terminal on the user's. Each `show` carries on where the last one ended."""

    def __init__(self, process: ProcessHandle, keys: "DetachKeys | None", *, is_new: bool = False) -> None:
        """The first output of a process that `is_new` is no replay, so its questions to the terminal pass."""
        self._process = process
        self._keys = keys
        self._screen = EscapeFilter()
        self._offset = 0
        self._replay_end = 0 if is_new else process.started.output_bytes
        self._is_stale = self._replay_end > 0  # The user's screen is not as the process believes.

    async def show(self, *rivals: Callable[[], Awaitable[T]]) -> StartedProcess | T | None:
        """Like `attach`, but it also ends with the result of the first of `rivals` that has one."""
        process, is_typed = self._process, os.isatty(STDIN)
        typing = partial(_send_keys, process, self._keys) if is_typed else partial(send_stdin, process)
        work: list[Callable[[], Awaitable[StartedProcess | T | None]]] = [self._print, self._follow_size, until_signal]
        with _raw_mode(is_typed):
            try:
                output.write(output.STDOUT, self._screen.resuming())
                return await first_of(*work, typing, *rivals)
            finally:
                self._is_stale = True
                if os.isatty(output.STDOUT):
                    with suppress(OSError):  # The terminal may have gone.
                        output.write(output.STDOUT, self._screen.restoring())

    async def _print(self) -> StartedProcess:
        async for part in self._process.output(offset=self._offset):
            replayed = max(self._replay_end - part.offset, 0)
            shown = self._switch_modes() if part.dropped and not self._offset else b""
            shown += self._screen.feed(part.data[:replayed], is_replay=True) + self._screen.feed(part.data[replayed:])
            notice = b"\r\n[%d bytes of output were dropped]\r\n" % part.dropped if part.dropped else b""
            self._offset = part.offset + len(part.data)
            if not output.write(output.STDOUT, notice + shown):
                raise Signalled(signal.SIGPIPE)
        return await self._process.wait()

    def _switch_modes(self) -> bytes:
        """A program switches them as it starts, and that output is gone."""
        modes = self._process.started.modes.items()
        return self._screen.feed("".join(f"\x1b[?{mode}{'h' if is_on else 'l'}" for mode, is_on in modes).encode())

    async def _follow_size(self) -> None:
        with anyio.open_signal_receiver(signal.SIGWINCH) as changes:
            if self._is_stale:  # A program that draws only differences starts afresh when its size changes.
                await self._resize(narrower_by=1)
                await anyio.sleep(_REDRAW_SECONDS)
            while True:
                await self._resize()
                await anext(changes)

    async def _resize(self, narrower_by: int = 0) -> None:
        size = window_size()
        with suppress(Conflict):  # The process has ended.
            await self._process.resize(size.rows, max(size.cols - narrower_by, 1))


async def until_typing_stops() -> None:
    """The keys are dropped."""
    with _raw_mode(True):
        while True:
            with anyio.move_on_after(_PAUSE_SECONDS) as pause:
                await anyio.wait_readable(STDIN)
            if pause.cancelled_caught or not os.read(STDIN, 65536):
                return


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

    def __init__(self, *, also: bytes = b"") -> None:
        """`also` is a key that detaches by itself."""
        self._also = also
        self.were_typed = False
        self._is_escaped = False

    def feed(self, typed: bytes) -> bytes:
        """Returns the keys that are meant for the process."""
        meant = b""
        if self._also:
            typed = typed.replace(self._also, _ESCAPE_KEY + _DETACH_KEY)
        while typed and not self.were_typed:
            if self._is_escaped:
                key, typed, self._is_escaped = typed[:1], typed[1:], False
                self.were_typed = key == _DETACH_KEY
                meant += b"" if self.were_typed else _ESCAPE_KEY + key.removeprefix(_ESCAPE_KEY)
            else:
                before, escape, typed = typed.partition(_ESCAPE_KEY)
                meant, self._is_escaped = meant + before, bool(escape)
        return meant


async def _send_keys(process: ProcessHandle, keys: DetachKeys | None) -> None:
    """Returns when the user detaches. Reading goes on while the process takes no input, so that always works."""
    queue, queued = anyio.create_memory_object_stream[bytes](float("inf"))

    async def read() -> None:
        while not (keys and keys.were_typed):
            await anyio.wait_readable(STDIN)
            typed = b""
            with suppress(OSError):
                typed = os.read(STDIN, 65536)
            if not typed:
                raise Signalled(signal.SIGHUP)
            queue.send_nowait(keys.feed(typed) if keys else typed)
        queue.close()
        await anyio.sleep(1)  # for the keys that came before to be sent

    async def send() -> None:
        async for typed in queued:
            with suppress(Conflict):  # The process has ended, and the rest of its output is on its way.
                await process.write(typed)

    with queue, queued:
        await first_of(read, send)
