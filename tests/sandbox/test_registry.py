"""A backend takes one file and its line in the registry."""

import re
from pathlib import Path

import pytest

from pinfold.contract.errors import InvalidParams
from pinfold.daemon.config.file import load_config
from pinfold.sandbox.backends.registry import BACKENDS
from support.grammar import check_grammar
from support.repos import make_repo, write_files
from support.rpc import refused

ROOT = Path(__file__).parents[2]
NAME = "container-command"
REGISTER = f"""
import runpy
from pinfold.sandbox.backends.registry import BACKENDS
example = runpy.run_path({str(ROOT / "examples/extending/backend.py")!r})["ContainerCommand"]
BACKENDS[example.name] = example
"""


def test_the_example_runs_a_confined_session_across_a_killed_daemon(make_daemon, tmp_path):
    daemon = make_daemon({"sandbox": {"backend": NAME}})
    rpc = daemon.start(REGISTER).rpc(NAME)
    assert {each["name"]: each["available"] for each in rpc.call("daemon.info")["backends"]}[NAME]

    repo, odd = make_repo(tmp_path / "repo", {"a": "old\n"}), write_files(tmp_path / 'a "b",c', {"f": "mounted\n"})
    session = rpc.mock([{"run": "cat /data/f >> a"}], cwd=repo, sandbox={"mounts": [f"{odd}:/data"]})
    assert session.answer["backend"] == NAME and session.turn()["filesChanged"] == ["a"]
    daemon.kill()
    daemon.start(REGISTER)
    assert session.sh("whoami; ls /sys/class/net; grep CapBnd /proc/self/status") == f"agent\nlo\nCapBnd:\t{0:016}\n"
    assert "Read-only" in session.run("touch /data/g")["stderr"]
    session.call("sessions.stop")
    check_grammar(session.events())
    assert session.call("workspace.diff")["content"].endswith(" old\n+mounted\n")
    assert "left to be reaped" not in daemon.log
    with refused("sandbox_unavailable", "the Docker engine has no image"):  # `auto` does not try the new one
        rpc.create(sandbox={"backend": "auto", "image": "absent:1"})


def test_a_backend_that_is_not_registered_is_refused(rpc, tmp_path):
    with refused("invalid_params", f"no backend '{NAME}'", "auto, docker, bubblewrap, kubernetes"):
        rpc.create(sandbox={"backend": NAME})
    (config := tmp_path / "config.toml").write_text('[sandbox]\nbackend = "none"\n')
    with pytest.raises(InvalidParams, match="line 2: there is no backend 'none'"):
        load_config(config, required=True)


def test_the_daemon_and_the_contract_decide_nothing_by_a_backends_name():
    quoted = re.compile(rf"""["']({"|".join(BACKENDS)})["']""")
    sources = [path for folder in ("contract", "daemon") for path in (ROOT / folder).rglob("*.py")]
    assert sources and [path.name for path in sources if quoted.search(path.read_text())] == []
