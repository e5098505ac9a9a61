"""Gives an agent the text that instructs it, and nothing that would run by itself.

Neither agent can be told to read a repository's notes, rules and skills and leave its hooks and settings alone. So
`prepare` writes copies into the home before each process starts, and `instruction_hook.py` adds what holds only for
some files once the agent touches one.
"""

from __future__ import annotations

import json
import os

from pinfold.sandbox.guest.files.walk import remove_tree
from pinfold.sandbox.guest.instructions.search import (
    COMMANDS,
    MAX_TEXT_BYTES,
    SKILL_FOLDERS,
    Search,
    Tree,
    list_folder,
    read_regular,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pinfold.sandbox.guest.link.channels import Json

STATE = ".pinfold/instructions"  # under HOME
_MAX_WARNINGS = 20


class Workspace(Tree):
    """No link or import leads out of it, into `.git`, or to a file that the policy keeps the agent from reading."""

    def __init__(self, roots: list[str], read_rules: list[tuple[str, bool]]) -> None:
        self._roots = roots
        self._read_rules = read_rules

    def inside(self, path: str) -> str | None:
        """An absolute path under either root, made relative."""
        return next((path[len(root) + 1 :] for root in self._roots if f"{path}/".startswith(f"{root}/")), None)

    def real(self, path: str, imported: bool = False) -> str | None:
        full = self.shown(path)
        real = self.inside(os.path.realpath(full)) if os.path.isfile(full) else None
        if real is None or ".git" in real.split("/"):
            return None
        return real if (real == path and not imported) or self._is_readable(real) else None

    def read(self, real: str, limit: int) -> bytes:
        return read_regular(os.path.realpath(self.shown(real)), limit)

    def names(self, folder: str) -> list[str]:
        full = self.shown(folder)
        return list_folder(full) if os.path.isdir(full) and self.inside(os.path.realpath(full)) is not None else []

    def shown(self, path: str) -> str:
        return os.path.join(self._roots[0], path)

    def _is_readable(self, path: str) -> bool:
        if not self._read_rules:
            return True
        from fnmatch import fnmatchcase

        return next((allowed for glob, allowed in self._read_rules if fnmatchcase(path, glob)), True)


def prepare(home: str, request: Json, payload: bytes) -> list[str]:
    """Gives warnings. The payload has what the daemon found outside the workspace, and then its skills' files."""
    header, _, contents = payload.partition(b"\n")
    outside = json.loads(header)
    workspace = Workspace(request["roots"], request["readRules"])
    search = Search(workspace)
    # An earlier process of the agent may have left hooks in these.
    for folder in (STATE, request["folder"]):
        _renew(os.path.join(home, folder))

    notes = [*outside["notes"], *search.notes("", request["names"])]
    general = list({note["text"].strip(): note for note in notes if "globs" not in note}.values())
    scoped = [note for note in notes if "globs" in note]
    kept = {key: request[key] for key in ("roots", "readRules", "names", "hookChars")}
    _write(os.path.join(home, STATE, "state.json"), json.dumps({**kept, "scoped": scoped}).encode())
    if request["alsoNotes"] and os.path.isfile(own := os.path.join(home, request["alsoNotes"])):
        text = read_regular(os.path.realpath(own), MAX_TEXT_BYTES).decode(errors="replace")
        general.insert(0, {"name": own, "text": text})
    text, left_out = render(general, MAX_TEXT_BYTES)
    _write(os.path.join(home, request["notes"]), text.encode(errors="replace"))
    search.warnings += [f"{name} is left out, as the notes are over {MAX_TEXT_BYTES} characters" for name in left_out]

    native = request["nativeSkills"]
    names = {name for place in native for name in workspace.names(place)}
    ours = search.skills("", [place for place in (*SKILL_FOLDERS, COMMANDS) if place not in native])
    for skill in (*ours, *outside["skills"]):
        if skill["name"] not in names:
            names.add(skill["name"])
            _install(skill, os.path.join(home, request["folder"], "skills", skill["name"]), workspace, contents)
    return search.warnings[:_MAX_WARNINGS]


def render(notes: list[Json], room: int) -> tuple[str, list[str]]:
    """The text of the notes that fit, and the names of the others."""
    if not notes:
        return "", []
    from pinfold.sandbox.guest.instructions.text import fenced

    parts, left_out = [], []
    for note in notes:
        part = f"Follow the instructions from `{note['name'].replace('`', '')}`:\n\n{fenced(note['text'])}\n\n"
        if len(part) > room:
            left_out.append(note["name"])
        else:
            parts.append(part)
            room -= len(part)
    return "".join(parts), left_out


def _install(skill: Json, folder: str, workspace: Workspace, contents: bytes) -> None:
    """Only a name and a description are kept of its front matter, where hooks, tools and models could be named."""
    from pinfold.sandbox.guest.instructions.text import defused

    os.makedirs(folder)
    source = os.path.dirname(skill["file"])
    if "files" in skill:
        for file in skill["files"]:
            _write(os.path.join(folder, file["path"]), contents[file["start"] : file["end"]], file["mode"])
    elif skill["file"].endswith("/SKILL.md"):
        for name in workspace.names(source):
            if name.lower() != "skill.md" and not name.startswith("."):
                os.symlink(workspace.shown(f"{source}/{name}"), os.path.join(folder, name))
    # Claude Code ends the front matter at the first three hyphens, wherever they are.
    description = " ".join(skill["description"].replace("---", "-").replace("'", "''").split())
    description = "".join(filter(str.isprintable, description))
    text = f"---\nname: '{skill['name'].strip('-')}'\ndescription: '{description}'\n---\n{defused(skill['body'])}"
    _write(os.path.join(folder, "SKILL.md"), text.encode(errors="replace"))


def _renew(folder: str) -> None:
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    _remove(folder)
    os.mkdir(folder)


def _remove(path: str) -> None:
    if os.path.islink(path) or not os.path.isdir(path):
        if os.path.lexists(path):
            os.unlink(path)
        return
    parent = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
    try:
        for _ in remove_tree(parent, os.fsencode(os.path.basename(path))):
            pass
    finally:
        os.close(parent)


def _write(path: str, content: bytes, mode: int = 0o644) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    _remove(path)  # it may be a FIFO, or a link into the workspace
    with open(path, "xb") as file:
        file.write(content)
        os.fchmod(file.fileno(), mode)
