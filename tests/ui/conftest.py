"""One daemon, one console and one Chromium for all of these tests. Each test leaves the daemon empty."""

import subprocess
import sys
from contextlib import suppress
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

import pinfold
from pinfold.testing import ScriptedModel
from support.browser import Browser
from support.daemon import Daemon
from support.repos import make_repo
from support.rpc import eventually


class Console:
    """A running `pinfold ui`. Only it has a key for the scripted model; its daemon has none."""

    def __init__(self, folder, model):
        self.daemon = Daemon(folder, {"sandbox": {"backend": "bubblewrap", "host_tools": False}}).start()
        self.model, api = model, model.model_api("claude-code")
        self.env = self.daemon.env | {"ANTHROPIC_BASE_URL": api["base_url"], "ANTHROPIC_API_KEY": api["api_key"]}
        command = [sys.executable, "-m", "pinfold", "ui"]
        with (folder / "console.log").open("wb") as log:
            self.process = subprocess.Popen(command, env=self.env, cwd=folder, stdout=subprocess.PIPE, stderr=log)
        self.address = self.process.stdout.readline().decode().strip()
        assert self.address, self.log

    @property
    def log(self):
        return (self.daemon.folder / "console.log").read_text()

    def is_up(self):
        with suppress(HTTPError), urlopen(self.address):
            return True

    def close(self):
        self.process.terminate()
        self.process.communicate()
        self.daemon.close()
        assert (self.process.returncode, "Traceback" in self.log) == (0, False), self.log


@pytest.fixture(scope="package")
def console(tmp_path_factory):
    with ScriptedModel(api_key="sk-made-up-key-0123456789abcdef") as model:
        yield (started := Console(tmp_path_factory.mktemp("console"), model))
        started.close()


@pytest.fixture(scope="package")
def chromium(tmp_path_factory):
    yield (started := Browser(tmp_path_factory.mktemp("profile")))
    started.close()


@pytest.fixture
def client(console):
    with pinfold.SyncClient(console.daemon.socket) as connected:
        yield connected
        eventually(console.is_up)  # The test may have restarted the daemon.
        for job in connected.jobs.list():
            connected.jobs.delete(job.job_id)
        for session in connected.list_sessions():
            connected.delete_session(session.session_id)


@pytest.fixture
def page(chromium, console, client):
    """The browser, with `open` for a path of the console's."""
    chromium.emulate()
    chromium.open = lambda path="": chromium.go(console.address + path)
    yield chromium
    chromium.go("about:blank")
    assert chromium.faults() == []


@pytest.fixture
def project(tmp_path):
    return make_repo(tmp_path / "project", {"answer": "41\n", "notes": "one\ntwo\n"})


@pytest.fixture
def mock_job(client, project):
    """Starts a job whose turns take these steps, and gives its id. With `wait`, once it has ended."""

    def start(*turns, prompt="Fix it", wait=False, **fields):
        job = client.jobs.create(prompt=prompt, agent="mock", cwd=project, options={"script": turns}, **fields)
        if wait:
            list(client.stream_job(job.job_id, types=["job.ended"]))
        return job.job_id

    return start


@pytest.fixture
def mock_session(client, project):
    """Starts a live session whose turns take these steps, and gives its id."""

    def start(*turns, **fields):
        return client.create_session("mock", cwd=project, options={"script": turns}, **fields).session_id

    return start
