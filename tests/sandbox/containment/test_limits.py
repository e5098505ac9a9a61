"""Memory, processes and CPU, through a daemon."""

import os
import shlex
from pathlib import Path

import psutil
import pytest

from pinfold.testing import Reply
from support.grammar import check_grammar
from support.guests import guest, save_from_pod
from support.rpc import eventually, of_type, refused

HOG = "python3 -c 'import time; x = b\"x\" * (256 << 20); time.sleep(1000)'"
SWARM = """python3 -c 'import os, time
for _ in range(60):
    if os.fork() == 0:
        x = b"x" * (3 << 20)
        time.sleep(1000)
    time.sleep(0.005)
exit(128 + os.wait()[1])'"""
FORK_200 = """
import os, time
for made in range(200):
    try:
        if os.fork() == 0:
            os.closerange(0, 3)
            time.sleep(1000)
    except BlockingIOError:
        break
print(made)
"""
BOMB = "import os\nwhile True:\n    try: os.fork()\n    except OSError: pass"
KEPT = {"run": "echo kept > f"}


def limits(session):
    return {name: (it["value"], it["enforcedBy"]) for name, it in session.call("sessions.stats")["limits"].items()}


def ending(session):
    events = session.events()
    check_grammar(events)
    assert "+kept\n" in session.call("workspace.diff")["content"]
    return events[-1]


def test_stats_give_the_use_and_how_each_limit_is_enforced(every_rpc):
    session = every_rpc.create()
    found = limits(session)
    assert {name: value for name, (value, _) in found.items()} == {
        "memoryMb": 4096,
        "cpus": 4 if every_rpc.backend == "kubernetes" else min(4, len(os.sched_getaffinity(0))),
        "pids": 1024,
        "diskMb": 10240,
    }
    means = [found[name][1] for name in ("memoryMb", "cpus", "pids", "diskMb")]
    if every_rpc.backend == "bubblewrap" and "pinfold-" not in Path(f"/proc/{guest(session).pid}/cgroup").read_text():
        assert means == ["watchdog", "affinity", "rlimit", "watchdog"]
    elif every_rpc.backend == "kubernetes":
        assert means == ["cgroup", "cgroup", "rlimit", "watchdog"]
    else:
        assert means == ["cgroup", "cgroup", "cgroup", "watchdog"]
    before = session.call("sessions.stats")
    assert (before["diskBytes"], before["processCount"]) == (0, 1)
    session.sh("python3 -c 'import time\nwhile time.process_time() < 0.3: pass'; head -c 2M /dev/zero > /tmp/f")
    session.sh("python3 -c 'import time; x = b\"x\" * (50 << 20); time.sleep(1000)' &")
    eventually(lambda: session.call("sessions.stats")["memoryBytes"] > 50 << 20)
    after = session.call("sessions.stats")
    assert after["cpuSeconds"] - before["cpuSeconds"] > 0.25
    assert after["diskBytes"] == pytest.approx(2 << 20, rel=0.05)
    assert after["processCount"] == 2 and after["memoryBytes"] < 100 << 20
    session.call("sessions.stop")
    with refused("session_ended"):
        session.call("sessions.stats")


def test_the_cpu_limit_holds(every_rpc):
    session = every_rpc.create(sandbox={"cpus": 0.5})
    if limits(session)["cpus"] == (1, "affinity"):
        assert session.sh("taskset -p ffff $$ >&- 2>&-; nproc") == "1\n"
    else:
        assert limits(session)["cpus"] == (0.5, "cgroup")
        groups = [line.split(":", 2) for line in Path(f"/proc/{guest(session).pid}/cgroup").read_text().splitlines()]
        folders = [Path(f"/sys/fs/cgroup/{controllers}{path}") for _, controllers, path in groups]
        files = [file for folder in folders for name in ("cpu.max", "cpu.cfs_quota_us") for file in folder.glob(name)]
        assert [file.read_text().split()[0] for file in files] == ["50000"]


@pytest.mark.parametrize("command", [HOG, SWARM], ids=["one", "many"])
def test_a_command_that_runs_out_of_memory_is_only_a_tool_error(every_rpc, command):
    session = every_rpc.mock([{"run": command}], [{"say": "alive"}], sandbox={"memoryMb": 64})
    assert session.turn()["finishReason"] == "completed"
    assert session.wait_for("tool.end")["error"] == "exit code 137"
    assert session.turn()["response"] == "alive"


def test_a_real_agent_outlives_a_command_that_runs_out_of_memory(user_rpc, real_kind, model):
    model.add(Reply(shell=HOG.replace("256", "1024") + "; echo status $?"), "Too big.")
    session = user_rpc.agent(real_kind, model, prompt="go", sandbox={"memoryMb": 512})
    assert "status 137" in session.wait_for("tool.end")["result"]
    assert session.events()[-1]["reason"] == "completed"


def test_the_kernel_is_told_to_take_commands_before_the_agent(user_rpc):
    wait = "until grep -q 1000 /proc/$$/oom_score_adj; do sleep 0.01; done; cat /proc/$0/oom_score_adj"
    session = user_rpc.mock([{"run": f"timeout 10 sh -c {shlex.quote(wait)} $PPID"}], prompt="go")
    assert session.wait_for("tool.end")["result"] == "500\n"


def test_a_clients_command_that_runs_out_of_memory_ends_alone(every_rpc):
    session = every_rpc.create(sandbox={"memoryMb": 64})
    assert session.run(HOG, timeoutMs=20_000)["exitCode"] == 137
    session.sh("true")


def test_an_agent_that_runs_out_of_memory_ends_as_oom(every_rpc):
    # The mock gathers its input until a line ends.
    session = every_rpc.mock([KEPT], sandbox={"memoryMb": 32})
    session.turn()
    [agent] = session.processes("mock_agent")
    session.sh(f"(exec timeout 60 cat /dev/zero > /proc/{agent['pid']}/fd/0) 2>&- &")
    ended = ending(session)
    assert ended["reason"] == "oom" and "sandbox.memoryMb" in ended["error"]


@pytest.mark.parametrize("killer", ["client", "command", "host"])
def test_a_kill_after_a_commands_oom_is_no_oom(every_rpc, killer):
    last = {"run": "kill -9 $PPID"} if killer == "command" else {"sleep": 1000}
    session = every_rpc.mock(
        [KEPT, {"run": HOG}, {"run": "sleep 3" if killer == "host" else ":"}, last],
        prompt="go",
        sandbox={"memoryMb": 64},
    )
    session.wait_for("tool.end", after=session.wait_for("tool.end", error="exit code 137")["seq"])
    if killer == "client":
        session.call("processes.kill", pid=session.processes("mock_agent")[0]["pid"], signal="KILL")
    elif killer == "host":
        save_from_pod(session)
        guest(session).kill()
    # A pod's status says OOMKilled if any of its commands ever was, and not when.
    lost = "oom" if every_rpc.backend == "kubernetes" else "sandbox_lost"
    assert ending(session)["reason"] == (lost if killer == "host" else "crashed")


def test_a_guest_that_runs_out_of_memory_ends_as_oom(every_rpc):
    session = every_rpc.create(sandbox={"memoryMb": 32})
    session.sh(KEPT["run"])
    save_from_pod(session)
    if limits(session)["memoryMb"][1] == "cgroup":
        # Files in memory belong to no process, and this writer is smaller than the guest.
        writer = "echo 0 > /proc/self/oom_score_adj; exec head -c 60M /dev/zero > /dev/shm/f"
        session.sh(f"(until [ -e /tmp/go ]; do sleep 0.05; done; {writer}) &")
        with every_rpc.connect() as wire:
            wire.send("processes.run", sessionId=session.id, command="touch /tmp/go")  # it may not live to answer
            session.events()
    else:
        # The guest keeps a megabyte of each pipe that a running command has filled.
        with every_rpc.connect() as wire:
            for _ in range(30):
                command = "head -c 1M /dev/zero; head -c 1M /dev/zero >&2; exec sleep 1000"
                wire.send("processes.run", sessionId=session.id, command=command)
            session.events()
    assert ending(session)["reason"] == "oom"


def test_under_a_fork_bomb_listing_killing_and_stopping_work(every_rpc):
    neighbour = every_rpc.create()
    session = every_rpc.create(sandbox={"pids": 24, "cpus": 0.5})
    assert session.sh(["python3", "-c", FORK_200]) == "22\n"  # it holds, so the bomb below is bounded
    for process in session.processes("python3"):
        session.call("processes.kill", pid=process["pid"], signal="KILL")
    session.sh(KEPT["run"])

    def set_off():
        session.sh(f"nice -n 19 python3 -c {shlex.quote(BOMB)} &")
        eventually(lambda: len(session.processes()) == 24)

    set_off()
    with refused("overloaded", "process limit"):
        session.sh("true")
    assert neighbour.sh("echo fine") == "fine\n"
    assert session.call("sessions.stats")["processCount"] == 24
    root = next(process for process in session.processes("python3") if process["ppid"] == 1)
    assert len(session.call("processes.kill", pid=root["pid"], signal="KILL", tree=True)["killed"]) == 23
    eventually(lambda: len(session.processes()) == 1)
    set_off()
    session.call("sessions.stop")
    assert ending(session)["reason"] == "stopped"


def test_the_next_daemon_keeps_the_limits_and_removes_the_cgroups(make_daemon, user):
    daemon = make_daemon(user=user).start()
    session = daemon.rpc().create(sandbox={"memoryMb": 64})
    before = limits(session)
    groups = [Path(line) for line in (daemon.state / "run" / session.id / "cgroups").read_text().splitlines()]
    assert all(group.exists() for group in groups) and bool(groups) == (before["pids"][1] == "cgroup")
    daemon.kill()
    daemon.start()
    assert limits(session) == before
    assert session.run(HOG, timeoutMs=20_000)["exitCode"] == 137
    session.call("sessions.stop")
    assert not any(group.exists() for group in groups)


def test_a_viewer_has_limits_too(user_rpc, user_daemon):
    session = user_rpc.create(sandbox={"memoryMb": 64})
    by_cgroup = limits(session)["pids"][1] == "cgroup"
    session.call("sessions.stop")
    session.call("fs.list")
    groups = (user_daemon.state / "run" / f"{session.id}-files" / "cgroups").read_text().splitlines()
    most = [int(file.read_text()) for group in groups for file in Path(group).glob("pids.max")]
    assert most in ([[65], [66]] if by_cgroup else [[]])


def test_endless_output_is_capped_though_a_subscriber_never_reads(make_daemon):
    daemon = make_daemon({"max_log_mb": 1}).start()
    rpc = daemon.rpc()
    neighbour = rpc.create()
    session = rpc.mock([KEPT, {"chunks": 10**12}])
    with rpc.connect() as deaf:
        deaf.call("events.subscribe", sessionId=session.id)
        resident = psutil.Process(daemon.process.pid).memory_info().rss
        session.post()
        full = session.wait_for("error", errorType="log_full")
        ended = ending(session)
        assert full["truncated"] and ended["seq"] == full["seq"] + 3  # only the ends of the message and the turn
        assert ended["reason"] == "disk" and "max_log_mb" in ended["error"]
        assert psutil.Process(daemon.process.pid).memory_info().rss < resident + (30 << 20)
        assert neighbour.sh("echo fine") == "fine\n"


def test_a_loop_of_tool_calls_ends_at_twice_the_log_cap(make_daemon):
    rpc = make_daemon({"max_log_mb": 1}).start().rpc()
    session = rpc.mock([KEPT, *[{"run": "yes | head -c 200K"}] * 5, *[{"write": "x", "content": "y" * 900}] * 900])
    session.post()
    ended = ending(session)
    assert ended["reason"] == "disk" and "max_log_mb" in ended["error"]


def test_a_command_that_prints_for_ever_fills_no_memory(every_rpc):
    session = every_rpc.mock([{"run": "yes | head -c 100M"}], sandbox={"memoryMb": 64})
    assert session.turn()["finishReason"] == "completed"
    assert of_type(session.stored(), "tool.end")[0]["truncated"]
    assert session.run("yes | head -c 100M")["truncated"]
