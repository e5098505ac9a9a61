import subprocess
import sys

import pytest

from pinfold.testing import Reply, ScriptedModel
from support.rpc import eventually, of_type

FIX = "echo 42 > answer"


def says(words):
    return lambda event: words in event.get("message", "")


def restart(jobs):
    jobs.daemon.kill()
    jobs.daemon.start()


def test_a_job_survives_a_kill_in_each_phase_and_pays_for_no_turn_twice(own_jobs):
    jobs = own_jobs()
    job_id = jobs.create("sleep 1; echo 40 >> answer", "sleep 1; echo 42 >> answer", check="sleep 1; grep -x 42 answer")
    for is_wanted in (
        lambda event: True,
        says("on the starting files"),
        lambda event: event["type"] == "agent.tool.start",
        says("on a clean copy"),
        says("on a clean copy"),
        lambda event: "echo 42" in str(event.get("arguments")),
    ):
        jobs.until(job_id, is_wanted)
        restart(jobs)
    job = jobs.ended(job_id)
    assert (job["verdict"], len(of_type(jobs.events(job_id), "turn.started"))) == ("fixed", 2)
    patch = jobs.rpc.call("workspace.diff", sessionId=job["sessionId"])["content"]
    assert patch.endswith(" 41\n+40\n+42\n") and len(jobs.sessions(job_id)) == 1
    restart(jobs)
    assert jobs.rpc.call("jobs.get", jobId=job_id) == job


def test_after_a_restart_a_job_asks_for_its_key_and_never_takes_the_daemons(own_jobs):
    with ScriptedModel([Reply(shell=FIX), "Done."], api_key="the-callers-made-up-key") as model:
        api = {"baseUrl": model.base_url("claude-code"), "apiKey": "the-callers-made-up-key"}
        jobs = own_jobs(env={"ANTHROPIC_BASE_URL": api["baseUrl"], "ANTHROPIC_API_KEY": "the-daemons-made-up-key"})
        job_id = jobs.create(agent="claude-code", modelApi=api, check="sleep 2; grep -x 42 answer")
        restart(jobs)
        jobs.until(job_id, lambda event: event["type"] == "job.secrets.needed")
        with jobs.rpc.connect() as wire:
            wire.send("jobs.setSecrets", jobId=job_id, modelApi={"apiKey": "for-another-address"})
            assert wire.receive()["error"]["data"]["type"] == "conflict"
        jobs.rpc.call("jobs.setSecrets", jobId=job_id, modelApi=api)
        assert jobs.ended(job_id)["verdict"] == "fixed"
    assert not any(b"callers-made-up" in path.read_bytes() for path in jobs.daemon.state.glob("pinfold.db*"))


CLIENT = """
import sys, pinfold
client = pinfold.SyncClient(sys.argv[1])
settings = {"sandbox": {"backend": "bubblewrap"}, "options": {"script": [[{"run": "touch made; sleep 999"}]]}}
job = client.jobs.create(prompt="go", agent="mock", check="test -e made", attached=True, **settings)
session = client.create_session("mock", prompt="go", attached=True, **settings)
print(job.job_id, session.session_id, flush=True)
sys.stdin.read()
"""


@pytest.mark.long
def test_what_is_attached_outlasts_a_restart_and_stops_after_its_client(own_jobs):
    jobs = own_jobs()
    command = [sys.executable, "-c", CLIENT, jobs.daemon.socket]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as staying,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as dying,
    ):
        kept, lost = staying.stdout.readline().split(), dying.stdout.readline().split()
        jobs.until(lost[0], lambda event: event["type"] == "agent.tool.start")
        restart(jobs)
        dying.kill()
        result = jobs.ended(lost[0])["result"]
        assert (result["reason"], result["error"]) == ("stopped", "its client was gone for 10 s")
        assert [file["path"] for file in result["files"]] == ["made"]
        eventually(lambda: jobs.rpc.call("sessions.get", sessionId=lost[1])["endReason"] == "stopped")
        assert jobs.rpc.call("jobs.get", jobId=kept[0])["state"] == "running"
        assert jobs.rpc.call("sessions.get", sessionId=kept[1])["state"] == "running"
