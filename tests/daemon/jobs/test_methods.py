import os

import pytest

from support.rpc import RpcError, eventually, of_type

FIX = "echo 42 > answer"


def test_a_job_is_created_followed_listed_and_deleted(jobs):
    request = jobs.request("echo 40 > answer", FIX, labels={"team": "a"}, idempotencyKey=str(jobs.project))
    created = jobs.rpc.call("jobs.create", **request)
    job_id = created["jobId"]
    assert (created["state"] in ("queued", "running"), created["result"]) == (True, None)
    assert jobs.rpc.call("jobs.create", **request)["jobId"] == job_id

    events, job = jobs.events(job_id), jobs.ended(job_id)
    assert (events[0]["type"], events[-1]["type"], events[-1]["verdict"]) == ("job.started", "job.ended", "fixed")
    assert len(of_type(events, "turn.completed")) == job["result"]["attempts"][0]["turns"] == 2
    assert jobs.rpc.call("jobs.events", jobId=job_id)["events"] == events
    assert (job["state"], job["task"], job["verdict"], job["capUsd"]) == ("ended", "Fix it.", "fixed", None)
    (session,) = jobs.sessions(job_id)
    assert (session["sessionId"], session["labels"]["team"]) == (job["result"]["sessionId"], "a")
    assert {**job, "result": None} in jobs.rpc.call("jobs.list", labels={"team": "a"}, state="ended")["jobs"]
    assert jobs.rpc.call("jobs.list", labels={"team": "nobody"})["jobs"] == []

    jobs.rpc.call("jobs.delete", jobId=job_id)
    assert jobs.sessions(job_id) == []
    with pytest.raises(RpcError, match="there is no job"):
        jobs.rpc.call("jobs.get", jobId=job_id)


def test_a_job_goes_with_its_last_session(jobs):
    job = jobs.run(FIX, check=None)
    assert job["sessionId"] == job["jobId"]
    jobs.rpc.call("sessions.delete", sessionId=job["sessionId"])
    with pytest.raises(RpcError, match="there is no job"):
        jobs.rpc.call("jobs.get", jobId=job["jobId"])


def test_stopping_keeps_the_patch_and_ends_every_session(jobs):
    job_id = jobs.create("echo 40 > answer; touch /tmp/there; sleep 999")
    session_id = jobs.until(job_id, lambda event: event["type"] == "agent.tool.start")["sessionId"]
    jobs.rpc.call("processes.run", sessionId=session_id, command="until test -e /tmp/there; do sleep 0.05; done")
    result = jobs.rpc.call("jobs.stop", jobId=job_id)["result"]
    assert (result["reason"], [file["path"] for file in result["files"]]) == ("stopped", ["answer"])
    assert [each["state"] for each in jobs.sessions(job_id)] == ["ended"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"apply": True}, "unknown name 'apply'"),
        ({"options": {"scirpt": []}}, "did you mean 'script'"),
        ({"options": {"mock": {"scirpt": []}}}, "options.mock.scirpt"),
        ({"labels": {"job": "mine"}}, "sets the label 'job' itself"),
        ({"budget": {"usd": 0}}, "greater than 0"),
        ({"cwd": "/no/such/folder"}, "/no/such/folder"),
        ({"cwd": "/no/such/folder", "check": None}, "/no/such/folder"),
        ({"resume": "0123456789abcdef"}, "there is no session"),
    ],
)
def test_a_refused_job_leaves_nothing(jobs, fields, words):
    before = jobs.rpc.call("jobs.list", limit=10_000)["jobs"]
    with pytest.raises(RpcError, match=words):
        jobs.create(**fields)
    assert jobs.rpc.call("jobs.list", limit=10_000)["jobs"] == before


def test_a_follow_up_keeps_the_conversation_the_check_and_the_start(jobs):
    def follow_up(name, command):
        request = {"prompt": "Again.", "resume": name, "options": {"script": [[{"run": command}]]}}
        return jobs.ended(jobs.rpc.call("jobs.create", **request)["jobId"])

    first = jobs.run("echo 40 > answer", retries=0, protect=["locked"])
    second = follow_up(first["jobId"], FIX)
    third = follow_up(second["sessionId"], "touch more")
    assert follow_up(third["jobId"], "touch locked")["result"]["response"].startswith("Mock turn 6:")
    assert [job["verdict"] for job in (first, second, third)] == ["failed", "fixed", "fixed"]
    assert [file["path"] for file in third["result"]["files"]] == ["answer", "more"]


def test_a_sessions_patch_is_judged_with_no_agent(jobs):
    session = jobs.rpc.mock([{"run": FIX}], cwd=jobs.project, prompt="go")
    session.events()
    job = jobs.rpc.call("jobs.create", patchOf={"sessionId": session.id}, check="grep -x 42 answer")
    check = jobs.ended(job["jobId"])["result"]["check"]
    assert (check["before"], check["after"], check["verdict"]) == (1, 0, "fixed")
    jobs.rpc.call("jobs.delete", jobId=job["jobId"])
    assert session.call("sessions.get")["endReason"] == "completed"


def test_keep_alive_leaves_the_winner_alone_live(jobs):
    job = jobs.run(FIX, attempts=2, keepAlive=True)
    live = [each["sessionId"] for each in jobs.sessions(job["jobId"]) if each["state"] != "ended"]
    assert live == [job["sessionId"]]
    jobs.rpc.call("jobs.stop", jobId=job["jobId"])
    assert {each["endReason"] for each in jobs.sessions(job["jobId"])} == {"completed"}


def test_the_feed_of_all_sessions_has_job_events_only_if_asked(jobs):
    with jobs.rpc.connect() as plain, jobs.rpc.connect() as asking:
        plain.call("events.subscribe")
        asking.call("events.subscribe", types=["job.ended"])
        job = jobs.run(FIX)
        assert asking.receive()["params"]["event"]["jobId"] == job["jobId"]
        while (event := plain.receive()["params"]["event"])["sessionId"] != job["sessionId"]:
            assert event["sessionId"] and event["seq"]


def test_a_job_waits_in_the_queue(own_jobs):
    jobs = own_jobs({"max_sessions": 1})
    blocker = jobs.rpc.create()
    job_id = jobs.create(FIX)
    assert jobs.rpc.call("jobs.get", jobId=job_id)["state"] == "queued"
    blocker.call("sessions.stop")
    assert jobs.ended(job_id)["verdict"] == "fixed"
    eventually(lambda: len(list(jobs.daemon.state.glob("sessions/*"))) == 2)


@pytest.mark.parametrize("kind", ["jobs", "sessions"])
def test_a_list_is_narrowed_to_the_newest_or_by_the_start_of_an_id(jobs, kind):
    labels = {"suite": str(jobs.project)}
    ids = [jobs.run(FIX, check=None, labels=labels)["jobId"] for _ in range(4)]

    def listed(**params):
        page = jobs.rpc.call(f"{kind}.list", labels=labels, **params)
        rest = listed(**params | {"cursor": page["nextCursor"]}) if page["nextCursor"] else []
        return [each["sessionId"] for each in page[kind]] + rest

    assert listed(last=3) == listed(last=3, limit=1) == listed(last=3, limit=2) == ids[1:]
    assert (listed(last=0), listed(last=9), listed(idPrefix="", limit=3)) == ([], ids, ids)
    assert listed(idPrefix=ids[2][:12]) == listed(idPrefix=ids[2], last=1) == [ids[2]]
    assert listed(idPrefix="%") == listed(idPrefix="*") == listed(idPrefix=ids[2] + "0") == []
    if kind == "jobs":
        assert listed(jobIds=[ids[3], "none", ids[0]]) == [ids[0], ids[3]]


@pytest.mark.parametrize("fields", [{}, {"check": None}, {"check": None, "attempts": 2}])
def test_a_starting_file_that_is_left_out_is_named_once(jobs, fields):
    os.mkfifo(jobs.project / "pipe")
    events = jobs.events(jobs.create(FIX, **fields))
    (warning,) = [each for each in events if each.get("errorType") == "file_skipped"]
    assert warning["message"].startswith("in the starting files, 'pipe' was left out")


@pytest.mark.parametrize("fields", [{}, {"check": None}, {"check": None, "attempts": 2}])
def test_a_sandbox_that_cannot_start_is_not_blamed_on_the_check(jobs, fields):
    sandbox = {"mounts": [{"source": "/usr/share", "target": "/usr/share/no/place/for/it"}]}
    result = jobs.run(FIX, sandbox=sandbox, **fields)["result"]
    assert (result["errorType"], "no agent was started" in result["error"]) == ("sandbox_unavailable", True)
