"""Which of a session's patches to apply, and what speaks against it."""

from dataclasses import dataclass

from pinfold.client.groups import Diff
from pinfold.client.jobs.result import attempt_of
from pinfold.client.surface import Surface
from pinfold.common.project_file import project_files_in
from pinfold.contract.jobs import JobInfo
from pinfold.contract.sessions import Session
from pinfold.contract.verdicts import ACCEPTED


@dataclass
class Chosen:
    diff: Diff
    turn_id: str | None = None
    objection: str | None = None
    """Why it must not be applied, unless the user insists."""
    warning: str | None = None


async def choose_patch(client: Surface, session: Session, job: JobInfo | None) -> Chosen:
    """The patch that a job has judged, and not what its agent's processes made of it later; else the latest."""
    session_id = session.session_id
    judged = attempt_of(job, session_id)
    if job and judged and judged.check:
        chosen = Chosen(await client.workspace.diff(session_id, turn_id=judged.turn_id), judged.turn_id)
        if job.keep_alive and (latest := await client.workspace.diff(session_id)).patch != chosen.diff.patch:
            chosen = Chosen(latest, warning="the files have changed since their check; `run --resume` checks again")
        if judged.verdict not in ACCEPTED and not project_files_in(chosen.diff.files):  # Nothing can force those in.
            chosen.objection = f"the patch was rejected: its verdict is `{judged.verdict}`"
        return chosen
    chosen = Chosen(await client.workspace.diff(session_id))
    if job and job.is_judged and not judged:
        chosen.objection = "the job has not ended, so the patch has no verdict yet"
        if job.result:
            chosen.objection = "the patch was rejected, and the job went on in another session"
    if session.state == "running":
        chosen.warning = "the agent is still at work; these are its changes so far"
    return chosen
