"""The user's filters and line-end rules. Calls block.

Git runs in a scratch working tree that holds only the attributes which it is given, so that none of the agent's count.
"""

import os
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from pinfold.client.apply.git import Checkout, Git
from pinfold.client.apply.objects import Objects

ATTRIBUTES = b".gitattributes"

_SETTINGS = ("core.sparseCheckout=false", "core.splitIndex=false", "core.safecrlf=false", "core.ignoreStat=false")
_NO_VALUE = (b"unspecified", b"unset")
# A filter's command may name a script or a key by its path in the real working tree.
_AT_THE_TOP = 'cd "$PINFOLD_TOP" || exit; GIT_WORK_TREE=$PINFOLD_TOP; unset GIT_INDEX_FILE GIT_OBJECT_DIRECTORY; '


class Filters:
    """Paths are from the repository's top."""

    def __init__(self, checkout: Checkout, objects: Objects, base: str | None, rules: Mapping[bytes, bytes]) -> None:
        self._objects, self._base = objects, base
        self._place = Path(tempfile.mkdtemp(dir=objects.place))
        self._tree = self._place / "tree"
        self._tree.mkdir()
        for path, content in rules.items():
            self._put(path, content)
        listing = checkout.git.ask("config", "-z", "--get-regexp", r"^filter\..*\.(clean|smudge|process)$") or ""
        commands = dict(line.partition("\n")[::2] for line in listing.split("\0")[:-1])
        self._git = Git(self._tree, objects.git.variables).having(
            *_SETTINGS,
            *(f"{key}={_AT_THE_TOP}{command}" for key, command in commands.items() if command),
            GIT_DIR=str(checkout.git_dir),
            GIT_WORK_TREE=str(self._tree),
            GIT_INDEX_FILE=str(self._place / "index"),
            PINFOLD_TOP=str(checkout.git.folder),
        )
        self._attributes: dict[bytes, dict[bytes, bytes]] = {}

    def look_up(self, paths: Collection[bytes]) -> None:
        if unknown := [path for path in paths if path not in self._attributes]:
            self._attributes.update({path: {} for path in unknown})
            no_index = self._git.having(GIT_INDEX_FILE=str(self._place / "none"))
            fields = no_index("check-attr", "--all", "-z", "--stdin", stdin=b"\0".join(unknown) + b"\0").split(b"\0")
            for path, name, value in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
                if value not in _NO_VALUE:
                    self._attributes[path][name] = value

    def name(self, path: bytes) -> str | None:
        self.look_up([path])
        return os.fsdecode(self._attributes[path].get(b"filter", b"")) or None

    def is_required(self, name: str) -> bool:
        return self._git.ask("config", "--type=bool", "--get", f"filter.{name}.required") == "true"

    def rewrites(self, path: bytes) -> bool:
        """More than its line ends."""
        self.look_up([path])
        return not self._attributes[path].keys().isdisjoint((b"filter", b"ident", b"working-tree-encoding"))

    def store(self, files: Mapping[bytes, bytes]) -> dict[bytes, str]:
        """The blob that `git add` would make of each."""
        self.look_up(files)
        ids, placed = {}, []
        for path, content in files.items():
            if b"\r\n" not in content and not self.rewrites(path):
                ids[path] = self._objects.write(b"blob", content)
            elif ATTRIBUTES not in path.lower().split(b"/") and self._put(path, content):
                placed.append(path)
            else:
                made = self._git("hash-object", "-w", "--stdin", b"--path=" + path, stdin=content)
                ids[path] = made.decode().strip()
        return ids | (self._add(placed) if placed else {})

    def checked_out(self, path: bytes, blob: str) -> bytes:
        return self._git("cat-file", "--filters", b"--path=" + path, blob)

    def _add(self, paths: list[bytes]) -> dict[bytes, str]:
        # The index tells git which files were committed with CRLF, and so are to keep it.
        self._git("read-tree", self._base or "--empty")
        self._git("update-index", "--add", "--replace", "-z", "--stdin", stdin=b"\0".join(paths) + b"\0")
        lines = (line.partition(b"\t") for line in self._git("ls-files", "--stage", "-z").split(b"\0")[:-1])
        staged = {path: about for about, _, path in lines}
        for path in paths:
            (self._tree / os.fsdecode(path)).unlink()
        return {path: staged[path].split()[1].decode() for path in paths}

    def _put(self, path: bytes, content: bytes) -> bool:
        """False where a folder or file of another commit is in the way."""
        place = self._tree / os.fsdecode(path)
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(content)
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            return False
        return True
