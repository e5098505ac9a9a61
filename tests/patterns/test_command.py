import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from pinfold.patterns import parse_pattern
from pinfold.testing import Reply
from support import forking
from support.manual import run_shell, runs_each
from support.repos import make_repo
from support.rpc import eventually
from support.surface_printed import assert_printed

EXAMPLES = Path(__file__).parents[2] / "examples/patterns"
RACE = ("run", EXAMPLES / "race.yaml", "--agents", EXAMPLES / "vendors.yaml", "--input", "task=Fix add")
INNER = "name: inner\nagents: {}\nexecution: {strategy: race}\noutput: {said: $first.result}\n"
OUTER = """name: outer
input: {count: integer, code: string}
steps:
  - {id: ask, pattern: inner}
output: {said: $ask.said, input: $input}
validation: {minConfidence: 0.5}
"""


class Command:
    def __init__(self, daemon, folder, model):
        self.folder = make_repo(folder / "project", {"add.py": "a - b\n"})
        self.rpc = daemon.rpc()
        self.env = {**daemon.env, "PINFOLD_SOCKET": str(daemon.socket)}
        for vendor, kind in ("ANTHROPIC", "claude-code"), ("OPENAI", "codex"):
            api = model.model_api(kind)
            self.env |= {f"{vendor}_API_KEY": api["api_key"], f"{vendor}_BASE_URL": api["base_url"]}

    def start(self, *args):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "pinfold", "pattern", *args]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes)

    def __call__(self, *args, input=""):
        done = forking.run([*forking.PINFOLD, "pattern", *args], self.env, self.folder, input, text=True)
        assert_printed(("pattern", *args), done.returncode, done.stdout)
        return done

    def shell(self, block):
        shutil.copytree(EXAMPLES, self.folder, dirs_exist_ok=True)
        return run_shell(block, self.folder, self.env)

    def write(self, **files):
        for name, text in files.items():
            (self.folder / f"{name}.yaml").write_text(text)

    def session_states(self):
        return [session["state"] for session in self.rpc.call("sessions.list")["sessions"]]


@pytest.fixture
def pinfold(make_daemon, tmp_path, model):
    return Command(make_daemon({"sandbox": {"backend": "bubblewrap"}}).start(), tmp_path, model)


@pytest.fixture
def never():
    yield (event := threading.Event())
    event.set()


def mock_saying(result, confidence):
    script = [[{"say": json.dumps({"result": result, "confidence": confidence})}]]
    return json.dumps({"agents": [{"name": "m", "kind": "mock", "options": {"script": script}}]})


def test_validate_and_compile_follow_sub_patterns_and_name_lines(pinfold):
    pinfold.write(outer=OUTER, inner=INNER.replace("agents: {}", "agents: {capabilites: [x]}"))
    ran = pinfold("validate", "outer.yaml")
    assert ran.returncode == 2 and ran.stdout.startswith("error: inner.yaml:2: agents.capabilites: unknown key; did")
    [error] = json.loads(pinfold("validate", "outer.yaml", "--json").stdout)["errors"]
    assert (error["file"], error["line"], error["code"]) == ("inner.yaml", 2, "UNKNOWN_KEY")
    pinfold.write(other=INNER)
    ran = pinfold("compile", "-", "--pattern", "other.yaml", "--comments", input=OUTER)
    assert parse_pattern(ran.stdout) == parse_pattern(OUTER)


def test_run_reads_its_input_keeps_text_as_text_and_exits_by_the_outcome(pinfold):
    pinfold.write(outer=OUTER, inner=INNER, sure=mock_saying("\x1b[2J\n::error::\x9b", 1), unsure=mock_saying("x", 0.1))
    run = ("run", "outer.yaml", "--input-file", "-", "--input", "count=3", "--agents")
    ran = pinfold(*run, "sure.yaml", "--input", "code=007", input="count: 1")
    assert json.loads(ran.stdout) == {"said": "\x1b[2J\n::error::\x9b", "input": {"count": 3, "code": "007"}}
    assert ran.returncode == 0 and all(line.isprintable() and line[0] != ":" for line in ran.stderr.split("\n")[:-1])
    ran = pinfold(*run, "unsure.yaml", input="code: x")
    assert (ran.returncode, ran.stdout) == (3, "") and "low_confidence" in ran.stderr
    result = json.loads(pinfold(*run, "sure.yaml", "--json", input="code: x").stdout)
    [answer] = result["answers"]
    assert (result["ok"], result["output"]["input"]["code"], result["winner"]) == (True, "x", answer)
    assert answer["status"] == "answered" and answer["sessionId"] and answer["usage"] == result["usage"]
    pinfold.write(mistyped="agents: [{name: m, kind: codx}]")
    assert "mistyped.yaml:1: there is no kind 'codx': did you mean 'codex'?" in pinfold(*run, "mistyped.yaml").stderr
    for text, cause in ("cod: x", "did you mean 'code'"), ("{}", "'code' is a required property"):
        ran = pinfold(*run, "sure.yaml", "--json", input=text)
        assert ran.returncode == 2 and cause in json.loads(ran.stdout)["error"]


@runs_each("docs/patterns.md sh pattern validate")
def test_an_example_is_valid_and_compiles(block, tmp_path):
    printed = run_shell(block, EXAMPLES, {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}).stdout
    verdict, compiled = printed.split("\n", 1)
    assert (verdict, parse_pattern(compiled)) == ("valid", parse_pattern((EXAMPLES / "review.yaml").read_text()))


@runs_each("docs/patterns.md sh reviewers.yaml")
def test_three_sandboxed_reviewers_vote_on_a_diff(block, pinfold, model):
    for when, verdict in {
        "missed edge cases": "approve",
        "security holes": "reject",
        "no test covers": "reject",
    }.items():
        model.add(Reply(output={"result": verdict, "confidence": 0.8}, when=when))
    (pinfold.folder / "add.py").write_text("eval(untrusted)\n")
    ran = pinfold.shell(block)
    votes = pytest.approx({"approve": 1 / 3, "reject": 2 / 3})
    assert json.loads(ran.stdout) == {"verdict": "reject", "votes": votes}
    costs = re.findall(r"confidence 0.8 \(.* s, \$([\d.]+), session \S+\)", ran.stderr)
    assert len(costs) == 3 and all(map(float, costs)), ran.stderr
    assert sum("+eval(untrusted)" in json.dumps(request.body) for request in model.requests) >= 3


@runs_each("docs/patterns.md sh vendors.yaml")
def test_two_vendors_race_on_a_fix(block, pinfold, model, never):
    model.add(
        Reply("Thinking it over", hold=never, when="StructuredOutput", times=None),
        Reply(shell="echo 'a + b' > add.py"),
        Reply(output={"result": "It adds now.", "confidence": 0.9}),
    )
    ran = pinfold.shell(block)
    assert "claude: cancelled" in ran.stderr and 'codex: "It adds now."' in ran.stderr
    assert pinfold.session_states() == ["ended", "ended"]
    assert (pinfold.folder / "add.py").read_text() == "a + b\n"


def test_a_killed_run_rejoins_its_sessions_and_pays_for_nothing_twice(pinfold, model, never):
    verdict = {"result": "approve", "confidence": 0.8}
    model.add(Reply(output=verdict, when="missed edge cases"), Reply(output=verdict, when="security holes"))
    model.add(Reply(output=verdict, when="no test covers", hold=never))
    agents = (EXAMPLES / "reviewers.yaml").read_text()
    pinfold.write(agents=agents, changed=agents.replace("security holes", "style"))
    run = ("run", EXAMPLES / "review.yaml", "--input", "diff=+x", "--run-id", "r1", "--json", "--agents")
    with pinfold.start(*run, "agents.yaml") as process:
        try:
            answered = filter(lambda line: "confidence 0.8" in line, process.stderr)
            assert next(answered) and next(answered)
            eventually(lambda: "no test covers" in json.dumps([request.body for request in model.requests]))
        finally:
            process.kill()
    never.set()
    result = json.loads(pinfold(*run, "agents.yaml").stdout)
    assert result["ok"] and result["output"]["votes"] == {"approve": 1}
    assert [answer["replayed"] for answer in result["answers"]] == [True, True, False]
    sessions = pinfold.rpc.call("sessions.list", labels={"run": "r1"})["sessions"]
    assert sorted(each["labels"]["step"] for each in sessions) == ["correctness", "security", "tests"]
    assert pinfold.session_states() == ["ended"] * 3
    ran = pinfold(*run, "changed.yaml")
    assert ran.returncode == 2 and "the step 'security' has changed" in json.loads(ran.stdout)["error"]


def test_a_signal_stops_the_sessions(pinfold, model, never):
    model.add(Reply("Thinking it over", hold=never, times=None))
    with pinfold.start(*RACE, "--json") as process:
        eventually(lambda: len(pinfold.session_states()) == 2)
        process.send_signal(signal.SIGTERM)
        stdout, _ = process.communicate(timeout=120)
    assert (process.returncode, json.loads(stdout)["errorType"]) == (143, "interrupted")
    assert pinfold.session_states() == ["ended", "ended"]
