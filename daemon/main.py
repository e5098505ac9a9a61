"""Starts and ends the daemon."""

import fcntl
import gc
import logging
import os
import resource
import signal
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import anyio

from pinfold.contract import VERSION, locations
from pinfold.contract.errors import Conflict, InternalError, PinfoldError, first_cause
from pinfold.contract.settings import MODEL_API_VARIABLES
from pinfold.daemon.config.settings import Config
from pinfold.daemon.config.watch import ConfigWatch
from pinfold.daemon.context import DaemonContext
from pinfold.daemon.jobs.service import Jobs
from pinfold.daemon.methods.daemon import Operations, end_everything
from pinfold.daemon.methods.jobs import job_handlers
from pinfold.daemon.methods.registry import routes
from pinfold.daemon.ops import systemd
from pinfold.daemon.ops.logs import start_logging
from pinfold.daemon.ops.retention import keep_tidy
from pinfold.daemon.rpc.server import Server, listening
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.daemon.store.store import Store
from pinfold.gateway.model.prices import Prices
from pinfold.gateway.model.upstream import Upstream

log = logging.getLogger(__name__)

_LAST_COMMIT_SECONDS = 5


def serve(idle_exit: float | None = None, until_stdin_closes: bool = False, on_demand: bool = False) -> None:
    """Serves until a signal, which leaves the sessions running for the next daemon.

    With `until_stdin_closes` there will be no next one, so they are stopped. `on_demand` says that a client started it.
    """
    inherited, notifier = systemd.take_listener(), systemd.Notifier()
    settings = ConfigWatch(locations.config_path(), required=bool(os.environ.get("PINFOLD_CONFIG")))
    state_dir = locations.state_dir().resolve()
    socket_path = Path(inherited.getsockname()) if inherited else locations.socket_path()
    start_logging(state_dir, lambda: _own_keys(settings.config))
    if (length := len(os.fsencode(socket_path))) > locations.MAX_SOCKET_PATH_BYTES:
        log.warning(
            "the socket's path has %d bytes, and Linux takes at most %d; Pinfold's own clients get round that, "
            "but for others, such as socat, set PINFOLD_SOCKET to a shorter one",
            length,
            locations.MAX_SOCKET_PATH_BYTES,
        )
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    os.umask(0o077)
    gc.freeze()  # a full collection would walk all that is imported, and hold up events for tens of milliseconds
    try:
        with _owning(state_dir), inherited or listening(socket_path) as listener:
            anyio.run(
                _run, state_dir, socket_path, listener, notifier, settings, on_demand, idle_exit, until_stdin_closes
            )
    except Exception as error:
        cause = first_cause(error)
        if isinstance(cause, OSError):
            cause = InternalError(f"the daemon cannot run: {cause}; check PINFOLD_STATE_DIR and PINFOLD_SOCKET")
        if isinstance(cause, PinfoldError):
            raise cause from None
        raise


@contextmanager
def _owning(state_dir: Path) -> Iterator[None]:
    state_dir.mkdir(parents=True, exist_ok=True)
    with (state_dir / "lock").open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise Conflict(
                f"another daemon (pid {lock.read().strip()}) already uses {state_dir}; "
                "use that one, or set PINFOLD_STATE_DIR to another folder"
            ) from None
        with suppress(OSError):  # on a full disk we still serve, so that sessions can be deleted
            lock.truncate(0)
            os.write(lock.fileno(), b"%d\n" % os.getpid())
        yield


async def _run(
    state_dir: Path,
    socket_path: Path,
    listener: socket.socket,
    notifier: systemd.Notifier,
    settings: ConfigWatch,
    on_demand: bool,
    idle_exit: float | None,
    until_stdin_closes: bool,
) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with (
            Store.open(state_dir / "pinfold.db") as store,
            Upstream(Prices(settings.config.prices)) as upstream,
            anyio.create_task_group() as writing,
        ):
            writing.start_soon(store.write_forever)
            async with anyio.create_task_group() as tasks:
                supervisor = Supervisor(DaemonContext(state_dir, socket_path, settings.config, store, upstream, tasks))
                await supervisor.recover()
                jobs = Jobs(supervisor)
                await jobs.recover()
                operations = Operations(settings, lambda: len(server.connections), on_demand=on_demand)
                handlers = operations.handlers | job_handlers(jobs)
                server: Server = Server(listener, routes(supervisor, handlers), supervisor.changed.notify)
                tasks.start_soon(settings.run, supervisor.reconfigure)
                tasks.start_soon(keep_tidy, supervisor)
                log.info("Pinfold %s is listening on %s", VERSION, socket_path)
                tasks.start_soon(notifier.report, partial(_summary, supervisor))
                async with anyio.create_task_group() as serving:

                    async def end_after(wait: Callable[[], Awaitable[object]]) -> None:
                        await wait()
                        serving.cancel_scope.cancel()

                    serving.start_soon(server.run)
                    serving.start_soon(end_after, signals.__anext__)
                    serving.start_soon(end_after, operations.wait_for_stop)
                    if idle_exit is not None:
                        serving.start_soon(end_after, partial(_idle_for, idle_exit, supervisor, server))
                    if until_stdin_closes:
                        serving.start_soon(end_after, _stdin_closed)
                await notifier.stopping()
                if until_stdin_closes or operations.stops_all:
                    await end_everything(supervisor)
                log.info("exiting; %d sessions are left running for the next daemon", len(supervisor.unended))
                tasks.cancel_scope.cancel()
            with anyio.move_on_after(_LAST_COMMIT_SECONDS):
                await store.until_committed()
            writing.cancel_scope.cancel()


def _own_keys(config: Config) -> Iterator[str]:
    for name in {*MODEL_API_VARIABLES, *config.model_apis}:
        with suppress(PinfoldError):
            yield from config.model_api(name).secrets()


def _summary(supervisor: Supervisor) -> str:
    trouble = "; the database cannot be written" if supervisor.context.store.failure else ""
    return f"live sessions: {len(supervisor.unended)}{trouble}"


async def _idle_for(seconds: float, supervisor: Supervisor, server: Server) -> None:
    while True:
        with anyio.move_on_after(None if supervisor.is_busy or server.connections else seconds) as quiet:
            await supervisor.changed.wait()
        if quiet.cancelled_caught:
            return


async def _stdin_closed() -> None:
    while True:
        await anyio.wait_readable(0)
        if not os.read(0, 4096):
            return
