from pinfold.testing import Reply, ScriptedModel
from support.manual import new_user, run_shell, runs_each
from support.repos import make_repo

OUTDATED = {
    ".gitignore": "__pycache__/\n",
    "Makefile": "test:\n\tpython3 -m unittest\n",
    "app.py": "X = 22\n",
    "tests/__init__.py": "",
    "tests/test_app.py": "import app, unittest\nclass T(unittest.TestCase):\n    def test(self): assert app.X == 1\n",
}


@runs_each("docs/verdicts.md sh")
def test_a_freed_test_is_updated(block, tmp_path):
    replies = [Reply(shell="sed -i 's/== 1/== 22/' tests/test_app.py"), Reply("Updated.")]
    with ScriptedModel(replies) as model, new_user(tmp_path / "home", model) as env:
        ran = run_shell(block, make_repo(tmp_path / "project", OUTDATED), env)
    assert "fixed" in ran.stderr and "app.X == 22" in ran.stdout
