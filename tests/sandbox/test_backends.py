import hashlib
import os
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import anyio
import docker
import pytest
from anyio.abc import UNIXSocketStream

from pinfold.sandbox.backends.base import Bind, Overlay
from pinfold.sandbox.backends.bubblewrap.system_view import open_copies
from pinfold.sandbox.backends.docker.attach import Attachment
from pinfold.sandbox.backends.docker.backend import _create
from pinfold.sandbox.backends.docker.overlays import describe_mount
from support.daemon import docker_image
from support.grammar import check_grammar
from support.guests import guest, guests, save_from_pod
from support.repos import fingerprint, git, make_repo, patched_copy, write_files
from support.rpc import eventually


def test_a_sandbox_has_no_root_no_capabilities_no_network_and_a_read_only_system(each_rpc):
    session = each_rpc.create()
    status = dict(line.split(":\t", 1) for line in session.sh("cat /proc/self/status").splitlines() if ":\t" in line)
    assert (int(status["CapEff"], 16), int(status["CapBnd"], 16), status["NoNewPrivs"]) == (0, 0, "1")
    assert session.sh("id -u") != "0\n"
    assert guest(session).uids().real == int(session.sh("id -u"))
    if each_rpc.backend != "kubernetes":  # a pod has a route, and a policy that closes it: see tests/cluster
        assert session.sh("tail -n +2 /proc/net/route") == ""
        assert session.sh("tail -n +3 /proc/net/dev | cut -d: -f1").split() == ["lo"]
    assert session.sh("cat /etc/resolv.conf") == "nameserver 127.0.0.1\n"
    for path in ("/f", "/usr/f", "/etc/f", "/opt/pinfold/kit/f"):
        assert "Read-only" in session.run(["touch", path])["stderr"], path
    session.sh("touch ~/f /tmp/f f")
    session.call("sessions.stop")
    assert eventually(lambda: not guests(session))


def test_the_files_of_etc_are_the_hosts_and_cannot_be_changed(rpc):
    session = rpc.create()
    for path in ("/etc/os-release", "/etc/ld.so.cache"):
        assert session.sh(f"sha256sum <{path}").split()[0] == hashlib.sha256(Path(path).read_bytes()).hexdigest()
    assert session.sh("id -un") == "agent\n"
    for path in ("/etc/os-release", "/etc/passwd", "/etc/hosts"):
        for change in (f"echo >>{path}", f"chmod 666 {path}", f"rm -f {path}"):
            assert "Read-only" in session.run(change)["stderr"], change
    assert session.sh("ls /proc/$$/fd").split() == ["0", "1", "2"]


def test_only_small_files_that_everyone_may_read_are_copied_into_a_sandbox(tmp_path):
    write_files(tmp_path, {"passwd": "public", "group": "private", "hosts": "large" * 100_000})
    for name, mode in {"passwd": 0o644, "group": 0o640, "hosts": 0o644}.items():
        (tmp_path / name).chmod(mode)
    binds = [Bind(path, f"/etc/{path.name}") for path in tmp_path.iterdir()]
    with ExitStack() as opened:
        assert open_copies(binds, opened).keys() & {bind.target for bind in binds} == {"/etc/passwd"}


def test_a_sandbox_that_is_killed_is_lost_with_its_patch_kept(each_rpc):
    session = each_rpc.mock([{"run": "echo kept > f"}, {"sleep": 1000}], prompt="go")
    session.wait_for("tool.end")
    save_from_pod(session)
    guest(session).kill()
    events = session.events()
    check_grammar(events)
    assert events[-1]["reason"] == "sandbox_lost"
    assert session.call("workspace.diff")["content"].endswith("+kept\n")


def test_the_patch_is_exact_whatever_the_agent_does_to_git(each_rpc, tmp_path):
    repo = make_repo(
        tmp_path / "repo", {"edited": "a\n", "gone": "x\n", "moved": "long\n" * 50, ".gitignore": "*.log\n"}
    )
    write_files(repo, {"edited": "a\r\nmine\r\n", "untracked": "mine\n", "debug.log": "ignored"})
    before = fingerprint(repo)
    session = each_rpc.create(cwd=repo)
    assert (
        session.sh("git status --short; git log --format=%s; ls *.log 2>&-; true") == " M edited\n?? untracked\nStart\n"
    )
    assert session.call("workspace.diff")["files"] == []
    session.sh(
        "echo '* text=auto' > .git/info/attributes || true; printf 'more\\r' >> edited; rm gone; mv moved there; "
        "printf '\\0\\377' > binary; chmod +x untracked; touch new.log; git add -A; "
        "git -c user.name=a -c user.email=a@b commit -qm x; git gc -q --prune=now; rm -rf .git"
    )
    session.call("sessions.stop")
    diff = session.call("workspace.diff")
    assert diff["files"] == [
        {"path": "binary", "status": "added", "added": None, "removed": None},
        {"path": "edited", "status": "modified", "added": 1, "removed": 0},
        {"path": "gone", "status": "deleted", "added": 0, "removed": 1},
        {"path": "there", "status": "renamed", "oldPath": "moved", "added": 0, "removed": 0},
        {"path": "untracked", "status": "modified", "added": 0, "removed": 0},
    ]
    assert session.call("workspace.diff", offset=5, length=5)["content"] == diff["content"][5:10]
    assert fingerprint(repo) == before
    patched = patched_copy(repo, diff, tmp_path / "patched")
    assert [(patched / name).read_bytes() for name in ("edited", "binary")] == [b"a\r\nmine\r\nmore\r", b"\0\xff"]
    assert os.access(patched / "untracked", os.X_OK) and b"there" in git(patched, "status", "--short")


def test_a_folder_that_is_no_repository(each_rpc, tmp_path):
    folder = write_files(tmp_path / "plain folder", {"a b/é": "1\n"})
    session = each_rpc.mock([{"run": "echo 2 >> 'a b/é'"}], cwd=folder, prompt="go")
    assert session.wait_for("turn.completed")["filesChanged"] == ["a b/é"]
    assert (patched_copy(folder, session.call("workspace.diff"), tmp_path / "p") / "a b/é").read_text() == "1\n2\n"


@pytest.mark.parametrize("program", ["python3", "git"])
def test_an_image_that_lacks_a_program_names_the_cure(rpc, program):
    engine = docker.from_env()
    container = engine.containers.run(docker_image(), ["rm", f"/usr/bin/{program}"], detach=True, network_mode="none")
    container.wait()
    image = container.commit()
    container.remove()
    try:
        ended = rpc.create(sandbox={"backend": "docker", "image": image.id}).events()[-1]
    finally:
        image.remove(force=True)
    assert ended["reason"] == "failed"
    assert f"no {program}" in ended["error"] and "pinfold image build --from" in ended["error"]


def test_a_volume_that_the_image_declares_is_read_only_and_goes_with_the_sandbox(rpc):
    engine = docker.from_env()
    container = engine.containers.create(docker_image(), ["true"], network_mode="none")
    image = container.commit(changes='VOLUME ["/srv", "/tmp"]')
    container.remove()
    session = rpc.create(sandbox={"backend": "docker", "image": image.id})
    try:
        said = session.run("touch /tmp/x /srv/x")["stderr"]
        (sandbox,) = engine.api.containers(all=True, filters={"label": f"dev.pinfold.sandbox={session.id}"})
    finally:
        session.call("sessions.stop")
        image.remove(force=True)
    assert said == "touch: cannot touch '/srv/x': Read-only file system\n"
    volumes = {mount["Name"] for mount in sandbox["Mounts"] if mount["Type"] == "volume"}
    assert volumes and volumes.isdisjoint(each.name for each in engine.volumes.list())


def test_a_name_is_taken_over_from_a_container_that_the_engine_is_still_making():
    """As it does for a daemon that died. It fills a volume from the image after it has listed the name."""
    api, name, image = docker.from_env().api, f"pinfold-test-{uuid.uuid4().hex}", docker_image()
    with ThreadPoolExecutor() as pool:
        earlier = pool.submit(docker.from_env().api.create_container, image, name=name, volumes=["/usr/sbin", "/etc"])
        try:
            eventually(lambda: api.containers(all=True, filters={"name": name}))
            _create(api, name, {"Image": image, "Cmd": ["ours"]})
            assert api.inspect_container(name)["Config"]["Cmd"] == ["ours"]
        finally:
            earlier.exception()
            api.remove_container(name, v=True)


def test_a_volume_that_an_interrupted_start_left_is_not_used_for_other_layers():
    def volume(*lower):
        bind = Bind(Path("/box/workspace"), "/workspace", True, Overlay(Path("/box/work"), tuple(map(Path, lower))))
        return describe_mount(bind, "container", {})["Source"]

    assert volume("/first") == volume("/first") != volume("/second")


async def test_bytes_that_come_with_the_engines_headers_are_kept_and_silence_is_no_timeout():
    ours, engine = socket.socketpair()
    stderr = bytearray()
    with engine:
        engine.sendall(b"HTTP/1.1 101 UPGRADED\r\n\r\n" + b"\2\0\0\0\0\0\0\3err" + b"\1\0\0\0\0\0\0\5first")
        async with Attachment(await UNIXSocketStream.from_socket(ours), stderr) as attachment:
            await attachment.open("container", "1.44")
            assert engine.recv(1000).startswith(b"POST /v1.44/containers/container/attach?")
            assert (await attachment.receive(), stderr) == (b"first", b"err")
            # It waits in the event loop, with no deadline of its own.
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(attachment.receive)
                await anyio.wait_all_tasks_blocked()
                assert ours.gettimeout() == 0
                engine.sendall(b"\1\0\0\0\0\0\0\1x")
