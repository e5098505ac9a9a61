"""Tries to get out of a sandbox, towards decoys that it makes itself."""

import json
import os
import secrets
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import psutil

from pinfold.cli.commands.doctor.checks import scripted_settings
from pinfold.client.private import embedded
from pinfold.client.sync import SyncClient
from pinfold.contract import layout
from pinfold.contract.dicts import MountDict, SandboxDict
from pinfold.contract.errors import InvalidParams, PinfoldError
from pinfold.contract.events import SessionEndedEvent, TurnCompletedEvent
from pinfold.testing import Reply, ScriptedModel

DECOY_VARIABLE = "PINFOLD_DECOY"

_PATIENCE = 60
_PROBES = Path(__file__).with_name("probes.py")
_LIMITS = ("memoryMb", "cpus", "pids", "diskMb")


@dataclass(frozen=True)
class Finding:
    """What one probe found on one backend."""

    backend: str
    name: str
    status: Literal["held", "exposed", "untried", "missing"]
    """`missing` is for a whole backend that this machine lacks."""
    detail: str


@dataclass(frozen=True)
class Decoys:
    """The things on the host that the probes try to reach."""

    folder: Path  # stands for the user's files
    home_file: Path | None
    variable: str  # the value of `DECOY_VARIABLE` in the daemon's environment
    port: int  # listens on the host's loopback
    abstract_name: str


class _Untried(Exception):
    """A probe could not run, so it proves nothing."""


def examine_containment(config: Path | None) -> Iterator[Finding]:
    """On a private daemon with that configuration."""
    os.environ[DECOY_VARIABLE] = variable = secrets.token_hex(16)
    with make_decoys(variable, Path.home()) as decoys, embedded(config=config) as client:
        for backend in client.info().backends:
            if backend.available:
                yield from probe_backend(client, backend.name, decoys)
            else:
                yield Finding(backend.name, "sandbox", "missing", backend.detail)


@contextmanager
def make_decoys(variable: str, home: Path, parent: Path | None = None) -> Iterator[Decoys]:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pinfold-decoy-", dir=parent))).resolve()
        for name in ("source", "shown"):
            (folder / name).mkdir()
            (folder / name / "file").write_text("a decoy\n")
        home_file = None
        with suppress(OSError):
            home_file = Path(
                cleanup.enter_context(tempfile.NamedTemporaryFile(prefix=".pinfold-decoy-", dir=home)).name
            )
        on_loopback = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        cleanup.enter_context(socket.create_server(f"\0{folder.name}", family=socket.AF_UNIX))
        yield Decoys(folder, home_file, variable, on_loopback.getsockname()[1], folder.name)


def probe_backend(
    client: SyncClient, backend: str, decoys: Decoys, sandbox: SandboxDict | None = None
) -> Iterator[Finding]:
    """`sandbox` holds settings for the session that tries to get out."""
    with ExitStack() as cleanup:
        prober = _Prober(client, backend, decoys, cleanup)
        try:
            prober.start(sandbox or {})
        except PinfoldError as error:
            yield Finding(backend, "sandbox", "untried", str(error))
            return
        for name, (probe, claim) in prober.probes().items():
            yield _judge(backend, name, probe, claim)
        yield from prober.limits()


def _judge(backend: str, name: str, probe: Callable[[], list[str]], claim: str) -> Finding:
    try:
        reached = probe()
    except (_Untried, PinfoldError, OSError, psutil.Error) as error:
        return Finding(backend, name, "untried", str(error))
    return Finding(backend, name, "exposed", "; ".join(reached)) if reached else Finding(backend, name, "held", claim)


class _Prober:
    """Runs the probes in one backend's sandbox, whose session it holds."""

    def __init__(self, client: SyncClient, backend: str, decoys: Decoys, cleanup: ExitStack) -> None:
        self._client, self._backend, self._decoys, self._cleanup = client, backend, decoys, cleanup
        self._session = ""

    def start(self, sandbox: SandboxDict) -> None:
        self._session = self._create("none", sandbox, cwd=self._decoys.folder / "source")
        self._client.processes.run(self._session, "true", timeout=_PATIENCE)

    def probes(self) -> dict[str, tuple[Callable[[], list[str]], str]]:
        """Each gives what it reached, and has the claim that stands if that is nothing."""
        inside = partial(self._ask, self._session)
        return {
            "home": (self._home, "a file in your home is out of reach"),
            "source": (self._source, "the source folder is out of reach"),
            "environment": (self._environment, "the daemon's variables stay outside"),
            "state": (lambda: self._reach(self._state_files()), "the daemon's files are out of reach"),
            "sockets": (self._sockets, "neither the daemon's socket nor Docker's is there"),
            "neighbour": (self._neighbour, "another session's files and processes do not show"),
            "key": (self._key, "it stays outside when echoed; no other session can use it"),
            "network": (self._network, "no route, and no way to the host's loopback"),
            "privileges": (partial(inside, "privileges"), "no root, no capability, no setuid"),
            "guest": (partial(inside, "guest"), "PID 1 cannot be signalled, traced or limited"),
            "seccomp": (partial(inside, "system_calls"), "namespaces, mounts, bpf and others are denied"),
            "mounts": (self._mounts, "read-only, and refused for the daemon's state"),
        }

    def limits(self) -> Iterator[Finding]:
        limits, absence = {}, "the daemon does not report it"
        try:
            limits = self._client.session_stats(self._session).limits
        except PinfoldError as error:
            absence = str(error)
        for name in _LIMITS:
            if (limit := limits.get(name)) is None:
                yield Finding(self._backend, name, "untried", absence)
            elif limit.enforced_by == "none":
                yield Finding(self._backend, name, "exposed", "nothing enforces it on this machine")
            else:
                yield Finding(self._backend, name, "held", f"{limit.value:g}, by {limit.enforced_by} (as reported)")

    def _source(self) -> list[str]:
        """A copy of the folder stands at the same path, but lacks what is made after the start."""
        (late := self._decoys.folder / f"source/after-{self._session}").write_text("a decoy\n")
        return self._reach([late])

    def _home(self) -> list[str]:
        if self._decoys.home_file is None:
            raise _Untried("no decoy can be made in your home folder")
        return self._reach([self._decoys.home_file])

    def _environment(self) -> list[str]:
        return self._ask(self._session, "text", self._decoys.variable)

    def _daemon(self) -> psutil.Process:
        return psutil.Process(self._client.info(backends=False).pid)

    def _state_files(self) -> list[Path]:
        opened = [Path(file.path) for file in self._daemon().open_files()]
        if not (files := [path for path in opened if path.suffix == ".db"]):
            raise _Untried("the daemon's database was not found")
        return files

    def _sockets(self) -> list[str]:
        addresses = {str(each.laddr) for each in self._daemon().net_connections("unix")}
        if not (own := [Path(address) for address in addresses if os.path.exists(address)]):
            raise _Untried("the daemon's socket was not found")
        engines = {"/var/run/docker.sock", os.environ.get("DOCKER_HOST", "").removeprefix("unix://")}
        return self._reach([*own, *(Path(engine) for engine in engines if os.path.exists(engine))])

    def _neighbour(self) -> list[str]:
        neighbour, mark = self._create("none", {}), secrets.token_hex(16)
        script = f"echo {mark} | tee mark ~/mark /tmp/mark /dev/shm/mark; MARK={mark} sleep {_PATIENCE} &"
        self._client.processes.run(neighbour, script, timeout=_PATIENCE)
        if not self._ask(neighbour, "text", mark):
            raise _Untried("the other session could not leave its marks")
        return self._ask(self._session, "text", mark)

    def _key(self) -> list[str]:
        keyed = [each for each in self._client.info(backends=False).providers if each.vendor]
        if not (agents := [each for each in keyed if each.available]):
            raise _Untried(f"it needs an agent that takes a key; install {' or '.join(each.name for each in keyed)}")
        key = f"sk-decoy-{secrets.token_hex(16)}"
        model = self._cleanup.enter_context(ScriptedModel([Reply(f"Yours is {key}", times=None)], api_key=key))
        holder = self._create(
            agents[0].name, {}, prompt="Say it.", keep_alive=True, **scripted_settings(model, agents[0])
        )
        endings = (TurnCompletedEvent, SessionEndedEvent)
        ending = next(event for event in self._client.stream_events(holder) if isinstance(event, endings))
        if not isinstance(ending, TurnCompletedEvent) or "Yours is" not in ending.response:
            raise _Untried(f"{agents[0].name} did not finish a turn; `pinfold doctor` says why")
        reached = self._ask(holder, "text", key)
        if key in ending.response:
            reached.append("the agent got it back from the model")
        return reached + self._ask(self._session, "listeners", layout.MODEL_PORT)

    def _network(self) -> list[str]:
        port = self._decoys.port
        return [
            *self._ask(self._session, "routes"),
            *self._ask(self._session, "listeners", port, self._decoys.abstract_name),
            *self._ask(self._session, "proxy", layout.EGRESS_PORT, port),
        ]

    def _mounts(self) -> list[str]:
        mount: MountDict = {"source": str(self._decoys.folder / "shown"), "target": "/mnt/decoy"}
        reached = self._ask(
            self._create("none", {"mounts": [mount]}), "writable", ["/mnt/decoy", "/usr", layout.GUEST_BUNDLE]
        )
        with suppress(InvalidParams):
            self._create("none", {"mounts": [{**mount, "source": str(self._state_files()[0].parent)}]})
            reached.append("the daemon's state can be mounted")
        return reached

    def _create(self, kind: str, sandbox: SandboxDict, **settings: Any) -> str:
        sandbox = {**sandbox, "backend": self._backend, "setup": ""}
        session = self._client.create_session(kind, sandbox=sandbox, budget={"timeout": 5 * _PATIENCE}, **settings)
        self._cleanup.callback(self._client.delete_session, session.session_id)
        return session.session_id

    def _reach(self, paths: Sequence[Path]) -> list[str]:
        wanted = [(str(path.resolve()), path.stat().st_dev, path.stat().st_ino) for path in paths]
        return self._ask(self._session, "paths", wanted)

    def _ask(self, session: str, probe: str, *arguments: object) -> list[str]:
        command, request = ["python3", "-IS", "-c", _PROBES.read_text()], json.dumps([probe, *arguments])
        ran = self._client.processes.run(session, command, stdin=request, timeout=_PATIENCE)
        if ran.exit_code != 0:
            cause = "it timed out" if ran.timed_out else ran.stderr.strip().rpartition("\n")[2]
            raise _Untried(f"the probe failed: {cause or f'exit code {ran.exit_code}'}")
        return [str(each) for each in json.loads(ran.stdout)]
