"""A session's ways out of its sandbox: to the model, and to the hosts that it may reach."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from anyio.abc import ByteStream

from pinfold.contract import layout
from pinfold.daemon.sandboxes.base_variables import base_environment, proxy_options
from pinfold.daemon.state.records import Plan
from pinfold.daemon.store.journal import Journal
from pinfold.gateway.egress.hosts import AllowList
from pinfold.gateway.egress.proxy import EgressProxy
from pinfold.gateway.model.account import Account
from pinfold.gateway.model.proxy import ModelGateway
from pinfold.gateway.model.upstream import Upstream
from pinfold.sandbox.link.messages import LoopbackRoute


class Network:
    """A session's model gateway and egress proxy, and the ports and variables that lead its sandbox to them."""

    def __init__(self, plan: Plan, upstream: Upstream, account: Account, journal: Journal) -> None:
        vendor = plan.vendor
        self._model = ModelGateway(upstream, vendor, account) if vendor else None
        hosts = plan.sandbox.allow_hosts or []
        self._egress = EgressProxy(AllowList(hosts), journal.emit)
        self._setup_hosts = AllowList([*hosts, *(plan.sandbox.setup_allow_hosts or [])])
        self.environment = base_environment(plan)
        self.options = proxy_options(plan)
        # Where the guest listens: for the gateway, and in place of each allowed port of the host's loopback.
        self.ports: list[int | LoopbackRoute] = [layout.EGRESS_PORT, *([layout.MODEL_PORT] if vendor else [])]
        self.ports += [
            LoopbackRoute(address, port, str(destination), layout.EGRESS_PORT)
            for (address, port), destination in self._setup_hosts.loopback_routes().items()
        ]

    async def serve(self, port: int, stream: ByteStream) -> None:
        if port == layout.MODEL_PORT and self._model:
            await self._model.serve(stream)
        elif port == layout.EGRESS_PORT:
            await self._egress.serve(stream)

    @asynccontextmanager
    async def during_setup(self) -> AsyncIterator[None]:
        """Allows the set-up's own hosts too. Leaving cuts their connections: a set-up may leave a service behind."""
        async with self._egress.during_setup(self._setup_hosts):
            yield

    async def settle(self) -> None:
        """Before a closing event: every model call is charged, and every decision reported."""
        if self._model:
            await self._model.cut_calls()
        self.report_repeats()

    def report_repeats(self) -> None:
        self._egress.flush()
