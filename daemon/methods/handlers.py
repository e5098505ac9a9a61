"""What each method does. Subscribing belongs to a connection, and is in `rpc.py`."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
from pydantic_core import from_json

from pinfold.contract import PROTOCOL, VERSION, daemon, files, limits, methods, openrpc, processes, sessions
from pinfold.contract.errors import Conflict, InvalidParams, NotFound, PinfoldError, SandboxUnavailable
from pinfold.contract.methods import Empty, Method, NoParams, P, R
from pinfold.daemon.admission import binaries
from pinfold.daemon.admission.planning import check_prompt, resolve_model_api
from pinfold.daemon.methods import saved_work
from pinfold.daemon.sessions.owner import LiveSession
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.providers.registry import PROVIDERS, VENDOR_OF_KIND
from pinfold.sandbox.link.client import Sandbox

Handler = Callable[[Supervisor, P], Awaitable[R]]
Handlers = dict[str, Handler[Any, Any]]
HANDLERS: Handlers = {}


def handles(method: Method[P, R]) -> Callable[[Handler[P, R]], Handler[P, R]]:
    return lambda handler: HANDLERS.setdefault(method.name, handler)


@handles(methods.RPC_DISCOVER)
async def discover(supervisor: Supervisor, params: NoParams) -> methods.OpenRpcDocument:
    return methods.OpenRpcDocument.from_wire(openrpc.document())


@handles(methods.DAEMON_INFO)
async def info(supervisor: Supervisor, params: daemon.InfoParams) -> daemon.DaemonInfo:
    config = supervisor.host.config
    backends, providers = await supervisor.host.describe_backends() if params.backends else [], []
    for kind, provider in PROVIDERS.items():
        available, detail, has_key = True, "built in", False
        try:
            has_key = kind in VENDOR_OF_KIND and bool(config.model_api(VENDOR_OF_KIND[kind]).secret)
            if provider.binary:
                detail = str(binaries.locate(kind, provider.binary, config.binary(kind)))
        except PinfoldError as error:
            available, detail = False, str(error)
        vendor = VENDOR_OF_KIND.get(kind)
        providers.append(
            daemon.ProviderInfo(name=kind, available=available, detail=detail, has_key=has_key, vendor=vendor)
        )
    bounds = {**limits.by_wire_name(), "sessions": config.max_sessions, "queuedSessions": config.max_queued_sessions}
    return daemon.DaemonInfo(
        version=VERSION, protocol=PROTOCOL, pid=os.getpid(), backends=backends, providers=providers, limits=bounds
    )


@handles(methods.SESSIONS_CREATE)
async def create(supervisor: Supervisor, params: sessions.CreateParams) -> sessions.Session:
    return await supervisor.create(params)


@handles(methods.SESSIONS_GET)
async def get(supervisor: Supervisor, params: sessions.SessionParams) -> sessions.Session:
    return await supervisor.host.store.session(params.session_id)


@handles(methods.SESSIONS_LIST)
async def list_sessions(supervisor: Supervisor, params: sessions.ListSessionsParams) -> sessions.SessionPage:
    return await supervisor.host.store.sessions(params)


@handles(methods.SESSIONS_POST_MESSAGE)
async def post_message(supervisor: Supervisor, params: sessions.PostMessageParams) -> sessions.Posted:
    store, live = supervisor.host.store, supervisor.live.get(params.session_id)
    store.require_healthy()
    async with live.posting if live else anyio.Lock():
        if params.idempotency_key is not None:
            await store.confirm()  # an earlier caller may have left before its commit
            sql = "SELECT id FROM turns WHERE session_id = ? AND idempotency_key = ?"
            if rows := await store.query(sql, params.session_id, params.idempotency_key):
                return sessions.Posted(turn_id=rows[0][0])
        live = await supervisor.require_live(params.session_id)
        await live.refuse_if_ending()
        check_prompt(live.record.plan.kind, params.text)
        turn_id = live.turns.queue(params.text, params.idempotency_key)
    await store.confirm()
    return sessions.Posted(turn_id=turn_id)


@handles(methods.SESSIONS_INTERRUPT)
async def interrupt(supervisor: Supervisor, params: sessions.SessionParams) -> sessions.Session:
    supervisor.host.store.require_healthy()
    await (await supervisor.require_live(params.session_id)).interrupt()
    await supervisor.host.store.confirm()
    return await supervisor.host.store.session(params.session_id)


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
        raise InvalidParams("'modelApi' has no key; give 'apiKey' or 'oauthToken'")
    offered = params.model_api.model_copy(update={"base_url": params.model_api.base_url or live.record.state.base_url})
    if api := resolve_model_api(supervisor.host.config, live.record.plan.kind, offered):
        live.account.offer(api)
        await supervisor.host.store.confirm()
    return Empty()


@handles(methods.SESSIONS_STATS)
async def stats(supervisor: Supervisor, params: sessions.SessionParams) -> sessions.SessionStats:
    async with _in_live_sandbox(supervisor, params) as (live, sandbox):
        return await live.limiter.stats(sandbox)


@handles(methods.EVENTS_LIST)
async def list_events(supervisor: Supervisor, params: sessions.ListEventsParams) -> sessions.EventPage:
    store = supervisor.host.store
    rows = await store.events(params.session_id, params.after, params.limit)
    last_seq = (await store.session(params.session_id)).last_seq
    more = last_seq > (rows[-1][0] if rows else params.after)
    return sessions.EventPage(events=[from_json(body) for _, _, body in rows], more=more)


@handles(methods.APPROVALS_LIST)
async def list_approvals(supervisor: Supervisor, params: sessions.ListApprovalsParams) -> sessions.ApprovalList:
    if params.session_id is not None:
        await supervisor.host.store.session(params.session_id)
    chosen = [live for live in supervisor.live.values() if params.session_id in (None, live.id)]
    approvals = [approval for live in chosen for approval in live.turns.tools.approvals()]
    await supervisor.host.store.confirm()
    return sessions.ApprovalList(approvals=approvals)


@handles(methods.APPROVALS_RESPOND)
async def respond(supervisor: Supervisor, params: sessions.RespondParams) -> Empty:
    store, session_id = supervisor.host.store, params.approval_id.partition("-")[0]
    store.require_healthy()
    live = supervisor.live.get(session_id)
    answered = live and live.turns.tools.respond(params)
    if live and answered:
        live.turns.progress()
        live.turns.changed.notify()
    await store.confirm()
    if answered:
        return Empty()
    sql = """SELECT 1 FROM events WHERE session_id = ? AND type = 'agent.approval.requested'
             AND json_extract(CAST(body AS TEXT), '$.approvalId') = ? LIMIT 1"""
    if await store.query(sql, session_id, params.approval_id):
        raise Conflict(f"approval {params.approval_id} was already answered, or has expired; the first answer stands")
    raise NotFound(f"there is no approval {params.approval_id[:80]!r}; approvals.list shows the open ones")


@handles(methods.TOOLS_RESPOND)
async def respond_to_tool(supervisor: Supervisor, params: sessions.RespondToolParams) -> Empty:
    store, live = supervisor.host.store, supervisor.live.get(params.session_id)
    store.require_healthy()
    answered = live and live.turns.tools.answer(params)
    if live and answered:
        live.turns.progress()
        live.turns.changed.notify()
    await store.confirm()
    if answered:
        return Empty()
    await store.session(params.session_id)
    sql = """SELECT 1 FROM events WHERE session_id = ? AND type = 'agent.tool.intent'
             AND json_extract(CAST(body AS TEXT), '$.toolCallId') = ?
             AND json_extract(CAST(body AS TEXT), '$.clientTool') LIMIT 1"""
    if await store.query(sql, params.session_id, params.tool_call_id):
        raise Conflict(f"call {params.tool_call_id} was already answered, was denied, or ended with its turn")
    raise NotFound(
        f"there is no call {params.tool_call_id[:80]!r} of a client tool; "
        "give the 'toolCallId' of an agent.tool.start that has 'clientTool'"
    )


@handles(methods.PROCESSES_LIST)
async def list_processes(supervisor: Supervisor, params: sessions.SessionParams) -> processes.ProcessList:
    async with _in_live_sandbox(supervisor, params) as (_, sandbox):
        return await sandbox.list_processes()


@handles(methods.PROCESSES_KILL)
async def kill(supervisor: Supervisor, params: processes.KillParams) -> processes.Killed:
    async with _in_live_sandbox(supervisor, params) as (_, sandbox):
        return await sandbox.kill(params)


@handles(methods.PROCESSES_RUN)
async def run(supervisor: Supervisor, params: processes.RunParams) -> processes.RunResult:
    async with _in_live_sandbox(supervisor, params) as (live, sandbox):
        live.note_files_touched()
        result = await sandbox.run(params.command, params.stdin, params.timeout)
    await live.outlast_ending()  # so that the caller can tell why its command was killed
    return result


@handles(methods.FS_READ)
async def read(supervisor: Supervisor, params: files.ReadParams) -> files.Chunk:
    if params.original:
        return await saved_work.read_original(supervisor, params)
    return await supervisor.read_files(params.session_id, lambda sandbox: sandbox.read(params))


@handles(methods.FS_LIST)
async def list_files(supervisor: Supervisor, params: files.ListFilesParams) -> files.EntryPage:
    return await supervisor.read_files(params.session_id, lambda sandbox: sandbox.list_files(params))


@handles(methods.FS_WRITE)
async def write(supervisor: Supervisor, params: files.WriteParams) -> files.Written:
    async with _in_live_sandbox(supervisor, params) as (live, sandbox):
        with live.editing():
            return await sandbox.write(params)


@handles(methods.FS_DELETE)
async def delete_file(supervisor: Supervisor, params: files.DeleteParams) -> Empty:
    async with _in_live_sandbox(supervisor, params) as (live, sandbox):
        with live.editing():
            await sandbox.delete(params)
    return Empty()


@handles(methods.WORKSPACE_DIFF)
async def diff(supervisor: Supervisor, params: files.DiffParams) -> files.DiffChunk:
    return await saved_work.read_diff(supervisor, params)


@handles(methods.WORKSPACE_COMMITS)
async def commits(supervisor: Supervisor, params: files.DiffParams) -> files.CommitsChunk:
    return await saved_work.read_commits(supervisor, params)


@handles(methods.WORKSPACE_ORIGINALS)
async def originals(supervisor: Supervisor, params: files.OriginalsParams) -> files.Originals:
    return await saved_work.describe_originals(supervisor, params)


@asynccontextmanager
async def _in_live_sandbox(
    supervisor: Supervisor, params: sessions.SessionParams
) -> AsyncIterator[tuple[LiveSession, Sandbox]]:
    live = await supervisor.require_live(params.session_id)
    sandbox = await live.sandbox()
    try:
        yield live, sandbox
    except SandboxUnavailable:
        await live.refuse_if_ending()
        raise
