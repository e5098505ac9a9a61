"""What the methods that act inside a running sandbox share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pinfold.contract import sessions
from pinfold.contract.errors import SandboxUnavailable
from pinfold.daemon.sessions.live import LiveSession
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.sandbox.link.client import GuestClient


@asynccontextmanager
async def in_live_sandbox(
    supervisor: Supervisor, params: sessions.SessionParams
) -> AsyncIterator[tuple[LiveSession, GuestClient]]:
    live = await supervisor.require_live(params.session_id)
    guest = await live.guest()
    try:
        yield live, guest
    except SandboxUnavailable:
        await live.refuse_if_ending()
        raise
