"""The `events.*` methods."""

from pydantic_core import from_json

from pinfold.contract import methods, sessions
from pinfold.contract.errors import NotFound
from pinfold.daemon.methods.registry import handles, handles_on_connection
from pinfold.daemon.methods.subscriptions import Subscription, require_known_types
from pinfold.daemon.rpc.streams import Streams
from pinfold.daemon.sessions.supervisor import Supervisor


@handles_on_connection(methods.EVENTS_SUBSCRIBE)
async def subscribe(supervisor: Supervisor, params: sessions.SubscribeParams, streams: Streams) -> sessions.Subscribed:
    subscription = await Subscription.open(supervisor, params)
    streams.open(subscription)
    return sessions.Subscribed(subscription_id=subscription.id)


@handles_on_connection(methods.EVENTS_UNSUBSCRIBE)
async def unsubscribe(supervisor: Supervisor, params: sessions.UnsubscribeParams, streams: Streams) -> methods.Empty:
    if not streams.close(params.subscription_id):
        raise NotFound("this connection has no such subscription; it may have ended with its session")
    return methods.Empty()


@handles(methods.EVENTS_LIST)
async def list_events(supervisor: Supervisor, params: sessions.ListEventsParams) -> sessions.EventPage:
    store = supervisor.context.store
    require_known_types(params.types)
    bodies, more = await store.event_page(params)
    await store.session(params.session_id)
    return sessions.EventPage(events=[from_json(body) for body in bodies], more=more)
