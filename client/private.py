"""A private daemon that lives as long as a `with` block."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from socket import SHUT_WR, SocketType, socketpair
from typing import Any

import anyio
import anyio.to_thread

from pinfold.client.client import Client
from pinfold.client.launch import DaemonProcess
from pinfold.client.paths import AnyPath, host_path
from pinfold.client.sync import SyncClient, run_blocking
from pinfold.contract.errors import InvalidParams, NotFound

_EXIT_PATIENCE = 60


class PrivateDaemon:
    """A daemon process with a state folder of its own, both of which end with it."""

    def __init__(self, config: AnyPath | Mapping[str, Any] | None) -> None:
        self._config = config
        self._cleanup = ExitStack()

    async def __aenter__(self) -> Client:
        self._client = Client(await self._start())
        return self._client

    async def __aexit__(self, *exc_info: object) -> None:
        await self._client.aclose()
        await self._stop()

    def __enter__(self) -> SyncClient:
        return self._cleanup.enter_context(SyncClient(run_blocking(self._start)))

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    async def _start(self) -> Path:
        try:
            # Its removal copes with the read-only folders that agents leave.
            folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pinfold-"))).absolute()
            socket = folder / "daemon.sock"
            lifeline, stdin = map(self._cleanup.enter_context, socketpair())
            daemon = DaemonProcess(
                ["--until-stdin-closes"],
                os.environ,
                socket=socket,
                state=folder / "state",
                config=self._config_file(folder),
                stdin=stdin.fileno(),
            )
            self._cleanup.callback(_end, daemon.process, lifeline)
            if (connection := await daemon.connect()) is None:
                raise daemon.failure()
            connection.close()
        except BaseException:
            await self._stop()
            raise
        return socket

    async def _stop(self) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._cleanup.close)

    def _config_file(self, folder: Path) -> Path:
        if self._config is None or isinstance(self._config, Mapping):
            try:
                text = json.dumps(dict(self._config or {}), default=os.fspath)
            except (TypeError, ValueError) as error:
                raise InvalidParams(f"'config' must hold only what TOML can, and paths: {error}") from None
            (path := folder / "config.json").write_text(text)
            return path
        path = host_path("config", self._config)
        if not path.is_file():
            raise NotFound(f"there is no configuration file at {path}; name a TOML file that exists")
        return path


def _end(process: subprocess.Popen[bytes], lifeline: SocketType) -> None:
    lifeline.shutdown(SHUT_WR)  # unlike closing a pipe, this ends its stdin even if we have forked
    try:
        process.wait(_EXIT_PATIENCE)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def embedded(*, config: AnyPath | Mapping[str, Any] | None = None) -> PrivateDaemon:
    """A private daemon: `async with` gives a `Client`, and `with` a `SyncClient`.

    `config` is a configuration file, or its content as a dict. The user's own file is not read, but the keys in this
    process's environment are. Leaving the block stops every session and removes its files.
    """
    return PrivateDaemon(config)
