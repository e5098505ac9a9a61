"""What one transaction writes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import aiosqlite

from pinfold.daemon.state.step import LoggedEvent

Statement = tuple[str, Sequence[object]]
_ROWS_TO_A_STATEMENT = 32


@dataclass
class Batch:
    """The changes of all sessions since the last commit began."""

    statements: list[Statement] = field(default_factory=list)
    sessions: list[tuple[str, str, bool, str]] = field(default_factory=list)  # session, state, ended, id
    events: list[LoggedEvent] = field(default_factory=list)
    afterwards: list[Callable[[], None]] = field(default_factory=list)  # called once it is committed
    pages_to_free: int = 0

    async def commit(self, connection: aiosqlite.Connection) -> None:
        """Stores all of the batch or none of it, so that it can be tried again."""
        try:
            if self.pages_to_free:  # as a script, since `execute` would stop after the first page
                await connection.executescript(f"PRAGMA incremental_vacuum({self.pages_to_free})")
            for sql, values in self.statements:
                await connection.execute_fetchall(sql, values)
            if self.sessions:
                update = "UPDATE sessions SET session = ?, state = ?, ended = ? WHERE id = ?"
                await connection.executemany(update, self.sessions)
            for sql, rows in _inserts(self.events):
                await connection.executemany(sql, rows)
            await connection.commit()
        except aiosqlite.Error:
            await connection.rollback()
            raise


def _inserts(events: list[LoggedEvent]) -> Iterator[tuple[str, Sequence[Sequence[object]]]]:
    """Many rows to a statement, since each statement contends for the interpreter's lock; the rest one by one."""
    insert, size = "INSERT INTO events (session_id, seq, type, body) VALUES ", _ROWS_TO_A_STATEMENT
    whole = len(events) - len(events) % size
    if whole:
        groups = [list(chain.from_iterable(events[at : at + size])) for at in range(0, whole, size)]
        yield insert + ", ".join(["(?, ?, ?, ?)"] * size), groups
    if events[whole:]:
        yield insert + "(?, ?, ?, ?)", events[whole:]
