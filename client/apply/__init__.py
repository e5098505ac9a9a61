"""Brings a session's patch into the user's folder, or onto a new branch: all of it or nothing."""

import os
from pathlib import Path

from pinfold.client.apply.branch import commit_to_branch
from pinfold.client.apply.folder import Folder
from pinfold.client.apply.parse import Change, parse_patch
from pinfold.client.apply.plan import AlreadyApplied, PatchConflict, make_plan
from pinfold.client.apply.stage import Stage
from pinfold.client.project_file import is_project_file
from pinfold.contract.errors import Conflict, NotFound

__all__ = ["AlreadyApplied", "PatchConflict", "apply_patch"]

_CURE = "Set your own changes to these files aside and apply again, or run the agent again on the present files."


def apply_patch(folder: Path, patch: bytes, *, branch: str | None = None, message: str) -> None:
    """Blocks. `patch` is as `workspace.diff` gives it, with paths relative to `folder`; an empty one does nothing.

    With `branch`, only a commit on HEAD with that `message`, and its ref, are added. Raises `Conflict` with nothing
    changed: `PatchConflict` names the files, and `AlreadyApplied` means that all the changes are there.
    """
    if not folder.is_dir():
        raise NotFound(f"the folder {str(folder)!r} does not exist; name the one to apply the patch to")
    changes = parse_patch(patch)
    if not changes:
        return
    if touched := [path for change in changes for path in change.paths if is_project_file(os.fsdecode(path))]:
        cure = "Read the patch, and make those changes yourself if you want them."
        raise PatchConflict(dict.fromkeys(touched, "no patch may change this file"), cure)
    try:
        if branch is None:
            _apply_to_folder(Folder(folder), changes)
        else:
            commit_to_branch(folder, changes, branch, message)
    except OSError as error:
        place = os.fsdecode(error.filename2 or error.filename or folder)
        raise Conflict(f"cannot apply the patch, and nothing was changed: {error.strerror} at {place!r}") from error


def _apply_to_folder(folder: Folder, changes: list[Change]) -> None:
    stage = Stage(folder)
    with stage.locked():
        recovered = stage.recover({path for change in changes for path in change.paths})
        cure = f"An earlier apply that was cut short has been taken back. {_CURE}" if recovered else _CURE
        sources = {change.new_path: change.old_path for change in changes if change.new_path and change.old_path}
        stage.write(make_plan(changes, folder, cure), sources)
