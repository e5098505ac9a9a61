"""Asks about the shared daemon and stops it, without starting one for nothing."""

from contextlib import closing

import anyio

from pinfold.client.client import Client
from pinfold.client.connection import Connection, NobodyListens, encode_request
from pinfold.client.launch import start_shared_daemon, stop_through
from pinfold.contract import methods
from pinfold.contract.daemon import DaemonStopping, GcParams, GcResult, StopDaemonParams
from pinfold.contract.errors import DaemonUnavailable
from pinfold.contract.locations import socket_path, state_dir
from pinfold.contract.methods import Method, NoParams, R

_STATUS_PATIENCE = 60


async def ask_running_daemon(method: Method[NoParams, R]) -> R:
    try:
        connection = await Connection.open(socket_path())
    except NobodyListens:
        raise DaemonUnavailable(f"no daemon answers on {socket_path()}; `pinfold daemon` starts one") from None
    with closing(connection), anyio.move_on_after(_STATUS_PATIENCE):
        return await connection.call(method, encode_request(method, NoParams()))
    raise DaemonUnavailable(f"the daemon on {socket_path()} gave no answer in {_STATUS_PATIENCE} s; see its log")


async def collect_garbage(older_than: float | None, dry_run: bool) -> GcResult:
    request = encode_request(methods.DAEMON_GC, GcParams.from_python({"older_than": older_than, "dry_run": dry_run}))
    if older_than is None:  # the configuration's retention decides what is deleted
        async with Client(start_daemon=True) as client:
            await client.config(own=True)
    try:
        connection = await Connection.open(socket_path())
    except NobodyListens:
        connection = await start_shared_daemon(socket_path())
    with closing(connection):
        return await connection.call(methods.DAEMON_GC, request)


async def stop_daemon(end_sessions: bool) -> DaemonStopping | None:
    """Returns once its process has gone. None if there was nothing to stop."""
    try:
        connection = await Connection.open(socket_path())
    except NobodyListens:
        if not end_sessions or not (state_dir() / "pinfold.db").exists():
            return None
        connection = await start_shared_daemon(socket_path())  # only a daemon can end what the last one left
    with closing(connection):
        return await stop_through(connection, StopDaemonParams(all=end_sessions))
