"""The ways in which people run a daemon. Each function sets one up as the manual says, and names what it needs."""

import os
import secrets
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from signal import SIGKILL, SIGTERM

import pytest

from support.daemon import Daemon
from support.grammar import check_grammar
from support.rpc import Rpc

KEY = "sk-made-up-key-0123456789abcdef"
BY_CGROUP = {"memoryMb": "cgroup", "cpus": "cgroup", "pids": "cgroup", "diskMb": "watchdog"}


@dataclass
class Site:
    shell: object  # has `run` and `sh`, as the daemon's user
    rpc: Rpc
    interruptions: list[Callable[[], object]]  # each replaces the daemon
    socket: str = ""
    means: dict = field(default_factory=BY_CGROUP.copy)
    means_after_restart: dict = field(default_factory=dict)
    memory_mb: int = 80
    half_mb: int = 42  # one process of this size fits in `memory_mb` beside an agent, and two do not

    def folder(self):
        """One for a session to start from."""
        return self.shell.sh("mkdir -p folder; touch folder/file; realpath folder").strip()


def at(*names):
    """Runs a test at each of these sites."""
    return pytest.mark.parametrize("site", names, indirect=True)


def ending(session):
    """Why it ended. Its events must be whole, and its patch must have the line `kept`."""
    events = session.events()
    check_grammar(events)
    assert "+kept\n" in session.call("workspace.diff")["content"]
    return events[-1]["reason"]


def new_user(root, machine, name):
    name = f"{name}-{secrets.token_hex(2)}"
    root.sh(f"useradd --create-home --shell /bin/bash {name}")
    return machine.log_in(name)


def podman_user(machine):
    user = machine.log_in("pods")
    user.sh("systemctl --user enable --now podman.socket")
    user.profile = "export DOCKER_HOST=unix://$XDG_RUNTIME_DIR/podman/podman.sock"
    return user


def rootless_podman(machine):
    return _by_hand(machine, podman_user(machine), "docker")


def from_a_login(site_of):
    """The same daemon, as each start takes long."""
    site = site_of("rootless_podman")
    return replace(site, rpc=Rpc(site.rpc.path, "bubblewrap"))


def from_roots_login(machine):
    user = machine.log_in("root")
    user.profile = "export PINFOLD_STATE_DIR=~/own PINFOLD_SOCKET=~/own/socket"
    return _by_hand(machine, user, "bubblewrap")


def user_service(root, machine):
    user = new_user(root, machine, "own")
    steps = user.sh("pinfold service install").splitlines()
    assert steps.pop() == "loginctl enable-linger"  # with no polkit it takes root
    root.sh(f"loginctl enable-linger {user.user}")
    user.sh("\n".join(steps))
    rpc = user.rpc(socket := user.sh("echo $XDG_RUNTIME_DIR/pinfold/daemon.sock").strip(), "bubblewrap")

    def crash():
        user.sh(f"kill -KILL {(pid := _pid(rpc))}")
        machine.wait_until(lambda: _pid(rpc) not in (None, pid))

    restart = partial(user.sh, "systemctl --user daemon-reload; systemctl --user restart pinfold")
    return Site(user, rpc, [restart, crash], socket)


def system_service(root, machine):
    user = new_user(root, machine, "ci")
    keys = f"/etc/pinfold/credentials/{user.user}"
    root.sh(f"umask 077; mkdir -p {keys}; echo {KEY} >{keys}/anthropic-api-key")
    root.sh("cd /\n" + root.sh(f"pinfold service install --system --user {user.user}"))
    return _under_the_template(root, user)


def system_service_alone(root, machine, site_of):
    """Its user does not linger, so sandboxes go in the unit's cgroup."""
    site_of("system_service")  # installs the template
    user = new_user(root, machine, "alone")
    root.sh(f"systemctl start pinfold@{user.user}")
    return replace(_under_the_template(root, user), means_after_restart={"memoryMb": "watchdog"})


def rootful_podman(tmp_path_factory, cleanup):
    env = {"DOCKER_HOST": os.environ["PINFOLD_TEST_PODMAN"]}
    return _on_this_machine(tmp_path_factory, cleanup, env, image="pinfold-sandbox:latest")


def gvisor(tmp_path_factory, cleanup):
    site = _on_this_machine(tmp_path_factory, cleanup, {}, runtime="runsc")
    # Two halves pass the mark at which the guest kills, but not the cgroup's limit, so that no race decides a test.
    return replace(site, means=BY_CGROUP | {"pids": "rlimit"}, memory_mb=512, half_mb=195)


class HostShell:
    def __init__(self, daemon):
        self._env = daemon.env

    def run(self, script, stdin=""):
        command = ["bash", "-ec", script]
        return subprocess.run(
            command, input=stdin, env=self._env, cwd=self._env["HOME"], capture_output=True, text=True
        )

    def sh(self, script, stdin=""):
        ran = self.run(script, stdin)
        assert ran.returncode == 0, f"{script}\n{ran.stdout}{ran.stderr}"
        return ran.stdout


def _on_this_machine(tmp_path_factory, cleanup, env, **sandbox):
    daemon = Daemon(tmp_path_factory.mktemp("site"), {"sandbox": {"backend": "docker", **sandbox}}, env).start()
    cleanup.callback(daemon.close)

    def start_again(how):
        daemon.kill(how)
        daemon.start()

    return Site(HostShell(daemon), daemon.rpc("docker"), [partial(start_again, how) for how in (SIGTERM, SIGKILL)])


def _by_hand(machine, user, backend):
    socket = user.sh("echo ${PINFOLD_SOCKET:-$XDG_RUNTIME_DIR/pinfold/daemon.sock}").strip()
    rpc = user.rpc(socket, backend)

    def start(stop=""):
        if stop:
            user.sh(f"kill -{stop} {(pid := _pid(rpc))}; tail --pid {pid} -s 0.2 -f /dev/null")
        user.sh("setsid pinfold daemon </dev/null >>daemon.log 2>&1 &")
        machine.wait_until(lambda: _pid(rpc))

    start()
    return Site(user, rpc, [partial(start, "TERM")], socket)


def _under_the_template(root, user):
    rpc = user.rpc(socket := f"/run/pinfold/{user.user}.sock", "bubblewrap")
    return Site(user, rpc, [partial(root.sh, f"systemctl restart pinfold@{user.user}")], socket)


def _pid(rpc):
    try:
        return rpc.call("daemon.info", backends=False)["pid"]
    except OSError:
        return None
