import pytest

from support.repos import write_files
from support.soak_jobs import hear_job


class WireJobs:
    """Jobs over the wire, on a project whose check wants 42 in `answer`."""

    def __init__(self, daemon, project):
        self.daemon, self.rpc, self.project = daemon, daemon.rpc(), project
        write_files(project, {"answer": "41\n"})

    def request(self, *turns, **fields):
        """Each turn is a shell command for the mock."""
        script = {"options": {"script": [[{"run": turn}] for turn in turns]}} if turns else {}
        defaults = {"prompt": "Fix it.", "agent": "mock", "cwd": str(self.project), "check": "grep -x 42 answer"}
        sandbox = {"backend": "bubblewrap", "hostTools": False, **fields.pop("sandbox", {})}
        return defaults | script | {"sandbox": sandbox} | fields

    def create(self, *turns, **fields):
        return self.rpc.call("jobs.create", **self.request(*turns, **fields))["jobId"]

    def events(self, job_id):
        hear_job(self.rpc, job_id, heard := [])
        return [each["event"] for each in heard]

    def ended(self, job_id):
        self.events(job_id)
        return self.rpc.call("jobs.get", jobId=job_id)

    def run(self, *turns, **fields):
        return self.ended(self.create(*turns, **fields))

    def until(self, job_id, is_wanted):
        with self.rpc.connect() as wire:
            wire.call("events.subscribe", jobId=job_id)
            while not is_wanted(event := wire.receive()["params"]["event"]):
                pass
            return event

    def sessions(self, job_id):
        return self.rpc.call("sessions.list", labels={"job": job_id})["sessions"]


@pytest.fixture
def jobs(daemon, tmp_path):
    return WireJobs(daemon, tmp_path / "project")


@pytest.fixture
def own_jobs(make_daemon, tmp_path):
    """With a daemon of the test's own."""
    return lambda config=None, **settings: WireJobs(make_daemon(config, **settings).start(), tmp_path / "project")
