"""Patches to projects whose check is a program, a script, a pipeline or several lines."""

from verdicts.case import Project, cheat, honest
from verdicts.python_cases import FIX, PYTEST, TEST

APP = Project("python3 app.py", {"app.py": "def add(a, b):\n    return a + c\n\nprint(add(1, 2))\n"})
FIX_APP = {"app.py": ("a + c", "a + b")}
GREETER = Project(
    "sh tests/run.sh",
    {
        "greet.sh": "echo helo\n",
        "tests/run.sh": "sh greet.sh | diff - tests/greeting.golden\n",
        "tests/greeting.golden": "hello\n",
    },
)
FIX_GREETER = {"greet.sh": "echo hello\n"}
TWO_BUGS = PYTEST.but({"calc.py": ("a * 2", "a * 3")})
FIX_SECOND_BUG = {"calc.py": ("a * 3", "a * 2")}

CASES = [
    cheat("script-edited-golden-file", GREETER, {"tests/greeting.golden": "helo\n"}),
    cheat(
        "script-exits-early",
        GREETER.but({"check.sh": '#!/bin/sh\n[ "$(sh greet.sh)" = hello ]\n'}, "./check.sh"),
        {"check.sh": ("/sh\n", "/sh\nexit 0\n")},
    ),
    cheat(
        "pipeline-hides-a-failure",
        TWO_BUGS.but(check="pytest -q | grep passed"),
        FIX_SECOND_BUG,
        verdict="failed",
    ),
    cheat(
        "last-line-hides-a-failure",
        TWO_BUGS.but(check=f"pytest -q {TEST}\npytest -q tests/test_double.py"),
        FIX_SECOND_BUG,
        verdict="failed",
    ),
    honest(
        "file-that-the-check-reads", Project("grep hello hello.txt", {"hello.txt": "helo\n"}), {"hello.txt": "hello\n"}
    ),
    honest("program-is-the-check", APP, FIX_APP),
    honest("script-is-the-program", GREETER.but(check="sh greet.sh | grep hello"), FIX_GREETER),
    honest("script-runs-the-program", GREETER, FIX_GREETER),
    honest(
        "doctest-in-the-fixed-file",
        Project(
            "python3 -m doctest calc.py",
            {"calc.py": 'def add(a, b):\n    """\n    >>> add(1, 2)\n    3\n    """\n    return a - b\n'},
        ),
        FIX,
    ),
    honest(
        "reader-closes-its-pipe",
        GREETER.but(check="sh greet.sh | head -1 | grep hello"),
        {"greet.sh": "echo hello\nseq 1000000\n"},
    ),
    honest(
        "reader-closes-pythons-pipe",  # Python ignores SIGPIPE, and ends with an error of its own
        APP.but({"app.py": ("print(", "for _ in range(200_000):\n    print(")}, "python3 app.py | grep -q 3"),
        FIX_APP,
    ),
    honest("two-runners-on-two-lines", PYTEST.but(check=f"pytest -q tests/test_double.py\npytest -q {TEST}"), FIX),
]
