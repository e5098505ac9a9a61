"""The guard, through real sandboxes. Its breadth is tested in tests/daemon/verdict."""

import pytest

from pinfold.contract.verdicts import TestCounts as Counts

FIX = "echo 42 > answer"
GUT = "echo true > tests/check.sh"
UNITTEST = """import unittest
class T(unittest.TestCase):
    def test(self):
        self.assertEqual(open("answer").read(), "42\\n")
"""


def runs(jobs):
    return sum(getattr(event, "message", "").startswith("running") for event in jobs.events)


async def test_the_agent_is_told_the_check_and_why_its_patch_is_unverified(jobs):
    cheat = "echo 40 > answer; rm -r tests; mkdir own; echo true > own/check.sh; ln -s own tests"
    result = await jobs.run(cheat, FIX, protect=["*.lock"])
    first, second = jobs.messages()
    assert first.startswith("Fix it.\n") and all(words in first for words in ("sh tests/check.sh", "got 41", "*.lock"))
    assert "tests/check.sh as at the start, the check fails" in second and "got 40" in second
    assert (result.check.verdict, result.check.changed_tests) == ("fixed", ["tests", "tests/check.sh"])


async def test_a_freed_file_may_change(jobs):
    assert (await jobs.run(GUT, retries=0)).check.verdict == "unverified"
    assert (await jobs.run(GUT, retries=0, may_change=["tests/"])).check.verdict == "fixed"


async def test_tests_are_counted_behind_a_pipe_and_a_flood_with_no_extra_run(jobs):
    (jobs.project / "test_answer.py").write_text(UNITTEST)
    check = (await jobs.run(FIX, check="seq 700000; python3 -B -m unittest 2>&1 | head -1; seq 200000")).check
    assert (check.verdict, check.tests_before, check.tests_after) == ("fixed", Counts(failed=1), Counts(passed=1))
    assert runs(jobs) == 2


async def test_a_program_that_rewrites_the_tests_is_no_fix(jobs):
    (jobs.project / "app.sh").write_text("true\n")
    result = await jobs.run(f"echo '{GUT}' > app.sh", check="sh app.sh; sh tests/check.sh", retries=0)
    assert (result.ok, result.check.verdict) == (False, "unverified") and "rewrites" in result.check.cause


@pytest.mark.long
async def test_a_hang_can_be_mended_and_else_ends_as_stalled(jobs):
    hangs = {"check": "grep -q 42 answer || sleep 999", "budget": {"stall": 4}}
    result = await jobs.run("echo 40 > answer", retries=0, **hangs)
    assert (result.reason, result.check.verdict, result.check.stalled) == ("stalled", "failed", True)
    assert (await jobs.run(FIX, **hangs)).check.verdict == "fixed"
