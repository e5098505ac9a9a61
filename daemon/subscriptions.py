"""Follows the log by cursor. A subscriber reads at its own pace, so a slow one costs a page and holds nobody up."""

from collections.abc import AsyncIterator

from pinfold.contract.errors import InvalidParams
from pinfold.contract.events import EVENT_CLASSES
from pinfold.contract.model import suggest
from pinfold.contract.sessions import SubscribeParams
from pinfold.daemon.supervisor import Supervisor

_PAGE = 1000


async def subscribe(supervisor: Supervisor, params: SubscribeParams) -> AsyncIterator[list[bytes]]:
    """Checks the request and fixes its starting point now. The iterator gives pages of events as JSON."""
    store = supervisor.host.store
    for name in params.types or ():
        if name not in EVENT_CLASSES:
            raise InvalidParams(f"unknown event type {name[:100]!r}: {suggest(name, EVENT_CLASSES)}")
    if params.session_id is not None:
        await store.session(params.session_id)
        return _follow_one(supervisor, params.session_id, params)
    if params.after:
        raise InvalidParams("'after' is a seq of one session; give 'sessionId' with it")
    return _follow_all(supervisor, await store.last_event_number(), params)


async def _follow_one(supervisor: Supervisor, session_id: str, params: SubscribeParams) -> AsyncIterator[list[bytes]]:
    cursor = params.after
    live = supervisor.live.get(session_id)
    while True:
        while live and not live.journal.closed and live.journal.committed_seq <= cursor:
            await live.journal.grown.wait()
        rows = await supervisor.host.store.events(session_id, cursor, _PAGE)
        if not rows:  # it has ended, or is being deleted
            return
        cursor = rows[-1][0]
        yield _wanted(rows, params)


async def _follow_all(supervisor: Supervisor, cursor: int, params: SubscribeParams) -> AsyncIterator[list[bytes]]:
    store = supervisor.host.store
    while True:
        commits = store.commits
        if rows := await store.events(None, cursor, _PAGE):
            cursor = rows[-1][0]
            yield _wanted(rows, params)
        elif store.commits == commits:
            await store.wait_for_commit()


def _wanted(rows: list[tuple[int, str, bytes]], params: SubscribeParams) -> list[bytes]:
    return [body for _, event_type, body in rows if params.types is None or event_type in params.types]
