"""Compares the tests that a passing run counted with those of the start."""

from pinfold.daemon.jobs.verdict.summaries import Tallies, total


def shortfall(before: Tallies, after: Tallies, *, may_shrink: bool, was_green: bool) -> str | None:
    """Why the run does not show that the tests passed, as the end of a sentence about the check.

    Skipped tests count through those that ran. A start that stops early has not reached all the tests that are always
    skipped, so their number alone says nothing.
    """
    old, new = total(before.values()), total(after.values())
    if new.failed > (old.failed if was_green else 0):
        return f"exits with 0, but reports {_tests(new.failed)} as failed"
    had_tests = {runner for runner, tally in before.items() if tally.passed or tally.failed}
    if (lost := had_tests - after.keys()) and not (may_shrink and after):
        return f"no longer prints the summary of {' or '.join(sorted(lost))}, so the tests did not run to their end"
    if had_tests and not new.passed and not new.failed:
        return "skips every test" if new.skipped else "runs no test"
    if may_shrink:
        return None
    for runner, was in before.items():
        if (now := after.get(runner)) and now.ran < was.ran:
            if now.skipped > was.skipped:
                return f"skips {_tests(now.skipped)}, where the start skipped {was.skipped}"
            return f"runs {_tests(now.ran)}, where the start ran {was.ran}"
    return None


def _tests(number: int) -> str:
    return f"{number:,} test{'s' * (number != 1)}"
