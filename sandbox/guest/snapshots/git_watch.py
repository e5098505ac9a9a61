"""Keeps a snapshot's view in step with git, and runs git only when its state has changed."""

from __future__ import annotations

import os
import time

from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.guest.snapshots.git_state import Repository, Scratch
from pinfold.sandbox.guest.snapshots.manifest import settled_at
from pinfold.sandbox.guest.snapshots.overlay import UPPER
from pinfold.sandbox.guest.snapshots.scratch import MOST_NAMED, is_cache, looks_written
from pinfold.sandbox.guest.snapshots.walk import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MARKS = b"marks"  # the section that carries a watch from one job to the next; only the guest reads it
INHERITED = b"inherited"  # the section that lists the files of inherited changes, which count even if ignored

_UNKNOWN = b"?"
_BETWEEN = b"\0/\0"  # no path is a slash


class GitWatch:
    """What the last job knew of git's state, and what this one finds."""

    def __init__(self, request: dict[str, Any], sections: dict[bytes, bytes], scope: Scope) -> None:
        self._scope = scope
        self._hidden = set(scope.hidden)  # before what the set-up has left is added
        self._refused: set[bytes] = set()
        self._marks = sections.get(MARKS, _BETWEEN * 3)
        self._stamp, used, tracked, ignored = self._marks.split(_BETWEEN)
        self.is_used = bool(used)  # git's state has differed from the start's
        self.tracked = {*tracked.split(b"\0"), *sections.get(INHERITED, b"").split(b"\0")} - {b""}  # and are new
        self.ignored = set(ignored.split(b"\0")) - {b""}  # and were left by the set-up
        self.exported: dict[bytes, bytes] | None = None  # where each file is now, by its path in the workspace
        self.notes: list[str] = []
        self.scratch = Scratch()
        root, upper = os.fsencode(request["root"]), os.fsencode(f"{request.get('layers')}/{UPPER}/")
        prefixes = [each for each in scope.refs if not os.path.isdir(upper) or os.path.lexists(upper + each + b".git")]
        self._repositories = [Repository(root, each, scope.refs[each], self.scratch) for each in sorted(prefixes)]

    def accept(self) -> None:
        """Takes git's state for one that the daemon has."""
        self._stamp = self._stamp_now()

    def update(self) -> None:
        if self._stamp_now() == self._stamp != _UNKNOWN:
            return
        stamp = self._stamp_now(fresh=_UNKNOWN)
        exported: dict[bytes, bytes] = {}
        tracked: set[bytes] = set()
        try:
            for repository in self._repositories:
                if any(repository.state_files()):
                    tracked.update(path for path in repository.tracked() if not self._scope.has_file(path))
                    exported.update({repository.prefix + b".git/" + a: b for a, b in repository.export().items()})
        except OSError as error:
            self.give_up(str(error.strerror))
            return
        self._stamp, self.is_used, self.exported = stamp, True, exported
        self._refused = set(filter(self._is_refused, tracked))
        self.tracked = {path for path in tracked - self._refused if not archive.path_fault(path)}

    def tracked_in_vain(self, named: list[bytes]) -> list[bytes]:
        """Source files that git tracks, and that stay out of the patch even so. `named` is the last snapshot's."""
        refused = self._refused if self.exported is not None else filter(self._is_refused, named)
        return sorted(filter(looks_written, refused))[:MOST_NAMED]

    def give_up(self, reason: str) -> None:
        self.notes.append(f"git's state was left out, and with it any new commits: {reason}")
        self._stamp, self.exported = _UNKNOWN, None

    def as_at_start(self, paths: list[bytes]) -> set[bytes]:
        """Those that git may merely have checked out or taken away."""
        same: set[bytes] = set()
        for repository in reversed(self._repositories if self.is_used else []):  # the innermost first
            if own := [path for path in paths if path.startswith(repository.prefix)]:
                paths = [path for path in paths if not path.startswith(repository.prefix)]
                try:
                    same |= repository.as_at_start(own)
                except OSError:  # they then count as changes
                    continue
        return same

    def changed_marks(self) -> bytes | None:
        parts = (
            self._stamp,
            b"used" * self.is_used,
            b"\0".join(sorted(self.tracked)),
            b"\0".join(sorted(self.ignored)),
        )
        return None if (marks := _BETWEEN.join(parts)) == self._marks else marks

    def _is_refused(self, path: bytes) -> bool:
        """As a cache, or as ignored at the start."""
        return is_cache(path) or not self._hidden.isdisjoint([path, *archive.parents(path)])

    def _stamp_now(self, fresh: bytes | None = None) -> bytes:
        """`fresh` is given in its place if a file could still change unseen."""
        try:
            files = [found for repository in self._repositories for found in repository.state_files()]
        except (OSError, RecursionError):
            return _UNKNOWN
        if fresh and any(settled_at(status.st_ctime_ns) > time.time_ns() for _, status in files):
            return fresh
        # Git replaces a file to change it, or appends to it.
        return b"".join(b"%s %d %d %d " % (path, s.st_ino, s.st_size, s.st_ctime_ns) for path, s in files)
