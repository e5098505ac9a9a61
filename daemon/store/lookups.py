"""Queries for one fact about one session. They see only what is committed."""

from dataclasses import dataclass

from pinfold.contract.errors import NotFound, Problem
from pinfold.daemon.store.store import Store


@dataclass(frozen=True)
class StoredTurn:
    completed: bool
    checkpoint: str | None
    conversation_id: str | None


async def turn(store: Store, session_id: str, turn_id: str) -> StoredTurn:
    sql = "SELECT completed, checkpoint, conversation_id FROM turns WHERE session_id = ? AND id = ?"
    rows = await store.query(sql, session_id, turn_id)
    if not rows:
        raise NotFound(Problem(f"session {session_id} has no turn {turn_id[:80]!r}", "events.list"))
    return StoredTurn(*rows[0])


async def session_with_key(store: Store, idempotency_key: str) -> str | None:
    rows = await store.query("SELECT id FROM sessions WHERE idempotency_key = ?", idempotency_key)
    return rows[0][0] if rows else None


async def turn_with_key(store: Store, session_id: str, idempotency_key: str) -> str | None:
    sql = "SELECT id FROM turns WHERE session_id = ? AND idempotency_key = ?"
    rows = await store.query(sql, session_id, idempotency_key)
    return rows[0][0] if rows else None


async def had_approval(store: Store, session_id: str, approval_id: str) -> bool:
    sql = """SELECT 1 FROM events WHERE session_id = ? AND type = 'agent.approval.requested'
             AND json_extract(CAST(body AS TEXT), '$.approvalId') = ? LIMIT 1"""
    return bool(await store.query(sql, session_id, approval_id))


async def had_client_tool_call(store: Store, session_id: str, tool_call_id: str) -> bool:
    sql = """SELECT 1 FROM events WHERE session_id = ? AND type = 'agent.tool.intent'
             AND json_extract(CAST(body AS TEXT), '$.toolCallId') = ?
             AND json_extract(CAST(body AS TEXT), '$.clientTool') LIMIT 1"""
    return bool(await store.query(sql, session_id, tool_call_id))
