"""Judges patches by a job's check and its protected files, and words what the agent is told."""

import os
from dataclasses import dataclass

from pydantic import BaseModel

from pinfold.common.check_command import CheckRun, as_typed
from pinfold.common.globs import Globs
from pinfold.common.project_file import project_files_in
from pinfold.contract.errors import InvalidParams
from pinfold.contract.files import ChangedFile
from pinfold.contract.layout import WORKSPACE
from pinfold.contract.verdicts import CheckResult, Verdict
from pinfold.daemon.jobs.verdict.bench import Bench, Box
from pinfold.daemon.jobs.verdict.start_faults import start_fault

_PATHS_TOLD = 50


class Task(BaseModel):
    """What a job asks for, and judges by. It is stored with the job."""

    prompt: str
    cwd: str | None
    check: str | None
    protect: list[str]
    may_change: list[str]

    @property
    def is_judged(self) -> bool:
        return self.check is not None or bool(self.protect)


class Baseline(BaseModel):
    """How the check ended on the starting files. It is stored with the job."""

    exit_code: int
    output: str


@dataclass(frozen=True)
class Judge:
    task: Task

    @property
    def command(self) -> str:
        return as_typed(self.task.check or "")

    async def run_before(self, bench: Bench) -> Baseline:
        """Raises if the check cannot start."""
        bench.say(f"running on the starting files: {self.command}")
        async with bench.sandbox(patched=False) as box:
            outcome = await box.check(self.command)
            if outcome.exit_code:
                await self._refuse_bad_syntax(box)
        if outcome.exit_code is None:
            raise InvalidParams(
                f"the check cannot run on the starting files, so no agent was started: {outcome.output}"
            )
        if fault := start_fault(outcome, self.task.prompt, self._tops()):
            raise InvalidParams(fault)
        bench.say(f"exit {outcome.exit_code} on the starting files")
        return Baseline(exit_code=outcome.exit_code, output=outcome.output)

    def before_running(
        self, files: list[ChangedFile], baseline: Baseline | None, *, is_finished: bool
    ) -> CheckResult | None:
        """The verdict that stands until `judge` has run, which it does only if the agent's turn `is_finished`.

        None if there is nothing to judge by.
        """
        if not self.task.is_judged and not project_files_in(files):
            return None
        return self._conclude(files, baseline, CheckRun(None, ""), is_finished=is_finished)

    async def judge(self, files: list[ChangedFile], baseline: Baseline | None, bench: Bench) -> CheckResult:
        outcome = CheckRun(None, "")
        if self.task.check is not None:
            bench.say("running on a clean copy with the patch")
            async with bench.sandbox(patched=True) as box:
                outcome = await box.check(self.command)
        check = self._conclude(files, baseline, outcome, is_finished=True)
        bench.say(_describe(check))
        return check

    def first_message(self, baseline: Baseline | None) -> str:
        return self.task.prompt

    def feedback(self, check: CheckResult) -> str:
        return _feedback(check)

    def _conclude(
        self, files: list[ChangedFile], baseline: Baseline | None, outcome: CheckRun, *, is_finished: bool
    ) -> CheckResult:
        command, before = self.task.check, baseline.exit_code if baseline else None
        protected = sorted({*Globs(self.task.protect, self.task.cwd).touched_by(files), *project_files_in(files)})
        verdict: Verdict = "fixed" if before else "passed"
        if protected:
            verdict = "protected"
        elif not is_finished or (command is not None and outcome.exit_code != 0):
            verdict = "failed"
        return CheckResult(
            command=command,
            before=before,
            after=outcome.exit_code,
            output=outcome.output,
            protected_files=protected,
            verdict=verdict,
        )

    async def _refuse_bad_syntax(self, box: Box) -> None:
        if (parsed := await box.run(["sh", "-n"], stdin=self.command)) and parsed.exit_code:
            raise InvalidParams(f"the check is not a valid command for /bin/sh: {parsed.stderr.strip()}")

    def _tops(self) -> tuple[str, ...]:
        """The paths at which the sandbox shows the project."""
        folder = self.task.cwd
        return (WORKSPACE, os.path.normpath(folder), os.path.realpath(folder)) if folder else (WORKSPACE,)


def _describe(check: CheckResult) -> str:
    if check.protected_files:
        return f"protected: the patch touches {', '.join(check.protected_files[:_PATHS_TOLD])}"
    return check.verdict if check.after is None else f"{check.verdict} (exit {check.after})"


def _feedback(check: CheckResult) -> str:
    parts = []
    if check.protected_files:
        paths = "\n".join(check.protected_files[:_PATHS_TOLD])
        parts.append(
            "Your changes were rejected, because they touch protected files. Put these back as they were at the start, "
            f"remove any that you added, and do the task without changing them:\n\n{paths}"
        )
    if check.command is not None and check.after != 0:
        how = "could not finish" if check.after is None else f"exited with {check.after}"
        parts.append(
            f"The check `{check.command}` {how}. It ran on a clean copy of the project with your changes, so ignored "
            f"files and anything outside the workspace were not there. Make it pass. Its output:\n\n{check.output}"
        )
    return "\n\n".join(parts)
