"""Makes blocking methods of async ones. They all run on one event loop, in a background thread."""

import atexit
import functools
import inspect
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import aclosing, suppress
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from pinfold.common.wakeup import Signal

A = ParamSpec("A")
T = TypeVar("T")
W = TypeVar("W")

_portal_lock = threading.Lock()


@functools.cache
def _portal_of(pid: int) -> BlockingPortal:
    """By pid, because a thread does not survive a fork."""
    running = start_blocking_portal(name="pinfold")
    portal = running.__enter__()

    @atexit.register
    def stop() -> None:
        if os.getpid() == pid:
            running.__exit__(SystemExit, SystemExit(), None)  # as an error, which cancels what other threads await

    return portal


def _portal() -> BlockingPortal:
    with _portal_lock:
        return _portal_of(os.getpid())


def run_blocking(function: Callable[[], Awaitable[T]]) -> T:
    future = _portal().start_task_soon(function)
    try:
        return future.result()
    finally:
        future.cancel()  # after a KeyboardInterrupt


def blocking(method: Callable[Concatenate[Any, A], Awaitable[T]]) -> Callable[Concatenate[Any, A], T]:
    """For a class whose `_inner` is the async object."""

    @functools.wraps(method)
    def call(self: Any, /, *args: A.args, **kwargs: A.kwargs) -> T:
        return run_blocking(lambda: method(self._inner, *args, **kwargs))

    return call


def wrapped(
    method: Callable[Concatenate[Any, A], Awaitable[T]], wrap: Callable[[T], W]
) -> Callable[Concatenate[Any, A], W]:
    """The same, for a method whose result has async methods of its own."""

    @functools.wraps(method)
    def call(self: Any, /, *args: A.args, **kwargs: A.kwargs) -> W:
        return wrap(run_blocking(lambda: method(self._inner, *args, **kwargs)))

    call.__signature__ = inspect.signature(method).replace(return_annotation=wrap)  # type: ignore[attr-defined]
    return call


def iterate(stream: AsyncGenerator[T, None], *, ahead: int) -> Generator[T, None, None]:
    """The stream is read at most `ahead` items ahead of its consumer."""
    return _ReadAhead(stream, ahead).items()


class _ReadAhead(Generic[T]):
    """Hands over all the items that are ready at once, since a trip between threads costs far more than an item."""

    def __init__(self, stream: AsyncGenerator[T, None], most: int) -> None:
        self._stream = stream
        self._most = most
        self._ready: list[T] = []
        self._has_ended = False
        self._changed = Signal()

    def items(self) -> Generator[T, None, None]:
        reading = _portal().start_task_soon(self._read)
        try:
            while batch := run_blocking(self._take):
                yield from batch
            reading.result()
        finally:
            with suppress(RuntimeError):  # At the program's exit the loop may have gone first.
                reading.cancel()

    async def _read(self) -> None:
        try:
            async with aclosing(self._stream):
                async for item in self._stream:
                    self._ready.append(item)
                    self._changed.notify()
                    while len(self._ready) >= self._most:
                        await self._changed.wait()
        finally:
            self._has_ended = True
            self._changed.notify()

    async def _take(self) -> list[T]:
        while not self._ready and not self._has_ended:
            await self._changed.wait()
        batch, self._ready = self._ready, []
        self._changed.notify()
        return batch
