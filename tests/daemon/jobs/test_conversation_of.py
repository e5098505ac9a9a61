"""A conversation goes on with other files than it left. With no script, the mock counts its turns aloud."""

import pytest

from support.rpc import refused


@pytest.mark.parametrize("check", [None, "test -e answer"])
def test_a_conversation_goes_on_with_the_folder_as_it_is_now(jobs, check):
    first = jobs.run("echo 42 > answer")["sessionId"]
    (jobs.project / "answer").write_text("the user's\n")
    second = jobs.run(conversationOf=first, check=check)["result"]
    assert second["response"].startswith("Mock turn 2:") and second["files"] == []
    jobs.rpc.call("sessions.delete", sessionId=first)
    assert jobs.rpc.call("fs.read", sessionId=second["sessionId"], path="answer")["content"] == "the user's\n"
    assert jobs.run(conversationOf=second["sessionId"], check=None)["result"]["response"].startswith("Mock turn 3:")


def test_the_files_may_come_from_another_session_and_are_judged_against_its_start(jobs):
    talk = jobs.run(check=None)["sessionId"]
    files = jobs.rpc.create(cwd=jobs.project)
    files.call("fs.write", path="answer", content="42\n")
    job_id = jobs.create(conversationOf=talk, fromSessionId=files.id, cwd=None)
    files.call("sessions.delete")
    result = jobs.ended(job_id)["result"]
    assert result["response"].startswith("Mock turn 2:")
    assert (result["check"]["verdict"], [file["path"] for file in result["files"]]) == ("fixed", ["answer"])


def test_a_set_up_on_another_sessions_changes_gets_no_secret(jobs):
    files = jobs.rpc.create(cwd=jobs.project)
    files.call("fs.write", path="answer", content="42\n")
    sandbox = {"setup": 'test -z "$TOKEN"', "setupSecrets": {"TOKEN": "made-up-secret"}}
    assert jobs.run(fromSessionId=files.id, check=None, sandbox=sandbox)["reason"] == "completed"


def test_a_conversation_keeps_its_agent_and_its_folder(jobs, tmp_path):
    talk = jobs.run(check=None)["sessionId"]
    (other := tmp_path / "other").mkdir()
    with refused("invalid_params", "keep the agent and the folder"):
        jobs.create(conversationOf=talk, check=None, cwd=str(other))
    with refused("invalid_params", "keep the agent and the folder"):
        jobs.rpc.create(cwd=jobs.project, conversationOf=talk)
    with refused("invalid_params", "take the place of 'resume'"):
        jobs.create(conversationOf=talk, resume=talk)
