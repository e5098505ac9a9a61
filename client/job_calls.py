"""A client's `jobs`."""

import builtins
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from pinfold.client.groups import _Group
from pinfold.client.paths import host_path
from pinfold.contract import methods
from pinfold.contract.jobs import JobEventPage, JobInfo


class Jobs(_Group):
    """The daemon's jobs, as the protocol has them. `run_job` adds this process's keys and tools, and applying."""

    async def create(self, /, **fields: Any) -> JobInfo:
        """Takes the parameters of `jobs.create` in snake_case, and returns once the job has started."""
        if fields.get("cwd") is not None:
            fields["cwd"] = str(host_path("cwd", fields["cwd"]))
        fields["idempotency_key"] = fields.get("idempotency_key") or uuid.uuid4().hex
        return await self._request(methods.JOBS_CREATE, **fields)

    async def get(self, job_id: str) -> JobInfo:
        return await self._request(methods.JOBS_GET, job_id=job_id)

    async def list(
        self,
        *,
        state: str | None = None,
        labels: Mapping[str, str | None] | None = None,
        job_ids: Sequence[str] | None = None,
        id_prefix: str | None = None,
        last: int | None = None,
    ) -> builtins.list[JobInfo]:
        """All that match, or the `last` so many, oldest first, without their results."""
        wanted = {"state": state, "labels": labels, "job_ids": job_ids, "id_prefix": id_prefix, "last": last}
        page = await self._request(methods.JOBS_LIST, **wanted)
        jobs = page.jobs
        while page.next_cursor is not None:
            page = await self._request(methods.JOBS_LIST, **wanted, cursor=page.next_cursor)
            jobs += page.jobs
        return jobs

    async def events(self, job_id: str, *, after: int = 0, own: bool = False) -> JobEventPage:
        """A page of the events stored so far, as JSON. `own` leaves out those of its sessions."""
        return await self._request(methods.JOBS_EVENTS, job_id=job_id, after=after, own=own)

    async def stop(self, job_id: str) -> JobInfo:
        """Returns once it has ended. Its patches stay."""
        return await self._request(methods.JOBS_STOP, job_id=job_id)

    async def delete(self, job_id: str) -> None:
        """Stop it, and remove it with its sessions."""
        await self._request(methods.JOBS_DELETE, job_id=job_id)

    async def set_secrets(
        self, job_id: str, *, model_api: object = None, setup_secrets: Mapping[str, str] | None = None
    ) -> None:
        """Answer a `job.secrets.needed` event."""
        await self._request(methods.JOBS_SET_SECRETS, job_id=job_id, model_api=model_api, setup_secrets=setup_secrets)
