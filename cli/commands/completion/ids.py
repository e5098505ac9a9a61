"""The ids that Tab offers. A Tab starts no daemon, and does not wait long for one."""

from contextlib import suppress

import anyio

from pinfold.client.client import Client
from pinfold.contract.errors import PinfoldError

_PATIENCE = 2


def list_ids(kind: str) -> list[str]:
    """`kind` is SESSION or APPROVAL."""
    return anyio.run(_ask, kind)


async def _ask(kind: str) -> list[str]:
    with anyio.move_on_after(_PATIENCE), suppress(PinfoldError):
        if kind == "APPROVAL":
            return [approval.approval_id for approval in await Client().approvals.list()]
        ids = [session.session_id for session in await Client().list_sessions()]
        return list(dict.fromkeys(ids + [job.job_id for job in await Client().jobs.list()]))
    return []
