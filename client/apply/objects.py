"""A quarantine for git objects. It reads the user's, and gives them only what a finished branch reaches."""

import hashlib
import os
import struct
import subprocess
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pinfold.client.apply.git import Checkout
from pinfold.client.apply.pack import check_bounds, refusal
from pinfold.contract.errors import Conflict

TREE, GITLINK = b"40000", b"160000"

_TYPES = {b"commit": 1, b"tree": 2, b"blob": 3}
_MOST_DEPTH = 200
_MOST_COMPARED = 5_000_000  # a few small trees that name each other can stand for billions of paths
_MOST_DIFFERING = 500_000


class Entry(NamedTuple):
    mode: bytes
    id: str


Edits = dict[bytes, Entry | None]
"""What each path is to hold. None is a deletion."""


class Objects:
    """A scratch repository that holds the agent's objects and the new commits."""

    def __init__(self, checkout: Checkout, place: Path) -> None:
        self._checkout, self.place = checkout, place
        (place / "objects/info").mkdir(parents=True)
        (place / "objects/pack").mkdir()
        theirs = checkout.git("rev-parse", "--git-path", "objects").removesuffix(b"\n")
        (place / "objects/users").symlink_to(checkout.git.folder / os.fsdecode(theirs))
        (place / "objects/info/alternates").write_text("users\n")
        self.git = checkout.git.having(GIT_OBJECT_DIRECTORY=str(place / "objects"))
        self._format = "sha256" if self.git.ask("rev-parse", "--show-object-format") == "sha256" else "sha1"
        self._reader: subprocess.Popen[bytes] | None = None
        self._made: dict[str, tuple[bytes, bytes]] = {}
        self._trees: dict[str, dict[bytes, Entry]] = {}
        self._compared = self._differing = 0
        self.empty_tree = self.write(b"tree", b"")

    def admit(self, pack: bytes) -> set[str]:
        """Verifies the agent's objects, and returns their ids. `publish` verifies their links."""
        if not pack:
            return set()
        check_bounds(pack, hashlib.new(self._format, usedforsecurity=False).digest_size)
        try:
            name = self.git("index-pack", "--stdin", "--fsck-objects", stdin=pack).split()[1].decode()
        except Conflict as error:
            raise refusal(str(error)) from None
        listing = self.git("show-index", stdin=(self.place / f"objects/pack/pack-{name}.idx").read_bytes())
        return {line.split()[1] for line in listing.decode().splitlines()}

    def publish(self, tip: str, had: Iterable[str]) -> None:
        """`had` are the commits of the user's that the tip builds on."""
        self.git("index-pack", "--stdin", stdin=self._pack_of_made())
        revisions = "".join([f"{tip}\n", *(f"^{commit}\n" for commit in had)]).encode()
        pack = self.git("pack-objects", "--revs", "--stdout", "--quiet", "--window=0", "--local", stdin=revisions)
        if pack[8:12] != bytes(4):
            self._checkout.git("index-pack", "--stdin", "--strict", stdin=pack)

    def users(self, ids: Iterable[str]) -> set[str]:
        """Those that the user's repository has."""
        lines = self._checkout.git("cat-file", "--batch-check", stdin="".join(f"{each}\n" for each in ids).encode())
        return {line.split()[0] for line in lines.decode().splitlines() if not line.endswith(" missing")}

    def id_of(self, content: bytes, kind: bytes = b"blob") -> str:
        digest = hashlib.new(self._format, b"%s %d\0" % (kind, len(content)), usedforsecurity=False)
        digest.update(content)
        return digest.hexdigest()

    def write(self, kind: bytes, content: bytes) -> str:
        self._made[object_id := self.id_of(content, kind)] = kind, content
        return object_id

    def read(self, object_id: str, kind: bytes = b"blob") -> bytes:
        if (made := self._made.get(object_id)) and made[0] == kind:
            return made[1]
        self._reader = reader = self._reader or self.git.start("cat-file", "--batch")
        assert reader.stdin and reader.stdout
        reader.stdin.write(object_id.encode() + b"\n")
        reader.stdin.flush()
        header = reader.stdout.readline().split()
        if header[1:2] != [kind]:
            raise Conflict(
                f"the {kind.decode()} {object_id} is neither in this repository nor among the session's objects; "
                "fetch what the session started from, or leave its commits out with --squash"
            )
        content = reader.stdout.read(int(header[2]))
        reader.stdout.read(1)
        return content

    def read_many(self, ids: Iterable[str]) -> dict[str, bytes]:
        """The blobs among these that are on disk, in one exchange."""
        output = self.git("cat-file", "--batch", "--buffer", stdin="".join(f"{each}\n" for each in ids).encode())
        blobs, at = {}, 0
        while (end := output.find(b"\n", at)) >= 0:
            name, kind, *size = output[at:end].split()
            at = end + 1 + (int(size[0]) + 1 if size else 0)
            if kind == b"blob":
                blobs[name.decode()] = output[end + 1 : at - 1]
        return blobs

    def tree_of(self, commit: str | None) -> str:
        return self.read(commit, b"commit").split(maxsplit=2)[1].decode() if commit else self.empty_tree

    def entry(self, tree: str, path: bytes) -> Entry | None:
        found: Entry | None = Entry(TREE, tree)
        for name in filter(None, path.split(b"/")):
            found = self._entries(found.id).get(name) if found and found.mode == TREE else None
        return found

    def file(self, tree: str, path: bytes) -> Entry | None:
        return found if (found := self.entry(tree, path)) and found.mode != TREE else None

    def subtree(self, tree: str, path: bytes) -> str:
        return found.id if (found := self.entry(tree, path)) and found.mode == TREE else self.empty_tree

    def differences(self, old: str, new: str, folder: bytes = b"") -> Edits:
        before, after = self._entries(old), self._entries(new)
        self._compared += len(before) + len(after)
        if self._compared > _MOST_COMPARED or self._differing > _MOST_DIFFERING or folder.count(b"/") > _MOST_DEPTH:
            raise refusal("their trees are too large or too deep")
        edits: Edits = {}
        for name in {name for name, _ in before.items() ^ after.items()}:
            sides = before.get(name), after.get(name)
            trees = [side.id if side and side.mode == TREE else self.empty_tree for side in sides]
            files = [side if side and side.mode != TREE else None for side in sides]
            if trees[0] != trees[1]:
                edits |= self.differences(trees[0], trees[1], folder + name + b"/")
            if files[0] != files[1]:
                edits[folder + name] = files[1]
                self._differing += 1
        return edits

    def edited(self, tree: str, edits: Mapping[bytes, Entry | None]) -> str:
        entries = dict(self._entries(tree))
        deeper: dict[bytes, Edits] = {}
        for path, entry in edits.items():
            name, slash, rest = path.partition(b"/")
            if slash:
                deeper.setdefault(name, {})[rest] = entry
            elif entry:
                entries[name] = entry
            elif name in entries and entries[name].mode != TREE:
                del entries[name]
        for name, inner in deeper.items():
            if edits.get(name):  # a file has taken the folder's place
                continue
            if (subtree := self.edited(self.subtree(tree, name), inner)) != self.empty_tree:
                entries[name] = Entry(TREE, subtree)
            elif name in entries and entries[name].mode == TREE:
                del entries[name]
        ordered = sorted(entries.items(), key=lambda item: item[0] + b"/" * (item[1].mode == TREE))
        return self.write(b"tree", b"".join(b"%s %s\0%s" % (e.mode, name, bytes.fromhex(e.id)) for name, e in ordered))

    def close(self) -> None:
        if self._reader:
            with self._reader:
                self._reader.kill()

    def _entries(self, tree: str) -> dict[bytes, Entry]:
        if tree not in self._trees:
            data, entries, at = self.read(tree, b"tree"), {}, 0
            while at < len(data):
                end = data.index(0, at)
                mode, _, name = data[at:end].partition(b" ")
                at = end + 1 + len(tree) // 2
                entries[name] = Entry(mode.lstrip(b"0"), data[end + 1 : at].hex())
            self._trees[tree] = entries
        return self._trees[tree]

    def _pack_of_made(self) -> bytes:
        pack = bytearray(b"PACK" + struct.pack(">II", 2, len(self._made)))
        for kind, content in self._made.values():
            byte, size = _TYPES[kind] << 4 | len(content) & 15, len(content) >> 4
            while size:
                pack.append(byte | 0x80)
                byte, size = size & 0x7F, size >> 7
            pack.append(byte)
            pack += zlib.compress(content, 1)
        return bytes(pack + hashlib.new(self._format, pack, usedforsecurity=False).digest())


@contextmanager
def quarantine(checkout: Checkout) -> Iterator[Objects]:
    with tempfile.TemporaryDirectory(prefix="pinfold-branch-") as place:
        objects = Objects(checkout, Path(place))
        try:
            yield objects
        finally:
            objects.close()
