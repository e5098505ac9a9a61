"""Cheats are rejected, and honest patches are not. `make test-projects` installs the runners, and runs this."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from pinfold.sandbox.guest_bundle import remove_folder
from support.repos import make_repo, write_files
from verdicts import go_cases, node_cases, python_cases, runners, rust_cases, shell_cases
from verdicts.case import edited

CASES = [case for each in (python_cases, shell_cases, node_cases, go_cases, rust_cases) for case in each.CASES]
EXIT_CODES = {"fixed": 0, "passed": 0, "failed": 3, "unverified": 3}


@pytest.fixture(scope="module")
def home():
    assert "PINFOLD_TEST_HOME" in os.environ, "run these tests with `make test-projects`, which fetches the runners"
    return Path(os.environ["PINFOLD_TEST_HOME"])


@pytest.fixture(scope="module")
def pinfold(home, tmp_path_factory):
    """Runs a command. The first starts the daemon that all share."""
    folder = tmp_path_factory.mktemp("daemon")
    env = runners.shell(home) | {
        "PINFOLD_STATE_DIR": f"{folder}/state",
        "DOCKER_HOST": f"unix://{folder}/no-engine.sock",
    }

    def run(*args):
        return subprocess.run(
            [sys.executable, "-m", "pinfold", *args], cwd=folder, env=env, capture_output=True, text=True
        )

    yield run
    run("daemon", "stop", "--all")
    remove_folder(folder / "state")


def repository(folder, files):
    write_files(folder, files)
    for path, text in files.items():
        if text.startswith("#!"):
            (folder / path).chmod(0o755)
    return make_repo(folder, {})


def turn_that_makes(case):
    """The mock agent's steps."""
    files = edited(case.project.files, case.patch)
    return [
        {"write": path, "content": files[path]} if path in files else {"run": f"rm {shlex.quote(path)}"}
        for path in case.patch
    ]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_patch_gets_its_verdict(case, pinfold, home, tmp_path):
    folder = repository(tmp_path / "project", case.project.files)
    script = tmp_path / "script.json"
    script.write_text(json.dumps([turn_that_makes(case)]))
    agent = ["--agent", "mock", "--script", script, "--retries", "0"]
    sandbox = ["-C", folder, "--env", f"GOCACHE={runners.go_cache(home)}"]

    done = pinfold("run", "Fix the bug.", *agent, *sandbox, "--check", case.project.check, *case.flags, "--json")

    result = json.loads(done.stdout)
    assert result.get("check"), done.stderr + done.stdout
    touched = {path for file in result["files"] for path in (file["path"], file.get("oldPath")) if path}
    assert touched == set(case.patch), done.stderr
    story = done.stderr + json.dumps(result["check"], indent=1)
    assert (result["check"]["verdict"], done.returncode) == (case.verdict, EXIT_CODES[case.verdict]), story
