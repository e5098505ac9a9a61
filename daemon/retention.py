"""Deletes ended sessions by age and size, and gives their space back."""

import logging
import time
from contextlib import suppress
from datetime import datetime

import anyio

from pinfold.contract.daemon import GcResult
from pinfold.contract.errors import PinfoldError, SessionNotFound
from pinfold.contract.limits import MIB
from pinfold.daemon.disk_use import measure_folder
from pinfold.daemon.supervisor import Supervisor
from pinfold.sandbox.kit import remove_folder

log = logging.getLogger(__name__)

_FIRST_SECONDS = 10  # a daemon that a command has started may not live long
_REAP_SECONDS = 60
_SWEEP_SECONDS = 3600
_GRACE_SECONDS = 600  # for a client to fetch the patch before size alone takes it


async def keep_tidy(supervisor: Supervisor) -> None:
    await anyio.sleep(_FIRST_SECONDS)
    while True:
        try:
            if deleted := (await collect(supervisor, grace=_GRACE_SECONDS)).deleted:
                log.info("retention deleted %d sessions", len(deleted))
        except (PinfoldError, OSError) as error:
            log.warning("retention will try again later: %s", error)
        for _ in range(_SWEEP_SECONDS // _REAP_SECONDS):
            await anyio.sleep(_REAP_SECONDS)
            await supervisor.reap()  # an engine may have come back with sandboxes that we could not remove


async def collect(
    supervisor: Supervisor, *, older_than: float | None = None, dry_run: bool = False, grace: float = 0
) -> GcResult:
    """`older_than` takes the place of the configured retention. A live session is never touched."""
    host, retention = supervisor.host, supervisor.host.config.retention
    max_age, max_mb = (retention.max_age, retention.max_size_mb) if older_than is None else (older_than, None)
    rows = await host.store.query(
        """SELECT id, json_extract(session, '$.ended_at') AS ended_at, json_extract(state, '$.log_bytes')
           FROM sessions WHERE ended AND NOT deleting ORDER BY julianday(ended_at) DESC"""
    )
    doomed, held, freed = [], 0, 0
    for session_id, ended_at, log_bytes in rows:
        age = time.time() - datetime.fromisoformat(ended_at).timestamp()
        too_old = max_age is not None and age > max_age
        if too_old or max_mb is not None:
            size = log_bytes + (await anyio.to_thread.run_sync(measure_folder, host.session_dir(session_id)))[0]
            held += size
            if too_old or (max_mb is not None and held > max_mb * MIB and age >= grace):
                doomed.append(session_id)
                freed += size
    doomed.reverse()
    if not dry_run:
        for session_id in doomed:
            with suppress(SessionNotFound):
                await supervisor.delete(session_id)
        await supervisor.reap()
        with suppress(OSError):  # on a full volume the current kit cannot be staged
            await _remove_old_kits(supervisor)
        await host.store.shrink()
    return GcResult(deleted=doomed, freed_bytes=freed)


async def _remove_old_kits(supervisor: Supervisor) -> None:
    current = await supervisor.host.kit()
    if not supervisor.live:  # a session that we adopted may run on an older one
        for kit in current.parent.iterdir():
            if kit != current:
                await anyio.to_thread.run_sync(remove_folder, kit)
