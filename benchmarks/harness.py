"""Times contenders in turn, so that each meets the same load, and holds their ratios to targets."""

import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

IMAGE = os.environ.get("PINFOLD_TEST_IMAGE", "pinfold-sandbox:latest")
PROGRAMS = Path(__file__).with_name("programs")  # run by themselves, so they import nothing from here


@dataclass(frozen=True)
class Samples:
    seconds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def __str__(self) -> str:
        low, _, high = statistics.quantiles(self.seconds, n=4, method="inclusive")
        return f"{_ms(self.median)} ms ({_ms(low)}-{_ms(high)})"


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    beside: str
    target: str
    share: float | None  # of what the target allows; None for a plain figure, which has no target

    @property
    def holds(self) -> bool:
        return self.share is None or self.share <= 1


def figure(work: str, ours: Samples, name: str, peer: Samples) -> Row:
    return Row(work, str(ours), f"{name}: {peer}", f"{ours.median / peer.median:.2f}x, no target", None)


def at_most(work: str, ours: Samples, times: float, name: str, floor: Samples) -> Row:
    ratio = ours.median / floor.median
    return Row(work, str(ours), f"{name}: {floor}", f"{ratio:.2f}x, at most {times:g}x", ratio / times)


def faster(work: str, ours: Samples, times: float, name: str, peer: Samples) -> Row:
    ratio = peer.median / ours.median
    return Row(work, str(ours), f"{name}: {peer}", f"{ratio:.1f}x faster, at least {times:g}x", times / ratio)


def under(work: str, value: float, limit: float, unit: str, beside: str = "") -> Row:
    return Row(work, f"{value:.3g} {unit}", beside, f"under {limit:g} {unit}", value / limit)


def expect(found: object, wanted: object) -> None:
    """A figure counts only if the work was done."""
    if found != wanted:
        raise RuntimeError(f"expected {wanted!r:.200}, and got {found!r:.200}")


def interleave(rounds: int, *contenders: Callable[[], object], each: int = 1) -> list[Samples]:
    """After one round to warm up. A contender that returns a function has it called off the clock."""
    results = [Samples([]) for _ in contenders]
    for round_number in range(rounds + 1):
        for contender, samples in zip(contenders, results, strict=True):
            for _ in range(each):
                start = time.perf_counter()
                clean_up = contender()
                if round_number:
                    samples.seconds.append(time.perf_counter() - start)
                if callable(clean_up):
                    clean_up()
    return results


def command(*argv: str, env: dict[str, str] | None = None) -> Callable[[], object]:
    return lambda: subprocess.run(argv, env=env, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)


class Wire:
    """The plainest client, so that the figures are the daemon's."""

    def __init__(self, path: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(path))
        self.lines = self._socket.makefile("rb", buffering=1 << 18)
        self._ids = itertools.count()

    def call(self, method: str, **params: object) -> Any:
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        self._socket.sendall(json.dumps(request).encode() + b"\n")
        reply = json.loads(self.lines.readline())
        if "error" in reply:
            raise RuntimeError(reply["error"]["message"])
        return reply["result"]

    def create(self, kind: str = "none", backend: str = "bubblewrap", **params: object) -> str:
        sandbox = {"backend": backend, **({"image": IMAGE} if backend == "docker" else {})}
        return self.call("sessions.create", kind=kind, sandbox=sandbox, **params)["sessionId"]

    def run_true(self, session_id: str) -> None:
        expect(self.call("processes.run", sessionId=session_id, command=["true"])["exitCode"], 0)


def daemon_process(socket: Path) -> psutil.Process:
    return psutil.Process(Wire(socket).call("daemon.info")["pid"])


def peak_mb(process: psutil.Process) -> float:
    """The most that it has had in memory, which psutil does not tell."""
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def daemon(**more_env: str) -> Iterator[Path]:
    """Yields the socket of a fresh daemon."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "daemon.sock")
        env = {**os.environ, **more_env, "PINFOLD_STATE_DIR": f"{folder}/state", "PINFOLD_SOCKET": str(path)}
        argv = [sys.executable, "-m", "pinfold", "daemon", "--until-stdin-closes"]
        with subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            while not path.exists() and process.poll() is None:
                time.sleep(0.01)
            yield path


@contextmanager
def on_cluster() -> Iterator[None]:
    """Configures the daemons of the block for the cluster of scripts/with-cluster. Many pods fit its one node."""
    kubeconfig = f"{os.environ['PINFOLD_TEST_CLUSTER']}/kubeconfig"
    settings = {"kubeconfig": kubeconfig, "image": IMAGE, "cpu_request": 0.01, "memory_request_mb": 32}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as config:
        json.dump({"kubernetes": settings}, config)
        config.flush()
        os.environ["PINFOLD_CONFIG"] = config.name
        yield


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2}f}"
