"""Sessions on a Docker engine that cannot see the daemon's files."""

import os
import shlex
import uuid

import psutil
import pytest

from pinfold.contract import layout
from pinfold.testing import Reply
from support.daemon import docker_image
from support.grammar import check_grammar
from support.manual import run_shell, runs
from support.repos import write_files
from support.rpc import eventually, of_type, refused


def containers(engine, session):
    return engine.api.containers(all=True, filters={"label": f"dev.pinfold.sandbox={session.id}"})


def changed(session):
    return [file["path"] for file in session.call("workspace.diff")["files"]]


def sent_agent(session):
    return any("sending the agent" in str(event) for event in session.stored())


def test_work_outlives_its_container_and_leaves_nothing_on_the_engine(far_daemon, tls, engine):
    daemon = far_daemon(tls.env)
    rpc = daemon.rpc("docker")
    origin = rpc.mock([{"run": "echo new >> kept"}], [{"run": "echo 2 > two"}], cwd=daemon.project)
    first, _ = origin.turn("first")["turnId"], origin.turn("second")
    (container,) = containers(engine, origin)
    (volume,) = [mount["Name"] for mount in container["Mounts"] if mount["Type"] == "volume"]
    origin.call("sessions.stop")
    check_grammar(origin.events())
    assert containers(engine, origin) == []
    assert volume not in [each.name for each in engine.volumes.list()]

    assert (changed(origin), origin.read("kept")) == (["kept", "two"], "old\nnew\n")
    resumed, fork = rpc.mock(resumeSessionId=origin.id), rpc.mock(resumeSessionId=origin.id, atTurnId=first)
    assert (resumed.sh("ls"), fork.sh("ls")) == ("kept\ntwo\n", "kept\n")
    assert "second" in resumed.sh("cat ~/.mock/history")
    assert "first" in (history := fork.sh("cat ~/.mock/history")) and "second" not in history


FILL_THE_PROCESS_LIMIT = """
import os, time
os.nice(19)
while os.getppid() != 1:  # the shell has a place too
    time.sleep(0.01)
try:
    while os.fork():
        pass
except BlockingIOError:
    pass
slow_to_free = b"x" * 2**27
open(f"up-{os.getpid()}", "w")
time.sleep(999)
"""


def test_the_last_changes_are_saved_at_the_process_limit_or_said_to_be_lost(far_daemon):
    rpc = far_daemon({}).rpc("docker")
    crowded, closed = rpc.create(sandbox={"pids": 8}), rpc.create()
    closed.sh("touch made; chmod 0 .")
    closed.call("sessions.stop")
    assert [error["errorType"] for error in of_type(closed.events(), "error")] == ["snapshot_failed"]

    crowded.sh(f"python3 -c {shlex.quote(FILL_THE_PROCESS_LIMIT)} &")
    eventually(lambda: len(crowded.call("fs.list", path=".")["entries"]) == 7)
    crowded.call("sessions.stop")
    assert (len(changed(crowded)), of_type(crowded.events(), "error")) == (7, [])


def test_an_engine_on_a_socket_is_found_to_be_remote_and_is_as_strict(far_daemon, tmp_path):
    daemon = far_daemon({})
    rpc = daemon.rpc("docker")
    with refused("unsupported", "direct mode", "use 'copy'"):
        rpc.create(cwd=daemon.project, workspace={"mode": "direct"})
    mounts = [f"{daemon.data}:/data", f"{daemon.project}:{layout.HOME}/a/b"]
    source = write_files(tmp_path / "real/project", {"private": "", "closed/file": ""})
    (source / "private").chmod(0o600)
    (source / "closed").chmod(0o700)
    session = rpc.create(sandbox={"mounts": mounts})
    assert session.sh("ls ~/a/b") == ("kept\n" if os.geteuid() == 0 else "closed\nkept\nprivate\n")
    assert session.sh("cat /data ~/a/b/kept; whoami; ls /sys/class/net") == "mounted\nold\nagent\nlo\n"
    assert session.sh("grep -E 'CapBnd|NoNewPrivs' /proc/self/status | cut -f2") == "0000000000000000\n1\n"
    session.sh("touch ~/x ~/a/x /tmp/x /workspace/x")
    modes = dict(line.split() for line in session.sh("cut -d' ' -f2,4 /proc/mounts | cut -d, -f1").splitlines())
    for path in ("/", "/data", "/etc/passwd", f"{layout.HOME}/a/b", layout.GUEST_BUNDLE, "/opt/pinfold/box"):
        assert modes[path] == "ro", path


@pytest.mark.parametrize("transport", ["tls", "ssh"])
def test_a_turn_survives_a_cut_connection_and_a_killed_daemon(far_daemon, request, transport):
    way = request.getfixturevalue(transport)
    daemon = far_daemon(way.env)
    steps = [{"run": f"until [ -e {name} ]; do sleep 0.05; done"} for name in ("one", "two")]
    session = daemon.rpc("docker").mock([*steps, {"say": "Done."}], prompt="go", cwd=daemon.project)
    session.wait_for("tool.start")
    way.cut()
    with refused("sandbox_unavailable", "no Docker engine answers"):
        daemon.rpc("docker").create()
    way.open()
    session.call("processes.list")  # unlike a command, it is repeated if the old stream is not yet known to be cut
    session.sh("touch one")
    session.wait_for("tool.end")

    helpers = [each for each in psutil.process_iter(["ppid", "name"]) if each.info["ppid"] == daemon.process.pid]
    assert any(helper.info["name"] == "ssh" for helper in helpers) == (transport == "ssh")
    daemon.kill()
    eventually(lambda: not any(map(is_alive, helpers)))
    daemon.start()
    session.call("fs.write", path="two", content="")  # the session's end could overtake a command's answer
    check_grammar(events := session.events())
    assert [turn["finishReason"] for turn in of_type(events, "turn.completed")] == ["completed"]
    assert (len(of_type(events, "tool.end")), changed(session)) == (2, ["one", "two"])


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(("kind", "transport"), [("claude-code", "ssh"), ("codex", "tls")])
def test_a_real_agent_is_sent_to_an_image_that_lacks_it(far_daemon, request, model, kind, transport):
    daemon = far_daemon(request.getfixturevalue(transport).env)
    model.add(Reply(shell=f"touch {layout.AGENT}/x 2> said"), Reply("Done."))
    session = daemon.rpc("docker").agent(kind, model, cwd=daemon.project)
    assert session.turn()["finishReason"] == "completed"
    assert "Read-only file system" in session.read("said")
    assert sent_agent(session) and changed(session) == ["said"]


def test_a_daemon_killed_while_it_sends_leaves_nothing_on_the_engine(far_daemon, tls, engine, tmp_path):
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", 2**30)
    daemon = far_daemon(tls.env)
    session = daemon.rpc("docker").create(sandbox={"mounts": [f"{tmp_path}/large:/large"]})
    (carrier,) = eventually(lambda: [each for each in containers(engine, session) if each["Mounts"]])
    daemon.kill()
    assert carrier["Names"][0].endswith("-carrier")
    os.truncate(tmp_path / "large", 5)
    daemon.start()
    assert session.sh("wc -c < /large") == "5\n"
    session.call("sessions.stop")
    assert containers(engine, session) == []
    assert carrier["Mounts"][0]["Name"] not in [each.name for each in engine.volumes.list()]


@runs("docs/remote-docker.md sh")
def test_agents_in_the_image_are_run_and_not_sent(far_daemon, ssh, model, engine, tmp_path, blocks):
    """Small programs stand in for the agents, which would take half a minute to put in an image."""
    programs = {"claude-code": tmp_path / "claude", "codex": tmp_path / "package/bin/codex"}
    write_files(tmp_path, {"package/codex-package.json": "{}", "package/bin/codex": ""})

    def install(version):
        for program in programs.values():
            program.write_text(f"#!/bin/sh\necho {version} $0 > /workspace/ran\nexit 1\n")
            program.chmod(0o700)

    install("baked")
    daemon = far_daemon(ssh.env, {"providers": {kind: {"binary": str(path)} for kind, path in programs.items()}})
    tag = f"pinfold-test-{uuid.uuid4().hex}"
    names = {"debian:bookworm-slim": docker_image(), "pinfold-sandbox:latest": tag}
    elsewhere = {**daemon.env, "DOCKER_HOST": f"unix://{tmp_path}/none"}
    run_shell(blocks[0], tmp_path, elsewhere, fill={"ssh://me@build-host": ssh.env["DOCKER_HOST"], **names})
    install("local")
    try:
        for kind, inside in {"claude-code": "claude", "codex": "bin/codex"}.items():
            session = daemon.rpc("docker").agent(kind, model, prompt="go", sandbox={"image": tag})
            session.events()
            assert session.read("ran") == f"baked {layout.AGENT}/{inside}\n"
            assert not sent_agent(session)
    finally:
        engine.images.remove(tag, force=True)
