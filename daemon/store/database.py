"""Opens the SQLite file and brings its schema up to date."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiosqlite
import anyio

from pinfold.contract.errors import InternalError, Unsupported
from pinfold.daemon.store.reserve import Reserve

# When a model call ended. A query must say it in these words for the index `model_calls` to serve it.
CALL_TIME = "julianday(iif(json_valid(CAST(body AS TEXT)), json_extract(CAST(body AS TEXT), '$.timestamp'), NULL))"
# The schema's version is the number of these that have run. Append; never edit.
MIGRATIONS = (
    """
    CREATE TABLE sessions (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        idempotency_key TEXT UNIQUE,
        ended INTEGER NOT NULL DEFAULT 0,
        deleting INTEGER NOT NULL DEFAULT 0,
        session TEXT NOT NULL,
        state TEXT NOT NULL
    );
    CREATE INDEX live_sessions ON sessions (number) WHERE NOT ended;
    -- Apart, because SQLite rewrites a whole row on each update, and a plan can be large.
    CREATE TABLE plans (session_id TEXT PRIMARY KEY, plan TEXT NOT NULL);
    CREATE TABLE events (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        session_id TEXT NOT NULL,
        seq INTEGER NOT NULL,
        type TEXT NOT NULL,
        body BLOB NOT NULL,
        UNIQUE (session_id, seq)
    );
    CREATE TABLE turns (
        session_id TEXT NOT NULL,
        id TEXT NOT NULL,
        idempotency_key TEXT,
        completed INTEGER NOT NULL DEFAULT 0,
        checkpoint TEXT,
        conversation_id TEXT,
        PRIMARY KEY (session_id, id),
        UNIQUE (session_id, idempotency_key)
    );
    CREATE TABLE pools (name TEXT PRIMARY KEY, usd REAL NOT NULL, spent REAL NOT NULL DEFAULT 0);
    """,
    f"""
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        idempotency_key TEXT UNIQUE,
        ended INTEGER NOT NULL DEFAULT 0,
        job TEXT NOT NULL,
        state TEXT NOT NULL,
        plan TEXT NOT NULL
    );
    CREATE INDEX live_jobs ON jobs (number) WHERE NOT ended;
    CREATE INDEX model_calls ON events ({CALL_TIME}) WHERE type = 'agent.llm.end'
    """,
)
_BUSY_SECONDS = 2
_BYTES_TO_OPEN = 256 * 1024
_RESTORE = "restore it from a backup, or move the state folder aside"


@asynccontextmanager
async def open_database(path: Path) -> AsyncIterator[aiosqlite.Connection]:
    # With an empty database, every session's files and sandbox would look like leaks, and be removed.
    if not (path.exists() and path.stat().st_size) and any(path.with_name("sessions").glob("*")):
        raise InternalError(f"the database {path} is missing or empty, though sessions are stored; {_RESTORE}")
    try:
        connection = await _connect(path)
    except sqlite3.Error as error:
        raise storage_error(path, error) from None
    try:
        yield connection
    finally:
        await _close(connection)


def storage_error(path: Path, error: sqlite3.Error) -> InternalError:
    cures = {
        sqlite3.SQLITE_FULL: "free some space on its disk, as `pinfold gc` and `pinfold rm` do",
        sqlite3.SQLITE_IOERR: "check its disk for space and faults",
        sqlite3.SQLITE_BUSY: "close the program that holds a lock on it",
        sqlite3.SQLITE_CORRUPT: _RESTORE,
        sqlite3.SQLITE_NOTADB: _RESTORE,
    }
    cure = cures.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "check its disk and its permissions")
    return InternalError(f"the database {path} cannot be used ({error}); {cure}")


def lacks_room(error: sqlite3.Error) -> bool:
    """SQLite reports a quota, and a full volume under the index of its log, as faults of the disk."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


async def _connect(path: Path) -> aiosqlite.Connection:
    """Also on a full volume, which only a running daemon can free."""
    for _ in range(2):
        try:
            return await _connect_with(path, "unix")
        except sqlite3.Error as error:
            if not lacks_room(error):
                raise
        Reserve(path.parent).give(_BYTES_TO_OPEN)
    # This keeps the index of the log in memory, at the price of locking other programs out.
    return await _connect_with(path, "unix-excl")


async def _connect_with(path: Path, vfs: str) -> aiosqlite.Connection:
    connection = await aiosqlite.connect(f"{path.absolute().as_uri()}?vfs={vfs}", timeout=_BUSY_SECONDS, uri=True)
    try:
        await _prepare(connection, path)
    except BaseException:
        await _close(connection)
        raise
    return connection


async def _close(connection: aiosqlite.Connection) -> None:
    with anyio.CancelScope(shield=True):  # The thread of an open connection would keep the process from exiting.
        await connection.close()


async def _prepare(connection: aiosqlite.Connection, path: Path) -> None:
    [(version,)] = await connection.execute_fetchall("PRAGMA user_version")
    if version > len(MIGRATIONS):
        raise Unsupported(
            f"the database {path} has format {version}, and this Pinfold knows only up to {len(MIGRATIONS)}; "
            "upgrade Pinfold, or set PINFOLD_STATE_DIR to another folder"
        )
    if version == 0:
        await connection.execute_fetchall("PRAGMA auto_vacuum = INCREMENTAL")
    await connection.execute_fetchall("PRAGMA journal_mode = WAL")
    await connection.execute_fetchall("PRAGMA journal_size_limit = 16777216")
    await connection.execute_fetchall("PRAGMA synchronous = FULL")  # what a client was told survives a power cut
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        await connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
