"""Applies a patch to a folder: all of it or nothing. `deliver` adds what needs the session and the repository."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TypeVar

from pinfold.client.apply.folder import Folder
from pinfold.client.apply.parse import Change, parse_patch
from pinfold.client.apply.plan import AlreadyApplied, PatchConflict, Plan, make_plan
from pinfold.client.apply.stage import Stage
from pinfold.common.project_file import is_project_file
from pinfold.contract.errors import Conflict, NotFound

__all__ = ["AlreadyApplied", "PatchConflict", "apply_patch"]

T = TypeVar("T")

_CURE = "Set your own changes to these files aside and apply again, or run the agent again on the present files."


def apply_patch(folder: Path, patch: bytes) -> None:
    """Blocks. `patch` is as `workspace.diff` gives it, with paths relative to `folder`; an empty one does nothing.

    Raises `Conflict` with nothing changed: `PatchConflict` names the files, and `AlreadyApplied` means that all the
    changes are there.
    """
    require_folder(folder)
    if changes := read_changes(patch):
        with as_conflict(folder):
            write_changes(Folder(folder), changes, nullcontext)


def require_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise NotFound(f"the folder {str(folder)!r} does not exist; name the one to apply the patch to")


def read_changes(patch: bytes) -> list[Change]:
    changes = parse_patch(patch)
    if touched := [path for change in changes for path in change.paths if is_project_file(os.fsdecode(path))]:
        cure = "Read the patch, and make those changes yourself if you want them."
        raise PatchConflict(dict.fromkeys(touched, "no patch may change this file"), cure)
    return changes


def write_changes(folder: Folder, changes: list[Change], around: Callable[[Plan], AbstractContextManager[T]]) -> T:
    """`around` is entered once the plan is made, and before any file changes."""
    stage = Stage(folder)
    with stage.locked():
        recovered = stage.recover({path for change in changes for path in change.paths})
        cure = f"An earlier apply that was cut short has been taken back. {_CURE}" if recovered else _CURE
        sources = {change.new_path: change.old_path for change in changes if change.new_path and change.old_path}
        with around(plan := make_plan(changes, folder, cure)) as result:
            stage.write(plan, sources, {})
    return result


@contextmanager
def as_conflict(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = os.fsdecode(error.filename2 or error.filename or folder)
        raise Conflict(f"cannot apply the patch, and nothing was changed: {error.strerror} at {place!r}") from error
