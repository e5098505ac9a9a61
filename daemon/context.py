"""What all sessions of a daemon share."""

import hashlib
import os
import secrets
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from pinfold.contract import locations
from pinfold.contract.daemon import BackendInfo
from pinfold.contract.errors import PinfoldError
from pinfold.daemon.config.settings import Config
from pinfold.daemon.store.pools import Pools
from pinfold.daemon.store.store import Store
from pinfold.gateway.model.upstream import Upstream
from pinfold.providers import programs
from pinfold.sandbox.backends.base import Owner
from pinfold.sandbox.backends.registry import AUTOMATIC, BACKENDS
from pinfold.sandbox.cache import Cache
from pinfold.sandbox.direct import LENT_FOLDERS
from pinfold.sandbox.guest_bundle import stage_bundle
from pinfold.sandbox.setup.saved import SavedSetups


class DaemonContext:
    """The daemon's folders, settings, store, backends and caches. `config` is replaced on a reload."""

    def __init__(
        self, state_dir: Path, socket: Path, config: Config, store: Store, upstream: Upstream, tasks: TaskGroup
    ) -> None:
        self.state_dir = state_dir
        self.socket = socket
        self.config = config
        self.store = store
        self.upstream = upstream
        self.tasks = tasks
        self.pools = Pools(store)
        self.cache = Cache(state_dir / "cache")
        self.saved_setups = SavedSetups(self.cache)
        owner = Owner(_mark_of(state_dir), state_dir, tasks, lambda name: self.config.table_of(name))
        self.backends = {name: backend(owner) for name, backend in BACKENDS.items()}
        self._bundle: Path | None = None
        self._staging = anyio.Lock(fast_acquire=True)

    def session_dir(self, session_id: str) -> Path:
        return self.state_dir / "sessions" / session_id

    def private_paths(self) -> dict[Path, str]:
        """What no sandbox may see, each with a description."""
        paths = {
            self.state_dir: "the daemon's state",
            self.socket: "the daemon's socket",
            locations.config_path(): "the daemon's configuration",
            **dict.fromkeys(self.config.key_files(), "a model key"),
            locations.config_home() / "pinfold/credentials": "the daemon's keys",
            Path("/etc/pinfold/credentials"): "the daemon's keys",
            LENT_FOLDERS: "other sessions' folders",
        }
        for backend in self.backends.values():
            paths |= backend.private_paths()
        return {path.resolve(): description for path, description in paths.items()}

    async def describe_backends(self) -> list[BackendInfo]:
        """Those that `auto` tries, and any that the configuration asks for."""
        config, found = self.config, []
        for name, backend in self.backends.items():
            if name in (*AUTOMATIC, config.sandbox.backend) or config.table_of(name):
                try:
                    detail = await backend.check(backend.default_image(config.sandbox.image), None)
                    found.append(BackendInfo(name=name, available=True, detail=detail, version=await backend.version()))
                except PinfoldError as error:
                    found.append(BackendInfo(name=name, available=False, detail=str(error)))
        return found

    async def guest_bundle(self) -> Path:
        async with self._staging:
            if self._bundle is None:
                folder = Path(programs.__file__).parent
                self._bundle = await anyio.to_thread.run_sync(stage_bundle, self.state_dir / "kits", folder)
        return self._bundle


def _mark_of(state_dir: Path) -> str:
    """Differs for a copy of the folder, and for the same path on another machine that shares the engine."""
    path = state_dir / "id"
    if not path.exists() or not path.stat().st_size:
        path.write_text(secrets.token_hex(16))
    return hashlib.sha256(path.read_bytes() + os.fsencode(state_dir)).hexdigest()[:12]
