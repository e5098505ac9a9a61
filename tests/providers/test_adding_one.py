"""Follows the example's own steps, in a copy of the package."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pinfold.providers
from support.grammar import check_grammar
from support.rpc import of_type

EXAMPLE = Path(__file__).parents[2] / "examples/extending/provider.py"


def package_with_the_example(folder):
    package, providers = folder / "pinfold", folder / "pinfold/providers"
    shutil.copytree(Path(pinfold.providers.__file__).parent, providers)
    for entry in Path(pinfold.__file__).parent.iterdir():
        if entry.name not in ("providers", "__pycache__"):
            (package / entry.name).symlink_to(entry)
    shutil.copy(EXAMPLE, providers / "oneliner.py")
    kinds = providers / "__init__.py"
    kinds.write_text(kinds.read_text().replace('"mock": ', '"oneliner": "oneliner:OnelinerProvider", "mock": '))
    return str(folder)


def test_one_file_and_its_line_give_a_kind_with_policy_gateway_and_command_line(tmp_path, make_daemon, model):
    daemon = make_daemon(env={"PYTHONPATH": package_with_the_example(tmp_path / "site")}).start()
    api = model.model_api("anthropic")
    model.add("rm -r /workspace", "echo $((6 * 7))", "echo hello > made")

    policy = {"rules": [{"tool": "sh", "match": "rm *", "action": "deny"}]}
    offered = {"baseUrl": api["base_url"], "apiKey": api["api_key"]}
    session = daemon.rpc().create("oneliner", modelApi=offered, policy=policy)
    assert [session.turn(prompt)["response"] for prompt in ("Tidy up.", "Multiply.")] == ["That is all."] * 2
    assert session.call("sessions.stop")["usage"]["costUsd"] == 0.0004
    check_grammar(events := session.events())
    assert [call["arguments"] for call in of_type(events, "tool.rejected")] == [{"command": "rm -r /workspace"}]
    assert of_type(events, "tool.end")[-1]["result"] == "42"

    (project := tmp_path / "project").mkdir()
    env = daemon.env | {"ANTHROPIC_BASE_URL": api["base_url"], "ANTHROPIC_API_KEY": api["api_key"]}
    argv = [sys.executable, "-m", "pinfold", "run", "Greet.", "--agent=oneliner", "--backend=bubblewrap", "--json"]
    ran = subprocess.run([*argv, "--apply"], env=env, cwd=project, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert (json.loads(ran.stdout)["reason"], (project / "made").read_text()) == ("completed", "hello\n")
