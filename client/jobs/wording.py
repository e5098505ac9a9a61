"""What the terminal and the reports all say of a result."""

import json

from pinfold.contract.job_results import JobResult
from pinfold.contract.verdicts import CheckResult


def is_an_answer(result: JobResult) -> bool:
    """The run's product is what the agent said, as with a review."""
    return result.ok and not result.files and result.check is None and bool(answer_of(result).strip())


def answer_of(result: JobResult) -> str:
    if result.structured_output is None:
        return result.response
    return json.dumps(result.structured_output, indent=2, ensure_ascii=False)


def counts_of(check: CheckResult) -> str:
    """Empty if neither run had a summary."""
    if not (check.tests_before or check.tests_after):
        return ""
    before, after = (
        f"{each.passed:,} passed, {each.failed:,} failed, {each.skipped:,} skipped" if each else "no summary"
        for each in (check.tests_before, check.tests_after)
    )
    return f"{before} before; {after} after"
