"""The ids that Tab offers. A Tab starts no daemon, and does not wait long for one."""

from contextlib import suppress

import anyio

from pinfold.cli.commands.sessions.lookup import ids_starting_with
from pinfold.client.client import Client
from pinfold.contract.errors import PinfoldError

_PATIENCE = 2


def list_ids(kind: str, prefix: str) -> list[str]:
    """`kind` is SESSION or APPROVAL."""
    return anyio.run(_ask, kind, prefix)


async def _ask(kind: str, prefix: str) -> list[str]:
    with anyio.move_on_after(_PATIENCE), suppress(PinfoldError):
        if kind == "APPROVAL":
            return [approval.approval_id for approval in await Client().approvals.list()]
        return await ids_starting_with(Client(), prefix)
    return []
