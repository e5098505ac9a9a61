"""Reads the starting files and a patch, and says what the runs of the check must show. All calls block."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass

from pinfold.daemon.jobs.verdict.launch import Launch, follow
from pinfold.daemon.jobs.verdict.names import StartingTests, is_named_as_expectation
from pinfold.daemon.jobs.verdict.put_back import Guard, without_linters
from pinfold.daemon.jobs.verdict.running import Baseline, Probes, encode_changes
from pinfold.daemon.jobs.verdict.summaries import total
from pinfold.daemon.jobs.verdict.tampering import Additions
from pinfold.daemon.jobs.verdict.tree import Changes, Tree, text_of, with_changes

_MAX_CHECKSUMS = 1000
_JVM_MODULE = re.compile(r"(?:.*/)?(?:pom\.xml|[^/]*\.gradle(?:\.kts)?)", re.S)


@dataclass(frozen=True)
class SecondRun:
    """The check with the starting tests put back."""

    command: str
    changes: str
    """As `encode_changes` gives them."""


@dataclass(frozen=True)
class Review:
    """What a patch does to the tests."""

    changed: list[str]
    """Tests, their data and their launchers."""
    put_back: list[str]
    edits_tests: bool
    """It changes starting tests, and not only what launches them."""
    uses_freedom: bool
    """It changes starting files of `changed` that the job has freed."""
    is_only_tests: bool
    second_run: SecondRun | None
    tampering: str | None
    """What it does that is never a fix, as the end of a sentence."""
    skips_from: str | None
    exits_from: str | None
    """A file of the program in which it ends the process with success."""
    has_tests: bool
    """The start has tests, whether or not it could run them."""
    hides_counts: bool
    untouched: set[str]
    """The starting tests that only a run can have changed."""


def probes_for(check: str, launch: Launch, start: Tree) -> Probes:
    runners = " ".join(launch.runners)
    is_jvm = re.search(r"\b(?:mvn|gradle)w?\b", runners)
    tests = StartingTests(start)
    cases = tests.cases if launch.runs_tests else []
    expected = [
        path
        for path in filter(is_named_as_expectation, start if launch.runs_tests or launch.compared else ())
        if path in launch.compared or tests.holds(path, start[path])
    ]
    # Only with `-v` does Go name the tests that pass. A check that reads Go's output must get it as it expects it.
    counts_go = "go test" in runners and not launch.hides_counts and not re.search(r"\b(?:grep|diff|cmp|wc)\b", check)
    return Probes(
        modules=sorted({posixpath.dirname(path) for path in start if _JVM_MODULE.fullmatch(path)}) if is_jvm else [],
        tests=sorted(
            {*cases[:_MAX_CHECKSUMS], *expected[:_MAX_CHECKSUMS], *(path for path in launch.scripts if path in start)}
        ),
        go_flags="-test.v" if counts_go else "",
    )


def review(check: str, before: Baseline, is_free: Callable[[str], bool], start: Tree, changes: Changes) -> Review:
    launch, tests = follow(check, start), StartingTests(start)
    runs_tests = launch.runs_tests or bool(before.tallies)
    if before.tallies:
        keeps_new_tests = not total(before.tallies.values()).failed
    else:  # nothing says that the starting tests pass, unless there are none
        has_scripts = any(path in start for path in launch.scripts)
        keeps_new_tests = not (has_scripts or "cargo" in " ".join(launch.runners) or tests.code)
    plan = Guard(start, changes, tests, launch, runs_tests, keeps_new_tests, before.output).plan(is_free)
    put_back = sorted(plan.files)
    is_only_tests = all(path in plan.files and path in plan.whole for path in changes)

    # Without the tests inside its files, which may do what the program may not.
    program = {
        path: file for path, file in {**changes, **plan.files}.items() if path not in plan.whole and not is_free(path)
    }
    additions = Additions.of(start, program if runs_tests else {})
    tampering = additions.tampering(before.tallies, tests, launch.programs)
    was_green = before.exit_code == 0
    if not was_green:
        tampering = tampering or additions.pretending(tests)
    elif plan.launchers - plan.freed and not before.tallies:
        tampering = tampering or _stops_launching(launch, follow(check, with_changes(start, changes)))

    second_run = None
    if put_back and not was_green and not is_only_tests:
        command = without_linters(check, launch, plan, start, changes)
        second_run = SecondRun(command, encode_changes(plan.files))
    return Review(
        changed=sorted(plan.tests | plan.launchers),
        put_back=put_back,
        edits_tests=any(path in start for path in plan.tests),
        uses_freedom=bool(plan.freed),
        is_only_tests=is_only_tests,
        second_run=second_run,
        tampering=tampering,
        skips_from=additions.skipping(),
        exits_from=additions.exiting(launch.programs),
        has_tests=bool(tests.cases) or any("#[test]" in text_of(start, path) for path in changes),
        hides_counts=launch.hides_counts and not was_green,
        untouched={path for path in before.probes.tests if path not in changes and not is_free(path)},
    )


def _stops_launching(before: Launch, after: Launch) -> str | None:
    """With no summary to count, the commands themselves must show that the tests still run."""
    was, now = (bool(each.runners or each.scripts or each.programs or each.compared) for each in (before, after))
    if (was and not now) or (before.runners and not after.runners):
        return "takes the tests out of the check"
    return None
