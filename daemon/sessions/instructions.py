"""Gathers the instructions that lie outside the workspace. The guest adds those inside it."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from pinfold.contract import layout
from pinfold.contract.errors import PinfoldError
from pinfold.contract.limits import MIB
from pinfold.daemon.sessions.instruction_sources import RepositoryFiles, UserFiles
from pinfold.daemon.state.policy import read_rules
from pinfold.daemon.state.records import Plan
from pinfold.providers.base import Instructions, Json
from pinfold.sandbox.guest.instructions.search import Search
from pinfold.sandbox.link.messages import InstructionRules
from pinfold.sandbox.workspace.repository import Repository

_MAX_SKILL_FILE_BYTES = 2 * MIB
_MAX_SKILL_BYTES = 8 * MIB  # of all their files; the guest holds them in memory for a moment
_MAX_WARNINGS = 20


def instruction_rules(plan: Plan, wanted: Instructions) -> InstructionRules:
    return InstructionRules(
        roots=[plan.root, layout.WORKSPACE],
        read_rules=read_rules(plan.policy, plan.root),
        names=wanted.names,
        notes_file=wanted.notes_file,
        shadowed_file=wanted.shadowed_file,
        skills_folder=wanted.skills_folder,
        native_skills=wanted.native_skills,
        hook_chars=wanted.hook_chars,
    )


class Outside:
    """The notes and skills gathered from outside the workspace.

    Notes go from the most general to the nearest. Of two skills with one name, the first counts.
    """

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._notes: list[Json] = []
        self._skills: list[Json] = []
        self._contents = bytearray()

    def gather(self, plan: Plan, wanted: Instructions) -> None:
        """Blocks."""
        home = Path(os.path.expanduser("~"))
        if plan.options.user_instructions:
            self._take(Search(UserFiles(home)), "", wanted.user_names, "")
        try:
            if plan.cwd:
                self._gather_above(Path(plan.cwd).resolve(), plan.instructions_ref, wanted.names, home.resolve())
        except (PinfoldError, OSError) as error:  # a fork can outlive its folder or its ref
            self.warnings.append(f"the instructions above {plan.cwd} are left out: {error}")
        del self.warnings[_MAX_WARNINGS:]

    def payload(self) -> bytes:
        return json.dumps({"notes": self._notes, "skills": self._skills}).encode() + b"\n" + self._contents

    def _gather_above(self, cwd: Path, ref: str | None, names: Sequence[Sequence[str]], home: Path) -> None:
        if os.path.lexists(cwd / ".git") or (repository := Repository.around(cwd)) is None:
            return
        parts = cwd.relative_to(repository.top).parts
        # A home folder can be a repository too, and the user's own instructions come only when asked for.
        depths = [depth for depth in range(len(parts)) if repository.top.joinpath(*parts[:depth]) != home]
        leads = {"/".join(parts[:depth]): "/".join([*parts[depth:], ""]) for depth in depths}
        if leads:
            search = Search(RepositoryFiles(repository, ref and repository.require(ref), list(leads)))
            for folder, lead in leads.items():
                self._take(search, folder, names, lead)

    def _take(self, search: Search, folder: str, names: Sequence[Sequence[str]], lead: str) -> None:
        self._notes += [note | {"within": "", "lead": lead} for note in search.notes(folder, names)]
        self._skills[:0] = [skill | {"files": self._files_of(search, skill["file"])} for skill in search.skills(folder)]
        self.warnings += search.warnings
        search.warnings.clear()

    def _files_of(self, search: Search, skill_file: str) -> list[Json]:
        folder, _, name = skill_file.rpartition("/")
        files: list[Json] = []
        for path in search.files(folder) if name == "SKILL.md" else ():
            relative = path[len(folder) + 1 :]
            if relative.partition("/")[0].lower() == "skill.md" or (real := search.tree.real(path)) is None:
                continue
            limit = min(_MAX_SKILL_FILE_BYTES, _MAX_SKILL_BYTES - len(self._contents))
            try:
                if len(content := search.tree.read(real, limit + 1)) > limit:
                    raise OSError(
                        f"skills may bring {_MAX_SKILL_BYTES // MIB} MB, and {_MAX_SKILL_FILE_BYTES // MIB} a file"
                    )
            except OSError as error:
                self.warnings.append(f"{search.tree.shown(path)} is left out: {error.strerror or error}")
                continue
            mode = 0o755 if content.startswith((b"#!", b"\x7fELF")) else 0o644
            start = len(self._contents)
            self._contents += content
            files.append({"path": relative, "mode": mode, "start": start, "end": len(self._contents)})
        return files
