"""Runs git on the host so that it runs no hook or monitor, and fetches nothing. Calls block."""

import contextlib
import copy
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import IO, Self, TypeVar

import anyio

from pinfold.contract.errors import PinfoldError, TooLarge, Unsupported

TIME_LIMIT_S = 120.0

T = TypeVar("T")

_BACKGROUND_THREADS = 2
_this_thread = threading.local()

_SETTINGS = ("core.fsmonitor=", "core.hooksPath=/dev/null", "core.splitIndex=false", "core.untrackedCache=false")
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    # A partial clone would fetch what it lacks: that runs a transport, and writes to the repository.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
}


class GitFailed(PinfoldError):
    """Git exited with an error; the message is its own."""


class Git:
    """The options, folder and variables with which git runs for one repository."""

    def __init__(self, options: Sequence[str], cwd: Path, environment: Mapping[str, str]) -> None:
        self._argv = ["git", *(part for setting in _SETTINGS for part in ("-c", setting)), *options]
        self._cwd = cwd
        self._environment = {"PATH": os.environ.get("PATH", os.defpath), **_ENVIRONMENT, **environment}

    @classmethod
    def of_user(cls, top: Path) -> "Git":
        """Naming the repository spares git's search, and with it the refusal of another owner's."""
        home = {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in os.environ}
        return cls([f"--git-dir={top / '.git'}", f"--work-tree={top}"], top, home)

    @classmethod
    def scratch(cls, folder: Path, object_format: str) -> "Git":
        """Make a bare repository that reads no configuration or attributes but its own."""
        for name in ("objects/info", "objects/pack", "refs"):
            (folder / name).mkdir(parents=True)
        (folder / "HEAD").write_text("ref: refs/heads/unborn\n")
        (folder / "config").write_text(format_config(object_format) + "[core]\nbare = true\n")
        alone = {"HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
        return cls([f"--git-dir={folder}"], folder, alone)

    def using(self, settings: Mapping[str, str] | None = None, /, **variables: str) -> Self:
        """With more configuration, and more environment."""
        git = copy.copy(self)
        git._environment = environment = {**self._environment, **variables}
        for key, value in (settings or {}).items():  # `-c` would split a filter's name at an equals sign
            count = int(environment.get("GIT_CONFIG_COUNT", 0))
            environment |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
            environment["GIT_CONFIG_COUNT"] = str(count + 1)
        return git

    def working_in(self, folder: Path) -> Self:
        git = copy.copy(self)
        git._argv, git._cwd = [*self._argv, f"--work-tree={folder}"], folder
        return git

    def run(self, *arguments: str, stdin: int | IO[bytes] = subprocess.DEVNULL, stdout: IO[bytes]) -> None:
        """Unlike `output`, it can be cancelled while git is at work."""
        with self.running(*arguments, stdin=stdin, stdout=stdout):
            pass

    def records(self, *arguments: str, stdin: bytes = b"") -> Iterator[bytes]:
        """Those that end in a NUL, as they come."""
        with tempfile.TemporaryFile() as source:
            source.write(stdin)
            source.seek(0)
            with self.running(*arguments, stdin=source, stdout=subprocess.PIPE) as process:
                assert process.stdout
                rest = b""
                while chunk := process.stdout.read(2**16):
                    *whole, rest = (rest + chunk).split(b"\0")
                    yield from whole

    def output(self, *arguments: str, stdin: bytes = b"") -> bytes:
        with tempfile.TemporaryFile() as source:
            source.write(stdin)
            source.seek(0)
            with self.running(*arguments, stdin=source, stdout=subprocess.PIPE) as process:
                assert process.stdout
                return process.stdout.read()

    def optional(self, *arguments: str) -> bytes | None:
        """One line, or None where git answers no."""
        try:
            return self.output(*arguments).removesuffix(b"\n")
        except GitFailed:
            return None

    @contextlib.contextmanager
    def running(
        self, *arguments: str, stdin: int | IO[bytes] = subprocess.DEVNULL, stdout: int | IO[bytes] = subprocess.DEVNULL
    ) -> Iterator[subprocess.Popen[bytes]]:
        """Git is killed at the time limit, and when the block fails or is cancelled."""
        _check_cancelled()
        with tempfile.TemporaryFile() as stderr:
            try:
                process = subprocess.Popen(
                    [*self._argv, *arguments],
                    cwd=self._cwd,
                    env=self._environment,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                )
            except FileNotFoundError as error:
                if error.filename != "git":
                    raise
                raise Unsupported("git is not on the daemon's PATH; install it") from None
            deadline = time.monotonic() + TIME_LIMIT_S
            timer = threading.Timer(TIME_LIMIT_S, process.kill)
            timer.start()
            try:
                with contextlib.suppress(BrokenPipeError):  # its exit code says why
                    yield process
                    if process.stdin:
                        process.stdin.close()
                _wait(process)
            finally:
                timer.cancel()
                process.kill()
                with contextlib.suppress(BrokenPipeError):
                    process.__exit__(None, None, None)
                process.wait()
            if process.returncode and time.monotonic() >= deadline:
                raise TooLarge(f"git {arguments[0]} took more than {TIME_LIMIT_S:.0f} s; ignore large generated files")
            if process.returncode:
                stderr.seek(0)
                raise GitFailed(f"git {arguments[0]} failed: {stderr.read(1000).decode(errors='replace').strip()}")


class Background:
    """Threads that wait for git. `close` ends their work."""

    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._pool = ThreadPoolExecutor(
            _BACKGROUND_THREADS, initializer=lambda: setattr(_this_thread, "stopped", self._stopped)
        )

    def start(self, work: Callable[[T], None], argument: T) -> Future[None]:
        return self._pool.submit(work, argument)

    def wait(self, work: Future[None]) -> None:
        while not wait([work], 0.05).done:
            _check_cancelled()
        work.result()

    def close(self) -> None:
        self._stopped.set()
        self._pool.shutdown(cancel_futures=True)


def format_config(object_format: str) -> str:
    if object_format == "sha1":
        return "[core]\nrepositoryformatversion = 0\n"
    return f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {object_format}\n"


def _check_cancelled() -> None:
    if (stopped := getattr(_this_thread, "stopped", None)) and stopped.is_set():
        raise CancelledError
    with contextlib.suppress(anyio.NoEventLoopError):  # not on one of anyio's threads
        anyio.from_thread.check_cancelled()


def _wait(process: subprocess.Popen[bytes]) -> None:
    while True:
        try:
            process.wait(0.05)
            return
        except subprocess.TimeoutExpired:
            _check_cancelled()
