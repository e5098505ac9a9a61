import json
import signal
import subprocess

import psutil
import pytest

from pinfold import Client, InvalidParams, SessionNotFound
from pinfold.cli.commands.sessions.lookup import resolve_id
from support.rpc import eventually

HOSTILE = "\x1b[2J\x1b]0;title\x07\n::error::forged"


def wait_for(client, session, event_type):
    return next(client.stream_events(session, types=[f"agent.{event_type}"]))


def take_turn(client, session, text="go"):
    after = client.get_session(session).last_seq
    turn = client.post_message(session, text)
    next(client.stream_events(session, after=after, types=["agent.turn.completed"]))
    return turn


async def test_a_unique_prefix_is_enough(cli, client, mock_session):
    ids = []
    while len({each[0] for each in ids}) == len(ids):  # until two start alike
        client.stop_session(latest := mock_session())
        ids.append(latest)
    assert await resolve_id(None, latest) == latest  # with no client to list
    async with Client(f"{cli.environ['HOME']}/.local/state/pinfold/daemon.sock") as looking:
        assert await resolve_id(looking, f" {latest[:12].upper()}\r\n") == latest
        with pytest.raises(InvalidParams, match=f"{latest[0]}[0-9a-f]{{15}}, {latest[0]}[0-9a-f]{{15}}"):
            await resolve_id(looking, latest[0])
        with pytest.raises(InvalidParams, match="empty"):
            await resolve_id(looking, " ")
        with pytest.raises(SessionNotFound, match="ls -a"):
            await resolve_id(looking, latest[1:13])


def test_ls_stop_and_rm(cli, client, mock_session):
    old, tagged, new = mock_session(), mock_session(labels={"team": "a=b"}, issue_id="7"), mock_session()
    stopped = cli("stop", "nope", "", "0" * 16, old[:8])
    assert "; `pinfold ls -a` shows those that exist" in stopped.stderr
    assert (stopped.returncode, stopped.stdout.decode()) == (2, f"{old}\n") and "nope" in stopped.stderr
    assert cli.text("ls", "-q").split() == [new, tagged]
    table = [line.split() for line in cli.text("ls", "-a").splitlines()]
    assert [row[0] for row in table[:4]] == ["SESSION", new, tagged, old] and table[3][1:3] == ["mock", "stopped"]
    found = cli.json("ls", "--label", "team=a=b", "--issue-id", "7", "--agent", "mock")
    assert [session["sessionId"] for session in found["sessions"]] == [tagged]
    assert cli.text("ls", "-qn1", "--state", "ended") == f"{old}\n"

    removed = cli("rm", "--json", new, old, old[:8])
    result = json.loads(removed.stdout)
    assert (removed.returncode, result["removed"], result["errorType"]) == (2, [old], "conflict")
    assert result["failed"][0]["session"] == new and "-f" in removed.stderr
    assert cli.json("stop", tagged)["stopped"] == [tagged]
    assert cli.text("rm", "-f", new) == f"{new}\n"
    assert {old, tagged, new} & {session.session_id for session in client.list_sessions()} == {tagged}


def test_send_reads_prompts_as_people_save_them(cli, client, mock_session):
    session = mock_session([{"say": "first"}], [{"fail": "no luck"}])
    assert cli.text("send", session[:8], "--wait", "one") == "first\n"
    failed = cli("send", session, "--wait", "--json", input="é\r\nb\r\n".encode("utf-16"))
    assert (failed.returncode, json.loads(failed.stdout)["finishReason"]) == (1, "failed")
    assert "no luck" in failed.stderr
    (cli.project / "task.md").write_bytes("é\r\nb\r\n".encode("utf-8-sig"))
    third = cli.text("send", session, "--prompt-file", "task.md").strip()
    take_turn(client, session)
    turns = cli.json("show", session)["turns"]
    assert [turn["text"] for turn in turns[:3]] == ["one", "é\nb", "é\nb"] and turns[2]["turnId"] == third
    assert "failed: é\\nb" in cli.text("show", session)
    client.stop_session(session)
    late = cli("send", session, "more")
    for ran in (late, cli("exec", session, "true")):
        assert ran.returncode == 2 and f"pinfold fork {session}" in ran.stderr
    assert "-a lists the ended" in cli("ls").stderr


def test_send_waits_for_its_own_turn(cli, client, mock_session):
    session = mock_session([{"say": "earlier"}, {"sleep": 600}], [{"say": "mine"}])
    cli.json("send", session, "slow")
    wait_for(client, session, "message.text")
    waiting = cli.start("send", session, "--wait", "next")
    assert cli.json("interrupt", session)["sessionId"] == session
    assert (waiting.communicate()[0], waiting.returncode) == (b"mine\n", 0)


def test_logs(cli, client, mock_session):
    session = mock_session([{"say": HOSTILE}, {"chunks": 1500}, {"run": "echo out"}, {"say": "last"}])
    take_turn(client, session)
    lines = cli.text("logs", session).splitlines()
    assert "shell: echo out" in lines and "    \\::error::forged" in lines and "\x1b" not in "".join(lines)
    for count in (0, 2, len(lines) - 1):
        assert cli.text("logs", "--tail", str(count), session).splitlines() == lines[len(lines) - count :]
    stored = [event.to_wire() for event in client.list_events(session)]
    assert list(map(json.loads, cli.text("logs", "--json", session).splitlines())) == stored

    following, left, signalled = (cli.start("logs", "-f", "-n1", "--json", session) for _ in range(3))
    for process in (following, left, signalled):
        assert json.loads(process.stdout.readline()) == stored[-1]
    left.stdout.close()  # while the session is quiet
    assert (left.wait(60), left.stderr.read()) == (0, b"")
    signalled.send_signal(signal.SIGTERM)
    assert (signalled.communicate()[1], signalled.returncode) == (b"pinfold: interrupted by SIGTERM\n", 143)
    client.stop_session(session)
    assert json.loads(following.communicate()[0].splitlines()[-1])["type"] == "agent.session.ended"
    assert following.returncode == 0


def test_approve(cli, client, mock_session):
    session = mock_session([{"run": "echo asked >a"}, {"run": "touch b"}], policy={"default": "ask"})
    client.post_message(session, "go")
    requests = client.stream_events(session, types=["agent.approval.requested"])
    first = next(requests).approval_id
    listed = cli.text("approve")
    assert first in listed and "echo asked >a" in listed
    assert [each["approvalId"] for each in cli.json("approve")["approvals"]] == [first]
    changed = cli.json("approve", session[:8], "--arguments", '{"command": "echo changed >a"}')
    assert changed == {"approvalId": first, "allow": True}
    second = next(requests).approval_id
    again = cli("approve", first)
    assert again.returncode == 2 and "already answered" in again.stderr
    assert cli.text("approve", second, "--deny", "--reason", "not now") == f"denied {second}\n"
    assert "not now" in wait_for(client, session, "tool.rejected").reason
    assert client.fs.read(session, "a") == b"changed\n"


def test_fork_and_diff_by_turn(cli, client, mock_session):
    session = mock_session([{"run": "echo 1 >a; printf '\\377\\r\\n' >latin"}], [{"run": "echo 2 >b"}])
    first, _ = take_turn(client, session), take_turn(client, session)
    patch = cli("diff", session).stdout
    subprocess.run(["git", "apply"], input=patch, cwd=cli.project, check=True, capture_output=True)
    assert (cli.project / "latin").read_bytes() == b"\xff\r\n" and (cli.project / "b").exists()
    assert cli.text("diff", session, "--turn", "1", "--stat").splitlines()[-1] == "2 files changed, +2 -0"
    assert [file["path"] for file in cli.json("diff", session, "--turn", first[:8])["files"]] == ["a", "latin"]
    assert cli.json("diff", session, "--stat").keys() == {"files", "start", "leftOut"}
    beyond = cli("diff", session, "--turn", "3")
    assert beyond.returncode == 2 and "has 2" in beyond.stderr

    early = cli.text("fork", session[:8], "--at", "1").strip()
    assert [entry.path for entry in client.fs.list(early) if entry.name != ".git"] == ["a", "latin", "old.txt"]
    bare = cli.json("fork", session, "--agent", "none")
    assert bare["kind"] == "none" and client.fs.read(bare["sessionId"], "b") == b"2\n"
    done = cli.json("fork", session, "--wait", "another way")
    assert done["sessionId"] != session and "another way" in done["response"]


def test_fork_passes_this_shells_key(cli, client, mock_session):
    session = mock_session()
    take_turn(client, session)
    refused = cli("fork", session, "--agent", "codex")
    assert refused.returncode == 5 and "OPENAI_API_KEY" in refused.stderr
    cli.environ |= {"OPENAI_API_KEY": "made-up", "OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}
    assert cli.json("fork", session, "--agent", "codex")["kind"] == "codex"


def test_exec(cli, mock_session):
    session = mock_session()
    ran = cli("exec", session[:8], "sh", "-c", 'echo "$@"; echo err >&2; exit 7', "sh", "--json", "-i", "--", "--help")
    assert (ran.returncode, ran.stdout, ran.stderr) == (7, b"--json -i -- --help\n", "err\n")
    assert cli.text("exec", "-i", session, "--", "cat", input="é\r\n".encode()) == "é\r\n"
    slow = cli("exec", "--json", "--timeout", "100ms", session, "sleep", "600")
    assert slow.returncode == 124 and json.loads(slow.stdout)["timedOut"]
    binary = cli("exec", "--json", "-i", session, "cat", input=b"\xff")
    assert binary.returncode == 2 and "without --json" in binary.stderr


def test_ps_and_kill(cli, client, mock_session):
    session = mock_session()
    command = ["sh", "-c", "touch up; sleep 600; :", HOSTILE]
    running = cli.start("exec", session, *command)
    client.processes.run(session, "until [ -e up ]; do sleep 0.05; done")
    pid = min(each["pid"] for each in cli.json("ps", session)["processes"] if each["command"] == command)
    table = cli.text("ps", session)
    assert "\x1b" not in table and "\\x07\\n::error" in table
    assert pid in cli.json("kill", "-s", "KILL", session, str(pid))["killed"]
    assert running.wait(60) == 137
    missing = cli("kill", "-9", session, "99999")
    assert missing.returncode == 2 and "no process 99999; `pinfold ps` shows" in missing.stderr


def test_one_ctrl_c_ends_a_command_that_reads_stdin(cli, client, mock_session):
    session = mock_session()
    process = cli.start("fs", "put", session, "partial")
    process.stdin.write(bytes(1_000_000))  # more than a pipe holds, so it is reading
    process.stdin.flush()
    # Python would miss a signal that came in the instant before it blocks.
    eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert "partial" not in [entry.path for entry in client.fs.list(session)]


def test_files_are_exact_in_pipes_and_safe_on_a_terminal(cli, client, mock_session):
    session, odd_name = mock_session(), b"dir/\xff\x1b[2J\n"
    data = bytes(range(256)) * 17000  # more than one chunk
    assert cli.json("fs", "put", session, odd_name, input=data) == {"bytesWritten": len(data)}
    assert cli("fs", "cat", session[:8], odd_name).stdout == data
    assert cli.text("fs", "ls", session, "-r", "dir").splitlines()[1].endswith("  dir/\\xff\\x1b[2J\\n")
    refused = cli("fs", "rm", session, "dir")
    assert refused.returncode == 2 and "; add -r to delete" in refused.stderr
    assert cli.json("fs", "rm", "-r", session, "dir") == {}
    assert "dir" not in [entry["path"] for entry in cli.json("fs", "ls", session)["entries"]]

    (script := cli.project / "tool").write_text("#!/bin/sh\necho '\x1b[2J'\n")
    script.chmod(0o755)
    cli.text("fs", "put", session, "bin/tool", "tool")
    assert cli.json("fs", "cat", session, "old.txt")["content"] == "old\n"
    for args in (("fs", "cat", session, "bin/tool"), ("exec", session, "bin/tool"), ("diff", session)):
        terminal = cli.on_terminal(*args)
        assert terminal.finish() == 0 and b"\\x1b[2J" in terminal.screen and b"\x1b" not in terminal.screen
    with open("/dev/full", "wb") as full:
        ran = cli("fs", "cat", session, "old.txt", stdout=full)
    assert (ran.returncode, ran.stderr) == (5, "pinfold: cannot write to stdout: No space left on device\n")


def test_report(cli, client, mock_session):
    session = mock_session([{"run": "echo new >made.txt"}, {"say": "<script>x</script>" + HOSTILE}])
    take_turn(client, session)
    page = cli.text("report", session[:8])
    assert "<html" in page and "made.txt" in page and "<script>x" not in page and "\n::error" not in page
    assert cli.json("report", session, "-o", "summary.md")["format"] == "markdown"
    summary = (cli.project / "summary.md").read_text()
    assert "made.txt" in summary and "<html" not in summary
    assert cli.json("report", session, "--format", "markdown")["content"] == summary
    assert cli("report", session, "-o", "old.txt/x").returncode == 2


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["show", ""], "id is empty"),
        (["kill", "3f2a"], "pinfold stop 3f2a"),
        (["ps"], "pinfold ls"),
        (["exec", "3f2a", "-i", "cat"], "flags before it"),
        (["exec", "--json", "-t", "3f2a", "bash"], "drop one of the two"),
        (["send", "3f2a"], "prompt is empty"),
        (["fork", "3f2a", "--wait"], "no prompt"),
        (["logs", "3f2a", "--tail", "-1"], "whole number"),
        (["approve", "--deny"], "name the approval"),
        (["approve", "3f2a", "--arguments", "[]"], "JSON object"),
        (["ls", "--label", "team"], "team=search"),
        (["ls", "--al"], "pinfold ls --help"),
    ],
)
def test_wrong_usage_is_refused_before_a_daemon_starts(cli, at_once, args, words):
    cli.environ["PINFOLD_STATE_DIR"] = str(cli.folder / "state")
    is_the_parsers = args[0] in ("logs", "ls") or "--arguments" in args
    ran = (at_once if is_the_parsers else cli)(args[0], "--json", *args[1:])
    assert ran.returncode == 2 and words in ran.stderr and words in json.loads(ran.stdout)["error"]
    assert not (cli.folder / "state").exists()


def test_gc_and_config_as_json(cli, client, mock_session):
    client.stop_session(session := mock_session())
    assert session in cli.json("gc", "--older-than", "0", "--dry-run")["deleted"]
    assert cli.json("config", "show")["settings"]["sandbox"]["backend"] == "bubblewrap"


def test_output_never_goes_to_what_took_a_closed_streams_number(cli, client):
    ran = cli("ls", wrapper=("sh", "-c", 'exec "$@" <&- >&-', "sh"))
    assert (ran.returncode, ran.stderr) == (5, "pinfold: cannot write to stdout: Bad file descriptor\n")


def test_status_leaves_out_the_pools_of_jobs(cli, client):
    client.create_session("none", budget={"pool": {"name": "job-nightly", "usd": 1}})
    cli.text(*cli.mock(), "--attempts=2", "--budget-usd=1")
    assert len(cli.json("status")["pools"]) > 1
    assert [row.split()[1] for row in cli.text("status").splitlines() if row.startswith("pool")] == ["job-nightly:"]


def test_ls_imports_no_rich_and_nothing_of_the_daemon(cli, client):
    cli.environ["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.split("|")[-1].strip() for line in cli("ls").stderr.splitlines()}
    assert "pydantic" in imported and not imported & {"rich", "httpx", "pinfold.daemon", "pinfold.client.jobs.running"}


def test_a_slow_command_shows_progress_on_a_terminal_and_erases_it(cli, client):
    daemon = psutil.Process(client.info(backends=False).pid)
    daemon.suspend()
    try:
        piped, terminal = cli.start("ls"), cli.on_terminal("ls")
        terminal.wait_for(b"pinfold ls: working, 2 s")
    finally:
        daemon.resume()
    assert terminal.finish() == 0
    assert terminal.screen.rpartition(b"\r\x1b[K")[2].startswith(b"SESSION")
    assert b"working" not in b"".join(piped.communicate())
