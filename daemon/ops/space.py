"""Chooses what retention gives up: caches first, then starting files, and whole sessions with their patches last."""

import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pinfold.contract.errors import PinfoldError
from pinfold.daemon.ops.disk_use import measure_folder
from pinfold.sandbox.layers.trees import size_of_layers
from pinfold.sandbox.setup import saved
from pinfold.sandbox.workspace.snapshot_store import SnapshotStore

_CACHE_SECONDS = 7 * 86400  # since an entry was last used

Holding = dict[object, int]
"""Bytes, by a file's inode or a folder's path. Sessions and the cache share files, whose space goes with the last."""


@dataclass(frozen=True)
class Ended:
    """An ended session, as retention weighs it."""

    session_id: str
    folder: Path
    age: float
    log_bytes: int


@dataclass
class Choice:
    """Each oldest first."""

    evicted: list[Path] = field(default_factory=list)
    thinned: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    freed_bytes: int = 0


class _Ledger:
    """Counts the bytes that some holdings take together, while they are released one by one."""

    def __init__(self, holdings: list[Holding]) -> None:
        self._holders = Counter(key for holding in holdings for key in holding)
        self.total = sum({key: size for holding in holdings for key, size in holding.items()}.values())

    def release(self, holding: Holding) -> None:
        self._holders.subtract(holding.keys())
        self.total -= sum(size for key, size in holding.items() if not self._holders[key])
        holding.clear()


def choose(
    sessions: list[Ended], unused: list[Path], max_age: float | None, max_bytes: int | None, grace: float
) -> Choice:
    """Of ended sessions, oldest first, and unused entries of the cache. Size takes none within its `grace`. Blocks."""
    idle = {entry: _seconds_idle(entry) for entry in unused}
    stale = {entry for entry in unused if idle[entry] > _lifetime(entry, max_age)}
    too_old = {each for each in sessions if max_age is not None and each.age > max_age}
    if max_bytes is None and not stale and not too_old:
        return Choice()
    cached = {entry: _holding_of_entry(entry) for entry in sorted(unused, key=idle.__getitem__, reverse=True)}
    starts, rests = {}, {}
    for each in sessions:
        starts[each], rests[each] = _split(each)
    ledger = _Ledger([*cached.values(), *starts.values(), *rests.values()])
    patches = _Ledger(list(rests.values()))
    choice, at_first, limit = Choice(), ledger.total, float("inf") if max_bytes is None else max_bytes
    for each in sessions:
        if each in too_old or (patches.total > limit and each.age >= grace):
            choice.deleted.append(each.session_id)
            patches.release(dict(rests[each]))
            ledger.release(rests[each])
            ledger.release(starts[each])
    for entry in sorted(cached, key=lambda entry: entry not in stale):
        if entry in stale or ledger.total > limit:
            choice.evicted.append(entry)
            ledger.release(cached[entry])
    for each in sessions:
        if ledger.total > limit and starts[each] and each.age >= grace:
            choice.thinned.append(each.session_id)
            ledger.release(starts[each])
    choice.freed_bytes = at_first - ledger.total
    return choice


def _lifetime(entry: Path, max_age: float | None) -> float:
    """What a crash has left half made or half removed has none."""
    if entry.name.startswith(("draft-", "gone-")):
        return -1
    own = saved.MAX_AGE_SECONDS if entry.name.startswith(saved.PREFIX) else _CACHE_SECONDS
    return own if max_age is None else min(own, max_age)


def _seconds_idle(entry: Path) -> float:
    try:
        return time.time() - entry.stat().st_mtime
    except FileNotFoundError:
        return 0


def _split(session: Ended) -> tuple[Holding, Holding]:
    """What it can do without and still give its patches; and the rest."""
    names: list[str] = []
    with suppress(PinfoldError, OSError):  # a damaged one can only be deleted
        state = SnapshotStore(session.folder / "files").load()
        names = state.starting_files() if state.has_base else []
    start = _holding_of(session.folder / "files", only=names)
    if names:
        start[session.folder / "box"] = measure_folder(session.folder / "box")[0]
    rest = _holding_of(session.folder, but=["files", *(["box"] if names else [])])
    return start, rest | _holding_of(session.folder / "files", but=names) | {session.session_id: session.log_bytes}


def _holding_of_entry(entry: Path) -> Holding:
    return _holding_of(entry) if (size := size_of_layers(entry)) is None else {entry: size}


def _holding_of(folder: Path, only: list[str] | None = None, but: list[str] | None = None) -> Holding:
    holding: Holding = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if (only is None or entry.name in only) and entry.name not in (but or ()):
                if entry.is_dir(follow_symlinks=False):
                    holding[entry.path] = measure_folder(Path(entry.path))[0]
                else:
                    holding[entry.inode()] = entry.stat(follow_symlinks=False).st_blocks * 512
    return holding
