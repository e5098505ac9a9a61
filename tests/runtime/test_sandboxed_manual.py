import subprocess
import sys
from textwrap import indent

import pytest

from pinfold.testing import Reply
from support.manual import run_example, runs
from support.mcp import MCP_SERVER
from support.repos import make_repo


@runs("docs/runtime/sandboxed.md python")
@pytest.mark.long
def test_the_examples_run(blocks, make_daemon, model, tmp_path):
    model.add(
        Reply("It was the smallest change.", when="Why did you do that?"),
        Reply(calls=[("mcp__pinfold__ticket", {"number": 7})], when="see ticket 7"),
        Reply(shell="echo '# fixed' >> auth.py", when="an empty password is accepted"),
        Reply(shell="tail -1 auth.py | rev", when="Review the changes."),
        Reply("Approved.", when="dexif #"),
        *(Reply(shell=f"touch {name}", when=f"Add a {name}.") for name in ("readme", "changelog", "licence")),
        Reply(shell="touch login.py", when="No module named 'login'"),
        Reply(calls=[("shell", {"command": "wc -l auth.py"})], when="Count the lines"),
        Reply("It has one.", when="1 auth.py"),
        Reply(calls=[("docs_where", {}), ("write_file", {"path": "a.md", "content": "Qubits."})], when="Take notes"),
    )
    daemon = make_daemon({"sandbox": {"backend": "bubblewrap"}}).start()
    project = make_repo(tmp_path / "project", {"auth.py": "pass\n", "docs_server.py": MCP_SERVER, "workspace/b": ""})
    env = daemon.env | {"SEARXNG_URL": model.base_url("claude-code")}
    for vendor, kind in ("ANTHROPIC", "claude-code"), ("OPENAI", "codex"):
        env |= {f"{vendor}_{name.upper()}": value for name, value in model.model_api(kind).items()}
    body = indent("\n".join(blocks), "    ")
    assert run_example(f"import anyio\nasync def main():\n{body}\nanyio.run(main)", project, env).splitlines() == [
        "stop ['auth.py']",
        "It was the smallest change. Approved.",
        "['changelog', 'licence', 'readme']",
        "applied",
        "goal_achieved 2",
        "It has one.",
        "[('docs_where', None), ('write_file', None)]",
    ]
    assert (project / "workspace/a.md").read_text() == "Qubits."


@pytest.mark.long
def test_the_example_workflow_survives_a_kill_and_ends_in_one_verified_patch(pytestconfig, tmp_path):
    command = [sys.executable, pytestconfig.rootpath / "examples/workflow.py", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as first:
        has_fixed_one = any(line.startswith(("slug:", "initials:")) for line in first.stdout)
        first.kill()
    done = subprocess.run(command, capture_output=True, text=True)
    assert (has_fixed_one, done.returncode, done.stderr) == (True, 0, ""), done.stdout
    assert "SCRIPTED" in done.stdout and done.stdout.count("(replayed)") >= 2
    assert "verify: the merged patch has the verdict fixed" in done.stdout
    assert [line for line in done.stdout.splitlines() if line.startswith("+ ")] == [
        '+    return "".join(word[0] for word in name.split())',
        '+    return "-".join(title.lower().split())',
    ]
    assert list(tmp_path.iterdir()) == []
