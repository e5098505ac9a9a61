import json
import shutil
import subprocess
from pathlib import Path
from textwrap import indent

import yaml

from pinfold.testing import Reply, ScriptedModel
from support.manual import load, runs_each
from support.repos import make_repo

ROOT = Path(__file__).parents[2]
WORKFLOW = (ROOT / "examples/ci/github.yml").read_text()


def actionlint(folder, workflow):
    assert shutil.which("actionlint"), "there is no actionlint; `make test` installs it"
    make_repo(folder, {".github/workflows/pinfold.yml": workflow, "action.yml": (ROOT / "action.yml").read_text()})
    done = subprocess.run(["actionlint", "-oneline"], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_workflow_passes_actionlint(tmp_path):
    assert actionlint(tmp_path / "as-given", WORKFLOW) == (0, "")
    # Only of a local action does it check the inputs and outputs.
    local = WORKFLOW.replace("uses: YOUR-ORG/pinfold@COMMIT", "uses: ./")
    assert actionlint(tmp_path / "local", local) == (0, "")
    code, said = actionlint(tmp_path / "mistyped", local.replace("budget-usd:", "budget:"))
    assert code == 1 and '"budget"' in said


def test_the_workflow_for_issues_passes_actionlint(tmp_path):
    workflow = (ROOT / "examples/ci/issue-to-pull-request.yml").read_text()
    assert actionlint(tmp_path / "local", workflow.replace("uses: YOUR-ORG/pinfold@COMMIT", "uses: ./")) == (0, "")


@runs_each("docs/ci.md yaml")
def test_the_manuals_steps_pass_actionlint(block, tmp_path):
    def lint(steps):
        job = "on: push\njobs:\n  fix:\n    runs-on: ubuntu-24.04\n    steps:\n"
        return actionlint(tmp_path / "repo", job + indent(steps.read_text(), "      "))

    assert load(block, tmp_path / "steps.yml", lint, fill={"YOUR-ORG/pinfold@COMMIT": "./"}) == (0, "")


def test_the_script_of_the_gitlab_job_leaves_a_checked_patch_in_its_artifacts(daemon, tmp_path):
    job = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())["pinfold"]
    test = "import app, unittest\nclass T(unittest.TestCase):\n    def test(self): assert app.X == 22\n"
    repo = make_repo(tmp_path / "repo", {"app.py": "X = 1\n", "test_app.py": test})
    with ScriptedModel([Reply(shell="echo 'X = 22' > app.py"), Reply("Done.")]) as model:
        api = model.model_api("claude-code")
        env = daemon.env | {name: variable["value"] for name, variable in job["variables"].items()}
        env |= {"ANTHROPIC_BASE_URL": api["base_url"], "ANTHROPIC_API_KEY": api["api_key"]}
        env["PINFOLD_SOCKET"] = str(daemon.socket)
        command = ["bash", "-eo", "pipefail", "-c", "\n".join(job["script"])]
        done = subprocess.run(command, cwd=repo, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (artifacts,) = job["artifacts"]["paths"]
    result = json.loads((repo / artifacts / "result.json").read_text())
    assert (result["check"]["verdict"], [file["path"] for file in result["files"]]) == ("fixed", ["app.py"])
