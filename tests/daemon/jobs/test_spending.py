import pytest

from pinfold.testing import Reply, ScriptedModel
from support.rpc import of_type

SONNET = "claude-sonnet-4-5"


def claude(model, /, **fields):
    api = model.model_api("claude-code")
    return {"agent": "claude-code", "modelApi": {"baseUrl": api["base_url"], "apiKey": api["api_key"]}, **fields}


def test_a_job_stops_at_twenty_dollars_and_says_so_first(jobs):
    with ScriptedModel([Reply(shell="true", output_tokens=500_000, times=None)]) as model:  # $7.50 a call
        job = jobs.run(**claude(model, model=SONNET, check=None))
    assert "default cap of $20" in jobs.events(job["jobId"])[1]["message"]
    assert (job["reason"], job["capUsd"], round(job["usage"]["costUsd"], 1)) == ("budget", 20, 22.5)
    jobs.rpc.call("jobs.delete", jobId=job["jobId"])
    assert not [pool for pool in jobs.rpc.call("daemon.status")["pools"] if job["jobId"] in pool["name"]]


def test_the_default_cap_does_not_refuse_a_model_with_no_price(jobs):
    with ScriptedModel([Reply(shell="echo 42 > answer"), "Done."]) as model:
        assert jobs.run(**claude(model, model="a-local-model"))["verdict"] == "fixed"


@pytest.mark.parametrize(
    ("config", "asked", "cap"),
    [
        ({}, {"usd": "none"}, None),
        ({}, {"usd": 50}, 50),
        ({"budget": {"usd": 3}}, {}, 3),
        ({"budget": {"usd": "none"}}, {}, None),
        ({"ceilings": {"usd": 2}}, {}, 2),
    ],
)
def test_the_job_or_the_configuration_gives_another_cap(own_jobs, config, asked, cap):
    jobs = own_jobs({**config, "max_sessions": 1})
    jobs.rpc.create()  # The job then stays queued.
    request = jobs.request(agent="claude-code", modelApi={"apiKey": "made-up"}, budget=asked, check=None)
    assert jobs.rpc.call("jobs.create", **request)["capUsd"] == cap


def test_a_fork_keeps_policy_caps_and_limits_unless_it_gives_its_own(jobs):
    policy = {"rules": [{"action": "deny", "match": "touch*"}]}
    replies = ["Hello.", Reply(shell="touch forbidden"), Reply(shell="true", output_tokens=40_000, times=None)]
    with ScriptedModel(replies) as model:
        fields = claude(model, model=SONNET, check=None, policy=policy, budget={"usd": 0.5})
        first = jobs.run(**fields, sandbox={"pids": 300})
        again = {"resumeSessionId": first["sessionId"], "prompt": "Go on."}
        events = jobs.rpc.agent("claude-code", model, **again).events()
    assert len(of_type(events, "tool.rejected")) == 1
    assert (events[-1]["reason"], events[-1]["problem"]["cure"]) == ("budget", "budget.usd")
    own = jobs.rpc.mock([{"run": "touch x"}], fromSessionId=first["sessionId"], policy={})
    own.post()
    assert own.wait_for("turn.completed")["filesChanged"] == ["x"]
    assert own.call("sessions.stats")["limits"]["pids"]["value"] == 300
    own.call("sessions.stop")
