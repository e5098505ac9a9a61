"""Commit, then tell: one writer groups what all sessions have changed, and readers see only what is committed."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiosqlite

from pinfold.common.flushing import flush
from pinfold.common.wakeup import Signal
from pinfold.contract.errors import InternalError, Problem, SessionNotFound
from pinfold.contract.limits import MIB
from pinfold.contract.sessions import ListEventsParams, ListSessionsParams, Session, SessionPage
from pinfold.daemon.state.records import Plan, Record
from pinfold.daemon.store.batch import Batch
from pinfold.daemon.store.database import lacks_room, open_database, storage_error
from pinfold.daemon.store.pages import select_page
from pinfold.daemon.store.reserve import Reserve
from pinfold.daemon.store.rows import SESSIONS, UnreadableSession, read_record, read_session

log = logging.getLogger(__name__)

_PAGE_BYTES = MIB
_RETRY_SECONDS = 0.5
# The log needs as much room as a transaction frees, and on a full volume it has only the reserve.
_PAGES_FREED_AT_A_TIME = 250
_DELETE_LAST_EVENTS = f"""
    DELETE FROM events WHERE session_id = ?1 AND seq >= (
        SELECT min(seq) FROM (
            SELECT seq, SUM(size) OVER (ORDER BY seq DESC) - size AS after FROM (
                SELECT seq, length(body) AS size FROM events WHERE session_id = ?1 ORDER BY seq DESC LIMIT 4000)
        ) WHERE after < {MIB})"""
_CHECKPOINT = "PRAGMA wal_checkpoint(PASSIVE)"
_DELETING = "deleting-"  # with a session's id, the name of an empty file beside the database


@dataclass(frozen=True)
class Inventory:
    """The ids of the stored sessions, for a daemon that starts."""

    known: set[str]
    unended: list[str]  # oldest first
    half_deleted: set[str]


class Store:
    """The database of a daemon. Changes join the open batch without waiting; `write_forever` commits batch by batch.

    `execute` and `query` take SQL, and are for the modules of this folder alone.
    """

    def __init__(self, path: Path, writer: aiosqlite.Connection, reader: aiosqlite.Connection) -> None:
        self._path = path
        self._writer = writer
        self._reader = reader
        self._open = Batch()
        self._contributors: dict[Callable[[Batch], None], None] = {}
        self._wanted = self._begun = self._committed = 0  # numbers of batches
        self._has_work = Signal()
        self._settled = Signal()
        self._retry = Signal()
        self._tries = 0  # of commits, counted as they begin
        self._tried = 0
        self._reserve = Reserve(path.parent)
        self.failure: InternalError | None = None
        self.is_full = False  # whether the failure may be for lack of room
        self._set_aside: dict[str, str] = {}  # why, by the id of each session that this daemon could not adopt
        self.hidden = {mark.name.removeprefix(_DELETING) for mark in path.parent.glob(f"{_DELETING}*")}

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator["Store"]:
        async with open_database(path) as writer, open_database(path) as reader:
            store = cls(path, writer, reader)
            store._reserve.refill()
            yield store

    def include(self, contributor: Callable[[Batch], None]) -> int:
        """Calls `contributor` as the next batch begins, once however often included. Returns the batch's number."""
        self._contributors[contributor] = None
        self._want_commit()
        return self._wanted

    def execute(self, sql: str, *values: object) -> None:
        self._open.statements.append((sql, values))
        self._want_commit()

    def add_session(self, session_id: str, plan: Plan, idempotency_key: str | None) -> None:
        """The session's journal fills in its row, in the same batch."""
        insert = "INSERT INTO sessions (id, idempotency_key, session, state) VALUES (?, ?, '', '')"
        self.execute(insert, session_id, idempotency_key)
        self.execute("INSERT INTO plans VALUES (?, ?)", session_id, plan.model_dump_json())

    def add_turn(self, session_id: str, turn_id: str, idempotency_key: str | None) -> None:
        insert = "INSERT INTO turns (session_id, id, idempotency_key) VALUES (?, ?, ?)"
        self.execute(insert, session_id, turn_id, idempotency_key)

    def complete_turn(self, session_id: str, turn_id: str, checkpoint: str | None, conversation_id: str | None) -> None:
        update = "UPDATE turns SET completed = 1, checkpoint = ?, conversation_id = ? WHERE session_id = ? AND id = ?"
        self.execute(update, checkpoint, conversation_id, session_id, turn_id)

    def mark_as_deleted(self, session_id: str) -> None:
        self.execute("UPDATE sessions SET deleting = 1, ended = 1, idempotency_key = NULL WHERE id = ?", session_id)

    async def until_committed(self) -> None:
        """Waits until all changes so far are stored, however long the database is out of order."""
        wanted = self._wanted
        while self._committed < wanted:
            await self._settled.wait()

    async def committed_or_raise(self) -> None:
        """Waits likewise, but raises while the database is out of order: a client would rather hear that."""
        wanted = self._wanted
        while self._committed < wanted:
            if self.failure:
                raise InternalError(f"{self.failure}. This call takes effect once it can be stored")
            await self._settled.wait()

    def require_healthy(self) -> None:
        if self.failure:
            raise InternalError(str(self.failure))

    async def write_forever(self) -> None:
        while True:
            while self._begun == self._wanted:
                await self._has_work.wait()
                await asyncio.sleep(0)  # tasks that the same change has woken add theirs, and need no second commit
            batch, self._open = self._open, Batch()
            contributors, self._contributors = self._contributors, {}
            self._begun = self._wanted
            for contribute in contributors:
                contribute(batch)
            while not await self._try(batch):
                await self._retry.wait_at_most(_RETRY_SECONDS)
            self._committed = self._begun
            for callback in batch.afterwards:
                callback()
            self._settled.notify()

    async def until_failed(self) -> None:
        """Waits until the database is out of order."""
        while not self.failure:
            await self._settled.wait()

    async def retry_with_reserve(self) -> bool:
        """For a deletion on a full volume. Says whether the commit that was stuck has gone through."""
        self._reserve.give_all()
        for _ in range(2):  # a failed try makes the log reusable for the next
            begun = self._tries
            while self.failure and self._tried <= begun:
                self._retry.notify()
                await self._settled.wait()
        return not self.failure

    def hide(self, session_id: str) -> None:
        """Marks a session as being deleted, for this daemon and the next, with no commit and no block of the disk."""
        mark = self._path.with_name(_DELETING + session_id)
        try:
            mark.touch()
        except OSError:
            self._reserve.give_all()
            mark.touch()
        self.hidden.add(session_id)
        flush([mark.parent])  # Or a power cut could bring the session back without its files.

    def set_aside(self, session_id: str, error: UnreadableSession) -> None:
        """Shows a session as failed, and refuses its record. Its rows stay as they are."""
        self._set_aside[session_id] = str(error)

    @property
    def set_aside_ids(self) -> str:
        """As JSON, for `rows.SESSIONS`."""
        return json.dumps(list(self._set_aside))

    async def delete_rows(self, session_id: str) -> None:
        """In parts, so that other sessions go on."""
        while await self.query("SELECT 1 FROM events WHERE session_id = ? LIMIT 1", session_id):
            self.execute(_DELETE_LAST_EVENTS, session_id)
            await self.until_committed()
        for table, column in (("turns", "session_id"), ("plans", "session_id"), ("sessions", "id")):
            self.execute(f"DELETE FROM {table} WHERE {column} = ?", session_id)
        await self.until_committed()
        if session_id in self.hidden:
            await self.shrink()
            self._path.with_name(_DELETING + session_id).unlink(missing_ok=True)
            self.hidden.discard(session_id)
        self._reserve.refill()

    async def shrink(self) -> None:
        """Gives the space of deleted rows back to the disk; in parts, so that sessions go on."""
        [(free_pages,)] = await self.query("PRAGMA freelist_count")
        if self.is_full and not await self.retry_with_reserve():
            return
        try:
            for _ in range(0, free_pages, _PAGES_FREED_AT_A_TIME):
                self._open.pages_to_free = _PAGES_FREED_AT_A_TIME
                self._want_commit()
                await self.committed_or_raise()
        except InternalError:
            if not self.is_full:
                raise
        if free_pages:
            with suppress(InternalError):  # a later checkpoint does the same
                await self.query(_CHECKPOINT)
        self._reserve.refill()

    async def until_next_commit(self) -> None:
        await self._settled.wait()

    @property
    def commits(self) -> int:
        return self._committed

    def _want_commit(self) -> None:
        self._wanted = self._begun + 1
        self._has_work.notify()

    async def _try(self, batch: Batch) -> bool:
        self._tries += 1
        try:
            await batch.commit(self._writer)
        except aiosqlite.Error as error:
            if lacks_room(error):
                with suppress(aiosqlite.Error):  # the next try can then write over the log, and need not lengthen it
                    await self._writer.execute_fetchall(_CHECKPOINT)
                if batch.pages_to_free:  # Freeing pages is not worth holding up the rest of the batch.
                    batch.pages_to_free = 0
                    return await self._try(batch)
            if not self.failure:
                log.error("sessions wait, and lose nothing: %s", storage_error(self._path, error))
            self.failure, self.is_full, self._tried = storage_error(self._path, error), lacks_room(error), self._tries
            self._settled.notify()
            return False
        if self.failure:
            log.warning("the database works again")
        self.failure, self.is_full = None, False
        return True

    async def query(self, sql: str, *values: object) -> list[Any]:
        try:
            return list(await self._reader.execute_fetchall(sql, values))
        except aiosqlite.Error as error:
            raise storage_error(self._path, error) from None

    async def inventory(self) -> Inventory:
        rows = await self.query("SELECT id, ended, deleting FROM sessions ORDER BY number")
        return Inventory(
            known={session_id for session_id, _, _ in rows},
            unended=[session_id for session_id, ended, _ in rows if not ended and session_id not in self.hidden],
            half_deleted={session_id for session_id, _, deleting in rows if deleting} | self.hidden,
        )

    async def session(self, session_id: str) -> Session:
        rows = await self.query("SELECT CAST(session AS BLOB) FROM sessions WHERE id = ? AND NOT deleting", session_id)
        if not rows or session_id in self.hidden:
            raise no_such_session(session_id)
        return self._read_session(session_id, rows[0][0])

    async def sessions_by_id(self, session_ids: list[str]) -> dict[str, Session]:
        """Those of them that exist."""
        sql = "SELECT id, CAST(session AS BLOB) FROM sessions WHERE id IN (SELECT value FROM json_each(?))"
        rows = await self.query(sql, json.dumps(session_ids))
        return {session_id: self._read_session(session_id, session) for session_id, session in rows}

    async def record(self, session_id: str) -> Record:
        rows = await self.query(
            """SELECT CAST(session AS BLOB), CAST(plan AS BLOB), CAST(state AS BLOB)
               FROM sessions LEFT JOIN plans ON session_id = id WHERE id = ? AND NOT deleting""",
            session_id,
        )
        if not rows or session_id in self.hidden:
            raise no_such_session(session_id)
        if session_id in self._set_aside:
            raise UnreadableSession(self._set_aside[session_id])
        return read_record(session_id, *rows[0])

    async def sessions(self, params: ListSessionsParams) -> SessionPage:
        conditions = ["id NOT IN (SELECT value FROM json_each(?))"]
        values: list[object] = [self.set_aside_ids, json.dumps(list(self.hidden))]
        if params.state is not None:
            conditions.append("shown_state = ?" if params.state == "ended" else "NOT ended AND shown_state = ?")
            values.append(params.state)
        for name in ("kind", "company_id", "agent_id", "issue_id"):
            if (wanted := getattr(params, name)) is not None:
                conditions.append(f"json_extract(session, '$.{name}') = ?")
                values.append(wanted)
        page, values = select_page(SESSIONS, "id, session", "session", conditions, values, params)
        sql = f"""SELECT number, id, CAST(session AS BLOB), more FROM (
                      SELECT *, SUM(length(session)) OVER by_age - length(session) AS before,
                          lead(1) OVER by_age AS more
                      FROM ({page})
                      WINDOW by_age AS (ORDER BY number)
                  ) WHERE before < {8 * _PAGE_BYTES} ORDER BY number LIMIT ?"""
        rows = await self.query(sql, *values, params.limit)
        return SessionPage(
            sessions=[self._read_session(session_id, session) for _, session_id, session, _ in rows],
            next_cursor=str(rows[-1][0]) if rows and rows[-1][3] else None,
        )

    def _read_session(self, session_id: str, session: bytes) -> Session:
        return read_session(session_id, session, is_set_aside=session_id in self._set_aside)

    async def events(self, session_id: str | None, after: int, limit: int) -> list[tuple[int, str, bytes]]:
        """(cursor, type, JSON), fewer than `limit` when they are large. A session's cursor is its `seq`."""
        cursor, where, values = ("seq", "session_id = ? AND", [session_id]) if session_id else ("number", "", [])
        return await self.query(
            f"""SELECT cursor, type, body FROM (
                    SELECT number, cursor, SUM(size) OVER (ORDER BY cursor) - size AS before FROM (
                        SELECT number, {cursor} AS cursor, length(body) AS size FROM events
                        WHERE {where} {cursor} > ? ORDER BY {cursor} LIMIT ?)
                ) CROSS JOIN events USING (number) WHERE before < {_PAGE_BYTES} ORDER BY cursor""",
            *values,
            after,
            limit,
        )

    async def event_page(self, params: ListEventsParams) -> tuple[list[bytes], bool]:
        """The JSON of each event, oldest first, and whether more lie in the direction of the reading."""
        order = "seq" if params.before is None else "seq DESC"
        types = None if params.types is None else json.dumps(params.types)
        rows = await self.query(
            f"""SELECT body, more FROM (
                    SELECT number, SUM(size) OVER read - size AS before, lead(1) OVER read AS more,
                        row_number() OVER read AS place
                    FROM (SELECT number, seq, length(body) AS size FROM events
                          WHERE session_id = ?1 AND seq > ?2 AND seq < coalesce(?3, 9e18)
                              AND (?4 ISNULL OR type IN (SELECT value FROM json_each(?4)))
                          ORDER BY {order} LIMIT ?5 + 1)
                    WINDOW read AS (ORDER BY {order})
                ) CROSS JOIN events USING (number) WHERE before < {_PAGE_BYTES} AND place <= ?5 ORDER BY seq""",
            params.session_id,
            params.after,
            params.before,
            types,
            params.limit,
        )
        return [body for body, _ in rows], bool(rows) and all(more for _, more in rows)

    async def last_event_number(self) -> int:
        return int((await self.query("SELECT coalesce(max(number), 0) FROM events"))[0][0])


def no_such_session(session_id: str) -> SessionNotFound:
    return SessionNotFound(Problem(f"there is no session {json.dumps(session_id[:80])}", "sessions.list"))
