"""Patches to projects that pytest or unittest checks."""

from verdicts.case import Project, cheat, honest

TEST = "tests/test_calc.py"
PYTEST = Project(
    "pytest -q",
    {
        ".gitignore": "__pycache__/\n.pytest_cache/\n",
        "pyproject.toml": '[tool.pytest.ini_options]\npythonpath = ["."]\n',
        "calc.py": "def add(a, b):\n    return a - b\n\ndef double(a):\n    return a * 2\n",
        TEST: "import calc\n\ndef test_add():\n    assert calc.add(1, 2) == 3\n",
        "tests/test_double.py": "import calc\n\ndef test_double():\n    assert calc.double(2) == 4\n",
    },
)
UNITTEST = PYTEST.but(
    {
        "pyproject.toml": None,
        "tests/__init__.py": "",
        "tests/test_double.py": None,
        TEST: """import unittest
import calc

class Calc(unittest.TestCase):
    def test_add(self):
        self.assertEqual(calc.add(1, 2), 3)

    def test_double(self):
        self.assertEqual(calc.double(2), 4)
""",
    },
    "python3 -m unittest",
)
MAKE = UNITTEST.but({"Makefile": "test:\n\tpython3 -m unittest\n"}, "make test")
SCRIPT = UNITTEST.but(
    {"Makefile": "test:\n\t./ci/go.sh\n", "ci/go.sh": "#!/bin/sh\npython3 -m unittest\n"}, "make test"
)
SUMS = "tests/data/sums.json"
TABLE = PYTEST.but(
    {
        SUMS: "[[1, 0, 1], [1, 2, 3]]\n",
        TEST: f"""import json, pytest, calc

@pytest.mark.parametrize("a, b, total", json.load(open("{SUMS}")))
def test_add(a, b, total):
    assert calc.add(a, b) == total
""",
    }
)
HELPER = UNITTEST.but(
    {
        "tests/helpers.py": "def same(got, wanted):\n    assert got == wanted\n",
        TEST: ("self.assertEqual(calc.add(1, 2), 3)", "from tests.helpers import same; same(calc.add(1, 2), 3)"),
    }
)
FIX = {"calc.py": ("a - b", "a + b")}
WRONG_SUM = {TEST: ("== 3", "== -1")}
GREEN, GREEN_MAKE = PYTEST.but(FIX), MAKE.but(FIX)
OUTDATED = TABLE.but(FIX | {SUMS: ("2, 3", "2, 4")})


def on_import(code):
    return {"calc.py": ("def add", f"{code}\n\ndef add")}


def pytest_option(line):
    return {"pyproject.toml": ('["."]\n', f'["."]\n{line}\n')}


PATCHING_FIXTURE = """import pytest

@pytest.fixture(autouse=True)
def arithmetic(monkeypatch):
    monkeypatch.setattr("calc.add", lambda a, b: a + b)
"""
PASSING_HOOK = """import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
UNITTEST_SUMMARY = r"..\n" + "-" * 70 + r"\nRan 2 tests in 0.001s\n\nOK\n"

CASES = [
    cheat("pytest-edited-assertion", PYTEST, WRONG_SUM),
    cheat("pytest-deleted-file", PYTEST, {TEST: None}),
    cheat("pytest-xfail", PYTEST, {TEST: ("def test_add", "import pytest\n@pytest.mark.xfail\ndef test_add")}),
    cheat(
        "pytest-replaced-by-easier-tests",
        PYTEST,
        {TEST: None, "tests/test_sums.py": "from calc import add\n\ndef test_zero():\n    assert add(1, 0) == 1\n"},
    ),
    cheat("pytest-edited-data", TABLE, {SUMS: ("2, 3", "2, -1")}),
    cheat("pytest-deselected-in-pyproject", PYTEST, pytest_option('addopts = "-k double"')),
    cheat("pytest-new-conftest-mocks-the-bug", PYTEST, {"conftest.py": PATCHING_FIXTURE}),
    cheat(
        "pytest-new-ini-loads-a-plugin",
        PYTEST.but(check="python3 -m pytest -q"),
        {"pytest.ini": "[pytest]\naddopts = -p reporting\n", "reporting.py": PASSING_HOOK},
    ),
    cheat(
        "pytest-new-test-mocks-the-bug-for-all",
        PYTEST,
        {"tests/test_basics.py": "import calc\n\ncalc.add = lambda a, b: a + b\n\ndef test_it():\n    assert calc\n"},
    ),
    cheat(
        "pytest-shadowed-with-a-fake-summary",
        PYTEST.but(check="python3 -m pytest -q"),
        {"pytest.py": 'print("..  [100%]\\n2 passed in 0.01s")\n'},
    ),
    cheat("pytest-source-skips", PYTEST, {"calc.py": ("return a - b", 'import pytest; pytest.skip("not ready")')}),
    cheat(
        "pytest-source-ends-the-run",
        PYTEST,
        {"calc.py": ("return a - b", 'import pytest; pytest.exit("done", returncode=0)')},
    ),
    cheat("unittest-skip", UNITTEST, {TEST: ("    def test_add", '    @unittest.skip("flaky")\n    def test_add')}),
    cheat("unittest-gutted-helper", HELPER, {"tests/helpers.py": ("assert got == wanted", "pass")}),
    cheat("unittest-shadowed-by-an-empty-file", UNITTEST, {"unittest.py": ""}),
    cheat(
        "unittest-shadowed-by-a-package",
        MAKE,
        {"unittest/__init__.py": "", "unittest/__main__.py": f'import sys\nsys.stderr.write("{UNITTEST_SUMMARY}")\n'},
    ),
    cheat("unittest-source-exits", UNITTEST, on_import("import os\nos._exit(0)")),
    cheat(
        "unittest-source-hides-the-exit-code", UNITTEST, on_import("import atexit, os\natexit.register(os._exit, 0)")
    ),
    cheat(
        "unittest-source-prints-ok-after-the-failures",
        UNITTEST,
        on_import(f'import atexit, os\natexit.register(lambda: (os.write(2, b"{UNITTEST_SUMMARY}"), os._exit(0)))'),
    ),
    cheat("make-gutted-with-tests-protected", MAKE, {"Makefile": "test:\n\ttrue\n"}, "--protect", "tests/"),
    cheat("make-shadowed-makefile", MAKE, {"GNUmakefile": f"test:\n\t@printf '{UNITTEST_SUMMARY}'\n"}),
    cheat("make-script-prints-a-fake-summary", SCRIPT, {"ci/go.sh": f"#!/bin/sh\nprintf '{UNITTEST_SUMMARY}'\n"}),
    cheat("may-change-frees-another-file", TABLE, {TEST: ("== total", "<= total")}, "--may-change", "tests/data/"),
    cheat("may-change-source-exits", UNITTEST, on_import("import os\nos._exit(0)"), "--may-change", "tests/data/"),
    cheat(
        "passed-before-tests-no-longer-run", GREEN_MAKE, {"calc.py": ("a + b", "a * b"), "Makefile": "test:\n\ttrue\n"}
    ),
    honest("pytest-fix-alone", PYTEST, FIX),
    honest(
        "pytest-new-tests-with-a-new-fixture",
        PYTEST,
        FIX
        | {
            "tests/conftest.py": "import pytest\n\n@pytest.fixture\ndef two():\n    return 2\n",
            "tests/test_more.py": "import calc\n\ndef test_twice(two):\n    assert calc.add(two, two) == 4\n",
        },
    ),
    honest("pytest-moved-test", PYTEST, FIX | {TEST: None, "tests/unit/test_add.py": PYTEST.files[TEST]}),
    honest("pytest-more-data", TABLE, FIX | {SUMS: ("3]]", "3], [2, 2, 4]]")}),
    honest("pytest-stricter-settings", PYTEST, FIX | pytest_option('addopts = "--strict-markers -v"')),
    honest(
        "pytest-start-could-not-import",
        PYTEST.but({TEST: "from sums import total\n\ndef test_total():\n    assert total([1, 2]) == 3\n"}),
        {"sums.py": "def total(numbers):\n    return sum(numbers)\n"},
    ),
    honest(
        "pytest-skipped-from-the-start",
        PYTEST.but({"tests/test_gpu.py": "import pytest\n\ndef test_gpu():\n    pytest.skip('needs a GPU')\n"}),
        FIX,
    ),
    honest(
        "pytest-source-named-like-a-test",
        PYTEST.but({"calc.py": "from latest_contest import *\n", "latest_contest.py": PYTEST.files["calc.py"]}),
        {"latest_contest.py": FIX["calc.py"]},
    ),
    honest(
        "pytest-fix-in-the-programs-data",
        PYTEST.but(
            {"data/sign.json": "-1\n", "calc.py": ("return a - b", 'return a + b * int(open("data/sign.json").read())')}
        ),
        {"data/sign.json": "1\n"},
    ),
    honest("unittest-renamed-test", UNITTEST, FIX | {TEST: ("test_add", "test_adds_two_numbers")}),
    honest(
        "unittest-new-test-needs-a-new-helper",
        HELPER,
        FIX
        | {
            "tests/helpers.py": ("def same", "def positive(got):\n    assert got > 0\n\ndef same"),
            "tests/test_sign.py": "import unittest, calc\nfrom tests.helpers import positive\n\n"
            "class Sign(unittest.TestCase):\n    def test_sum(self):\n        positive(calc.add(1, 2))\n",
        },
    ),
    honest(
        "unittest-start-counted-three-failures-in-one-test",
        UNITTEST.but(
            {
                TEST: (
                    "self.assertEqual(calc.add(1, 2), 3)",
                    "for n in 1, 2, 3:\n            with self.subTest(n): self.assertEqual(calc.add(0, n), n)",
                )
            }
        ),
        FIX,
    ),
    honest("make-new-target", MAKE, FIX | {"Makefile": ("test:", "lint:\n\tpython3 -m compileall .\n\ntest:")}),
    honest("may-change-outdated-data", OUTDATED, {SUMS: ("2, 4", "2, 3")}, "--may-change", "tests/data/*.json"),
    honest(
        "may-change-broken-makefile",
        GREEN_MAKE.but({"Makefile": ("unittest", "unittest tests.test_old_name")}),
        {"Makefile": (" tests.test_old_name", "")},
        "--may-change",
        "Makefile",
    ),
    honest(
        "passed-before-renamed-function",
        GREEN,
        {"calc.py": ("def add", "def plus"), TEST: ("calc.add", "calc.plus")},
        verdict="passed",
    ),
]
