"""A session's set-up command: taken from the cache while nothing that bears on it has changed, and run otherwise."""

import hashlib
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from anyio.to_thread import run_sync

from pinfold.contract.errors import PinfoldError
from pinfold.contract.limits import MIB
from pinfold.daemon.context import DaemonContext
from pinfold.daemon.sandboxes.limiter import Limiter
from pinfold.daemon.sandboxes.network import Network
from pinfold.daemon.sandboxes.session_sandbox import SessionSandbox
from pinfold.daemon.sandboxes.volumes import Mounting
from pinfold.daemon.store.journal import Journal
from pinfold.sandbox.guest.snapshots.archive import BadArchive
from pinfold.sandbox.guest.snapshots.overlay import SETUP
from pinfold.sandbox.link.client import GuestClient
from pinfold.sandbox.sandbox_dirs import Volume
from pinfold.sandbox.setup import running
from pinfold.sandbox.setup.inputs import Tree
from pinfold.sandbox.setup.saved import Saved
from pinfold.sandbox.setup.secrecy import mask, spellings
from pinfold.sandbox.setup.tools import stamp_of_folder

_MOST_NAMED = 5
_IN_MEMORY = ["/dev/shm", "/run", "/var/tmp"]  # a backend may make these writable, apart from the volumes


class Setup:
    """The set-up of one start. Only a run on the user's own files gets the secrets, and only such a run is saved."""

    def __init__(
        self,
        context: DaemonContext,
        sandbox: SessionSandbox,
        mounting: Mounting,
        journal: Journal,
        secrets: dict[str, str],
    ) -> None:
        self._context, self._sandbox, self._mounting, self._journal = context, sandbox, mounting, journal
        self._name, self._plan = journal.record.session.session_id, journal.record.plan
        self._command = self._plan.sandbox.setup or ""
        self._files = sandbox.workspace.snapshots.load()
        self._has_changes = bool(self._files.start or self._files.aside)
        self._secrets = {} if self._has_changes else secrets
        self._hidden = spellings(self._secrets.values())
        self._lacking = [name for name in self._plan.secret_names if name not in self._secrets]
        self._key = ""  # empty: the cache is out of the question
        self._saves = False
        self._in_memory: list[str] = []
        self._saved: Saved | None = None

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        """Around the sandbox's start and `apply`. Gives the volumes the layers of a saved set-up, if there is one."""
        setups = self._context.saved_setups
        async with AsyncExitStack() as turn:
            # Without a catalog, as from an earlier release, nothing tells how the files differ from others.
            if not self._sandbox.is_direct and (self._files.archive_ids or not self._files.has_base):
                self._key = await self._make_key()
            if self._key and self._plan.sandbox.setup_cache is False:
                setups.forget(self._key)
            elif self._key:
                self._saves = not self._has_changes and not self._lacking
                if self._saves:
                    waiting = "waiting for another session that runs the same set-up"
                    await turn.enter_async_context(setups.turn(self._key, lambda: self._progress(waiting)))
                self._saved = await setups.find(self._key, self._command, await self._tree(), self._name)
            if self._saved:
                await turn.aclose()
                for volume in self._saved_volumes() if self._mounting.marks else ():
                    volume.add_layers(SETUP, await self._sandbox.layers_of_setup(*self._saved.archive(volume.name)))
            elif self._saves:
                setups.begin(self._key)
            yield

    async def apply(self, guest: GuestClient, network: Network, limiter: Limiter) -> None:
        if self._saved:
            minutes = (time.time() - self._saved.made_at) / 60
            self._progress(f"{self._command} (reused from {minutes:.0f} min ago: nothing that it read has changed)")
            for volume in () if self._mounting.marks else self._saved_volumes():
                await running.send(guest, volume.targets[0], self._saved.archive(volume.name)[0])
            env = self._saved.env
        else:
            try:
                env = await self._run(guest, network, limiter)
            except PinfoldError:
                self._context.saved_setups.give_up(self._key)
                raise
        await guest.set_variables(env)
        await self._sandbox.workspace.reset_baseline(guest)

    async def _run(self, guest: GuestClient, network: Network, limiter: Limiter) -> dict[str, str | None]:
        """Returns the variables that it has changed."""
        self._progress(self._command + self._lack())
        began, is_watched = time.time(), self._saves or bool(self._secrets)
        if is_watched:
            roots = [self._root_of(volume) for volume in self._mounting.volumes]
            self._in_memory = await guest.begin_setup(roots, _IN_MEMORY, self._mounting.targets)
        async with network.during_setup():
            ran = await running.run_setup(guest, self._command, self._secrets)
        await network.settle()
        env = {
            name: value for name, value in ran.env.items() if not any(each in (value or "") for each in self._hidden)
        }
        if ran.exit_code != 0:
            await limiter.check(guest)
            output = mask(ran.output, self._hidden)[-4000:].strip()
            raise PinfoldError(f"the setup command exited with {ran.exit_code}{self._lack()}: {output}")
        if is_watched:
            await guest.stop_setup(forget=False)
            await self._save(guest, began, env)
            await guest.stop_setup(forget=True)
        return env

    async def _save(self, guest: GuestClient, began: float, env: dict[str, str | None]) -> None:
        """Also blanks the secrets, which must succeed. Saving need not."""
        unsaved = ""
        if services := await running.services_in(guest):
            unsaved = f"it leaves {mask(services[0], self._hidden)[:100]} running"
            if self._secrets:
                raise PinfoldError(
                    f"the set-up has secrets, and {unsaved}, from which the agent could read them; "
                    "start services from the check or the prompt instead"
                )
        else:
            try:
                unsaved = await self._fetch_and_keep(guest, began, env)
            except (PinfoldError, OSError, BadArchive) as error:
                unsaved = mask(str(error), self._hidden)
                if self._secrets or guest.loss:
                    raise PinfoldError(f"cannot look through what the set-up has left: {unsaved}") from None
        if unsaved and self._saves:
            self._context.saved_setups.give_up(self._key)
            self._progress(f"it will run again in each sandbox: {unsaved}")

    async def _fetch_and_keep(self, guest: GuestClient, began: float, env: dict[str, str | None]) -> str:
        """Returns why it was not kept, if so."""
        room = (self._plan.sandbox.disk_mb or 0) * MIB if self._saves else 0
        async with self._context.cache.draft() as folder:
            found: dict[str, running.Left] = {}
            for volume in self._mounting.volumes:
                export = running.Export(
                    self._root_of(volume),
                    volume.targets[0],
                    self._mounting.targets,
                    self._hidden,
                    with_reads=not found,
                    max_bytes=room,
                )
                left = found[volume.name] = await running.fetch(guest, export, folder / volume.name)
                self._warn_of_secrets(volume.targets[-1], left)
            reasons = [left.unsaved for left in found.values() if left.unsaved]
            for root in self._in_memory:
                export = running.Export(root, root, self._mounting.targets, self._hidden, with_reads=False, max_bytes=0)
                self._warn_of_secrets(root, left := await running.fetch(guest, export, folder / "unsaved"))
                reasons += [f"it leaves files in {root}"] if left.inputs.written else []
            if reasons:
                return reasons[0]
            draft = Saved(folder, began, env, [name for name, left in found.items() if not left.is_empty])
            inputs = next(iter(found.values())).inputs
            await self._context.saved_setups.keep(self._key, self._command, await self._tree(), inputs, draft)
        return ""

    def _warn_of_secrets(self, root: str, left: running.Left) -> None:
        for path in left.blanked[:_MOST_NAMED]:
            self._warn(f"the set-up wrote a secret into {root}/{path}; it was blanked there")

    def _root_of(self, volume: Volume) -> str:
        """A borrowed folder is too large to walk, so its upper layer stands in for it."""
        return volume.written if volume.borrowed else volume.targets[0]

    def _saved_volumes(self) -> list[Volume]:
        return [volume for volume in self._mounting.volumes if self._saved and volume.name in self._saved.volumes]

    async def _tree(self) -> Tree:
        return await run_sync(Tree, self._sandbox.workspace.snapshots)

    async def _make_key(self) -> str:
        plan, mounting, settings = self._plan, self._mounting, self._plan.sandbox
        lent = [each.source for each in mounting.lent if each.source and not each.is_cache]
        lent_targets = {each.target for each in mounting.lent}
        mounts = [each for each in mounting.mounts if not each.is_agent and each.target not in lent_targets]
        lent_stamps = [(await run_sync(stamp_of_folder, source))[0] for source in lent]
        mount_stamps = [await run_sync(stamp_of_folder, mount.source) for mount in mounts]
        system = await self._sandbox.backend.stamp_of_tools(settings.image)
        is_known = system is not None and all(is_whole for _, is_whole in mount_stamps)
        tools = (plan.backend, settings.image, system, lent_stamps, mounts, mount_stamps)
        places = (plan.cwd, plan.root, plan.uid, bool(mounting.marks), [each.targets for each in mounting.volumes])
        env = (sorted((settings.env or {}).items()), plan.loan and sorted(plan.loan.env.items()), plan.secret_names)
        hosts = (settings.allow_hosts, settings.setup_allow_hosts)
        facts = (self._command, tools, places, env, hosts, "" if is_known else self._files.capture_id)
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]

    def _lack(self) -> str:
        if not self._lacking:
            return ""
        why = "which no set-up on an agent's changes gets" if self._has_changes else "which this daemon was not given"
        return f" (without {', '.join(self._lacking)}, {why})"

    def _progress(self, message: str) -> None:
        self._journal.report("setup", message)

    def _warn(self, message: str) -> None:
        self._journal.warn("secret_blanked", message)
