"""The units, and the daemon's side of them. systemd's own tools stand in for a running systemd."""

import os
import pwd
import re
import shlex
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from pinfold.contract import locations
from pinfold.daemon.ops import systemd
from pinfold.systemd.units import write_units
from support.rpc import PATIENCE, Rpc, eventually
from support.users import ORDINARY_ID

USER = "root"


def verify(unit, runtime_dir, *flags):
    environ = {"PATH": os.environ["PATH"], "HOME": str(runtime_dir), "XDG_RUNTIME_DIR": str(runtime_dir)}
    command = ["systemd-analyze", *flags, "verify", "--man=no", f"{unit}.service", f"{unit}.socket"]
    done = subprocess.run(command, env=environ, capture_output=True, text=True)
    return done.returncode, [line for line in (done.stdout + done.stderr).splitlines() if "pinfold" in line]


@pytest.mark.parametrize("system", [False, True])
def test_systemd_accepts_the_units_of_an_oddly_placed_installation(command, tmp_path, system):
    (venv := tmp_path / "my 100%h $HOME ${x} é").symlink_to(sys.prefix)
    units, name = tmp_path / "my units", f"pinfold@{USER}" if system else "pinfold"
    flags = ["--system", "--user", USER] if system else []
    steps = command("service", "install", "--dir", units, *flags, python=venv / "bin/python").stdout.splitlines()
    assert ["enable", "--now", f"{name}.socket", f"{name}.service"] in [shlex.split(step)[2:] for step in steps]
    scope = "--system" if system else "--user"
    assert verify(units / name, tmp_path, scope) == (0, [])
    venv.unlink()
    assert f"{venv}/bin/python is not executable" in verify(units / name, tmp_path, scope)[1][0]


def test_a_users_units_go_where_systemd_looks(command, tmp_path):
    command("service", "install")
    assert sorted(os.listdir(tmp_path / "home/.config/systemd/user")) == ["pinfold.service", "pinfold.socket"]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--system"], "go together"),
        (["--user", USER], "go together"),
        (["--system", "--user", "a b\n"], "unit's name"),
        (["--system", "--user", "no-such-user"], "no user"),
    ],
)
def test_wrong_flags_write_nothing(command, tmp_path, flags, phrase):
    assert phrase in command("service", "install", "--dir", tmp_path / "units", *flags, exit=2).stderr
    assert not (tmp_path / "units").exists()


def test_a_path_that_systemd_cannot_run_is_refused(command, tmp_path):
    (venv := tmp_path / "it's").symlink_to(sys.prefix)
    assert "elsewhere" in command("service", "install", python=venv / "bin/python", exit=2).stderr


@pytest.mark.parametrize("system", [False, True])
@pytest.mark.parametrize(("own", "written"), [("/unit/.control", "-memory -cpu -pids\n"), ("/unit/other", None)])
def test_after_a_stop_only_the_units_own_cgroup_is_released(tmp_path, system, own, written):
    service, _ = write_units(tmp_path, system=system)
    [script] = re.findall(r"^ExecStopPost=-/bin/sh -c '(.*)'$", service.read_text(), re.MULTILINE)
    (tmp_path / own[1:]).mkdir(parents=True)
    (tmp_path / "cgroup").write_text(f"0::{own}\n")
    assert "/sys/fs/cgroup" in script
    script = script.replace("$$", "$").replace("/sys/fs/cgroup", str(tmp_path)).replace("/proc/self", str(tmp_path))
    subprocess.run(["/bin/sh", "-c", script], cwd=tmp_path)
    control = tmp_path / "unit/cgroup.subtree_control"
    assert (control.read_text() if control.exists() else None) == written


def test_clients_find_the_units_sockets_unless_they_have_another_state_folder(tmp_path, monkeypatch):
    run, home = tmp_path / "run", tmp_path / "home"
    monkeypatch.setattr(locations, "_RUN", run)
    monkeypatch.setattr(pwd, "getpwuid", lambda _: SimpleNamespace(pw_name="ci-runner", pw_uid=7, pw_dir=str(home)))
    monkeypatch.setattr(os, "environ", {"HOME": str(home)})
    assert locations.socket_path() == home / ".local/state/pinfold/daemon.sock"
    for system in (False, True):
        [address] = re.findall("ListenStream=(.*)", write_units(tmp_path, system=system)[1].read_text())
        path = tmp_path / address.replace("%t", "/run/user/7").replace("%i", "ci-runner")[1:]
        path.parent.mkdir(parents=True)
        path.touch()
        assert locations.socket_path() == path
    os.environ["XDG_RUNTIME_DIR"] = str(run / "user/7")
    assert locations.socket_path() == path
    for name in ("HOME", "XDG_STATE_HOME", "PINFOLD_STATE_DIR"):
        monkeypatch.setattr(os, "environ", {"HOME": str(home), name: str(tmp_path / "other")})
        assert locations.socket_path().is_relative_to(tmp_path / "other")


@pytest.fixture
def manager(tmp_path):
    """Gives the variables that name it, and a function that waits for a notice."""
    address = str(tmp_path / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(address)
        listener.settimeout(PATIENCE)

        def hear(notice):
            eventually(lambda: notice in listener.recv(4096).decode().split("\n"))

        yield {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "300000"}, hear


async def test_the_manager_may_have_an_abstract_address(monkeypatch):
    name = f"pinfold-test-{os.urandom(8).hex()}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as listener:
        listener.bind(f"\0{name}")
        await systemd.Notifier().stopping()
        assert listener.recv(4096) == b"STOPPING=1"


def test_no_child_hears_of_a_socket(monkeypatch):
    for name in ("PID", "FDS", "FDNAMES", "PIDFDID"):
        monkeypatch.setenv(f"LISTEN_{name}", "1")
    monkeypatch.setenv("LISTEN_PID", str(os.getpid() + 1))
    assert systemd.take_listener() is None and not [name for name in os.environ if name.startswith("LISTEN_")]


def activated(make_daemon, path, variables=None, flags=(), **settings):
    daemon = make_daemon(env=variables, **settings)
    daemon.socket, plain = path, daemon.command
    passed = [f"--setenv={name}={value}" for name, value in daemon.env.items()]
    daemon.command = ["systemd-socket-activate", f"--listen={path}", *flags, *passed, *plain]
    return daemon


def test_an_activated_daemon_reports_and_leaks_nothing_and_spares_its_socket(make_daemon, manager, tmp_path, command):
    variables, hear = manager
    daemon = activated(make_daemon, tmp_path / "s", variables).start()
    hear("READY=1")
    for _ in range(3):
        hear("WATCHDOG=1")
    session = daemon.rpc().mock()
    hear("STATUS=live sessions: 1")
    session.turn()
    listener = os.readlink(f"/proc/{daemon.process.pid}/fd/3")
    children = psutil.Process(daemon.process.pid).children()
    assert children and listener.startswith("socket:")
    for child in children:
        assert not [name for name in child.environ() if name.startswith(("LISTEN_", "NOTIFY_", "WATCHDOG_"))]
    assert not re.search("LISTEN_|NOTIFY_|WATCHDOG_", session.sh("env"))
    assert not (daemon.state / "daemon.sock").exists()

    daemon.process.terminate()
    hear("STOPPING=1")
    assert daemon.process.wait(PATIENCE) == 0 and daemon.socket.exists()
    with pytest.raises(ConnectionRefusedError):  # so no sandbox holds it
        daemon.rpc().connect()
    daemon.start()
    assert session.turn()["finishReason"] == "completed"
    client = {**daemon.env, "PINFOLD_SOCKET": str(daemon.socket)}
    assert "ended: 1" in command("daemon", "stop", "--all", env=client).stderr
    assert daemon.process.poll() == 0 and "a fault in Pinfold" not in daemon.log
    daemon.process = None  # no session is left, so no third daemon need tidy up


def test_a_daemon_that_a_service_starts_does_not_speak_for_it(make_daemon, command, tmp_path):
    environ = make_daemon({"sandbox": {"backend": "bubblewrap"}}).env
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as listener:
        listener.bind(str(tmp_path / "notify"))
        command("run", "go", "--agent", "mock", env={**environ, "NOTIFY_SOCKET": str(tmp_path / "notify")})
        command("daemon", "stop", env=environ)
        with pytest.raises(BlockingIOError):
            listener.recv(4096)


def test_two_sockets_are_refused_with_the_cure(make_daemon, tmp_path):
    daemon = activated(make_daemon, tmp_path / "s", flags=[f"--listen={tmp_path}/t"])
    with subprocess.Popen(daemon.command, stderr=subprocess.PIPE, text=True) as process:
        while "as 4" not in process.stderr.readline():
            assert process.poll() is None
        with daemon.rpc().connect():
            assert "one ListenStream=" in process.stderr.read()
    assert process.returncode == 2


def test_another_user_is_refused_even_on_an_open_socket(make_daemon, tmp_path):
    daemon = activated(make_daemon, tmp_path / "s")
    if os.geteuid() == 0:
        daemon.start().socket.chmod(0o666)
        check_refusal(Rpc(daemon.socket, uid=ORDINARY_ID))
        return
    # Only root can be a second user, so here the daemon is made to take itself for one.
    become_another = "import os; os.geteuid = lambda: 60902; from pinfold.daemon.main import serve; serve()"
    command = [*daemon.command[: daemon.command.index(sys.executable) + 1], "-c", become_another]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Listening" in process.stderr.readline()
            check_refusal(daemon.rpc())
        finally:
            process.terminate()


def check_refusal(rpc):
    with rpc.connect() as wire:
        assert "serves only the user" in wire.receive()["error"]["message"]
        assert wire.receive() is None


def test_a_credential_is_the_daemons_key_and_a_blank_or_missing_one_is_none(make_daemon, model, tmp_path):
    api = model.model_api("claude-code")
    (folder := tmp_path / "credentials").mkdir()
    (folder / "anthropic-api-key").write_text(f"\ufeff{api['api_key']}\r\n")
    (folder / "openai-api-key").write_text("\n")
    config = {"model_apis": {"anthropic": {"base_url": api["base_url"]}}}
    daemon = make_daemon(config, env={"CREDENTIALS_DIRECTORY": str(folder)}).start()
    keyed = [
        provider["name"]
        for provider in daemon.rpc().call("daemon.info", backends=False)["providers"]
        if provider["hasKey"]
    ]
    assert keyed == ["claude-code", "opencode", "openclaw"]  # those whose default is Anthropic's API
    model.add("Hello.")
    assert daemon.rpc().create("claude-code", prompt="go").events()[-1]["reason"] == "completed"
    daemon.kill(signal.SIGTERM)
    assert api["api_key"] not in daemon.log


def test_a_malformed_credential_is_named_and_not_quoted(make_daemon, command, tmp_path):
    (tmp_path / "openai-api-key").write_text("two words")
    said = command("daemon", env=make_daemon(env={"CREDENTIALS_DIRECTORY": str(tmp_path)}).env, exit=2).stderr
    assert f"{tmp_path}/openai-api-key" in said and "two words" not in said
