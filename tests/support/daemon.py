"""A real daemon in a process of its own, with nothing of the caller's environment but its Docker engine."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from pinfold.providers import programs
from pinfold.sandbox.guest_bundle import remove_folder, stage_bundle
from support import cluster, forking
from support.rpc import Rpc, eventually
from support.users import EngineRelay, as_ordinary_user, give, uid_of


def docker_image():
    assert "PINFOLD_TEST_IMAGE" in os.environ, "run the tests with `make test`, which provides an engine and an image"
    return os.environ["PINFOLD_TEST_IMAGE"]


@cache
def _staged_guest():
    """Compiling it is half of a first session's time. Daemons that commands start still do that for themselves."""
    stage_bundle(Path((kits := tempfile.TemporaryDirectory()).name), Path(programs.__file__).parent)
    return kits


class Daemon:
    def __init__(self, folder, config=None, env=None, wrapper=(), args=(), user=None):
        """`config` is a dict, or the text of a TOML file. `wrapper` is a command that runs the daemon's.

        `user` is one of `USERS`. Such a daemon sees `folder`, but no other of pytest's.
        """
        self.uid = uid_of(user)
        self.folder = Path(folder)
        (self.folder / "home").mkdir(parents=True, exist_ok=True)
        if isinstance(config, str):
            self.config_file = self.folder / "config.toml"
            self.config_file.write_text(config)
        else:
            config = config or {}
            self.config_file = self.folder / "config.json"
            if cluster.FOLDER:
                config = {
                    **config,
                    "kubernetes": cluster.Cluster().settings(self.folder) | config.get("kubernetes", {}),
                }
            sandbox = {"image": docker_image(), **config.get("sandbox", {})}
            self.config_file.write_text(json.dumps({**config, "sandbox": sandbox}))
        self.env = {
            "HOME": str(self.folder / "home"),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "DOCKER_HOST": os.environ.get("DOCKER_HOST", ""),
            "PINFOLD_STATE_DIR": str(self.folder / "state"),
            "PINFOLD_CONFIG": str(self.config_file),
            **(env or {}),
        }
        self.state = Path(self.env["PINFOLD_STATE_DIR"])
        self.socket = self.state / "daemon.sock"
        self.command = [*wrapper, sys.executable, "-m", "pinfold", "daemon", *args]
        self.process = None
        self._relay = None
        if self.uid != os.geteuid():
            self.command = [*as_ordinary_user(self.folder), *self.command]
            give(self.folder, self.uid)
            if self.env["DOCKER_HOST"] == os.environ.get("DOCKER_HOST", ""):
                engine = self.env["DOCKER_HOST"].removeprefix("unix://") or "/var/run/docker.sock"
                self._relay = EngineRelay(self.folder / "engine.sock", engine, self.uid)
                self.env["DOCKER_HOST"] = f"unix://{self.folder}/engine.sock"

    def rpc(self, backend="bubblewrap"):
        return Rpc(self.socket, backend, self.uid)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def spawn(self, patch=""):
        """`patch` is Python for its process to run first."""
        with (self.folder / "log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = forking.start(self.command, self.env, "/", patch, **streams)

    def start(self, patch=""):
        is_new = self.state.parent == self.folder and not self.state.exists()
        self.spawn(patch)
        eventually(self._answers)
        if is_new:
            give(shutil.copytree(_staged_guest().name, self.state / "kits"), self.uid)
        return self

    def kill(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(60)

    def close(self):
        """Ends every session, so that no sandbox outlives the test."""
        if self.process is None:
            return
        if self.process.poll() is not None:
            self.start()
        try:
            rpc = self.rpc()
            for job in rpc.call("jobs.list", limit=10_000)["jobs"]:
                if job["state"] != "ended":
                    rpc.call("jobs.stop", jobId=job["jobId"])
            for session in rpc.call("sessions.list", limit=10_000)["sessions"]:
                if session["state"] != "ended":
                    rpc.call("sessions.stop", sessionId=session["sessionId"])
        finally:
            self.kill(signal.SIGTERM)
            if self._relay:
                self._relay.close()
        remove_folder(self.state)
        faults = [line.replace(r"\n", "\n") for line in self.log.splitlines() if "a fault in Pinfold" in line]
        if faults:  # these alone: in a shared daemon's whole log they would be lost
            raise AssertionError("\n".join([f"in {self.folder}/log:", *faults[:3]]))

    def _answers(self):
        assert self.process.poll() is None, self.log
        try:
            return self.rpc().call("sessions.list", limit=1)
        except OSError:
            return None
