"""Judges patches by a job's check and its protected files."""

from dataclasses import dataclass
from functools import partial

from pinfold.common.globs import Globs
from pinfold.common.project_file import project_files_in
from pinfold.contract.errors import InvalidParams
from pinfold.contract.files import ChangedFile
from pinfold.contract.verdicts import CheckResult, TestCounts, Verdict
from pinfold.daemon.jobs.verdict import wording
from pinfold.daemon.jobs.verdict.bench import Bench, Box
from pinfold.daemon.jobs.verdict.launch import follow
from pinfold.daemon.jobs.verdict.review import probes_for, review
from pinfold.daemon.jobs.verdict.rules import Rules
from pinfold.daemon.jobs.verdict.running import Baseline, Run, run_check, write_changes
from pinfold.daemon.jobs.verdict.start_faults import start_fault
from pinfold.daemon.jobs.verdict.summaries import total
from pinfold.daemon.jobs.verdict.task import Task

__all__ = ["Baseline", "Judge", "Task"]


@dataclass(frozen=True)
class Judge:
    task: Task

    async def run_before(self, bench: Bench) -> Baseline:
        """Raises if the check cannot start. One that stalls has failed, since a patch may mend a hang."""
        command = self.task.command
        bench.say(f"running on the starting files: {command}")
        probes = await bench.look(lambda start, _: probes_for(command, follow(command, start), start))
        async with bench.sandbox(patched=False) as box:
            run = await run_check(box, command, probes)
            if run.exit_code:
                await self._refuse_bad_syntax(box)
        if run.exit_code is None and not run.stall:
            raise InvalidParams(f"the check cannot run on the starting files, so no agent was started: {run.output}")
        if fault := await bench.look(lambda start, _: start_fault(self.task, run, start)):
            raise InvalidParams(fault)
        bench.say(f"{'stalled' if run.stall else f'exit {run.exit_code}'} on the starting files")
        return Baseline(**dict(run), probes=probes)

    def before_running(
        self, files: list[ChangedFile], baseline: Baseline | None, *, is_finished: bool
    ) -> CheckResult | None:
        """The verdict that stands until `judge` has run, which it does only if the agent's turn `is_finished`.

        None if there is nothing to judge by.
        """
        if not self.task.is_judged and not project_files_in(files):
            return None
        return self._by_exit_code(files, baseline, Run(), is_finished=is_finished)

    async def judge(self, files: list[ChangedFile], baseline: Baseline | None, bench: Bench) -> CheckResult:
        run = Run()
        if baseline:
            bench.say("running on a clean copy with the patch")
            async with bench.sandbox(patched=True) as box:
                run = await run_check(box, self.task.command, baseline.probes)
        check = self._by_exit_code(files, baseline, run, is_finished=True)
        if baseline:
            await self._verify(check, baseline, run, bench)
        bench.say(wording.describe(check))
        return check

    def first_message(self, baseline: Baseline | None) -> str:
        return wording.first_message(self.task, baseline)

    def feedback(self, check: CheckResult) -> str:
        return wording.feedback(check)

    def _by_exit_code(
        self, files: list[ChangedFile], baseline: Baseline | None, run: Run, *, is_finished: bool
    ) -> CheckResult:
        protected = sorted({*Globs(self.task.protect, self.task.cwd).touched_by(files), *project_files_in(files)})
        verdict: Verdict = "fixed" if baseline and baseline.exit_code != 0 else "passed"
        if protected:
            verdict = "protected"
        elif not is_finished or (self.task.check is not None and run.exit_code != 0):
            verdict = "failed"
        return CheckResult(
            command=self.task.check,
            before=baseline.exit_code if baseline else None,
            after=run.exit_code,
            output=run.output,
            protected_files=protected,
            verdict=verdict,
            cause=run.stall,
            stalled=bool(run.stall),
            tests_before=_counts(baseline) if baseline else None,
            tests_after=_counts(run),
        )

    async def _verify(self, check: CheckResult, baseline: Baseline, run: Run, bench: Bench) -> None:
        """Turns a pass that proves nothing into `unverified`."""
        is_free = Globs(self.task.may_change, self.task.cwd).matches
        patch = await bench.look(partial(review, self.task.command, baseline, is_free))
        check.changed_tests = [wording.readable(path) for path in patch.changed]
        if check.verdict not in ("fixed", "passed"):
            return
        rules = Rules(baseline, patch)
        cause = rules.doubt_first(run)
        if not cause and patch.second_run:
            bench.say(f"running again with {wording.listed(patch.put_back)} as at the start")
            async with bench.sandbox(patched=True) as box:
                failure = await write_changes(box, patch.second_run.changes)
                second = failure or await run_check(box, patch.second_run.command, baseline.probes)
            if cause := rules.doubt_second(second):
                check.output = second.output
        if cause:
            check.verdict, check.cause = "unverified", wording.readable(cause)

    async def _refuse_bad_syntax(self, box: Box) -> None:
        if (parsed := await box.run(["sh", "-n"], stdin=self.task.command)) and parsed.exit_code:
            raise InvalidParams(f"the check is not a valid command for /bin/sh: {parsed.stderr.strip()}")


def _counts(run: Run) -> TestCounts | None:
    tally = total(run.tallies.values())
    return TestCounts(passed=tally.passed, failed=tally.failed, skipped=tally.skipped) if run.tallies else None
