import json
import os
import subprocess
import sys
from unittest.mock import patch

import pytest

import pinfold
from pinfold.contract.locations import state_dir


def test_version(cli):
    assert cli("--version").stdout.decode() == f"pinfold {pinfold.__version__}\n"


@pytest.mark.parametrize("command", [[], ["run"], ["doctor"], ["daemon"], ["fs", "put"]])
def test_help_has_examples_and_imports_nothing_heavy(cli, command):
    cli.environ["PYTHONPROFILEIMPORTTIME"] = "1"
    ran = cli(*command, "--help")
    imported = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}
    assert ran.returncode == 0 and b"examples:" in ran.stdout
    assert "argparse" in imported and not imported & {"pydantic", "rich", "anyio", "json"}


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_a_closed_pipe_ends_help_quietly(cli, flag):
    reader, writer = os.pipe()
    os.close(reader)
    ran = cli(flag, stdout=writer)
    os.close(writer)
    assert (ran.returncode, ran.stderr) == (0, "")


def test_with_no_command_or_a_wrong_one_all_are_listed(cli):
    for ran in (cli(), cli("nonsense")):
        assert ran.returncode == 2 and all(name in ran.stderr for name in ("run", "logs", "completion"))


def test_every_exported_name_resolves():
    script = "from pinfold import *; import pinfold; print(Client.__name__, hasattr(pinfold, 'InMemoryAgentRuntime'))"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"Client False\n"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "no prompt"),
        ([" \n"], "prompt is empty"),
        (["-"], "prompt is empty"),
        (["hi", "--prompt-file", "old.txt"], "not both"),
        (["--prompt-file", "absent"], "absent: No such file"),
        (["hi", "--timeout", "soon"], "90s, 10m"),
        (["hi", "--timeout", "0"], "more than zero"),
        (["hi", "--budget-usd", "nan"], "usd"),
        (["hi", "--agent", "clod"], "claude-code"),
        (["hi", "--time", "1"], "pinfold run --help"),
        (["hi", "--budget=2"], "did you mean --budget-usd?"),
        (["Fix", "the", "bug"], "needs quotes"),
        (["hi", "--image", ""], "'image' is empty"),
        (["hi", "-C", "absent\x1b[2J"], r"absent\x1b[2J"),
        (["hi", "--out", "old.txt"], "not a folder"),
        (["hi", "--out", "old.txt/x"], "cannot write"),
        (["hi", "--out", ""], "is empty"),
        (["hi", "--script", "old.txt"], "--agent mock"),
        (["hi", "--agent", "mock", "--script", "old.txt"], "not JSON"),
        (["hi", "--policy", "old.txt"], "--policy old.txt"),
        ([b"not utf-8 \xff"], "prompt"),
    ],
)
def test_wrong_usage_is_refused_before_anything_starts(cli, at_once, args, words):
    cli.environ["PINFOLD_STATE_DIR"] = str(cli.folder / "state")
    needs_a_process = "--out" in args or "-" in args or isinstance(next(iter(args), ""), bytes)
    ran = (cli if needs_a_process else at_once)("run", "--json", *args)
    result = json.loads(ran.stdout)
    assert ran.returncode == 2 and words in ran.stderr
    assert result["error"] and (result["sessionId"], result["files"], result["check"]) == (None, [], None)
    assert not (cli.folder / "state").exists()


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["gc", "--older-than", "30"], "no unit"),
        (["--al", "ls"], "flags go after the command"),
        (["pattern", "validate", "~no-such-user.yaml"], "No such file"),
    ],
)
def test_slips_in_other_commands(at_once, args, words):
    ran = at_once(*args)
    assert ran.returncode == 2 and words in ran.stderr


def test_a_tilde_that_names_no_user_is_part_of_the_name(cli):
    cli.environ["PINFOLD_STATE_DIR"] = "~no-such-user/state"
    ran = cli("run", " ", "--out", "~no-such-user")
    assert ran.returncode == 2 and (cli.project / "~no-such-user/result.json").exists()
    with patch.dict(os.environ, cli.environ):
        assert state_dir().parts[-2:] == ("~no-such-user", "state")


def test_a_deleted_current_folder_is_named(cli):
    ran = cli("run", "hi", wrapper=("sh", "-c", 'mkdir gone && cd gone && rmdir ../gone && exec "$@"', "sh"))
    assert ran.returncode == 2 and "current folder has been deleted" in ran.stderr


def test_a_broken_installation_still_gives_json(at_once, monkeypatch):
    monkeypatch.setitem(sys.modules, "pinfold.cli.commands.doctor.report", None)
    monkeypatch.delattr("pinfold.cli.commands.doctor.report", raising=False)  # Another test may have imported it.
    ran = at_once("doctor", "--json")
    assert ran.returncode == 5 and "pinfold.cli.commands.doctor.report" in json.loads(ran.stdout)["error"]


def test_a_pattern_compiles_to_json(cli, at_once):
    (cli.project / "p.yaml").write_text(
        "name: p\nagents: {}\nexecution: {strategy: race}\noutput: {said: $first.result}\n"
    )
    assert json.loads(at_once("pattern", "compile", "p.yaml", "--json").stdout)["name"] == "p"


def test_a_daemon_that_cannot_start_gives_exit_5(cli):
    cli.environ["PINFOLD_STATE_DIR"] = str(cli.project / "old.txt/state")
    ran = cli("run", "hi", "--json", "--out", "out")
    assert ran.returncode == 5 and json.loads(ran.stdout)["errorType"] == "daemon_unavailable"
    assert json.loads((cli.project / "out/result.json").read_text()) == json.loads(ran.stdout)


def test_daemon_exit_codes(cli):
    cli.environ["PINFOLD_STATE_DIR"] = str(cli.folder / "state")
    assert cli("daemon", "--idle-exit", "10ms").returncode == 0
    cli.environ["PINFOLD_CONFIG"] = str(cli.project / "old.txt")
    refused = cli("daemon")
    assert refused.returncode == 2 and "old.txt" in refused.stderr


def test_a_refused_prompt_replaces_an_earlier_runs_results(cli, tmp_path):
    (out := tmp_path / "earlier").mkdir()
    (out / "changes.patch").write_text("an earlier patch")
    assert cli("run", " ", "--out", out).returncode == 2
    assert (out / "changes.patch").read_text() == ""
    assert "the prompt is empty" in (out / "result.json").read_text()
