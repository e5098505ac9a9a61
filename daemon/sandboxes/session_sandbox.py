"""Where a session's files are: its own sandbox while that lasts, and afterwards a short-lived one over what it left."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import anyio
from anyio.to_thread import run_sync

from pinfold.contract import layout
from pinfold.contract.errors import SandboxUnavailable
from pinfold.contract.limits import MIB
from pinfold.contract.sessions import Limit
from pinfold.daemon.context import DaemonContext
from pinfold.daemon.sandboxes.claims import SandboxClaims
from pinfold.daemon.sandboxes.overlays import Overlays
from pinfold.daemon.sandboxes.ports import Ports
from pinfold.daemon.sandboxes.viewer import Viewer
from pinfold.daemon.sandboxes.volumes import Mounting
from pinfold.daemon.state.records import Plan
from pinfold.sandbox.backends.base import Backend, Bind, Limits, Marks, SandboxSpec, sandbox_user
from pinfold.sandbox.backends.registry import QUICKEST
from pinfold.sandbox.direct import direct_binds
from pinfold.sandbox.guest.snapshots.overlay import START
from pinfold.sandbox.guest_bundle import remove_folder
from pinfold.sandbox.layers.trees import layers_of_setup, layers_of_start, unpack_while_written
from pinfold.sandbox.link.client import GuestClient
from pinfold.sandbox.sandbox_dirs import WORKSPACE, SandboxDirs, in_order, usual_volumes
from pinfold.sandbox.workspace.store import Snapshot, Workspace
from pinfold.sandbox.workspace.thinning import remove_copy

T = TypeVar("T")

_SNAPSHOT_SECONDS = 600
# Files beside the sandbox's folders.
_MARKS = "marks"  # The workspace is the upper layer of an overlay with these marks.
_THINNED = "thinned"  # the snapshot store has all that counts, and the workspace may hold no more than the rest


class SessionSandbox:
    """One session's sandbox, folders and snapshots. A session has one at a time, as it holds the locks on them."""

    def __init__(
        self, context: DaemonContext, claims: SandboxClaims, overlays: Overlays, session_id: str, plan: Plan
    ) -> None:
        self._context = context
        self._claims = claims
        self._overlays = overlays
        self._plan = plan
        self._name = session_id
        self._folder = context.session_dir(session_id)
        self._destroying = anyio.Lock(fast_acquire=True)
        self.is_direct = plan.workspace.mode == "direct"
        self.backend = context.backends[plan.backend]
        self.guest: GuestClient | None = None  # of the session's own sandbox, while that is in use
        self.ports = Ports(context.tasks, self._folder / "ports")
        provider = plan.provider
        self.workspace = Workspace(
            self._folder / "files",
            conversation_folder=provider.conversation_folder if provider else None,
            max_bytes=(plan.sandbox.disk_mb or 0) * MIB,
        )
        # The folder may have been restored by another user than made it.
        self._user = (plan.uid, plan.gid) if os.geteuid() == 0 else sandbox_user()
        self._dirs = SandboxDirs(self._folder / "box", self._user)
        self._viewer = Viewer(context, claims, session_id, plan, self)
        self._viewer_marks: Marks | None = None

    async def reset(self) -> None:
        """Takes away what an interrupted start has left. From here on, the cache keeps what is lent to our name."""
        if self._dirs.folder.exists():
            await self.destroy()
            await run_sync(remove_folder, self._dirs.folder)
            await self._claims.claim_again(self._name)
        else:
            self._claims.claim(self._name)

    def adopt(self, *, is_live: bool) -> None:
        """Takes over from an earlier daemon. The guest's link finds out whether the sandbox is still there."""
        self._claims.claim(self._name)
        if is_live:
            self.ports.reopen(self.attach())

    async def overlay_marks(self) -> Marks | None:
        """None where the session's own sandbox can have no overlays."""
        return await self._overlays.marks(self.backend, self._plan.sandbox.image, self._plan.sandbox.runtime)

    async def start(self, mounting: Mounting, report: Callable[[str, str], None]) -> dict[str, Limit]:
        """Comes after `reset`, once the snapshot store has the starting files."""
        if not self._plan.remote and self.backend.remote:
            raise SandboxUnavailable("DOCKER_HOST became remote while this session waited; start it again")
        spec = await self._spec(self._name, mounting, self._plan.limits)
        if mounting.marks and mounting.volumes[0].is_overlay:
            (self._dirs.folder / _MARKS).write_text(mounting.marks)
        return await self.backend.start(replace(spec, runtime=self._plan.sandbox.runtime, report=report))

    async def unpack_while_written(self, archive: Path, archive_id: str, is_written: anyio.Event) -> None:
        if not self.is_direct and await self.overlay_marks():
            await unpack_while_written(self._context.cache, archive, archive_id, self._user, is_written)

    async def layers_of_setup(self, archive: Path, archive_id: str) -> list[Path]:
        return await layers_of_setup(self._context.cache, archive, archive_id, self._user, self._name)

    def attach(self) -> GuestClient:
        self.guest = GuestClient(self.backend, self._name, self._plan.token)
        return self.guest

    async def destroy(self) -> None:
        self.guest = None
        async with self._destroying:
            await self.ports.close_all()
            await self._claims.destroy(self.backend, self._name)

    async def tidy(self, is_saved: bool = False, was_used: bool = True) -> None:
        """After the end. The starting files can go if the last snapshot `is_saved`, or none was due."""

        def work() -> None:
            self._dirs.clear()
            if self._plan.secret_names and not was_used:  # A failed set-up may have left its secrets anywhere.
                remove_folder(self._dirs.folder / WORKSPACE)
            state = self.workspace.snapshots.load()
            if (
                (not was_used or (is_saved and state.is_whole))
                and state.archive_ids
                and not self.is_direct
                and self._dirs.folder.exists()
            ):
                (self._dirs.folder / _THINNED).touch()
            if (self._dirs.folder / _THINNED).exists() and not (self._dirs.folder / _MARKS).exists():
                remove_copy(self._dirs.folder / WORKSPACE, self.workspace.snapshots.catalog(state))

        async with self._viewer.at_rest():
            with suppress(OSError):  # On a full volume the folder stays as it is, until retention takes it.
                await run_sync(work)

    async def tidy_after_viewer(self) -> None:
        """Unless it is thinned, the session may yet need its home folder for a last snapshot."""
        if self._is_thinned():
            await self.tidy()
            return
        async with self._viewer.at_rest():
            with suppress(OSError):
                await run_sync(self._dirs.remove_work)

    async def give_up_start(self) -> None:
        """Leaves an ended session its patches and nothing else."""
        async with self._viewer.at_rest():
            await run_sync(
                remove_folder, self._dirs.folder / WORKSPACE
            )  # Removing comes first, as a full volume needs the room.
            if self._dirs.folder.exists() and self.workspace.snapshots.load().has_base:
                (self._dirs.folder / _THINNED).touch()
            await self.workspace.give_up_start()

    async def remove(self) -> None:
        """Once no call uses its files any more."""
        await self._viewer.close()
        await run_sync(remove_folder, self._folder)

    async def snapshot(self, checkpoint: str | None, on_fetched: Callable[[], object] | None = None) -> Snapshot:
        with anyio.move_on_after(_SNAPSHOT_SECONDS):
            return await self.on_files(lambda guest: self.workspace.snapshot(guest, checkpoint, on_fetched))
        raise SandboxUnavailable(f"saving the workspace took over {_SNAPSHOT_SECONDS} s")

    async def on_files(self, work: Callable[[GuestClient], Awaitable[T]]) -> T:
        """For work that is safe to repeat, since the session's sandbox may go in the middle of it."""
        while (guest := self.guest) and not guest.loss:
            try:
                return await work(guest)
            except SandboxUnavailable:
                await anyio.sleep(0.01)
        async with self._viewer.use() as viewer:
            return await work(viewer)

    async def viewer_backend(self) -> Backend:
        """Only our guest runs in a viewer, so the quickest backend will do; it also works with the engine down."""
        quickest = self._context.backends[QUICKEST]
        with suppress(SandboxUnavailable):
            await quickest.check(None, None)
            if self._needed_marks() in (None, quickest.overlay_marks(None)):
                return quickest
        return self.backend

    async def viewer_spec(self, backend: Backend, name: str, limits: Limits) -> SandboxSpec:
        self.workspace.require_start()
        marks = self._needed_marks()
        if self._plan.remote:
            await run_sync(remove_folder, self._dirs.folder)
        elif self._is_thinned():
            marks = await self._overlays.marks(backend, backend.default_image(self._plan.sandbox.image), None)
            (self._dirs.folder / _MARKS).write_text(marks) if marks else (self._dirs.folder / _MARKS).unlink(True)
        self._viewer_marks = marks
        return await self._spec(name, Mounting(marks, usual_volumes()), limits)

    async def restore_files(self, guest: GuestClient) -> None:
        """A remote sandbox took its disk with it, and a thinned workspace lacks files: both get the last snapshot."""
        await guest.configure(root=self._plan.root)  # Once the guest answers, its folders are mounted.
        if (self._plan.remote or self._is_thinned()) and self.workspace.is_restored():
            await self.workspace.restore(guest, is_overlaid=bool(self._viewer_marks), runs_git=False)

    def _is_thinned(self) -> bool:
        return (self._dirs.folder / _THINNED).exists()

    def _needed_marks(self) -> Marks | None:
        """Of an overlay that is to show the workspace exactly as its sandbox left it."""
        if self._is_thinned() or not (self._dirs.folder / _MARKS).exists():
            return None
        return "user" if (self._dirs.folder / _MARKS).read_text() == "user" else "trusted"

    async def _spec(self, name: str, mounting: Mounting, limits: Limits) -> SandboxSpec:
        plan, snapshots, workspace = self._plan, self.workspace.snapshots, mounting.volumes[0]
        if mounting.marks and not self.is_direct:
            archives = {each: snapshots.folder / archive for archive, each in snapshots.load().archive_ids.items()}
            for layers in await layers_of_start(self._context.cache, archives, self._user, name):
                workspace.add_layers(START, layers)
        binds = self._dirs.make(mounting.volumes, mounting.mounts)
        if self.is_direct and plan.cwd:
            own = direct_binds(name, Path(plan.cwd), plan.guarded, *self._user)
            binds = [bind for bind in binds if bind.target not in workspace.targets]
            for root in workspace.targets:
                binds += [replace(bind, target=root + bind.target.removeprefix(layout.WORKSPACE)) for bind in own]
        for lent in mounting.lent:
            binds += self._dirs.cover(lent.source, lent.target, lent.hidden) if lent.source and lent.hidden else []
        binds.append(Bind(await self._context.guest_bundle(), layout.GUEST_BUNDLE))
        return SandboxSpec(
            name, plan.token, *self._user, limits, in_order(binds), plan.sandbox.image, links=mounting.links
        )
