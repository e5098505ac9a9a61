"""Takes a session from nothing to a sandbox that has its files, its limits and what its set-up command leaves."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from pinfold.contract import events, layout
from pinfold.contract.errors import SandboxUnavailable
from pinfold.daemon.context import Host
from pinfold.daemon.sandboxes.network import Exits
from pinfold.daemon.sandboxes.session_sandbox import Site
from pinfold.daemon.sandboxes.setup import Setup
from pinfold.daemon.sandboxes.volumes import Mounting, mounting_for
from pinfold.daemon.sessions.limiter import Limiter
from pinfold.daemon.store.journal import Journal
from pinfold.daemon.store.records import Record
from pinfold.sandbox.backends.base import Marks
from pinfold.sandbox.backends.docker.image import lacks
from pinfold.sandbox.link.client import Sandbox
from pinfold.sandbox.workspace.capture import Source

_MOST_NAMED = 6


class Provisioner:
    """One start of one session. A daemon that finds a start unfinished begins it afresh."""

    def __init__(
        self, host: Host, record: Record, site: Site, limiter: Limiter, exits: Exits, journal: Journal
    ) -> None:
        self._host = host
        self._plan = record.plan
        self._record = record
        self._site = site
        self._limiter = limiter
        self._exits = exits
        self._journal = journal

    async def provide(
        self, secrets: dict[str, str], connect: Callable[[], Sandbox], watch_limits: Callable[[Sandbox], None]
    ) -> None:
        plan, site = self._plan, self._site
        await site.reset()
        marks = await self._capture()
        mounting = await run_sync(mounting_for, plan, site.workspace.shelf, marks)
        setup = Setup(self._host, self._record, site, mounting, self._journal, secrets) if plan.sandbox.setup else None
        async with setup.prepared() if setup else nullcontext():
            enforced = await site.start(mounting, self._progress)
            await self._host.store.committed()  # until now it is empty, and after a crash would be reaped as a leak
            sandbox = connect()
            await self._furnish(sandbox, mounting)
            await self._limiter.apply(sandbox, enforced, mounting)
            watch_limits(sandbox)
            if setup:
                await setup.apply(sandbox, self._exits, self._limiter)

    async def _capture(self) -> Marks | None:
        """Meanwhile finds out whether there are overlays, if they would be of any use."""
        plan, site, marks = self._plan, self._site, None

        async def try_overlays() -> None:
            nonlocal marks
            marks = await self._host.overlays.marks(site.backend, plan.sandbox.image, plan.sandbox.runtime)

        async with anyio.create_task_group() as tasks:
            if plan.loan or (not site.is_direct and (plan.cwd or plan.sandbox.setup)):
                tasks.start_soon(try_overlays)
            if plan.inherited:
                site.workspace.require_start()
            else:
                await self._read_folder()
        state = site.workspace.shelf.load()
        return marks if state.archive_ids or not state.has_base else None  # an earlier release's files cannot be layers

    async def _read_folder(self) -> None:
        plan, site, source = self._plan, self._site, None
        if plan.cwd:
            self._progress("workspace", f"{'reading' if site.is_direct else 'copying'} {plan.cwd}")
            source = Source(Path(plan.cwd), plan.workspace, list(self._host.private_paths()), plan.loan is not None)
        await site.workspace.capture(source, self._host.cache)
        if plan.loan:
            own = site.workspace.shelf.load().lent
            more = [f"{len(own) - _MOST_NAMED} more of the project's"] if len(own) > _MOST_NAMED else []
            if names := [*plan.loan.names, *own[:_MOST_NAMED], *more]:
                self._progress(
                    "tools", f"lent from this machine: {os.fsencode(', '.join(names)).decode(errors='replace')}"
                )

    async def _furnish(self, sandbox: Sandbox, mounting: Mounting) -> None:
        plan, site = self._plan, self._site
        environment = {"HOME": layout.HOME, "PWD": plan.root, "LANG": "C.UTF-8", **self._exits.environment}
        environment |= {**(plan.loan.env if plan.loan else {}), **(plan.sandbox.env or {})}
        found = await sandbox.configure(
            environment,
            options=self._exits.options,
            marks=mounting.marks if any(volume.is_overlay for volume in mounting.volumes) else None,
            cwd=plan.root,
            root=plan.root,
            ports=self._exits.ports,
            needs=["git"],
            no_setuid=site.is_direct,
        )
        if found.get("missing") and plan.sandbox.image:
            raise SandboxUnavailable(lacks(plan.sandbox.image, "git"))
        self._record.state.python = str(found.get("python") or "python3")
        if not site.is_direct:
            await site.workspace.restore(sandbox, is_overlaid=mounting.marks is not None)
        # Mount points are no changes of the agent's.
        if site.is_direct or any(mount.target.startswith(f"{plan.root}/") for mount in mounting.mounts):
            await site.workspace.restamp(sandbox)

    def _progress(self, stage: str, message: str) -> None:
        self._journal.emit(events.SessionProgressEvent(stage=stage, message=message))
