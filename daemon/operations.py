"""The `daemon.*` methods that an operator calls."""

import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import anyio

from pinfold.contract import VERSION, daemon, methods
from pinfold.contract.errors import InternalError, Unsupported
from pinfold.contract.methods import NoParams
from pinfold.daemon.handlers import handles
from pinfold.daemon.store import Store
from pinfold.daemon.supervisor import Supervisor

_STATES = ("queued", "starting", "idle", "running", "ended")
_DAY_SECONDS = 86400
_MEASURING_SECONDS = 5
_MEASURED_DEPTH = 200  # each level holds two descriptors

_USAGE_OF_SESSIONS = """
    SELECT id, json_extract(session, '$.usage.cost_usd') AS cost,
        json_extract(session, '$.usage.input_tokens') AS input,
        json_extract(session, '$.usage.output_tokens') AS output
    FROM sessions
    WHERE NOT deleting AND julianday(json_extract(session, '$.created_at')) >= julianday(?1, 'unixepoch')"""
# Events are read only for a session that began before the period and ran into it.
_USAGE_OF_OLDER_SESSIONS = """
    SELECT id, json_extract(CAST(body AS TEXT), '$.usage.costUsd'),
        json_extract(CAST(body AS TEXT), '$.usage.inputTokens'),
        json_extract(CAST(body AS TEXT), '$.usage.outputTokens')
    FROM sessions CROSS JOIN events ON session_id = id
    WHERE NOT deleting AND julianday(json_extract(session, '$.created_at')) < julianday(?1, 'unixepoch')
        AND julianday(coalesce(json_extract(session, '$.ended_at'), 'now')) >= julianday(?1, 'unixepoch')
        AND type = 'agent.llm.end'
        AND julianday(json_extract(CAST(body AS TEXT), '$.timestamp')) >= julianday(?1, 'unixepoch')"""


class Operations:
    """Answers the methods that concern this process. There is one in a process."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._measuring = anyio.CapacityLimiter(1)
        self._stop_asked = anyio.Event()
        self.stops_all = False
        handles(methods.DAEMON_STATUS)(self._status)
        handles(methods.DAEMON_STOP)(self._stop)

    async def wait_for_stop(self) -> None:
        await self._stop_asked.wait()
        with anyio.move_on_after(1):
            await anyio.wait_all_tasks_blocked()  # the answer is on its way out

    async def _stop(self, supervisor: Supervisor, params: daemon.StopDaemonParams) -> daemon.DaemonStopping:
        stopped = []
        if params.all:
            supervisor.host.store.require_healthy()
            stopped = await end_everything(supervisor)
            self.stops_all = True  # also what is created before we have stopped listening
        self._stop_asked.set()
        return daemon.DaemonStopping(pid=os.getpid(), stopped=stopped, left_running=list(supervisor.live))

    async def _status(self, supervisor: Supervisor, params: NoParams) -> daemon.DaemonStatus:
        store, state_dir = supervisor.host.store, supervisor.host.state_dir
        disk = await anyio.to_thread.run_sync(_disk_use, state_dir, limiter=self._measuring)
        sessions, pools, spend, recent, failure = {}, [], daemon.Spend(), daemon.Spend(), store.failure
        try:
            by_state = "SELECT json_extract(session, '$.state'), count(*) FROM sessions WHERE NOT deleting GROUP BY 1"
            sessions = dict.fromkeys(_STATES, 0) | dict(await store.query(by_state))
            spend, recent = await _spend_since(store, 0), await _spend_since(store, time.time() - _DAY_SECONDS)
            rows = await store.query("SELECT name, usd, spent FROM pools ORDER BY name")
            pools = [daemon.PoolStatus(name=name, usd=usd, spent_usd=round(spent, 10)) for name, usd, spent in rows]
        except InternalError as error:
            failure = error
        return daemon.DaemonStatus(
            version=VERSION,
            pid=os.getpid(),
            uptime=time.monotonic() - self._started,
            state_dir=os.fsencode(state_dir).decode(errors="replace"),
            store_healthy=failure is None,
            store_error=str(failure) if failure else None,
            sessions=sessions,
            spend=spend,
            spend_last_day=recent,
            pools=pools,
            disk=disk,
        )


@handles(methods.DAEMON_CONFIG)
async def config(supervisor: Supervisor, params: NoParams) -> daemon.DaemonConfig:
    raise Unsupported("daemon.config is not supported by this version")


@handles(methods.DAEMON_GC)
async def gc(supervisor: Supervisor, params: daemon.GcParams) -> daemon.GcResult:
    raise Unsupported("daemon.gc is not supported by this version")


async def end_everything(supervisor: Supervisor) -> list[str]:
    """Ends all sessions, also those created meanwhile, and leaked sandboxes. Returns the sessions' ids."""
    ended: dict[str, None] = {}
    await supervisor.reap()
    while supervisor.live:
        for live in [live for live in supervisor.live.values() if live.id not in ended]:
            ended[live.id] = None
            live.turns.end_session("stopped")
        await supervisor.changed.wait()
    return list(ended)


async def _spend_since(store: Store, since: float) -> daemon.Spend:
    [(cost, input_tokens, output_tokens, unpriced)] = await store.query(
        f"""SELECT total(cost), total(input), total(output), count(DISTINCT CASE WHEN cost IS NULL THEN id END)
            FROM ({_USAGE_OF_SESSIONS} UNION ALL {_USAGE_OF_OLDER_SESSIONS})""",
        since,
    )
    return daemon.Spend(
        cost_usd=round(cost, 10),
        input_tokens=int(input_tokens),
        output_tokens=int(output_tokens),
        unpriced_sessions=unpriced,
    )


def _disk_use(state_dir: Path) -> daemon.DiskUse:
    database = 0
    for path in state_dir.glob("pinfold.db*"):
        with suppress(FileNotFoundError):
            database += path.lstat().st_blocks * 512
    sessions, complete = measure_folder((state_dir / "sessions").resolve(), time.monotonic() + _MEASURING_SECONDS)
    return daemon.DiskUse(
        database_bytes=database,
        sessions_bytes=sessions,
        complete=complete,
        free_bytes=shutil.disk_usage(state_dir).free,
    )


def measure_folder(folder: Path, deadline: float = sys.float_info.max) -> tuple[int, bool]:
    """The bytes under it, and whether that is all of them. Blocks.

    An agent may be changing it, so only folders are opened, by descriptor and never through a link.
    """
    total, complete = 0, True
    linked: set[int] = set()

    def visit(name: str | Path, parent: int | None, depth: int) -> None:
        nonlocal total, complete
        try:
            here = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            try:
                device = os.fstat(here).st_dev
                with os.scandir(here) as entries:
                    for entry in entries:
                        if depth > _MEASURED_DEPTH or time.monotonic() > deadline:
                            complete = False
                            return
                        with suppress(FileNotFoundError):
                            found, is_folder = entry.stat(follow_symlinks=False), entry.is_dir(follow_symlinks=False)
                            if found.st_ino in linked or (is_folder and found.st_dev != device):
                                continue
                            total += found.st_blocks * 512
                            if is_folder:
                                visit(entry.name, here, depth + 1)
                            elif found.st_nlink > 1:
                                linked.add(found.st_ino)
            finally:
                os.close(here)
        except FileNotFoundError:
            pass
        except OSError:
            complete = False

    visit(folder, None, 0)
    return total, complete
