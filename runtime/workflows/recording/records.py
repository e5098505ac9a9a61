"""The records of one run, in tables of their own in a conversation store's file."""

import fcntl
import hashlib
import os
import sqlite3
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import anyio
import anyio.to_thread

from pinfold.contract.errors import Conflict
from pinfold.runtime.conversations import MemoryStore, SQLiteStore
from pinfold.runtime.errors import ConfigError

T = TypeVar("T")

RunStore = SQLiteStore | MemoryStore
State = Literal["final", "provisional", "doubtful", "void"]

# The name holds the format's version. The conversations' format is unchanged, so an older release still opens the file.
_TABLE = "run_records_1"
_CREATE = (
    f"CREATE TABLE IF NOT EXISTS {_TABLE} (number INTEGER PRIMARY KEY, run_id TEXT NOT NULL, key TEXT NOT NULL, "
    "state TEXT NOT NULL, given TEXT NOT NULL, usage TEXT NOT NULL, value TEXT NOT NULL, UNIQUE (run_id, key))"
)
_BUSY_SECONDS = 30


class Record(NamedTuple):
    key: str
    state: State
    """`final`: replayed, and a changed input is refused. `provisional`: a failure or a race's outcome, replayed until
    the run fails. `doubtful`: it came after such a record, so it is replayed only if its input is the same. `void`:
    only its cost still counts."""
    given: str
    """A digest of its input."""
    usage: str
    value: str


class Records:
    """Keeps the records in memory alone, which is all that a `MemoryStore` needs."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.by_key = {record.key: record for record in records}
        """In the order in which they were written."""
        self.is_open = False

    async def add(self, record: Record) -> None:
        self.by_key.pop(record.key, None)
        self.by_key[record.key] = record

    async def restate(self, states: dict[str, State]) -> None:
        self.by_key.update({key: self.by_key[key]._replace(state=state) for key, state in states.items()})


class _FileRecords(Records):
    def __init__(self, database: sqlite3.Connection, path: Path, run_id: str) -> None:
        super().__init__()
        self._database, self._path, self._run_id = database, path, run_id
        self._lock = threading.Lock()

    async def read(self) -> None:
        def rows() -> list[Record]:
            # With a write-ahead log a commit needs no flush, and a kill loses nothing. A power cut loses the last few.
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = NORMAL")
            sql = f"SELECT key, state, given, usage, value FROM {_TABLE} WHERE run_id = ? ORDER BY number"
            return [Record(*row) for row in self._database.execute(sql, [self._run_id])]

        self.by_key = {record.key: record for record in await self._transact(rows)}

    async def add(self, record: Record) -> None:
        sql = f"INSERT OR REPLACE INTO {_TABLE} VALUES (NULL, ?, ?, ?, ?, ?, ?)"
        await self._transact(lambda: self._database.execute(sql, [self._run_id, *record]).rowcount)
        await super().add(record)

    async def restate(self, states: dict[str, State]) -> None:
        sql = f"UPDATE {_TABLE} SET state = ? WHERE run_id = ? AND key = ?"
        rows = [(state, self._run_id, key) for key, state in states.items()]
        await self._transact(lambda: self._database.executemany(sql, rows).rowcount)
        await super().restate(states)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    async def _transact(self, work: Callable[[], T]) -> T:
        def blocking() -> T:
            with _as_config_error(self._path), self._lock, self._database:
                return work()

        with anyio.CancelScope(shield=True):  # a step that is paid for is recorded, even as its run is cancelled
            return await anyio.to_thread.run_sync(blocking)
        raise AssertionError("nothing cancels this scope")


_in_memory: WeakKeyDictionary[MemoryStore, dict[str, Records]] = WeakKeyDictionary()


@asynccontextmanager
async def opened(store: RunStore, run_id: str) -> AsyncIterator[Records]:
    """Raises Conflict while another call, in any process, has this run open."""
    async with AsyncExitStack() as stack:
        if isinstance(store, MemoryStore):
            records = _in_memory.setdefault(store, {}).setdefault(run_id, Records())
            if records.is_open:
                raise _in_use(run_id)
        else:
            path = store._path.resolve()
            await store._transact(lambda database: database.execute(_CREATE).rowcount)
            with _as_config_error(path):
                stack.enter_context(_locked(path, run_id))
                database = sqlite3.connect(path, timeout=_BUSY_SECONDS, check_same_thread=False)
            records = on_disk = stack.enter_context(closing(_FileRecords(database, path, run_id)))
            await on_disk.read()
        records.is_open = True
        stack.callback(setattr, records, "is_open", False)
        yield records


@contextmanager
def _locked(database: Path, run_id: str) -> Iterator[None]:
    """The kernel frees the lock when its process dies, so a resume never waits for a lease to run out."""
    path = f"{database}-{hashlib.sha256(run_id.encode()).hexdigest()[:16]}.lock"
    with open(path, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _in_use(run_id) from None
        if os.fstat(file.fileno()).st_nlink == 0:  # its holder removed it after we had opened it
            raise _in_use(run_id)
        try:
            yield
        finally:
            with suppress(OSError):
                os.unlink(path)


@contextmanager
def _as_config_error(path: Path) -> Iterator[None]:
    """A workflow never retries a ConfigError, so no step is paid for again while the store cannot take it."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise ConfigError(f"cannot record the run in {path} ({error}); check the file and its disk") from None


def _in_use(run_id: str) -> Conflict:
    return Conflict(f"the run {run_id!r} is still going on in another call; wait for it, or choose another run_id")
