"""Takes the last apply back, all of it or nothing. Calls block."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from pinfold.client.apply import as_conflict, require_folder
from pinfold.client.apply.folder import Folder
from pinfold.client.apply.git import Checkout
from pinfold.client.apply.plan import PatchConflict, Plan
from pinfold.client.apply.records import Record, Records
from pinfold.client.apply.refs import Move, check_free, is_checked_out, moving
from pinfold.client.apply.stage import Stage, digest
from pinfold.contract.errors import Conflict


@dataclass(frozen=True)
class Undone:
    folder: Path
    paths: list[str]
    saved_in: Path | None
    """Has the files that the apply had written, since their session may be gone."""
    branch: str | None
    kept_as: str | None
    """A ref to the commits that the branch has lost."""


def undo(place: Path) -> Undone:
    require_folder(place)
    checkout = Checkout.around(place)
    records = Records(place, checkout)
    with as_conflict(place):
        record = records.last()
        root = records.top / record.lead
        root.mkdir(parents=True, exist_ok=True)
        stage = Stage(folder := Folder(root))
        with stage.locked(), ExitStack() as steps:
            if records.last() != record:
                raise Conflict("another apply or undo has just run here; look at its result, and try again")
            earlier = record.earlier_files()
            stage.recover(earlier)
            plan, kept_as = _plan(record, earlier, folder), None
            if checkout and (move := _move_back(checkout, record)):
                assert move.old
                kept_as = f"refs/pinfold/undone/{move.old[:12]}"
                checkout.git("update-ref", kept_as, move.old)
                steps.enter_context(moving(checkout, move))
            saved = None
            if plan:
                saved = steps.enter_context(Records(root, Checkout.around(root)).adding(folder, plan, None))
                stage.write(plan, {}, {os.fsencode(each.path): each.permissions for each in record.replaced})
        for each in filter(None, (record, saved)):
            each.retire()
    saved_in = saved.saved_in if saved and saved.saved else None
    return Undone(root, sorted(map(os.fsdecode, plan)), saved_in, record.move.branch if record.move else None, kept_as)


def _plan(record: Record, earlier: Plan, folder: Folder) -> Plan:
    plan: Plan = {}
    conflicts = {}
    for each in record.replaced:
        now = digest(folder.read(path := os.fsencode(each.path)))
        if now not in (None, each.before, each.after):
            conflicts[path] = "it has changed since the apply"
        elif now != each.before:
            plan[path] = earlier[path]
    removed = {path for path, file in plan.items() if file is None}
    conflicts |= {path: fault for path, file in plan.items() if (fault := folder.obstacle(path, removed, bool(file)))}
    if conflicts:
        raise PatchConflict(conflicts, "Move these files aside, and undo again.", "the apply cannot be taken back")
    return plan


def _move_back(checkout: Checkout, record: Record) -> Move | None:
    if (move := record.move) is None:
        return None
    now = checkout.commit_of(f"refs/heads/{move.branch}")
    if now in (None, move.old):
        return None
    if now != move.new:
        raise Conflict(f"the branch {move.branch!r} has moved since the apply; take its commits back with `git revert`")
    if is_checked_out(checkout, move.branch) != bool(record.replaced):
        cure = "check it out" if record.replaced else "switch to another branch"
        raise Conflict(f"the checkout has switched branches since the apply to {move.branch!r}; {cure}, and undo again")
    check_free(checkout, move.branch)
    return Move(move.branch, move.new, move.old)
