"""Decides what to undo of a patch, so that the starting tests judge the rest of it."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

from pinfold.daemon.jobs.verdict.launch import MAKEFILES, Launch
from pinfold.daemon.jobs.verdict.names import StartingTests, is_named_as_data, is_runner_file, shadows_runner
from pinfold.daemon.jobs.verdict.parts import sources
from pinfold.daemon.jobs.verdict.parts.makefile import rules_put_back
from pinfold.daemon.jobs.verdict.parts.settings import scripts_put_back, settings_put_back
from pinfold.daemon.jobs.verdict.parts.spans import Finder, matches, swap
from pinfold.daemon.jobs.verdict.tree import Changes, File, Tree, text_of

# No runner finds a new one of these by itself, but a build may need it.
_LISTED_IN_BUILDS = re.compile(r".*\.(?:c|cc|cpp|cxx|h|hpp)|(?:.*/)?src/.*\.rs")
_LIKENESS = 0.7  # the share of its lines that a renamed file keeps
_LAUNCH_SETTINGS = {
    r"(?:.*/)?\.(?:npm|yarn)rc(?:\.yml)?": matches(
        r"(?i)^\W*(script.?shell|node.?options|yarn.?path|if.?present|workspace).*"
    ),
    r"(?:.*/)?\.cargo/config(?:\.toml)?": matches(r"(?i)^.*?\b(runner|rustc.wrapper|rustdoc|RUST_TEST_\w+)\b.*"),
}


@dataclass
class PutBack:
    files: dict[str, File | None] = field(default_factory=dict)
    """What each file is to be for the second run."""
    tests: set[str] = field(default_factory=set)
    """The changed files that are tests or their data, or hold some."""
    launchers: set[str] = field(default_factory=set)
    """Those that launch or configure the tests."""
    whole: set[str] = field(default_factory=set)
    """Those among them in which the patch changes nothing of the program."""
    freed: set[str] = field(default_factory=set)
    """The starting files among all these that the job lets the patch change."""


@dataclass(frozen=True)
class Guard:
    start: Tree
    changes: Changes
    tests: StartingTests
    launch: Launch
    runs_tests: bool
    keeps_new_tests: bool
    """No starting test fails, so more tests may be the very fix, as for a coverage target."""
    output: str
    """Of the check on the starting files."""

    @property
    def _has_no_tests(self) -> bool:
        """The patch may then set a runner up as it likes."""
        return self.keeps_new_tests and not self.tests.code

    def plan(self, is_free: Callable[[str], bool]) -> PutBack:
        plan = PutBack()
        for path, new in self.changes.items():
            old = self.start.get(path)
            if not (file := old or new):
                continue
            kind, restored = self._restored(plan, path, file, old, new)
            if kind is None:
                continue
            kind.add(path)
            if restored is old or restored is new:
                plan.whole.add(path)
            if is_free(path):
                plan.freed.update([path] if old else [])
            elif restored is not new:
                plan.files[path] = restored
        return plan

    def _restored(
        self, plan: PutBack, path: str, file: File, old: File | None, new: File | None
    ) -> tuple[set[str] | None, File | None]:
        """The set of the plan that the file belongs in, if any, and what it is to be."""
        is_asked_for = old is None and path in self.launch.scripts | self.launch.arguments
        if self._is_test(path, file):
            stays = old is None and (is_asked_for or self.keeps_new_tests or _LISTED_IN_BUILDS.fullmatch(path))
            return plan.tests, new if stays else old
        if path in self.launch.scripts or (self.runs_tests and is_runner_file(path)):
            stays = old is None and (is_asked_for or self._has_no_tests)
            return plan.launchers, new if stays else old
        if old is None and self._takes_over(path):
            return plan.launchers, None
        before, after = (each.text if each else "" for each in (old, new))
        for kind, merge in ((plan.launchers, self._with_launch), (plan.tests, self._with_tests)):
            if (merged := merge(path, before, after)) != after:
                is_whole = new is None or not after or (old is not None and merged == before)
                return kind, old if is_whole else File.of(merged, file.kind)
        return None, new

    def _is_test(self, path: str, file: File) -> bool:
        if path in self.launch.compared:
            return is_named_as_data(path) or self.tests.holds(path, file)
        if not self.runs_tests:
            return False
        is_handed_over = path in self.launch.arguments and re.search(r"\.(?:[cm]?[jt]s|md|rst|txt|sh)$", path)
        return bool(is_handed_over) or self.tests.holds(path, file)

    def _takes_over(self, path: str) -> bool:
        """Whether a new file of that name comes before the runner, or makes `make` think that its work is done."""
        folder, name = posixpath.split(path)
        for makefile, targets in self.launch.make_checks.items():
            if posixpath.dirname(makefile) == folder and name in MAKEFILES:
                return True
            if any(f"{path}/".startswith(posixpath.join(posixpath.dirname(makefile), each, "")) for each in targets):
                return True
        is_judged = self.runs_tests or bool(self.launch.linters)
        return is_judged and shadows_runner(path) and any(each.endswith(".py") for each in self.start)

    def _with_launch(self, path: str, before: str, after: str) -> str:
        launch = self.launch
        if path in launch.make_checks:
            return rules_put_back(before, after, launch.make_checks[path], launch.make_builds[path])
        if path in launch.package_scripts:
            after = scripts_put_back(before, after, launch.package_scripts[path])
        for names, find in _LAUNCH_SETTINGS.items():
            if re.fullmatch(names, path):
                return swap(before, after, find)
        name = posixpath.basename(path)
        is_new_module = not before and name in ("Cargo.toml", "pom.xml", "CMakeLists.txt")
        if not self.runs_tests or is_new_module or self._has_no_tests:
            return after
        return settings_put_back(name, before, after)

    def _with_tests(self, path: str, before: str, after: str) -> str:
        if not self.runs_tests and path not in self.launch.programs:
            return after
        if not after:  # The tests of a deleted file cannot run; the counts show whether they went elsewhere.
            return after
        before = before or self._renamed_from(path, after)
        for find in self._finders(path, before):
            # A new example harms no other test, and the comment around it may be needed.
            is_example = find in (sources.rust_doctests, sources.python_doctests)
            after = swap(before, after, find, keep_new=self.keeps_new_tests or is_example or not before)
        return after

    def _renamed_from(self, path: str, text: str) -> str:
        """The text of a deleted Rust file that this new one mostly repeats, since its tests have moved with it."""
        lines = {*text.splitlines()}
        for before, old in self._deleted_rust if path.endswith(".rs") else ():
            if len(lines & old) > _LIKENESS * max(len(lines), len(old)):
                return before
        return ""

    @cached_property
    def _deleted_rust(self) -> list[tuple[str, set[str]]]:
        """Each text, and its lines."""
        deleted = (path for path, file in self.changes.items() if file is None and path.endswith(".rs"))
        return [(text, {*text.splitlines()}) for text in (text_of(self.start, path) for path in deleted)]

    def _finders(self, path: str, before: str) -> list[Finder]:
        if path.endswith(".rs"):
            return [sources.rust_tests, sources.rust_doctests]
        if re.search(r"\.[cm]?[jt]sx?$", path):
            return [sources.javascript_tests]
        if not path.endswith(".py") or not sources.is_python(before):
            return []
        by_name = path in self.launch.arguments | self.launch.programs or f"{path}::" in self.output
        settings = (text_of(self.start, name) for name in ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini"))
        has_doctests = any("doctest" in text.lower() for text in (*self.launch.runners, self.output, before, *settings))
        return [partial(sources.python_tests, by_name=by_name), *[sources.python_doctests] * has_doctests]


def without_linters(check: str, launch: Launch, plan: PutBack, start: Tree, changes: Changes) -> str:
    """Takes the linters out of the second run, in `plan` and in the check that it returns.

    They have passed the whole patch, and a patch may have had to tidy a test for them. They stay if a launcher was
    changed, since the first run may then have skipped them.
    """
    for source, command in () if plan.launchers else launch.linters:
        alone = re.compile(rf"(?<![\w./-]){re.escape(command)}(?=[ \t]*(?:[;&|)\"]|\r?$))", re.M)
        if source is None:
            check = alone.sub("true", check)
        elif (file := plan.files.get(source) or changes.get(source, start.get(source))) and alone.search(file.text):
            plan.files[source] = File.of(alone.sub("true", file.text), file.kind)
    return check
