"""The SQL of jobs.

A job's sessions are those whose idempotency key starts with `session_key`'s prefix, so a session and its membership are
stored together. The job's own events stand among the sessions', which gives all of them one order. There they have
`OWN` before the job's id, and before their type.
"""

import json
from dataclasses import dataclass
from typing import Literal

from pinfold.contract.errors import NotFound, Problem
from pinfold.contract.jobs import ListJobsParams
from pinfold.contract.limits import MIB
from pinfold.daemon.store.batch import Batch
from pinfold.daemon.store.pages import select_page
from pinfold.daemon.store.store import Store

OWN = "job:"
Role = Literal["attempt", "start", "check"]


@dataclass(frozen=True)
class JobRow:
    """Each part as JSON."""

    job: str
    plan: str
    state: str


def session_key(job_id: str, role: Role, name: str) -> str:
    return f"{OWN}{job_id}:{role}:{name}"


def job_pool_name(job_id: str) -> str:
    return f"job-{job_id}"


def _has_key(job_id: str, role: Role) -> str:
    """A condition on `sessions` that its index serves. `job_id` is an SQL expression."""
    return f"idempotency_key BETWEEN '{OWN}' || {job_id} || ':{role}:' AND '{OWN}' || {job_id} || ':{role};'"


def add(store: Store, job_id: str, idempotency_key: str | None, plan: str) -> None:
    """`save` fills in the row, in the same batch."""
    insert = "INSERT INTO jobs (id, idempotency_key, job, state, plan) VALUES (?, ?, '', '', ?)"
    store.execute(insert, job_id, idempotency_key, plan)


def save(batch: Batch, job_id: str, job: str, state: str, *, ended: bool) -> None:
    batch.statements.append(("UPDATE jobs SET job = ?, state = ?, ended = ? WHERE id = ?", (job, state, ended, job_id)))


def delete_if_bare(store: Store, job_id: str) -> None:
    """An ended job goes with the last of its sessions."""
    sessions = f"SELECT 1 FROM sessions WHERE {_has_key('?1', 'attempt')}"
    bare = f"FROM jobs WHERE id = ?1 AND ended AND NOT EXISTS ({sessions})"
    store.execute(f"DELETE FROM pools WHERE name = ?2 AND EXISTS (SELECT 1 {bare})", job_id, job_pool_name(job_id))
    store.execute(f"DELETE {bare}", job_id)
    is_gone = "NOT EXISTS (SELECT 1 FROM jobs WHERE id = ?1)"
    store.execute(f"DELETE FROM events WHERE session_id = '{OWN}' || ?1 AND {is_gone}", job_id)


async def bare_before(store: Store, moment: float) -> list[str]:
    """The jobs that have no session, and had ended by then."""
    sql = f"""SELECT id FROM jobs WHERE ended AND json_valid(job)
                  AND (julianday(json_extract(job, '$.ended_at')) - 2440587.5) * 86400 <= ?
                  AND NOT EXISTS (SELECT 1 FROM sessions WHERE {_has_key("jobs.id", "attempt")})"""
    return [job_id for (job_id,) in await store.query(sql, moment)]


async def sessions_of(store: Store, job_id: str, *roles: Role) -> list[str]:
    where = " OR ".join(_has_key("?1", role) for role in roles)
    return [session_id for (session_id,) in await store.query(f"SELECT id FROM sessions WHERE {where}", job_id)]


async def unended(store: Store) -> list[str]:
    return [job_id for (job_id,) in await store.query("SELECT id FROM jobs WHERE NOT ended ORDER BY number")]


async def with_key(store: Store, idempotency_key: str) -> str | None:
    rows = await store.query("SELECT id FROM jobs WHERE idempotency_key = ?", idempotency_key)
    return rows[0][0] if rows else None


async def row(store: Store, job_id: str) -> JobRow:
    if not (rows := await store.query("SELECT job, plan, state FROM jobs WHERE id = ?", job_id)):
        raise NotFound(Problem(f"there is no job {job_id[:80]!r}", "jobs.list"))
    return JobRow(*rows[0])


def mark_as_ended(store: Store, job_id: str) -> None:
    store.execute("UPDATE jobs SET ended = 1 WHERE id = ?", job_id)


async def page(store: Store, params: ListJobsParams) -> list[tuple[int, str]]:
    """(cursor, job), with one more than the limit if there is more."""
    conditions, values = ["json_valid(job)"], list[object]()
    if params.state is not None:
        conditions += ["ended" if params.state == "ended" else "NOT ended", "json_extract(job, '$.state') = ?"]
        values.append(params.state)
    if params.job_ids is not None:
        conditions.append("id IN (SELECT value FROM json_each(?))")
        values.append(json.dumps(params.job_ids))
    sql, values = select_page("jobs", "job", "job", conditions, values, params)
    return await store.query(sql, *values)


async def span(store: Store, job_id: str) -> tuple[int, int, bool]:
    """The numbers between which the job's events lie so far, and whether that is all. A deleted job has no more."""
    sql = f"""SELECT (SELECT min(number) FROM events WHERE session_id = '{OWN}' || ?1),
                     (SELECT max(number) FROM events WHERE session_id = '{OWN}' || ?1),
                     (SELECT max(number) FROM events), (SELECT ended FROM jobs WHERE id = ?1)"""
    [(first, last, newest, ended)] = await store.query(sql, job_id)
    return (first, newest, False) if ended == 0 else (first or 0, last or 0, True)


async def events(
    store: Store, job_id: str, after: int, until: int, limit: int, types: list[str] | None = None, *, own: bool = False
) -> list[tuple[int, bytes]]:
    """(cursor, JSON) of its own and, unless `own`, its attempts'. Fewer than `limit` when they are large."""
    attempts = f"SELECT id FROM sessions WHERE {_has_key('?1', 'attempt')}"
    of_job = f"+session_id IN (SELECT '{OWN}' || ?1 UNION ALL {attempts})"
    of_itself = f"session_id = '{OWN}' || ?1"
    sql = f"""SELECT number, body FROM (
                  SELECT number, SUM(size) OVER (ORDER BY number) - size AS before FROM (
                      SELECT number, length(body) AS size FROM events
                      WHERE number > ?2 AND number <= ?3 AND {of_itself if own else of_job}
                          AND (?5 ISNULL OR replace(type, '{OWN}', '') IN (SELECT value FROM json_each(?5)))
                      ORDER BY number LIMIT ?4)
              ) CROSS JOIN events USING (number) WHERE before < {MIB} ORDER BY number"""
    return await store.query(sql, job_id, after, until, limit, None if types is None else json.dumps(types))
