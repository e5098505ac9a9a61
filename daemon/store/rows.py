"""Reads the rows of sessions, any of which may be damaged. One bad row must cost no other session anything."""

from datetime import UTC, datetime

from pydantic import ValidationError

from pinfold.contract.errors import InternalError
from pinfold.contract.sessions import Session
from pinfold.daemon.state.records import Plan, Record, SessionState

# Use this in place of the table `sessions`: SQLite's JSON functions fail a whole query over one malformed value.
# `shown_state` is the state that clients see. The query's first parameter is `Store.set_aside_ids`.
SESSIONS = """(
    SELECT *, iif(id IN (SELECT value FROM json_each(?1)), 'ended', coalesce(json_extract(session, '$.state'), 'ended'))
        AS shown_state
    FROM (SELECT number, id, ended, iif(json_valid(session), session, '{}') AS session, state FROM sessions
          WHERE NOT deleting))"""
_UNKNOWN = "unknown"
_EPOCH = datetime.fromtimestamp(0, UTC)


class UnreadableSession(InternalError):
    """One session is damaged, or needs a provider or a backend that this daemon lacks. The database itself works."""


def unreadable(session_id: str, cause: str) -> UnreadableSession:
    return UnreadableSession(f"session {session_id} cannot be read ({cause}); remove it with sessions.delete")


def read_record(session_id: str, session: bytes, plan: bytes | None, state: bytes) -> Record:
    if plan is None:
        raise unreadable(session_id, "its plan is missing")
    try:
        return Record(
            session=Session.model_validate_json(session),
            plan=Plan.model_validate_json(plan),
            state=SessionState.model_validate_json(state),
        )
    except ValidationError as error:
        first = error.errors()[0]  # Its input is left out, as it may hold a prompt or a token.
        raise unreadable(session_id, f"{'.'.join(map(str, (error.title, *first['loc'])))}: {first['msg']}") from None
    except (LookupError, TypeError):
        raise unreadable(session_id, "its agent's state is malformed") from None


def read_session(session_id: str, session: bytes, *, is_set_aside: bool) -> Session:
    """A session that cannot go on is shown as failed, with as much of it as can be read."""
    try:
        shown = Session.model_validate_json(session)
        if not is_set_aside:
            return shown
    except ValidationError:
        shown = Session(session_id=session_id, kind=_UNKNOWN, state=_UNKNOWN, backend=_UNKNOWN, created_at=_EPOCH)
    return shown.model_copy(update={"state": "ended", "end_reason": "failed"})
