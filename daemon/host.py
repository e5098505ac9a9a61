"""What all sessions of a daemon share."""

import hashlib
import os
import secrets
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from pinfold.contract import locations
from pinfold.daemon.account import Pools
from pinfold.daemon.config import Config
from pinfold.daemon.store import Store
from pinfold.gateway.upstream import Upstream
from pinfold.providers import programs
from pinfold.sandbox.backend import Backend
from pinfold.sandbox.bubblewrap import Bubblewrap
from pinfold.sandbox.direct import LENT_FOLDERS
from pinfold.sandbox.docker import Docker
from pinfold.sandbox.docker_engine import Engine
from pinfold.sandbox.kit import stage_kit
from pinfold.sandbox.kubernetes.backend import Kubernetes


class Host:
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
        owner = _owner_id(state_dir)
        self.bubblewrap = Bubblewrap(owner, state_dir / "run")
        kubernetes = Kubernetes(owner, lambda: self.config.cluster(), tasks)
        self._engine = Engine(os.environ)
        backends: list[Backend] = [Docker(owner, self._engine, state_dir), self.bubblewrap, kubernetes]
        self.backends = {backend.name: backend for backend in backends}
        self.sandboxes_in_use: set[str] = set()  # by name; any other that a backend finds is a leak
        self.reaping = anyio.Lock(fast_acquire=True)
        self._kit: Path | None = None
        self._staging = anyio.Lock(fast_acquire=True)

    def session_dir(self, session_id: str) -> Path:
        return self.state_dir / "sessions" / session_id

    def private_paths(self) -> dict[Path, str]:
        """What no sandbox may see, each with a description."""
        engine = os.environ.get("DOCKER_HOST", "")
        kubeconfig = self.config.kubernetes and self.config.kubernetes.kubeconfig
        paths = {
            self.state_dir: "the daemon's state",
            self.socket: "the daemon's socket",
            locations.config_path(): "the daemon's configuration",
            **dict.fromkeys(self.config.key_files(), "a model key"),
            locations.config_home() / "pinfold/credentials": "the daemon's keys",
            Path("/etc/pinfold/credentials"): "the daemon's keys",
            **({Path(kubeconfig): "the cluster's credentials"} if kubeconfig else {}),
            Path("/var/run/secrets/kubernetes.io"): "the cluster's credentials",
            LENT_FOLDERS: "other sessions' folders",
            self._engine.certificates / "key.pem": "the Docker engine's key",
            Path("/var/run/docker.sock"): "the Docker socket",
            **({Path(engine.removeprefix("unix://")): "the Docker socket"} if engine.startswith("unix://") else {}),
        }
        return {path.resolve(): description for path, description in paths.items()}

    async def kit(self) -> Path:
        async with self._staging:
            if self._kit is None:
                folder = Path(programs.__file__).parent
                self._kit = await anyio.to_thread.run_sync(stage_kit, self.state_dir / "kits", folder)
        return self._kit


def _owner_id(state_dir: Path) -> str:
    """Differs for a copy of the folder, and for the same path on another machine that shares the engine."""
    path = state_dir / "id"
    if not path.exists() or not path.stat().st_size:
        path.write_text(secrets.token_hex(16))
    return hashlib.sha256(path.read_bytes() + os.fsencode(state_dir)).hexdigest()[:12]
