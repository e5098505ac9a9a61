"""Times a command or a call beside its floor."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from harness import IMAGE, Wire

import pinfold

T = TypeVar("T")
Floor = tuple[str, float]


@dataclass(frozen=True)
class Timing:
    seconds: float
    floor: str
    floor_seconds: float


class Timer:
    """One daemon, and the three ways to call it."""

    def __init__(self, socket: Path, backend: str) -> None:
        self.top, self.socket, self.timings = socket.parent, socket, dict[str, Timing]()
        self.wire, self.client = Wire(socket), pinfold.SyncClient(socket)
        self.sandbox = {"backend": backend, **({"image": IMAGE} if backend != "bubblewrap" else {})}
        self.sandbox_flags = [f"--{name}={value}" for name, value in self.sandbox.items()]
        identity = {"NAME": "Sweep", "EMAIL": "sweep@example.invalid"}
        self._env = {
            **{f"GIT_{who}_{name}": value for who in ("AUTHOR", "COMMITTER") for name, value in identity.items()},
            **{name: os.environ[name] for name in ("PATH", "DOCKER_HOST", "PINFOLD_CONFIG") if name in os.environ},
            "HOME": str(self.top),
            "PINFOLD_SOCKET": str(socket),
            "PINFOLD_STATE_DIR": str(self.top / "state"),
        }
        self.nothing = self.floor("python -c pass", f"{sys.executable} -c pass", self.top)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "`daemon.stop`" not in self.timings:
            for session in self.client.list_sessions(state="idle"):
                self.client.stop_session(session.session_id)
        self.client.close()

    def shell(self, script: str, folder: Path) -> str:
        return self._output(["bash", "-ec", script], folder)

    def floor(self, name: str, script: str, folder: Path) -> Floor:
        os.sync()
        start = time.perf_counter()
        self.shell(script, folder)
        return name, time.perf_counter() - start

    def call(self, work: str, floor: Floor, function: Callable[[], T]) -> T:
        os.sync()
        start = time.perf_counter()
        result = function()
        self.timings[work] = Timing(time.perf_counter() - start, *floor)
        print(f"{work}: {self.timings[work].seconds:.2f} s", file=sys.stderr)
        return result

    def command(self, work: str, floor: Floor, *arguments: str, folder: Path | None = None) -> str:
        argv = [sys.executable, "-m", "pinfold", *arguments]
        return self.call(f"`pinfold {work}`", floor, lambda: self._output(argv, folder or self.top))

    def run(self, work: str, floor: Floor, folder: Path, edit: str, *flags: str) -> str:
        """Gives the session of a job in which the mock runs `edit`."""
        (script := self.top / "script.json").write_text(json.dumps([[{"run": edit}]]))
        agent = ["--agent=mock", f"--script={script}", *self.sandbox_flags]
        result = json.loads(self.command(work, floor, "run", "Edit.", *agent, *flags, "--json", folder=folder))
        return str(result["sessionId"])

    def _output(self, argv: list[str], folder: Path) -> str:
        ran = subprocess.run(argv, cwd=folder, env=self._env, stdin=subprocess.DEVNULL, capture_output=True)
        if ran.returncode:
            raise RuntimeError(f"{argv} exited with {ran.returncode}: {ran.stderr[-2000:]!r} {ran.stdout[-500:]!r}")
        return ran.stdout.decode(errors="replace")
