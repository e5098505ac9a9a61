"""Jobs, limits and restarts, under each way of running a daemon and each engine."""

import base64
import json
import random
import re

from hosts.sites import KEY, at, ending, podman_user
from pinfold.testing import Reply, ScriptedModel
from support.manual import claimed
from support.repos import content_of
from support.rpc import eventually, of_type

ON_THIS_MACHINE = ("gvisor", "rootful_podman")
ENGINES = (*ON_THIS_MACHINE, "rootless_podman")
UNITS = ("user_service", "system_service")
HOLD = "import sys, time; held = b'x' * (int(sys.argv[1]) << 20); print(flush=True); time.sleep(9999)"
FORKS = "n=0; while [ $n -lt 200 ]; do sleep 9999 >&- 2>&- & n=$((n + 1)); echo $n; done"
REPOSITORY = r"""
rm -rf my-repo; mkdir -p my-repo/tests my-repo/old; cd my-repo
echo 'answer = 41' >app.py; echo kept >old/file; echo gone >gone
echo 'from app import answer; assert answer == 42' >tests/test_app.py
printf 'test:\n\tPYTHONPATH=. python3 -B tests/test_app.py\n' >Makefile
git init -q; git add .; git -c user.name=Test -c user.email=test@example.invalid commit -qm Start
pwd -P
"""


def means(session):
    return {name: limit["enforcedBy"] for name, limit in session.call("sessions.stats")["limits"].items()}


def hold(session, megabytes):
    """Starts a process that holds that much, and returns once it does or has been killed."""
    session.run(["sh", "-c", f'{{ python3 -c "$0" {megabytes} 2>&- & }} | head -n 1', HOLD], timeoutMs=300_000)


def fix_in(folder, *first):
    """A command that fails unless it runs at the folder's own path."""
    return " && ".join([f'[ "$(pwd -P)" = {folder} ]', *first, "git mv old new", "rm gone", "sed -i s/41/42/ app.py"])


def assert_fixed(shell):
    changes = shell.sh("cd my-repo; git add -A; git status --short").splitlines()
    assert changes == ["M  app.py", "D  gone", "R  old/file -> new/file"]


@at("user_service")
def test_the_first_job_of_the_readme_runs_on_an_overlay_with_the_users_tools(site):
    [block] = claimed("README.md sh pinfold run")
    folder = site.shell.sh(REPOSITORY).strip()
    site.shell.sh("/usr/bin/python3 -m venv --without-pip env; echo 'echo lent' >env/bin/tool; chmod +x env/bin/tool")
    is_overlay = f"grep -q ' {folder} .* - overlay ' /proc/self/mountinfo"
    fix = fix_in(folder, is_overlay, '[ "$(tool)" = lent ]', 'rm "$(command -v tool)"')
    with ScriptedModel([Reply(shell=fix), "Fixed."], api_key=KEY) as model:
        url = model.model_api("claude-code")["base_url"]
        site.shell.share_port(int(re.search(r":(\d+)", url)[1]))
        site.shell.sh(f". env/bin/activate; export ANTHROPIC_BASE_URL={url}\n{block.replace('=...', f'={KEY}')}")
    assert_fixed(site.shell)
    assert site.shell.sh("env/bin/tool") == "lent\n"


@at(*ON_THIS_MACHINE)
def test_a_job_is_checked_and_applied(site):
    site.shell.sh("cat >script.json", json.dumps([[{"run": fix_in(site.shell.sh(REPOSITORY).strip())}]]))
    check = "PYTHONPATH=. python3 -B tests/test_app.py"
    job = f"pinfold run Fix -C my-repo --agent mock --script script.json --check '{check}' --apply --json"
    assert json.loads(site.shell.sh(job))["check"]["verdict"] == "fixed"
    assert_fixed(site.shell)


@at(*ENGINES, *UNITS, "from_a_login", "from_roots_login")
def test_the_limits_hold(site):
    session = site.rpc.create(sandbox={"memoryMb": site.memory_mb, "pids": 12, "cpus": 1})
    assert means(session) == site.means
    session.sh("echo kept >f")
    assert session.run(["python3", "-c", HOLD, str(2 * site.half_mb)], timeoutMs=300_000)["exitCode"] == 137
    assert 8 <= int(session.run(FORKS)["stdout"].split()[-1]) <= 11
    session.call("sessions.stop")
    assert ending(session) == "stopped"


@at("rootless_podman", "rootful_podman", "user_service", "from_a_login")
def test_a_guest_that_runs_out_of_memory_ends_as_oom(site):
    session = site.rpc.create(sandbox={"memoryMb": 40})
    session.sh("echo kept >f")
    # Files in memory belong to no process. This writer is smaller than the guest, and no likelier a victim.
    writer = """
        until read -r score </proc/1/oom_score_adj && [ $score != 1000 ]; do :; done  # its own, not that of a new child
        echo $score >/proc/$$/oom_score_adj; exec head -c 60M /dev/zero >/dev/shm/f
    """
    with site.rpc.connect() as wire:
        wire.send("processes.run", sessionId=session.id, command=writer)  # it may not live to answer
        assert ending(session) == "oom"


@at(*ENGINES, *UNITS, "system_service_alone")
def test_a_turn_and_the_limits_outlast_the_daemon(site):
    wait = {"run": "echo kept >>f; until [ -e /tmp/go ]; do sleep 0.5; done"}
    session = site.rpc.mock([wait, {"say": "done"}], cwd=site.folder(), sandbox={"memoryMb": site.memory_mb})
    turn = session.post()
    session.wait_for("tool.start")
    hold(session, site.half_mb)
    for interrupt in site.interruptions:
        interrupt()
        hold(session, site.half_mb)
        eventually(lambda: len(session.processes("held")) == 1, pause=0.5)
    assert means(session) == site.means | site.means_after_restart

    session.sh("touch /tmp/go")
    assert session.wait_for("turn.completed", turnId=turn)["response"] == "done"
    assert session.read("f") == "kept\n"
    assert len(of_type(session.stored(), "tool.end")) == 1

    # The mock gathers its input until a line ends.
    [agent] = session.processes("mock_agent")
    session.sh(f"while :; do cat /dev/zero >/proc/{agent['pid']}/fd/0; done >&- 2>&- &")
    assert ending(session) == "oom"


@at(*ON_THIS_MACHINE)
def test_every_byte_passes_through_the_engine(site):
    session = site.rpc.create()
    data = bytes(range(256)) + b"\r\n\x10\x11" + random.Random(1).randbytes(500_000)
    session.call("fs.write", path="f", content=base64.b64encode(data).decode(), encoding="base64")
    assert content_of(session.call("fs.read", path="f", encoding="base64")) == data
    session.call("sessions.stop")


@at("gvisor")
def test_a_timeout_ends_all_that_its_command_started_and_nothing_else(site):
    session = site.rpc.create()
    session.sh("sleep 1111 &")
    command = "(setsid sleep 2222 &); sleep 3333"
    assert session.run(command, timeoutMs=3000)["timedOut"]
    assert [process["command"] for process in session.processes("sleep")] == [["sleep", "1111"]]
    session.call("sessions.stop")


@at("gvisor")
def test_a_small_sandbox_starts(site):
    session = site.rpc.mock([{"run": "echo kept >f"}], prompt="go", sandbox={"memoryMb": 96, "pids": 8})
    assert ending(session) == "completed"


def assert_contained(shell, *backends):
    checks = json.loads(shell.run("pinfold doctor --containment --json").stdout)["checks"]
    for backend in backends:
        own = [check for check in checks if check["backend"] == backend]
        assert [check for check in own if check["status"] != "held"] == [] and len(own) > 10


@at(*ON_THIS_MACHINE)
def test_every_containment_probe_holds(site):
    assert_contained(site.shell, "docker")


def test_every_containment_probe_holds_for_an_ordinary_user(machine):
    assert_contained(podman_user(machine), "docker", "bubblewrap")


@at("from_a_login")
def test_the_machine_is_what_the_manual_says(site):
    found = site.shell.sh("bwrap --version; systemctl --version; podman --version; stat -fc %T /sys/fs/cgroup")
    assert all(each in found for each in ("bubblewrap 0.8.", "systemd 252", "podman version 4.3.", "cgroup2fs"))


@at("system_service")
def test_a_system_service_gets_a_key_that_only_root_can_read(site):
    providers = site.rpc.call("daemon.info", backends=False)["providers"]
    keyed = [provider["name"] for provider in providers if provider.get("hasKey")]
    assert keyed == ["claude-code", "opencode", "openclaw"]  # those whose default is Anthropic's API


@at("from_roots_login")
def test_roots_sandbox_is_in_a_cgroup_that_systemd_has_made(site):
    session = site.rpc.create()
    session.sh("true")
    [group] = site.shell.sh(f"cat ~/own/run/{session.id}/cgroups").split()
    unit = group.rpartition("/")[2]
    assert site.shell.sh(f"systemctl show --value -p ControlGroup {unit}") == f"/pinfold.slice/{unit}\n"
    session.call("sessions.stop")
