"""How a job judges a patch."""

from typing import Literal

from pinfold.contract.model import Result

Verdict = Literal["fixed", "passed", "unverified", "failed", "protected"]
ACCEPTED: tuple[Verdict, ...] = ("fixed", "passed")


class TestCounts(Result):
    """What the summaries of a check's test runners add up to."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0


class CheckResult(Result):
    """How a patch was judged."""

    command: str | None = None
    """Null when files were protected and no check was given."""
    before: int | None = None
    """The command's exit code on the starting files; null if it did not finish."""
    after: int | None = None
    """Its exit code with the patch; null if it did not run or finish."""
    output: str = ""
    """Of its last run, stdout and stderr together."""
    protected_files: list[str] = []
    """Those that the patch touches."""
    verdict: Verdict
    """`passed` means that it passed before too."""
    cause: str | None = None
    """Why the verdict is `unverified`, or how the check stalled."""
    stalled: bool = False
    """The check hung with the patch, and was ended."""
    tests_before: TestCounts | None = None
    """Null if the output has no summary of a known runner."""
    tests_after: TestCounts | None = None
    changed_tests: list[str] = []
    """The files of the patch that are tests, their data, or what launches them."""
