"""Finds out whether a backend's overlays work here, by using one.

That depends on the kernel, the state folder's file system, the security module and the engine, and some failures show
only when a folder is removed or renamed.
"""

import logging
import math
import os
import secrets
import stat
from collections import defaultdict
from pathlib import Path

import anyio

from pinfold.contract import layout
from pinfold.contract.errors import PinfoldError, first_cause
from pinfold.daemon.context import DaemonContext
from pinfold.daemon.sandboxes.claims import SandboxClaims
from pinfold.sandbox.backends.base import Backend, Bind, Limits, Marks, SandboxSpec, sandbox_user
from pinfold.sandbox.guest.snapshots.overlay import START
from pinfold.sandbox.layers.unpacking import DELETIONS, FILES, FOLDER_LIST
from pinfold.sandbox.link.client import GuestClient, no_relay
from pinfold.sandbox.sandbox_dirs import SandboxDirs, usual_volumes

log = logging.getLogger(__name__)

_RETRY_SECONDS = 600  # the cause of a failure may pass
_LIMITS = Limits(memory_mb=256, cpus=1, pids=64)
_TRIAL = """
import os
assert sorted(os.listdir()) == ["remade", "renamed"]
os.remove("remade/file")
os.rmdir("remade")
os.mkdir("remade")
os.rename("renamed", "new")
assert (os.listdir("remade"), os.listdir("new")) == ([], ["file"])
"""


class Overlays:
    """Remembers, for each backend, image and runtime, how the trial went."""

    def __init__(self, context: DaemonContext, claims: SandboxClaims) -> None:
        self._claims = claims
        self._context = context
        self._verdicts: dict[object, tuple[bool, float]] = {}  # and until when each holds
        self._trying: defaultdict[object, anyio.Lock] = defaultdict(lambda: anyio.Lock(fast_acquire=True))

    async def marks(self, backend: Backend, image: str | None, runtime: str | None) -> Marks | None:
        """None where files must be copied."""
        if not self._context.config.overlays or (marks := backend.overlay_marks(runtime)) is None:
            return None
        key = (backend.name, image, runtime)
        async with self._trying[key]:
            if anyio.current_time() >= self._verdicts.get(key, (False, -math.inf))[1]:
                try:
                    await self._try(backend, image, runtime, marks)
                    self._verdicts[key] = (True, math.inf)
                except* (PinfoldError, OSError) as errors:
                    log.warning("%s copies files, as overlays do not work here: %s", backend.name, first_cause(errors))
                    self._verdicts[key] = (False, anyio.current_time() + _RETRY_SECONDS)
        return marks if self._verdicts[key][0] else None

    async def _try(self, backend: Backend, image: str | None, runtime: str | None, marks: Marks) -> None:
        context, user = self._context, sandbox_user()
        name, token = f"trial-{secrets.token_hex(5)}", secrets.token_hex(32)
        async with context.cache.draft() as folder:
            volumes = usual_volumes()
            volumes[0].add_layers(START, _make_layers(folder, user))
            binds = [
                *SandboxDirs(folder / "box", user).make(volumes, []),
                Bind(await context.guest_bundle(), layout.GUEST_BUNDLE),
            ]
            self._claims.claim(name)
            try:
                await backend.start(SandboxSpec(name, token, *user, _LIMITS, binds, image, runtime))
                guest = GuestClient(backend, name, token)
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(guest.stay_connected, no_relay)
                    await guest.configure(marks=marks)
                    result = await guest.run(["python3", "-ISc", _TRIAL], None, 30)
                    tasks.cancel_scope.cancel()
            finally:
                with anyio.CancelScope(shield=True):
                    await self._claims.destroy(backend, name)
        if result.exit_code != 0:
            raise PinfoldError(result.stderr.strip().rpartition("\n")[2])


def _make_layers(folder: Path, user: tuple[int, int]) -> list[Path]:
    deletions, files = folder / DELETIONS, folder / FILES
    for name in ("remade", "renamed", "deleted"):
        (files / name).mkdir(parents=True)
        (files / name / "file").touch()
    deletions.mkdir()
    (folder / FOLDER_LIST).touch()
    os.mknod(deletions / "deleted", stat.S_IFCHR, 0)
    for path in folder.rglob("*"):
        os.chown(path, *user)
    return [deletions, files]
