"""Works out every file that a patch would leave, or every reason why it cannot be applied. Writes nothing."""

import hashlib
import os
import re
from collections.abc import Collection
from itertools import accumulate, islice
from typing import NamedTuple, Protocol

from pinfold.client.apply.parse import LINK, Change, Hunk, expand_delta
from pinfold.contract.errors import Conflict
from pinfold.gitformat import names

STAGE = ".pinfold-apply"  # in the folder, while a patch is applied


class File(NamedTuple):
    mode: bytes
    content: bytes


Plan = dict[bytes, File | None]
"""What each path is to hold. None is a deletion."""


class Target(Protocol):
    def read(self, path: bytes) -> File | None:
        """None unless a file or link is there, with only real folders on the way."""

    def obstacle(self, path: bytes, removed: Collection[bytes], is_written: bool) -> str | None:
        """What bars the way to the path once those files are removed; for one to be written, also a folder there."""


class PatchConflict(Conflict):
    def __init__(self, conflicts: dict[bytes, str], cure: str, what: str = "the patch does not apply") -> None:
        self.conflicts = {os.fsdecode(path): reason for path, reason in sorted(conflicts.items())}
        listing = "".join(f"\n  {path!r}: {reason}" for path, reason in self.conflicts.items())
        super().__init__(f"{what}, and nothing was changed:{listing}\n{cure}")


class AlreadyApplied(Conflict):
    def __init__(self) -> None:
        super().__init__("the patch is already applied; nothing was changed")


class _Misfit(Exception):
    def __init__(self, reason: str, *, looks_applied: bool = False) -> None:
        super().__init__(reason)
        self.looks_applied = looks_applied


def parents(path: bytes) -> list[bytes]:
    """Outermost first."""
    return list(accumulate(path.split(b"/")[:-1], lambda outer, name: outer + b"/" + name))


def has_id(content: bytes, object_id: str | None) -> bool:
    blob = b"blob %d\0%s" % (len(content), content)
    digests = (hashlib.new(name, blob, usedforsecurity=False).hexdigest() for name in ("sha1", "sha256"))
    return object_id is not None and any(digest.startswith(object_id) for digest in digests)


def make_plan(changes: list[Change], target: Target, cure: str) -> Plan:
    """Files that are exactly as the patch would leave them are passed over."""
    unsafe = {path: fault for change in changes for path in change.paths if (fault := path_fault(path))}
    changes = [change for change in changes if unsafe.keys().isdisjoint(change.paths)]
    written = {change.new_path for change in changes if change.new_path}
    pending = [change for change in changes if not _is_done(change, target, written)]
    removed = {change.old_path for change in pending if change.old_path and change.old_path != change.new_path}
    plan: Plan = dict.fromkeys(removed)
    misfits = {}
    for change in pending:
        try:
            result = _result(change, target, removed)
        except _Misfit as misfit:
            misfits[change.paths[0]] = misfit
            continue
        if change.new_path:
            plan[change.new_path] = result
    for path in {path for change in changes for path in change.paths}:
        was_displaced = path not in written and path not in removed and not written.isdisjoint(parents(path))
        fault = _file_fault(path, plan)
        if fault or (not was_displaced and (fault := target.obstacle(path, removed, path in written))):
            unsafe[path] = fault
    if not unsafe and sum(misfit.looks_applied for misfit in misfits.values()) == len(pending):
        raise AlreadyApplied
    if unsafe or misfits:
        raise PatchConflict({path: str(misfit) for path, misfit in misfits.items()} | unsafe, cure)
    return plan


def _file_fault(path: bytes, plan: Plan) -> str | None:
    file = plan.get(path)
    if file and (parent := next(filter(plan.get, parents(path)), None)):
        return f"it lies behind {os.fsdecode(parent)!r}, which the patch makes a symlink or a file"
    if file and file.mode == LINK and names.is_modules_file(path):
        return "git forbids a symlink of this name"
    if file and file.mode == LINK and (not file.content or 0 in file.content):
        return "the symlink has an impossible target"
    return None


def path_fault(path: bytes) -> str | None:
    if not names.is_relative(path):
        return "it is not a plain path inside the folder"
    if STAGE.encode() in names.folded_names(path):
        return f"the name {STAGE} is Pinfold's own"
    return "it lies in .git" if names.is_in_git_dir(path) else None


def _is_done(change: Change, target: Target, written: Collection[bytes]) -> bool:
    old = target.read(change.old_path) if change.old_path else None
    if change.new_path is None:
        # Where a link takes a file's place, or the reverse, the patch has a deletion and then an addition.
        return old is None or (change.old_path in written and (old.mode == LINK) != (change.old_mode == LINK))
    new = target.read(change.new_path)
    if new is None or (old and change.old_path != change.new_path):
        return False
    if change.new_mode != change.old_mode and new.mode != change.new_mode:
        return False
    if change.new_id is None:
        return change.old_path == change.new_path  # only the mode changes
    return has_id(new.content, change.new_id) and not has_id(new.content, change.old_id)


def _result(change: Change, target: Target, removed: Collection[bytes]) -> File | None:
    old = target.read(change.old_path) if change.old_path else File(change.new_mode or b"", b"")
    arrives = change.new_path != change.old_path and change.new_path not in removed
    taken = bool(change.new_path and arrives and target.read(change.new_path))
    if old is None:
        raise _Misfit("it is no longer there", looks_applied=taken)
    if taken:
        name = repr(os.fsdecode(change.new_path or b"")) if change.old_path else "it"
        raise _Misfit(f"the patch creates {name}, and a different file is there")
    if change.old_mode and (old.mode == LINK) != (change.old_mode == LINK):
        raise _Misfit("it has changed between a file and a symlink")
    mode = change.new_mode if change.new_mode and change.new_mode != change.old_mode else old.mode
    if change.old_id is None:
        return File(mode, old.content) if change.new_path else None
    if change.old_path is None or has_id(old.content, change.old_id):
        return File(mode, _patched(old.content, change)) if change.new_path else None
    if change.new_path is None:
        raise _Misfit("the patch deletes it, and it has changed")
    if not change.hunks or old.mode == LINK:
        raise _Misfit("it has changed, and is not text that can be merged")
    return File(mode, _merged(old.content, change.hunks))


def _patched(old: bytes, change: Change) -> bytes:
    """The file is the very one that the patch was made from."""
    if change.literal is not None:
        new = change.literal
    elif change.delta is not None:
        new = expand_delta(old, change.delta)
    else:
        newlines = islice(re.finditer(b"\n", old), max((hunk.line for hunk in change.hunks), default=0))
        starts = [0, *(newline.end() for newline in newlines)]
        new = _spliced(old, [(starts[min(hunk.line, len(starts) - 1)], hunk) for hunk in change.hunks])
    if not has_id(new, change.new_id):
        raise _Misfit("the patch is damaged: it does not give the content that it names")
    return new


def _merged(current: bytes, hunks: list[Hunk]) -> bytes:
    """The daemon gives each hunk enough context to fit one place of the old file. So no look-alike can be taken."""
    placed: list[tuple[int, Hunk]] = []
    lost, applied, end = [], 0, 0
    for hunk in hunks:
        befores, afters = _places(current, hunk.before, hunk), _places(current, hunk.after, hunk)
        # The old text may still be there as a copy that the hunk has made, and the new as a part of the old.
        spare = len(hunk.before) - len(hunk.after)
        is_applied = any(not any(0 <= new - old <= spare for old in befores) for new in afters)
        applied += is_applied
        if len(befores) == 1 and befores[0] >= end and not is_applied:
            placed.append((befores[0], hunk))
            end = befores[0] + len(hunk.before)
        else:
            lost.append(str(hunk.line + 1))
    if applied == len(hunks):
        raise _Misfit("it seems to have these changes already, among others", looks_applied=True)
    if lost:
        raise _Misfit(f"it has changed where the patch changes it (from line {', '.join(lost)})")
    return _spliced(current, placed)


def _places(content: bytes, lines: bytes, hunk: Hunk) -> list[int]:
    """The first two offsets at which the lines are found whole; a lone one only if it is at the hunk's edge."""
    padded, start = b"\n" + content, -1
    found: list[int] = []
    while len(found) < 2 and (start := padded.find(b"\n" + lines, start + 1)) >= 0:
        if lines.endswith(b"\n") or start + len(lines) == len(content):
            found.append(start)
    if len(found) == 1 and ((hunk.opens_file and found[0]) or (hunk.closes_file and content[found[0] :] != lines)):
        return []
    return found if lines or not content else []


def _spliced(old: bytes, placed: list[tuple[int, Hunk]]) -> bytes:
    pieces, end = [], 0
    for start, hunk in placed:
        pieces += [old[end:start], hunk.after]
        end = start + len(hunk.before)
    return b"".join([*pieces, old[end:]])
