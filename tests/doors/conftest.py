import json
import subprocess
import sys
from contextlib import suppress

import pytest

import pinfold
from support import forking
from support.repos import make_repo

LINES = "".join(f"line {number}\n" for number in range(1, 21))


class Peer:
    """The other end of a server's stdin and stdout, written without the SDKs."""

    def __init__(self, command, folder, env):
        self.process = forking.start(command, env, folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=2)
        self._last_id, self._answers = 0, {}
        self.heard = []

    def write(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def send(self, method, **params):
        self._last_id += 1
        self.write(id=self._last_id, method=method, params=params)
        return self._last_id

    def read(self):
        """The next message. Answers are put aside."""
        message = json.loads(self.process.stdout.readline())
        if "method" in message:
            self.heard.append(message)
        else:
            self._answers[message["id"]] = message
        return message

    def answer(self, request_id, on_request=None):
        while request_id not in self._answers:
            if {"method", "id"} <= (message := self.read()).keys():
                self.write(id=message["id"], result=on_request(message["params"]))
        return self._answers.pop(request_id)

    def call(self, method, **params):
        answer = self.answer(self.send(method, **params))
        assert "result" in answer, answer
        return answer["result"]

    def leave(self):
        """Returns its exit code."""
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        with self.process.stdout:
            self.process.stdout.read()
        return self.process.wait()


class Project:
    """A repository, and servers on it whose agent is the mock."""

    def __init__(self, tmp_path, daemon):
        self.folder = make_repo(tmp_path / "project", {"a.txt": LINES, "b.txt": "b\n"})
        self.env = daemon.env | {"HOME": str(tmp_path / "home")}
        self.script = tmp_path / "script.json"
        self.peers = []
        self.plan()

    def plan(self, *steps):
        """What the mock does from now on; a string is a command. With none, it counts its turns and echoes."""
        turn = [{"run": step} if isinstance(step, str) else step for step in steps]
        self.script.write_text(json.dumps([turn] if turn else []))

    def serve(self, command, *flags):
        agent = () if "--agent" in flags else ("--agent", "mock", "--script", self.script)
        args = [command, *agent, "--backend", "bubblewrap", "--no-host-tools", *flags]
        return self.start([sys.executable, "-m", "pinfold", *args])

    def start(self, command):
        self.peers.append(Peer(command, self.folder, self.env))
        return self.peers[-1]

    def use(self, model):
        for vendor, kind in (("ANTHROPIC", "claude-code"), ("OPENAI", "codex")):
            api = model.model_api(kind)
            self.env |= {f"{vendor}_API_KEY": api["api_key"], f"{vendor}_BASE_URL": api["base_url"]}

    def read(self, name):
        return (self.folder / name).read_text()

    def edit(self, name, old, new):
        (self.folder / name).write_text(self.read(name).replace(old, new))


@pytest.fixture
def client(daemon):
    with pinfold.SyncClient(daemon.socket) as connected:
        yield connected


@pytest.fixture
def project(tmp_path, daemon, client):
    yield (made := Project(tmp_path, daemon))
    for peer in made.peers:
        if not peer.process.stdout.closed:
            peer.leave()
    for job in client.jobs.list():
        if job.cwd == str(made.folder):
            client.jobs.delete(job.job_id)
