"""The console's link to the daemon: whether it is up, and when anything has changed."""

from collections.abc import Callable
from contextlib import aclosing, closing, suppress

import anyio

from pinfold.client.client import Client
from pinfold.client.connection import Connection, encode_request
from pinfold.client.jobs.job import Job, own_keys
from pinfold.client.jobs.running import detach_job
from pinfold.common.wakeup import Signal
from pinfold.contract import methods
from pinfold.contract.errors import PinfoldError
from pinfold.contract.jobs import JobInfo
from pinfold.contract.locations import socket_path
from pinfold.contract.sessions import SubscribeParams

_RETRY_SECONDS = 0.2
_CHANGES = [
    *("agent.session.started", "agent.session.progress", "agent.session.ended"),
    *("agent.turn.started", "agent.turn.completed", "agent.approval.requested", "agent.approval.resolved"),
    *("agent.llm.end", "agent.network.blocked", "job.started", "job.secrets.needed", "job.ended"),
]


class Link:
    """Never starts a daemon by itself, so that it does not undo `pinfold daemon stop` or race a service's restart."""

    def __init__(self) -> None:
        self.client = Client()
        self.is_up = False
        self.changes = 0
        self._changed = Signal()
        self._setup_secrets: dict[str, dict[str, str] | None] = {}  # by the id of each job that was started here

    async def watch_forever(self) -> None:
        request = encode_request(methods.EVENTS_SUBSCRIBE, SubscribeParams(types=_CHANGES))
        while True:
            with suppress(PinfoldError), closing(await Connection.open(socket_path())) as connection:
                await connection.call(methods.EVENTS_SUBSCRIBE, request)
                await self._offer_secrets_again()
                self.is_up = True
                while True:
                    self.note_change()
                    await connection.receive()
            if self.is_up:
                self.is_up = False
                self.note_change()
            await anyio.sleep(_RETRY_SECONDS)

    def note_change(self) -> None:
        self.changes += 1
        self._changed.notify()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    async def until_changed_since(self, changes: int) -> None:
        await self.until(lambda: self.changes != changes)

    async def start_daemon(self) -> None:
        async with aclosing(Client(start_daemon=True)) as starting:
            await starting.overview.list(limit=1)  # An older daemon lacks the method, and says so.
            await self.until(lambda: self.is_up)

    async def start_job(self, job: Job) -> JobInfo:
        started = (await detach_job(self.client, job)).job
        self._setup_secrets[started.job_id] = getattr(job.sandbox, "setup_secrets", None)
        return started

    async def offer_secrets(self, job: JobInfo) -> None:
        keys = await own_keys(self.client, [attempt.agent for attempt in job.attempts])
        await self.client.jobs.set_secrets(
            job.job_id,
            model_api={kind: api for kind, api in keys.items() if api} or None,
            setup_secrets=self._setup_secrets.get(job.job_id),
        )

    async def _offer_secrets_again(self) -> None:
        """A new daemon has none. The client offers those of the forks by itself, with its first call."""
        for state in ("queued", "running"):
            for job in await self.client.jobs.list(state=state):
                if job.needs_secrets and job.job_id in self._setup_secrets:
                    with suppress(PinfoldError):  # The job then shows as waiting for them.
                        await self.offer_secrets(job)
