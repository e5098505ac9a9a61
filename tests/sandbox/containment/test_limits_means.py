"""The means of enforcement that a test machine may lack, against stand-ins for the kernel, systemd and the engine."""

import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from pinfold.contract.errors import SandboxUnavailable
from pinfold.sandbox.backends.base import Limits, Owner, SandboxSpec, sandbox_user
from pinfold.sandbox.backends.bubblewrap import cgroups, scopes
from pinfold.sandbox.backends.bubblewrap.backend import Bubblewrap
from pinfold.sandbox.backends.docker.abilities import Abilities
from support.repos import fingerprint

LIMITS = Limits(memory_mb=64, cpus=1.5, pids=20)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """A cgroup v2 tree of plain files, in which we are alone in `service`."""
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    monkeypatch.setattr(cgroups, "_SYSTEMD", tmp_path / "systemd")
    monkeypatch.setattr(scopes, "shutil", SimpleNamespace(which=lambda name: shutil.which(name, path=tmp_path)))
    root = tmp_path / "cgroup"
    (root / "service").mkdir(parents=True)
    (root / "cgroup.procs").write_text("")
    (root / "service/cgroup.procs").write_text(f"{os.getpid()}\n")
    (root / "service/cgroup.type").write_text("domain\n")
    (root / "service/cgroup.controllers").write_text("cpuset cpu io memory pids\n")
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cgroup").write_text("0::/service\n")
    (tmp_path / "proc/mountinfo").write_text(f"35 24 0:30 / {root} rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n")
    return root


async def confine(tree):
    found = cgroups.Cgroups(tree.parent / "proc")
    await found.find()
    return found.confine("box", LIMITS, tree.parent / "record")


async def test_on_v2_the_daemon_steps_aside_and_the_sandbox_joins_a_cgroup_with_its_limits(tree):
    (tree / "service/box").mkdir()
    (tree / "service/box/memory.swap.max").write_text("max")
    confined = await confine(tree)
    assert confined.controllers == {"memory", "cpu", "pids"}
    assert subprocess.check_output([*confined.launcher, "echo", "a  b"]) == b"a  b\n"
    assert (tree / "service/daemon/cgroup.procs").read_text() == "0"
    assert (tree / "service/cgroup.subtree_control").read_text() == "+memory +cpu +pids"
    assert {file.name: file.read_text() for file in (tree / "service/box").iterdir()} == {
        "memory.max": str(64 << 20),
        "memory.swap.max": "0",
        "cpu.max": "150000 100000",
        "pids.max": "20",
        "cgroup.procs": "0\n",
    }
    confined.oom_counter.write_text("low 0\noom 5\noom_kill 3\noom_group_kill 0\n")
    assert cgroups.oom_kills(tree.parent / "record") == 3


async def test_once_systemd_has_wiped_the_limits_memory_is_the_watchdogs_and_the_rest_is_set_again(tree):
    await confine(tree)
    next_daemon, record = cgroups.Cgroups(tree.parent / "proc"), tree.parent / "record"
    assert next_daemon.renew(record) == {}
    for wiped in ("box/memory.max", "box/pids.max", "box/cpu.max", "cgroup.subtree_control"):
        (tree / "service" / wiped).unlink()
    (tree / "service/box/cpu.max").mkdir()
    for _daemon in range(2):
        assert next_daemon.renew(record) == {"memoryMb": "watchdog", "cpus": "none"}
    assert (tree / "service/cgroup.subtree_control").read_text() == "+memory +cpu +pids"
    assert (tree / "service/box/pids.max").read_text() == "20"


@pytest.mark.parametrize("whose", ["shared", "systemd's"])
async def test_nothing_is_written_to_a_cgroup_that_is_not_ours(tree, whose):
    if whose == "shared":
        (tree / "service/cgroup.procs").write_text(f"1\n{os.getpid()}\n")
    else:
        (tree.parent / "systemd").mkdir()
    before = fingerprint(tree)
    assert (await confine(tree)).controllers == set()
    assert fingerprint(tree) == before


async def test_a_controller_that_is_missing_or_refuses_is_not_claimed(tree):
    (tree / "service/cgroup.controllers").write_text("memory pids\n")
    (tree / "service/box/pids.max").mkdir(parents=True)
    assert (await confine(tree)).controllers == {"memory"}


async def test_a_sandbox_that_cannot_join_its_cgroup_does_not_start(tree):
    confined = await confine(tree)
    (tree / "service/box/cgroup.procs").mkdir()
    started = subprocess.run([*confined.launcher, "echo", "started"], capture_output=True)
    assert started.returncode and not started.stdout


async def test_a_scope_of_systemds_comes_before_a_cgroup_of_our_own(tree, tmp_path, monkeypatch):
    stand_in = tmp_path / "systemd-run"
    stand_in.write_text(f"#!/bin/sh\nprintf '{tree}/pinfold.slice/run-1.scope\\nmemory pids\\n'\n")
    stand_in.chmod(0o755)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    confined = await confine(tree)
    assert confined.controllers == {"memory", "pids"} and not (tree / "service/daemon").exists()
    scope = confined.oom_counter.parent
    assert scope.match(f"{tree}/pinfold.slice/box-*.scope")
    assert {f"--unit={scope.name}", "--property=MemoryMax=64M", "--property=TasksMax=21"} < set(confined.launcher)

    scope.mkdir(parents=True)
    command = ["sh", "-c", f"echo oom_kill 2 >{confined.oom_counter}"]
    subprocess.run([*confined.launcher[confined.launcher.index("--") + 1 :], *command], check=True)
    shutil.rmtree(scope)  # as systemd does when it is empty
    assert cgroups.oom_kills(tmp_path / "record") == 2

    assert "--expand-environment=no" not in confined.launcher  # before 254, it would be refused
    stand_in.write_text(
        stand_in.read_text().replace("\n", '\n[ "$1" != --help ] || echo --expand-environment=BOOL\n', 1)
    )
    assert "--expand-environment=no" in (await confine(tree)).launcher


def test_what_an_engine_cannot_enforce_is_reported():
    resources, enforced = Abilities({"NCPU": 1, "SwapLimit": True}).resources(LIMITS, None)
    assert resources == {}
    assert {name: (limit.value, limit.enforced_by) for name, limit in enforced.items()} == {
        "memoryMb": (64, "none"),
        "cpus": (1, "affinity"),
        "pids": (20, "none"),
    }


def test_an_engine_is_told_to_give_no_swap():
    resources, _ = Abilities({"MemoryLimit": True, "SwapLimit": True}).resources(LIMITS, None)
    assert resources == {"Memory": 64 << 20, "MemorySwap": 64 << 20}


@pytest.mark.parametrize(
    ("rootless", "version", "manager", "controllers", "expected"),
    [
        (False, "v1", "cgroupfs", ["memory", "cpu", "pids"], ["cgroup", "cgroup", "cgroup"]),
        (True, "v1", "cgroupfs", ["memory", "cpu", "pids"], ["none", "affinity", "none"]),
        (True, "v2", "cgroupfs", ["memory", "cpu", "pids"], ["none", "affinity", "none"]),
        (True, "v2", "systemd", ["memory", "pids"], ["cgroup", "affinity", "cgroup"]),
        (True, "v2", "systemd", None, ["none", "affinity", "none"]),
    ],
)
def test_podman_is_not_believed_where_it_can_make_no_cgroup(rootless, version, manager, controllers, expected):
    claims = dict.fromkeys(("MemoryLimit", "SwapLimit", "CpuCfsQuota", "PidsLimit"), True)
    host = {"cgroupVersion": version, "cgroupManager": manager, "cgroupControllers": controllers}
    resources, enforced = Abilities(claims, host | {"security": {"rootless": rootless}}).resources(LIMITS, None)
    assert [limit.enforced_by for limit in enforced.values()] == expected
    assert bool(resources) == ("cgroup" in expected)


@pytest.mark.parametrize("entry", [{"path": "/usr/local/bin/runsc"}, {"runtimeType": "io.containerd.runsc.v1"}])
def test_gvisor_is_known_under_any_name_and_counts_processes_itself(entry):
    info = {"PidsLimit": True, "DefaultRuntime": "safe", "Runtimes": {"safe": entry, "runc": {"path": "runc"}}}
    for runtime, means in {None: "rlimit", "safe": "rlimit", "runc": "cgroup"}.items():
        resources, enforced = Abilities(info).resources(LIMITS, runtime)
        assert (enforced["pids"].value, enforced["pids"].enforced_by) == (20, means)
        assert (resources["PidsLimit"] > 1000) == (means == "rlimit")


async def test_a_start_says_so_if_the_cgroups_of_an_earlier_sandbox_of_that_name_are_busy(tree, tmp_path, monkeypatch):
    async def stay_busy(record):
        return False

    stand_in = cgroups.Cgroups(tree.parent / "proc")
    monkeypatch.setattr(cgroups, "Cgroups", lambda: stand_in)
    monkeypatch.setattr(cgroups, "remove", stay_busy)
    backend = Bubblewrap(Owner("0" * 12, tmp_path, None, lambda _: None))
    (tmp_path / "run/box").mkdir(parents=True)
    await backend.destroy("box")
    with pytest.raises(SandboxUnavailable, match="have not left its cgroups; try again later"):
        await backend.start(SandboxSpec("box", "token", *sandbox_user(), LIMITS))
    assert await backend.discover() == ["box"]  # to be reaped
