"""An ended job's patch, as something to look at and to apply on consent."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import anyio.from_thread
import anyio.to_thread

from pinfold.client.apply import as_conflict, read_changes
from pinfold.client.apply.deliver import Delivery, deliver
from pinfold.client.apply.folder import Folder
from pinfold.client.apply.plan import File, make_plan
from pinfold.client.apply.work import Work
from pinfold.client.jobs.choosing import choose_patch
from pinfold.client.jobs.decisions import record_decision
from pinfold.client.surface import Surface
from pinfold.contract.errors import Conflict
from pinfold.contract.jobs import JobInfo


@dataclass(frozen=True)
class Edit:
    """What applying would do to one file. A side is None where no file is."""

    path: bytes
    before: File | None
    after: File | None


@dataclass(frozen=True)
class Offer:
    job_id: str
    folder: Path
    work: Work
    objection: str | None
    """Why it must not be applied."""

    @classmethod
    async def of(cls, client: Surface, job: JobInfo) -> Self:
        assert job.session_id and job.cwd
        chosen = await choose_patch(client, await client.get_session(job.session_id), job)
        work = Work(client, anyio.from_thread.run, job.session_id, chosen.diff, chosen.turn_id)
        return cls(job.job_id, Path(job.cwd), work, chosen.objection)

    async def preview(self) -> list[Edit]:
        """Merged with the folder as it is now. Raises as `apply_patch` does, and writes nothing."""
        return await anyio.to_thread.run_sync(self._preview)

    async def apply(self) -> Delivery:
        """Raises `Conflict` with nothing changed."""
        if self.objection:
            raise Conflict(self.objection)
        done = await anyio.to_thread.run_sync(deliver, self.folder, self.work)
        record_decision(self.job_id, "applied")
        return done

    def _preview(self) -> list[Edit]:
        folder = Folder(self.folder)
        with as_conflict(self.folder):
            plan = make_plan(read_changes(self.work.diff.patch), folder, "Your own version of these files stays.")
            return [Edit(path, folder.read(path), after) for path, after in sorted(plan.items())]
