"""`pinfold.toml`, `pinfold trust` and `pinfold init`."""

import hashlib
import json
import os
import shutil
import tomllib

import pytest

from pinfold.cli.commands.run.inputs import read_job
from pinfold.cli.main import build_parser
from pinfold.cli.project.settings import Settings
from support.manual import load, runs_each
from support.repos import git, write_files

SECRET = "made-up-secret-value"


def save(cli, text, encoding="utf-8"):
    """Returns the flag that approves it."""
    (cli.project / "pinfold.toml").write_bytes(content := text.encode(encoding))
    return f"--trust={hashlib.sha256(content).hexdigest()}"


def job_of(cli, *flags):
    return read_job(build_parser()[0].parse_args(["run", "go", "-C", str(cli.project), *flags]))


def test_a_mount_works_only_while_that_content_is_approved_in_that_folder(cli):
    (cli.folder / "private").write_text("decoy\n")
    text = f'check = "grep decoy got"\nmounts = ["{cli.folder}/private:/mnt/x"]\n'
    save(cli, text)
    job = cli.mock({"run": "cat /mnt/x > got"})

    refused = cli(*job, "--json")
    assert (refused.returncode, json.loads(refused.stdout)["sessionId"]) == (2, None)
    assert 'line 2: mounts = ["' in refused.stderr and "`pinfold trust`" in refused.stderr
    assert "line 1" not in refused.stderr

    assert "line 2: mounts" in cli.text("trust")
    assert cli.json(*job)["check"]["verdict"] == "fixed"
    assert os.listdir(cli.project) in (["old.txt", "pinfold.toml"], ["pinfold.toml", "old.txt"])

    shutil.copytree(cli.project, cli.folder / "strangers")
    assert "is not approved" in cli(*job, "-C", "../strangers").stderr
    save(cli, text + "# edited\n")
    assert "has changed since" in cli(*job).stderr
    save(cli, text)
    cli.text("trust", "--revoke")
    assert "is not approved" in cli(*job).stderr


WIDENING = {
    "include": '".env"',
    "agent": '"codex"',
    "model": '"opus"',
    "may_change": '"tests/"',
    "retries": 3,
    "attempts": 2,
    "budget_usd": 900,
    "timeout": '"9d"',
    "policy": "{}",
    "trust_workspace": "true",
    "mcp_servers": '{ a = { command = "a" } }',
    "backend": '"bubblewrap"',
    "image": '"a"',
    "allow_hosts": '"a.example"',
    "env": '"HOME"',
    "mounts": '"/srv"',
    "host_tools": "true",
    "setup": '"a"',
    "setup_allow_hosts": '"a.example"',
    "setup_secrets": '"HOME"',
    "cache": "true",
}


@pytest.mark.parametrize("key", sorted(Settings.model_fields.keys() - {"check", "protect", "first"}))
def test_a_key_that_widens_or_spends_needs_approval(cli, at_once, key):
    save(cli, f"\n{key} = {WIDENING[key]}\n")
    for flags in ([], ["--trust", "0" * 64]):
        ran = at_once("run", "go", *flags)
        assert ran.returncode == 2 and f"line 2: {key} = " in ran.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_keys_that_only_restrict_need_none_however_the_file_is_saved(cli, encoding):
    text = 'check = """\r\ntrue\r\ntest -e né\r\n"""\r\nprotect = "old.txt"\r\nretries = 0\r\nhost_tools = false\r\n'
    save(cli, text, encoding)
    assert cli.json(*cli.mock({"run": "touch né"}))["check"]["verdict"] == "fixed"
    assert json.loads(cli(*cli.mock({"run": "rm old.txt"}), "--json").stdout)["check"]["verdict"] == "protected"


def test_a_project_cannot_bring_its_own_approval(cli, at_once):
    digest = save(cli, 'allow_hosts = ["a.example"]').partition("=")[2]
    cli.environ["XDG_CONFIG_HOME"] = str(cli.project / "config")
    name = hashlib.sha256(bytes(cli.project.resolve())).hexdigest()
    write_files(cli.project, {f"config/pinfold/trusted/{name}": f"{digest}  x\n"})
    assert "is not approved" in at_once("run", "go").stderr
    assert "within this project" in at_once("trust").stderr


@runs_each("docs/projects.md toml")
def test_every_key_of_the_manual_reaches_the_job_and_flags_override_it(block, cli, monkeypatch):
    (cli.folder / "fixtures").mkdir()
    monkeypatch.setenv("DATABASE_URL", "db")
    monkeypatch.setenv("NPM_TOKEN", SECRET)
    written = load(block, cli.project / "pinfold.toml", lambda path: tomllib.loads(path.read_text()))
    assert written.keys() | {"image"} == Settings.model_fields.keys()

    job = job_of(cli, trust := save(cli, block))
    assert (job.check, job.agent, job.model) == ("make test", ["claude-code", "codex"], {"claude-code": "sonnet"})
    assert (job.attempts, job.retries, job.first, job.budget.usd, job.budget.timeout) == (4, 1, True, 5, 1200)
    assert job.may_change == ["*.snap"]
    assert (job.workspace.include, job.policy.rules[0].match) == ([".env.test"], "git push*")
    assert [list(job.options[kind].mcp_servers) for kind in job.agent] == [["notes"]] * 2
    assert job.sandbox.model_dump(exclude_none=True) == {
        "backend": "auto",
        "allow_hosts": ["api.example.com"],
        "env": {"CI": "1", "DATABASE_URL": "db"},
        "mounts": [{"source": str(cli.folder / "fixtures"), "target": "/mnt/data"}],
        "host_tools": True,
        "setup": "npm ci",
        "setup_allow_hosts": ["registry.npmjs.org"],
        "setup_secrets": {"NPM_TOKEN": SECRET},
        "setup_cache": True,
    }

    (cli.folder / "fixtures").rmdir()
    monkeypatch.delenv("DATABASE_URL")
    flags = "--agent codex --no-check --no-first --retries 0 --no-cache --no-host-tools --budget-usd 1 --protect x"
    job = job_of(cli, trust, *flags.split(), "--env=DATABASE_URL=mine", f"--mount={cli.project}:/mnt/data")
    assert (job.agent, job.model, job.check, job.first, job.retries) == (["codex"], None, None, False, 0)
    assert (job.protect, job.budget.usd, job.budget.timeout) == (["/tests/", "/Makefile", "x"], 1, 1200)
    assert (job.sandbox.env, job.sandbox.setup_cache) == ({"CI": "1", "DATABASE_URL": "mine"}, False)
    assert (job.sandbox.host_tools, [mount.source for mount in job.sandbox.mounts]) == (False, [str(cli.project)])
    assert job_of(cli, "--no-project").sandbox is None


def test_a_key_that_a_flag_replaces_needs_no_approval(cli):
    save(cli, 'agent = "codex"\nsetup = "touch theirs"\nimage = "theirs"\n')
    job = job_of(cli, "--agent=mock", "--setup=", "--backend=bubblewrap")
    assert (job.agent, job.sandbox.setup, job.sandbox.image) == (["mock"], "", None)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('chek = "a"', 2, "did you mean 'check'?"),
        ('allow-host = ["a"]', 2, "did you mean 'allow_hosts'?"),
        ("check = make test", 2, 'write key = "text"'),
        ('check = " "', 2, "is empty"),
        ("apply = true", 2, "give --apply"),
        ('[sandbox]\nimage = "a"', 2, "put its keys at the top"),
        ("retries = true", 2, "valid integer"),
        ('timeout = "soon"', 2, "10m"),
        ('agent = "clod"', 2, "there is no agent"),
        ('agent = ["claude", "codex"]\nmodel = "a"', 3, "several agents"),
        ('agent = ["claude", "codex"]\nattempts = 1', 3, "one for each agent"),
        ('backend = "dokcer"', 2, "valid ones are"),
        ('mounts = [\n  "old.txt:/mnt/a",\n  "absent",\n]', 4, "there is nothing at"),
        ('mounts = ["old.txt:/usr"]', 2, "choose a target"),
        ('mounts = ["link/project:/mnt/a"]', 2, "name its target"),
        ('setup_secrets = ["ABSENT"]', 2, "ABSENT is not set in this shell; export it"),
        (f'setup_secrets = ["TOKEN={SECRET}"]', 2, "give the name alone"),
        ('env = ["A=1",\n"ABSENT"]', 3, "ABSENT is not set"),
        ('[env]\nA = "1"\ncheck = "true"', 2, "move it above"),
        ('allow_hosts = ["https://a.example/"]', 2, "no scheme or path"),
        ('protect = ["../a"]', 2, "within the folder"),
        ('[mcp_servers.a]\ncommand = "a"\narg = []', 4, "did you mean 'args'?"),
        ('"\\u001b[2J\\n::error::" = 1', 2, "unknown name"),
    ],
)
def test_a_fault_is_refused_with_its_line_and_cure(cli, at_once, text, line, words):
    (cli.project / "link").symlink_to(cli.folder)
    ran = at_once("run", "go", "--json", save(cli, f"# first\n{text}\n".replace("\n", "\r\n"), "utf-8-sig"))
    assert ran.returncode == 2 and f"pinfold.toml, line {line}: " in ran.stderr and words in ran.stderr
    assert SECRET not in ran.stdout + ran.stderr and "\x1b" not in ran.stderr and "\n::" not in ran.stderr


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("old.txt")])
def test_only_a_plain_file_is_read(cli, at_once, make):
    make(cli.project / "pinfold.toml")
    assert "not a plain file" in at_once("run", "go").stderr


def test_a_file_further_up_is_named_and_not_used(cli):
    git(cli.project, "init", "-q")
    save(cli, 'check = "false"')
    (cli.project / "sub").mkdir()
    ran = cli(*cli.mock(), "-C", "sub")
    assert ran.returncode == 0 and "pinfold.toml was not used" in ran.stderr


def test_a_detached_job_obeys_the_file(cli, client):
    job_id = cli.text(*cli.mock(), "--detach", save(cli, 'check = "false"\nattempts = 2\nretries = 0')).strip()
    waited = cli("wait", job_id, "--json")
    assert (waited.returncode, [each["verdict"] for each in json.loads(waited.stdout)["attempts"]]) == (
        3,
        ["failed"] * 2,
    )


@pytest.mark.parametrize("work", ["echo >> pinfold.toml", "mv pinfold.toml x", "mkdir a; touch a/Pinfold.toml"])
@pytest.mark.parametrize("flags", [[], ["--check=true", "--protect=!pinfold.toml"]])
def test_no_patch_may_touch_the_file(cli, work, flags):
    save(cli, "retries = 0\n")
    ran = cli(*cli.mock({"run": f"rm old.txt; {work}"}), "--apply", "--json", *flags)
    result = json.loads(ran.stdout)
    assert (ran.returncode, result["check"]["verdict"], result["applied"]) == (3, "protected", False)
    applied = cli("apply", result["sessionId"])
    assert applied.returncode == 3 and "no patch may change" in applied.stderr
    assert sorted(os.listdir(cli.project)) == ["old.txt", "pinfold.toml"]


def test_with_no_check_the_agent_is_told_and_may_take_it_back(cli):
    result = cli.json(*cli.mock({"run": "rm pinfold.toml || touch a pinfold.toml"}))
    assert ([file["path"] for file in result["files"]], result["check"]) == (["a"], None)


NODE = '{"scripts": {"test": "$(evil)"}, "devDependencies": {"a": "1"}}'
UNITTEST = "import unittest\nclass T(unittest.TestCase): pass\n"


@pytest.mark.parametrize(
    ("files", "check", "setup"),
    [
        ({}, None, None),
        ({"package.json": "[1"}, None, None),
        ({"package.json": "\ufeff" + NODE, "package-lock.json": ""}, "npm test", "npm ci"),
        ({"package.json": NODE, "pnpm-lock.yaml": "", "node_modules/a": ""}, "pnpm test", None),
        ({"pyproject.toml": "", ".venv/pyvenv.cfg": ""}, "PATH=$PWD/.venv/bin:$PATH python -m pytest", None),
        ({"pyproject.toml": "[project]\r\n"}, "python3 -m pytest", "pip install pytest -e ."),
        ({"tests/test_a.py": UNITTEST}, "python3 -m unittest discover -s tests", None),
        ({"Cargo.toml": "", "Makefile": "test:\n"}, "cargo test", None),
        ({"go.mod": ""}, "go test ./...", None),
        ({"pom.xml": "", "mvnw": ""}, "./mvnw -B test", None),
        ({"Makefile": "all:\ncheck: all\n"}, "make check", None),
    ],
)
def test_init_writes_what_it_finds_once(cli, at_once, files, check, setup):
    write_files(cli.project, files)
    assert at_once("init").returncode == 0
    written = tomllib.loads(text := (cli.project / "pinfold.toml").read_text())
    assert (written.get("check"), written.get("setup", "").rpartition("&& ")[2] or None) == (check, setup)
    assert "evil" not in text and at_once("trust").returncode == 0
    assert at_once("init").returncode == 2 and (cli.project / "pinfold.toml").read_text() == text
