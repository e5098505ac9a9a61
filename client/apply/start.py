"""The start commit as the target of a patch: its files as the session saw them, less the user's uncommitted work.

Paths are relative to the session's folder. Calls block.
"""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress

from pinfold.client.apply.filters import ATTRIBUTES, Filters
from pinfold.client.apply.folder import Folder
from pinfold.client.apply.git import Checkout
from pinfold.client.apply.objects import GITLINK, TREE, Edits, Entry, Objects
from pinfold.client.apply.parse import LINK
from pinfold.client.apply.plan import File, Plan, parents
from pinfold.client.apply.work import Work
from pinfold.contract.errors import Conflict

_OPERATIONS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


def is_in_operation(checkout: Checkout) -> bool:
    return any((checkout.git_dir / name).exists() for name in _OPERATIONS)


class StartTree:
    """The start commit's files at the paths that a branch may change."""

    def __init__(
        self, checkout: Checkout, objects: Objects, work: Work, commit: str | None, paths: Collection[bytes]
    ) -> None:
        """`paths` are all that the branch may change."""
        self._checkout, self._objects, self.work, self._commit = checkout, objects, work, commit
        self.lead = checkout.lead
        self._disk = Folder(checkout.git.folder / os.fsdecode(self.lead))
        self.tree = objects.subtree(objects.tree_of(commit), self.lead)
        self._rules = self._users_attributes(paths)
        self.filters = Filters(checkout, objects, commit, self._rules)
        self.filters.look_up([self.lead + path for path in paths])
        self._files: dict[bytes, File | None] = {}
        self._edited: set[bytes] = set()
        self._is_repository: dict[bytes, bool] = {}

    def entry(self, path: bytes) -> Entry | None:
        return self._objects.file(self.tree, path)

    def is_untracked(self, path: bytes) -> bool:
        original = self.work.original(path)
        # A session that records no start does not know what was tracked.
        return bool(original and not (original.tracked and self.work.diff.start) and not self.entry(path))

    def is_edited(self, path: bytes) -> bool:
        """Whether the user had changed its content, and not committed that."""
        self.load([path])
        return path in self._edited

    def take_in_operation(self, head: Edits) -> None:
        """A stopped merge or pick has changed files that belong in the commit which finishes it.

        While the user's index still holds it, that says which. Otherwise `head`, the agent's changes, do.
        """
        staged: Edits = {}
        if is_in_operation(self._checkout) and self._checkout.commit_of("HEAD") == self._commit:
            listing = self._checkout.git("diff-index", "--cached", "--no-renames", "-z", "HEAD", "--").split(b"\0")
            from_disk = []
            for about, path in zip(listing[0::2], listing[1::2], strict=False):
                _, mode, _, blob, status = about.split()
                if status == b"U":
                    from_disk.append(path)
                else:
                    staged[path] = None if status == b"D" else Entry(mode, blob.decode())
        else:
            staged = {path: entry for path, entry in head.items() if not entry or entry.mode == GITLINK}
            from_disk = [path for path, entry in head.items() if not entry or entry.mode != GITLINK]
        self.work.look_up(from_disk)
        originals = {path: self._original(path) for path in from_disk if not self.is_untracked(path)}
        self.tree = self._objects.edited(self.tree, staged | self.store(originals))

    def load(self, paths: Collection[bytes]) -> None:
        """Reads many files at the cost of one."""
        entries = {path: self.entry(path) for path in paths if path not in self._files}
        if not entries:
            return
        blobs = self._objects.read_many(entry.id for entry in entries.values() if entry and entry.mode != GITLINK)
        doubtful = {}
        for path, entry in entries.items():
            original = self.work.original(path)
            if entry is None or entry.mode == GITLINK:
                self._files[path] = None if entry else self._original(path)
                continue
            content = blobs[entry.id] if entry.id in blobs else self._objects.read(entry.id)
            self._files[path] = File(entry.mode, content)
            if original and original.object_id != entry.id:
                if self._objects.id_of(crlf := content.replace(b"\n", b"\r\n")) == original.object_id:
                    doubtful[path] = File(entry.mode, crlf)
                else:
                    doubtful[path] = self._original(path) or File(entry.mode, content)
        for path, stored in self.store(doubtful).items():
            entry, seen = entries[path], doubtful[path]
            assert entry and stored
            if stored.id == entry.id:
                self._files[path] = File(entry.mode, seen.content)
                continue
            self._edited.add(path)
            if entry.mode != LINK and (b"\r\n" in seen.content or self.filters.rewrites(self.lead + path)):
                self._files[path] = File(entry.mode, self.filters.checked_out(self.lead + path, entry.id))

    def store(self, files: Mapping[bytes, File | None]) -> Edits:
        plain = {self.lead + path: file.content for path, file in files.items() if file and file.mode != LINK}
        ids = self.filters.store(plain)
        return {
            path: file and Entry(file.mode, ids.get(self.lead + path) or self._objects.write(b"blob", file.content))
            for path, file in files.items()
        }

    def unfiltered(self, plan: Plan) -> dict[bytes, str]:
        """New content that only the agent's attributes send through a filter which the user requires."""
        theirs = {self.lead + path: file for path, file in plan.items() if os.path.basename(path) == ATTRIBUTES}
        if not theirs:
            return {}
        rules = self._rules | {path: file.content if file else b"" for path, file in theirs.items()}
        wanted = Filters(self._checkout, self._objects, self._commit, rules)
        paths = [path for path, file in plan.items() if file and not self.filters.name(self.lead + path)]
        wanted.look_up([self.lead + path for path in paths])
        names = {path: name for path in paths if (name := wanted.name(self.lead + path))}
        required = set(filter(wanted.is_required, set(names.values())))
        return {path: name for path, name in names.items() if name in required}

    def read(self, path: bytes) -> File | None:
        self.load([path])
        return self._files[path]

    def obstacle(self, path: bytes, removed: Collection[bytes], is_written: bool) -> str | None:
        for parent in parents(path):
            if parent not in self._is_repository:
                self._is_repository[parent] = os.path.lexists(self._disk.root + parent + b"/.git")
            entry = self.entry(parent)
            if self._is_repository[parent] or (entry and entry.mode == GITLINK):
                return f"it belongs to the submodule {os.fsdecode(parent)!r}, whose files this commit cannot hold"
            if entry and parent not in removed:
                return f"{os.fsdecode(parent)!r} is a symlink or a file in the start commit"
        there = self._objects.entry(self.tree, path)
        if there and there.mode == GITLINK:
            return "it is a submodule"
        if is_written and there and there.mode == TREE:
            inside = self._objects.differences(self._objects.empty_tree, there.id, path + b"/")
            if any(other not in removed for other in inside):
                return "a folder is there in the start commit, with files that the patch does not delete"
        return None

    def _original(self, path: bytes) -> File | None:
        if (original := self.work.original(path)) is None:
            return None
        near = self._disk.read_now(path)
        is_same = near and self._objects.id_of(near.content) == original.object_id
        return File(original.mode.encode(), near.content if near and is_same else self.work.read_original(path))

    def _users_attributes(self, paths: Collection[bytes]) -> dict[bytes, bytes]:
        """As they were at the start. The folder may have the agent's by now, but nothing above it has."""
        folders = {b"", *(parent + b"/" for path in paths for parent in parents(self.lead + path))}
        files = sorted(folder + ATTRIBUTES for folder in folders)
        top, rules = self._objects.tree_of(self._commit), {}
        for path in files:
            if (entry := self._objects.file(top, path)) and entry.mode not in (LINK, GITLINK):
                rules[path] = self._objects.read(entry.id)
        inside = [path.removeprefix(self.lead) for path in files if path.startswith(self.lead)]
        found = {}
        if self.lead and self._checkout.commit_of("HEAD") == self._commit:
            above = Folder(self._checkout.git.folder)
            found = {path: above.read_now(path) for path in files if not path.startswith(self.lead)}
        with suppress(Conflict):  # retention has given up the starting files, so the commit's attributes stand
            self.work.look_up(inside)
            found |= {self.lead + path: self._original(path) for path in inside}
        return rules | {path: file.content for path, file in found.items() if file and file.mode != LINK}
