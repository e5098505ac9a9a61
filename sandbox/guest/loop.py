"""Just enough of an event loop. asyncio would double the guest's start time and memory, and threads cannot start
once a sandbox is at its process limit, which is when the guest is needed most."""

from __future__ import annotations

import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Coroutine, Generator
    from typing import Any

_READ_BYTES = 64 * 1024  # for more, malloc would map and unmap memory on every read
_MOST_IN_A_PIPE = 1024 * 1024
_TROUBLE = select.POLLERR | select.POLLHUP | select.POLLNVAL

_ready: list[Task] = []
_polling: dict[Task, tuple[int, int]] = {}
_sleeping: dict[Task, float] = {}


class Task:
    """Starts a coroutine. As a context manager, it is cancelled at the end of the block."""

    current: Task

    def __init__(self, coroutine: Coroutine[Any, Any, object]) -> None:
        self._coroutine = coroutine
        self._done = False
        _ready.append(self)

    def __enter__(self) -> Task:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def cancel(self) -> None:
        """Runs its `finally` blocks now; they cannot await."""
        self._done = True
        _polling.pop(self, None)
        _sleeping.pop(self, None)
        self._advance(closing=True)

    def _advance(self, closing: bool = False) -> None:
        try:
            if closing:
                self._coroutine.close()
            elif not self._done:
                Task.current = self
                self._coroutine.send(None)
        except StopIteration:
            self._done = True
        except Exception:  # if PID 1 dies, so does the sandbox
            self._done = True
            sys.excepthook(*sys.exc_info())


class _Suspend:
    def __await__(self) -> Generator[None, None, None]:
        yield


class Signal:
    """Wakes all that wait for it. They check their own condition again."""

    def __init__(self) -> None:
        self._waiting: set[Task] = set()

    async def wait(self) -> None:
        task = Task.current
        self._waiting.add(task)
        try:
            await _Suspend()
        finally:
            self._waiting.discard(task)

    async def wait_at_most(self, seconds: float) -> None:
        """When the time is up, all that wait are woken."""

        async def ring() -> None:
            await sleep(seconds)
            self.notify()

        with Task(ring()):
            await self.wait()

    def notify(self) -> None:
        _ready.extend(self._waiting)
        self._waiting.clear()


async def sleep(seconds: float) -> None:
    _sleeping[Task.current] = time.monotonic() + seconds
    await _Suspend()


async def readable(fd: int) -> None:
    _polling[Task.current] = (fd, select.POLLIN)
    await _Suspend()


async def read(fd: int) -> bytes:
    """Empty at the end, also of a connection that was reset."""
    while True:
        await readable(fd)
        data = read_now(fd)
        if data is not None:
            return data


def read_now(fd: int) -> bytes | None:
    try:
        return os.read(fd, _READ_BYTES)
    except BlockingIOError:
        return None
    except ConnectionError:
        return b""


def read_held(pipe: int) -> bytes:
    """All that a pipe holds by now, however fast it is refilled."""
    held = b""
    while len(held) < _MOST_IN_A_PIPE and (data := read_now(pipe)):
        held += data
    return held


async def write(fd: int, data: bytes) -> bool:
    """False if the other end is closed."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            _polling[Task.current] = (fd, select.POLLOUT)
            await _Suspend()
        except ConnectionError:
            return False
    return True


def run_forever() -> None:
    while True:
        while _ready:
            batch = _ready[:]
            _ready.clear()
            for task in batch:
                task._advance()
        masks: dict[int, int] = {}
        poller = select.poll()
        for fd, mask in _polling.values():
            masks[fd] = masks.get(fd, 0) | mask
            poller.register(fd, masks[fd])
        due = min(_sleeping.values(), default=float("inf"))
        events = dict(poller.poll(min(max(due - time.monotonic(), 0), 3600) * 1000))
        for task, (fd, mask) in _polling.items():
            if fd in events and events[fd] & (mask | _TROUBLE):
                _ready.append(task)
        if due <= (now := time.monotonic()):
            _ready.extend(task for task, when in _sleeping.items() if when <= now)
        for task in _ready:
            _polling.pop(task, None)
            _sleeping.pop(task, None)
