"""Takes a session from nothing to a sandbox that has its files, its limits and what its set-up command leaves."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from pinfold.contract import events, layout
from pinfold.contract.errors import Problem, SandboxUnavailable
from pinfold.daemon.context import DaemonContext
from pinfold.daemon.sandboxes.limiter import Limiter
from pinfold.daemon.sandboxes.network import Network
from pinfold.daemon.sandboxes.session_sandbox import SessionSandbox
from pinfold.daemon.sandboxes.setup import Setup
from pinfold.daemon.sandboxes.volumes import Mounting, mounting_for
from pinfold.daemon.state import bookkeeping
from pinfold.daemon.store.journal import Journal
from pinfold.sandbox.backends.base import Marks
from pinfold.sandbox.backends.docker.image import lacks
from pinfold.sandbox.link.client import GuestClient
from pinfold.sandbox.workspace.capture import Source
from pinfold.sandbox.workspace.freezing import OnBase

_MOST_NAMED = 6


class Provisioner:
    """One start of one session. A daemon that finds a start unfinished begins it afresh."""

    def __init__(
        self, context: DaemonContext, journal: Journal, sandbox: SessionSandbox, limiter: Limiter, network: Network
    ) -> None:
        self._context = context
        self._plan = journal.record.plan
        self._sandbox = sandbox
        self._limiter = limiter
        self._network = network
        self._journal = journal

    async def provide(
        self,
        secrets: dict[str, str],
        stay_connected: Callable[[GuestClient], None],
        watch_limits: Callable[[GuestClient], None],
    ) -> None:
        """The two callables start tasks that outlive this call."""
        plan, sandbox = self._plan, self._sandbox
        await sandbox.reset()
        marks = await self._capture()
        mounting = await run_sync(mounting_for, plan, sandbox.workspace.snapshots, marks)
        setup = Setup(self._context, sandbox, mounting, self._journal, secrets) if plan.sandbox.setup else None
        async with setup.prepared() if setup else nullcontext():
            enforced = await sandbox.start(mounting, self._journal.report)
            # The sandbox stays empty until the session is committed, since after a crash it would be reaped as a leak.
            await self._context.store.until_committed()
            guest = sandbox.attach()
            stay_connected(guest)
            python = await self._configure(guest, mounting)
            await self._restore_files(guest, mounting)
            limits = await self._limiter.apply(guest, enforced, mounting)
            self._journal.apply(bookkeeping.describe_sandbox, python, limits)
            watch_limits(guest)
            if setup:
                await setup.apply(guest, self._network, self._limiter)

    async def freeze(self) -> None:
        """In place of `provide`. No snapshot will come to report what was left out."""
        await self._sandbox.reset()
        await self._capture()
        self._journal.apply(bookkeeping.name_skipped, await self._sandbox.workspace.offer_to_heirs())

    async def _capture(self) -> Marks | None:
        """Meanwhile finds out whether there are overlays, if they would be of any use."""
        plan, sandbox, marks = self._plan, self._sandbox, None

        async def try_overlays() -> None:
            nonlocal marks
            marks = await sandbox.overlay_marks()

        async with anyio.create_task_group() as tasks:
            if plan.loan or (not sandbox.is_direct and (plan.cwd or plan.sandbox.setup)):
                tasks.start_soon(try_overlays)
            if plan.inherited:
                sandbox.workspace.require_start()
            else:
                is_written = anyio.Event()
                unpack = partial(sandbox.unpack_while_written, is_written=is_written)
                await self._read_folder(lambda archive, archive_id: tasks.start_soon(unpack, archive, archive_id))
                is_written.set()
        state = sandbox.workspace.snapshots.load()
        return marks if state.archive_ids or not state.has_base else None  # an earlier release's files cannot be layers

    async def _read_folder(self, on_base: OnBase) -> None:
        plan, sandbox, source = self._plan, self._sandbox, None
        if plan.cwd:
            self._journal.report("workspace", f"{'reading' if sandbox.is_direct else 'copying'} {plan.cwd}")
            source = Source(Path(plan.cwd), plan.workspace, list(self._context.private_paths()), plan.loan is not None)
        has_conversation = self._journal.record.state.conversation_id is not None
        await sandbox.workspace.capture(source, self._context.cache, on_base, keep_conversation=has_conversation)
        state = sandbox.workspace.snapshots.load()
        for error_type, message in state.warnings.items():
            problem = Problem.from_wire(state.problems[error_type]) if error_type in state.problems else None
            warning = events.ErrorEvent(error_type=error_type, message=message, problem=problem, recoverable=True)
            self._journal.emit(warning)
        if plan.loan:
            own = state.lent
            more = [f"{len(own) - _MOST_NAMED} more of the project's"] if len(own) > _MOST_NAMED else []
            if names := [*plan.loan.names, *own[:_MOST_NAMED], *more]:
                self._journal.report(
                    "tools", f"lent from this machine: {os.fsencode(', '.join(names)).decode(errors='replace')}"
                )

    async def _configure(self, guest: GuestClient, mounting: Mounting) -> str:
        """Returns the path of the guest's Python."""
        plan, sandbox = self._plan, self._sandbox
        environment = {"HOME": layout.HOME, "PWD": plan.root, "LANG": "C.UTF-8", **self._network.environment}
        environment |= {**(plan.loan.env if plan.loan else {}), **(plan.sandbox.env or {})}
        found = await guest.configure(
            environment,
            options=self._network.options,
            marks=mounting.marks if any(volume.is_overlay for volume in mounting.volumes) else None,
            cwd=plan.root,
            root=plan.root,
            ports=self._network.ports,
            needs=["git"],
            no_setuid=sandbox.is_direct,
        )
        if found.lacks_programs and plan.sandbox.image:
            raise SandboxUnavailable(lacks(plan.sandbox.image, "git"))
        return found.python

    async def _restore_files(self, guest: GuestClient, mounting: Mounting) -> None:
        plan, sandbox = self._plan, self._sandbox
        if not sandbox.is_direct:
            await sandbox.workspace.restore(guest, is_overlaid=mounting.marks is not None)
        # Mount points are no changes of the agent's.
        if sandbox.is_direct or any(mount.target.startswith(f"{plan.root}/") for mount in mounting.mounts):
            await sandbox.workspace.reset_baseline(guest)
