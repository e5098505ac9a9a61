"""The lives of a job's helper sessions. They stop and are deleted beside the job's work, and none outlives the job."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup

from pinfold.client.jobs.halt import uninterrupted
from pinfold.client.surface import Surface
from pinfold.contract.errors import Overloaded, PinfoldError
from pinfold.contract.sessions import Session


class Helpers:
    """Makes a job's sessions, and knows which helpers are still on their way out."""

    def __init__(self, client: Surface, tasks: TaskGroup) -> None:
        self._client = client
        self._tasks = tasks
        self._leaving: set[anyio.Event] = set()  # one for each stop or deletion under way

    async def create(self, kind: str, **settings: Any) -> Session:
        """Any session of the job. It waits for helpers that are leaving only if the daemon has no room beside them."""
        while True:
            leaving = list(self._leaving)
            try:
                with uninterrupted():
                    return await self._client.create_session(kind, **settings)
            except Overloaded:
                if not leaving:
                    raise
            for left in leaving:
                await left.wait()

    @asynccontextmanager
    async def session(self, kind: str, **settings: Any) -> AsyncIterator[Session]:
        """A helper, whose removal begins when the block is left."""
        session = await self.create(kind, **settings)
        try:
            yield session
        finally:
            self._in_background(self._remove, session.session_id)

    def stop_soon(self, session_id: str) -> None:
        """Frees a helper's sandbox, and keeps its files."""
        self._in_background(self._client.stop_session, session_id)

    async def is_crowded_out(self, session: Session) -> bool:
        """Whether a new session still has to queue once the helpers that are leaving have left."""
        if session.state != "queued":
            return False
        for left in list(self._leaving):
            await left.wait()
        return (await self._client.get_session(session.session_id)).state == "queued"

    async def _remove(self, session_id: str) -> None:
        await self._client.stop_session(session_id)  # unlike deleting, this waits out a restart
        await self._client.delete_session(session_id)

    def _in_background(self, call: Callable[[str], Awaitable[object]], session_id: str) -> None:
        left = anyio.Event()

        async def leave() -> None:
            with suppress(PinfoldError), uninterrupted():
                await call(session_id)
            self._leaving.remove(left)
            left.set()

        self._leaving.add(left)
        self._tasks.start_soon(leave)


@asynccontextmanager
async def helper_sessions(client: Surface) -> AsyncIterator[Helpers]:
    """Leaving the block, however that is, waits until all of them are gone."""
    async with anyio.create_task_group() as tasks:
        try:
            yield Helpers(client, tasks)
            return
        except Exception as error:
            trouble = error  # raised in here, it would reach the caller inside a group
    raise trouble
