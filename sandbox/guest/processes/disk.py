"""Measures what a session has added to the folders that it can write to."""

from __future__ import annotations

import os
import signal
import stat
import time

from pinfold.sandbox.guest import loop
from pinfold.sandbox.guest.files.walk import bottom_up
from pinfold.sandbox.guest.processes import children, listing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_BLOCK = 4096  # the least that a file counts for: an empty one takes an inode
_SLICE_SECONDS = 0.005
_REST_SECONDS = 2
_REST_FACTOR = 50  # times as long as a walk took
_CHEAP_SECONDS = 0.02


class Meter:
    """What the writable folders held at first, and what has been added since."""

    def __init__(self, roots: list[str], mounts: list[str], limit: int) -> None:
        """The `mounts` are not counted where they lie under a root."""
        self._roots = [os.fsencode(root) for root in roots]
        self._volumes = {os.stat(root).st_dev: root for root in roots}
        self._mounts = {(status.st_dev, status.st_ino) for status in map(os.stat, mounts)}
        self._devices = {*self._volumes, *(device for device, _ in self._mounts)}  # an overlay has its own
        self._baseline = 0
        self._volume_bytes = 0  # in use by anyone, when the last walk began
        self._walked_at = self._cost = 0.0
        self.limit = limit
        self.added = 0
        self.largest_file = 0

    async def take_baseline(self) -> None:
        self._baseline = (await self._walk())[0]

    async def enforce(self) -> None:
        """Brings `added` up to date. Over the limit, it kills all but the guest's own jobs."""
        total, whole = await self._walk()
        if not whole or total - self._baseline > self.limit:
            with listing.Pause():  # files that move under a walk are missed or counted twice
                total, _ = await self._walk()
                if total - self._baseline > self.limit:
                    jobs = {pid for pid, child in children.running.items() if child.lineage == children.GUEST_LINEAGE}
                    listing.signal_all(lambda table: table.keys() - jobs, signal.SIGKILL)
        self.added = max(total - self._baseline, 0)

    def is_cheap(self) -> bool:
        return self._cost < _CHEAP_SECONDS

    def is_rested(self) -> bool:
        return time.monotonic() - self._walked_at > max(_REST_SECONDS, _REST_FACTOR * self._cost)

    def may_be_over(self) -> bool:
        """Only a hint, as others write to the same volumes, and delete."""
        now = self._in_use()
        self._volume_bytes = min(self._volume_bytes, now)
        return self.added + now - self._volume_bytes > self.limit

    def _in_use(self) -> int:
        volumes = map(os.statvfs, self._volumes.values())
        return sum((v.f_blocks - v.f_bfree) * v.f_frsize + (v.f_files - v.f_ffree) * _BLOCK for v in volumes)

    async def _walk(self) -> tuple[int, bool]:
        """The bytes found, and whether that is all."""
        self._volume_bytes = self._in_use()
        began, pause_at = time.process_time(), time.monotonic() + _SLICE_SECONDS
        total, whole = self._deleted_but_open(), True
        linked = set()
        for root in self._roots:
            parent = os.open(os.path.dirname(root), os.O_PATH)
            wanted = self._filter_for(os.stat(root))
            try:
                for _, _, status in bottom_up(parent, os.path.basename(root), stat.S_IRUSR | stat.S_IXUSR, wanted):
                    if time.monotonic() > pause_at:
                        await loop.sleep(0)
                        pause_at = time.monotonic() + _SLICE_SECONDS
                    if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
                        if (status.st_dev, status.st_ino) in linked:
                            continue
                        linked.add((status.st_dev, status.st_ino))
                    total += max(status.st_blocks * 512, _BLOCK)
                    self.largest_file = max(self.largest_file, status.st_size)
            except OSError:
                whole = False
            finally:
                os.close(parent)
        self._walked_at, self._cost = time.monotonic(), time.process_time() - began
        return total, whole

    def _filter_for(self, root: os.stat_result) -> Callable[[int, bytes, os.stat_result], bool]:
        others = self._mounts - {(root.st_dev, root.st_ino)}
        return lambda folder, name, found: (found.st_dev, found.st_ino) not in others and _is_ours(folder, name, found)

    def _deleted_but_open(self) -> int:
        sizes = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                descriptors = os.listdir(f"/proc/{pid}/fd")
            except OSError:
                continue
            for fd in descriptors:
                try:
                    status = os.stat(f"/proc/{pid}/fd/{fd}")
                except OSError:
                    continue
                if status.st_nlink == 0 and status.st_dev in self._devices:
                    sizes[status.st_dev, status.st_ino] = max(status.st_blocks * 512, _BLOCK)
        return sum(sizes.values())


def _is_ours(folder: int, name: bytes, status: os.stat_result) -> bool:
    """Not a read-only mount, nor a folder that someone else keeps closed to us."""
    handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        if os.fstatvfs(handle).f_flag & os.ST_RDONLY:
            return False
    finally:
        os.close(handle)
    return status.st_uid == os.getuid() or os.access(name, os.R_OK | os.X_OK, dir_fd=folder)
