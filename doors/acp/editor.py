"""The editor's end of one turn: what it is told, in order, and what it is asked."""

import math
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Self

import acp
import anyio
from acp import schema

from pinfold.doors.acp.updates import Update


class Editor:
    """Telling never waits, so a slow editor holds up no job. One that has gone hears nothing, and answers nothing."""

    def __init__(self, connection: acp.Client, thread_id: str) -> None:
        self._connection, self._thread_id = connection, thread_id
        self._outbox, self._unsent = anyio.create_memory_object_stream[Update | anyio.Event](math.inf)

    @classmethod
    @asynccontextmanager
    async def open(cls, connection: acp.Client, thread_id: str) -> AsyncIterator[Self]:
        """All that it was told has been sent when the block ends, also if it fails."""
        editor = cls(connection, thread_id)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(editor._send_all)
            with editor._outbox:
                try:
                    yield editor
                finally:
                    await editor._catch_up()

    def tell(self, *updates: Update) -> None:
        self.tell_all(updates)

    def tell_all(self, updates: Iterable[Update]) -> None:
        for update in updates:
            self._outbox.send_nowait(update)

    async def ask(self, call: schema.ToolCallUpdate, options: Sequence[schema.PermissionOption]) -> str | None:
        """The id of the option that the user chose, if any."""
        await self._catch_up()  # The editor must know the call first.
        with suppress(ConnectionError, acp.RequestError, ValueError):  # ValueError: an answer of the wrong shape
            answer = await self._connection.request_permission(
                session_id=self._thread_id, tool_call=call, options=list(options)
            )
            if isinstance(answer.outcome, schema.AllowedOutcome):
                return answer.outcome.option_id
        return None

    async def _catch_up(self) -> None:
        self._outbox.send_nowait(caught_up := anyio.Event())
        await caught_up.wait()

    async def _send_all(self) -> None:
        with self._unsent:
            async for item in self._unsent:
                if isinstance(item, anyio.Event):
                    item.set()
                    continue
                with suppress(ConnectionError):
                    await self._connection.session_update(session_id=self._thread_id, update=item)
