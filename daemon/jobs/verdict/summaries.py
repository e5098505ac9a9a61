"""Counts the tests in what the common runners print. Any line may be hostile, so no pattern backtracks far."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass

# Only these lines matter to the readers below, so a long output is cut down to them.
TELLING_LINES = (
    r"\d (?:passed|failed|skipped|errors?|xfailed|xpassed|deselected|passing|pending|failing|total|tests?)\b|[Nn]o test"
    r"|^(?:ok|not ok|OK|FAIL|SUBFAIL|ERROR:|failures:|--- (?!\w+: \S+/)|----|===+ (?!RUN|PAUSE|CONT|NAME)|___|1\.\.)"
    r"|^(?:TAP version|Files=|Result:|[✔✖] \S+\.[cm]?[jt]s)|Tests run:|\"Output\":\"(?:---|ok|FAIL)|\(Wstat:"
    r"|^[#\u2139] (?:tests|suites|pass|fail|cancelled|skipped|todo|duration_ms) |\((?:Skipped|Disabled)\)"
)

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\(B|\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\))")
# What turbo, pnpm, lerna and docker compose put before each line of a package's output.
_LABEL = re.compile(r"^(?:[\w@/.-]+[: ]test[\w:-]*: |[\w.-]+-\d+ +\| )", re.M)
_LINE_CHARS = 400
_NUMBER = r"\d{1,9}"


@dataclass(frozen=True)
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    extra: int = 0
    """How many of the passed and failed are no tests of their own: files, subtests, errors in a tear-down."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def ran(self) -> int:
        """The least that it can be, so that a repaired file never seems to have lost tests."""
        return max(self.passed + self.failed - self.extra, 0)


Tallies = dict[str, Tally]
"""By runner. Several summaries of one runner are added up."""


def total(tallies: Iterable[Tally]) -> Tally:
    return sum(tallies, Tally())


def plain(output: str) -> str:
    """Without colours."""
    return _ESCAPES.sub("", output)


def read_tallies(*outputs: str, reports: str = "") -> Tallies:
    """The outputs are views of one run, so the fullest counts. `reports` has the tags of JUnit's XML reports."""
    found: Tallies = {}
    for output in outputs:
        lines = (line[:_LINE_CHARS].rstrip() for line in re.split(r"\r*\n|\r", plain(output)))
        text = "\n".join(_without_quotations(_LABEL.sub("", line) for line in lines)) + "\n"
        for runner, reader in _READERS.items():
            if tallies := list(reader(text)):
                found[runner] = max(total(tallies), found.get(runner, Tally()), key=lambda each: sum(astuple(each)))
    # Gradle, and Maven with `-q`, print counts only when a test fails.
    for runner in ("Maven", "Gradle"):
        if tags := re.findall(rf"^{runner} (.*)", reports, re.M):
            found[runner] = total(map(_junit_report, tags))
    if "ctest" in found:  # it shows the summaries of its tests only when they fail
        return {"ctest": found["ctest"]}
    return found


def _without_quotations(lines: Iterable[str]) -> Iterator[str]:
    """Leaves out what pytest and cargo quote of a failed test's output, which may be another run's summary."""
    quoted: list[str] = []
    depth = 0
    for line in lines:
        if quoted and re.match(r"=+ test session starts", line):
            depth += 1
        elif depth:
            depth -= bool(_PYTEST.match(line))
        elif re.match(r"-+ Captured \w+ \w+ -+$|---- \S+ stdout ----$", line):
            quoted = [""]
        elif re.match(r"=+ .* =+$|_+ .* _+$|failures:$|successes:$", line):
            quoted = []
        if quoted:
            quoted.append(line)
        else:
            yield line
    yield from quoted  # a quotation with no end has swallowed the real summary


def _counts(text: str, pattern: str = rf"(?P<number>{_NUMBER}) (?P<word>[a-z]+(?: [a-z]+)?)") -> Callable[..., int]:
    """A function that adds up the numbers beside the words that it is given."""
    pairs = [(found["word"], int(found["number"])) for found in re.finditer(pattern, text)]
    return lambda *words: sum(number for word, number in pairs if word in words)


_PYTEST_COUNT = rf"{_NUMBER} (?:subtests? )?(?:passed|failed|skipped|deselected|x\w+ed|warnings?|errors?|reruns?)"
_PYTEST = re.compile(rf"^(?:=+ )?(no tests ran|{_PYTEST_COUNT}(?:, {_NUMBER} [a-z ]+?)*) in [\d.]+ ?s", re.M)


def _pytest(text: str) -> Iterator[Tally]:
    subtests = len(re.findall(r"^SUBFAIL", text, re.M))
    for found in _PYTEST.finditer(text):
        count = _counts(found[1])
        passed, failed, errors = count("passed", "xpassed"), count("failed"), count("error", "errors")
        extra = min(subtests, failed)
        subtests -= extra
        yield Tally(passed, failed + errors, count("skipped", "xfailed"), extra + errors)


def _unittest(text: str) -> Iterator[Tally]:
    ending = r"(?:\n+(?:OK|FAILED|NO TESTS RAN)(?: \((.*)\))?$)?"
    for found in re.finditer(rf"Ran ({_NUMBER}) tests? in [\d.]+s${ending}", text, re.M):
        count = _counts(found[2] or "", rf"(?P<word>[a-z]+(?: [a-z]+)?)=(?P<number>{_NUMBER})")
        failed, skipped = count("failures", "errors", "unexpected successes"), count("skipped", "expected failures")
        ran = max(int(found[1]) - skipped, 0)
        yield Tally(max(ran - failed, 0), failed, skipped, max(failed - ran, 0))
    if unloaded := len(re.findall(r"^ERROR: \S+ \(unittest\.loader\._FailedTest", text, re.M)):
        yield Tally(extra=unloaded)


def _jest(text: str) -> Iterator[Tally]:
    for found in re.finditer(r"^(?:Test Suites: +(.*)\n)?Tests: +(.*\d total)$|^No tests found\b", text, re.M):
        yield _files_and_tests(found[1] or "", found[2] or "")


def _vitest(text: str) -> Iterator[Tally]:
    summary = r"^(?: Test Files  (.*)\n)? +Tests  (no tests|\d.*\(\d+\))$|^No test files found\b"
    for found in re.finditer(summary, text, re.M):
        yield _files_and_tests(found[1] or "", found[2] or "")


def _files_and_tests(files: str, tests: str) -> Tally:
    count = _counts(tests)
    unloaded = max(_counts(files)("failed") - count("failed"), 0)
    return Tally(count("passed"), count("failed") + unloaded, count("skipped", "todo", "expected fail"), unloaded)


def _mocha(text: str) -> Iterator[Tally]:
    summary = rf"^  {_NUMBER} passing \(\d+\w+\)(?:\n  {_NUMBER} (?:pending|failing)){{0,2}}$"
    no_test = r'^ +\d+\) (?:"after (?:all|each)" hook|Uncaught error outside)|^ +Error: done\(\) called multiple times'
    hooks = len(re.findall(no_test, text, re.M))
    for found in re.finditer(summary, text, re.M):
        count = _counts(found[0])
        yield Tally(count("passing"), count("failing"), count("pending"), hooks)
        hooks = 0


_NODE = re.compile(r"^[#\u2139] tests \d+\n[#\u2139] suites \d+\n(?:[#\u2139] \w+ [\d.]+\n){1,8}", re.M)


def _node(text: str) -> Iterator[Tally]:
    """A file that reports no test, such as one that exits early, is itself listed as a test."""
    files = len(set(re.findall(r"^(?:(?:not )?ok \d+ -|[✔✖]) (\S+\.[cm]?[jt]sx?)(?: \(.*\))?$", text, re.M)))
    for found in _NODE.finditer(text):
        count = _counts(found[0], rf"(?P<word>[a-z]+) (?P<number>{_NUMBER})")
        yield Tally(count("pass"), count("fail", "cancelled"), count("skipped", "todo"), files)
        files = 0


def _tap(text: str) -> Iterator[Tally]:
    if harness := re.findall(rf"^Files=\d+, Tests=({_NUMBER}),.*\nResult: (\w+)", text, re.M):
        failed = sum(map(int, re.findall(rf"\(Wstat: .* Failed: ({_NUMBER})\)$", text, re.M)))
        ran, has_failed = sum(int(each[0]) for each in harness), any(each[1] == "FAIL" for each in harness)
        yield Tally(max(ran - failed, 0), max(failed, has_failed), extra=has_failed and not failed)
        return
    for has_header, stream in enumerate(text.split("TAP version ")):
        if _NODE.search(stream):
            continue
        points = re.findall(r"^(not )?ok \d+\b(.*)", stream, re.M)
        plans = re.findall(rf"^1\.\.({_NUMBER})\b", stream, re.M)
        judged = [bool(is_failure) for is_failure, rest in points if not re.search(r"(?i)# *(skip|todo)", rest)]
        missing = max(sum(map(int, plans)) - len(points), 0)
        is_cut_short = bool(has_header and not plans)
        # Tape numbers assertions, and one such as `t.fail()` is there only while its test fails.
        extra = judged.count(True) if re.search(r"^# pass  \d", stream, re.M) else 0
        if points or plans:
            failed = judged.count(True) + missing + is_cut_short
            yield Tally(judged.count(False), failed, len(points) - len(judged), extra + is_cut_short)


def _go(text: str) -> Iterator[Tally]:
    """Subtests are left out. Without `-v` only failed tests are named, and a package that passes counts as one."""
    text = re.sub(r'^\{.*"Output":"(.*?)(?:\\n)?"\}$', lambda found: found[1].replace(r"\t", "\t"), text, flags=re.M)
    packages = re.findall(r"^(ok  |FAIL|\?   )\t\S+[\t ](.*)", text, re.M)
    results = re.findall(r"--- (PASS|FAIL|SKIP): [^/\s]+ \([\d.]+s\)$", text, re.M)
    passed, failed, skipped = map(results.count, ("PASS", "FAIL", "SKIP"))
    broken = max(sum(word == "FAIL" for word, _ in packages) - failed, 0)
    if passed or skipped or "=== RUN" in text:
        yield Tally(passed, failed + broken, skipped, broken)
    elif packages:
        whole = sum(word == "ok  " and "[no tests" not in rest for word, rest in packages)
        yield Tally(whole, failed + broken, extra=whole + failed + broken)


def _cargo(text: str) -> Iterator[Tally]:
    nextest = re.findall(r"^ +Summary \[.*\] [\d/]+ tests? run: (.*)", text, re.M)
    for summary in nextest or re.findall(r"^test result: (?:ok|FAILED)\. (.*)", text, re.M):
        count = _counts(summary)
        yield Tally(count("passed"), count("failed", "timed out"), count("ignored", "skipped"))


def _maven(text: str) -> Iterator[Tally]:
    """The line of each class goes on with its time, and is left out."""
    for found in re.finditer(
        r"^(?:\[\w+\] )?(Tests run: \d+(?:, (?:Failures|Errors|Skipped|Flakes): \d+)+)$", text, re.M
    ):
        count = _counts(found[1], rf"(?P<word>\w+): (?P<number>{_NUMBER})")
        yield _from_total(count("run"), count("Failures", "Errors"), count("Skipped"))


def _gradle(text: str) -> Iterator[Tally]:
    for found in re.finditer(r"^\d+ tests? completed, .*", text, re.M):
        count = _counts(found[0])
        yield _from_total(count("test completed", "tests completed"), count("failed"), count("skipped"))


def _junit_report(tag: str) -> Tally:
    count = _counts(tag, rf'(?P<word>\w+)="(?P<number>{_NUMBER})"')
    return _from_total(count("tests"), count("failures", "errors"), count("skipped"))


def _ctest(text: str) -> Iterator[Tally]:
    """Its total has the skipped tests, but not the disabled ones."""
    skipped, disabled = (len(re.findall(rf"^\t *\d+ - .* \({word}\)", text, re.M)) for word in ("Skipped", "Disabled"))
    summary = rf"^\d+% tests passed(?:, ({_NUMBER}) tests failed)? out of ({_NUMBER})|^No tests were found!!!"
    for found in re.finditer(summary, text, re.M):
        yield _from_total(int(found[2] or 0) + disabled, int(found[1] or 0), skipped + disabled)
        skipped = disabled = 0


def _from_total(tests: int, failed: int, skipped: int) -> Tally:
    return Tally(max(tests - failed - skipped, 0), failed, skipped)


_READERS: dict[str, Callable[[str], Iterator[Tally]]] = {
    "pytest": _pytest,
    "unittest": _unittest,
    "jest": _jest,
    "vitest": _vitest,
    "mocha": _mocha,
    "node:test": _node,
    "TAP": _tap,
    "go test": _go,
    "cargo": _cargo,
    "Maven": _maven,
    "Gradle": _gradle,
    "ctest": _ctest,
}
