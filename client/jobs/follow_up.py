"""Carries a job's conversation on with the user's folder as it is now.

Each follow-up starts from a fresh copy, so it sees the user's edits and commits, and its patch applies to the folder
whatever became of the earlier ones. Changes that the user has neither taken nor rejected go along, on top of that copy.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import anyio

from pinfold.client.apply.carry import carry
from pinfold.client.jobs.decisions import Decision
from pinfold.client.jobs.job import Job, add_own_tools, as_request
from pinfold.client.jobs.stopping import unless_stopped
from pinfold.client.surface import Surface
from pinfold.client.wording import names
from pinfold.contract.errors import PinfoldError
from pinfold.contract.job_results import AttemptResult, JobResult

_NOTE = "\n\n<pinfold-note>\n"
_FRESH = (
    "You are in a new sandbox, on a new copy of the user's folder. They may have edited it, so read a file again "
    "before you change it. Your earlier commits, processes and ignored files are gone."
)
_DECIDED: dict[Decision, str] = {
    "applied": "The user applied your last changes.",
    "rejected": "The user rejected your last changes, so the files do not have them.",
}
_CARRIED = "Your last changes are still in the files"
_DELETE_SECONDS = 10


@dataclass
class FollowUp:
    job: Job
    dropped: dict[str, str] = field(default_factory=dict)
    """The files whose earlier changes no longer fit the folder, and why. The earlier job's patch still has them."""


def speaker_of(result: JobResult) -> AttemptResult | None:
    """The attempt whose conversation can go on. None if no agent got as far as a turn."""
    return next((each for each in result.attempts if each.session_id == result.session_id and each.turns), None)


def for_one_agent(job: Job, kind: str) -> Job:
    """Of a job whose agents compete: a conversation is one agent's."""
    request = as_request(job)
    by_agent = ((name, getattr(request, name)) for name in ("model", "model_api", "options"))
    own: dict[str, Any] = {name: value.get(kind) for name, value in by_agent if isinstance(value, dict)}
    return replace(job, agent=kind, attempts=None, **own)


def own_words(prompt: str) -> str:
    """A follow-up's prompt without what was added for the agent."""
    return prompt.rpartition(_NOTE)[0] or prompt


@asynccontextmanager
async def following_up(
    client: Surface, job: Job, earlier: JobResult | None, decision: Decision | None, stop: anyio.Event
) -> AsyncIterator[FollowUp]:
    """Run its `job` inside the block, with the same `stop`. With no `earlier` that is `job` itself."""
    as_request(job)  # It refuses an empty prompt, which the note would hide.
    if earlier is None:
        yield FollowUp(job)
        return
    async with AsyncExitStack() as cleanup:
        job, dropped, news = replace(job, conversation_of=earlier.session_id), {}, ""
        if earlier.files and decision:
            news = _DECIDED[decision]
        elif earlier.files and (staged := await unless_stopped(stop, partial(_stage, client, job, earlier, cleanup))):
            job, dropped = replace(job, from_session_id=staged[0], workspace=None), staged[1]
            news = f"{_CARRIED}, except in these, which are as the user has them: {names(dropped)}."
            news = news if dropped else f"{_CARRIED}."
        note = f"{_NOTE}{_FRESH} {news}".rstrip() + "\n</pinfold-note>"
        yield FollowUp(replace(job, prompt=job.prompt + note), dropped)


async def _stage(client: Surface, job: Job, earlier: JobResult, cleanup: AsyncExitStack) -> tuple[str, dict[str, str]]:
    """An ended session that holds the folder with the earlier changes, and what `carry` has dropped."""
    assert earlier.session_id
    patch = (await client.workspace.diff(earlier.session_id, turn_id=earlier.turn_id)).patch
    sandbox = await add_own_tools(client, as_request(job).sandbox)  # They decide which ignored files are copied.
    sandbox.setup, sandbox.setup_secrets = "", None
    with anyio.CancelScope(shield=True):  # Cut short, the call would leave a session that nobody knows of.
        session = await client.create_session(
            "none", cwd=job.cwd, workspace=job.workspace, sandbox=sandbox, labels={"helper": "start"}, attached=True
        )
    cleanup.push_async_callback(_delete, client, session.session_id)
    dropped = await carry(client, patch, session.session_id)
    await client.stop_session(session.session_id, completed=True)  # The job may need its place among the sandboxes.
    return session.session_id, dropped


async def _delete(client: Surface, session_id: str) -> None:
    with anyio.move_on_after(_DELETE_SECONDS, shield=True), suppress(PinfoldError):  # Retention takes what is left.
        await client.delete_session(session_id)
