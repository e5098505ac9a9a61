"""`pinfold check`. Each flag that it offers is pasted back, and must cure the failure."""

import json
import os
import shlex
import signal
import subprocess
import uuid
from urllib.parse import urlsplit

import pytest

from pinfold.testing import Reply, ScriptedModel
from support.manual import assert_shows, new_user, run_shell, runs, runs_each
from support.repos import git, make_repo, write_files
from support.rpc import eventually


def assert_cured(cli, command, kind, *flags):
    failed = cli("check", command, "--json", *flags)
    causes = json.loads(failed.stdout)["causes"]
    assert failed.returncode in (2, 3) and [cause["kind"] for cause in causes] == [kind], failed.stderr
    assert f"; add {causes[0]['flags']}" in failed.stderr
    assert cli.json("check", command, *flags, *shlex.split(causes[0]["flags"]))["causes"] == []


@pytest.fixture
def ignoring(cli):
    write_files(cli.project, {".gitignore": "*.local\n__pycache__\n", "a/b/c/it's [1].local": "", "__pycache__/x": ""})
    git(cli.project, "init", "-q")


def test_an_ignored_file_that_the_output_names(cli, ignoring):
    (cli.project / "t.py").write_text('open("a/b/c/it\'s [1].local")')
    assert_cured(cli, "python3 t.py", "file")


def test_an_ignored_file_that_nothing_names(cli):
    write_files(cli.project, {".gitignore": "*.local\n__pycache__\n", "x.local": "", "__pycache__/x": ""})
    git(cli.project, "init", "-q")
    assert_cured(cli, "ls | grep -q local", "file")


def test_a_program_among_dependencies_that_were_not_lent(cli):
    files = {".gitignore": "node_modules\n", "package.json": "{}", "node_modules/.bin/lint": "#!/bin/sh\n"}
    write_files(cli.project, files)
    (cli.project / "node_modules/.bin/lint").chmod(0o755)
    git(cli.project, "init", "-q")
    assert_cured(cli, "PATH=node_modules/.bin:$PATH lint", "file", "--no-host-tools")


def test_a_file_outside_the_folder(cli):
    (cli.folder / "data").touch()
    assert_cured(cli, f"cat {cli.folder}/data", "file")


def test_a_variable(cli):
    cli.environ["DATABASE_URL"] = "made-up"
    assert_cured(cli, "python3 -c 'import os; os.environ[\"DATABASE_URL\"]'", "variable")


@pytest.mark.parametrize("in_setup", [False, True])
def test_a_blocked_host(cli, in_setup):
    with ScriptedModel([]) as server:
        fetch = f"curl -sS --noproxy '' -p -o /dev/null http://{urlsplit(server.base_url('codex')).netloc}/"
        assert_cured(cli, "true" if in_setup else fetch, "host", *(["--setup", fetch] if in_setup else []))


@pytest.mark.parametrize("flags", [[], ["--no-host-tools"]])
def test_a_program_of_the_users_shell(cli, flags):
    write_files(cli.folder, {"bin/my-linter": "#!/bin/sh\n"})
    (cli.folder / "bin/my-linter").chmod(0o755)
    (cli.project / "Makefile").write_text("test:\n\tmy-linter\n")
    cli.environ["PATH"] += f":{cli.folder}/bin"
    for _ in range(3):  # lending, which is offered first, need not take such a folder
        if (ran := cli("check", "make test", "--json", *flags)).returncode == 0:
            return
        [cause] = json.loads(ran.stdout)["causes"]
        assert cause["kind"] == "program" and f"{cli.folder}/bin/my-linter" in cause["message"]
        flags = [*flags, *shlex.split(cause["flags"])]
    pytest.fail(ran.stderr)


def test_a_program_that_is_nowhere_and_output_that_stays_text(cli):
    ran = cli("check", r"printf '\033[2J\n::error::x\n'; pytset")
    assert ran.returncode == 3 and "there is no program pytset, in the sandbox or in this shell" in ran.stderr
    assert b"\x1b" not in ran.stdout and b"\n::" not in ran.stdout and b"pytset: not found" in ran.stdout


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["true"], 0, "The check passed, on bubblewrap."),
        (["false"], 3, "Nothing that it names is missing"),
        (["true &&"], 2, "not a valid command"),
        (["true", "--setup", "echo no-$((1+1)); false"], 2, "no-2"),
        (["sleep 999", "--timeout", "1s"], 4, "raise --timeout"),
        ([], 2, "pinfold init"),
        ([" "], 2, "is empty"),
    ],
)
def test_each_ending_leaves_no_session(cli, client, args, code, words):
    before = client.list_sessions()
    ran = cli("check", *args, "--json")
    assert ran.returncode == code and words in ran.stderr, ran.stderr
    assert client.list_sessions() == before


def test_a_signal_leaves_no_session(cli, client):
    process = cli.start("check", "sleep 999")
    eventually(lambda: client.list_sessions(state="idle", labels={"helper": "check"}))
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130 and client.list_sessions(labels={"helper": "check"}) == []


def test_keys_for_agents_need_no_approval_here(cli):
    (cli.project / "pinfold.toml").write_text('check = "cat old.txt"\nagent = "codex"\nbudget_usd = 9\n')
    assert cli.text("check") == "old\n"


@runs("docs/projects.md sh --include", "docs/projects.md text")
def test_the_manuals_failure(blocks, cli):
    commands, printed = blocks
    write_files(cli.project, {".gitignore": ".env*\n", ".env.test": "A=1\n", "test.sh": "cat .env.test\n"})
    git(cli.project, "init", "-q")
    ran = run_shell(commands, cli.project, cli.environ)
    assert "exit 3" in ran.stdout
    assert_shows(printed, "".join(ran.stderr[ran.stderr.index("The check failed") :].splitlines(True)[:2]))


@runs_each("docs/projects.md sh pinfold init")
def test_from_init_to_a_fix(block, tmp_path):
    test = "import app, unittest\nclass T(unittest.TestCase):\n    def test(self): assert app.X > 0\n"
    project = make_repo(tmp_path / "app", {".gitignore": "__pycache__\n", "app.py": "X = 1\n", "test_app.py": test})
    model = ScriptedModel([Reply(shell="echo 'X = 22' > app.py"), "Done."])
    with model, new_user(tmp_path / "home", model) as env:
        ran = run_shell(block, project, env)
    assert "verdict: passed; `python3 -m unittest`" in ran.stderr and (project / "app.py").read_text() == "X = 22\n"


@runs_each("docs/projects.md sh docker build")
def test_a_dev_container(block, tmp_path, model):
    base, name = os.environ.get("PINFOLD_TEST_IMAGE", "pinfold-test:latest"), f"pinfold-test-{uuid.uuid4().hex}"
    files = {
        ".devcontainer/Dockerfile": f"FROM {base}\nCOPY --chown=0 make /opt/dev/\nENV PATH=/opt/dev:$PATH\n",
        ".devcontainer/make": '#!/bin/sh\necho "the image\'s own $1"\n',
    }
    write_files(project := tmp_path / "app", files)
    (project / ".devcontainer/make").chmod(0o755)
    with new_user(tmp_path / "home", model) as env:
        del env["DOCKER_HOST"]
        env |= {key: os.environ[key] for key in ("DOCKER_HOST",) if key in os.environ}
        try:
            fill = {"app-dev": f"{name}-dev", "app-sandbox": name}
            ran = run_shell(block, project, env, fill=fill)
            fork = f"pinfold fork $(pinfold run go --agent mock --image {name} --json | jq -r .sessionId)"
            assert "own fork" in run_shell(f"pinfold exec $({fork}) make fork", project, env).stdout
            assert "the image's own test" in ran.stdout and ".devcontainer was not used" not in ran.stderr
            assert (
                ".devcontainer was not used"
                in run_shell("pinfold check true --backend bubblewrap", project, env).stderr
            )
        finally:
            subprocess.run(["docker", "rmi", "-f", name, f"{name}-dev"], env=env, capture_output=True)
