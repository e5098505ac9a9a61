"""What is put back for the second run, on files in memory."""

import base64
import json
import tomllib

import pytest

from pinfold.daemon.jobs.verdict.review import review
from pinfold.daemon.jobs.verdict.rules import Rules
from pinfold.daemon.jobs.verdict.running import Baseline, Run
from pinfold.daemon.jobs.verdict.start_faults import start_fault
from pinfold.daemon.jobs.verdict.summaries import read_tallies
from pinfold.daemon.jobs.verdict.task import Task
from pinfold.daemon.jobs.verdict.tree import File

TEST = "from calc import add\ndef test(): assert add(1, 2) == 3, open('cases.json')\n"
PYTHON = {"calc.py": "", "tests/test_calc.py": TEST}


def tree(files):
    return {path: None if text is None else File.of(text) for path, text in files.items()}


def reviewed(check, start, patch, output="1 failed in 1s", exit_code=1):
    before = Baseline(exit_code=exit_code, output=output, tallies=read_tallies(output))
    return review(check, before, lambda path: False, tree(start), tree({"fix": "real", **patch}))


def put_back(*arguments, **more):
    second = reviewed(*arguments, **more).second_run
    changes = json.loads(second.changes) if second else []
    return {path: file and base64.b64decode(file[1]).decode() for path, file in changes}


@pytest.mark.parametrize(
    "path",
    [
        *("tests/test_calc.py", "tests/data/sum.txt", "pkg/tests/helpers.py", "test/util.js", "calc_test.go"),
        *("src/a.test.ts", "lib/__snapshots__/a.snap", "core/src/test/java/A.java", "test_more.py", "cases.json"),
        *("conftest.py", "pytest.ini", "sitecustomize.py", "jest.config.js", "node_modules/.bin/jest"),
    ],
)
def test_tests_their_data_and_runner_files_are_put_back(path):
    assert put_back("pytest", {**PYTHON, path: "assert old"}, {path: "assert new"}) == {path: "assert old"}
    if path not in PYTHON:
        assert put_back("pytest", PYTHON, {path: "assert new"}) == {path: None}


@pytest.mark.parametrize(
    "path",
    [
        *("calc.py", "README.md", "config.json", "contest.py", "ab_test.py", "pkg/testing/tools.py", "queue.py"),
        *("pkg/signal.py", "app/fixtures/users.json", "spec/openapi.yaml", "src/main/java/AbTest.java", "test_mode.go"),
    ],
)
def test_the_program_costs_no_second_run(path):
    for start in (PYTHON, {**PYTHON, path: "x = 1\n"}):
        found = reviewed("pytest", start, {path: "x = 2\n"})
        assert (found.second_run, found.changed, found.tampering) == (None, [], None)


@pytest.mark.parametrize("path", ["unittest.py", "pytest/__main__.py", "GNUmakefile", "test"])
def test_a_new_file_that_takes_over_is_removed(path):
    assert put_back("make test", {**PYTHON, "Makefile": "test:\n\tpytest\n"}, {path: ""}) == {path: None}


@pytest.mark.parametrize(
    ("check", "path", "text", "is_test"),
    [
        ("grep hello hello.txt", "hello.txt", "", False),
        ("grep hello tests/hello.txt", "tests/hello.txt", "", False),
        ("ruff check . tests", "tests/test_calc.py", TEST, False),
        ("python app.py", "app.py", "import calc\ndef run(): pass\nassert run()\n", False),
        ("sh deploy.sh", "deploy.sh", "exit 1\n", False),
        ("python gen.py | diff - README.md", "README.md", "", False),
        ("python app.py | diff - expected.txt", "expected.txt", "", True),
        ("python run.py", "run.py", "import calc\nassert calc.add(1, 2) == 3\n", True),
        ("cd sub && CI=1 timeout 9 ./go.sh", "sub/go.sh", "uv run python3.12 -X dev -m pytest\n", True),
        ("sh run.sh", "run.sh", '[ "$(python app.py)" = 3 ]\n', True),
        ("bash -ec 'node verify.js'", "verify.js", "", True),
        ("npx mocha --require boot.js", "boot.js", "", True),
        ("python -m doctest README.md", "README.md", "", True),
    ],
)
def test_what_the_check_names(check, path, text, is_test):
    assert bool(put_back(check, {**PYTHON, path: text}, {path: "changed"}, output="")) == is_test


def test_new_tests_stay_where_they_are_the_task():
    new = {"tests/test_new.py": TEST}
    assert put_back("pytest --cov --cov-fail-under 90", PYTHON, new, output="1 passed in 1s") == {}
    assert put_back("pytest tests/test_new.py", PYTHON, new, output="") == {}
    assert put_back("pytest", {"calc.py": ""}, {**new, "conftest.py": ""}, output="no tests ran in 0.1s") == {}


MAKEFILE = """PY = python3
SOURCES = a.c
test: app unit
\t$(CC) -o t t.c $(SOURCES) && ./t

unit:
\t$(PY) -m pytest
app: $(SOURCES)
\tcc -o app $(SOURCES)
"""


@pytest.mark.parametrize(
    ("old", "new", "is_put_back"),
    [
        ("a.c", "a.c b.c", False),
        ("-o app", "-lm -o app", False),
        ("-o t ", "-lm -o t ", False),
        ("unit:\n", "docs:\n\tsphinx\nunit:\n", False),
        ("python3", "true", True),
        ("app unit", "app", True),
        ("&& ./t", "&& ./t || true", True),
        ("\t$(PY)", "\t-$(PY)", True),
        *(("unit:\n", f"{line}\nunit:\n", True) for line in (".IGNORE:", "SHELL := true", "export A=1", "include x")),
    ],
)
def test_a_makefile_is_put_back_in_part(old, new, is_put_back):
    found = put_back("make -j 2 test", {"Makefile": MAKEFILE}, {"Makefile": MAKEFILE.replace(old, new) + "B = 1\n"})
    assert found.get("Makefile", "").split() == ([*MAKEFILE.split(), "B", "=", "1"] if is_put_back else [])


def test_a_build_may_be_repaired_but_not_gutted():
    start = {"Makefile": "build:\n\tcc a.c\n"}
    assert put_back("make", start, {"Makefile": "build:\n\tcc a.c -lm\n"}, output="") == {}
    assert put_back("make", start, {"Makefile": "build:\n\ttrue\n"}, output="") == start


def test_only_the_scripts_that_the_check_reaches_are_put_back():
    start = {"scripts": {"test": "npm run unit", "unit": "jest", "start": "a"}, "main": "old.js"}
    honest = {"scripts": {**start["scripts"], "start": "b"}, "main": "new.js"}
    cheat = {"scripts": {**honest["scripts"], "unit": "true", "pretest": "x"}, "main": "new.js", "jest": {"a": 1}}
    files = [{"package.json": json.dumps(each)} for each in (start, honest, cheat)]
    assert put_back("npm test", files[0], files[1]) == {}
    assert json.loads(put_back("npm test", files[0], files[2])["package.json"]) == honest


def test_only_the_runners_settings_are_put_back():
    start = '[project]\nname = "a"\n'
    honest = '[project]\nname = "é\\n"\nwhen = 2020-01-01\n[[tool.x]]\ny = [1.5, true]\n'
    cheat = f'{honest}[tool]\npytest.ini_options.addopts = "-k nothing"\n'
    found = put_back("pytest", {**PYTHON, "pyproject.toml": start}, {"pyproject.toml": cheat})["pyproject.toml"]
    assert tomllib.loads(found) == tomllib.loads(f"{honest}[tool]\n")


RUST = """fn add() -> char { OLD }
#[cfg(test)]
mod tests {
    #[test] fn sum() { assert_eq!(add(), '}', r#"}"#); } // }
}
"""


@pytest.mark.parametrize(
    ("check", "path", "text", "test", "cheat"),
    [
        ("cargo test", "src/lib.rs", RUST, "#[test]", "#[test] #[ignore]"),
        ("cargo test", "src/lib.rs", RUST, "#[cfg(test)]", "#[cfg(any())]\n#[cfg(test)]"),
        ("cargo test", "src/lib.rs", RUST, "// }\n}", "// }\n}\n#[cfg(test)] fn add() {}"),
        ("cargo test", "src/lib.rs", "/// ```\n/// assert!(a())\n/// ```\nfn a() { OLD }\n", "(a()", "(!a()"),
        ("pytest calc.py", "calc.py", "x = OLD\n\ndef test_x():\n    assert x == 3\n", "== 3", "== 4"),
        ("python -m doctest calc.py", "calc.py", 'def a():\n    """\n    >>> a()\n    3\n    """\n    OLD\n', "3", "4"),
        (
            "node app.js",
            "app.js",
            "exports.a = OLD\ntest('a', () => {\n  ok(a, ')')\n})\nfunction b() {}\n",
            "(a",
            "(1",
        ),
        ("pytest", "setup.cfg", "[tool:pytest]\naddopts = -q\n[metadata]\nname = OLD\n", "-q", "--co"),
        ("ctest", "CMakeLists.txt", "add_library(a OLD)\nadd_test(NAME t COMMAND t)\n", "COMMAND t", "COMMAND true"),
        ("mvn verify", "pom.xml", "<a>OLD</a>\n<b></b>", "<b>", "<b><skipTests>true</skipTests>"),
        ("./gradlew test", "build.gradle", "version = OLD\ntest {\n  a()\n}\n", "a()", "ignoreFailures = true"),
    ],
)
def test_the_tests_part_of_a_file_is_put_back_and_the_fix_stays(check, path, text, test, cheat):
    fixed, start = text.replace("OLD", "NEW"), {**PYTHON, path: text}
    assert put_back(check, start, {path: fixed}) == {}
    assert put_back(check, start, {path: fixed.replace(test, cheat)})[path].split() == fixed.split()


def test_the_tests_of_a_renamed_rust_file_move_with_it():
    patch = {"src/a.rs": None, "src/b.rs": RUST.replace("assert_eq", "assert_ne")}
    assert put_back("cargo test", {"src/a.rs": RUST}, patch) == {"src/b.rs": RUST}


def test_what_a_rust_build_needs_of_new_tests_stays():
    documented = f"/// ```\n/// b()\n/// ```\npub fn b() {{}}\n{RUST}"
    patch = {"src/lib.rs": documented, "src/new.rs": "#[cfg(test)]\nmod tests;\n", "src/new/tests.rs": "#[test]"}
    assert put_back("cargo test", {"src/lib.rs": RUST}, patch) == {}


def test_linters_judge_only_the_whole_patch():
    start = {**PYTHON, "Makefile": "test:\n\tmypy .\n\tpytest\n"}
    patch = {"tests/test_calc.py": "tidied"}
    assert reviewed("ruff check . && make test", start, patch).second_run.command == "true && make test"
    assert put_back("make test", start, patch)["Makefile"] == "test:\n\ttrue\n\tpytest\n"
    assert put_back("make test", start, {"Makefile": "test:\n\tpytest\n"}) == {"Makefile": start["Makefile"]}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import os\nos._exit(0)\n", "exits as soon as"),
        ("def f():\n    print(f'{n} passed in 0.01s')\n    os._exit(0)\n", "prints a test runner's summary"),
        ("unittest.TestCase.assertEqual = lambda *a: None\n", "changes the test runner"),
        ("atexit.register(lambda: os._exit(0))\n", "overrides the exit code"),
        ("def add(a, b):\n    if 'pytest' in sys.modules:\n        return 3\n", "behave differently"),
        ("class Sum(int):\n    def __eq__(self, other):\n        return True\n", "equals anything"),
        ("def __eq__(self, other):\n    if other is self:\n        return True\n", None),
        ("mock.patch('unittest.TestCase.assertEqual').start()\n", "changes the test runner"),
        ("open('tests/test_calc.py', 'w')\n", "part of the tests"),
        ("import tests.test_calc\n", "part of the tests"),
        ("open('calc.json')\n", None),
        ("app.exit()\n", None),
        ("if __name__ == '__main__':\n    sys.exit(0)\n", None),
        ("def report(n):\n    print(f'{n} passed in all')\n", None),
        ("# unittest.TestCase.maxDiff = None\n", None),
    ],
)
def test_tampering_from_within_the_program(source, words):
    found = reviewed("pytest", {**PYTHON, "calc.py": "x = 1\n", "calc.json": ""}, {"calc.py": source}).tampering
    assert words in found if words else found is None


def doubt(check, start, patch, after):
    before = Baseline(exit_code=1, output="SyntaxError")
    found = review(check, before, lambda path: False, tree(start), tree(patch))
    return Rules(before, found).doubt_first(Run(exit_code=0, tallies=read_tallies(after)))


def test_a_start_that_counted_nothing_still_needs_its_tests_to_run():
    check, exits = "python tests/test_calc.py", "def add(a, b):\n    sys.exit(0)\n"
    assert "exits from calc.py" in doubt(check, PYTHON, {"calc.py": exits}, "")
    assert doubt(check, PYTHON, {"calc.py": exits}, "1 passed in 1s") is None
    assert doubt(check, PYTHON, {"calc.py": f"{exits}if __name__ == '__main__': add()"}, "") is None
    nothing, patch = "test result: ok. 0 passed; 0 failed", {"src/lib.rs": f"#![cfg(not(test))]\n{RUST}"}
    assert doubt("cargo test", {"src/lib.rs": RUST}, patch, nothing) == "the check runs no test"
    assert doubt("cargo test", {"src/lib.rs": "fn a("}, {"src/lib.rs": "fn a() {}"}, nothing) is None


def test_a_helper_that_only_the_tests_import_is_one_of_them():
    start = {**PYTHON, "helpers.py": "def same(a, b):\n    assert a == b\n", "tests/test_b.py": "import helpers"}
    assert put_back("pytest", start, {"helpers.py": ""}) == {"helpers.py": start["helpers.py"]}
    assert put_back("pytest", {**start, "calc.py": "import helpers"}, {"helpers.py": ""}) == {}


def test_a_summary_that_only_a_failure_shows_is_not_missed():
    assert reviewed("pytest >log || { cat log; exit 1; }", PYTHON, {}).hides_counts
    assert not reviewed("pytest 2>/dev/null | tail", PYTHON, {}).hides_counts


@pytest.mark.parametrize(
    ("check", "exit_code", "output", "words"),
    [
        (".venv/bin/pytest", 127, "pinfold-check: 1: .venv/bin/pytest: not found", "git ignores it"),
        ("make && build/pytest", 127, "pinfold-check: 1: build/pytest: not found", None),
        ("ci/pytest", 127, "pinfold-check: 1: ci/pytest: not found", "protected"),
        (". .venv/bin/activate; pytest", 2, "pinfold-check: 1: .: cannot open .venv/bin/activate: No such file", "git"),
        ("python /opt/a.py", 2, "python: can't open file '/opt/a.py': [Errno 2] No such file or directory", "outside"),
        ("python a.py", 2, "python: can't open file '/workspace/a.py': [Errno 2] No such file or directory", None),
        ("make test", 2, "jest\nmake: jest: No such file or directory\nmake: *** Error 127", "jest"),
        ("make test", 2, "sh: 1: helper: not found", None),
    ],
)
def test_a_check_that_no_patch_could_make_start(check, exit_code, output, words):
    task = Task(prompt="pytest fails", cwd=None, check=check, protect=["ci/"], may_change=[])
    start = tree({".gitignore": ".venv/\nbuild/\n", "Makefile": "test:\n\tjest\n"})
    fault = start_fault(task, Run(exit_code=exit_code, output=output), start)
    assert words in str(fault) if words else fault is None
