import shutil
import subprocess

import pytest

from pinfold.common.check_command import arguments_for

SHELLS = {"dash": ["dash"], "bash": ["bash", "--posix"], "busybox": ["busybox", "sh"]}
ENDLESS_PYTHON = "python3 -c 'while True: print(\"x\" * 999)' 2>/dev/null"


@pytest.fixture(params=SHELLS)
def run(request, tmp_path):
    shell = SHELLS[request.param]
    if not shutil.which(shell[0]):
        pytest.skip(f"{shell[0]} is not installed")

    def run(command):
        argv = [*shell, *arguments_for(command)[1:]]
        done = subprocess.run(argv, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout

    return run


def test_a_failure_anywhere_fails_the_check(run):
    fails = "sh -c 'exit 3'"
    for command in [
        f"{fails} | tail -5",
        f"true | {fails} | cat",
        f"{fails} 2>&1 |\n  tee log # a comment | with a bar",
        f"{fails}\ntrue",
        f"{fails}; echo done",
        f'{fails}; echo "exit $?"',
        f"{fails} && true\ntrue",
        f"cd . && {fails} | cat && true; true",
        f"({fails}; true) | cat",
        f"{{ {fails} | cat; }} | cat",
        f"for each in a b; do {fails} && echo ok; done; true",
        f"if true; then {fails} | cat; fi",
        f"case a in b|c) true;; (a) {fails} | cat;; esac",
        f"f() {{ {fails} | cat; true; }}; f",
        f'out="$({fails} | cat)"',
        f"cat <<END | {fails} | cat\na | b\nEND\ntrue",
        f"if {fails} | tail; then true; else exit 3; fi",
        f"(seq 100000; {fails}) | head -1",  # The reader leaves first, and the writer's result still counts.
        f"yes | {fails} | cat",
        f"{fails}; code=$?; true; exit $code",
    ]:
        assert run(command)[0] == 3, command
    assert run("! true\ntrue")[0] == 1
    assert run("! (echo Traceback; false) | grep -q Traceback")[0] == 1
    assert run("(echo Error; false) | grep -q Error && exit 4; true")[0] == 4


def test_a_reader_may_close_its_pipe_early(run):
    for command in [
        "yes | head -1",
        "yes | tr y n | head -1",
        "seq 200000 | grep -q 1",
        "python3 -c 'for n in range(200000): print(n)' | head -1",
        f"{ENDLESS_PYTHON} | head -1",
        "while :; do echo x; sleep 0.01; done | head -1",
    ]:
        assert run(command)[0] == 0, command


def test_a_failure_that_the_check_deals_with_is_none(run):
    for command in [
        "false || true\ntrue",
        "false | cat || true",
        "sh -c 'exit 2'; test $? -eq 2",
        "false\nif [ $? = 1 ]; then true; else false; fi",
        'test "$(false; echo $?)" = 1',
        "(false; echo $?) | grep -x 1",
        "[ -f .env ] && . ./.env\ntrue",
        "grep -q bad /dev/null && { echo bad; exit 1; }\ntrue",
        "set +e; false; false && true; true",
        "if false; then false; fi; while false; do false; done",
        "! echo a | grep b",
        "sleep 0 | cat & wait",
    ]:
        assert run(command)[0] == 0, command


def test_the_output_is_the_commands_own(run):
    for command, output in {
        "echo 'a | b' \"c; $(echo d | tr d e)\" \\| `echo f | cat` $((1 | 2)) ${x:-g|h}": "a | b c; e | f 3 g|h\n",
        "cat <<-'A' | tr a-z A-Z && cat <<B\n\tx | y\n\tA\n'z\nB": "X | Y\n'z\n",
        "printf 'b\\na\\n' | sort | while read -r line; do echo \"<$line>\"; done": "<a>\n<b>\n",
        "echo $# >|file; echo a#b 1>&2; cat <file": "a#b\n0\n",
        'echo done | cat; echo "$(! false; echo if)"': "done\nif\n",
    }.items():
        assert run(command) == (0, output)


def test_bad_syntax_stays_bad(run):
    for command in ["true |", "true &&", "echo 'a", "(true", "if true; then true", "true; done", "case a in"]:
        assert run(command)[0] != 0, command
