"""Makes the commits of a branch: the agent's, then one of all else that the patch holds. Calls block."""

import os
from dataclasses import dataclass, field

from pinfold.client.apply.git import Checkout
from pinfold.client.apply.history import History, commit_text
from pinfold.client.apply.objects import Edits, Objects, quarantine
from pinfold.client.apply.parse import Change
from pinfold.client.apply.plan import AlreadyApplied, PatchConflict, Plan, make_plan
from pinfold.client.apply.screen import Screen, forbidden, in_the_clear
from pinfold.client.apply.start import StartTree
from pinfold.client.apply.work import Work
from pinfold.client.wording import names
from pinfold.contract.errors import Conflict, NotFound

_CURE = "The branch leaves out your uncommitted work: commit that and run the agent again, or apply without a branch."


@dataclass(frozen=True)
class BranchOptions:
    name: str
    message: str
    """Of the commit that Pinfold adds."""
    squash: bool = False
    commit_untracked: bool = False
    source: str | None = None
    """A left-out branch or stash, to take in place of the patch."""


@dataclass
class Built:
    tip: str | None = None
    """None where there is nothing to commit."""
    commits: int = 0
    warnings: list[str] = field(default_factory=list)


def build_branch(
    checkout: Checkout, work: Work, changes: list[Change], start: str | None, options: BranchOptions
) -> Built:
    """Adds objects to the repository, and moves no ref."""
    with quarantine(checkout) as objects:
        return _Builder(checkout, objects, work, start, options).build(changes)


class _Builder:
    """One branch in the making, and which of the agent's commits it has so far."""

    def __init__(
        self, checkout: Checkout, objects: Objects, work: Work, start: str | None, options: BranchOptions
    ) -> None:
        self._checkout, self._objects, self._work, self._start, self._options = checkout, objects, work, start, options
        self._built = Built()
        self._had = {start} if start else set()
        began = work.diff.start
        self._operation = began.in_progress if began and not began.subfolder and not options.source else None

    def build(self, changes: list[Change]) -> Built:
        objects, options, built = self._objects, self._options, self._built
        history = self._read_history()
        known = self._look_up({path for change in changes for path in change.paths}, history)
        start = StartTree(self._checkout, objects, self._work, self._start, known)
        committed, top = start.tree, objects.tree_of(self._start)
        if self._operation:
            start.take_in_operation(objects.differences(committed, history.head_tree) if history else {})
        plan = self._plan(changes, start) if changes else {}
        edits = None if options.source else start.store(plan)
        head = self._start
        if history and (options.source or not options.squash):
            screen = Screen(objects, start, known, plan, edits, options.commit_untracked)
            head = history.rewrite(top, screen.allowed)
            built.commits, self._had = len(history.commits), self._had | history.had
            if screen.kept_off:
                built.warnings.append(f"your uncommitted files were taken out of its commits: {names(screen.kept_off)}")
        if edits is None:
            built.tip = self._commit(objects.tree_of(head), self._on_start(), anew=True) if options.squash else head
        else:
            whole: Edits = objects.differences(committed, start.tree) | edits
            tree = objects.edited(top, {start.lead + path: entry for path, entry in whole.items()})
            built.tip = self._finish(head, tree, history)
        if built.tip == self._start:
            if changes and not plan:
                raise AlreadyApplied
            if changes:
                raise Conflict("the patch changes only your uncommitted work, so there is nothing to commit")
            return Built()
        assert built.tip
        objects.publish(built.tip, self._had)
        return built

    def _read_history(self) -> History | None:
        source = self._options.source
        if not source and (not self._work.diff.start or (self._options.squash and not self._operation)):
            return None
        commits = self._work.commits()
        head = commits.head if commits.head != commits.base else None
        if source and not (head := commits.refs.get(f"refs/heads/{source}") or commits.refs.get(f"refs/{source}")):
            raise NotFound(f"the session made no branch or stash {source!r}; `pinfold show` lists what it left out")
        if head is None:
            return None
        history = History(self._objects, commits, head, self._start, self._checkout.lead)
        if source and source.startswith("stash@{"):
            history.flatten_stash()
        if faults := forbidden(history.paths):
            raise PatchConflict(faults, "One of the agent's commits has this; --squash commits the patch without them.")
        return history

    def _look_up(self, patched: set[bytes], history: History | None) -> set[bytes]:
        """The paths whose starting files are known, and so can be told from the user's own."""
        self._work.look_up(patched)
        others = history.paths - patched if history else set()
        try:
            self._work.look_up(others)
        except Conflict:
            if self._options.source or self._operation:
                raise
            self._built.warnings.append("the starting files are given up, so its commits hold only the patch's files")
            return patched
        return patched | others

    def _plan(self, changes: list[Change], start: StartTree) -> Plan:
        start.load({path for change in changes for path in change.paths})
        try:
            plan = make_plan(changes, start, _CURE)
        except AlreadyApplied:  # the agent's commits may still be worth a branch
            return {}
        kept = [(change.old_path, change.new_path) for change in changes if change.old_path and change.new_path]
        own = {new: "it holds an untracked file of yours" for old, new in kept if start.is_untracked(old)}
        if own and not self._options.commit_untracked:
            raise PatchConflict(own, "Add --commit-untracked to `pinfold apply` to commit it whole, or drop --branch.")
        name, lead = start.filters.name, start.lead
        if moves := {new: old for old, new in kept if name(lead + old) and not name(lead + new)}:
            raise in_the_clear(moves)
        if missed := start.unfiltered(plan):
            reasons = {
                path: f"only the agent's attributes give it the filter {each!r}" for path, each in missed.items()
            }
            raise PatchConflict(reasons, "Apply without --branch, check .gitattributes, and commit it yourself.")
        return plan

    def _finish(self, head: str | None, tree: str, history: History | None) -> str | None:
        """The tip: it holds that tree, and has the start commit in its history."""
        parents = [head] if head else []
        if self._start and history and head and head != self._start and not self._reaches_start(history):
            parents = [self._start, head] if history.commits else [self._start]
            if history.commits:
                self._built.warnings.append(
                    f"the agent rewrote history, so the tip is a merge; {self._options.name}^2 is its own"
                )
        if self._operation == "merge":
            merged = self._work.open_merge()
            if self._options.squash and history:
                merged += sorted(history.had - {self._start})
            others = [each for each in map(self._checkout.commit_of, merged) if each and each not in parents]
            parents += dict.fromkeys(others)
            self._had.update(others)
        return self._commit(tree, parents)

    def _reaches_start(self, history: History) -> bool:
        assert self._start
        ask = self._checkout.git.ask
        return any(ask("merge-base", "--is-ancestor", self._start, each) is not None for each in history.had)

    def _on_start(self) -> list[str]:
        return [self._start] if self._start else []

    def _commit(self, tree: str, parents: list[str], *, anew: bool = False) -> str | None:
        """Adds none that would be empty."""
        parent = next(iter(parents), None)
        if len(parents) < 2 and self._objects.tree_of(parent) == tree:
            return parent
        people = [b"%s %s" % (role.encode(), self._checkout.identity(role)) for role in ("author", "committer")]
        message = os.fsencode(self._options.message.replace("\0", "").strip()) + b"\n"
        self._built.commits = 1 if anew else self._built.commits + 1
        return self._objects.write(b"commit", commit_text(tree, parents, people, message))
