"""The `approvals.*` methods."""

from pinfold.contract import methods, sessions
from pinfold.contract.errors import Conflict, NotFound, Problem
from pinfold.contract.methods import Empty
from pinfold.daemon.methods.registry import handles
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.daemon.state import machine, tool_calls
from pinfold.daemon.store import lookups


@handles(methods.APPROVALS_LIST)
async def list_approvals(supervisor: Supervisor, params: sessions.ListApprovalsParams) -> sessions.ApprovalList:
    if params.session_id is not None:
        await supervisor.context.store.session(params.session_id)
    chosen = [live for live in supervisor.live.values() if params.session_id in (None, live.id)]
    approvals = [approval for live in chosen for approval in tool_calls.approvals(live.record)]
    await supervisor.context.store.committed_or_raise()
    return sessions.ApprovalList(approvals=approvals)


@handles(methods.APPROVALS_RESPOND)
async def respond(supervisor: Supervisor, params: sessions.RespondParams) -> Empty:
    store, session_id = supervisor.context.store, params.approval_id.partition("-")[0]
    store.require_healthy()
    live = supervisor.live.get(session_id)
    answered = live and live.journal.apply(machine.answer_approval, params)
    await store.committed_or_raise()
    if answered:
        return Empty()
    if await lookups.had_approval(store, session_id, params.approval_id):
        raise Conflict(f"approval {params.approval_id} was already answered, or has expired; the first answer stands")
    raise NotFound(Problem(f"there is no approval {params.approval_id[:80]!r}", "approvals.list"))
