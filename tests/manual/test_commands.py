"""The commands of the README and the guides, as a new user types them."""

import json
import os
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from pinfold.testing import Reply, ScriptedModel
from support.manual import assert_shows, new_user, run_shell, runs, runs_each
from support.repos import git, make_repo

BROKEN = {
    ".gitignore": "__pycache__/\n",
    "Makefile": "test:\n\tpython3 -m unittest\n",
    "app.py": "X = 1\n",
    "tests/__init__.py": "",
    "tests/test_app.py": "import app, unittest\nclass T(unittest.TestCase):\n    def test(self): assert app.X == 22\n",
}
FIXED = "X = 22\n"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """Both agents fix the test, in every session: they end once the command's output has come back."""
    fix = Reply(shell="echo 'X = 22' > app.py; echo edited-$((6 * 7))", times=None)
    with (
        ScriptedModel([Reply("Fixed.", when="edited-42", times=None), fix]) as model,
        new_user(tmp_path_factory.mktemp("home"), model) as env,
    ):
        yield env


@pytest.fixture
def project(tmp_path):
    return make_repo(tmp_path / "project", BROKEN)


@runs_each("README.md sh pinfold run")
def test_the_first_run_fixes_the_repository(block, user, tmp_path):
    project = make_repo(Path(user["HOME"], "my-repo"), BROKEN)
    run_shell(block, tmp_path, user)
    assert (project / "app.py").read_text() == FIXED


@runs_each("docs/checks.md sh")
def test_a_checked_job_leaves_its_results(block, user, project):
    run_shell(block, project, user)
    attempts = json.loads((project / "results/result.json").read_text())["attempts"]
    assert [attempt["verdict"] for attempt in attempts] == ["fixed"] * max(1, block.count("--agent"))
    assert f"+{FIXED}" in (project / "results/changes.patch").read_text()


@runs_each("docs/setup.md sh --setup")
def test_what_setup_installs_serves_the_check(block, user, tmp_path):
    package = {"dependencies": {"tool": "file:tool"}, "scripts": {"test": "node node_modules/tool && make test"}}
    packages = {"": package, "tool": {}, "node_modules/tool": {"resolved": "tool", "link": True}}
    files = {
        ".npmrc": "offline=true\naudit=false\nupdate-notifier=false\n",
        "package.json": json.dumps(package),
        "package-lock.json": json.dumps({"lockfileVersion": 3, "packages": packages}),
        "tool/package.json": "{}",
        "tool/index.js": "",
    }
    project = make_repo(tmp_path / "project", BROKEN | files)
    ran = run_shell(block, project, user, fill={"registry.npmjs.org": urlsplit(user["ANTHROPIC_BASE_URL"]).netloc})
    assert f"+{FIXED}" in ran.stdout and ran.stdout.count("diff --git") == 1


@runs_each("docs/security.md sh")
def test_nothing_gets_out(block, user, tmp_path):
    rows = [line.split()[:2] for line in run_shell(block, tmp_path, user).stdout.splitlines()]
    assert ["held", "bubblewrap"] in rows and ["missing", "docker"] in rows


def fixing_session(folder, env):
    """The id of a finished session on that folder. Its results are in ~/out."""
    script = json.dumps([[{"run": "echo 'X = 22' > app.py"}]])
    Path(env["HOME"], "script.json").write_text(script)
    ran = run_shell("pinfold run Fix --agent mock --script ~/script.json --out ~/out --json", folder, env)
    return json.loads(ran.stdout)["sessionId"]


@runs("docs/applying.md sh pinfold apply", "docs/applying.md sh git apply")
def test_each_way_to_apply_a_patch(blocks, user, tmp_path):
    by_pinfold, by_git = blocks
    top = make_repo(tmp_path / "top", {"services/api/app.py": BROKEN["app.py"]})
    session = fixing_session(top / "services/api", user)
    run_shell(by_git, top, user, fill={"/path/to": "~/out"})
    assert (top / "services/api/app.py").read_text() == FIXED
    git(top, "restore", ".")
    run_shell(by_pinfold, tmp_path, user, fill={"3f9a": session[:8]})
    assert (top / "services/api/app.py").read_text() == FIXED
    assert git(top, "show", "fix/parser:services/api/app.py").decode() == FIXED


@runs("docs/operations.md text", "docs/operations.md sh sqlite3", "docs/operations.md sh tar")
def test_the_log_and_both_backups_hold_a_session(blocks, model, project, tmp_path):
    log_line, while_running, whole = blocks
    with new_user(tmp_path / "home", model) as env:
        session, state = fixing_session(project, env), tmp_path / "home/.local/state/pinfold"
        run_shell(while_running + whole, tmp_path, env)
        (ended,) = (line for line in (state / "daemon.log").read_text().splitlines(True) if "ended:" in line)
        assert_shows(log_line, ended, varying=[r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{3}", r"\b[0-9a-f]{16}\b"])
        with closing(sqlite3.connect(tmp_path / "events.db")) as copy:
            assert any(session in row for row in copy.iterdump())
        state.rename(tmp_path / "aside")
        restored = run_shell(f"tar -C ~/.local/state -xzf pinfold.tar.gz\npinfold diff {session}", tmp_path, env)
    assert f"+{FIXED}" in restored.stdout


@runs_each("docs/operations.md sh service install")
def test_the_units_are_written(block, tmp_path):
    for folder in ("bin", "system-units"):
        (tmp_path / folder).mkdir()
    (tmp_path / "passwd").write_text("root:x:0:0::/root:/bin/sh\nci:x:1500:1500::/home/ci:/bin/sh\n")
    namespace = [
        *("bwrap", "--unshare-user", "--uid", "0", "--dev-bind", "/", "/", "--tmpfs", "/opt"),
        *(word for each in Path("/opt").glob("*") if each.name != "pinfold" for word in ("--ro-bind-try", each, each)),
        *("--symlink", shutil.which("pinfold"), "/opt/pinfold/bin/pinfold"),
        *("--bind", tmp_path / "system-units", "/etc/systemd/system", "--ro-bind", tmp_path / "passwd", "/etc/passwd"),
    ]
    (as_root := tmp_path / "bin/as-root").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, namespace))} "$@"\n')
    as_root.chmod(0o755)
    ran = run_shell(block, tmp_path, {"HOME": str(tmp_path), "PATH": f"{as_root.parent}:{os.environ['PATH']}"})
    assert "sudo systemctl enable --now pinfold@ci.socket" in ran.stdout and "systemctl link" not in ran.stdout
    assert sorted(os.listdir(tmp_path / ".config/systemd/user")) == ["pinfold.service", "pinfold.socket"]
    assert sorted(unit.suffix for unit in tmp_path.glob("system-units/pinfold@*")) == [".d", ".service", ".socket"]
