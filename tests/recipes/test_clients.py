import subprocess
import sys
from pathlib import Path

import pytest

from support.repos import git, make_repo

CLIENTS = Path(__file__).parents[2] / "examples/clients"
PROMPT = '-n "quoted" $(touch ran)\né\u2028\\'


@pytest.fixture(params=["client.py", "client.mjs", "client.sh"])
def client(request, daemon, tmp_path):
    interpreter = {".py": [sys.executable], ".mjs": ["node"], ".sh": []}[Path(request.param).suffix]
    env = {**daemon.env, "PINFOLD_SOCKET": str(daemon.socket)}
    command = [*interpreter, CLIENTS / request.param]
    return lambda *args: subprocess.run([*command, *args], cwd=tmp_path, env=env, capture_output=True)


def test_a_client_runs_a_session_and_prints_its_patch(client, rpc, tmp_path):
    repo = make_repo(tmp_path / "my repo", {"hello.txt": b"not UTF-8: \xff\n"})
    done = client("my repo", PROMPT)
    assert done.returncode == 0, done.stderr
    assert b"I wrote hello.txt." in done.stderr
    git(repo, "apply", input=done.stdout)
    assert (repo / "hello.txt").read_text() == "hello\n"

    (session,) = [each for each in rpc.call("sessions.list", limit=10_000)["sessions"] if each["cwd"] == str(repo)]
    events = rpc.call("events.list", sessionId=session["sessionId"])["events"]
    assert [event["text"] for event in events if event["type"] == "agent.turn.started"] == [PROMPT]


def test_a_client_passes_on_a_refusal(client):
    done = client("missing", "Go")
    assert (done.returncode != 0, done.stdout) == (True, b"")
    assert b"/missing" in done.stderr and b"Traceback" not in done.stderr


@pytest.mark.parametrize("client", ["client.mjs"], indirect=True)
@pytest.mark.parametrize(("word", "code", "verdict"), [("hello", 0, b"fixed"), ("goodbye", 1, b"failed")])
def test_the_node_client_runs_a_checked_job(client, tmp_path, word, code, verdict):
    make_repo(tmp_path / "repo", {"hello.txt": "helo\n"})
    done = client("repo", "Say it.", f"grep -x {word} hello.txt")
    assert (done.returncode, b"verdict: " + verdict in done.stderr, b"+hello" in done.stdout) == (code, True, True)
