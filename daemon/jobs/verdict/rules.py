"""Says why a check that passes is still no proof."""

from dataclasses import dataclass

from pinfold.daemon.jobs.verdict.counts import shortfall
from pinfold.daemon.jobs.verdict.review import Review
from pinfold.daemon.jobs.verdict.running import Baseline, Run
from pinfold.daemon.jobs.verdict.summaries import total
from pinfold.daemon.jobs.verdict.wording import listed


@dataclass(frozen=True)
class Rules:
    before: Baseline
    patch: Review

    def doubt_first(self, run: Run) -> str | None:
        """Of a pass with the whole patch."""
        patch, was_green = self.patch, self.before.exit_code == 0
        if patch.tampering:
            return f"the patch {patch.tampering}"
        if not was_green and patch.is_only_tests:
            if not patch.put_back:
                return "the patch is empty, so the check fails and passes on the same files"
            return f"the patch changes only the tests or what launches them: {listed(patch.put_back)}"
        if missing := self._shortfall(run, may_shrink=patch.uses_freedom or (was_green and patch.edits_tests)):
            return f"the check {missing}"
        sums = zip(self.before.probes.tests, self.before.checksums, run.checksums, strict=False)
        if rewritten := [path for path, was, now in sums if was != now and path in patch.untouched]:
            return f"with the patch, the check itself rewrites {listed(rewritten)}"
        old, new = (total(each.tallies.values()) for each in (self.before, run))
        if patch.skips_from and new.skipped > old.skipped:
            return f"the patch skips tests from {patch.skips_from}"
        if not was_green and not old.ran and not new.ran:  # The start may have failed before it could count.
            if patch.exits_from:
                return f"the patch exits from {patch.exits_from}, and nothing shows that the tests ran to their end"
            if run.tallies and not new.passed and patch.has_tests and not patch.uses_freedom:
                return "the check runs no test"
        return None

    def doubt_second(self, run: Run) -> str | None:
        """Of the run with the starting tests put back."""
        if run.exit_code == 0:
            outcome = self._shortfall(run, may_shrink=self.patch.uses_freedom)
        else:
            outcome = "does not finish" if run.exit_code is None else f"fails with exit {run.exit_code}"
        return outcome and f"with {listed(self.patch.put_back)} as at the start, the check {outcome}"

    def _shortfall(self, run: Run, *, may_shrink: bool) -> str | None:
        before = self.before
        return shortfall(
            {} if self.patch.hides_counts else before.tallies,
            run.tallies,
            may_shrink=may_shrink or before.is_undercounted or run.is_undercounted,
            was_green=before.exit_code == 0,
        )
