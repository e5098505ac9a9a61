import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
import yaml

from pinfold.contract import layout
from support.daemon import docker_image
from support.grammar import check_grammar
from support.manual import ROOT, load, run_shell, runs
from support.rpc import eventually, of_type, refused

STRANGERS = """
import errno, socket
def dial():
    return socket.create_connection(("127.0.0.1", 47803), 30)
silent = [dial() for _ in range(200)]
partial = [dial() for _ in range(200)]
for each in partial:
    each.send(b"<pinfold:")
guesser = dial()
guesser.send(b"<pinfold:" + b"0" * 64)
try:
    assert guesser.recv(100) == b""
except ConnectionResetError:
    pass
usurper = socket.socket()
usurper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
usurper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
try:
    usurper.bind(("127.0.0.1", 47803))
except OSError as error:
    print(errno.errorcode[error.errno])
"""


@pytest.fixture
def pods_rpc(rpc):
    rpc.backend = "kubernetes"
    return rpc


def doctor(env):
    env = {**env, "DOCKER_HOST": f"unix://{env['HOME']}/no-engine"}
    ran = subprocess.run([sys.executable, "-m", "pinfold", "doctor", "--json"], env=env, capture_output=True)
    return ran.returncode, {(each["area"], each["name"]): each for each in json.loads(ran.stdout)["checks"]}


def test_a_pod_is_restricted_follows_the_settings_and_shows_no_secret(make_daemon, cluster):
    toleration = {"key": "agents", "operator": "Exists", "effect": "NoExecute"}
    settings = {
        "node_selector": {"kubernetes.io/os": "linux"},
        "tolerations": [{**toleration, "toleration_seconds": 5}],
        "image_pull_secrets": ["registry"],
    }
    daemon = make_daemon({"kubernetes": settings}).start()
    session = daemon.rpc("kubernetes").create(sandbox={"memoryMb": 200, "cpus": 0.5, "env": {"WORD": "hush-hush"}})
    assert session.sh("echo $WORD; id -un; ls -A /tmp; env | grep -c KUBERNETES; true") == "hush-hush\nagent\n0\n"
    assert session.run("ls /var/run/secrets")["exitCode"] != 0

    (pod,) = cluster.pods(session)
    spec = pod["spec"]
    assert spec["nodeSelector"] == settings["node_selector"] and spec["imagePullSecrets"] == [{"name": "registry"}]
    assert {**toleration, "tolerationSeconds": 5} in spec["tolerations"]
    assert spec["containers"][0]["resources"]["limits"] == {"cpu": "500m", "memory": "200Mi"}
    assert spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    assert "env" not in spec["containers"][0] and "hush-hush" not in json.dumps(pod)
    assert cluster.kubectl("logs", pod["metadata"]["name"], "--all-containers") == ""
    session.call("sessions.stop")
    assert all(each["status"]["phase"] == "Failed" for each in cluster.pods(session))


def test_the_agent_can_take_neither_end_of_the_stream(pods_rpc):
    # The answer comes over the connection that was there before, or the call fails.
    assert pods_rpc.create().run(["python3", "-c", STRANGERS])["stdout"] == "EADDRINUSE\n"


def test_a_reserved_port_that_the_session_does_not_need_is_released(pods_rpc):
    bind = f"import socket; socket.socket().bind(('127.0.0.1', {layout.MODEL_PORT}))"
    assert pods_rpc.create().run(["python3", "-c", bind])["exitCode"] == 0


def test_each_pod_has_its_own_count_of_processes(pods_rpc):
    sessions = [pods_rpc.create(sandbox={"pids": 32}) for _ in range(2)]
    for session in sessions:
        session.sh("for i in $(seq 24); do sleep 600 >/dev/null 2>&1 & done")
    assert sessions[0].run("for i in $(seq 24); do sleep 600 >/dev/null 2>&1 & done")["exitCode"] != 0
    assert sessions[1].call("sessions.stats")["limits"]["pids"] == {"value": 32, "enforcedBy": "rlimit"}


def test_an_unschedulable_pod_says_why_and_then_fails(make_daemon, cluster):
    daemon = make_daemon({"kubernetes": {"node_selector": {"pool": "none"}, "start_timeout": 30}}).start()
    session = daemon.rpc("kubernetes").create()
    assert "didn't match Pod's node affinity/selector" in session.wait_for("session.progress", stage="queue")["message"]
    end = session.events()[-1]
    assert end["reason"] == "failed" and "start_timeout" in end["error"] and "Unschedulable" in end["error"]
    assert cluster.pods(session) == []


def test_an_image_that_the_node_lacks(make_daemon):
    daemon = make_daemon({"kubernetes": {"image": "absent:1", "image_pull_policy": "Never"}}).start()
    end = daemon.rpc("kubernetes").create().events()[-1]
    assert end["reason"] == "failed" and 'ErrImageNeverPull: Container image "absent:1"' in end["error"]


def test_an_image_that_cannot_be_pulled(pods_rpc):
    session = pods_rpc.create(sandbox={"image": "localhost:1/absent:1"})  # the cluster's own loopback
    progress = (event["message"] for event in session.stream() if event["type"] == "agent.session.progress")
    assert any("ErrImagePull" in message and "connection refused" in message for message in progress)


def test_an_account_without_the_role_is_refused_in_the_clusters_words(make_daemon):
    daemon = make_daemon({"kubernetes": {"namespace": "default"}}).start()
    with refused("sandbox_unavailable", 'cannot list resource "pods"', "deploy/kubernetes"):
        daemon.rpc("kubernetes").create()
    code, checks = doctor(daemon.env)
    assert code == 5 and "is forbidden" in checks["sandbox", "kubernetes"]["detail"]
    assert checks["agent", "claude-code"]["status"] == "untried"


def test_an_evicted_pod_leaves_its_last_turn(pods_rpc, cluster):
    session = pods_rpc.mock([{"write": "kept", "content": "safe"}])
    session.turn()
    name = cluster.pods(session)[0]["metadata"]["name"]
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
    cluster.kubectl("create", "--raw", f"/api/v1/namespaces/pinfold/pods/{name}/eviction", "-f", "-", stdin=eviction)
    end = session.events()[-1]
    assert end["reason"] == "sandbox_lost" and "EvictionByEvictionAPI" in end["error"]
    assert session.read("kept") == "safe"


def test_a_pod_that_runs_out_of_memory(pods_rpc):
    session = pods_rpc.create(sandbox={"memoryMb": 32})
    # The writer is smaller than the guest, so the kernel takes the guest.
    writer = "echo 0 >/proc/self/oom_score_adj; exec head -c 60M /dev/zero >/dev/shm/f"
    session.sh(f"(until [ -e go ]; do sleep 0.2; done; {writer}) >/dev/null 2>&1 &")
    with pods_rpc.connect() as wire:
        wire.send("fs.write", sessionId=session.id, path="go", content="")  # the guest may not live to answer
        assert session.events()[-1]["reason"] == "oom"


def test_a_pod_whose_daemon_never_returns_ends(make_daemon, cluster):
    daemon = make_daemon({"kubernetes": {"abandon_after": 15}}).start()
    session = daemon.rpc("kubernetes").create()
    session.sh("true")
    daemon.kill()
    cluster.wait_until(lambda: cluster.pods(session)[0]["status"]["phase"] == "Failed")
    daemon.start()
    end = session.events()[-1]
    assert end["reason"] == "sandbox_lost" and "no daemon came for 15 s" in end["error"]


def test_only_this_daemons_leaks_are_reaped(make_daemon, pods_rpc, cluster):
    daemon = make_daemon().start()
    leaked, kept, foreign = daemon.rpc("kubernetes").create(), daemon.rpc("kubernetes").create(), pods_rpc.create()
    for session in (leaked, kept, foreign):
        session.sh("true")
    daemon.kill()
    forget = f"DELETE FROM sessions WHERE id = '{leaked.id}'"
    with closing(sqlite3.connect(daemon.state / "pinfold.db")) as database, database:
        database.execute(forget)
    daemon.start()
    cluster.wait_until(lambda: not cluster.pods(leaked))
    assert kept.sh("echo here") == foreign.sh("echo here") == "here\n"


@pytest.mark.disturbs_cluster
def test_no_event_is_lost_to_a_restart_of_the_api_server_or_the_daemon(make_daemon, cluster):
    daemon = make_daemon().start()
    session = daemon.rpc("kubernetes").mock(
        [{"chunks": 2000, "perSecond": 100}, {"run": "until [ -e go ]; do sleep 0.1; done"}], prompt="go"
    )
    session.wait_for("message.chunk")
    daemon.kill()
    daemon.start()
    session.wait_for("message.chunk", after=len(session.stored()))
    cluster.restart_api()
    with cluster.api_down():  # and a daemon that starts while it is down
        daemon.kill()
        daemon.start()
    session.call("fs.write", path="go", content="")
    events = session.events()
    check_grammar(events)
    assert events[-1]["reason"] == "completed"
    assert "".join(each["delta"] for each in of_type(events, "message.chunk")).split() == list(map(str, range(2000)))


@pytest.mark.disturbs_cluster
def test_a_cluster_that_ignores_the_policy_is_refused_unless_that_is_accepted(make_daemon, pods_rpc, cluster):
    accepting = make_daemon({"kubernetes": {"accept_unenforced_network_policy": True}}).start()
    with cluster.unenforced():
        session = pods_rpc.mock([{"say": "hello"}], prompt="go", sandbox={"setup": "true"})
        accepted = accepting.rpc("kubernetes").create()
        assert "NOT verified" in accepted.wait_for("session.progress", stage="ready")["message"]
        events = session.events()
    assert events[-1]["reason"] == "failed" and "accept_unenforced_network_policy" in events[-1]["error"]
    assert not of_type(events, "message.chunk")  # the agent never spoke
    assert not {"setup", "ready"} & {each["stage"] for each in of_type(events, "session.progress")}


@pytest.mark.disturbs_cluster
def test_a_policy_may_take_hold_after_the_pod_has_started(pods_rpc, cluster):
    def is_probing():
        return any((each.info["cmdline"] or [""] * 2)[-2:][0] == "probe" for each in psutil.process_iter(["cmdline"]))

    with cluster.unenforced():
        session = pods_rpc.create()
        eventually(is_probing)
    assert session.sh("echo in") == "in\n"


@pytest.mark.disturbs_cluster
def test_a_quota_is_named(pods_rpc, cluster):
    cluster.kubectl("create", "quota", "tight", "--hard", "limits.memory=2Gi")
    try:
        cluster.wait_until(lambda: cluster.kubectl("get", "quota", "tight", "--output", "jsonpath={.status.used}"))
        end = pods_rpc.create(sandbox={"memoryMb": 4096}).events()[-1]
    finally:
        cluster.kubectl("delete", "quota", "tight")
    assert end["reason"] == "failed" and "exceeded quota: tight" in end["error"]


@pytest.mark.disturbs_cluster  # it asks for a quiet node: the doctor waits 90 s for a pod
@runs("docs/kubernetes.md sh", "docs/kubernetes.md toml")
def test_set_up_as_the_manual_says_the_doctor_runs_the_agents_in_the_cluster(cluster, tmp_path, blocks):
    env = {"HOME": str(tmp_path), "PATH": f"{cluster.folder}:{os.environ['PATH']}"}
    run_shell(blocks[0], ROOT, {**env, "KUBECONFIG": str(cluster.admin_kubeconfig)})
    (user,) = yaml.safe_load((tmp_path / ".config/pinfold/kubeconfig").read_text())["users"]
    assert (user["name"], list(user["user"])) == ("pinfold", ["token"])

    image = {"registry.example.com/pinfold-sandbox:1": docker_image()}
    code, checks = load(blocks[1], tmp_path / ".config/pinfold/config.toml", lambda _: doctor(env), fill=image)
    assert code == 0 and "isolation is verified" in checks["sandbox", "kubernetes"]["detail"], checks
    assert all("on kubernetes" in checks["agent", kind]["detail"] for kind in ("mock", "claude-code", "codex"))
    assert checks["version", "kubernetes"]["status"] == "ok"


@pytest.mark.disturbs_cluster  # it asks for a quiet node
@runs("docs/scaling.md sh")
def test_the_cost_of_a_pod_can_be_measured(blocks):
    report = run_shell(blocks[0], ROOT, os.environ).stdout
    assert "a stop" in report and "| Descriptors |" in report, report
