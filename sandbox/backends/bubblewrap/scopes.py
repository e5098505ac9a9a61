"""Puts a process tree in a scope of systemd's. A scope is a unit of its own, so no restart of the daemon touches it."""

import os
import pwd
import secrets
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from pinfold.sandbox.backends.base import MOST_PIDS, Limits

SUFFIX = ".scope"

_LINGERING = Path("/var/lib/systemd/linger")
_TRIAL_SECONDS = 30
_LOOK = 'cd "$0$(sed -n s/^0:://p /proc/self/cgroup)" && pwd && cat cgroup.controllers'
# systemd removes a scope's cgroup as soon as it is empty, and the count of its deaths for memory with it. The shell
# takes the guest's score, so that it outlives the guest, which is larger.
_KEEP_COUNTER = 'copy=$1; shift; echo 0 2>&- >/proc/self/oom_score_adj; "$@"; exec cat "$0" >"$copy"'


@dataclass(frozen=True)
class Scopes:
    """A systemd that makes scopes for us: the system's for root, and otherwise the user's own."""

    systemd_run: list[str]
    parent: Path  # the cgroup in which they appear
    controllers: list[str]

    @classmethod
    async def find(cls, hierarchy: Path) -> "Scopes | None":
        """Tries one out. `hierarchy` is where cgroup v2 is mounted."""
        program, runtime_dir = shutil.which("systemd-run"), _runtime_dir()
        if program is None or (os.geteuid() != 0 and runtime_dir is None):
            return None
        command = [program] if os.geteuid() == 0 else ["env", f"XDG_RUNTIME_DIR={runtime_dir}", program, "--user"]
        with anyio.move_on_after(_TRIAL_SECONDS):
            usage = await anyio.run_process([program, "--help"], stdin=subprocess.DEVNULL, check=False)
            # From 258 on, it would expand `${NAME}` in a mount's path, after we have checked that path.
            command += ["--expand-environment=no"] if b"--expand-environment" in usage.stdout else []
            look = [*_launcher(command, Limits(64, 1, 64)), "/bin/sh", "-c", _LOOK, str(hierarchy)]
            trial = await anyio.run_process(look, stdin=subprocess.DEVNULL, check=False)
            group, _, granted = os.fsdecode(trial.stdout).partition("\n")
            if trial.returncode == 0 and granted.split():
                return cls(command, Path(group).parent, granted.split())
        return None

    def new_group(self, name: str) -> Path:
        """Never the same twice, since systemd may not yet have forgotten an earlier sandbox of that name."""
        return self.parent / f"{name}-{secrets.token_hex(3)}{SUFFIX}"

    def launcher(self, group: Path, limits: Limits, counter: Path, copy: Path) -> list[str]:
        """Goes before a command. When that has ended, `copy` has what `counter` last held."""
        with_shell = Limits(limits.memory_mb, limits.cpus, limits.pids + 1)
        keeper = ["/bin/sh", "-c", _KEEP_COUNTER, str(counter), str(copy)]
        return _launcher([*self.systemd_run, f"--unit={group.name}"], with_shell) + keeper


def _runtime_dir() -> str | None:
    """Outside a login, only a lingering user's systemd will do: another would end at somebody's logout."""
    if found := os.environ.get("XDG_RUNTIME_DIR"):
        return found
    with suppress(KeyError, OSError):
        if (_LINGERING / pwd.getpwuid(os.geteuid()).pw_name).exists():
            return f"/run/user/{os.geteuid()}"
    return None


def _launcher(systemd_run: list[str], limits: Limits) -> list[str]:
    properties = {
        "MemoryMax": f"{limits.memory_mb}M",
        "MemorySwapMax": 0,
        "CPUQuota": f"{round(limits.cpus * 100)}%",
        "TasksMax": min(limits.pids, MOST_PIDS),
        "Delegate": "yes",  # or systemd may stop the whole scope when one command runs out of memory
        "Before": "pinfold.service",  # at a logout the daemon stops first, and leaves the last snapshot to the next
    }
    return [
        *(*systemd_run, "--scope", "--quiet", "--collect", "--slice=pinfold.slice", "--description=A Pinfold sandbox"),
        *(f"--property={name}={value}" for name, value in properties.items()),
        *("--", "env", "-u", "XDG_RUNTIME_DIR", "-u", "INVOCATION_ID"),
    ]
