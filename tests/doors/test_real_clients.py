"""The manual's settings, with clients that we did not write: acpx, Claude Code and Codex."""

import json
import re
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from pinfold.daemon.admission.binaries import locate
from pinfold.providers.registry import PROVIDERS
from pinfold.testing import Reply, ScriptedModel
from support.manual import load, run_shell, runs_each
from support.rpc import eventually

CODEX_PROVIDER = """
model_provider = "scripted"
model_providers.scripted = {{ name = "scripted", base_url = "{url}", env_key = "OPENAI_API_KEY" }}
features.plugins = false
analytics.enabled = false
mcp_servers.pinfold.required = true
mcp_servers.pinfold.tool_timeout_sec = 170
mcp_servers.pinfold.default_tools_approval_mode = "approve"
"""


@pytest.fixture
def env(project, model, tmp_path):
    """A user whose agents fix b.txt. Whatever a client sends elsewhere ends at the scripted model too."""
    assert shutil.which("acpx"), "run the tests with `make test`, which provides acpx"
    project.use(model)
    model.add(Reply("Fixed.", when="edited-42", times=None), Reply(shell="echo fixed > b.txt; echo edited-$((6 * 7))"))
    (programs := Path(project.env["HOME"], "bin")).mkdir(parents=True)
    for name, kind in (("claude", "claude-code"), ("codex", "codex")):
        (programs / name).symlink_to(locate(kind, PROVIDERS[kind].binary, None))
    proxies = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), model.base_url("anthropic")) | {"NO_PROXY": "127.0.0.1"}
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return project.env | proxies | quiet | {"PATH": f"{programs}:{project.env['PATH']}"}


@runs_each("docs/editors.md sh acpx")
def test_acpx_runs_a_turn_and_accepts_its_diff(block, project, env):
    printed = run_shell(block, project.folder, env).stdout
    assert "Fixed." in printed and "Apply changes to 1 file" in printed and project.read("b.txt") == "fixed\n"


@runs_each("docs/editors.md json")
def test_an_editors_entry_starts_the_server(block, project, tmp_path):
    fill = {"/path/to/pinfold": shutil.which("pinfold")}
    settings = load(block, tmp_path / "settings.json", lambda path: json.loads(path.read_text()), fill)
    (entry,) = settings["agent_servers"].values()
    editor = project.start([entry["command"], *entry["args"]])
    assert editor.call("initialize", protocolVersion=2)["protocolVersion"] == 1
    assert editor.call("session/new", cwd=str(project.folder), mcpServers=[])["sessionId"]


def hand_a_task_over(command, caller, project, client, env):
    """Has the caller start a job, wait for it and read its diff. Returns the last that its model was sent."""

    def call(tool, hold=None, **arguments):
        return Reply(calls=[(f"mcp__pinfold__{tool}", arguments)], hold=hold, when="Hand it over.")

    def heard():
        return json.dumps(caller.requests[-1].body) if caller.requests else ""

    has_id = threading.Event()  # The script cannot name the job before there is one.
    caller.add(call("start_job", prompt="Fix b.txt", check="grep fixed b.txt"), call("list_jobs", has_id))
    process = subprocess.Popen([*command, "Hand it over."], cwd=project.folder, env=env, stdin=subprocess.DEVNULL)
    try:
        eventually(lambda: process.poll() is not None or "grep fixed b.txt" in heard())
        started = [job.job_id for job in client.jobs.list() if job.cwd == str(project.folder)]
        assert len(started) == 1, heard()[-3000:]
        caller.add(call("wait_for_job", job_id=started[0], seconds=150), call("read_diff", job_id=started[0]))
        has_id.set()
        assert process.wait() == 0
    finally:
        process.kill()
        process.wait()
    assert project.read("b.txt") == "b\n"
    return heard()


@runs_each("docs/mcp.md sh claude mcp add")
def test_claude_code_hands_a_task_over(block, project, client, env):
    with ScriptedModel() as caller:
        env["ANTHROPIC_BASE_URL"] = caller.base_url("claude-code")
        env |= dict.fromkeys(("MCP_TIMEOUT", "CLAUDE_CODE_MCP_STARTUP_WAIT_MS"), "90000")  # A script cannot try again.
        run_shell(block, project.folder, env, fill={"pinfold mcp": "pinfold mcp --agent codex"})  # on the other model
        command = ["claude", "--permission-mode=manual", "--allowedTools=mcp__pinfold", "-p"]
        heard = hand_a_task_over(command, caller, project, client, env)
    assert (
        "may spend $10" in heard
        and "The check failed before, and passes" in heard
        and re.search(r"-b\\+n\+fixed", heard)
    )


@runs_each("docs/mcp.md toml")
def test_codex_hands_a_task_over(block, project, client, env):
    config = Path(env["HOME"], ".codex/config.toml")
    with ScriptedModel() as caller:
        # The test's daemon is not where a user's would be.
        fill = {'"DOCKER_HOST"': '"DOCKER_HOST", "PINFOLD_STATE_DIR", "PINFOLD_CONFIG"'}
        load(block, config, Path.exists, fill)
        settings = CODEX_PROVIDER.format(url=caller.base_url("codex")).strip().splitlines()
        command = ["codex", "exec", *(f"--config={line.replace(' = ', '=', 1)}" for line in settings)]
        heard = hand_a_task_over(command, caller, project, client, env)
    assert "The check failed before, and passes" in heard and re.search(r"-b\\+n\+fixed", heard)
