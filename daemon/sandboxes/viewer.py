"""A short-lived sandbox over what a session has left, so that the host never opens its files. It starts on demand."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

import anyio
from anyio.abc import TaskStatus

from pinfold.common.wakeup import Signal
from pinfold.contract.errors import PinfoldError, SandboxUnavailable
from pinfold.contract.limits import MIB
from pinfold.daemon.context import DaemonContext
from pinfold.daemon.sandboxes.claims import SandboxClaims
from pinfold.daemon.state.records import Plan
from pinfold.sandbox.backends.base import Backend, Limits, SandboxSpec
from pinfold.sandbox.link.client import GuestClient, no_relay

_LINGER_SECONDS = 5
_LEAST_MEMORY_MB = 1024  # A viewer must work where the session's own sandbox ran short.


class Viewed(Protocol):
    """The session's files."""

    async def viewer_backend(self) -> Backend: ...
    async def viewer_spec(self, backend: Backend, name: str, limits: Limits) -> SandboxSpec: ...
    async def restore_files(self, guest: GuestClient) -> None: ...
    async def tidy_after_viewer(self) -> None: ...


class Viewer:
    """Starts the sandbox for its first user, shares it, and ends it a moment after the last."""

    def __init__(
        self, context: DaemonContext, claims: SandboxClaims, session_id: str, plan: Plan, viewed: Viewed
    ) -> None:
        self._context = context
        self._claims = claims
        self._session_id = session_id
        self._name = f"{session_id}-files"
        self._plan = plan
        self._viewed = viewed
        self._hurried = 0  # callers that wait for the sandbox to end
        self._users = 0
        self._alive = anyio.Lock(fast_acquire=True)  # held for the whole life of a sandbox
        self._changed = Signal()
        self._closed = False
        self._guest: GuestClient | None = None
        self._starting = anyio.Lock(fast_acquire=True)

    @asynccontextmanager
    async def use(self) -> AsyncIterator[GuestClient]:
        self._users += 1
        try:
            async with self._starting:
                guest = self._guest
                if guest is None or guest.loss:
                    with anyio.CancelScope(shield=True):  # A caller that left now would leak the sandbox.
                        started = await self._context.tasks.start(self._keep)
                    if isinstance(started, PinfoldError):
                        raise started
                    guest = started
            yield guest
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
        """The viewer has no sandbox inside this block. A sandbox that nobody uses ends at once."""
        self._hurried += 1
        try:
            self._changed.notify()
            async with self._alive:
                yield
        finally:
            self._hurried -= 1

    async def _keep(self, task_status: TaskStatus[GuestClient | PinfoldError]) -> None:
        await self._run(task_status)
        if self._session_id not in self._claims.names and not self._closed and not self._hurried:
            await self._viewed.tidy_after_viewer()

    async def _run(self, task_status: TaskStatus[GuestClient | PinfoldError]) -> None:
        claims, name = self._claims, self._name
        limits = Limits(memory_mb=max(_LEAST_MEMORY_MB, self._plan.limits.memory_mb), cpus=1, pids=64)
        async with self._alive:
            backend = await self._viewed.viewer_backend()
            try:
                await claims.clear_and_claim(backend, name)
                enforced = await backend.start(await self._viewed.viewer_spec(backend, name, limits))
            except (PinfoldError, OSError) as error:
                await claims.destroy(backend, name)
                return task_status.started(SandboxUnavailable(str(error)) if isinstance(error, OSError) else error)
            guest = self._guest = GuestClient(backend, name, self._plan.token)
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(guest.stay_connected, no_relay)
                    if enforced["memoryMb"].enforced_by == "watchdog":
                        tasks.start_soon(self._watch_memory, backend, limits.memory_mb * MIB)
                    failure = await self._restore_files(guest)
                    task_status.started(failure or guest)
                    if not failure:
                        await self._linger(guest)
                    self._guest = None
                    tasks.cancel_scope.cancel()
            finally:
                self._guest = None
                with anyio.CancelScope(shield=True):
                    await claims.destroy(backend, name)

    async def _restore_files(self, guest: GuestClient) -> PinfoldError | None:
        try:
            await self._viewed.restore_files(guest)
        except PinfoldError as error:
            return error
        return None

    async def _watch_memory(self, backend: Backend, limit: int) -> None:
        while True:
            await anyio.sleep(0.2)
            if self._users and not await backend.shed_memory(self._name, None, limit):
                await backend.destroy(self._name)

    async def _linger(self, guest: GuestClient) -> None:
        while not self._closed and not guest.loss and (self._users or not self._hurried):
            with anyio.move_on_after(_LINGER_SECONDS) as quiet:
                await self._changed.wait()
            if quiet.cancelled_caught and not self._users:
                return
