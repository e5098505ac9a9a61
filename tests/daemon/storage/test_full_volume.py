"""`rm` and `gc` on a state volume with no byte to spare: a tmpfs in a mount namespace that outlasts each daemon."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.rpc import RpcError, eventually, refused

MIB = 1024 * 1024
BIG_FILE = [{"run": "head -c 1M /dev/urandom >f"}]


class Volume:
    def __init__(self, make_daemon, folder, holder):
        self.path = Path(f"/proc/{holder.pid}/root{folder}/disk")
        as_user = ["--user", "--preserve-credentials"] if os.geteuid() else []
        self._enter = ["nsenter", f"--target={holder.pid}", "--mount", *as_user]
        env = {"PINFOLD_STATE_DIR": f"{folder}/disk/state", "PINFOLD_SOCKET": f"{folder}/s"}
        self.daemon = make_daemon(env=env, wrapper=self._enter)
        self.daemon.socket = folder / "s"
        self.rpc = self.daemon.start().rpc()

    def ended(self, steps):
        session = self.rpc.mock(steps, prompt="go")
        session.events()
        eventually(lambda: not (self.folder_of(session) / "box/tmp").exists())
        return session

    def folder_of(self, session):
        return self.path / "state/sessions" / session.id

    def fill(self, *, reserve=True):
        if not reserve:  # as in a state folder of an earlier release
            (self.path / "state/reserve").unlink(missing_ok=True)
        with (self.path / "filler").open("ab") as filler:
            assert subprocess.run(["cat", "/dev/zero"], stdout=filler, stderr=subprocess.DEVNULL).returncode == 1

    def jam(self, live, *, reserve=True, size=100_000):
        """Fills it until a commit fails."""

        def is_stuck():
            self.fill(reserve=reserve)
            try:
                live.post("x" * size)
            except RpcError as error:
                assert "space" in str(error)
                return True

        eventually(is_stuck)

    def pinfold(self, *arguments):
        command = [*self._enter, sys.executable, "-m", "pinfold", *arguments]
        done = subprocess.run(command, env=self.daemon.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def listed(self):
        return [session["sessionId"] for session in self.rpc.call("sessions.list")["sessions"]]

    def free(self):
        status = os.statvfs(self.path)
        return status.f_bavail * status.f_frsize

    def assert_works(self):
        assert self.rpc.call("daemon.status")["storeHealthy"]
        assert self.rpc.create().sh("echo works") == "works\n"
        assert (self.path / "state/reserve").stat().st_size > 0
        assert not list(self.path.glob("state/deleting-*"))


@pytest.fixture
def volume(make_daemon, tmp_path):
    (tmp_path / "disk").mkdir()
    own_mounts = ["unshare", "--mount"] if os.geteuid() == 0 else ["unshare", "--mount", "-c", "--keep-caps"]
    script = 'mount -t tmpfs -o size=64m none "$0" && echo && read _'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*own_mounts, "sh", "-c", script, tmp_path / "disk"], **pipes) as holder:
        assert holder.stdout.readline()
        made = Volume(make_daemon, tmp_path, holder)
        yield made
        (made.path / "filler").unlink(missing_ok=True)
        if made.daemon.process.poll() is not None:
            made.pinfold("daemon", "stop", "--all")
        else:
            eventually(lambda: made.rpc.call("daemon.status")["storeHealthy"])
        made.daemon.close()
        made.daemon.process = None


def waiting(volume):
    session = volume.rpc.mock([{"run": "true"}, {"sleep": 1000}], prompt="go", keepAlive=True)
    session.wait_for("tool.end")  # by then the agent has written its history
    return session


@pytest.mark.parametrize("reserve", [True, False])
@pytest.mark.parametrize("command", ["rm", "gc"])
def test_a_daemon_that_cannot_commit_frees_its_volume(volume, command, reserve):
    ended, live = volume.ended(BIG_FILE), waiting(volume)
    volume.jam(live, reserve=reserve)
    assert ended.id in volume.pinfold(*(["rm", ended.id] if command == "rm" else ["gc", "--older-than", "0"]))
    assert volume.listed() == [live.id] and not volume.folder_of(ended).exists()
    volume.assert_works()
    assert live.sh("echo alive") == "alive\n"


@pytest.mark.parametrize("reserve", [True, False])
@pytest.mark.parametrize("command", ["rm", "gc"])
def test_a_command_starts_a_daemon_on_the_full_volume(volume, command, reserve):
    ended = volume.ended(BIG_FILE)
    volume.daemon.kill(signal.SIGTERM)
    volume.fill(reserve=reserve)
    assert ended.id in volume.pinfold(*(["rm", ended.id] if command == "rm" else ["gc", "--older-than", "0"]))
    assert volume.listed() == []
    volume.assert_works()


def test_the_events_of_a_session_give_their_space_back(volume):
    talkative = volume.ended([{"run": "head -c 30000 /dev/urandom | base64"}] * 400)
    live = waiting(volume)
    volume.jam(live)
    volume.pinfold("rm", talkative.id)
    assert (volume.path / "state/pinfold.db").stat().st_size < 8 * MIB
    volume.assert_works()


@pytest.mark.parametrize("reserve", [True, False])
def test_the_running_session_that_filled_the_volume_can_be_removed(volume, reserve):
    hog = waiting(volume)
    hog.sh("head -c 20M /dev/zero >f")
    volume.jam(hog, reserve=reserve)
    volume.pinfold("rm", "-f", hog.id)
    assert volume.listed() == [] and not volume.folder_of(hog).exists() and volume.free() > 10 * MIB
    volume.assert_works()


def test_a_session_whose_rows_cannot_go_yet_stays_hidden_across_a_crash(volume):
    small, live = volume.ended([{"say": "hello"}]), waiting(volume)
    volume.jam(live, reserve=False, size=900_000)  # more than removing its files gives
    volume.pinfold("rm", small.id)

    def assert_gone():
        assert volume.listed() == [live.id]
        for method in ("sessions.get", "events.list", "workspace.diff", "sessions.delete"):
            with refused("session_not_found"):
                small.call(method)

    assert not volume.rpc.call("daemon.status")["storeHealthy"]
    assert_gone()
    volume.daemon.kill()
    volume.fill()
    volume.daemon.start()
    assert_gone()
    (volume.path / "filler").unlink()
    eventually(lambda: not list(volume.path.glob("state/deleting-*")))
    assert_gone()
    volume.assert_works()
