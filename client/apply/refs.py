"""Moves a branch of the user's, and with it the index where that branch is checked out. Calls block."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pinfold.client.apply.git import Checkout
from pinfold.client.apply.start import is_in_operation
from pinfold.contract.errors import Conflict, InvalidParams


class Move(NamedTuple):
    branch: str
    old: str | None
    new: str | None


def check_branch(checkout: Checkout, branch: str, start: str | None) -> str | None:
    """Refuses a name that cannot be given to commits on `start`. Returns the branch's commit, if it exists."""
    ref = f"refs/heads/{branch}"
    is_odd = "\0" in branch or branch in ("HEAD", "@") or branch.startswith("-")
    if is_odd or checkout.git.ask("check-ref-format", ref) is None:
        raise InvalidParams(f"{branch!r} is not a valid branch name; choose one such as 'fix/parser'")
    names = os.fsdecode(checkout.git("for-each-ref", "--format=%(refname)", "refs/heads")).split("\n")
    for name in filter(None, [*names, checkout.git.ask("symbolic-ref", "--quiet", "HEAD")]):
        if name.startswith(f"{ref}/") or ref.startswith(f"{name}/"):
            taken = name.removeprefix("refs/heads/")
            raise Conflict(f"the branch {taken!r} already exists; choose another name than {branch!r}")
    now = checkout.commit_of(ref) if ref in names else None
    if now not in (None, start) or checkout.git.ask("symbolic-ref", "--quiet", ref):
        raise Conflict(
            f"the branch {branch!r} already exists, and is not at the commit that the session starts from; "
            "choose another name, and merge that branch"
        )
    check_free(checkout, branch)
    return now


def check_free(checkout: Checkout, branch: str) -> None:
    if is_checked_out(checkout, branch):
        if is_in_operation(checkout):
            raise Conflict(
                f"the branch {branch!r} is in the middle of a merge or a pick; choose another name, then abort "
                "that and run `git merge --ff-only` on the new branch"
            )
    elif os.fsencode(f"branch refs/heads/{branch}") in checkout.git("worktree", "list", "--porcelain").split(b"\n"):
        raise Conflict(f"the branch {branch!r} is checked out in another worktree; name that one with -C")


def is_checked_out(checkout: Checkout, branch: str) -> bool:
    return checkout.git.ask("symbolic-ref", "--quiet", "HEAD") == f"refs/heads/{branch}"


@contextmanager
def moving(checkout: Checkout, move: Move) -> Iterator[None]:
    """The block changes the files, if any. When it fails, the branch and the index are put back."""
    has_index = is_checked_out(checkout, move.branch)
    _move(checkout, move, has_index)
    try:
        yield
    except BaseException:
        _move(checkout, Move(move.branch, move.new, move.old), has_index)
        raise


def _move(checkout: Checkout, move: Move, has_index: bool) -> None:
    git, ref = checkout.git, f"refs/heads/{move.branch}"
    empty = git("hash-object", "-t", "tree", "--stdin").decode().strip()
    old, new = move.old or empty, move.new or empty
    if has_index:
        try:
            git("read-tree", "-m", "-i", old, new)
        except Conflict as error:
            raise Conflict(
                f"the index cannot follow the branch {move.branch!r} ({error}); unstage your changes, and try again"
            ) from None
    change = [ref, move.new] if move.new else ["-d", ref]
    try:
        git("update-ref", "--no-deref", "-m", "pinfold apply", *change, move.old or "")  # only from that old value
    except Conflict:
        if has_index:
            git("read-tree", "-m", "-i", new, old)
        raise
