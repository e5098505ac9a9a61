import pytest

from pinfold.contract.limits import MAX_OUTPUT_BYTES
from support.cluster import BACKENDS
from support.rpc import eventually, refused


@pytest.fixture(scope="module", params=BACKENDS)
def session(request, daemon):
    rpc = daemon.rpc(request.param)
    yield rpc.create(sandbox={"env": {"GREETING": "héllo $x"}})
    rpc.delete_created()


def test_a_command_gives_its_output_and_its_code(session):
    result = session.run('pwd; echo "$GREETING"; cat; printf "\\377" >&2; exit 3', stdin="in")
    expected = {"exitCode": 3, "stdout": "/workspace\nhéllo $x\nin", "stderr": "\ufffd"}
    assert result == {**expected, "timedOut": False, "truncated": False}
    assert session.run(["echo", "$HOME; *"])["stdout"] == "$HOME; *\n"
    assert session.run("kill -TERM $$")["exitCode"] == 143
    assert session.run(["no-such-program"])["exitCode"] == 127
    assert session.run(["/etc/passwd"])["exitCode"] == 126


def test_large_input_and_output_neither_deadlock_nor_grow_without_bound(session):
    result = session.run("cat; echo end", stdin="x" * 3 * MAX_OUTPUT_BYTES)
    assert result["truncated"] and len(result["stdout"]) == MAX_OUTPUT_BYTES and result["stdout"].endswith("xend\n")
    assert session.run("true", stdin="x" * 3 * MAX_OUTPUT_BYTES)["exitCode"] == 0


def test_no_byte_of_a_quick_command_is_lost(session):
    with session.rpc.connect() as wire:
        outputs = [wire.call("processes.run", sessionId=session.id, command=["echo", str(n)]) for n in range(500)]
    assert [output["stdout"] for output in outputs] == [f"{n}\n" for n in range(500)]


def test_a_timeout_ends_all_that_the_command_started(session):
    result = session.run("(setsid sleep 901 &); trap '' TERM; echo begun; sleep 902", timeoutMs=4000)
    assert (result["exitCode"], result["timedOut"], result["stdout"]) == (None, True, "begun\n")
    assert session.processes("sleep 90") == []


def test_the_answer_comes_when_the_command_exits_and_what_it_left_lives_on(session):
    assert session.sh("(until [ -e go ]; do sleep 0.01; done; echo late; touch done) & echo now") == "now\n"
    session.sh("touch go; until [ -e done ]; do sleep 0.01; done")


def test_a_search_of_the_list_leaves_out_a_child_that_has_not_called_exec(session):
    session.sh("python3 -c 'import os, signal; os.fork(); signal.pause()' forked &")
    eventually(lambda: sum(p["command"][-1] == "forked" for p in session.processes()) == 2)
    [parent] = session.processes("forked")
    assert parent["ppid"] == 1


def test_a_kill_is_guarded(session):
    session.sh("sleep 903 &")
    [process] = eventually(lambda: [p for p in session.processes() if p["command"] == ["sleep", "903"]])
    with refused("invalid_params", "PID 1"):
        session.call("processes.kill", pid=1)
    with refused("not_found"):
        session.call("processes.kill", pid=4_000_000)
    with refused("not_found", "another time"):
        session.call("processes.kill", pid=process["pid"], startedAt="2020-01-01T00:00:00Z")
    with refused("invalid_params", "signal"):
        session.call("processes.kill", pid=process["pid"], signal="DIE")
    session.call("processes.kill", pid=process["pid"], signal="SIGSTOP", tree=False)
    eventually(lambda: session.processes("903")[0]["state"] == "stopped")
    assert session.call("processes.kill", pid=process["pid"], startedAt=process["startedAt"])["killed"] == [
        process["pid"]
    ]
    assert eventually(lambda: not session.processes("903"))


def test_the_list_shows_the_agents_children_and_a_kill_ends_the_tree(each_rpc):
    session = each_rpc.mock([{"run": "setsid sleep 904 & sleep 905; echo survived"}, {"say": "on"}])
    session.post()
    eventually(lambda: sum(p["command"][0] == "sleep" for p in session.processes()) == 2)
    [shell] = session.processes("survived")
    [agent] = [process for process in session.processes() if process["pid"] == shell["ppid"]]
    assert agent["rssBytes"] > 1_000_000 and "mock" in " ".join(agent["command"])
    assert len(session.call("processes.kill", pid=shell["pid"])["killed"]) == 3
    assert session.wait_for("turn.completed")["response"] == "on"
    assert session.processes("sleep 90") == []
    assert session.wait_for("tool.end")["error"]
