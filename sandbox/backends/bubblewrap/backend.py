"""Sandboxes made of namespaces, with the host's /usr and no engine or image."""

import json
import os
import platform
import re
import shutil
import subprocess
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import anyio
import psutil
from anyio.abc import ByteStream

from pinfold.common import unix
from pinfold.common.stream import SocketStream
from pinfold.contract import layout
from pinfold.contract.errors import SandboxUnavailable, Unsupported
from pinfold.contract.sessions import Limit
from pinfold.sandbox.backends.base import (
    DEFAULT_PATH,
    MOST_PIDS,
    Backend,
    Bind,
    Marks,
    Overlay,
    Owner,
    SandboxGone,
    SandboxSpec,
    guest_command,
    sandbox_user,
)
from pinfold.sandbox.backends.bubblewrap import cgroups, pidfd, system_view
from pinfold.sandbox.backends.bubblewrap.watchdog import Watchdog
from pinfold.sandbox.guest.link.frames import TOKEN_VARIABLE
from pinfold.sandbox.guest.processes.oom import COUNTERS
from pinfold.sandbox.guest_bundle import ACCOUNT_FILES
from pinfold.sandbox.layers import mounting
from pinfold.sandbox.setup.tools import stamp_of_system

_STAGE = "/stage"
_NO_NAMESPACES = (
    "this machine restricts user namespaces. On Ubuntu 24.04 and later, give bwrap an AppArmor profile with "
    "'userns,' (`make setup` does); elsewhere check the sysctls kernel.unprivileged_userns_clone and "
    "user.max_user_namespaces. In a container, allow them in its seccomp profile. Or use the docker backend"
)


class Bubblewrap(Backend):
    """This machine's bubblewrap sandboxes: their launchers, sockets and cgroups."""

    name = "bubblewrap"
    shown_folders = (Path("/usr"),)

    def __init__(self, owner: Owner) -> None:
        super().__init__(owner)
        self._folder = owner.state_dir / "run"  # for each sandbox: its socket, its pid, its stderr and its cgroups
        self._cgroups = cgroups.Cgroups()
        self._watchdog = Watchdog()
        self._watchdog_thread = anyio.CapacityLimiter(1)
        self._launchers: dict[str, subprocess.Popen[bytes]] = {}
        self._found: str | None = None
        self._checking = anyio.Lock()

    async def check(self, image: str | None, runtime: str | None) -> str:
        if image or runtime:
            raise Unsupported("bubblewrap has no image or runtime; leave them out, or use the docker backend")
        async with self._checking:
            if self._found is None:
                await self._cgroups.find()
                self._found = await self._try_a_sandbox()
        return self._found

    def overlay_marks(self, runtime: str | None) -> Marks:
        return _marks()

    async def stamp_of_tools(self, image: str | None) -> str:
        return await anyio.to_thread.run_sync(stamp_of_system)

    async def version(self) -> str:
        said = await anyio.run_process([_program("bwrap", "bubblewrap"), "--version"], env={}, check=False)
        return said.stdout.decode(errors="replace").removeprefix("bubblewrap").strip()

    async def start(self, spec: SandboxSpec) -> dict[str, Limit]:
        await self.check(None, None)
        folder = self._folder / spec.name
        if folder.exists():  # `destroy` had to keep it
            raise SandboxUnavailable(
                f"processes of an earlier sandbox {spec.name} were killed, but have not left its cgroups; "
                "try again later, and if it lasts, look for a disk or a mount that hangs"
            )
        folder.mkdir(parents=True)
        limits = replace(spec.limits, cpus=min(spec.limits.cpus, len(os.sched_getaffinity(0))))
        with_launchers = replace(limits, pids=min(limits.pids + 1 + _needs_outer(spec.binds), MOST_PIDS))
        confined = self._cgroups.confine(f"pinfold-{self._owner.mark}-{spec.name}", with_launchers, folder / "cgroups")
        binds = spec.binds + ([Bind(confined.oom_counter, COUNTERS[0])] if confined.oom_counter else [])
        binds.append(system_view.stage_settings(self._owner.state_dir / "etc", folder))
        with ExitStack() as ours:
            # The socket's path is not in the sandbox, so the agent can neither dial nor replace it.
            listener = ours.enter_context(unix.listen(folder / "socket", 8)).fileno()
            info = ours.enter_context((folder / "info").open("wb")).fileno()
            copies = system_view.open_copies(binds, ours)
            links = [option for path, program in spec.links.items() for option in ("--symlink", program, path)]
            command = confined.launcher + _command(spec.uid, spec.gid, binds, copies, *links, "--info-fd", str(info))
            self._launchers[spec.name] = subprocess.Popen(
                command + guest_command(listener, spec.name),
                env={"PATH": DEFAULT_PATH, TOKEN_VARIABLE: spec.token},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=ours.enter_context((folder / "stderr").open("wb")),
                pass_fds=(listener, info, *copies.values()),
                start_new_session=True,  # it outlives us, and our terminal's Ctrl-C is not for it
            )
        return limits.enforced_by(
            memory="cgroup" if "memory" in confined.controllers else "watchdog",
            cpus="cgroup" if "cpu" in confined.controllers else "affinity",
            pids="cgroup" if "pids" in confined.controllers else "rlimit" if _counts_by_sandbox() else "none",
        )

    def renew_limits(self, name: str) -> dict[str, str]:
        return {} if name in self._launchers else self._cgroups.renew(self._folder / name / "cgroups")

    async def shed_memory(self, name: str, agent_pid: int | None, limit: int) -> bool:
        def shed() -> bool:
            guest = _find_guest(self._folder / name)
            return guest is None or self._watchdog.shed(guest, agent_pid, limit)

        return await anyio.to_thread.run_sync(shed, limiter=self._watchdog_thread)

    async def connect(self, name: str) -> ByteStream:
        try:
            return await SocketStream.open(sock=unix.connect(self._folder / name / "socket"))
        except OSError:
            last_words = ""
            with suppress(OSError), (self._folder / name / "stderr").open("rb") as stderr:
                last_words = stderr.read(2000).decode(errors="replace").strip()
            gone = SandboxGone("the sandbox has ended" + (f": {last_words}" if last_words else ""))
            gone.oom_kills = cgroups.oom_kills(self._folder / name / "cgroups")
            raise gone from None

    async def destroy(self, name: str) -> None:
        folder = self._folder / name
        if name not in self._launchers and not folder.exists():
            return
        with anyio.move_on_after(30):
            # While it starts there is a listener but no pid yet.
            while not await _kill_guest(folder) and _is_listening(folder / "socket"):
                await anyio.sleep(0.005)
        if launcher := self._launchers.pop(name, None):
            launcher.kill()
            await anyio.to_thread.run_sync(launcher.wait)
        if await cgroups.remove(folder / "cgroups"):  # or else the folder stays, to be reaped
            shutil.rmtree(folder, ignore_errors=True)

    async def discover(self) -> list[str]:
        return [path.name for path in self._folder.glob("*")]

    async def _try_a_sandbox(self) -> str:
        script = "import ctypes, sys; print('%d.%d' % sys.version_info[:2]); sys.exit(sys.version_info < (3, 9))"
        command = [*_command(*sandbox_user(), [Bind(Path("/usr"), layout.WORKSPACE)], {}), "python3", "-ISc", script]
        trial = await anyio.run_process(command, env={"PATH": DEFAULT_PATH}, stdin=subprocess.DEVNULL, check=False)
        if trial.returncode == 0:
            return f"{command[0]}, with the host's Python {trial.stdout.decode().strip()}"
        said = trial.stderr.decode(errors="replace").strip()[-500:]
        if "Unknown option" in said:
            cure = "install bubblewrap 0.8 or later"
        elif said.startswith(("bwrap:", "setpriv:")) and "execvp" not in said:
            cure = _NO_NAMESPACES
        else:
            cure = "it needs Python 3.9 or later under /usr: sudo apt install python3"
        raise SandboxUnavailable(f"bubblewrap cannot start a sandbox ({said or 'Python is too old'}); {cure}")


def _command(uid: int, gid: int, binds: list[Bind], copies: dict[str, int], *extra: str) -> list[str]:
    bwrap = _program("bwrap", "bubblewrap")
    binds = [bind for bind in binds if bind.target not in copies.keys() & ACCOUNT_FILES]
    command: list[str] = []
    if _needs_outer(binds):
        command, binds = _outer_command(bwrap, uid, gid, binds)
    command += [bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--as-pid-1", "--new-session"]
    command += ["--cap-drop", "ALL", "--hostname", "sandbox", *system_view.inner_root(copies, binds)]
    for bind in binds:
        command += ["--bind" if bind.writable else "--ro-bind", str(bind.source), bind.target]
    command += system_view.covers(copies)
    return [*command, *extra, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", layout.WORKSPACE, "--"]


def _needs_outer(binds: list[Bind]) -> bool:
    return os.geteuid() == 0 or any(bind.overlay for bind in binds)


def _outer_command(bwrap: str, uid: int, gid: int, binds: list[Bind]) -> tuple[list[str], list[Bind]]:
    """A bwrap that only prepares for the real one, and the binds as that one finds them.

    Under a bwrap that root starts, any uid is root on the host. So the outer one brings the sources to where an
    ordinary user can reach them, and that user starts the inner one. It is also where overlays are mounted, since
    bwrap has no option for that before 0.11, and none for another owner's files.
    """
    setpriv = _program("setpriv", "util-linux")
    command = [bwrap, *system_view.outer_root(bwrap, setpriv), "--dir", _STAGE]
    staged: dict[Path, Path] = {}
    overlays: dict[Overlay, tuple[str, str, str]] = {}

    def stage(source: Path, option: str = "--bind") -> Path:
        if source not in staged:
            staged[source] = Path(_STAGE, str(len(staged)))
            command.extend((option, str(source), str(staged[source])))
        return staged[source]

    def merge(upper: Path, overlay: Overlay) -> Path:
        if overlay not in overlays:
            both = Path(os.path.commonpath((upper, overlay.work)))  # they must be on one mount
            upper, work = (stage(both) / path.relative_to(both) for path in (upper, overlay.work))
            borrowed = overlay.borrowed and stage(overlay.borrowed, "--ro-bind")
            options = Overlay(work, tuple(map(stage, overlay.lower)), borrowed).options(upper, _marks())
            overlays[overlay] = (f"{_STAGE}/overlay-{len(overlays)}", str(borrowed or ""), options)
        return Path(overlays[overlay][0])

    binds = [
        Bind(merge(bind.source, bind.overlay) if bind.overlay else stage(bind.source), bind.target, bind.writable)
        for bind in binds
    ]
    if overlays:
        program = stage(Path(mounting.__file__).resolve(), "--ro-bind")
        command += [] if os.geteuid() == 0 else ["--unshare-user", "--cap-add", "ALL"]
        command += ["python3", "-ISB", str(program), str(uid), str(gid), *chain(*overlays.values()), "--"]
    if os.geteuid() == 0:
        command += [setpriv, f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]
    return command, binds


def _marks() -> Marks:
    return "trusted" if os.geteuid() == 0 else "user"


def _program(name: str, package: str) -> str:
    if found := shutil.which(name) or shutil.which(name, path=DEFAULT_PATH):
        return found
    raise SandboxUnavailable(f"{name} is not installed; install it with: sudo apt install {package}")


def _is_listening(path: Path) -> bool:
    try:
        unix.connect(path).close()
    except BlockingIOError:
        return True
    except OSError:
        return False
    return True


def _counts_by_sandbox() -> bool:
    """Before Linux 5.14, RLIMIT_NPROC counted all processes of the user, outside the sandbox too."""
    return [int(part) for part in re.findall(r"\d+", platform.release())[:2]] >= [5, 14]


def _find_guest(folder: Path) -> psutil.Process | None:
    with suppress(OSError, ValueError, KeyError, psutil.Error):
        guest = psutil.Process(json.loads((folder / "info").read_bytes())["child-pid"])
        if guest.cmdline()[-1:] == [folder.name]:  # or the pid has been reused
            return guest
    return None


async def _kill_guest(folder: Path) -> bool:
    """Killing the launcher would leave the sandbox running; the end of its PID 1 ends every process in it."""
    if (guest := _find_guest(folder)) is None:
        return False
    try:
        handle = pidfd.open_process(guest.pid)
    except OSError:
        return False
    try:
        if not guest.is_running():  # the handle may be another process's
            return False
        pidfd.kill(handle)
        await anyio.wait_readable(handle)
    except (psutil.Error, ProcessLookupError):
        return False
    finally:
        os.close(handle)
    return True
