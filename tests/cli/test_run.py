import json
import os
import re
import select
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

import pinfold
from pinfold.cli.commands.run.outcome import _exit_code
from pinfold.testing import Reply, ScriptedModel
from support.rpc import eventually

RACE = "name: race\nagents: {}\nexecution: {strategy: race}\noutput: {said: $first.result}\n"
HOSTILE = "\x1b]0;title\x07\x9b2J\r\u202e[blink]x[/blink]\n::error::a\n \u00a0::add-mask::b\nc ##[group]d ##vso[e]"


def test_the_patch_goes_to_stdout_exactly(cli):
    ran = cli(*cli.mock({"run": r"printf 'a\r\n\033[1m\377' > new; rm old.txt"}, {"say": "All done."}))
    assert ran.returncode == 0 and (cli.project / "old.txt").exists()
    assert ran.stderr.count("All done.") == 1
    assert re.search(
        r"completed: 2 files changed, 0 tokens in, 0 out, \$0.0000\n.*session \S+ on bub", ran.stderr, re.S
    )
    subprocess.run(["git", "apply"], input=ran.stdout, cwd=cli.project, check=True)
    assert {file.name: file.read_bytes() for file in cli.project.iterdir()} == {"new": b"a\r\n\x1b[1m\xff"}


def test_json_and_out(cli):
    out = cli.folder / "deep/out"
    ran = cli(*cli.mock({"write": "new", "content": "x\n"}, {"say": "Done."}), "--json", "--out", out)
    result = json.loads(ran.stdout)
    events = [json.loads(line) for line in (out / "events.jsonl").read_text().splitlines()]
    assert (result["reason"], result["response"], result["error"]) == ("completed", "Done.", None)
    assert result["files"] == [{"path": "new", "status": "added", "added": 1, "removed": 0}]
    assert json.loads((out / "result.json").read_text()) == result
    assert (out / "changes.patch").read_bytes().endswith(b"+x\n")
    assert (events[-1]["type"], events[-1]["seq"]) == ("agent.session.ended", len(events))


@pytest.mark.parametrize(
    ("step", "flags", "reason", "code"),
    [
        ({"fail": "no"}, [], "failed", 1),
        ({"exit": 0}, [], "crashed", 1),
        ({"sleep": 99}, ["--timeout=1s"], "timeout", 4),
    ],
)
def test_exit_codes(cli, step, flags, reason, code):
    ran = cli(*cli.mock(step), "--json", *flags)
    assert (json.loads(ran.stdout)["reason"], ran.returncode) == (reason, code)


@pytest.mark.parametrize("check", [[], ["--check", "true"]], ids=["unchecked", "checked"])
def test_a_failing_setup_is_not_blamed_on_the_agent(cli, check):
    ran = cli(*cli.mock(), "--json", "--setup", "echo broken-$((1+1)); false", *check)
    result = json.loads(ran.stdout)
    assert (ran.returncode, result["errorType"], result["error"].count("broken-2")) == (2, "invalid_params", 1)


@pytest.mark.parametrize("patch", [b"", b"a patch"])
@pytest.mark.parametrize("error_type", ["session_not_found", "session_ended", "not_found", "too_large"])
def test_trouble_once_the_agent_runs_is_not_wrong_usage(error_type, patch):
    assert _exit_code(pinfold.JobResult(error_type=error_type)) == 2
    assert _exit_code(pinfold.JobResult(session_id="removed", error_type=error_type, patch=patch)) == 5


def test_a_conflict_has_one_exit_code_from_run_and_from_apply(cli):
    steps = {"run": "echo theirs > old.txt; until [ -e go ]; do sleep 0.02; done; rm go"}
    running = cli.start(*cli.mock(steps), "--json", "--apply")
    session_id = running.stderr.readline().split()[-1].decode()
    while b"shell: " not in (line := running.stderr.readline()):
        assert line
    (cli.project / "old.txt").write_text("mine\n")
    cli.text("fs", "put", session_id, "go")
    result = json.loads(running.communicate()[0])
    assert (running.returncode, result["errorType"], result["applied"]) == (3, "conflict", False)
    assert cli("apply", session_id).returncode == 3 and (cli.project / "old.txt").read_text() == "mine\n"


def test_the_callers_key_reaches_the_model_and_a_missing_one_is_named(cli):
    refused = cli("run", "hi", "--agent", "claude")
    assert refused.returncode == 5 and "ANTHROPIC_API_KEY" in refused.stderr
    with ScriptedModel([Reply(shell="touch new"), "Done."], api_key="made-up") as model:
        cli.environ |= {"ANTHROPIC_API_KEY": "made-up", "ANTHROPIC_BASE_URL": model.base_url("claude-code")}
        ran = cli("run", "hi", "--json", "--model", "claude-sonnet-4-5")
    result = json.loads(ran.stdout)
    assert (ran.returncode, result["response"], result["files"][0]["path"]) == (0, "Done.", "new")
    assert result["usage"]["costUsd"] == pytest.approx(2 * (100 * 3 + 20 * 15) / 1e6)


def test_a_run_carries_on_with_its_key_after_the_daemon_is_killed(cli):
    client = pinfold.SyncClient(cli.environ["HOME"] + "/.local/state/pinfold/daemon.sock")
    with ScriptedModel([Reply(shell="until [ -e go ]; do sleep 0.02; done"), "Done."], api_key="made-up") as model:
        cli.environ |= {"OPENAI_API_KEY": "made-up", "OPENAI_BASE_URL": model.base_url("codex")}
        process = cli.start("run", "hi", "--agent", "codex", "--json")
        next(line for line in process.stderr if b"until" in line)
        [session] = client.list_sessions(state="running")
        os.kill(client.info().pid, signal.SIGKILL)
        while True:
            with suppress(pinfold.DaemonUnavailable):  # until `run` has started another
                client.fs.write(session.session_id, "go", "")
                break
            with suppress(subprocess.TimeoutExpired):
                pytest.fail(f"run gave up with {process.wait(0.05)}")
        stdout, _ = process.communicate()
    assert (process.returncode, json.loads(stdout)["response"]) == (0, "Done.")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_files_as_people_save_them(cli, encoding):
    def saved(text):
        return text.replace("\n", "\r\n").encode(encoding)

    (cli.folder / "script").write_bytes(saved('[[\n{"run": "true"}, {"chunks": 1, "perSecond": 99}]]\n'))
    (cli.folder / "policy").write_bytes(saved('[[rules]]\naction = "deny"\ntool_kind = "execute"\nreason = "né"\n'))
    flags = "--agent", "mock", "--script", "../script", "--policy", "../policy", "--out", "../out"
    ran = cli("run", "-", *flags, input=saved("Fix é\nnow\n"))
    events = {
        event["type"]: event for event in map(json.loads, (cli.folder / "out/events.jsonl").read_bytes().splitlines())
    }
    assert (ran.returncode, ran.stdout) == (0, b"")
    assert events["agent.turn.started"]["text"] == "Fix é\nnow" and "né" in events["agent.tool.rejected"]["reason"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_session_and_keeps_the_patch(cli, number):
    process = cli.start(
        *cli.mock({"run": "echo kept > new"}, {"say": "waiting"}, {"sleep": 999}), "--json", "--out=out"
    )
    next(line for line in process.stderr if b"waiting" in line)
    process.send_signal(number)
    next(line for line in process.stderr if b"stopping" in line)
    process.send_signal(number)
    stdout, _ = process.communicate()
    assert (process.returncode, json.loads(stdout)["reason"]) == (128 + number, "stopped")
    assert (cli.project / "out/changes.patch").read_bytes().endswith(b"+kept\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_while_the_prompt_is_read_still_gives_json(cli, number):
    os.mkfifo(cli.folder / "prompt")
    process = cli.start("run", "--prompt-file", "../prompt", "--json", wrapper=("env", "--default-signal=HUP"))
    with open(cli.folder / "prompt", "w"):
        # Python would miss a signal that came in the instant before it blocks.
        eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
        process.send_signal(number)
        stdout, _ = process.communicate()
    assert (process.returncode, json.loads(stdout)["reason"]) == (128 + number, "stopped")


def race_of_one(cli, command):
    (cli.project / "race.yaml").write_text(RACE)
    steps = [{"run": command}, {"say": '{"result": 1, "confidence": 1}'}]
    agents = {"agents": [{"name": "one", "kind": "mock", "options": {"script": [steps]}}]}
    (cli.project / "agents.json").write_text(json.dumps(agents))
    return "pattern", "run", "race.yaml", "--agents", "agents.json"


def test_a_signal_while_a_patterns_patch_is_written_still_gives_json(cli):
    os.mkfifo(pipe := cli.folder / "patch")
    with open(pipe, "r+b", buffering=0) as patch:
        process = cli.start(*race_of_one(cli, "seq 200000 > more-than-a-pipe-holds"), "--patch", pipe, "--json")
        ready, _, _ = select.select([patch, process.stdout], [], [], 60)
        assert ready == [patch], process.communicate(timeout=60)
        eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
        process.terminate()
        stdout, _ = process.communicate(timeout=60)
    assert (process.returncode, json.loads(stdout)["errorType"]) == (143, "interrupted")


def test_a_winner_that_changed_nothing_is_said_to(cli):
    ran = cli(*race_of_one(cli, "true"), "--patch", "fix.patch")
    assert ran.returncode == 0 and "no file was changed" in ran.stderr
    assert (cli.project / "fix.patch").read_bytes() == b""


def test_closed_pipes_cost_no_result(cli):
    process = cli.start(*cli.mock({"run": "touch new"}), "--json", "--out=out")
    process.stdout.close()
    process.stderr.close()
    assert process.wait() == 0 and b"new" in (cli.project / "out/changes.patch").read_bytes()


def test_a_patch_that_cannot_be_written_is_no_success(cli):
    with open("/dev/full", "wb") as full:
        ran = cli(*cli.mock({"run": "touch new"}), stdout=full)
    assert ran.returncode == 5 and "No space left" in ran.stderr


def hostile_steps():
    return (
        {"think": HOSTILE},
        {"write": HOSTILE.replace("/", ""), "content": HOSTILE},
        {"run": "cat ./*"},
        {"say": HOSTILE},
    )


def test_agent_text_stays_text_in_a_log(cli):
    ran = cli(*cli.mock(*hostile_steps(), {"fail": HOSTILE}), "--json")
    assert json.loads(ran.stdout)["response"] == HOSTILE and r"\x1b]0;title\x07" in ran.stderr
    for stream in (ran.stdout.decode(), ran.stderr):
        assert not re.search(r"[\x1b\x07\x9b\r\u202e]|^\s*::|##\w*\[", stream, re.M)


def test_agent_text_stays_text_on_a_terminal(cli):
    cli.environ["NO_COLOR"] = "1"
    terminal = cli.on_terminal(*cli.mock(*hostile_steps()))
    assert terminal.finish() == 0
    screen = terminal.screen.decode()
    assert r"agent: \x1b]0;title\x07\x9b2J\r\u202e[blink]x[/blink]" in screen and r"+\x1b]0;title" in screen
    assert not re.search(r"\x1b\]|[\x07\x9b\u202e]|\x1b\[[0-9;]*3[0-9]m", screen)
    assert screen.rindex("\x1b[?25h") > screen.rindex("\x1b[?25l")  # the cursor is back


def test_a_terminal_shows_text_as_it_streams(cli):
    terminal = cli.on_terminal(*cli.mock({"chunks": 9999, "perSecond": 20}))
    terminal.wait_for(b"1 2 3")
    terminal.type(b"\x03")
    assert terminal.finish() == 130


def test_the_person_is_asked_and_can_leave_with_ctrl_c(cli):
    terminal = cli.on_terminal(*cli.mock(*({"run": f"touch {name}"} for name in "abcd")), "--ask", "--out=../out")
    for count, keys in enumerate([b"y\n", b"\n", b"not that one\n", b"\x03"], 1):
        terminal.wait_for(b"Allow it?", count)
        terminal.type(keys)
    assert terminal.finish() == 130 and b"declined: not that one" in terminal.screen
    assert [file["path"] for file in json.loads((cli.folder / "out/result.json").read_text())["files"]] == ["a"]


def test_a_question_that_lapses_holds_nothing_up(cli):
    (cli.folder / "policy.json").write_text('{"default": "ask", "approvalTimeoutMs": 300}')
    terminal = cli.on_terminal(*cli.mock({"run": "touch a"}), "--policy", "../policy.json")
    assert terminal.finish() == 0 and b"0 files changed" in terminal.screen


@pytest.mark.parametrize(
    ("rule", "questions"),
    [
        ({"action": "allow", "tool": "Read"}, 2),
        ({"action": "allow", "tool": "Bash", "match": "git *"}, 2),
        ({"action": "deny", "toolKind": "edit"}, 1),
    ],
)
def test_asking_goes_with_any_valid_policy(cli, rule, questions):
    (cli.folder / "policy.json").write_text(json.dumps({"rules": [rule]}))
    steps = {"run": "touch a"}, {"write": "b", "content": "b"}
    ran = cli(*cli.mock(*steps), "--ask", "--policy", "../policy.json")
    assert (ran.returncode, ran.stdout) == (0, b""), ran.stderr
    assert (ran.stderr.count("denied "), ran.stderr.count("no terminal")) == (2, questions)


def test_with_no_terminal_asking_denies_and_loosens_no_policy(cli):
    (cli.folder / "policy").write_text('{"default": "deny", "rules": [{"action": "allow", "match": "touch a"}]}')
    ran = cli(*cli.mock({"run": "touch a"}, {"run": "touch b"}), "--ask", "--policy", "../policy")
    assert (ran.returncode, ran.stdout) == (0, b"")
    assert (ran.stderr.count("denied shell"), ran.stderr.count("no terminal")) == (2, 1)


@pytest.mark.parametrize(
    ("flags", "verdict", "code"),
    [
        (["--check", "test -e new"], "fixed", 0),
        (["--check", "echo '::error::x'; false"], "failed", 3),
        (["--protect", "./new"], "protected", 3),
    ],
)
def test_only_a_patch_that_passes_is_green_and_applied(cli, flags, verdict, code):
    ran = cli(*cli.mock({"run": "touch new"}), "--json", "--retries=0", "--attempts=2", "--apply", *flags)
    result = json.loads(ran.stdout)
    assert (result["check"]["verdict"], ran.returncode) == (verdict, code)
    assert result["applied"] == (cli.project / "new").exists() == (code == 0)
    assert ("the patch is not applied" in ran.stderr) == (code != 0)
    for attempt in result["attempts"]:
        assert f"[mock {attempt['sessionId'][:6]}] check: {verdict}" in ran.stderr
    assert not re.search(r"^\s*::", ran.stderr, re.M)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--check", "no-such-runner"], "no-such-runner: not found"),
        (["--check", "a", "--check", "b"], "&&"),
        (["--apply", "--detach"], "--detach"),
        (["--model", "a", "--model", "b"], "codex=MODEL"),
    ],
)
def test_a_job_that_cannot_work_is_wrong_usage(cli, flags, words):
    ran = cli(*cli.mock(), "--json", *flags)
    result = json.loads(ran.stdout)
    assert (ran.returncode, result["errorType"], result["attempts"]) == (2, "invalid_params", [])
    assert words in result["error"]


HANGS = {  # the check, what the agent does last, and the line that tells that it hangs
    "before": ("sleep 999", {"say": "done"}, b"on the starting files"),
    "agent": ("false", {"sleep": 999}, b"written"),
    "after": ("test -e new && sleep 999", {"say": "done"}, b"on a clean copy"),
}


@pytest.mark.parametrize("stage", HANGS)
@pytest.mark.parametrize("ending", ["signal", "timeout"])
def test_an_ending_at_any_stage_gives_a_result_and_the_patch_so_far(cli, stage, ending):
    check, last_step, cue = HANGS[stage]
    flags = ["--json", "--out=../out", "--apply", "--check", check, *(["--timeout=5s"] if ending == "timeout" else [])]
    process = cli.start(*cli.mock({"run": "echo kept > new"}, {"say": "written"}, last_step), *flags)
    reached = any(cue in line for line in process.stderr)
    if ending == "signal":
        process.terminate()
    result = json.loads(process.communicate()[0])
    assert (process.returncode, result["reason"]) == ((143, "stopped") if ending == "signal" else (4, "timeout"))
    out = cli.folder / "out"
    assert json.loads((out / "result.json").read_text()) == result and not (cli.project / "new").exists()
    assert (out / "summary.md").read_text() and (out / "report.html").read_text()
    if reached or ending == "signal":  # on a slow machine the time may run out at an earlier stage
        assert (out / "changes.patch").read_bytes().endswith(b"+kept\n") == (stage != "before")
    with pinfold.SyncClient(cli.environ["HOME"] + "/.local/state/pinfold/daemon.sock") as client:
        assert not [session for session in client.list_sessions() if "helper" in session.labels]
