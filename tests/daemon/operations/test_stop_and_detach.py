import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from support.rpc import Session, eventually


def sleepers(marker):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", marker]]


@pytest.fixture
def marker():
    return f"900.{int.from_bytes(os.urandom(4))}"


def test_stop_leaves_sessions_and_returns_once_the_process_has_gone(make_daemon, command, marker):
    daemon = make_daemon().start()
    session = daemon.rpc().mock([{"run": f"sleep {marker}"}], prompt="go")
    running = eventually(lambda: sleepers(marker))
    assert "left running: 1" in command("daemon", "stop", env=daemon.env).stderr
    assert daemon.process.poll() == 0 and not daemon.socket.exists()
    assert "No daemon" in command("daemon", "stop", env=daemon.env).stderr
    daemon.start()
    assert session.call("sessions.get")["state"] == "running" and sleepers(marker) == running


@pytest.mark.parametrize("killed_first", [False, True])
def test_stop_all_ends_every_sandbox_and_keeps_the_patches(make_daemon, command, marker, backend, killed_first):
    daemon = make_daemon({"max_sessions": 1}).start()
    rpc = daemon.rpc(backend)
    working, queued = rpc.mock([{"run": f"echo kept > a; sleep {marker}"}], prompt="go"), rpc.mock(prompt="go")
    eventually(lambda: sleepers(marker))
    if killed_first:
        daemon.kill()
    assert "ended: 2" in command("daemon", "stop", "--all", env=daemon.env).stderr
    assert not sleepers(marker) and not daemon.socket.exists()
    daemon.start()
    assert [session.call("sessions.get")["endReason"] for session in (working, queued)] == ["stopped", "stopped"]
    assert "+kept" in working.call("workspace.diff")["content"]


def test_a_waiting_run_starts_again_a_daemon_that_was_killed(make_daemon, command, tmp_path, marker):
    daemon = make_daemon({"sandbox": {"backend": "bubblewrap"}})  # never started by us
    (script := tmp_path / "script.json").write_text(json.dumps([[{"run": f"sleep {marker}; echo once >> a"}]]))
    arguments = [sys.executable, "-m", "pinfold", "run", "go", "--agent", "mock", "--script", script]
    with subprocess.Popen(arguments, env=daemon.env, cwd=tmp_path / "project", stdout=subprocess.PIPE) as run:
        try:
            [sleeper] = eventually(lambda: sleepers(marker))
            os.kill(first := daemon.rpc().call("daemon.status")["pid"], signal.SIGKILL)
            sleeper.kill()
            patch, _ = run.communicate(timeout=90)
            assert (run.returncode, patch.count(b"+once")) == (0, 1)
            assert daemon.rpc().call("daemon.status")["pid"] != first
        finally:
            run.kill()
            command("daemon", "stop", "--all", env=daemon.env)


def test_detach_prints_the_id_and_leaves_the_session_running(make_daemon, command, tmp_path):
    daemon = make_daemon({"sandbox": {"backend": "bubblewrap"}}).start()
    (script := tmp_path / "script.json").write_text(json.dumps([[{"run": "until [ -e go ]; do sleep 0.05; done"}]]))
    done = command("run", "go", "--agent", "mock", "--script", script, "--detach", env=daemon.env)
    session = Session(daemon.rpc(), {"sessionId": done.stdout.removesuffix("\n")})
    session.call("fs.write", path="go", content="")  # the session's end could overtake a command's answer
    assert (session.events()[-1]["reason"], done.stderr) == ("completed", "")


@pytest.mark.parametrize("flag", [["--ask"], ["--out", "results"]])
def test_detach_refuses_what_needs_a_waiting_command(command, tmp_path, flag):
    assert flag[0] in json.loads(command("run", "go", "--detach", "--json", *flag, exit=2).stdout)["error"]
    assert not (tmp_path / "home").exists() and not list((tmp_path / "project").iterdir())


@pytest.mark.parametrize("daemons_key", ["none", "for this address", "for another"])
def test_detach_warns_unless_it_can_use_the_daemons_key(make_daemon, command, model, daemons_key):
    api, usable = model.model_api("claude-code"), daemons_key == "for this address"
    own = {"none": {}, "for this address": api, "for another": {**api, "base_url": api["base_url"] + "/other"}}
    daemon = make_daemon({"sandbox": {"backend": "bubblewrap"}, "model_apis": {"anthropic": own[daemons_key]}}).start()
    model.add("Hello.")
    callers = {"ANTHROPIC_BASE_URL": api["base_url"], "ANTHROPIC_API_KEY": "sk-unused" if usable else api["api_key"]}
    done = command("run", "go", "--detach", "--json", env=daemon.env | callers)
    result = json.loads(done.stdout)
    assert (result["warning"] is None, "warning" not in done.stderr) == (usable, usable)
    assert Session(daemon.rpc(), result).events()[-1]["reason"] == "completed"
