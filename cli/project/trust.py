"""`pinfold trust`, and the approvals that it keeps: one digest for each folder, beside the user's configuration."""

import argparse
import hashlib
import os
import shlex
from pathlib import Path

from pinfold.cli import exits
from pinfold.cli.inputs.reading import reading
from pinfold.cli.project.file import ProjectFile
from pinfold.cli.project.inputs import read_folder
from pinfold.cli.project.settings import Settings, needing_approval
from pinfold.cli.render import output
from pinfold.client.project_file import PROJECT_FILE
from pinfold.contract.errors import InvalidParams, NotFound
from pinfold.contract.locations import config_home


def run(args: argparse.Namespace) -> int:
    folder = read_folder(args)
    record = _record_of(folder)
    if args.revoke:
        with reading(str(record)):
            record.unlink(missing_ok=True)
        output.print_text(f"No {PROJECT_FILE} is approved in {output.one_line(os.path.abspath(folder))}.")
        return exits.DONE
    if (file := ProjectFile.find(folder)) is None:
        raise NotFound(f"there is no {PROJECT_FILE} in {os.path.abspath(folder)}; `pinfold init` writes one")
    if _lies_in(record, folder):
        raise InvalidParams(
            f"approvals are kept in {record.parent}, within this project, which could bring its own; "
            f"set XDG_CONFIG_HOME to a folder outside it, or run with --trust {file.digest}"
        )
    with reading(f"cannot keep the approval in {record.parent}"):
        record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.write_bytes(file.digest.encode() + b"  " + os.fsencode(file.path.resolve()) + b"\n")
    lines = _describe(file, file.settings) or ["  No key in it needs approval."]
    name = output.one_line(str(file.path))
    output.print_text("\n".join([f"Approved {name}, until it changes:", *lines, f"In CI, give --trust {file.digest}"]))
    return exits.DONE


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
        "\n".join([f"{file.path} {state}, so nothing was run. It asks for:", *_describe(file, used), cure])
    )


def _describe(file: ProjectFile, settings: Settings) -> list[str]:
    asked = needing_approval(settings).items()
    return [f"  {output.one_line(file.quote(key))}\n      {effect}" for key, effect in asked]


def _approved_digest(folder: str) -> str | None:
    record = _record_of(folder)
    try:
        return None if _lies_in(record, folder) else record.read_text("utf-8", "replace").partition(" ")[0]
    except OSError:
        return None


def _record_of(folder: str) -> Path:
    return config_home() / "pinfold" / "trusted" / hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()


def _lies_in(record: Path, folder: str) -> bool:
    return record.resolve().is_relative_to(os.path.realpath(folder))
