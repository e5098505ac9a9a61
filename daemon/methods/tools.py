"""The `tools.*` methods."""

from pinfold.contract import methods, sessions
from pinfold.contract.errors import Conflict, NotFound
from pinfold.contract.methods import Empty
from pinfold.daemon.methods.registry import handles
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.daemon.state import machine
from pinfold.daemon.store import lookups


@handles(methods.TOOLS_RESPOND)
async def respond_to_tool(supervisor: Supervisor, params: sessions.RespondToolParams) -> Empty:
    store, live = supervisor.context.store, supervisor.live.get(params.session_id)
    store.require_healthy()
    answered = live and live.journal.apply(machine.answer_client_tool, params)
    await store.committed_or_raise()
    if answered:
        return Empty()
    await store.session(params.session_id)
    if await lookups.had_client_tool_call(store, params.session_id, params.tool_call_id):
        raise Conflict(f"call {params.tool_call_id} was already answered, was denied, or ended with its turn")
    raise NotFound(
        f"there is no call {params.tool_call_id[:80]!r} of a client tool; "
        "give the 'toolCallId' of an agent.tool.start that has 'clientTool'"
    )
