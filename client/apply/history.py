"""The agent's commits: read from the quarantine, and written again with what each may hold. Calls block."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from graphlib import TopologicalSorter

from pinfold.client.apply.objects import Edits, Objects
from pinfold.client.apply.pack import refusal
from pinfold.client.groups import Commits

_MOST_COMMITS = 10_000
_ID = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
_KEPT_HEADERS = (b"author ", b"committer ", b"encoding ")  # a signature would no longer hold


@dataclass
class _Commit:
    raw: bytes
    tree: str
    parents: list[str]
    edits: Edits
    """Against the first parent."""


class History:
    """From `head` back to commits that the user has. In a subfolder's session, all its trees are of that subfolder."""

    def __init__(self, objects: Objects, commits: Commits, head: str, start: str | None, lead: bytes) -> None:
        if not _ID.fullmatch(head):
            raise refusal("their head is no commit's id")
        self._objects, self._lead, self._head = objects, lead, head
        self._new_ids = {commits.base: start} if commits.base and start else {}
        self.commits: dict[str, _Commit] = {}
        self.had: set[str] = set()
        """The user's commits that these build on."""
        self._read(objects.admit(commits.pack))
        for commit in self.commits.values():
            commit.edits = objects.differences(self._their_tree(next(iter(commit.parents), None)), commit.tree)

    @property
    def paths(self) -> set[bytes]:
        return {path for commit in self.commits.values() for path in commit.edits}

    @property
    def head_tree(self) -> str:
        return self._their_tree(self._head)

    def flatten_stash(self) -> None:
        """Makes one plain commit of a stash, whose other parents hold the index and the untracked files."""
        if stash := self.commits.get(self._head):
            for number, parent in enumerate(stash.parents[1:]):
                if (side := self.commits.pop(parent, None)) and number == 1:
                    stash.edits |= side.edits
            del stash.parents[1:]

    def rewrite(self, start_tree: str, allowed: Callable[[Edits], Edits]) -> str:
        """Returns the new head. A commit in which nothing has to change keeps its id."""
        objects, order = self._objects, {name: commit.parents for name, commit in self.commits.items()}
        for name in TopologicalSorter(order).static_order():
            if (commit := self.commits.get(name)) is None:
                continue
            parents = [self._new_ids.get(parent, parent) for parent in commit.parents]
            own, merged = dict(commit.edits), {}
            for theirs, ours in zip(commit.parents[1:], parents[1:], strict=True):
                their_tree, our_tree = self._their_tree(theirs), objects.tree_of(ours)
                for path in [path for path, entry in own.items() if objects.file(their_tree, path) == entry]:
                    merged[path] = objects.file(our_tree, self._lead + path)
                    del own[path]
            # A root commit of a subfolder's session must not delete the rest of the repository.
            below = objects.tree_of(parents[0]) if parents else self._outside(start_tree)
            tree = objects.edited(below, {self._lead + path: entry for path, entry in (merged | allowed(own)).items()})
            self._new_ids[name] = objects.write(b"commit", _with(commit.raw, tree, parents))
        return self._new_ids.get(self._head, self._head)

    def _outside(self, tree: str) -> str:
        objects = self._objects
        return objects.edited(
            tree, objects.differences(objects.subtree(tree, self._lead), objects.empty_tree, self._lead)
        )

    def _read(self, packed: set[str]) -> None:
        waiting = [self._head]
        while waiting:
            if (name := waiting.pop()) in self.commits:
                continue
            if name in self._new_ids or name not in packed:
                self._objects.read(had := self._new_ids.get(name, name), b"commit")
                self.had.add(had)
                continue
            if len(self.commits) == _MOST_COMMITS:
                raise refusal(f"there are over {_MOST_COMMITS:,}")
            tree, parents = _links(raw := self._objects.read(name, b"commit"))
            self.commits[name] = _Commit(raw, tree, parents, {})
            waiting += parents

    def _their_tree(self, name: str | None) -> str:
        if name in self.commits:
            return self.commits[name].tree
        return self._objects.subtree(self._objects.tree_of(name and self._new_ids.get(name, name)), self._lead)


def commit_text(tree: str, parents: list[str], headers: list[bytes], message: bytes) -> bytes:
    links = [f"tree {tree}".encode(), *(f"parent {parent}".encode() for parent in parents)]
    return b"\n".join([*links, *headers, b"", message])


def _links(raw: bytes) -> tuple[str, list[str]]:
    """Of a commit that git has verified."""
    tree, *parents = raw[: raw.index(b"\nauthor ")].decode().split()[1::2]
    return tree, parents


def _with(raw: bytes, tree: str, parents: list[str]) -> bytes:
    if _links(raw) == (tree, parents):
        return raw
    headers, _, message = raw.partition(b"\n\n")
    return commit_text(
        tree, parents, [line for line in headers.split(b"\n") if line.startswith(_KEPT_HEADERS)], message
    )
