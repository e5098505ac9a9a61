"""What the daemon keeps only to save time: frozen folders, their unpacked layers, and saved set-ups.

An entry is a folder that appears whole, by a rename. Nothing here waits for the disk, so a power cut could leave an
entry that only looks whole. Hence each boot of the machine has entries of its own.
"""

import errno
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import anyio
from anyio.to_thread import run_sync

from pinfold.sandbox.guest_bundle import remove_folder

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_USERS = "users"  # in an entry: an empty file for each sandbox that has mounted it


class Cache:
    """This boot's entries, each with a lock, and the sandboxes that use them."""

    def __init__(self, top: Path) -> None:
        self.top = top
        self.folder = top / _BOOT_ID.read_text().strip()
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def entry(self, name: str) -> AsyncIterator[Path]:
        """Its path, whether or not it exists. Nobody else uses or evicts it meanwhile."""
        async with self._locks.setdefault(name, anyio.Lock(fast_acquire=True)):
            yield self.folder / name
            with suppress(OSError):
                os.utime(self.folder / name)  # the least recently used goes first

    @asynccontextmanager
    async def draft(self) -> AsyncIterator[Path]:
        """An empty folder, which is removed unless it has become an entry."""
        async with self.entry(f"draft-{secrets.token_hex(8)}") as path:
            try:
                path.mkdir(parents=True)
                yield path
            finally:
                with anyio.CancelScope(shield=True):
                    await run_sync(remove_folder, path)

    def lend(self, entry: Path, sandbox: str) -> None:
        """Keeps the entry for as long as the sandbox of that name exists."""
        (entry / _USERS).mkdir(exist_ok=True)
        (entry / _USERS / sandbox).touch()

    def entries(self) -> Iterator[Path]:
        return self.top.glob("*/*")

    def is_used(self, entry: Path, sandboxes: Collection[str]) -> bool:
        if entry.parent != self.folder:
            return False
        try:
            return entry.name in self._locks or any(name in sandboxes for name in os.listdir(entry / _USERS))
        except FileNotFoundError:
            return False

    async def evict(self, entry: Path, sandboxes: Collection[str]) -> None:
        """Unless it is used."""
        if not self.is_used(entry, sandboxes):
            await self.discard(entry)
            with suppress(OSError):
                if entry.parent != self.folder:
                    entry.parent.rmdir()

    async def discard(self, entry: Path) -> None:
        """Renamed first, or a crash would leave half of it under its name."""
        gone = entry.with_name(f"gone-{secrets.token_hex(4)}")
        try:
            entry.rename(gone)
        except FileNotFoundError:
            return
        await run_sync(remove_folder, gone)


def share(source: Path, target: Path) -> None:
    """Gives a file that is never written again a second name, or else copies it."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP):
            raise
        shutil.copyfile(source, target)
