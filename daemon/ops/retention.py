"""Gives up caches, starting files and ended sessions by age and size, and gives their space back."""

import logging
import shutil
import time
from contextlib import suppress

import anyio

from pinfold.contract.daemon import GcResult
from pinfold.contract.errors import PinfoldError, SessionNotFound
from pinfold.contract.limits import MIB
from pinfold.daemon.ops.space import Ended, choose
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.daemon.store import job_rows, reports
from pinfold.daemon.store.rows import UnreadableSession
from pinfold.sandbox.guest_bundle import remove_folder

log = logging.getLogger(__name__)

_FIRST_SECONDS = 10  # a daemon that a command has started may not live long
_REAP_SECONDS = 60
_SWEEP_SECONDS = 3600
_DELETED_AT_ONCE = 32
_ROOM_BYTES = 512 * MIB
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
            await supervisor.claims.reap()  # an engine may have come back with sandboxes that we could not remove


async def collect(
    supervisor: Supervisor, *, older_than: float | None = None, dry_run: bool = False, grace: float = 0
) -> GcResult:
    """`older_than` takes the place of the configured retention. A live session is never touched."""
    context, retention = supervisor.context, supervisor.context.config.retention
    max_age, max_mb = (retention.max_age, retention.max_size_mb) if older_than is None else (older_than, None)
    in_use = set[str]()  # by a job that is still running
    for job_id in list(supervisor.jobs):
        in_use.update(await job_rows.sessions_of(context.store, job_id, "attempt", "start"))
    sessions = [
        Ended(each.session_id, context.session_dir(each.session_id), time.time() - each.ended_at, each.log_bytes)
        for each in await reports.ended_sessions(context.store)
        if each.session_id not in in_use
    ]
    unused = [entry for entry in context.cache.entries() if not context.cache.is_used(entry, supervisor.claims.names)]
    choice = await anyio.to_thread.run_sync(choose, sessions, unused, max_age, max_mb and max_mb * MIB, grace)
    if not dry_run:
        for entry in {*choice.evicted, *(entry for entry in unused if entry.parent != context.cache.folder)}:
            await context.cache.evict(entry, supervisor.claims.names)
        await _delete(supervisor, choice.deleted)
        for job_id in [] if max_age is None else await job_rows.bare_before(context.store, time.time() - max_age):
            job_rows.delete_if_bare(context.store, job_id)
        for session_id in choice.thinned:
            with suppress(SessionNotFound, UnreadableSession):
                async with supervisor.files(session_id) as sandbox:
                    await sandbox.give_up_start()
        await supervisor.claims.reap()
        with suppress(OSError):  # on a full volume the current bundle cannot be staged
            await _remove_old_bundles(supervisor)
        await context.store.shrink()
    return GcResult(deleted=choice.deleted, thinned=choice.thinned, freed_bytes=choice.freed_bytes)


async def _delete(supervisor: Supervisor, session_ids: list[str]) -> None:
    """Several at once, so that they share commits; but on a full volume the reserve holds only a small commit."""
    waiting, failures = session_ids[::-1], list[PinfoldError]()

    async def work() -> None:
        while waiting and not failures:
            try:
                with suppress(SessionNotFound):
                    await supervisor.delete(waiting.pop())
            except PinfoldError as error:
                failures.append(error)

    has_room = shutil.disk_usage(supervisor.context.state_dir).free > _ROOM_BYTES
    async with anyio.create_task_group() as workers:
        for _ in range(_DELETED_AT_ONCE if has_room else 1):
            workers.start_soon(work)
    if failures:
        raise failures[0]


async def _remove_old_bundles(supervisor: Supervisor) -> None:
    current = await supervisor.context.guest_bundle()
    if not supervisor.live:  # a session that we adopted may run on an older one
        for bundle in current.parent.iterdir():
            if bundle != current:
                await anyio.to_thread.run_sync(remove_folder, bundle)
