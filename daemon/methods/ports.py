"""The `ports.*` methods."""

from pinfold.contract import methods, ports, sessions
from pinfold.contract.methods import Empty
from pinfold.daemon.methods.live_sandbox import in_live_sandbox
from pinfold.daemon.methods.registry import handles
from pinfold.daemon.sessions.supervisor import Supervisor


@handles(methods.PORTS_FORWARD)
async def forward(supervisor: Supervisor, params: ports.ForwardParams) -> ports.ForwardedPort:
    async with in_live_sandbox(supervisor, params) as (live, guest):
        await guest.call("ports.check", {"port": params.port})
        await live.refuse_if_ending()  # Its ports may have been closed meanwhile.
        return live.sandbox.ports.forward(guest, params.port, params.host_port)


@handles(methods.PORTS_LIST)
async def list_ports(supervisor: Supervisor, params: sessions.SessionParams) -> ports.PortList:
    live = await supervisor.require_live(params.session_id)
    return ports.PortList(ports=live.sandbox.ports.describe())


@handles(methods.PORTS_CLOSE)
async def close(supervisor: Supervisor, params: ports.PortParams) -> Empty:
    live = await supervisor.require_live(params.session_id)
    await live.sandbox.ports.close(params.port)
    return Empty()
