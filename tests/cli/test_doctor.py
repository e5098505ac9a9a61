import json
import re
from pathlib import Path

import pytest

from pinfold.cli.commands.doctor.versions import TESTED


def statuses(ran):
    return {(check["area"], check["name"]): check["status"] for check in json.loads(ran.stdout)["checks"]}


def test_it_runs_each_real_agent_prints_no_key_and_only_warns_of_a_version(cli):
    (nats := cli.folder / "nats-server").write_text("#!/bin/sh\necho nats-server: v3.1.4\n")
    nats.chmod(0o755)
    cli.environ["PATH"] = f"{cli.folder}:{cli.environ['PATH']}"
    cli.environ["OPENAI_API_KEY"] = "made-up-key"
    ran = cli("doctor", "--json")
    assert statuses(ran).items() >= {
        (("sandbox", "bubblewrap"), "ok"),
        (("agent", "claude-code"), "ok"),
        (("agent", "codex"), "ok"),
        (("agent", "mock"), "ok"),
        (("key", "claude-code"), "missing"),
        (("key", "codex"), "ok"),
        (("version", "claude-code"), "ok"),
        (("version", "codex"), "ok"),
        (("version", "nats-server"), "untested"),
    }, ran.stdout
    assert b"3.1.4; Pinfold is tested with 2." in ran.stdout
    versions = {each["name"]: each["detail"] for each in json.loads(ran.stdout)["checks"] if each["area"] == "version"}
    assert all(re.match(r"\d+\.\d+", versions[name]) for name in ("bubblewrap", "python", "git"))
    assert ran.returncode == 0 and "made-up-key" not in ran.stdout.decode() + ran.stderr


def test_a_broken_agent_is_told_from_a_missing_one(cli):
    (binary := cli.folder / "claude").write_text("#!/bin/sh\necho lost my library >&2; exit 127\n")
    binary.chmod(0o755)
    (config := cli.folder / "config.toml").write_text(
        f'[providers.claude-code]\nbinary = "{binary}"\n[providers.codex]\nbinary = "{cli.folder}/absent"\n'
    )
    cli.environ["PINFOLD_CONFIG"] = str(config)
    ran = cli("doctor")
    assert ran.returncode == 1 and b"lost my library" in ran.stdout
    assert b"missing  agent    codex" in ran.stdout and ran.stdout.endswith(b"broken: claude-code.\n")


def test_no_sandbox_gives_exit_5_and_the_cure(cli):
    (bwrap := cli.folder / "bwrap").write_text(
        "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    )
    bwrap.chmod(0o755)
    cli.environ["PATH"] = f"{cli.folder}:{cli.environ['PATH']}"
    ran = cli("doctor", "--json")
    assert ran.returncode == 5 and b"AppArmor" in ran.stdout, ran.stderr
    assert statuses(ran)["agent", "mock"] == "untried"


def test_a_working_sandbox_does_not_make_up_for_the_configured_one(cli):
    (config := cli.folder / "config.toml").write_text('[sandbox]\nbackend = "docker"\n')
    cli.environ["PINFOLD_CONFIG"] = str(config)
    ran = cli("doctor")
    assert b"ok       sandbox  bubblewrap" in ran.stdout and b"untried  agent    codex" in ran.stdout
    assert ran.returncode == 5 and ran.stdout.endswith(b"asks for docker, which does not work.\n")


def test_a_named_configuration_that_is_missing_is_not_passed_over(cli):
    cli.environ["PINFOLD_CONFIG"] = str(cli.folder / "confg.toml")
    ran = cli("doctor", "--json")
    assert ran.returncode == 2 and "confg.toml" in json.loads(ran.stdout)["error"]


@pytest.mark.parametrize(
    ("name", "covered", "others"),
    [
        ("docker", ["20.10.5+dfsg1", "28.0.1"], ["19.03.15", "29.0.0", "dev"]),
        ("kubernetes", ["1.34.0-eks-1"], ["1.3.4", "1.35.0"]),
        ("python", ["3.11.0", "3.13.2"], ["3.10.9", "3.16.0a1"]),
        ("git", ["2.39.0", "2.100.0", "3.0"], ["2.9.5"]),
    ],
)
def test_which_versions_count_as_tested(name, covered, others):
    assert list(filter(TESTED[name].covers, covered + others)) == covered


def test_the_manual_states_the_tested_versions():
    page = (Path(__file__).parents[2] / "docs/versions.md").read_text()
    rows = re.findall(r"^\| ([a-z-]+) \| (\d[\d., ]*) \| (.*) \|$", page, re.M)
    grains = {
        (3, None): "any other version",
        (2, None): "another minor version",
        (1, None): "another major version",
        (2, "between"): "a minor version outside that range",
        (2, "later"): "an older minor version",
    }
    assert rows == [(name, ", ".join(each.versions), grains[each.parts, each.also]) for name, each in TESTED.items()]
