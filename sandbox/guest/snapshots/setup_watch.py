"""Notes what the sandbox's folders hold before a set-up command runs, and what of the workspace the command opens."""

from __future__ import annotations

import os
import stat
import struct
import time

from pinfold.sandbox.guest import libc, loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterator

    from pinfold.sandbox.guest.link.channels import Channel, Json

    Stamp = tuple[int, ...]

_IN_OPEN, _IN_OVERFLOW, _IN_IS_FOLDER, _IN_DONT_FOLLOW = 0x20, 0x4000, 0x40000000, 0x02000000
_EVENT = struct.Struct("iIII")  # watch, mask, cookie, the length of the name that follows
_SLICE_SECONDS = 0.005

before: dict[str, dict[bytes, Stamp]] = {}  # by root, then by path; a job, being a fork, sees it
reads: Reads | None = None


def scan(root: str, mounts: Container[str], prefix: bytes = b"") -> Iterator[tuple[bytes, os.stat_result]]:
    """Parents first. What is mounted below the root is left out."""
    with os.scandir(os.fsencode(root) + b"/" + prefix) as found:
        entries = list(found)
    for entry in entries:
        if os.fsdecode(entry.path) not in mounts:
            status = entry.stat(follow_symlinks=False)
            yield prefix + entry.name, status
            if stat.S_ISDIR(status.st_mode):
                yield from scan(root, mounts, prefix + entry.name + b"/")


def stamp_of(status: os.stat_result) -> Stamp:
    if stat.S_ISDIR(status.st_mode):
        return (status.st_mode,)
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Reads:
    """What has been opened under a root, of the paths that it had at first. Opening a folder counts as listing it."""

    def __init__(self, root: str, paths: dict[bytes, Stamp]) -> None:
        self.files: set[bytes] = set()
        self.folders: set[bytes] = set()
        self._paths = paths
        self._inotify = -1
        self._watched: dict[int, bytes] = {}
        self.is_complete = True
        try:
            self._inotify = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            for path in (b"", *(path for path, stamp in paths.items() if stat.S_ISDIR(stamp[0]))):
                place = os.fsencode(root) + b"/" + path
                self._watched[libc.call("inotify_add_watch", self._inotify, place, _IN_OPEN | _IN_DONT_FOLLOW)] = path
        except OSError:  # the kernel limits watches by user
            self.is_complete = False
        self._task = loop.Task(self._follow())

    def close(self) -> None:
        self._task.cancel()
        if self._inotify >= 0:
            while events := loop.read_now(self._inotify):
                self._take(events)
            os.close(self._inotify)
            self._inotify = -1

    async def _follow(self) -> None:
        while self._inotify >= 0:
            self._take(await loop.read(self._inotify))

    def _take(self, events: bytes) -> None:
        at = 0
        while at < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, at)
            at += _EVENT.size + length
            name = events[at - length : at].rstrip(b"\0")
            if mask & _IN_OVERFLOW:
                self.is_complete = False
            elif mask & _IN_OPEN and not name:
                self.folders.add(self._watched[watch])
            elif mask & _IN_OPEN and not mask & _IN_IS_FOLDER:
                self.files.update({os.path.join(self._watched[watch], name)} & self._paths.keys())


async def begin(_: Channel, request: Json) -> Json:
    """The first of the `roots` is the workspace. Answers which of the `others` can be written to, and are noted too."""
    global reads
    mounts, newest = set(request["mounts"]), 0
    pause_at = time.monotonic() + _SLICE_SECONDS
    others = [path for path in request["others"] if not os.path.islink(path) and os.access(path, os.W_OK)]
    for root in (*request["roots"], *others):
        stamps = before[root] = {}
        for path, status in scan(root, mounts):
            stamps[path], newest = stamp_of(status), max(newest, status.st_ctime_ns)
            if time.monotonic() > pause_at:
                await loop.sleep(0)
                pause_at = time.monotonic() + _SLICE_SECONDS
    from pinfold.sandbox.guest.snapshots.manifest import seconds_to_settle

    await loop.sleep(seconds_to_settle(newest))
    if reads:
        reads.close()
    reads = Reads(request["roots"][0], before[request["roots"][0]])
    return {"others": others}


async def stop(_: Channel, request: Json) -> Json:
    """With `forget`, also frees what was noted."""
    global reads
    if reads:
        reads.close()
    if request["forget"]:
        before.clear()
        reads = None
    return {}
