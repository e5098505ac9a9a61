"""Finds what the user means by the start of an id, or by a turn's number."""

from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from pinfold.client.surface import Surface
from pinfold.contract.errors import Conflict, InvalidParams, NotFound, PinfoldError, SessionEnded, SessionNotFound
from pinfold.contract.events import TurnCompletedEvent, TurnStartedEvent
from pinfold.contract.jobs import JobInfo
from pinfold.contract.model import Result

_WHOLE_ID_CHARS = 16
_WHOLE_APPROVAL_ID_CHARS = 25
_MATCHES_SHOWN = 10
_TURN_NUMBER_DIGITS = 3  # A longer number is the start of an id.


class Turn(Result):
    """One turn of a session, as read from its events."""

    turn_id: str
    text: str
    finish_reason: str | None = None
    response: str | None = None
    error: str | None = None


@dataclass
class Named:
    """What an id on the command line stands for: a job, or else a session."""

    id: str
    job: JobInfo | None

    @property
    def judged_turn_id(self) -> str | None:
        """Of the patch that an ended job gives. One that was kept alive may have moved on from it."""
        return self.job.result.turn_id if self.job and self.job.result and not self.job.keep_alive else None


async def resolve_id(client: Surface, prefix: str) -> str:
    """Of a job or a session. A whole id is returned unseen; the call that uses it finds out whether it exists."""
    prefix = _tidy("session", prefix)
    if len(prefix) >= _WHOLE_ID_CHARS:
        return prefix
    ids = await ids_starting_with(client, prefix)
    return _only_match("session", prefix, ids, SessionNotFound, "`pinfold ls -a` lists them")


async def ids_starting_with(client: Surface, prefix: str) -> list[str]:
    """Of sessions and of jobs."""
    ids = [session.session_id for session in await client.list_sessions(id_prefix=prefix)]
    return list(dict.fromkeys(ids + [job.job_id for job in await client.jobs.list(id_prefix=prefix)]))


async def find(client: Surface, prefix: str) -> Named:
    whole_id = await resolve_id(client, prefix)
    try:
        return Named(whole_id, await client.jobs.get(whole_id))
    except NotFound:
        return Named(whole_id, None)


async def session_of(client: Surface, named: Named) -> str:
    """A job stands for the session that has its patch. This waits for a job's first attempt to start."""
    if (job := named.job) is None:
        return named.id
    if job.session_id is None and job.state != "ended":
        async with aclosing(client.stream_job(job.job_id, types=["agent.session.started"])) as started:
            if (first := await anext(started, None)) and first.session_id:
                return first.session_id
    if job.session_id is None:
        raise Conflict(f"job {job.job_id} started no agent; `pinfold show {job.job_id}` says why")
    return job.session_id


async def resolve(client: Surface, prefix: str) -> str:
    """The id of a session, from its own or its job's."""
    return await session_of(client, await find(client, prefix))


@asynccontextmanager
async def live(client: Surface, prefix: str) -> AsyncIterator[str]:
    """Its id, for a call that needs it live. The daemon's own cure for an ended one names no command."""
    session_id = await resolve(client, prefix)
    try:
        yield session_id
    except SessionEnded:
        raise SessionEnded(f"the session has ended; `pinfold fork {session_id}` carries it on in a new one") from None


async def resolve_approval(client: Surface, prefix: str) -> str:
    prefix = _tidy("approval", prefix)
    if len(prefix) >= _WHOLE_APPROVAL_ID_CHARS:
        return prefix
    ids = (approval.approval_id for approval in await client.approvals.list())
    return _only_match("open approval", prefix, ids, NotFound, "`pinfold approve` lists them")


async def resolve_turn(client: Surface, session_id: str, name: str | None) -> str | None:
    """From its number, or the start of its id."""
    if name is None or len(name := _tidy("turn", name)) >= _WHOLE_ID_CHARS:
        return name
    ids = [turn.turn_id for turn in await list_turns(client, session_id)]
    cure = f"`pinfold show {session_id}` lists them"
    if not name.isdecimal() or len(name) > _TURN_NUMBER_DIGITS:
        return _only_match("turn", name, ids, NotFound, cure)
    if not 1 <= int(name) <= len(ids):
        raise NotFound(f"there is no turn {name}: turns count from 1, and the session has {len(ids)}; {cure}")
    return ids[int(name) - 1]


async def list_turns(client: Surface, session_id: str) -> list[Turn]:
    turns: dict[str | None, Turn] = {}
    for event in await client.list_events(session_id, types=["agent.turn.started", "agent.turn.completed"]):
        if isinstance(event, TurnStartedEvent) and event.turn_id:
            turns[event.turn_id] = Turn(turn_id=event.turn_id, text=event.text)
        elif isinstance(event, TurnCompletedEvent) and (turn := turns.get(event.turn_id)):
            turn.finish_reason, turn.response, turn.error = event.finish_reason, event.response, event.error
    return list(turns.values())


def _tidy(noun: str, prefix: str) -> str:
    if not (tidy := prefix.strip().lower()):  # An unset shell variable gives an empty value.
        raise InvalidParams(f"the {noun} id is empty; give an id, or its first few characters")
    return tidy


def _only_match(noun: str, prefix: str, ids: Iterable[str], missing: type[PinfoldError], cure: str) -> str:
    matches = [each for each in ids if each.startswith(prefix)]
    if not matches:
        raise missing(f"no {noun} has an id that starts with '{prefix}'; {cure}")
    if len(matches) > 1:
        shown = ", ".join(matches[:_MATCHES_SHOWN]) + (", ..." if len(matches) > _MATCHES_SHOWN else "")
        raise InvalidParams(f"'{prefix}' fits {len(matches)} {noun}s: {shown}; give more of the id")
    return matches[0]
