"""Queries over all sessions, for the daemon's status and for retention."""

from dataclasses import dataclass
from datetime import datetime

from pinfold.contract.daemon import PoolStatus, Spend
from pinfold.daemon.store.store import Store

_USAGE_OF_SESSIONS = """
    SELECT id, json_extract(session, '$.usage.cost_usd') AS cost,
        json_extract(session, '$.usage.input_tokens') AS input,
        json_extract(session, '$.usage.output_tokens') AS output
    FROM sessions
    WHERE NOT deleting AND julianday(json_extract(session, '$.created_at')) >= julianday(?1, 'unixepoch')"""
# Events are read only for a session that began before the period and ran into it.
_USAGE_OF_OLDER_SESSIONS = """
    SELECT id, json_extract(CAST(body AS TEXT), '$.usage.costUsd'),
        json_extract(CAST(body AS TEXT), '$.usage.inputTokens'),
        json_extract(CAST(body AS TEXT), '$.usage.outputTokens')
    FROM sessions CROSS JOIN events ON session_id = id
    WHERE NOT deleting AND julianday(json_extract(session, '$.created_at')) < julianday(?1, 'unixepoch')
        AND julianday(coalesce(json_extract(session, '$.ended_at'), 'now')) >= julianday(?1, 'unixepoch')
        AND type = 'agent.llm.end'
        AND julianday(json_extract(CAST(body AS TEXT), '$.timestamp')) >= julianday(?1, 'unixepoch')"""


@dataclass(frozen=True)
class EndedSession:
    session_id: str
    ended_at: float
    log_bytes: int


async def count_by_state(store: Store) -> dict[str, int]:
    sql = "SELECT json_extract(session, '$.state'), count(*) FROM sessions WHERE NOT deleting GROUP BY 1"
    return dict(await store.query(sql))


async def spend_since(store: Store, since: float) -> Spend:
    [(cost, input_tokens, output_tokens, unpriced)] = await store.query(
        f"""SELECT total(cost), total(input), total(output), count(DISTINCT CASE WHEN cost IS NULL THEN id END)
            FROM ({_USAGE_OF_SESSIONS} UNION ALL {_USAGE_OF_OLDER_SESSIONS})""",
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
    """Oldest first."""
    rows = await store.query(
        """SELECT id, json_extract(session, '$.ended_at') AS ended_at, json_extract(state, '$.log_bytes')
           FROM sessions WHERE ended AND NOT deleting ORDER BY julianday(ended_at)"""
    )
    return [EndedSession(session_id, datetime.fromisoformat(at).timestamp(), log) for session_id, at, log in rows]
