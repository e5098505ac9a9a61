"""Packs the objects that a copy's refs and index reach, and no others. Calls block.

A base holds a chain of packs: old history, recent history, HEAD, the other refs, and what only the index reaches. Each
has what its tips reach beyond the packs before it. A later capture keeps the packs whose tips are still reachable, and
packs only the rest. So a new commit costs its own objects, and an amended one takes its pack away.
"""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from pinfold.sandbox.guest.snapshots import archive
from pinfold.sandbox.workspace.base import BaseWriter, stamp_of_text
from pinfold.sandbox.workspace.checkout.borrower import Borrower
from pinfold.sandbox.workspace.git import GitFailed

_RECENT_COMMITS = 50  # people seldom rewrite more than these


@dataclass
class Link:
    """One pack of a chain."""

    commits: list[str]
    others: list[str]  # tips that are annotated tags, trees or blobs
    pack: str = ""  # its name; empty if it would hold nothing


@dataclass(frozen=True)
class Reach:
    """What a copy's git can name."""

    head: str | None
    commits: frozenset[str]  # HEAD's included
    others: frozenset[str]
    index_stamp: bytes


class Objects:
    """`known` is what `write` returned for the base; None if this capture writes the base."""

    def __init__(self, borrower: Borrower, reach: Reach, known: dict[str, Any] | None) -> None:
        self._borrower, self._reach = borrower, reach
        self._extent = self._describe_extent()
        self._state = _digest([*sorted(reach.commits | reach.others), reach.index_stamp.hex()])
        self._chain: list[Link] = []
        self._rest = ""
        if known is None:
            for link in self._plan():
                link.pack = self._pack([*link.commits, *link.others])
                self._chain.append(link)
        elif known.get("extent") == self._extent:
            self._chain = [Link(**link) for link in known["chain"]]
            if known["state"] == self._state:
                self._rest = known["rest"]
                return
            del self._chain[self._count_reachable() :]
        self._rest = self._pack(sorted(reach.commits | reach.others), "--indexed-objects")

    def write(self, writer: BaseWriter, git_dir: bytes) -> dict[str, Any]:
        for name in dict.fromkeys(filter(None, [*(link.pack for link in self._chain), self._rest])):
            stem = b"%sobjects/pack/pack-%s" % (git_dir, name.encode())
            for end in (".pack", ".idx"):
                if not writer.reuse(stem + end.encode(), stamp := stamp_of_text(name.encode())):
                    with open(self._borrower.folder / f"objects/pack/pack-{name}{end}", "rb") as file:
                        writer.add_file(archive.FILE, stem + end.encode(), file, stamp)
            # The agent's `git gc` then writes no second copy, and the stand-in filter can tell the user's blobs.
            writer.data(stem + b".keep", b"")
            if self._borrower.repository.is_partial:
                writer.data(stem + b".promisor", b"")
        chain = [asdict(link) for link in self._chain]
        return {"extent": self._extent, "state": self._state, "chain": chain, "rest": self._rest}

    def _describe_extent(self) -> str:
        """The same tips reach other objects once a shallow clone's depth has changed, or a partial one has fetched."""
        repository = self._borrower.repository
        fetched = (repository.common_dir / "objects/pack").glob("*.promisor") if repository.is_partial else ()
        return _digest([repository.object_format, repository.shallow.hex(), *sorted(path.name for path in fetched)])

    def _plan(self) -> list[Link]:
        reach, line = self._reach, []
        if reach.head:
            count = f"--max-count={_RECENT_COMMITS + 1}"
            line = self._borrower.git.output("rev-list", "--first-parent", count, reach.head).decode().split()
        steps = dict.fromkeys([*line[-1:], *line[1:2], *line[:1]])
        rest = Link(sorted(reach.commits - steps.keys()), sorted(reach.others))
        return [*(Link([commit], []) for commit in steps), *([rest] if rest.commits or rest.others else [])]

    def _count_reachable(self) -> int:
        """How many links, from the first, hold nothing that the copy must not see."""
        now = [f"^{tip}" for tip in self._reach.commits | self._reach.others]
        for count, link in enumerate(self._chain):
            if not self._reach.others.issuperset(link.others):
                return count
            if moved := set(link.commits) - self._reach.commits:
                try:
                    if self._borrower.git.output("rev-list", "--max-count=1", "--stdin", stdin=_lines([*moved, *now])):
                        return count
                except GitFailed:  # the user's git has pruned a tip
                    return count
        return len(self._chain)

    def _pack(self, tips: list[str], *options: str) -> str:
        had = [f"^{tip}" for link in self._chain for tip in (*link.commits, *link.others)]
        # Git leaves out a commit's files only where it meets that commit as the parent of a wanted one.
        had += [f"^{link.commits[0]}^{{tree}}" for link in self._chain if len(link.commits) == 1][-2:]
        if self._borrower.repository.is_partial:  # it may lack those trees
            options += ("--ignore-missing",)
        git, folder = self._borrower.git, self._borrower.folder
        with open(folder / "tips", "w+b") as wanted, open(folder / "listed", "w+b") as listed:
            wanted.write(_lines([*tips, *had]))
            wanted.seek(0)
            git.run("rev-list", "--objects", "--missing=allow-any", *options, "--stdin", stdin=wanted, stdout=listed)
            if not os.fstat(listed.fileno()).st_size:
                return ""
            listed.seek(0)
            # Git reuses the deltas that it has, and looks for no others.
            quick = ("--quiet", "--window=0", "--compression=1", "--delta-base-offset")
            with open(folder / "name", "wb") as name:
                git.run("pack-objects", *quick, "objects/pack/pack", stdin=listed, stdout=name)
        return (folder / "name").read_text().strip()


def _lines(words: Iterable[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()


def _digest(words: Iterable[str]) -> str:
    return hashlib.sha256(_lines(words)).hexdigest()
