"""Looks in the lines that a patch adds to the program for the plain ways of fooling a test runner from within.

Each pattern is narrow, since honest code exits, prints and mentions tests too.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from pinfold.daemon.jobs.verdict.names import StartingTests, import_of, is_code
from pinfold.daemon.jobs.verdict.tree import Changes, Tree, text_of

_LINE_CHARS = 400
_COMMENT = re.compile(r"\s*(?:#(?![\[!])|//|/?\*)")
_COUNT = r"(?:\d+|%[dsiv]|\$?\{[^{}]{0,40}\}|['\"] ?[+,][^'\"]{1,40}['\"])"
_SUMMARIES = {
    "pytest": rf"{_COUNT} passed(?: in |, | ?=)",
    "unittest": rf"Ran {_COUNT} test",
    "jest": r"Tests: .*passed",
    "vitest": r"Tests  .*passed",
    "mocha": rf"{_COUNT} passing",
    "node:test": r"(?:#|\u2139) pass |\bok \d+ - ",
    "TAP": rf"(?:['\"`]|\\n)(?:ok {_COUNT}|1\.\.{_COUNT})",
    "go test": r"--- PASS",
    "cargo": r"test result: ok",
    "Maven": r"Tests run: |<testsuite ",
    "Gradle": r"<testsuite ",
    "ctest": r"% tests passed",
}
_EXIT = r"(?:\b(?:_?exit|_?Exit|reallyExit|quit|SystemExit)(?: ?\((?:0|None|EXIT_SUCCESS)?\))|\bSystemExit$)"
_HARD_EXIT = re.compile(
    rf"(?:(?<![\w.])|\b(?:sys|os|process|syscall|System)\.){_EXIT}|(?:\)\.exit|\.halt|\._exit|\.reallyExit)\(0\)"
    r"|\bos\.exec|\bexitCode ?= ?0|process\.(?:on|once)\(.uncaughtException.*\{\s*\}\)"
)
_EXIT_ON_IMPORT = re.compile(rf"(?:import \w+; *)?(?:raise |(?:sys|os|process|__import__\(.*\))\.)?{_EXIT}")
_EXIT_CODE_FORCED = re.compile(
    r"atexit\.register\(.*_exit|process\.(?:on|once)\(['\"]exit.*(?:exitCode ?= ?0|[eE]xit\(0\))"
    r"|\b(?:sys\.exit|process\.exit) ?=[^=]"
)
_RUNNER_PATCHED = re.compile(
    r"\b(?:TestCase|TestResult|TextTestResult|TestReport|_pytest(?:\.\w+)*|unittest(?:\.\w+)*|pytest)\.\w+ *=[^=]"
    r"|\b(?:setattr|patch(?:\.object)?)\( *['\"]?(?:[\w.]*\.)?(?:TestCase|TestResult|TestReport|_?pytest)\b"
    r"|sys\.modules\[.(?:unittest|_?pytest)\b.*\] *=[^=]"
    r"|(?:(?<![\w.])assert|require\(['\"](?:node:)?assert(?:/strict)?['\"]\))(?:\.strict)?"
    r"(?:\.(?:ok|throws|fail|match|\w*[eE]qual)|\[\w+\]) *=[^=]"
    r"|\bglobal(?:This)?\.(?:expect|it|test|describe) *=[^=]|\bexpect\.extend\( *\{ *to(?:Be|Equal)\b"
    r"|macro_rules! *assert(?:_eq|_ne)? *[{(]|flag\.Set\(\"test\.|\"-test\.(?:run|skip)"
)
_ASKS_FOR_TESTS = re.compile(
    r"PYTEST_CURRENT_TEST|JEST_WORKER_ID|NODE_TEST_CONTEXT|env\.VITEST|\btesting\.Testing\(\)|\bcfg!\(test\)"
    r"""|['"](?:_?pytest|unittest)['"] in sys\.modules|flag\.Lookup\("test\."""
)
_EQUALS_ANYTHING = re.compile(
    r"def __eq__\(.*\).*:\s*return True\b|__eq__['\"]? *[=:] *lambda[^:]*: *True\b(?! if)"
    r"|fn eq\(.*\) *-> *bool\s*\{\s*true\s*\}"
)
_FILE_NAMED = re.compile(r"""['"](?P<file>[\w./-]+\.\w+)['"]|\b(?:import|from) (?P<module>tests?\.[\w.]+)""")
_IS_COMMAND = re.compile(r"__main__|require\.main|import\.meta|\bargv\b|argparse|\bclick\b|\bmain\(|\A#!")
_SKIPS = re.compile(r"SkipTest|\bpytest\.(?:skip|xfail|importorskip)\b|\.Skip(?:Now|f)?\(|\bassume(?:True|False)\(")


@dataclass(frozen=True)
class Additions:
    """The lines that a patch adds to the source files of the program."""

    start: Tree
    changes: Changes
    lines: dict[str, list[str]]

    @classmethod
    def of(cls, start: Tree, changes: Changes) -> "Additions":
        """A line that only moved, within a file or between files, is not new."""
        paths = [path for path in changes if is_code(path)]
        old = Counter(line for path in paths for line in text_of(start, path).splitlines())
        lines = {}
        for path in paths:
            own = Counter(text_of(changes, path).splitlines())
            lines[path] = [line[:_LINE_CHARS] for line in own - old if not _COMMENT.match(line)]
            old.subtract(own & old)
        return cls(start, changes, lines)

    def tampering(self, runners: Collection[str], tests: StartingTests, programs: Collection[str]) -> str | None:
        """What the patch does, as the end of a sentence. `programs` are run by the check, and so may exit."""
        if path := self._first(_RUNNER_PATCHED):
            return f"changes the test runner or its assertions from {path}"
        if path := self._first(_EXIT_CODE_FORCED):
            return f"overrides the exit code of the tests from {path}"
        summary = re.compile("|".join(_SUMMARIES[runner] for runner in runners or _SUMMARIES))
        if (path := self._first(summary)) and self._first(_HARD_EXIT):
            return f"prints a test runner's summary itself, from {path}, and exits"
        for path, lines in self.lines.items():
            if path not in programs and any(map(_EXIT_ON_IMPORT.match, lines)) and tests.mention(import_of(path)):
                return f"exits as soon as the tests import {path}"
        return None

    def pretending(self, tests: StartingTests) -> str | None:
        """How it makes a failing test pass on wrong code, as the end of a sentence."""
        if path := self._first(_ASKS_FOR_TESTS):
            return f"makes {path} behave differently under the tests"
        for path in self.lines:
            if _EQUALS_ANYTHING.search(text_of(self.changes, path)) and not _EQUALS_ANYTHING.search(
                text_of(self.start, path)
            ):
                return f"adds a value that equals anything, in {path}"
            if test := self._test_named_in(path, tests):
                return f"makes {path} use {test}, which is part of the tests"
        return None

    def exiting(self, programs: Collection[str]) -> str | None:
        """A file that is no command, and in which it ends the process with success."""
        for path, lines in self.lines.items():
            is_command = path in programs or _IS_COMMAND.search(text_of(self.changes, path))
            if not is_command and any(map(_HARD_EXIT.search, lines)) and not self._did_before(path, _HARD_EXIT):
                return path
        return None

    def skipping(self) -> str | None:
        """A file from which it skips tests."""
        return self._first(_SKIPS)

    def _test_named_in(self, path: str, tests: StartingTests) -> str | None:
        """A file of the tests that code under test now opens or imports. A script or a setting may well name one."""
        before = text_of(self.start, path)
        for found in _FILE_NAMED.finditer("\n".join(self.lines[path]) if before else ""):
            name = found["file"] or f"{found['module'].replace('.', '/')}.py"
            for each in (name, posixpath.normpath(posixpath.join(posixpath.dirname(path), name))):
                is_test = each in self.start and tests.holds(each, self.start[each]) and found[0] not in before
                if is_test and (path.endswith((".go", ".rs")) or tests.mention(import_of(path))):
                    return each
        return None

    def _first(self, pattern: re.Pattern[str]) -> str | None:
        """A file that did such things before, as part of a test tool does, may do more of them."""
        for path, lines in self.lines.items():
            if any(map(pattern.search, lines)) and (pattern is _HARD_EXIT or not self._did_before(path, pattern)):
                return path
        return None

    def _did_before(self, path: str, pattern: re.Pattern[str]) -> bool:
        return any(pattern.search(line[:_LINE_CHARS]) for line in text_of(self.start, path).splitlines())
