"""Moves bytes between this command's streams and a process in a sandbox."""

import asyncio
import codecs
import os
import select
import signal
import threading
from argparse import Namespace
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NoReturn, TypeVar

import anyio

from pinfold.cli import exits, signals
from pinfold.cli.commands.connecting import with_client
from pinfold.cli.render import output
from pinfold.client.client import Client
from pinfold.client.started import ProcessHandle
from pinfold.contract.errors import Conflict, InternalError, InvalidParams, first_cause
from pinfold.contract.limits import MIB
from pinfold.contract.processes import StartedProcess

T = TypeVar("T")

STDIN = 0


class Signalled(Exception):
    """A signal ends the command. Unlike `KeyboardInterrupt`, this lets the event loop run its clean-up."""


def interruptible(work: Callable[[Client, Namespace], Awaitable[int]]) -> Callable[[Namespace], int]:
    """`with_client`, for a command that may raise `Signalled`."""

    def run(args: Namespace) -> int:
        try:
            return with_client(work)(args)
        except Signalled as signalled:
            if signalled.args[0] == signal.SIGPIPE:  # As for any program in a pipeline, this needs no message.
                return exits.SIGNALLED + signal.SIGPIPE
            raise KeyboardInterrupt(*signalled.args) from None

    return run


async def first_of(*work: Callable[[], Awaitable[T]]) -> T:
    """Runs all until one returns or raises, and cancels the others."""
    results: list[T] = []

    async def run(one: Callable[[], Awaitable[T]]) -> None:
        results.append(await one())
        tasks.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as tasks:
            for one in work:
                tasks.start_soon(run, one)
    except ExceptionGroup as group:
        raise first_cause(group) from None
    return results[0]


async def until_signal() -> NoReturn:
    with anyio.open_signal_receiver(*signals.stopping(), signal.SIGQUIT) as arrivals:
        raise Signalled(await anext(arrivals))


async def hold(process: ProcessHandle) -> None:
    """Never returns. Until it is cancelled, the process lives no longer than this command."""
    await process.wait(kill_on_cancel=True)
    await anyio.sleep_forever()


async def send_stdin(process: ProcessHandle) -> None:
    """Never returns, since the end of the input is not the end of the command."""
    with suppress(Conflict):  # The process wants no more.
        while data := await _in_thread(_read_stdin):
            await process.write(data)
        await process.close_input()
    await anyio.sleep_forever()


async def print_output(process: ProcessHandle, *, may_drop: bool = False) -> StartedProcess:
    """Until the process has ended. The bytes are exact, unless a terminal would show them."""
    writers = {"stdout": _Writer(output.STDOUT), "stderr": _Writer(output.STDERR)}
    async for part in process.output():
        if part.dropped and may_drop:
            output.say(f"pinfold: {part.dropped} bytes of output were dropped")
        elif part.dropped:
            raise InternalError(f"{part.dropped} bytes of output were lost, as another client read on past them")
        if not await _in_thread(partial(writers[part.stream].write, part.data)):
            raise Signalled(signal.SIGPIPE)
    for writer in writers.values():
        writer.write(b"")
    return await process.wait()


class _Writer:
    """Keeps a character whole that is split between two pieces of output."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace") if os.isatty(descriptor) else None

    def write(self, data: bytes) -> bool:
        """No bytes mark the end. False if the reader has left."""
        shown = output.visible(self._decoder.decode(data, final=not data)) if self._decoder else data
        return output.write(self._descriptor, shown)


async def _in_thread(work: Callable[[], T]) -> T:
    """A pool's thread that is stuck on a pipe would keep the command from exiting, and a daemon thread does not."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


def _read_stdin() -> bytes:
    while True:
        try:
            return os.read(STDIN, MIB)
        except BlockingIOError:  # whoever shares the pipe made it non-blocking
            select.select([STDIN], [], [])
        except OSError as error:
            raise InvalidParams(f"cannot read stdin: {error.strerror}") from None
