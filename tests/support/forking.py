"""Starts `python -m pinfold` as a fork of a process that has imported it, since importing is most of a short run.

Only with PINFOLD_TEST_FORKS, which `make test` sets. Any other command gets a plain start, as does one with variables
that Python reads only when it starts.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
from multiprocessing import connection, forkserver
from pathlib import Path
from unittest.mock import patch

from support import users

PINFOLD = [sys.executable, "-m", "pinfold"]

_IS_WANTED = "PINFOLD_TEST_FORKS" in os.environ
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "support.preloaded"])
_LOCK = threading.Lock()  # A start polls every child, and an exit code can be read only once.


def start(command, env, cwd, first="", **streams):
    """Like `subprocess.Popen`, given all three streams. `first` is Python for the process to run before Pinfold."""
    command = list(map(os.fsdecode, command))
    is_plain = env.get("LANG") == "C.UTF-8" and not any(name.startswith(("PYTHON", "LC_", "LD_", "TZ")) for name in env)
    if _IS_WANTED and is_plain and users.unwrapped(command)[1][: len(PINFOLD)] == PINFOLD:
        return _Fork(command, first, env=env, cwd=cwd, **streams)
    if first:
        at = len(command) - command[::-1].index(sys.executable)
        command[at : at + 2] = ["-c", f"{first}\nimport runpy; runpy.run_module('pinfold', run_name='__main__')"]
    return subprocess.Popen(command, env=env, cwd=cwd, **streams)


def run(command, env, cwd="/", input=None, text=False):
    """Like `subprocess.run` with `capture_output`."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with start(command, env, cwd, text=text, **pipes) as process:
        try:
            printed = process.communicate(input, timeout=240)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, *printed)


class _Fork(subprocess.Popen):
    def __init__(self, command, first, **settings):
        self._first = first
        super().__init__(command, **settings)

    def _execute_child(self, command, _program, _hook, _closes, _passed, cwd, env, _startup, _flags, _shell, *rest):
        stdin, _, _, stdout, _, stderr = pipes = rest[:6]
        streams = [connection.Connection(os.dup(each)) for each in (stdin, stdout, stderr)]  # which can be sent along
        self._process = _CONTEXT.Process(target=_become, args=(command, self._first, env, cwd, streams), daemon=True)
        with _LOCK:
            with patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[1]), PYDANTIC_DISABLE_PLUGINS="__all__"):
                forkserver.ensure_running()
            self._process.start()
        for stream in streams:
            stream.close()
        self._close_pipe_fds(*pipes)
        self.pid = self._process.pid

    def poll(self):
        with _LOCK:
            self.returncode = self._process.exitcode
        return self.returncode

    def wait(self, timeout=None):
        if not connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()


def _become(command, first, env, cwd, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin, sys.stdout = (open(n, mode, errors="surrogateescape", closefd=False) for n, mode in enumerate("rw"))  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(env)
    needed, command = users.unwrapped(command)
    if needed:
        users.become_ordinary(needed)
    os.chdir(cwd)
    sys.argv = command[len(PINFOLD) - 1 :]
    exec(first, {"__name__": "__main__"})
    runpy.run_module("pinfold", run_name="__main__", alter_sys=True)
