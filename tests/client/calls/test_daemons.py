"""Clients with real daemons: private ones, and those that they start."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import anyio
import psutil
import pytest

import pinfold
from pinfold.client.jobs.running import Job, run_job
from pinfold.testing import Reply, ScriptedModel

BUBBLEWRAP = {"backend": "bubblewrap"}


@pytest.fixture
def state(tmp_path, monkeypatch):
    """A state folder too long for a socket's address. Its daemons are ended afterwards."""
    folder = tmp_path / ("long" * 30)
    for name in ("PINFOLD_SOCKET", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PINFOLD_STATE_DIR", str(folder))
    monkeypatch.setenv("PINFOLD_CONFIG", str(tmp_path / "config.toml"))
    (tmp_path / "config.toml").touch()
    yield folder
    with suppress(pinfold.DaemonUnavailable), pinfold.SyncClient() as client:
        for session in client.list_sessions():
            client.stop_session(session.session_id)
        os.kill(client.info().pid, signal.SIGTERM)


async def until_gone(pid):
    """An orphan stays a zombie where PID 1 reaps none."""
    with suppress(psutil.NoSuchProcess):
        while (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
            await anyio.sleep(0.01)


async def test_one_prompt_for_the_real_claude(tmp_path):
    with ScriptedModel([Reply(shell="echo fixed > test.txt"), "Done."]) as model:
        async with pinfold.embedded(config={"sandbox": BUBBLEWRAP}) as runtime:
            assert isinstance(runtime, pinfold.AgentRuntime)
            handle = await runtime.create_session(
                "claude-code",
                cwd=tmp_path,
                prompt="Fix the failing tests.",
                company_id="acme",
                agent_id="dev-1",
                issue_id=None,
                model_api=model.model_api("claude-code"),
            )
            types = [event.type async for event in runtime.stream_events(handle.session_id)]
            diff = await runtime.workspace.diff(handle.session_id)
    assert [types[0], *types[-2:]] == ["agent.session.started", "agent.turn.completed", "agent.session.ended"]
    assert [file.path for file in diff.files] == ["test.txt"] and diff.patch.endswith(b"+fixed\n")


def test_a_configured_binary_stands_in_for_the_agent(tmp_path):
    (binary := tmp_path / "claude").write_text("#!/bin/sh\necho my own binary >&2; exit 7\n")
    binary.chmod(0o755)
    with pinfold.embedded(config={"sandbox": BUBBLEWRAP, "providers": {"claude-code": {"binary": binary}}}) as client:
        session = client.create_session("claude-code", prompt="hi", model_api={"api_key": "made-up"})
        *_, ended = client.stream_events(session.session_id)
    assert "my own binary" in ended.error


def test_a_private_daemon_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pinfold.embedded() as client:
        session_id = client.create_session("none", sandbox=BUBBLEWRAP).session_id
        assert client.processes.run(session_id, "mkdir -p a/b; touch a/b/c; chmod 0 a/b a; sleep 999 &").exit_code == 0
        daemon = psutil.Process(client.info().pid)
        family = [daemon, *daemon.children(recursive=True)]
    assert [process for process in family if process.is_running() and process.status() != "zombie"] == []
    assert list(tmp_path.iterdir()) == []


async def test_a_daemon_that_cannot_start_is_quoted(state, tmp_path):
    with pytest.raises(pinfold.InvalidParams, match="did you mean 'sandbox'"):
        async with pinfold.embedded(config={"sandbx": {}}):
            pass
    (tmp_path / "config.toml").write_text("[sandbx]\n")
    with pytest.raises(pinfold.InvalidParams, match="did you mean 'sandbox'"):
        await pinfold.Client(start_daemon=True).info()


async def test_racing_starters_share_one_daemon_that_has_none_of_their_keys(state, tmp_path, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"):
        monkeypatch.setenv(name, "made-up")
    (tmp_path / "anyio.py").write_text("raise SystemExit('imported from the cwd')")
    monkeypatch.chdir(tmp_path)
    pids = set()

    async def start():
        pids.add((await pinfold.Client(start_daemon=True).info()).pid)

    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(start)
    [pid] = pids
    for process in psutil.process_iter(["cmdline"]):
        with suppress(psutil.Error):
            is_rival = process.pid != pid and "--on-demand" in (process.info["cmdline"] or ())
            if is_rival and process.environ().get("PINFOLD_STATE_DIR") == str(state):
                await until_gone(process.pid)
    assert "made-up" not in psutil.Process(pid).environ().values()
    assert os.getsid(pid) != os.getsid(0) and psutil.Process() not in psutil.Process(pid).parents()


async def test_a_stream_and_a_stale_pool_outlive_their_daemon(state):
    client = pinfold.Client(start_daemon=True)
    script = [[{"run": "until [ -e go ]; do sleep 0.02; done"}, {"say": "done"}]]
    session = await client.create_session("mock", prompt="go", sandbox=BUBBLEWRAP, options={"script": script})
    events = []
    async for event in client.stream_events(session.session_id):
        events.append(event)
        if event.type == "agent.tool.start":
            os.kill(pid := (await client.info()).pid, signal.SIGKILL)
            await until_gone(pid)
            await client.fs.write(session.session_id, "go", "")
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert (events[-2].response, events[-1].reason) == ("done", "completed")


async def test_commands_processes_and_a_patch_larger_than_one_message(shared_socket):
    client = pinfold.Client(shared_socket)
    session_id = (await client.create_session("none")).session_id
    ran = await client.processes.run(session_id, "cat; seq 900000 > numbers; sleep 999 &", stdin="in", timeout=60)
    while not (sleepers := [each for each in await client.processes.list(session_id) if each.command[:1] == ["sleep"]]):
        await anyio.sleep(0.01)
    assert await client.processes.kill(session_id, sleepers[0].pid, started_at=sleepers[0].started_at)
    diff, summary = await client.workspace.diff(session_id), await client.workspace.summary(session_id)
    await client.delete_session(session_id)
    is_whole = diff.patch.endswith(b"".join(b"+%d\n" % number for number in range(1, 900001)))
    assert ran.stdout == "in" and is_whole
    assert [(file.path, file.added) for file in diff.files] == [("numbers", 900000)]
    assert (summary.files, summary.patch) == (diff.files, b"")


async def test_a_job_asks_its_caller(shared_socket):
    async def approve(request):
        return "yes" in request.arguments["command"]

    script = [[{"run": "touch yes"}, {"run": "touch no"}, {"say": "ok"}]]
    job = Job(prompt="go", agent="mock", policy={"default": "ask"}, options={"script": script})
    result = await run_job(pinfold.Client(shared_socket), job, approve=approve)
    assert (result.reason, result.response, [file.path for file in result.files]) == ("completed", "ok", ["yes"])


async def test_a_cancelled_job_stops_its_session(shared_socket):
    client, seen = pinfold.Client(shared_socket), []
    with anyio.CancelScope() as scope:
        job = Job(prompt="go", agent="mock", options={"script": [[{"sleep": 999}]]})
        await run_job(client, job, on_event=lambda event: (seen.append(event), scope.cancel()))
    assert (await client.get_session(seen[0].session_id)).end_reason == "stopped"


def test_a_script_that_closes_nothing_exits_quietly(shared_socket):
    script = f"""
import pinfold
client = pinfold.SyncClient({str(shared_socket)!r})
session_id = client.create_session("none").session_id
events = client.stream_events(session_id)
print(next(events).type)
client.stop_session(session_id)
"""
    ran = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True, timeout=60)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "agent.session.started\n", "")
