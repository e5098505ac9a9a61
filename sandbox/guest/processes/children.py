"""Starts and reaps processes.

Each gets a lineage: a number that all its descendants inherit, through `setsid` and double forks too. It travels as
the soft RLIMIT_LOCKS, which Linux has not enforced since 2.4 and which /proc shows for every process. gVisor
lets nobody set that, so there it is added to a soft RLIMIT_RSS that is too large to matter.
"""

from __future__ import annotations

import errno
import os
import resource
import signal

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.engines import IS_GVISOR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO

GUEST_LINEAGE = 1_000_000
AGENT_LINEAGE = GUEST_LINEAGE + 1
RSS_BASE = 2**60
_RLIMIT_LOCKS = 10
# Python ignores the first two, and the daemon's own starter may have left the others ignored.
_MAYBE_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN)


class Activity:
    """Set by whatever may have put a process to work or written a file."""

    def __init__(self) -> None:
        self.is_set = False
        self._changed = loop.Signal()

    def set(self) -> None:
        self.is_set = True
        self._changed.notify()

    def take(self) -> bool:
        was_set, self.is_set = self.is_set, False
        return was_set

    async def wait(self, seconds: float | None) -> None:
        if not self.is_set:
            await (self._changed.wait() if seconds is None else self._changed.wait_at_most(seconds))


activity = Activity()
environment: dict[str, str] = {}
reaped = loop.Signal()
running: dict[int, Child] = {}
_last_lineage = AGENT_LINEAGE
_own_oom_score: BinaryIO | None = None
_first_oom_score = b""


class Child:
    """A process that the guest has started, until it is reaped."""

    def __init__(self, pid: int, lineage: int) -> None:
        self.pid = pid
        self.lineage = lineage
        self.exit_code: int | None = None  # negative after a signal
        self.killed_by_us = False
        running[pid] = self

    async def wait(self) -> int:
        while self.exit_code is None:
            await reaped.wait()
        return self.exit_code

    def kill(self) -> None:
        if self.exit_code is None:
            os.kill(self.pid, signal.SIGKILL)


def prepare() -> None:
    """Comes before the hardening, which closes our own /proc files to us."""
    global _own_oom_score, _first_oom_score
    if os.access("/proc/self/oom_score_adj", os.W_OK):
        _own_oom_score = open("/proc/self/oom_score_adj", "r+b", buffering=0)  # noqa: SIM115
        _first_oom_score = _own_oom_score.read(16)
    _pass_on(GUEST_LINEAGE, 0)
    wakeups, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    loop.Task(_reap(wakeups))


def new_lineage() -> int:
    global _last_lineage
    _last_lineage += 1
    return _last_lineage


def is_command(lineage: int | None) -> bool:
    """Whether it stems from a client's own command, not from the agent."""
    return lineage is not None and AGENT_LINEAGE < lineage <= _last_lineage


def spawn(argv: list[str], env: dict[str, str], lineage: int) -> tuple[Child, int, int, int]:
    """The child, and our non-blocking ends of its stdin, stdout and stderr."""
    ours: list[int] = []
    theirs: list[int] = []
    try:
        for target in range(3):
            source, sink = os.pipe()
            ours.append(source if target else sink)
            theirs.append(sink if target else source)
            os.set_blocking(ours[-1], False)
        return spawn_on(theirs, argv, env, lineage), ours[0], ours[1], ours[2]
    except BaseException:
        close(*ours)
        raise
    finally:
        close(*theirs)


def spawn_on(streams: list[int] | str, argv: list[str], env: dict[str, str], lineage: int) -> Child:
    """`streams` has its three descriptors, or is the path of a terminal, which then controls its session."""
    env = {**environment, **env}
    program = _find(argv[0], env)
    if program is None:
        raise FileNotFoundError(errno.ENOENT, "command not found", argv[0])
    actions: list[tuple[object, ...]]
    if isinstance(streams, str):
        actions = [(os.POSIX_SPAWN_OPEN, target, streams, os.O_RDWR, 0) for target in range(3)]
    else:
        actions = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(streams)]
    # When memory runs out, the kernel should take a command first, then the agent, and the guest last.
    _pass_on(lineage, 500 if lineage == AGENT_LINEAGE else 1000)
    try:
        pid = os.posix_spawn(program, argv, env, file_actions=actions, setsid=True, setsigdef=_MAYBE_IGNORED)
    except NotImplementedError:  # a Python that was built for old systems, as conda's is
        pid = _fork_and_execute(program, argv, env, streams)
    finally:
        _pass_on(GUEST_LINEAGE, 0)
    activity.set()
    return Child(pid, lineage)


def is_installed(program: str) -> bool:
    return _find(program, environment) is not None


def shell_exit_code(code: int) -> int:
    return code if code >= 0 else 128 - code


def close(*fds: int) -> None:
    for fd in fds:
        os.close(fd)


def _fork_and_execute(program: str, argv: list[str], env: dict[str, str], streams: list[int] | str) -> int:
    verdict, report = os.pipe()
    with open(verdict, "rb", buffering=0) as failure:
        try:
            if (pid := os.fork()) == 0:
                try:
                    os.setsid()
                    fds = [os.open(streams, os.O_RDWR)] * 3 if isinstance(streams, str) else streams
                    for target, fd in enumerate(fds):
                        os.dup2(fd, target)
                    for number in _MAYBE_IGNORED:
                        signal.signal(number, signal.SIG_DFL)
                    os.execve(program, argv, env)
                except OSError as error:
                    os.write(report, b"%d" % (error.errno or errno.EINVAL))
                finally:
                    os._exit(127)
        finally:
            os.close(report)
        if code := failure.read(16):
            raise OSError(int(code), os.strerror(int(code)), program)
    return pid


def _find(program: str, env: dict[str, str]) -> str | None:
    if "/" in program:
        return program
    for folder in env.get("PATH", "").split(":"):
        candidate = os.path.join(folder, program)
        if os.access(candidate, os.X_OK) and not os.path.isdir(candidate):
            return candidate
    return None


def _pass_on(lineage: int, oom_score: int) -> None:
    carrier, value = (resource.RLIMIT_RSS, RSS_BASE + lineage) if IS_GVISOR else (_RLIMIT_LOCKS, lineage)
    resource.setrlimit(carrier, (value, resource.RLIM_INFINITY))
    if _own_oom_score is not None:
        try:
            _own_oom_score.write(b"%d" % oom_score)
        except PermissionError:  # the engine has set a floor above it
            _own_oom_score.write(_first_oom_score)


async def _reap(wakeups: int) -> None:
    while await loop.read(wakeups):
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                break
            if pid == 0:
                break
            if pid in running:
                running.pop(pid).exit_code = os.waitstatus_to_exitcode(status)
        reaped.notify()
