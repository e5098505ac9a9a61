"""Finds the notes, rules and skills of a folder. The guest searches the workspace, and the daemon what lies outside.

A note is `{name, text}`. One that holds only for some files also has `globs`, and `within`: the folder that they are
relative to. A skill is `{name, description, body, file}`.
"""

from __future__ import annotations

import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from pinfold.sandbox.guest.link.channels import Json

RULES = ".claude/rules"
COMMANDS = ".claude/commands"
SKILL_FOLDERS = (".claude/skills", ".agents/skills", ".codex/skills")
MAX_TEXT_BYTES = 256 * 1024
_MAX_TOTAL_BYTES = 8 * 1024 * 1024
_MAX_LOOKUPS = 10_000  # links can make a small tree endless
_MAX_IMPORT_DEPTH = 5


class Tree:
    """Files that may be searched. Paths are relative to its top, and may lead through links."""

    def real(self, path: str, imported: bool = False) -> str | None:
        """Where a path leads, unless that is no file or one that instructions may not bring in."""
        raise NotImplementedError

    def read(self, real: str, limit: int) -> bytes:
        raise NotImplementedError

    def names(self, folder: str) -> list[str]:
        """Empty for what is no folder."""
        raise NotImplementedError

    def shown(self, path: str) -> str:
        """As the agent is to know it."""
        raise NotImplementedError


def read_regular(real: str, limit: int) -> bytes:
    """The file at an absolute path that had no link in it, unless something has been swapped since."""
    place = os.open(real, os.O_PATH)
    try:
        if not stat.S_ISREG(os.fstat(place).st_mode) or os.readlink(f"/proc/self/fd/{place}") != real:
            raise OSError("it changed while it was being read")
        with open(f"/proc/self/fd/{place}", "rb") as file:
            return file.read(limit)
    finally:
        os.close(place)


def list_folder(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


class Search:
    """Reads no file twice, and gives up at its bounds with a warning."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.warnings: list[str] = []
        self._taken: set[str] = set()
        self._room = _MAX_TOTAL_BYTES
        self._lookups = _MAX_LOOKUPS

    def notes(self, folder: str, names: Sequence[Sequence[str]]) -> list[Json]:
        """A folder's notes and rules. Of each group of `names`, the first that is there counts."""
        found = []
        for group in names:
            paths = (os.path.join(folder, name) for name in group)
            if path := next(filter(self.tree.real, paths), None):
                found += self._with_imports(path, 0, self._taken)
        for path in self.files(os.path.join(folder, RULES)):
            if path.endswith(".md"):
                found += self._rule(folder, path)
        return found

    def skills(self, folder: str, places: Sequence[str] = (*SKILL_FOLDERS, COMMANDS)) -> list[Json]:
        found = []
        for place in places:
            top = os.path.join(folder, place)
            if place == COMMANDS:
                files = {path[len(top) + 1 : -3]: path for path in self.files(top) if path.endswith(".md")}
            else:
                files = {name: f"{top}/{name}/SKILL.md" for name in self._visible(top)}
            found += [skill for name, path in files.items() if (skill := self._skill(name, path))]
        return found

    def files(self, folder: str, depth: int = 8) -> Iterator[str]:
        for name in self._visible(folder):
            if self.tree.real(path := f"{folder}/{name}"):
                yield path
            elif depth and name not in ("node_modules", "__pycache__"):
                yield from self.files(path, depth - 1)

    def _visible(self, folder: str) -> Iterator[str]:
        for name in sorted(self.tree.names(folder)):
            if name.isprintable() and not name.startswith(".") and self._may_look():
                yield name

    def _may_look(self) -> bool:
        self._lookups -= 1
        if self._lookups == 0:
            self.warnings.append(f"instructions name over {_MAX_LOOKUPS} files; the rest are left out")
        return self._lookups > 0

    def _text(self, path: str, taken: set[str], imported: bool = False) -> tuple[str, str] | None:
        """The real path and the text."""
        real = self.tree.real(path, imported) if path.isprintable() and self._may_look() else None
        if real is None or real in taken:
            return None
        taken.add(real)
        limit = min(MAX_TEXT_BYTES, self._room)
        try:
            data = self.tree.read(real, limit + 1)
        except OSError as error:
            self.warnings.append(f"{self.tree.shown(path)} is left out: {error.strerror or error}")
            return None
        if len(data) > limit:
            self.warnings.append(f"{self.tree.shown(path)} is cut at {limit} bytes; shorten the instructions")
        self._room -= min(len(data), limit)
        text = data[:limit].decode(errors="replace").removeprefix("\ufeff")
        return None if "\0" in text or not text.strip() else (real, text)

    def _with_imports(self, path: str, depth: int, taken: set[str]) -> list[Json]:
        if (file := self._text(path, taken, imported=depth > 0)) is None:
            return []
        from pinfold.sandbox.guest.instructions.text import (
            imports,  # slow to import, and many folders have no instructions
        )

        real, text = file
        found = [{"name": self.tree.shown(path), "text": text}]
        for target in imports(text) if depth < _MAX_IMPORT_DEPTH else ():
            beside = target if target.startswith("~/") else os.path.join(os.path.dirname(real), target)
            found += self._with_imports(os.path.normpath(beside), depth + 1, taken)
        return found

    def _rule(self, folder: str, path: str) -> list[Json]:
        from pinfold.sandbox.guest.instructions.text import front_matter, globs

        # What a rule for some files imports may be needed by another rule too.
        taken = set(self._taken)
        found = self._with_imports(path, 0, taken)
        patterns = globs(front_matter(found[0]["text"])[0].get("paths", "")) if found else []
        if not patterns:
            self._taken = taken
        return [{**note, "globs": patterns, "within": folder} for note in found] if patterns else found

    def _skill(self, name: str, path: str) -> Json | None:
        if (file := self._text(path, set())) is None:
            return None
        from pinfold.sandbox.guest.instructions.text import front_matter, scalar

        fields, body = front_matter(file[1])
        if scalar(fields.get("disable-model-invocation", "")).lower() == "true":
            return None  # only a person may start it, and prompts are not interpreted
        description = " ".join(scalar(fields[key]) for key in ("description", "when_to_use") if key in fields)
        return {
            "name": "".join(char if char.isalnum() or char == "_" else "-" for char in name[:60]),
            "description": (description or body.strip().partition("\n")[0].strip("# \r") or name)[:1024],
            "body": body,
            "file": path,
        }
