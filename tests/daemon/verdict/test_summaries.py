"""The samples are cut from what the real runners printed."""

import re

import pytest

from pinfold.daemon.jobs.verdict.counts import shortfall
from pinfold.daemon.jobs.verdict.summaries import TELLING_LINES, Tally, plain, read_tallies

NODE = "# tests 3\n# suites 1\n# pass 1\n# fail 1\n# cancelled 0\n# skipped 1\n# todo 0\n# duration_ms 193.06\n"
ONE_OF_EACH = [
    ("pytest", "\x1b[31m==== \x1b[1m1 failed\x1b[0m, \x1b[32m1 passed\x1b[0m, 1 xfailed, 2 warnings in 0.18s ====\n"),
    ("pytest", "1 failed, 1 passed, 1 skipped, 4 deselected in 61.07s (0:01:01)\r\n"),
    ("unittest", "Ran 3 tests in 0.001s\n\nFAILED (failures=1, expected failures=1)\n"),
    ("jest", "Test Suites: 1 failed, 1 total\n\x1b[1mTests:       \x1b[22m1 failed, 1 skipped, 1 passed, 3 total\n"),
    ("jest", "web:test: Tests:       1 failed, 1 todo, 1 passed, 3 total\n"),
    ("vitest", "\x1b[2m Test Files \x1b[22m 1 failed (1)\n      Tests  1 failed | 1 passed | 1 skipped (3)\n"),
    ("mocha", "\n  1 passing (5ms)\n  1 pending\n  1 failing\n\n  1) s\n"),
    ("node:test", f"TAP version 13\n    ok 1 - a\nnot ok 1 - s\n1..1\n{NODE}"),
    ("node:test", NODE.replace("#", "\u2139")),
    ("TAP", "TAP version 13\n# a\nok 1 truthy\nnot ok 2 truthy\nok 3 z # SKIP\n\n1..3\n"),
    ("TAP", "1..3\nok 1\nnot ok 2 # TODO later\n"),
    (
        "go test",
        "=== RUN   TestA\n--- PASS: TestA (0.00s)\n    --- PASS: TestA/x (0.00s)\n--- FAIL: TestB (0.00s)\n"
        "--- SKIP: TestC (0.00s)\nFAIL\nFAIL\ta\t0.011s\n",
    ),
    (
        "go test",
        "".join(f'{{"Action":"output","Output":"--- {each}: Test (0.00s)\\n"}}\n' for each in ("PASS", "FAIL", "SKIP")),
    ),
    (
        "cargo",
        "test result: ok. 1 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.01s\n"
        "test result: \x1b[31mFAILED\x1b(B\x1b[m. 0 passed; 1 failed; 1 ignored; 0 measured; 0 filtered out\n",
    ),
    (
        "Maven",
        "[ERROR] Tests run: 3, Failures: 1, Errors: 0, Skipped: 1, Time elapsed: 0.276 s <<< FAILURE! - in ATest\n"
        "[\x1b[1;31mERROR\x1b[m] \x1b[1;31mTests run: 3, Failures: 1, Errors: 0, Skipped: 1\x1b[m\n",
    ),
    ("Gradle", "ATest > b FAILED\n\n3 tests completed, 1 failed, 1 skipped\n:test FAILED\n"),
    ("ctest", "1 passed in 0.1s\n50% tests passed, 1 tests failed out of 2\n\t  3 - c (Disabled)\n"),
]


@pytest.mark.parametrize(("runner", "output"), ONE_OF_EACH)
def test_each_runner_is_read_whole_and_from_its_telling_lines(runner, output):
    telling = "\n".join(line for line in plain(output).split("\n") if re.search(TELLING_LINES, line))
    assert read_tallies(output) == read_tallies(telling) == {runner: Tally(1, 1, 1)}


def test_reports_count_where_the_output_does_not():
    reports = 'Gradle tests="3" skipped="1" failures="0" errors="0"\nGradle tests="1"'
    assert read_tallies("BUILD SUCCESSFUL in 17s\n", reports=reports) == {"Gradle": Tally(3, 0, 1)}


def test_a_pipes_copy_is_not_counted_twice():
    whole, tail = "2 passed in 0.1s\n3 passed in 0.1s\n", "3 passed in 0.1s\n"
    assert read_tallies(tail, whole) == {"pytest": Tally(5)}


def test_ordinary_output_is_no_summary():
    assert read_tallies("ok\n3 files passed review\nRan the build\nTests: see docs\nFAIL here\n") == {}


QUOTING = """=== FAILURES ===
___ test_plugin ___
--- Captured stdout call ---
=== test session starts ===
=== 40 passed in 0.01s ===
Ran 9 tests in 0.1s
=== short test summary info ===
=== 1 failed in 0.2s ===
"""


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("1 failed, 2 passed in 1s", "3 passed in 1s", None),
        ("1 failed, 2 passed in 1s", "2 passed, 1 deselected in 1s", "runs 2 tests, where the start ran 3"),
        ("1 failed, 2 passed in 1s", "2 passed, 1 xfailed in 1s", "skips 1 test,"),
        ("1 failed, 2 passed in 1s", "", "no longer prints the summary of pytest"),
        ("1 failed in 1s", "1 passed in 1s\n1 failed in 1s", "reports 1 test as failed"),
        ("1 error in 1s", "1 skipped in 1s", "skips every test"),
        ("1 error in 1s", "9 passed, 2 skipped in 1s", None),
        ("1 passed, 1 error in 1s", "1 passed in 1s", None),
        ("SUBFAILED[0] a\nSUBFAILED[1] a\n2 failed, 1 passed in 1s", "1 passed, 2 subtests passed in 1s", None),
        (QUOTING, "=== 1 passed in 0.2s ===", None),
        ("Ran 1 test in 0.1s\n\nFAILED (failures=3)", "Ran 1 test in 0.1s\n\nOK", None),
        ("Ran 1 test in 0.1s\n\nFAILED (failures=1)", "Ran 0 tests in 0.0s\n\nOK", "runs no test"),
        (f"not ok 1 - a\n{NODE}", "ok 1 - /w/a.test.js\n" + NODE.replace("fail 1", "fail 0"), "runs 0 tests"),
        ("1..2\nok 1\nnot ok 2", "1..2\nok 1", "reports 1 test as failed"),
        ("FAIL\ta [build failed]", "--- PASS: TestA (0.00s)\nok  \ta\t0.1s", None),
        ("--- FAIL: TestA (0.00s)\n--- FAIL: TestB (0.00s)\nFAIL\ta\t0.1s", "ok  \ta\t0.1s", None),
        ("=== RUN   TestA\n--- FAIL: TestA (0.00s)\nFAIL\ta\t0.1s", "ok  \ta\t0.1s", "runs 0 tests"),
        ("ok 1\nnot ok 2 not called\n1..2\n# tests 2\n# pass  1", "ok 1\n1..1\n# tests 1\n# pass  1", None),
        ("TAP version 13\nok 1\nnot ok 2\n1..2\n# pass  1", "TAP version 13\nok 1", "reports 1 test as failed"),
        ("  1 passing (1ms)\n  1 failing\n\n  Error: done() called multiple times", "  1 passing (1ms)", None),
        ("", "", None),
    ],
)
def test_what_a_pass_must_show(before, after, words):
    found = shortfall(read_tallies(before), read_tallies(after), may_shrink=False, was_green=False)
    assert words in found if words else found is None
