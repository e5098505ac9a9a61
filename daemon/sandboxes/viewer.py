"""A short-lived sandbox over what a session has left, so that the host never opens its files. It starts on demand."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

import anyio
from anyio.abc import TaskStatus

from pinfold.common.wakeup import Signal
from pinfold.contract.errors import PinfoldError, SandboxUnavailable
from pinfold.contract.limits import MIB
from pinfold.daemon.context import Host
from pinfold.daemon.store.records import Plan
from pinfold.sandbox.backends.base import Backend, Limits, SandboxSpec
from pinfold.sandbox.link.client import Sandbox, no_relay

_LINGER_SECONDS = 5
_LEAST_MEMORY_MB = 1024  # it must work where the session's own sandbox ran short


class Viewed(Protocol):
    """The session's files."""

    async def viewer_backend(self) -> Backend: ...
    async def viewer_spec(self, backend: Backend, name: str, limits: Limits) -> SandboxSpec: ...
    async def furnish_viewer(self, sandbox: Sandbox) -> None: ...
    async def tidy(self) -> None: ...


class Viewer:
    def __init__(self, host: Host, session_id: str, plan: Plan, viewed: Viewed) -> None:
        self._host = host
        self._name = f"{session_id}-files"
        self._plan = plan
        self._viewed = viewed
        self._hurried = 0  # callers that wait for it to end
        self._users = 0
        self._alive = anyio.Lock(fast_acquire=True)  # held for the whole life of a sandbox
        self._changed = Signal()
        self._closed = False
        self._sandbox: Sandbox | None = None
        self._starting = anyio.Lock(fast_acquire=True)

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Sandbox]:
        self._users += 1
        try:
            async with self._starting:
                sandbox = self._sandbox
                if sandbox is None or sandbox.loss:
                    with anyio.CancelScope(shield=True):  # or a caller that leaves would leak it
                        started = await self._host.tasks.start(self._keep)
                    if isinstance(started, PinfoldError):
                        raise started
                    sandbox = started
            yield sandbox
        finally:
            self._users -= 1
            self._changed.notify()

    async def close(self) -> None:
        """For good. Returns when its sandbox is gone."""
        self._closed = True
        self._changed.notify()
        async with self._alive:
            pass

    @asynccontextmanager
    async def at_rest(self) -> AsyncIterator[None]:
        """It has no sandbox inside this block. One that nobody uses ends at once."""
        self._hurried += 1
        try:
            self._changed.notify()
            async with self._alive:
                yield
        finally:
            self._hurried -= 1

    async def _keep(self, task_status: TaskStatus[Sandbox | PinfoldError]) -> None:
        await self._run(task_status)
        if (
            self._name.removesuffix("-files") not in self._host.sandboxes_in_use
            and not self._closed
            and not self._hurried
        ):
            await self._viewed.tidy()

    async def _run(self, task_status: TaskStatus[Sandbox | PinfoldError]) -> None:
        host, name = self._host, self._name
        limits = Limits(memory_mb=max(_LEAST_MEMORY_MB, self._plan.limits.memory_mb), cpus=1, pids=64)
        async with self._alive:
            backend = await self._viewed.viewer_backend()
            try:
                async with host.reaping:  # an earlier daemon may have left one of this name
                    await host.destroy_sandbox(backend, name)
                    host.sandboxes_in_use.add(name)
                enforced = await backend.start(await self._viewed.viewer_spec(backend, name, limits))
            except (PinfoldError, OSError) as error:
                await host.destroy_sandbox(backend, name)
                return task_status.started(SandboxUnavailable(str(error)) if isinstance(error, OSError) else error)
            sandbox = self._sandbox = Sandbox(backend, name, self._plan.token)
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(sandbox.stay_connected, no_relay)
                    if enforced["memoryMb"].enforced_by == "watchdog":
                        tasks.start_soon(self._watch_memory, backend, limits.memory_mb * MIB)
                    failure = await self._furnish(sandbox)
                    task_status.started(failure or sandbox)
                    if not failure:
                        await self._linger(sandbox)
                    self._sandbox = None
                    tasks.cancel_scope.cancel()
            finally:
                self._sandbox = None
                with anyio.CancelScope(shield=True):
                    await host.destroy_sandbox(backend, name)

    async def _furnish(self, sandbox: Sandbox) -> PinfoldError | None:
        try:
            await self._viewed.furnish_viewer(sandbox)
        except PinfoldError as error:
            return error
        return None

    async def _watch_memory(self, backend: Backend, limit: int) -> None:
        while True:
            await anyio.sleep(0.2)
            if self._users and not await backend.shed_memory(self._name, None, limit):
                await backend.destroy(self._name)

    async def _linger(self, sandbox: Sandbox) -> None:
        while not self._closed and not sandbox.loss and (self._users or not self._hurried):
            with anyio.move_on_after(_LINGER_SECONDS) as quiet:
                await self._changed.wait()
            if quiet.cancelled_caught and not self._users:
                return
