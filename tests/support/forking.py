"""Starts `python -m pinfold` as a fork of a process that has imported it, since importing is most of a short run.

Any other command gets a plain start, as does one with variables that Python reads only when it starts.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import connection, forkserver
from pathlib import Path
from unittest.mock import patch

PINFOLD = [sys.executable, "-m", "pinfold"]

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "support.preloaded"])
_LOCK = threading.Lock()  # A start polls every child, and an exit code can be read only once.


def start(command, env, cwd, streams):
    """`streams` are the files for its stdin, stdout and stderr."""
    command = list(map(os.fsdecode, command))
    is_plain = env.get("LANG") == "C.UTF-8" and not any(name.startswith(("PYTHON", "LC_", "LD_", "TZ")) for name in env)
    if is_plain and command[: len(PINFOLD)] == PINFOLD:
        return _Fork(command, env, cwd, streams)
    stdin, stdout, stderr = streams
    return subprocess.Popen(command, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr)


def run(command, env, cwd="/", input=b"", text=False):
    """Like `subprocess.run` with `capture_output`."""

    def pipe():
        reading, writing = os.pipe()
        return open(reading, "rb"), open(writing, "wb", buffering=0)

    def feed():
        with suppress(BrokenPipeError), to_stdin:
            to_stdin.write(input)

    (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = pipe(), pipe(), pipe()
    with stdin, stdout, stderr:
        process = start(command, env, cwd, (stdin, stdout, stderr))
    with from_stdout, from_stderr, ThreadPoolExecutor(3) as threads:
        threads.submit(feed)
        outputs = [threads.submit(stream.read) for stream in (from_stdout, from_stderr)]
        try:
            code = process.wait(150)
        finally:
            process.kill()
    printed = (output.result().decode() if text else output.result() for output in outputs)
    return subprocess.CompletedProcess(command, code, *printed)


class _Fork:
    """As much of a `subprocess.Popen` as the tests use."""

    def __init__(self, command, env, cwd, streams):
        self.args = command
        copies = [connection.Connection(os.dup(stream.fileno())) for stream in streams]  # which can be sent along
        self._process = _CONTEXT.Process(target=_become, args=(command, env, cwd, copies), daemon=True)
        with _LOCK:
            with patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[1]), PYDANTIC_DISABLE_PLUGINS="__all__"):
                forkserver.ensure_running()
            self._process.start()
        for copy in copies:
            copy.close()
        self.pid = self._process.pid

    def poll(self):
        with _LOCK:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if not connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _become(command, env, cwd, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin, sys.stdout = (open(n, mode, errors="surrogateescape", closefd=False) for n, mode in enumerate("rw"))  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv = command[len(PINFOLD) - 1 :]
    runpy.run_module("pinfold", run_name="__main__", alter_sys=True)
