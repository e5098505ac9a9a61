"""The `daemon.*` methods."""

import os
import time
from collections.abc import Callable

import anyio

from pinfold.contract import PROTOCOL, VERSION, daemon, limits, methods
from pinfold.contract.errors import Conflict, InternalError, PinfoldError
from pinfold.contract.methods import NoParams
from pinfold.daemon.admission import binaries
from pinfold.daemon.config.watch import ConfigWatch
from pinfold.daemon.methods.registry import Handlers, handles
from pinfold.daemon.ops.disk_use import disk_use
from pinfold.daemon.ops.retention import collect
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.daemon.store.store import Store
from pinfold.providers.registry import PROVIDERS, VENDOR_OF_KIND

_STATES = ("queued", "starting", "idle", "running", "ended")
_DAY_SECONDS = 86400
_IDLE_PATIENCE = 2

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
    """Answers the methods that concern this process."""

    def __init__(self, settings: ConfigWatch, count_clients: Callable[[], int], *, on_demand: bool) -> None:
        self._settings = settings
        self._count_clients = count_clients
        self._on_demand = on_demand
        self._awaiting_idleness = 0  # clients
        self._started = time.monotonic()
        self._measuring = anyio.CapacityLimiter(1)
        self._stop_asked = anyio.Event()
        self.stops_all = False
        self.handlers: Handlers = {
            methods.DAEMON_STATUS.name: self._status,
            methods.DAEMON_CONFIG.name: self._config,
            methods.DAEMON_STOP.name: self._stop,
        }

    async def wait_for_stop(self) -> None:
        await self._stop_asked.wait()
        with anyio.move_on_after(1):
            await anyio.wait_all_tasks_blocked()  # the answer is on its way out

    async def _stop(self, supervisor: Supervisor, params: daemon.StopDaemonParams) -> daemon.DaemonStopping:
        stopped = []
        if params.if_idle:
            await self._require_idle(supervisor)
        if params.all:
            supervisor.context.store.require_healthy()
            stopped = await end_everything(supervisor)
            self.stops_all = True  # also what is created before we have stopped listening
        self._stop_asked.set()
        return daemon.DaemonStopping(pid=os.getpid(), stopped=stopped, left_running=supervisor.unended)

    async def _require_idle(self, supervisor: Supervisor) -> None:
        """Waits a moment, for a job that has just ended. Clients that all ask for this do not hold each other up."""
        self._awaiting_idleness += 1
        supervisor.changed.notify()
        try:
            with anyio.move_on_after(_IDLE_PATIENCE):
                while supervisor.live or self._count_clients() > self._awaiting_idleness:
                    if self._stop_asked.is_set():
                        break
                    await supervisor.changed.wait()
                supervisor.changed.notify()
                return
        finally:
            self._awaiting_idleness -= 1
        raise Conflict("the daemon has a live session or another client; try again later, or leave out 'ifIdle'")

    async def _status(self, supervisor: Supervisor, params: NoParams) -> daemon.DaemonStatus:
        store, state_dir = supervisor.context.store, supervisor.context.state_dir
        disk = await anyio.to_thread.run_sync(disk_use, state_dir, limiter=self._measuring)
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

    async def _config(self, supervisor: Supervisor, params: NoParams) -> daemon.DaemonConfig:
        settings = self._settings
        await settings.catch_up(supervisor.reconfigure)  # a command may follow an edit sooner than the watcher does
        return daemon.DaemonConfig(
            path=str(settings.path), settings=settings.config.shown(), error=settings.error, on_demand=self._on_demand
        )


@handles(methods.DAEMON_INFO)
async def info(supervisor: Supervisor, params: daemon.InfoParams) -> daemon.DaemonInfo:
    config = supervisor.context.config
    backends, providers = await supervisor.context.describe_backends() if params.backends else [], []
    for kind, provider in PROVIDERS.items():
        available, detail, has_key = True, "built in", False
        try:
            has_key = kind in VENDOR_OF_KIND and bool(config.model_api(VENDOR_OF_KIND[kind]).secret)
            if provider.binary:
                detail = str(binaries.locate(kind, provider.binary, config.binary(kind)))
        except PinfoldError as error:
            available, detail = False, str(error)
        vendor = VENDOR_OF_KIND.get(kind)
        providers.append(
            daemon.ProviderInfo(name=kind, available=available, detail=detail, has_key=has_key, vendor=vendor)
        )
    bounds = {**limits.by_wire_name(), "sessions": config.max_sessions, "queuedSessions": config.max_queued_sessions}
    return daemon.DaemonInfo(
        version=VERSION, protocol=PROTOCOL, pid=os.getpid(), backends=backends, providers=providers, limits=bounds
    )


@handles(methods.DAEMON_GC)
async def gc(supervisor: Supervisor, params: daemon.GcParams) -> daemon.GcResult:
    return await collect(supervisor, older_than=params.older_than, dry_run=params.dry_run)


async def end_everything(supervisor: Supervisor) -> list[str]:
    """Ends all sessions, also those created meanwhile, and leaked sandboxes. Returns the sessions' ids."""
    ended: dict[str, None] = {}
    await supervisor.reap()
    while supervisor.live:
        for session_id in supervisor.unended:
            ended[session_id] = None
            supervisor.live[session_id].turns.end_session("stopped")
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
