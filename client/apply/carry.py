"""Puts a patch that the user has not taken onto a session's newer copy of their folder, file by file."""

import os
from collections.abc import Collection
from contextlib import suppress

import anyio.from_thread
import anyio.to_thread

from pinfold.client.apply.parse import LINK, PROGRAM, parse_patch
from pinfold.client.apply.plan import AlreadyApplied, File, PatchConflict, Plan, make_plan, parents
from pinfold.client.apply.work import Work
from pinfold.client.groups import Diff
from pinfold.client.surface import Surface
from pinfold.common.project_file import is_project_file
from pinfold.contract.errors import Conflict, InvalidParams, NotFound


async def carry(client: Surface, patch: bytes, session_id: str) -> dict[str, str]:
    """The session must have changed nothing yet. Returns the paths that were left as the user has them, and why."""
    start = _StartingFiles(Work(client, anyio.from_thread.run, session_id, Diff([], patch)))
    plan, dropped = await anyio.to_thread.run_sync(_plan_what_fits, patch, start)
    for path, file in sorted(plan.items(), key=lambda item: item[1] is not None):  # Deletions make room.
        try:
            await _put(client, session_id, path, file)
        except (Conflict, InvalidParams) as error:
            dropped[os.fsdecode(path)] = str(error)
    return dropped


class _StartingFiles:
    """The session's own record of the folder. The folder itself may have changed again since it was copied."""

    def __init__(self, work: Work) -> None:
        self.work = work

    def read(self, path: bytes) -> File | None:
        original = self.work.original(path)
        return File(original.mode.encode(), self.work.read_original(path)) if original else None

    def obstacle(self, path: bytes, removed: Collection[bytes], is_written: bool) -> str | None:
        in_the_way = (parent for parent in parents(path) if parent not in removed and self.work.original(parent))
        return next((f"{os.fsdecode(parent)!r} is not a folder" for parent in in_the_way), None)


def _plan_what_fits(patch: bytes, start: _StartingFiles) -> tuple[Plan, dict[str, str]]:
    changes = parse_patch(patch)
    paths = {path for change in changes for path in change.paths}
    start.work.look_up(paths.union(*map(parents, paths)))
    dropped = {name: "no patch may change this file" for name in map(os.fsdecode, paths) if is_project_file(name)}
    while changes := [change for change in changes if dropped.keys().isdisjoint(map(os.fsdecode, change.paths))]:
        try:
            return make_plan(changes, start, cure=""), dropped
        except AlreadyApplied:
            break
        except PatchConflict as conflict:
            dropped |= conflict.conflicts
    return {}, dropped


async def _put(client: Surface, session_id: str, path: bytes, file: File | None) -> None:
    with suppress(NotFound):
        await client.fs.delete(session_id, path)  # A write would follow a link.
    if file and file.mode == LINK:
        await client.fs.mkdir(session_id, os.path.dirname(path) or ".")
        made = await client.processes.run(session_id, ["ln", "-sT", "--", os.fsdecode(file.content), os.fsdecode(path)])
        if made.exit_code != 0:
            raise Conflict(f"the symlink cannot be made: {made.stderr.strip()}")
    elif file:
        await client.fs.write(session_id, path, file.content, mode=0o755 if file.mode == PROGRAM else 0o644)
