"""A workflow's program is killed while its coding agent works, and is then run again."""

import json
import subprocess
import sys

import anyio
import pytest

import pinfold
from pinfold.testing import Reply

PROGRAM = '''
import asyncio, json, sys, pinfold
from pinfold.runtime import *

@tool
def note() -> str:
    """Take a note."""
    with open("notes", "a") as file:
        file.write("x")
    return "noted"

async def main():
    async with pinfold.Client(sys.argv[1]) as client:
        claude = ClaudeCodeRunner(client=client, model_api=json.loads(sys.argv[2]), sandbox={"backend": "bubblewrap"})
        workflow = Sequential([Step(Agent("coder", tools=[note]), name="code")], runner=claude)
        result = await workflow.run("Write it.", run_id=sys.argv[3], store=SQLiteStore("runs.db"))
        files = [file.path for file in (await claude.diff(result.session_id)).files]
        print(json.dumps([result.final_content, files, result.total_input_tokens]))

asyncio.run(main())
'''


@pytest.mark.parametrize("has_stopped", [False, True])
async def test_the_session_is_rejoined_or_carried_on_and_nothing_is_done_twice(daemon, model, tmp_path, has_stopped):
    waits = "touch begun; until [ -e go ]; do sleep 0.05; done"
    model.add(Reply(calls=[("mcp__pinfold__note", {})]), Reply(shell=waits), Reply(shell="touch done"), "Written.")
    command = [sys.executable, "-c", PROGRAM, str(daemon.socket), json.dumps(model.model_api("claude-code"))]
    command.append(run_id := tmp_path.name)
    async with pinfold.Client(daemon.socket) as client:

        async def has_begun():
            for session in await client.list_sessions(state="running", labels={"run": run_id, "step": "code"}):
                if "begun" in [entry.name for entry in await client.fs.list(session.session_id)]:
                    return session.session_id
            return None

        with subprocess.Popen(command, cwd=tmp_path) as first:
            try:
                while not (session_id := await has_begun()):
                    assert first.poll() is None
                    await anyio.sleep(0.05)
            finally:
                first.kill()
        if has_stopped:
            await client.stop_session(session_id)
        else:
            await client.fs.write(session_id, "go", "")
        done = await anyio.run_process(command, cwd=tmp_path, stderr=None)
        reply, files, tokens = json.loads(done.stdout)
        assert (reply, set(files) - {"go"}, tokens) == ("Written.", {"begun", "done"}, 4 * 100)
        assert (tmp_path / "notes").read_text() == "x"
        sessions = await client.list_sessions(labels={"run": run_id})
        assert [each.state for each in sessions] == ["ended"] * (1 + has_stopped)
