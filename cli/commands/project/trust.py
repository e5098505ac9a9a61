"""`pinfold trust`."""

import argparse
import os

from pinfold.cli import exits
from pinfold.cli.inputs.reading import reading
from pinfold.cli.project.file import ProjectFile
from pinfold.cli.project.inputs import read_folder
from pinfold.cli.project.trust import describe_keys, lies_in, record_of
from pinfold.cli.render import output
from pinfold.common.project_file import PROJECT_FILE
from pinfold.contract.errors import InvalidParams, NotFound


def run(args: argparse.Namespace) -> int:
    folder = read_folder(args)
    record = record_of(folder)
    if args.revoke:
        with reading(str(record)):
            record.unlink(missing_ok=True)
        output.print_text(f"No {PROJECT_FILE} is approved in {output.one_line(os.path.abspath(folder))}.")
        return exits.DONE
    if (file := ProjectFile.find(folder)) is None:
        raise NotFound(f"there is no {PROJECT_FILE} in {os.path.abspath(folder)}; `pinfold init` writes one")
    if lies_in(record, folder):
        raise InvalidParams(
            f"approvals are kept in {record.parent}, within this project, which could bring its own; "
            f"set XDG_CONFIG_HOME to a folder outside it, or run with --trust {file.digest}"
        )
    with reading(f"cannot keep the approval in {record.parent}"):
        record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.write_bytes(file.digest.encode() + b"  " + os.fsencode(file.path.resolve()) + b"\n")
    lines = describe_keys(file, file.settings) or ["  No key in it needs approval."]
    name = output.one_line(str(file.path))
    output.print_text("\n".join([f"Approved {name}, until it changes:", *lines, f"In CI, give --trust {file.digest}"]))
    return exits.DONE
