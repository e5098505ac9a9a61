"""The soak's jobs. Each takes two turns and three checks, so a kill can fall in any phase."""

from support.rpc import of_type

SCRIPT = [[{"run": f"echo {turn} >> log; sleep 0.2"}] for turn in ("one", "two")]


def hear_job(rpc, job_id, heard):
    """Appends each notification's parameters, from where an earlier try stopped."""
    with rpc.connect() as wire:
        wire.call("events.subscribe", jobId=job_id, after=heard[-1]["cursor"] if heard else 0)
        while (message := wire.receive()) and message["method"] == "events.event":
            heard.append(message["params"])
    if message is None:
        raise ConnectionResetError


def live_one_job(rpc, key, persist):
    """Returns the id of one of its sessions, and how many events it had."""
    request = {"prompt": "Go.", "agent": "mock", "attempts": 2, "check": "sleep 0.2; grep -x two log"}
    request |= {"options": {"script": SCRIPT}, "sandbox": {"backend": rpc.backend}, "idempotencyKey": key}
    job_id, heard = persist(lambda: rpc.call("jobs.create", **request))["jobId"], []
    persist(lambda: hear_job(rpc, job_id, heard))
    job, events = persist(lambda: rpc.call("jobs.get", jobId=job_id)), [each["event"] for each in heard]

    assert [events[0]["type"], events[-1]["type"]] == ["job.started", "job.ended"], events
    assert [(each["verdict"], each["turns"]) for each in job["result"]["attempts"]] == [("fixed", 2)] * 2, job
    assert len(of_type(events, "turn.started")) == 4
    session_ids = [session_id for attempt in job["attempts"] for session_id in attempt["sessionIds"]]
    for session_id in session_ids:
        stored = persist(lambda each=session_id: rpc.call("events.list", sessionId=each))["events"]
        assert [event for event in events if event["seq"] and event["sessionId"] == session_id] == stored
    patch = persist(lambda: rpc.call("workspace.diff", sessionId=job["sessionId"], turnId=job["result"]["turnId"]))
    assert patch["content"].endswith("@@\n+one\n+two\n"), patch
    persist(lambda: rpc.call("jobs.delete", jobId=job_id), ["not_found"])
    return session_ids[0], len(events)
