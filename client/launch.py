"""Starts a daemon process and waits until it answers, or stops one and waits until it has gone."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from pinfold.client.connection import Connection, ConnectionLost, NobodyListens, encode_request
from pinfold.contract import methods
from pinfold.contract.daemon import DaemonStopping, StopDaemonParams
from pinfold.contract.errors import DaemonUnavailable, InvalidParams, PinfoldError
from pinfold.contract.locations import LOG_NAME, MAX_LOG_BYTES, OLD_LOG_NAME, config_path, state_dir
from pinfold.contract.settings import MODEL_API_VARIABLES

_START_PATIENCE = 60
_STOP_PATIENCE = 300
_RIVAL_PATIENCE = 10
_EXIT_BAD_SETTINGS, _EXIT_UNAVAILABLE = 2, 5
_LOG_TAIL_BYTES = 2000
# Some programs end all the descendants of a command that they have started, as acpx does with `pinfold acp`. The shared
# daemon and its sandboxes serve others too, so they start under a shell whose end then takes them out of that tree.
_GO_BETWEEN = ("/bin/sh", "-c", '"$@"; exit $?', "sh")
_OF_A_SERVICE = ("NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_")  # if the caller is one, systemd meant these for it


class DaemonProcess:
    """`pinfold daemon` in a session of its own, so that a Ctrl-C meant for its starter does not reach it."""

    def __init__(
        self,
        flags: list[str],
        environ: Mapping[str, str],
        *,
        socket: Path,
        state: Path,
        config: Path | None,
        stdin: int,
        parent: Sequence[str] = (),
    ) -> None:
        """`parent` is a command that runs the daemon's, and exits as that does. `process` is then this command."""
        self._socket = socket
        self._log = state / LOG_NAME
        environ = {name: value for name, value in environ.items() if not name.startswith(_OF_A_SERVICE)}
        environ = {**environ, "PINFOLD_SOCKET": str(socket), "PINFOLD_STATE_DIR": str(state)}
        if config is not None:
            environ["PINFOLD_CONFIG"] = str(config)
        if search_path := environ.get("PYTHONPATH"):  # it runs in another folder
            environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search_path.split(os.pathsep)))
        try:
            state.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                if self._log.stat().st_size > MAX_LOG_BYTES:
                    self._log.replace(state / OLD_LOG_NAME)
            with open(self._log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
                self._log_start = log.tell()
                self.process = subprocess.Popen(
                    [*parent, sys.executable, "-P", "-m", "pinfold", "daemon", *flags],  # -P: no import from the cwd
                    stdin=stdin,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env=environ,
                    start_new_session=True,
                )
        except OSError as error:
            raise DaemonUnavailable(
                f"cannot start a daemon in {state}: {error}; set PINFOLD_STATE_DIR to a folder that you can write"
            ) from None

    async def connect(self) -> Connection | None:
        """None if the process exits and no other daemon answers."""
        with anyio.move_on_after(_START_PATIENCE):
            while True:
                exited = self.process.poll() is not None
                with suppress(NobodyListens):
                    return await Connection.open(self._socket)
                if exited:
                    return None
                await anyio.sleep(0.01)
        raise DaemonUnavailable(f"the daemon did not answer on {self._socket} in {_START_PATIENCE} s; see {self._log}")

    def failure(self) -> PinfoldError:
        said = ""
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(max(self._log_start, self._log.stat().st_size - _LOG_TAIL_BYTES))
            said = log.read().decode(errors="replace").strip()
        kind = InvalidParams if self.process.returncode == _EXIT_BAD_SETTINGS else DaemonUnavailable
        return kind(f"the daemon did not start (exit {self.process.returncode}): {said or self._log}")


async def start_shared_daemon(socket: Path) -> Connection:
    """It serves later callers too, so it gets none of this caller's keys."""
    keys = {name for fields in MODEL_API_VARIABLES.values() for names in fields.values() for name in names}
    environ = {
        name: value
        for name, value in os.environ.items()
        if name not in keys and not name.startswith(("ANTHROPIC_", "OPENAI_", "CREDENTIALS_DIRECTORY"))
    }
    config = config_path() if os.environ.get("PINFOLD_CONFIG") else None
    give_up = anyio.current_time() + _RIVAL_PATIENCE
    while True:
        daemon = DaemonProcess(
            ["--idle-exit", "60s", "--on-demand"],
            environ,
            socket=socket,
            state=state_dir(),
            config=config,
            stdin=subprocess.DEVNULL,
            parent=_GO_BETWEEN,
        )
        try:
            if connection := await daemon.connect():
                return connection
        finally:
            daemon.process.kill()
            daemon.process.wait()
        # The state folder may be held by a rival that is still starting, or by a daemon on its way out.
        if daemon.process.returncode != _EXIT_UNAVAILABLE or anyio.current_time() > give_up:
            raise daemon.failure()


async def stop_through(connection: Connection, params: StopDaemonParams) -> DaemonStopping:
    with anyio.move_on_after(_STOP_PATIENCE):
        result = await connection.call(methods.DAEMON_STOP, encode_request(methods.DAEMON_STOP, params))
        if connection.daemon_pid:
            await _exit_of(result.pid)
        else:  # its pid is of another namespace, so its hanging up is all that we can see
            with suppress(ConnectionLost):
                await connection.receive()
        return result
    raise DaemonUnavailable(f"the daemon has not stopped after {_STOP_PATIENCE} s; see its log")


async def _exit_of(pid: int) -> None:
    """Not by `os.pidfd_open`, which conda's Python lacks."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        daemon = psutil.Process(pid)
        while daemon.is_running() and (daemon.status() != psutil.STATUS_ZOMBIE or daemon.num_threads() > 1):
            await anyio.sleep(0.01)
