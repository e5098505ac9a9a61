"""Engines of other versions and kinds than the tests' own, by a stand-in that gives their documented answers."""

import json
import re
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import anyio
import pytest

from pinfold.common import unix
from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.base import Owner, SandboxGone
from pinfold.sandbox.backends.docker.backend import Docker
from pinfold.sandbox.backends.docker.endings import under_docker, under_podman
from pinfold.sandbox.backends.docker.engine import Engine
from pinfold.sandbox.backends.docker.image import _follow


class Answers(BaseHTTPRequestHandler):
    def do_GET(self):
        engine = self.server
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        version, path = re.match(r"(?:/v(1\.\d+))?(/\w+)", self.path).groups()
        status, body = engine.answers[path]
        if version:
            engine.versions.add(version)
            if not engine.oldest <= version <= engine.newest:
                which = "old" if version < engine.oldest else "new"
                status, body = 400, {"message": f"client version {version} is too {which}."}
        elif path == "/version":
            body = {"ApiVersion": engine.newest, "MinAPIVersion": engine.oldest}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def engine(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("engine")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/s")
    with socketserver.UnixStreamServer(f"{folder}/s", Answers) as server:
        server.oldest, server.newest, server.versions = "1.12", "1.41", set()
        server.answers = dict.fromkeys(("/version", "/info", "/images"), (200, {}))
        server.answers["/volumes"] = 200, {"Volumes": None}
        server.answers["/containers"] = 400, {"message": "bind source path does not exist: /other"}
        server.backend = Docker(Owner("0" * 12, folder, None, lambda _: None))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("oldest", "newest", "agreed"),
    [("1.12", "1.41", "1.41"), ("1.24", "1.44", "1.44"), ("1.44", "1.53", "1.51"), ("1.55", "1.60", "1.55")],
)
async def test_the_api_is_the_nearest_to_the_tested_one(engine, oldest, newest, agreed):
    engine.oldest, engine.newest = oldest, newest
    await engine.backend.check(None, None)
    assert engine.versions == {agreed} and not engine.backend.remote


async def test_an_engine_may_be_upgraded_under_a_running_daemon(engine):
    await engine.backend.check(None, None)
    engine.oldest, engine.newest = "1.44", "1.52"
    engine.answers["/info"] = 200, {"ServerVersion": "29.0.0"}
    await engine.backend.check(None, None)
    assert await engine.backend.version() == "29.0.0"


@pytest.mark.parametrize("option", ["name=rootless", "name=userns"])
async def test_an_engine_that_shifts_users_gets_copies(engine, option):
    engine.answers["/info"] = 200, {"SecurityOptions": ["name=seccomp,profile=builtin", option, "name=cgroupns"]}
    assert "rootless or remapped" in await engine.backend.check(None, None) and engine.backend.remote


async def test_an_engines_own_fault_is_not_taken_for_a_missing_image(engine):
    engine.answers["/images"] = 500, {"message": "containerd is down"}
    with pytest.raises(SandboxUnavailable, match="failed: containerd is down"):
        await engine.backend.check(None, None)


@pytest.mark.parametrize(("image", "cure"), [(None, "image build`"), ("mine:1", "image build --tag mine:1`")])
async def test_the_cure_for_a_missing_image_makes_that_image(engine, image, cure):
    engine.answers["/images"] = 404, {"message": "No such image"}
    with pytest.raises(SandboxUnavailable, match=cure):
        await engine.backend.check(image, None)


async def test_a_sandbox_that_is_destroyed_during_a_connect_is_gone(engine):
    async def connect():
        with pytest.raises(SandboxGone, match="exited with 1"):
            await engine.backend.connect("box")

    engine.answers["/containers"] = 200, {"State": {"Running": False, "ExitCode": 1}}
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(connect)
        tasks.start_soon(engine.backend.destroy, "box")


@pytest.mark.parametrize(("dated", "counts"), [(8, False), (9.5, True), (12.1, True)])
def test_an_oom_counts_if_it_is_dated_at_the_exit_or_however_long_after(dated, counts):
    api = SimpleNamespace(
        info=lambda: {"SystemTime": "1970-01-01T01:00:12.000000001+01:00"},
        events=lambda since, until, _: [b"oom"] * (float(since) <= dated <= float(until)),
    )
    assert under_docker(api, "box", {"ExitCode": 137, "FinishedAt": "1970-01-01T00:00:10.000000001Z"}) == (137, counts)


@pytest.mark.parametrize(
    ("actions", "code", "ending"),
    [
        (["died"], 137, (137, True)),
        (["kill", "died"], 137, (137, False)),
        (["died"], 1, (1, False)),
        ([], 9, (0, False)),
    ],
)
def test_under_podman_a_kill_that_is_not_its_own_is_for_memory(actions, code, ending):
    events = [{"Action": action, "Actor": {"Attributes": {"containerExitCode": str(code)}}} for action in actions]
    answer = SimpleNamespace(content="\n".join(map(json.dumps, events)).encode(), raise_for_status=lambda: None)
    api = SimpleNamespace(base_url="", timeout=1, get=lambda *_, **__: answer)
    assert under_podman(api, "box", {"ExitCode": 0}) == ending


def test_a_build_fails_without_the_deprecated_error_field():
    assert _follow([{"errorDetail": {"message": "no such base"}}], print).startswith("no such base;")


async def test_a_read_that_is_cancelled_as_bytes_come_logs_no_error(tmp_path_factory, caplog):
    path = tmp_path_factory.mktemp("engine") / "s"
    with unix.listen(path, 1) as listener:
        stream = await Engine({"DOCKER_HOST": f"unix://{path}"}).open_stream(anyio.CapacityLimiter(1))
        with listener.accept()[0] as theirs:
            async with stream, anyio.create_task_group() as tasks:
                tasks.start_soon(stream.receive)
                await anyio.wait_all_tasks_blocked()
                theirs.send(b"x")
                await anyio.lowlevel.checkpoint()  # the loop has seen the byte, and not yet acted on it
                tasks.cancel_scope.cancel()
    assert not caplog.text
