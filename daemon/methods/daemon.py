"""The `daemon.*` methods."""

import os
import time
from collections.abc import Callable

import anyio

from pinfold.contract import PROTOCOL, VERSION, daemon, limits, methods
from pinfold.contract.errors import Conflict, InternalError
from pinfold.contract.methods import NoParams
from pinfold.daemon.admission.provider_info import describe_providers
from pinfold.daemon.config.watch import ConfigWatch
from pinfold.daemon.methods.registry import Handlers, handles
from pinfold.daemon.ops.disk_use import disk_use
from pinfold.daemon.ops.retention import collect
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.daemon.store import reports

_STATES = ("queued", "starting", "idle", "running", "ended")
_DAY_SECONDS = 86400
_IDLE_PATIENCE = 2


class Operations:
    """Answers the methods that concern this process."""

    def __init__(self, settings: ConfigWatch, count_clients: Callable[[], int], *, on_demand: bool) -> None:
        self._settings = settings
        self._count_clients = count_clients
        self._on_demand = on_demand
        self._awaiting_idleness = 0  # the clients that wait in `_require_idle`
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
            await anyio.wait_all_tasks_blocked()  # lets the answer to `daemon.stop` go out first

    async def _stop(self, supervisor: Supervisor, params: daemon.StopDaemonParams) -> daemon.DaemonStopping:
        stopped = []
        if params.if_idle:
            await self._require_idle(supervisor)
        if params.all:
            supervisor.context.store.require_healthy()
            stopped = await end_everything(supervisor)
            self.stops_all = True  # sessions created before we stop listening are ended too
        self._stop_asked.set()
        return daemon.DaemonStopping(pid=os.getpid(), stopped=stopped, left_running=supervisor.unended)

    async def _require_idle(self, supervisor: Supervisor) -> None:
        """Waits a moment, for a job that has just ended. Clients that all ask for this do not hold each other up."""
        self._awaiting_idleness += 1
        supervisor.changed.notify()
        try:
            with anyio.move_on_after(_IDLE_PATIENCE):
                while supervisor.is_busy or self._count_clients() > self._awaiting_idleness:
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
            sessions = dict.fromkeys(_STATES, 0) | await reports.count_by_state(store)
            spend = await reports.spend_since(store, 0)
            recent = await reports.spend_since(store, time.time() - _DAY_SECONDS)
            pools = await reports.pools(store)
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
    backends = await supervisor.context.describe_backends() if params.backends else []
    providers = await anyio.to_thread.run_sync(describe_providers, config)
    bounds = {**limits.by_wire_name(), "sessions": config.max_sessions, "queuedSessions": config.max_queued_sessions}
    return daemon.DaemonInfo(
        version=VERSION, protocol=PROTOCOL, pid=os.getpid(), backends=backends, providers=providers, limits=bounds
    )


@handles(methods.DAEMON_GC)
async def gc(supervisor: Supervisor, params: daemon.GcParams) -> daemon.GcResult:
    return await collect(supervisor, older_than=params.older_than, dry_run=params.dry_run)


async def end_everything(supervisor: Supervisor) -> list[str]:
    """Ends all jobs and sessions, also those created meanwhile, and leaked sandboxes. Returns the sessions' ids."""
    ended: dict[str, None] = {}
    await supervisor.claims.reap()
    while supervisor.is_busy:
        for stop_job in supervisor.jobs.values():
            stop_job()
        for session_id in supervisor.unended:
            ended[session_id] = None
            supervisor.live[session_id].ask_to_stop()
        await supervisor.changed.wait()
    return list(ended)
