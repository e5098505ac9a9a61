"""Brings a session's work to the user: into a folder, or onto a branch. Calls block."""

import textwrap
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pinfold.client.apply import as_conflict, read_changes, require_folder, write_changes
from pinfold.client.apply.branch import BranchOptions, build_branch
from pinfold.client.apply.folder import Folder
from pinfold.client.apply.git import Checkout
from pinfold.client.apply.parse import Change
from pinfold.client.apply.plan import AlreadyApplied
from pinfold.client.apply.records import Records
from pinfold.client.apply.refs import Move, check_branch, is_checked_out, moving
from pinfold.client.apply.work import Work
from pinfold.client.text import visible
from pinfold.contract.errors import Conflict, InvalidParams
from pinfold.contract.files import Start


@dataclass
class Delivery:
    status: Literal["applied", "already_applied", "empty"] = "applied"
    commit: str | None = None
    commits: int = 0
    is_in_folder: bool = False
    saved: list[str] = field(default_factory=list)
    """The replaced files that git cannot bring back."""
    saved_in: str | None = None
    warnings: list[str] = field(default_factory=list)


def default_message(prompt: str, session_id: str) -> str:
    subject = textwrap.shorten(prompt, 72, placeholder="...").removesuffix("...")
    return f"{visible(subject) or 'Apply changes from Pinfold'}\n\nPinfold-Session: {session_id}"


def check_branch_early(folder: Path, branch: str, ref: str | None) -> None:
    """Before a job spends anything."""
    require_folder(folder)
    checkout = _require_checkout(folder)
    check_branch(checkout, branch, checkout.commit_of(ref or "HEAD"))


def deliver(folder: Path, work: Work, branch: BranchOptions | None = None) -> Delivery:
    """Raises `Conflict` with nothing changed."""
    require_folder(folder)
    changes = [] if branch and branch.source else read_changes(work.diff.patch)
    if not changes and not branch:
        return Delivery("empty")
    checkout, start = _require_checkout(folder) if branch else Checkout.around(folder), work.diff.start
    if checkout and start and start.subfolder and not checkout.lead:
        raise Conflict(
            f"the session worked in the subfolder {start.subfolder!r}, and {folder} is a repository's top; "
            "name that subfolder with -C"
        )
    delivery = Delivery()
    try:
        with as_conflict(folder):
            if checkout and branch:
                _to_branch(folder, checkout, work, changes, branch, delivery)
            else:
                delivery.warnings += _compare_with_start(checkout, start, work.session_id)
                _to_folder(folder, checkout, changes, None, delivery)
    except AlreadyApplied:
        return Delivery("already_applied")
    return delivery


def _require_checkout(folder: Path) -> Checkout:
    if checkout := Checkout.around(folder):
        return checkout
    raise InvalidParams(f"a branch needs a git repository; make `git status` work in {folder}, or choose another")


def _compare_with_start(checkout: Checkout | None, start: Start | None, session_id: str) -> list[str]:
    if not start or not start.commit:
        return []
    began = f"{start.commit[:12]}{f' on {start.branch}' if start.branch else ''}"
    if not checkout:
        return [f"git finds no checkout here to compare with {began}, which the agent and any check saw"]
    if (head := checkout.commit_of("HEAD")) == start.commit:
        return []
    if head and checkout.git.ask("merge-base", "--is-ancestor", start.commit, head) is not None:
        return [f"the checkout has moved on to {head[:12]}; the agent and any check saw the older commit {began}"]
    fetch = "" if checkout.commit_of(start.commit) else "fetch it, then "
    raise Conflict(
        f"the session started from {began}, which is not in this checkout's history, so nothing was changed; "
        f"{fetch}check that commit out and apply again, or run `pinfold apply {session_id} --branch NAME`"
    )


def _to_folder(
    folder: Path, checkout: Checkout | None, changes: list[Change], move: Move | None, delivery: Delivery
) -> None:
    records, target = Records(folder, checkout), Folder(folder)
    record = write_changes(target, changes, lambda plan: records.adding(target, plan, move))
    delivery.is_in_folder = True
    if record.saved:
        delivery.saved, delivery.saved_in = record.saved, str(record.saved_in)


def _to_branch(
    folder: Path, checkout: Checkout, work: Work, changes: list[Change], branch: BranchOptions, delivery: Delivery
) -> None:
    start = work.diff.start.commit if work.diff.start else checkout.commit_of("HEAD")
    if start and not checkout.commit_of(start):
        raise Conflict(f"the session started from {start[:12]}, which this repository lacks; fetch it, and apply again")
    old, is_current = check_branch(checkout, branch.name, start), is_checked_out(checkout, branch.name)
    if branch.source and (old or is_current):
        raise Conflict(f"the branch {branch.name!r} already exists, and left-out work is unchecked; choose a new name")
    built = build_branch(checkout, work, changes, start, branch)
    if built.tip is None:
        delivery.status = "empty"
        return None
    delivery.commit, delivery.commits, delivery.warnings = built.tip, built.commits, built.warnings
    if branch.source:
        delivery.warnings.append(f"{branch.source!r} was left out of the patch, so no check has seen it")
    with ExitStack() as steps:
        steps.enter_context(moving(checkout, move := Move(branch.name, old, built.tip)))
        if is_current and changes:
            with suppress(AlreadyApplied):
                return _to_folder(folder, checkout, changes, move, delivery)
        steps.enter_context(Records(folder, checkout).adding(Folder(folder), {}, move))
    return None
