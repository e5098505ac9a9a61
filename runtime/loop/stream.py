"""Turns a run into the stream of its events."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Generic, Self

import anyio
import anyio.lowlevel

from pinfold.runtime.errors import RunError
from pinfold.runtime.events import AgentEvent
from pinfold.runtime.run import OutputT, RunResult

Listener = Callable[[AgentEvent], Awaitable[None]]


class RunStream(Generic[OutputT]):
    """Use with `async for`. The run waits for its reader, and leaving the loop early cancels it.

    Python tells an iterator of a `break` only a moment later. Inside `async with`, the run has wound up when the block
    ends.
    """

    def __init__(self, _run: Callable[[Listener], Awaitable[RunResult[OutputT]]], /) -> None:
        """Only a runner's `stream` makes one. `_run` awaits the listener with each of its events."""
        self._run = _run
        self._unread: deque[tuple[AgentEvent, anyio.Event]] = deque()
        self._closed = False
        self._scope: anyio.CancelScope | None = None
        self._task: asyncio.Task[None] | None = None
        self._outcome: RunResult[OutputT] | Exception | None = None
        self._news = asyncio.Event()

    @property
    def result(self) -> RunResult[OutputT]:
        if not isinstance(self._outcome, RunResult):
            raise RunError("this stream has no result: it was not read to its end, or its run failed")
        return self._outcome

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def __aiter__(self) -> AsyncIterator[AgentEvent]:
        if self._task or self._closed:
            raise RunError("a stream can be read only once; call stream() again for another run")
        # Not a task group: one that is open across a `yield` would cancel the reader's own code.
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._produce(self._scope))
        self._task.add_done_callback(lambda _: self._news.set())
        try:
            while not self._closed and (self._unread or not self._task.done()):
                if self._unread:
                    event, read = self._unread[0]
                    yield event
                    if not self._closed:
                        self._unread.popleft()
                        read.set()
                else:
                    self._news.clear()
                    await self._news.wait()
        finally:
            await self.aclose()
        self._task.result()
        if isinstance(self._outcome, Exception):
            raise self._outcome

    async def aclose(self) -> None:
        """Cancels the run if it is still going, and waits until it has wound up."""
        self._closed = True
        if self._task and self._scope and not self._task.done():
            self._scope.cancel()
            for _, read in self._unread:
                read.set()
            with anyio.CancelScope(shield=True):
                await asyncio.wait([self._task])

    async def _produce(self, scope: anyio.CancelScope) -> None:
        with scope:
            try:
                self._outcome = await self._run(self._listen)
            except Exception as error:
                self._outcome = error

    async def _listen(self, event: AgentEvent) -> None:
        if not self._closed:
            self._unread.append((event, read := anyio.Event()))
            self._news.set()
            await read.wait()
        await anyio.lowlevel.checkpoint_if_cancelled()
