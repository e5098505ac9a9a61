"""The `sessions.*` methods."""

from pinfold.contract import chat, methods, sessions
from pinfold.contract.errors import InvalidParams
from pinfold.contract.methods import Empty
from pinfold.daemon.admission.model_api import resolve_model_api
from pinfold.daemon.methods.live_sandbox import in_live_sandbox
from pinfold.daemon.methods.registry import handles
from pinfold.daemon.rpc.caller import CALLER_PID
from pinfold.daemon.sessions.attachments import holder_of
from pinfold.daemon.sessions.chat import open_chat
from pinfold.daemon.sessions.supervisor import Supervisor


@handles(methods.SESSIONS_CREATE)
async def create(supervisor: Supervisor, params: sessions.CreateParams) -> sessions.Session:
    return await supervisor.create(params, holder=holder_of(CALLER_PID.get()) if params.attached else None)


@handles(methods.SESSIONS_GET)
async def get(supervisor: Supervisor, params: sessions.SessionParams) -> sessions.Session:
    return await supervisor.context.store.session(params.session_id)


@handles(methods.SESSIONS_LIST)
async def list_sessions(supervisor: Supervisor, params: sessions.ListSessionsParams) -> sessions.SessionPage:
    return await supervisor.context.store.sessions(params)


@handles(methods.SESSIONS_POST_MESSAGE)
async def post_message(supervisor: Supervisor, params: sessions.PostMessageParams) -> sessions.Posted:
    return sessions.Posted(turn_id=await supervisor.post(params.session_id, params.text, params.idempotency_key))


@handles(methods.SESSIONS_CHAT)
async def start_chat(supervisor: Supervisor, params: chat.ChatParams) -> chat.Chat:
    return await open_chat(supervisor, params)


@handles(methods.SESSIONS_INTERRUPT)
async def interrupt(supervisor: Supervisor, params: sessions.SessionParams) -> sessions.Session:
    supervisor.context.store.require_healthy()
    await (await supervisor.require_live(params.session_id)).interrupt()
    await supervisor.context.store.committed_or_raise()
    return await supervisor.context.store.session(params.session_id)


@handles(methods.SESSIONS_STOP)
async def stop(supervisor: Supervisor, params: sessions.StopParams) -> sessions.Session:
    return await supervisor.stop(params.session_id, completed=params.completed)


@handles(methods.SESSIONS_DELETE)
async def delete(supervisor: Supervisor, params: sessions.SessionParams) -> Empty:
    await supervisor.delete(params.session_id)
    return Empty()


@handles(methods.SESSIONS_SET_MODEL_API)
async def set_model_api(supervisor: Supervisor, params: sessions.SetModelApiParams) -> Empty:
    live = await supervisor.require_live(params.session_id)
    if not params.model_api.secret:
        raise InvalidParams("'modelApi' has no key; give 'apiKey', 'authToken' or 'oauthToken'")
    if params.model_api.is_subscription and not (params.model_api.base_url or live.record.plan.oauth):
        raise InvalidParams("this session's address was not given for a subscription's token; give 'baseUrl' beside it")
    offered = params.model_api.model_copy(update={"base_url": params.model_api.base_url or live.record.state.base_url})
    if api := resolve_model_api(supervisor.context.config, live.record.plan.kind, offered, live.record.plan.api_name):
        live.account.offer(api)
        await supervisor.context.store.committed_or_raise()
    return Empty()


@handles(methods.SESSIONS_STATS)
async def stats(supervisor: Supervisor, params: sessions.SessionParams) -> sessions.SessionStats:
    async with in_live_sandbox(supervisor, params) as (live, guest):
        return await live.limiter.stats(guest)
