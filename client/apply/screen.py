"""Decides what a commit on the branch may hold, of what the agent put in it. Calls block."""

import os
from collections.abc import Collection

from pinfold.client.apply.objects import GITLINK, Edits, Entry, Objects
from pinfold.client.apply.parse import LINK, PLAIN, PROGRAM
from pinfold.client.apply.plan import File, PatchConflict, Plan, path_fault
from pinfold.client.apply.start import StartTree
from pinfold.common.project_file import is_project_file
from pinfold.contract.errors import Conflict

# The guest leaves the same names out of the patch.
CACHES = frozenset(
    b"__pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .tox .nox .coverage .ipynb_checkpoints "
    b".eslintcache .stylelintcache .parcel-cache .turbo .nyc_output .gradle .phpunit.result.cache".split()
)


class Screen:
    """`plan` and `tip` are the patch's files, before and after the filters. Left-out work has neither."""

    def __init__(
        self, objects: Objects, start: StartTree, known: Collection[bytes], plan: Plan, tip: Edits | None, asked: bool
    ) -> None:
        """`known` are the paths whose starting files can be looked up. `asked` is --commit-untracked."""
        self._objects, self._start, self._known, self._tip, self._asked = objects, start, known, tip, asked
        self._final = {path: objects.id_of(file.content) for path, file in plan.items() if file}
        self._untracked: set[str] = set()
        self._filtered: dict[str, bytes] = {}
        self.kept_off: set[bytes] = set()
        """The user's own files that the agent had committed."""
        empty = objects.id_of(b"")
        for path in known:
            if (original := start.work.original(path)) and original.object_id != empty:
                if start.is_untracked(path):
                    self._untracked.add(original.object_id)
                if start.filters.name(start.lead + path):
                    self._filtered[original.object_id] = path

    def allowed(self, edits: Edits) -> Edits:
        start, decided = self._start, {}
        pending: dict[bytes, Entry] = {}
        for path, entry in edits.items():
            if self._stays(path, entry):
                decided[path] = start.entry(path)
            elif entry is None:
                decided[path] = None
            elif self._tip and entry.id == self._final.get(path) and (last := self._tip[path]):
                decided[path] = last if LINK in (last.mode, entry.mode) else Entry(self._mode(path, entry), last.id)
            else:
                pending[path] = entry
        if not pending:
            return decided
        start.load(pending)
        stored, files = self._objects.users(entry.id for entry in pending.values()), {}
        for path, entry in pending.items():
            original, mode = start.work.original(path), self._mode(path, entry)
            if entry.id in self._filtered and not start.filters.name(start.lead + path):
                raise in_the_clear({path: self._filtered[entry.id]})
            if original and original.object_id == entry.id and (before := start.entry(path)):
                decided[path] = before if LINK in (before.mode, mode) else Entry(mode, before.id)
            elif start.is_edited(path):
                if file := self._less_users_edits(path, entry, entry.id in stored):
                    files[path] = File(mode, file.content)
                else:
                    decided[path] = (self._tip or {}).get(path, start.entry(path))
            elif entry.id in stored and entry.id not in self._filtered:
                decided[path] = Entry(mode, entry.id)
            else:
                files[path] = File(mode, self._objects.read(entry.id))
        return decided | start.store(files)

    def _stays(self, path: bytes, entry: Entry | None) -> bool:
        """Whether the path is to hold what it held at the start, whatever the commit says."""
        start, before = self._start, self._start.entry(path)
        is_patched = path in (self._tip or ())
        if entry == before or path not in self._known:
            return True
        if (entry or before or Entry(PLAIN, "")).mode not in (PLAIN, PROGRAM, LINK) or (
            before and before.mode == GITLINK
        ):
            return True
        if not is_patched and not CACHES.isdisjoint(path.split(b"/")):
            return True
        original = start.work.original(path)
        if entry is None:
            return original is None  # the user had deleted it
        is_asked = self._asked and (is_patched or self._tip is None)
        is_untouched = bool(original and original.object_id == entry.id and not before and not is_patched)
        if is_untouched or (not is_asked and (start.is_untracked(path) or self._is_moved_untracked(path, entry))):
            self.kept_off.add(path)
            return True
        return False

    def _is_moved_untracked(self, path: bytes, entry: Entry) -> bool:
        return entry.id in self._untracked and not self._start.entry(path) and self._final.get(path) != entry.id

    def _mode(self, path: bytes, entry: Entry) -> bytes:
        """Less a change of mode that the user had not committed."""
        original, before = self._start.work.original(path), self._start.entry(path)
        is_users = original and original.mode.encode() == entry.mode
        return before.mode if before and is_users and LINK not in (before.mode, entry.mode) else entry.mode

    def _less_users_edits(self, path: bytes, entry: Entry, is_stored: bool) -> File | None:
        """None where the two cannot be told apart, and the patch's version is to stand in."""
        start, objects = self._start, self._objects
        committed, original = start.read(path), start.work.read_original(path)
        assert committed
        theirs = objects.read(entry.id)
        if is_stored and start.filters.rewrites(start.lead + path):
            theirs = start.filters.checked_out(start.lead + path, entry.id)
        elif b"\r\n" in original and b"\r" not in theirs:  # the sandbox's git has converted the line ends
            theirs = theirs.replace(b"\n", b"\r\n")
        sides = {"committed": committed.content, "original": original, "agents": theirs}
        for name, content in sides.items():
            (objects.place / name).write_bytes(content)
        try:
            return File(entry.mode, objects.git("merge-file", "-p", *(str(objects.place / name) for name in sides)))
        except Conflict:
            if self._tip is not None:
                return None
            cure = "Fork the session, and check that work out there to get it as a patch."
            raise PatchConflict({path: "the agent changed lines that you had not committed"}, cure) from None


def forbidden(paths: Collection[bytes]) -> dict[bytes, str]:
    faults = {path: "no patch may change this file" for path in paths if is_project_file(os.fsdecode(path))}
    return faults | {path: fault for path in paths if (fault := path_fault(path))}


def in_the_clear(moves: dict[bytes, bytes]) -> PatchConflict:
    reasons = {
        new: f"it comes from {os.fsdecode(old)!r}, and would miss that file's filter" for new, old in moves.items()
    }
    return PatchConflict(reasons, "Apply without --branch, check .gitattributes, and commit it yourself.")
