"""Queries over all jobs and sessions together."""

import json
from dataclasses import dataclass

from pinfold.contract.overview import ListWorkParams
from pinfold.contract.usage import Usage
from pinfold.daemon.store.database import CALL_TIME
from pinfold.daemon.store.job_rows import OWN
from pinfold.daemon.store.rows import SESSIONS
from pinfold.daemon.store.store import Store

STATES = ("idle", "working", "ended")

# One row for each job, and for each session that is not a job's. ?1 is as `SESSIONS` needs it, ?2 the hidden sessions.
_WORK = f"""
    SELECT jobs.id AS job_id, kept.id AS session_id, job AS about,
        CASE WHEN kept.shown_state = 'idle' THEN 0 WHEN kept.id NOT NULL OR NOT jobs.ended THEN 1 ELSE 2 END AS rank
    FROM jobs LEFT JOIN {SESSIONS} AS kept
        ON kept.id = iif(jobs.ended AND json_valid(job), json_extract(job, '$.session_id'), NULL)
            AND kept.shown_state != 'ended' AND json_extract(kept.session, '$.labels.job') = jobs.id
    WHERE json_valid(job)
    UNION ALL
    SELECT NULL, id, session, CASE WHEN shown_state = 'ended' THEN 2
        WHEN shown_state = 'idle' AND json_extract(session, '$.kind') != 'none' THEN 0 ELSE 1 END
    FROM {SESSIONS}
    WHERE id NOT IN (SELECT value FROM json_each(?2))
        AND id NOT IN (SELECT id FROM sessions WHERE idempotency_key GLOB '{OWN}*'
                       AND substr(idempotency_key, {len(OWN) + 1}, 16) IN (SELECT id FROM jobs))"""
_AGENTS = """SELECT json_extract(about, '$.kind') AS name
             UNION ALL SELECT json_extract(value, '$.agent') FROM json_each(about, '$.attempts')"""
_SEARCHED = f"""printf('%s %s %s %s %s', coalesce(job_id, session_id), json_extract(about, '$.task'),
    json_extract(about, '$.cwd'), (SELECT group_concat(name, ' ') FROM ({_AGENTS})),
    (SELECT group_concat(printf('%s=%s', key, value), ' ') FROM json_each(about, '$.labels')))"""


@dataclass(frozen=True)
class WorkRow:
    job: str | None
    """As JSON."""
    session_id: str | None


@dataclass(frozen=True)
class SpendRow:
    period: int
    agent: str
    usage: Usage
    unpriced_calls: int


async def work(store: Store, params: ListWorkParams) -> tuple[list[WorkRow], dict[str, int]]:
    """A page, and the number in each state."""
    conditions, values = ["true"], list[object]([store.set_aside_ids, json.dumps(list(store.hidden))])
    for word in params.search.split():
        conditions.append(f"{_SEARCHED} GLOB ?")
        values.append(_in_any_case(word))
    if params.agent is not None:
        conditions.append(f"? IN ({_AGENTS})")
        values.append(params.agent)
    if params.verdict is not None:
        conditions.append("json_extract(about, '$.verdict') = ?")
        values.append(params.verdict)
    matching = f"FROM ({_WORK}) WHERE {' AND '.join(conditions)}"
    counts = dict(await store.query(f"SELECT rank, count(*) {matching} GROUP BY rank", *values))
    in_state = "true" if params.state is None else f"rank = {STATES.index(params.state)}"
    rows = await store.query(
        f"""SELECT iif(job_id ISNULL, NULL, about), session_id {matching} AND {in_state}
            ORDER BY rank, julianday(json_extract(about, '$.created_at')) DESC, job_id, session_id LIMIT ? OFFSET ?""",
        *values,
        params.limit,
        params.offset,
    )
    return [WorkRow(*row) for row in rows], {state: counts.get(rank, 0) for rank, state in enumerate(STATES)}


def _in_any_case(word: str) -> str:
    """A GLOB pattern, since LIKE knows the cases of ASCII alone."""
    classes = ("".join(sorted(each for each in {c, c.lower(), c.upper()} if len(each) == 1)) for c in word)
    return f"*{''.join(each if each in '^]' else f'[{each}]' for each in classes)}*"


async def spend(store: Store, since: float, step: float, periods: int) -> list[SpendRow]:
    """`since` and `step` are in seconds."""
    names = ("inputTokens", "cachedInputTokens", "outputTokens", "costUsd")
    of_session = ", ".join(f"total(json_extract(usage, '$.{name}')) AS {name}" for name in names)
    of_agent = ", ".join(f"total({name})" for name in names)
    # Times are rounded to milliseconds, or a call on a period's border would fall to either side.
    calls = f"""SELECT CAST((round(({CALL_TIME} - 2440587.5) * 86400000) - ?1 * 1000) / (?2 * 1000) AS INT) AS period,
                    session_id, json_extract(CAST(body AS TEXT), '$.usage') AS usage
                FROM events WHERE type = 'agent.llm.end' AND {CALL_TIME} >= julianday(?1, 'unixepoch')
                    AND {CALL_TIME} < julianday(?1 + ?2 * ?3, 'unixepoch')"""
    # Adding up by session first spares reading a session's row for each of its calls.
    rows = await store.query(
        f"""SELECT period, json_extract(session, '$.kind') AS agent, {of_agent}, total(unpriced) FROM (
                SELECT period, session_id, {of_session}, total(json_extract(usage, '$.costUsd') ISNULL) AS unpriced
                FROM ({calls}) GROUP BY period, session_id
            ) CROSS JOIN sessions ON sessions.id = session_id
            WHERE period < ?3 AND NOT deleting AND json_valid(session) GROUP BY period, agent HAVING agent NOT NULL""",
        since,
        step,
        periods,
    )
    return [
        SpendRow(
            period,
            agent,
            Usage(input_tokens=taken, cached_input_tokens=cached, output_tokens=given, cost_usd=round(cost, 10)),
            int(unpriced),
        )
        for period, agent, taken, cached, given, cost, unpriced in rows
    ]
