import pytest

import pinfold


class Jobs:
    """Runs jobs on a small project whose check, `sh tests/check.sh`, wants 42 in `answer`."""

    def __init__(self, socket, folder):
        self.client = pinfold.Client(socket)
        self.project = folder / "project"
        (self.project / "tests").mkdir(parents=True)
        (self.project / "tests/check.sh").write_text('echo "got $(cat answer)"; grep -qx 42 answer\n')
        (self.project / "answer").write_text("41\n")
        (self.project / ".gitignore").write_text("*.local\n")
        self.events = []

    async def run(self, *turns, sandbox=None, on_event=None, stop=None, out=None, **fields):
        """Each turn is a shell command for the mock."""
        defaults = {"prompt": "Fix it.", "agent": "mock", "cwd": self.project, "check": "sh tests/check.sh"}
        if turns:
            defaults["options"] = {"script": [[{"run": turn}] for turn in turns]}
        job = pinfold.Job(**defaults | fields, sandbox={"backend": "bubblewrap", **(sandbox or {})})

        def see(event):
            self.events.append(event)
            if on_event:
                on_event(event)

        earlier = {session.session_id for session in await self.client.list_sessions()}
        try:
            return await pinfold.run_job(self.client, job, on_event=see, stop=stop, out=out)
        finally:
            self.sessions = [each for each in await self.client.list_sessions() if each.session_id not in earlier]
            assert all(each.state == "ended" and "attempt" in each.labels for each in self.sessions)

    def messages(self):
        return [event.text for event in self.events if event.type == "agent.turn.started"]


@pytest.fixture
async def jobs(daemon, tmp_path):
    made = Jobs(daemon.socket, tmp_path)
    yield made
    await made.client.aclose()
