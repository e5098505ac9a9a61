"""`pinfold doctor --containment`: its probes hold, and they can fail."""

import json
import subprocess
from dataclasses import replace

import pytest

import pinfold
from pinfold.cli.commands.doctor.containment import make_decoys, probe_backend
from support.daemon import docker_image
from support.surface_printed import assert_printed

PROBES = "home source environment state sockets neighbour key network privileges guest seccomp mounts".split()  # noqa: SIM905
LIMITS = ["memoryMb", "cpus", "pids", "diskMb"]


def doctor(daemon, *flags, **env):
    """As the user of that daemon."""
    command = [*daemon.command[:-1], "doctor", "--containment", *flags]
    return subprocess.run(command, env=daemon.env | env, cwd="/", capture_output=True, text=True)


@pytest.mark.long
def test_every_probe_holds_on_both_backends(user_daemon):
    ran = doctor(user_daemon, "--json")
    assert_printed(ran.args[-3:], ran.returncode, ran.stdout)
    report = json.loads(ran.stdout)
    found = {(check["backend"], check["name"]): check["status"] for check in report["checks"]}
    assert found == {(on, name): "held" for on in ("docker", "bubblewrap") for name in PROBES + LIMITS}, report["error"]
    assert report["ok"] and ran.returncode == 0
    assert not list((user_daemon.folder / "home").glob(".pinfold-decoy-*"))


def test_a_home_that_the_configuration_mounts_is_exposed(daemon, tmp_path):
    (home := tmp_path / "home").mkdir()
    (config := tmp_path / "config.toml").write_text(f'[sandbox]\nmounts = ["{home}:/mnt/elsewhere"]\n')
    # With a folder for keys in it, the mount would be refused.
    elsewhere = str(tmp_path / "elsewhere")
    settings = {"PINFOLD_CONFIG": str(config), "XDG_CONFIG_HOME": elsewhere, "DOCKER_CERT_PATH": elsewhere}
    ran = doctor(daemon, HOME=str(home), DOCKER_HOST=f"unix://{tmp_path}/no-engine", **settings)
    rows = [line.split()[:3] for line in ran.stdout.splitlines()]
    assert ["exposed", "bubblewrap", "home"] in rows and ["missing", "docker", "sandbox"] in rows
    assert " is at /mnt/elsewhere/.pinfold-decoy-" in ran.stdout
    assert ran.returncode == 1 and ran.stdout.endswith("Exposed: home on bubblewrap.\n")


def test_a_sandbox_that_cannot_start_is_no_pass(daemon, tmp_path):
    (config := tmp_path / "config.toml").write_text(f'[sandbox]\nimage = "{docker_image()}"\nmounts = ["/no/such"]\n')
    ran = doctor(daemon, "--json", PINFOLD_CONFIG=str(config))
    assert [check["status"] for check in json.loads(ran.stdout)["checks"]] == ["untried", "untried"]
    assert ran.returncode == 5 and not json.loads(ran.stdout)["ok"]


def test_what_is_let_in_on_purpose_is_reported(daemon, tmp_path):
    with make_decoys("a-decoy-value", tmp_path, tmp_path) as decoys, pinfold.SyncClient(daemon.socket) as client:
        leaky = {
            "mounts": [str(decoys.folder / "source")],
            "env": {"LEAK": decoys.variable},
            "allow_hosts": [f"127.0.0.1:{decoys.port}"],
        }
        findings = list(probe_backend(client, "bubblewrap", replace(decoys, home_file=None), leaky))
    assert {each.name: each.status for each in findings if each.status != "held"} == {
        "home": "untried",
        "source": "exposed",
        "environment": "exposed",
        "network": "exposed",
    }
