"""A user's messages to the session of a job that is still running."""

from contextlib import suppress

from support.rpc import RpcError, eventually

FIX = "echo 42 > answer"


def running(jobs, job_id):
    return jobs.until(job_id, lambda event: event["type"] == "agent.tool.start")["sessionId"]


def test_a_message_outlives_an_interrupt_and_its_patch_is_judged(jobs):
    job_id = jobs.create("sleep 999", FIX)
    session_id = running(jobs, job_id)
    jobs.rpc.call("sessions.postMessage", sessionId=session_id, text="Rather write 42.")
    jobs.rpc.call("sessions.interrupt", sessionId=session_id)
    job = jobs.ended(job_id)
    assert (job["reason"], job["verdict"], job["result"]["attempts"][0]["turns"]) == ("completed", "fixed", 2)


def test_a_message_during_the_check_is_not_cut_off_by_a_pass(jobs):
    check = "grep -x 42 answer && until test -e more || test -e /tmp/go; do sleep 0.05; done"
    job_id = jobs.create(FIX, "touch more", check=check)
    session_id = jobs.until(job_id, lambda event: event["type"] == "agent.turn.completed")["sessionId"]

    def checking():
        helpers = [each for each in jobs.sessions(job_id) if each["labels"].get("helper") == "check"]
        return [each["sessionId"] for each in helpers if each["state"] != "ended"]

    def let_checks_end():
        for helper in checking():
            with suppress(RpcError):
                jobs.rpc.call("processes.run", sessionId=helper, command="touch /tmp/go")
        return jobs.rpc.call("jobs.get", jobId=job_id)["result"]

    eventually(checking)
    jobs.rpc.call("sessions.postMessage", sessionId=session_id, text="And one more file.")
    result = eventually(let_checks_end, pause=0.1)
    assert (result["check"]["verdict"], [each["path"] for each in result["files"]]) == ("fixed", ["answer", "more"])
