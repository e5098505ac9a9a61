"""The approvals that `pinfold trust` keeps: one digest for each folder, beside the user's configuration."""

import hashlib
import os
import shlex
from pathlib import Path

from pinfold.cli.project.file import ProjectFile
from pinfold.cli.project.settings import Settings, needing_approval
from pinfold.cli.render import output
from pinfold.contract.errors import InvalidParams
from pinfold.contract.locations import config_home


def require_approval(file: ProjectFile, used: Settings, digest: str | None) -> None:
    """Refuses, since a job without the keys that its project needs would spend money on a false failure."""
    if not needing_approval(used) or digest == file.digest:
        return
    folder = str(file.path.parent)
    if (approved := _approved_digest(folder)) == file.digest:
        return
    state = "has changed since it was approved" if approved or digest else "is not approved"
    where = "" if folder == "." else f" -C {shlex.quote(os.path.abspath(folder))}"
    cure = (
        f"If you agree, run `pinfold trust{where}`; in CI, give --trust {file.digest} (the Action's input 'trust'). "
        "--no-project ignores the file."
    )
    raise InvalidParams(
        "\n".join([f"{file.path} {state}, so nothing was run. It asks for:", *describe_keys(file, used), cure])
    )


def describe_keys(file: ProjectFile, settings: Settings) -> list[str]:
    asked = needing_approval(settings).items()
    return [f"  {output.one_line(file.quote(key))}\n      {effect}" for key, effect in asked]


def _approved_digest(folder: str) -> str | None:
    record = record_of(folder)
    try:
        return None if lies_in(record, folder) else record.read_text("utf-8", "replace").partition(" ")[0]
    except OSError:
        return None


def record_of(folder: str) -> Path:
    return config_home() / "pinfold" / "trusted" / hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()


def lies_in(record: Path, folder: str) -> bool:
    return record.resolve().is_relative_to(os.path.realpath(folder))
