"""`pinfold mcp`, from the caller's side of the wire."""

import json
import threading

from pinfold.testing import Reply
from support.repos import git
from support.rpc import eventually


class Caller:
    def __init__(self, project, *flags):
        self.peer = project.serve("mcp", *flags)
        about = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        self.instructions = self.peer.call("initialize", **about)["instructions"]
        self.peer.write(method="notifications/initialized")

    def __call__(self, tool, **arguments):
        result = self.peer.call("tools/call", name=tool, arguments=arguments)
        assert not result["isError"], result
        return result.get("structuredContent") or result["content"][0]["text"]

    def refusal(self, tool, **arguments):
        result = self.peer.call("tools/call", name=tool, arguments=arguments)
        assert result["isError"], result
        return result["content"][0]["text"]

    def wait(self, started):
        return self("wait_for_job", job_id=started["job_id"], seconds=150)

    def run(self, **arguments):
        return self.wait(self("start_job", prompt="go", **arguments))

    def follow_up(self, earlier, **arguments):
        return self.wait(self("follow_up", job_id=earlier["job_id"], prompt="more", **arguments))


def test_follow_ups_build_on_the_folder_and_on_unapplied_changes(project, client):
    project.plan("echo x >> b.txt", {"say": "Added one."})
    caller = Caller(project, "--apply")
    first = caller.run(check="test $(grep -c x b.txt) -ge 1")
    assert first["result"].items() >= {"ok": True, "verdict": "fixed", "answer": "Added one."}.items()
    assert first["result"]["files"] == ["modified b.txt (+1 \N{MINUS SIGN}0)"]
    assert caller("read_diff", job_id=first["job_id"]).endswith(" b\n+x\n")
    second = caller.follow_up(first)
    assert second["result"]["verdict"] == "fixed" and project.read("b.txt") == "b\n"
    assert caller("apply_patch", job_id=second["job_id"]) == "Applied changes to 1 file."
    assert project.read("b.txt") == "b\nx\nx\n"

    project.edit("b.txt", "x\nx", "x\nthe user's")
    third = caller.follow_up(second)
    assert third["not_carried"] == [] and caller("read_diff", job_id=third["job_id"]).endswith(" the user's\n+x\n")
    project.edit("b.txt", "the user's", "theirs again")
    assert "nothing was changed" in caller.refusal("apply_patch", job_id=third["job_id"])
    fourth = caller.follow_up(third)
    assert fourth["not_carried"][0].startswith("b.txt: it has changed")
    caller("apply_patch", job_id=caller.follow_up(fourth, discard_changes=True)["job_id"])
    assert project.read("b.txt") == "b\nx\ntheirs again\nx\n"
    last = caller("start_job", prompt="go")["job_id"]
    assert len(caller("list_jobs")["jobs"]) == 6
    assert caller.peer.leave() == 0 and client.jobs.get(last).state == "ended"


def test_the_caller_can_widen_nothing(project, client):
    other = client.jobs.create(prompt="go", agent="mock", cwd=project.folder, sandbox={"backend": "bubblewrap"})
    project.plan("echo right > b.txt; seq 20000 > long; echo $WORD > word")
    caller = Caller(project, "--check", "grep right b.txt", "--attempts", "2")
    (project.folder / "pinfold.toml").write_text('env = ["WORD=later"]\n')
    tools = {tool["name"]: tool for tool in caller.peer.call("tools/list")["tools"]}
    assert tools.keys() == {"start_job", "wait_for_job", "read_diff", "follow_up", "stop_job", "list_jobs"}
    for name in ("cwd", "budget_usd", "allow_hosts", "apply"):
        assert f"takes no '{name}'" in caller.refusal("start_job", prompt="go", **{name: "/"})
    for loosening in ({"check": "true"}, {"may_change": ["*"]}):
        assert "has fixed the check" in caller.refusal("start_job", prompt="go", **loosening)
    assert "prompt is empty" in caller.refusal("start_job", prompt=" ")
    assert "has started no job" in caller.refusal("follow_up", job_id=other.job_id, prompt="go")
    for tool in ("wait_for_job", "read_diff", "stop_job"):
        assert "has started no job" in caller.refusal(tool, job_id=other.job_id)

    job_id = (done := caller.run())["job_id"]
    assert "Unknown tool" in caller.refusal("apply_patch", job_id=job_id)
    assert git(project.folder, "status", "-s") == b"?? pinfold.toml\n"
    patch = ""
    while (page := caller("read_diff", job_id=job_id, offset=len(patch))).endswith("]"):
        patch += page.rpartition("\n[")[0]
    assert (patch + page).encode() == client.workspace.diff(client.jobs.get(job_id).session_id).patch
    assert patch and "later" not in patch + page
    assert len(client.jobs.get(caller.follow_up(done)["job_id"]).attempts) == 1


def test_only_the_user_answers_a_rule_and_unfinished_work_is_not_applied(project, client, tmp_path):
    (tmp_path / "policy.json").write_text(json.dumps({"rules": [{"action": "ask", "match": "sleep*"}]}))
    project.plan("touch half", "sleep 600")
    caller = Caller(project, "--apply", "--policy", tmp_path / "policy.json")
    job_id = caller("start_job", prompt="go")["job_id"]
    eventually(lambda: "waiting for the user" in caller("wait_for_job", job_id=job_id, seconds=0.05)["activity"])
    for tool, more in (("read_diff", {}), ("apply_patch", {}), ("follow_up", {"prompt": "go"})):
        assert "still running" in caller.refusal(tool, job_id=job_id, **more)
    assert len(client.approvals.list(job_id)) == 1
    stopped = caller("stop_job", job_id=job_id)["result"]
    assert (stopped["ok"], stopped["reason"], stopped["files_changed"]) == (False, "stopped", 1)
    assert "cannot be applied" in caller.refusal("apply_patch", job_id=job_id)

    left = caller("follow_up", job_id=job_id, prompt="go")["job_id"]
    caller.peer.process.terminate()
    assert caller.peer.process.wait() == 143
    assert client.jobs.get(left).reason == "stopped" and git(project.folder, "status", "-s") == b""


def test_one_budget_holds_for_parallel_jobs_and_follow_ups(project, model, client):
    project.use(model)
    caller = Caller(project, "--agent", "codex", "--budget-usd", "0.01")
    first = caller.run()
    assert 0 < first["budget_left_usd"] == round(0.01 - first["cost_usd"], 6)
    model.add(Reply("Dear.", times=None, output_tokens=5000, hold=(go_on := threading.Event())))
    racers = [
        caller("follow_up", job_id=first["job_id"], prompt="more"),
        *(caller("start_job", prompt="go") for _ in "12"),
    ]
    for racer in racers:
        next(iter(client.stream_job(racer["job_id"], types=["agent.message.start"])))
    eventually(lambda: len(model.requests) > 1)
    go_on.set()
    assert sorted(caller.wait(racer)["result"]["reason"] for racer in racers) == ["budget", "budget", "completed"]
    assert len(model.requests) == 2
    assert "has spent its $0.01" in caller.refusal("start_job", prompt="go")
    assert "has spent its $0.01" in caller.refusal("follow_up", job_id=first["job_id"], prompt="go")


def test_the_servers_budget_does_not_replace_the_daemons_pool(project, make_daemon):
    project.env |= make_daemon({"budget": {"pool": {"name": "team", "usd": 1}}}).start().env
    assert "--budget-usd none" in Caller(project).refusal("start_job", prompt="go")
