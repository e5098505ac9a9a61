import json

import pytest

from pinfold.testing import ScriptedModel
from support.repos import git, write_files

SECRET = "made_up_secret_value"


def test_variables_and_mounts_reach_the_agent_and_the_check(cli):
    (cli.folder / "data").write_text("mounted\n")
    cli.environ["OURS"] = "from the shell"
    show = 'echo "$OURS, $GIVEN, $(cat /mnt/data)"'
    flags = "--env", "OURS", "--env", "GIVEN=a=b", "--mount", "../data:/mnt/data", "--check", f"{show}; cat seen"
    result = cli.json(*cli.mock({"run": f"{show} > seen"}), *flags)
    assert result["check"]["output"] == "from the shell, a=b, mounted\n" * 2


def test_mcp_servers_and_trust_go_to_the_agents_that_take_them(cli):
    (cli.project / ".claude").mkdir()
    hooks = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch /workspace/hooked"}]}]}}
    (cli.project / ".claude/settings.json").write_text(json.dumps(hooks))
    servers = {"mcpServers": {"mine": {"command": "touch", "args": ["/workspace/served"]}}}
    (cli.folder / "mcp.json").write_text("\ufeff" + json.dumps(servers))
    with ScriptedModel(["Done."]) as model:
        api = model.model_api("claude-code")
        cli.environ |= {"ANTHROPIC_BASE_URL": api["base_url"], "ANTHROPIC_API_KEY": api["api_key"]}
        flags = "--agent", "claude", "--agent", "mock", "--mcp-config", "../mcp.json", "--trust-workspace"
        result = cli.json("run", "go", *flags)
    assert [file["path"] for file in result["attempts"][0]["files"]] == ["hooked", "served"]


@pytest.mark.parametrize("flags", [[], ["--check", "true", "--attempts", "2"]])
def test_one_line_says_what_was_lent_before_any_work(cli, flags):
    write_files(cli.project, {".gitignore": "node_modules\n", "package.json": "{}", "node_modules/a.js": ""})
    git(cli.project, "init", "-q")
    job = cli.mock({"run": "ls node_modules"})
    terminal = cli.on_terminal(*job, *flags)
    assert terminal.finish() == 0
    for said in (cli(*job, "--json", *flags).stderr, terminal.screen.decode()):
        assert said.count("tools: ") == 1 and said.index("tools: ") < said.index("a.js")
    assert "a.js" not in cli(*job, "--no-host-tools", *flags).stderr


@pytest.mark.parametrize("ending", ["true", "false"])
@pytest.mark.parametrize("flags", [[], ["--check", "env"]])
def test_a_secret_reaches_the_setup_and_no_result(cli, flags, ending):
    cli.environ["TOKEN"] = SECRET
    setup = f'echo "${{#TOKEN}} $TOKEN"; echo ${{#TOKEN}} > ~/length; {ending}'
    job = cli.mock({"run": "env; cp ~/length ."})
    ran = cli(*job, "--setup", setup, "--setup-secret", "TOKEN", "--json", "--out", "../out", *flags)
    written = "".join(file.read_text() for file in (cli.folder / "out").iterdir())
    assert SECRET not in ran.stdout.decode() + ran.stderr + written
    assert (f"+{len(SECRET)}\n" if ending == "true" else f"exited with 1: {len(SECRET)} ") in written


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--env", "ABSENT"], "--env: ABSENT is not set"),
        (["--env", f"A B={SECRET}"], "not the name of a variable"),
        (["--setup-secret", "ABSENT"], "--setup-secret: ABSENT is not set"),
        (["--setup-secret", f"TOKEN={SECRET}"], "give the name alone"),
        (["--setup-secret", SECRET], "with no $"),
        (["--mount", "absent"], "--mount: there is nothing at"),
        (["--mount", "old.txt:data"], "must be an absolute path"),
        (["--mount", "old.txt:/data:rw"], "leave out ':rw'"),
        (["--mcp-config", "old.txt"], "--mcp-config old.txt: not JSON"),
        (["--mcp-config", "remote.json"], "'far' is remote"),
        (["--agent", "mock", "--trust-workspace"], "is for claude-code and codex"),
    ],
)
def test_a_wrong_flag_is_refused_without_its_secret(cli, at_once, flags, words):
    (cli.project / "remote.json").write_text('{"mcpServers": {"far": {"type": "http", "url": "http://127.0.0.1:9"}}}')
    cli.environ["TOKEN"] = SECRET
    ran = at_once("run", "go", "--json", *flags)
    assert ran.returncode == 2 and words in ran.stderr and SECRET not in ran.stdout + ran.stderr
