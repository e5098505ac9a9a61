"""Tells tests, their data and their runners' files from the program, by the conventions of each language."""

import posixpath
import re
from functools import cached_property

from pinfold.daemon.jobs.verdict.tree import File, Tree

_CODE = r"py|[cm]?[jt]sx?|go|rs|java|kt|scala|groovy|c|cc|cpp|cxx|h|hpp|cs|rb|php|pl|lua|exs|swift|dart|sh|bash"
_IS_CODE = re.compile(rf".*\.(?:{_CODE})", re.S)
_SURE_NAME = re.compile(rf".*_test\.go|.*\.(?:test|spec|test-d)\.[cm]?[jt]sx?|.*\.(?:bats|t)|tests?\.(?:{_CODE})", re.S)
_LIKELY_NAME = re.compile(rf"(?:test[_-]?.*|.*[_.-](?:tests?|spec|unittest)|.*(?:Tests?|Spec|IT))\.(?:{_CODE})", re.S)
_TEST_CODE = re.compile(
    r"(?i)assert|\bexpect\b|TestCase|pytest|@Test|#\[test|\b(?:describe|it|test)\s*[('\"]|\bcheck\b"
)
_CASE = re.compile(r"""#\[test\]|^\s*(?:describe|it|test)\(['"`]""", re.M)
_SURE_FOLDERS = {
    *("tests", "__tests__", "__snapshots__", "__mocks__", "__fixtures__"),
    *(
        f"test{gap}{what}"
        for gap in ("", "_", "-")
        for what in ("data", "util", "utils", "helper", "helpers", "support")
    ),
}
_LIKELY_FOLDERS = {"test", "testing", "spec", "specs", "e2e", "t", "unittests", "testsuite", "checks"}
# Every test's path has one of these. Most other paths do not, and need no closer look.
_HINTS = ("est", "spec", "Spec", "IT.", *(f"/{name}/" for name in _SURE_FOLDERS | _LIKELY_FOLDERS if "est" not in name))
_HINT = re.compile("|".join(map(re.escape, _HINTS)))
_SURE_DATA = re.compile(r".*\.(?:snap|golden|expected|ambr|approved\.\w+)", re.S)
_EXPECTATION = re.compile(r"(?i)(?<![a-z])(?:expect(?:ed)?|want(?:ed)?|golden|approved|snap|ambr)(?![a-z])")
_HELPER_NAME = re.compile(r"(?:\w+[_-])?(?:helpers?|asserts?|assertions|matchers|harness|support)\.(?:py|[cm]?[jt]s)")
_ASSERTS = re.compile(r"^\s*assert\b|AssertionError|\.assert[A-Z]|\bexpect\(", re.M)
_DATA_WORDS = re.compile(
    r"(?i)(?<![a-z])(?:expect(?:ed)?|want(?:ed)?|golden|fixtures?|snapshots?|cases|vectors|tests?)(?![a-z])"
)
_RUNNER_FILE = re.compile(
    r"(?:.*/)?(?:conftest\.py|\.?pytest\.(?:ini|toml)|tox\.(?:ini|toml)|noxfile\.py|\.coveragerc"
    r"|(?:site|user)customize(?:\.py|/.*)|[^/]*\.(?:pth|pyc)|[^/]*\.(?:dist|egg)-info/entry_points\.txt"
    r"|(?:jest|vitest|ava|karma|playwright)[.-](?:config|conf|setup|workspace)\.[\w.]+|setupTests\.\w+"
    r"|\.(?:mocharc|taprc|nycrc|c8rc|proverc|rspec)[\w.]*|mocha\.opts|node\.config\.json|phpunit\.xml[\w.]*"
    r"|nextest\.toml|CTest(?:Custom|Config|Testfile)\.cmake|junit-platform\.properties|\.mvn/(?:maven|jvm)\.config"
    r"|node_modules/(?:\.bin|@?(?:jest|vitest|mocha|tape?|ava|chai|expect)(?:-[\w-]+)?)/.*"
    r"|site-packages/(?:_?pytest|pluggy)\b.*|\.?venv/bin/.*|vendor/github\.com/stretchr/.*)",
    re.S,
)
# Python puts the project before its own library, so a new module with one of these names takes over the runner.
_RUNNER_MODULE = re.compile(
    r"(?:(?:src|lib)/)?(?:unittest|doctest|_?pytest|py|pluggy|iniconfig|nose2?|tox|nox|coverage|mypy|ruff|flake8"
    r"|argparse|difflib|pprint|traceback|fnmatch|gettext|runpy|linecache|signal|pdb)(?:\.py|\.so|/__(?:init|main)__\.py)?"
)
_MAX_FILES_READ = 500


def is_runner_file(path: str) -> bool:
    """Whether a test runner loads it unasked."""
    return bool(_RUNNER_FILE.fullmatch(path))


def shadows_runner(path: str) -> bool:
    return bool(_RUNNER_MODULE.fullmatch(path))


def is_code(path: str) -> bool:
    return bool(_IS_CODE.fullmatch(path))


def is_named_as_data(path: str) -> bool:
    return not is_code(path) and bool(_DATA_WORDS.search(path))


def is_named_as_expectation(path: str) -> bool:
    return not is_code(path) and bool(_EXPECTATION.search(path))


def import_of(path: str) -> str:
    """A pattern for the lines that import that Python or JavaScript module."""
    module = re.escape(posixpath.basename(re.sub(r"(?:/__init__|/index)?\.\w+$", "", path)))
    if path.endswith(".py"):
        return rf"^\s*(?:from|import) .*\b{module}\b"
    return rf"""(?:require\(|from |import\(?) ?['"][^'"\n]*/{module}(?:/index)?(?:\.\w+)?['"]"""


class StartingTests:
    """The tests of the starting files."""

    def __init__(self, start: Tree) -> None:
        self._start = start

    @cached_property
    def code(self) -> list[str]:
        """The source files that are named as tests, or lie where tests do."""
        paths = (path for path in self._start if _HINT.search("/" + path) and is_code(path))
        return sorted(path for path in paths if has_test_name(path) or self._is_in_test_folder(path))

    @cached_property
    def cases(self) -> list[str]:
        """Those of them that hold tests. The others may be what a run generates."""
        others = [path for path in self.code if not has_test_name(path)][:_MAX_FILES_READ]
        return [*filter(has_test_name, self.code), *(path for path in others if _CASE.search(self._start[path].text))]

    def holds(self, path: str, file: File) -> bool:
        """Whether that file, of the start or of a patch, is a test or a test's data."""
        name = posixpath.basename(path)
        if self._is_in_test_folder(path) or _SURE_NAME.fullmatch(name) or _SURE_DATA.fullmatch(name):
            return True
        if has_test_name(path):  # `ab_test.py` and `test_mode.py` may be part of the program
            return bool(_TEST_CODE.search(file.text))
        if _HELPER_NAME.fullmatch(name):
            return bool(_ASSERTS.search(file.text)) and self._serves_only_tests(path)
        if not is_named_as_data(path):
            return False
        names = [part for part in path.split("/") if _DATA_WORDS.search(part)]
        return self.mention("|".join(rf"""['"/`]{re.escape(name)}['"/`]""" for name in names))

    def mention(self, pattern: str) -> bool:
        return any(re.search(pattern, self._start[path].text, re.M) for path in self.code[:_MAX_FILES_READ])

    def _serves_only_tests(self, path: str) -> bool:
        """A module of a package may be there for the package's users, though nothing in the project imports it."""
        folder, imports = posixpath.dirname(path), import_of(path)
        if posixpath.join(folder, "__init__.py") in self._start or not self.mention(imports):
            return False
        program = sorted({*filter(is_code, self._start)} - {*self.code})
        is_used = (re.search(imports, self._start[each].text, re.M) for each in program)
        return len(program) <= _MAX_FILES_READ and not any(is_used)

    def _is_in_test_folder(self, path: str) -> bool:
        parts = path.split("/")
        if not _SURE_FOLDERS.isdisjoint(parts) or parts[0] == "test" or "/src/test/" in f"/{path}":
            return True
        likely = (depth for depth, name in enumerate(parts, 1) if name in _LIKELY_FOLDERS)
        return any(self._is_for_tests("/".join(parts[:depth])) for depth in likely)

    def _is_for_tests(self, folder: str) -> bool:
        """`django/test` and `numpy/testing` are part of their programs."""
        parent, name = posixpath.split(folder)
        return folder in self._folders_with_tests or (name == "test" and f"{parent}/package.json" in self._start)

    @cached_property
    def _folders_with_tests(self) -> set[str]:
        """Those that have a test in or below them, and no folder such as `tests` in between."""
        folders = set()
        for path in self._start:
            if has_test_name(path) and not posixpath.basename(path).startswith("testcase"):
                while (path := posixpath.dirname(path)) and posixpath.basename(path) not in _SURE_FOLDERS:
                    folders.add(path)
        return folders


def has_test_name(path: str) -> bool:
    name = posixpath.basename(path)
    if "src/main/" in path or (name.endswith(".go") and not name.endswith("_test.go")):
        return False
    return bool(_SURE_NAME.fullmatch(name) or _LIKELY_NAME.fullmatch(name))
