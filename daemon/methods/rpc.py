"""The `rpc.*` methods."""

from pinfold.contract import methods, openrpc
from pinfold.contract.methods import NoParams
from pinfold.daemon.methods.registry import handles
from pinfold.daemon.sessions.supervisor import Supervisor


@handles(methods.RPC_DISCOVER)
async def discover(supervisor: Supervisor, params: NoParams) -> methods.OpenRpcDocument:
    return methods.OpenRpcDocument.from_wire(openrpc.document())
