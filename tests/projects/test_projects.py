"""Public projects get `fixed` with `--check` as the only flag. `make test-projects` prepares them, and runs this."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from pinfold.sandbox.guest_bundle import remove_folder
from projects.catalogue import PROJECTS
from support.users import USERS, as_ordinary_user, give, uid_of

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module", params=USERS)
def user(request):
    return request.param


@pytest.fixture(scope="module")
def home(user):
    assert "PINFOLD_TEST_HOME" in os.environ, "run these tests with `make test-projects`, which fetches the projects"
    home = Path(os.environ["PINFOLD_TEST_HOME"])
    subprocess.run(["chown", "-hR", f"{uid_of(user)}:{uid_of(user) if os.geteuid() == 0 else ''}", home], check=True)
    return home


@pytest.fixture
def in_shell(home, user, project, tmp_path):
    """Runs a command as the project's user does."""
    wrapper = as_ordinary_user(home, give(tmp_path, uid_of(user))) if uid_of(user) != os.geteuid() else []
    env = {**project.shell(home), "LANG": "C.UTF-8", "PINFOLD_STATE_DIR": str(tmp_path / "state")}
    env["DOCKER_HOST"] = f"unix://{tmp_path}/no-engine.sock"

    def run(*command):
        return subprocess.run([*wrapper, *command], cwd=project.folder(home), env=env, capture_output=True, text=True)

    yield run
    run(sys.executable, "-m", "pinfold", "daemon", "stop", "--all")
    remove_folder(tmp_path / "state")


@pytest.mark.parametrize("project", PROJECTS, ids=lambda project: project.name)
def test_a_seeded_bug_is_fixed_with_the_users_own_tools(project, home, in_shell, tmp_path):
    version = in_shell("sh", "-ec", project.version)
    assert version.returncode == 0, version.stderr
    path, right, wrong = project.bug
    edit = f"from pathlib import Path; p = Path({path!r}); p.write_text(p.read_text().replace({wrong!r}, {right!r}))"
    same_runtime = f'[ "$({project.version})" = {shlex.quote(version.stdout.strip())} ]'
    script = tmp_path / "script.json"
    script.write_text(json.dumps([[{"run": f"{same_runtime} && python3 -c {shlex.quote(edit)}"}]]))

    agent = ["--agent", "mock", "--script", script, "--json"]
    done = in_shell(sys.executable, "-m", "pinfold", "run", "Fix the bug.", *agent, "--check", project.check)

    assert done.returncode == 0, done.stderr + done.stdout
    result = json.loads(done.stdout)
    assert (result["check"]["verdict"], [file["path"] for file in result["files"]]) == ("fixed", [path])
    assert subprocess.check_output(["find", home, "-cnewer", script], text=True) == ""
