"""Queries over all sessions, for the daemon's status and for retention."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from pinfold.contract.daemon import PoolStatus, Spend
from pinfold.daemon.store.rows import SESSIONS
from pinfold.daemon.store.store import Store

_USAGE_OF_SESSIONS = f"""
    SELECT id, json_extract(session, '$.usage.cost_usd') AS cost,
        json_extract(session, '$.usage.input_tokens') AS input,
        json_extract(session, '$.usage.output_tokens') AS output
    FROM {SESSIONS}
    WHERE julianday(json_extract(session, '$.created_at')) >= julianday(?2, 'unixepoch')"""
# Events are read only for a session that began before the period and ran into it.
_USAGE_OF_OLDER_SESSIONS = f"""
    SELECT id, json_extract(CAST(body AS TEXT), '$.usage.costUsd'),
        json_extract(CAST(body AS TEXT), '$.usage.inputTokens'),
        json_extract(CAST(body AS TEXT), '$.usage.outputTokens')
    FROM {SESSIONS} CROSS JOIN events ON session_id = id
    WHERE julianday(json_extract(session, '$.created_at')) < julianday(?2, 'unixepoch')
        AND julianday(coalesce(json_extract(session, '$.ended_at'), 'now')) >= julianday(?2, 'unixepoch')
        AND type = 'agent.llm.end'
        AND julianday(json_extract(CAST(body AS TEXT), '$.timestamp')) >= julianday(?2, 'unixepoch')"""


@dataclass(frozen=True)
class EndedSession:
    session_id: str
    ended_at: float
    log_bytes: int


async def count_by_state(store: Store) -> dict[str, int]:
    return dict(await store.query(f"SELECT shown_state, count(*) FROM {SESSIONS} GROUP BY 1", store.set_aside_ids))


async def spend_since(store: Store, since: float) -> Spend:
    [(cost, input_tokens, output_tokens, unpriced)] = await store.query(
        f"""SELECT total(cost), total(input), total(output), count(DISTINCT CASE WHEN cost IS NULL THEN id END)
            FROM ({_USAGE_OF_SESSIONS} UNION ALL {_USAGE_OF_OLDER_SESSIONS})""",
        store.set_aside_ids,
        since,
    )
    return Spend(
        cost_usd=round(cost, 10),
        input_tokens=int(input_tokens),
        output_tokens=int(output_tokens),
        unpriced_sessions=unpriced,
    )


async def pools(store: Store) -> list[PoolStatus]:
    rows = await store.query("SELECT name, usd, spent FROM pools ORDER BY name")
    return [PoolStatus(name=name, usd=usd, spent_usd=round(spent, 10)) for name, usd, spent in rows]


async def ended_sessions(store: Store) -> list[EndedSession]:
    """Oldest first. One whose time of ending cannot be read is left out."""
    rows = await store.query(
        f"""SELECT id, json_extract(session, '$.ended_at') AS ended_at,
                CAST(iif(json_valid(state), json_extract(state, '$.log_bytes'), 0) AS INTEGER)
            FROM {SESSIONS} WHERE ended ORDER BY julianday(ended_at)""",
        store.set_aside_ids,
    )
    found = []
    for session_id, ended_at, log_bytes in rows:
        with suppress(TypeError, ValueError):
            found.append(EndedSession(session_id, datetime.fromisoformat(ended_at).timestamp(), log_bytes or 0))
    return found
