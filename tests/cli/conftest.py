import json
import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import suppress
from unittest.mock import patch

import pytest

import pinfold
from pinfold.cli.main import main
from support import forking
from support.surface_printed import assert_printed


class Command:
    """Runs `pinfold` in a small project, as a user with an empty home."""

    def __init__(self, environ, folder):
        self.environ = dict(environ)
        self.folder = folder
        self.project = folder / "project"
        self.project.mkdir()
        (self.project / "old.txt").write_text("old\n")
        self.started = []

    def start(self, *args, wrapper=(), program=(sys.executable, "-m", "pinfold"), **settings):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if wrapper or settings:  # A suite that runs in the background would pass on an ignored SIGINT.
            wrapper = ("env", "--default-signal=INT", *wrapper)
        self.started.append(
            forking.start([*wrapper, *program, *args], self.environ, self.project, **streams | settings)
        )
        return self.started[-1]

    def __call__(self, *args, input=b"", **settings):
        process = self.start(*args, **settings)
        stdout, stderr = process.communicate(input, timeout=150)
        assert_printed(args, process.returncode, stdout)
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr.decode())

    def text(self, *args, **settings):
        """What a command that must succeed prints."""
        ran = self(*args, **settings)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.decode()

    def json(self, *args, **settings):
        return json.loads(self.text(*args, "--json", **settings))

    def mock(self, *steps):
        """The arguments that make the mock take these steps."""
        (script := self.folder / "script.json").write_text(json.dumps([steps]))
        return "run", "go", "--agent", "mock", "--script", script

    def on_terminal(self, *args, **settings):
        return Terminal(self, args, settings)


class Terminal:
    def __init__(self, command, args, settings):
        self.master, slave = pty.openpty()
        streams = {"stdin": slave, "stdout": slave, "stderr": slave}
        self.process = command.start(*args, wrapper=("setsid", "--ctty"), **streams | settings)
        os.close(slave)
        self.screen = b""

    def _read(self):
        assert select.select([self.master], [], [], 60)[0], self.screen
        with suppress(OSError):  # the other end has closed
            self.screen += os.read(self.master, 65536)
            return True

    def wait_for(self, text, count=1):
        while self.screen.count(text) < count:
            assert self._read(), self.screen

    def type(self, keys):
        os.write(self.master, keys)

    def finish(self):
        while self._read():
            pass
        os.close(self.master)
        return self.process.wait()


@pytest.fixture(scope="package")
def user_environ(tmp_path_factory):
    """The first `pinfold run` starts the daemon that the others share."""
    home = tmp_path_factory.mktemp("home")
    (home / ".config/pinfold").mkdir(parents=True)
    (home / ".config/pinfold/config.toml").write_text('[sandbox]\nbackend = "bubblewrap"\n')
    yield {
        "HOME": str(home),
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "TERM": "xterm",
        "DOCKER_HOST": f"unix://{home}/no-engine.sock",
    }
    with suppress(pinfold.DaemonUnavailable), pinfold.SyncClient(home / ".local/state/pinfold/daemon.sock") as client:
        for session in client.list_sessions():
            client.stop_session(session.session_id)
        os.kill(client.info().pid, signal.SIGTERM)


@pytest.fixture
def cli(user_environ, tmp_path):
    command = Command(user_environ, tmp_path)
    yield command
    for process in command.started:
        with process:
            process.kill()


@pytest.fixture
def at_once(cli, capfd, monkeypatch):
    """For a command that ends before it needs an event loop: in this process, which spares the start of one."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    monkeypatch.chdir(cli.project)

    def run(*args):
        with patch.dict(os.environ, cli.environ, clear=True), patch.object(sys, "argv", ["pinfold", *args]):
            code = main()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        stdout, stderr = capfd.readouterr()
        assert_printed(args, code, stdout)
        return subprocess.CompletedProcess(args, code, stdout, stderr)

    return run


@pytest.fixture
def client(cli):
    """Of the daemon that the commands use."""
    socket = f"{cli.environ['HOME']}/.local/state/pinfold/daemon.sock"
    with pinfold.SyncClient(socket) as client:
        try:
            client.list_sessions(state="queued")
        except pinfold.DaemonUnavailable:
            assert cli("ls").returncode == 0
        yield client
        for job in client.jobs.list():
            client.jobs.delete(job.job_id)
        for session in client.list_sessions():
            client.delete_session(session.session_id)


@pytest.fixture
def mock_session(cli, client):
    """Makes a live session whose turns take these steps, and returns its id."""

    def make(*turns, **settings):
        options = {"script": list(turns)}
        return client.create_session("mock", cwd=cli.project, options=options, **settings).session_id

    return make
