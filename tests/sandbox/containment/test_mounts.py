import os
from pathlib import Path

import pytest

from support.guests import guest
from support.repos import fingerprint, write_files
from support.rpc import refused
from support.users import give


def test_a_mount_is_read_only_and_outlives_its_session(every_rpc, user_daemon, user_path):
    data = give(write_files(user_path / "da ta", {"f": "shown\n", "sub/g": ""}), user_daemon.uid)
    (data / "out").symlink_to(write_files(user_path, {"beside": "hidden"}) / "beside")
    for path in (data, data / "f", data / "sub"):
        path.chmod(0o777)  # so that only the mount can be what refuses
    before = fingerprint(data)
    mounts = [f"{data}:/mnt/data:ro", f"{data}:/home/agent/.cache/data", f"{data}/f:/tmp/one/f", str(data)]
    session = every_rpc.create(sandbox={"mounts": mounts})
    assert session.sh(f"cat /mnt/data/f ~/.cache/data/f /tmp/one/f '{data}/f'; touch ~/.cache/own") == "shown\n" * 4
    for attack in ("echo x > /mnt/data/f", "touch ~/.cache/data/sub/new", "echo x > /tmp/one/f", "rm /mnt/data/sub/g"):
        assert "Read-only" in session.run(attack)["stderr"], attack
    assert "No such file" in session.run("cat /mnt/data/out")["stderr"]
    session.call("sessions.delete")
    assert fingerprint(data) == before and not (user_daemon.state / "sessions" / session.id).exists()


def test_a_mount_that_would_expose_the_daemon_is_refused(user_rpc, user_daemon, user_path):
    (user_path / "link").symlink_to(user_daemon.state)
    os.link(user_daemon.config_file, user_path / "hard")
    state = user_daemon.state
    ours = [state, state / "pinfold.db", user_daemon.socket, state.parent, user_daemon.config_file]
    for source in (*ours, user_path / "link", user_path / "hard", "/", "/proc/self", "/dev/shm"):
        with refused("invalid_params", "would expose"):
            user_rpc.create(sandbox={"mounts": [f"{source}:/mnt/x"]})


def test_a_mount_that_would_expose_the_engine_or_a_key_file_is_refused(make_daemon, tmp_path):
    write_files(tmp_path, {"engine/docker.sock": "", "keys/key": "sk-made-up-key-0123456789abcdef", "keys/other": ""})
    users = f"users: [{{user: {{tokenFile: ../keys/token}}}}, {{user: {{client-key: {tmp_path}/tls/key}}}}]"
    write_files(tmp_path, {"kube/config": users, "keys/token": "", "tls/key": ""})
    config = {
        "model_apis": {"anthropic": {"api_key_file": str(tmp_path / "keys/key")}},
        "kubernetes": {"kubeconfig": str(tmp_path / "kube/config")},
    }
    rpc = make_daemon(config, env={"DOCKER_HOST": f"unix://{tmp_path}/engine/docker.sock"}).start().rpc()
    for folder, what in (("engine", "Docker socket"), ("keys", "key"), ("kube", "cluster"), ("tls", "cluster")):
        with refused("invalid_params", "would expose", what):
            rpc.create(sandbox={"mounts": [str(tmp_path / folder)]})
    with refused("invalid_params", "would expose"):
        rpc.create(cwd=tmp_path / "keys", workspace={"mode": "direct"})
    assert rpc.create(cwd=tmp_path / "keys").sh("ls") == "other\n"


def test_a_source_that_becomes_a_link_while_its_session_is_queued_is_not_mounted(make_daemon, tmp_path):
    daemon = make_daemon({"max_sessions": 1}).start()
    (source := tmp_path / "data").mkdir()
    first = daemon.rpc().create()
    queued = daemon.rpc().mock([], prompt="go", sandbox={"mounts": [f"{source}:/mnt/data"]})
    source.rmdir()
    source.symlink_to(daemon.state)
    first.call("sessions.stop")
    assert "through a link" in queued.events()[-1]["error"]


def test_bubblewrap_is_refused_when_it_would_show_a_private_file(make_daemon):
    rpc = make_daemon(env={"DOCKER_HOST": "unix:///usr/local/pinfold-absent/docker.sock"}).start().rpc()
    with refused("sandbox_unavailable", "shows /usr"):
        rpc.create()


@pytest.mark.parametrize(
    ("mounts", "error", "phrase"),
    [
        (["relative"], "invalid_params", "absolute"),
        (["{}/absent"], "not_found", "does not exist"),
        (["{}/loop"], "invalid_params", "cannot reach"),
        (["{}/socket"], "invalid_params", "socket, FIFO or device"),
        (["{}:relative"], "invalid_params", "absolute"),
        (["{}:/workspace/x"], "invalid_params", "/workspace"),
        (["{}://mnt/../opt/pinfold/kit"], "invalid_params", "/opt/pinfold"),
        (["{}:/"], "invalid_params", "disturb"),
        (["{}:/mnt/a", "{}:/mnt/a/b"], "invalid_params", "overlap"),
    ],
)
def test_a_mount_that_cannot_work_is_refused(rpc, tmp_path, mounts, error, phrase):
    (tmp_path / "loop").symlink_to("loop")
    os.mknod(tmp_path / "socket", 0o140600)
    with refused(error, phrase):
        rpc.create(sandbox={"mounts": [mount.format(tmp_path) for mount in mounts]})


def test_a_launcher_takes_none_of_the_hosts_other_mounts(user_rpc):
    """One that went away during the start, as those of Docker's containers do, would fail it."""
    session = user_rpc.create()
    session.sh("true")
    outer = guest(session).parent()
    if os.readlink(f"/proc/{outer.pid}/ns/mnt") == os.readlink(f"/proc/{outer.parent().pid}/ns/mnt"):
        outer = guest(session)  # an ordinary user needs no outer sandbox
    points = [line.split()[4] for line in Path(f"/proc/{outer.pid}/mountinfo").read_text().splitlines()]
    assert "/usr" in points and "/sys" not in points
