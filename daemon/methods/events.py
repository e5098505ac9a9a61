"""The `events.*` methods."""

from pydantic_core import from_json

from pinfold.contract import methods, sessions
from pinfold.daemon.methods.registry import handles
from pinfold.daemon.sessions.supervisor import Supervisor


@handles(methods.EVENTS_LIST)
async def list_events(supervisor: Supervisor, params: sessions.ListEventsParams) -> sessions.EventPage:
    store = supervisor.context.store
    rows = await store.events(params.session_id, params.after, params.limit)
    last_seq = (await store.session(params.session_id)).last_seq
    more = last_seq > (rows[-1][0] if rows else params.after)
    return sessions.EventPage(events=[from_json(body) for _, _, body in rows], more=more)
