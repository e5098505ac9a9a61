"""Runs the peers that `scripts/bench-peers` has installed: on loopback, with telemetry and request logs off."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import command, daemon

_FOLDER = Path(__file__).parents[1] / ".cache" / "bench-peers"
PYTHON = _FOLDER / "python"
_NODE_MODULES = _FOLDER / "node" / "node_modules"
SRT = str(_NODE_MODULES / ".bin" / "srt")
BASELINE = "42e7756"  # the commit of an earlier Pinfold; scripts/bench-peers names it too


class Http:
    """As plain as `Wire`: one kept connection, and no parsing beyond the status and the length."""

    def __init__(self, connection: socket.socket, headers: str) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        self._lines = connection.makefile("rb")
        self._headers = f"host: 127.0.0.1\r\ncontent-type: application/json\r\n{headers}"

    def ask(self, method: str, path: str, /, **fields: object) -> bytes:
        body = json.dumps(fields) if fields else ""
        request = f"{method} {path} HTTP/1.1\r\n{self._headers}content-length: {len(body)}\r\n\r\n{body}"
        self._socket.sendall(request.encode())
        status, length = self._lines.readline(), 0
        while (header := self._lines.readline()).strip():
            if header.startswith(b"content-length:"):
                length = int(header[15:])
        answer = self._lines.read(length)
        if b" 200 " not in status:
            raise RuntimeError(f"{path}: {status!r} {answer!r}")
        return answer


@contextmanager
def rivet() -> Iterator[Http]:
    program = str(_NODE_MODULES / "@sandbox-agent/cli-linux-x64/bin/sandbox-agent")
    with _server([program, "server", "--no-token", "--no-telemetry"], SANDBOX_AGENT_LOG_HTTP="0") as connection:
        yield Http(connection, "")


@contextmanager
def swe_rex() -> Iterator[Http]:
    token = secrets.token_hex(16)
    argv = [sys.executable, "-m", "swerex", "--auth-token", token]
    with _server(argv, PYTHONPATH=str(PYTHON)) as connection:
        yield Http(connection, f"x-api-key: {token}\r\n")


@contextmanager
def baseline() -> Iterator[Path | None]:
    """Yields the socket of the daemon at `BASELINE`, or None if that commit could not be installed."""
    if not (_FOLDER / "baseline" / "installed").exists():
        yield None
        return
    with daemon(PYTHONPATH=str(_FOLDER / "baseline" / "python")) as path:
        yield path


def path() -> str:
    """The system's programs, after those that sandbox-runtime needs."""
    return f"{_FOLDER / 'tools' / 'bin'}:{os.defpath}"


def sandbox_runtime(*argv: str) -> Callable[[], object]:
    return command(SRT, *argv, env={**os.environ, "PATH": path()})


@contextmanager
def _server(argv: list[str], **env: str) -> Iterator[socket.socket]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*argv, "--host", host, "--port", str(port)], env=os.environ | env, **quiet) as process:
        try:
            with _connect(process, host, port) as connection:
                yield connection
        finally:
            process.kill()


def _connect(process: subprocess.Popen[bytes], host: str, port: int) -> socket.socket:
    while process.poll() is None:
        try:
            return socket.create_connection((host, port))
        except ConnectionRefusedError:
            time.sleep(0.02)
    raise RuntimeError(f"{process.args} exited with {process.returncode}; run scripts/bench-peers")
