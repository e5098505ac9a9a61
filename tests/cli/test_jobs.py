"""Jobs from the command line, after the command that started them has gone."""

import json
import signal

import pytest

import pinfold
from pinfold.client import connection
from pinfold.testing import Reply, ScriptedModel
from support.manual import run_shell, runs

CHECK = ("--check", "grep -x new old.txt", "--retries", "0")


def test_detached_jobs_are_waited_for_listed_shown_and_applied(cli, client):
    good = cli.text(*cli.mock({"run": "echo new > old.txt"}), *CHECK, "--label", "team=a", "--detach").strip()
    bad = cli.json(*cli.mock({"run": "echo wrong > old.txt"}), *CHECK, "--attempts", "2", "--detach")["jobId"]

    both = cli("wait", good, bad[:6], "--json", "--out", cli.folder / "out")
    results = [json.loads(line) for line in both.stdout.splitlines()]
    assert (both.returncode, [each["check"]["verdict"] for each in results]) == (3, ["fixed", "failed"])
    assert b"+wrong" in (cli.folder / "out" / bad / "changes.patch").read_bytes()
    assert cli.text("wait", results[0]["sessionId"]) == cli.text("diff", good) != ""

    assert cli.text("ls", "-a", "--label", "team=a").splitlines()[1].split()[2:4] == ["completed", "fixed"]
    assert cli.text("ls", "-aq", "--jobs").split()[:2] == [bad, good]
    assert "verdict: failed; `grep -x new old.txt` gave exit 1 before" in cli.text("show", bad)
    assert "Pinfold: Fixed" in cli.text("report", results[0]["sessionId"], "--format", "markdown")
    assert "2 attempts" in cli.text("report", bad, "--format", "markdown")
    assert "check: fixed" in cli.text("logs", good) and len(cli.text("logs", "-n", "2", bad).splitlines()) == 2

    for name in (bad, results[1]["sessionId"]):
        refused = cli("apply", name)
        assert (refused.returncode, "--force" in refused.stderr) == (3, True)
    assert (cli.project / "old.txt").read_text() == "old\n"
    cli.text("apply", bad, "--force")
    cli.text("apply", "--undo")
    cli.text("apply", good)
    assert (cli.project / "old.txt").read_text() == "new\n"
    assert len(client.list_sessions(labels={"job": bad})) == 2
    assert cli.text("rm", good, bad).split() == [good, bad]
    assert [session for session in client.list_sessions() if session.cwd == str(cli.project)] == []


def test_a_patch_is_not_applied_before_its_verdict(cli, client):
    job_id = cli.text(*cli.mock({"run": "echo new > old.txt; sleep 999"}), *CHECK, "--detach").strip()
    assert "no verdict yet" in cli("apply", job_id).stderr
    assert "stop it first" in cli("rm", job_id).stderr
    cli.text("stop", job_id)
    assert cli("wait", job_id).returncode == 1


def test_a_follow_up_is_checked_as_before_and_applied(cli, client):
    first = json.loads(cli(*cli.mock({"run": "echo nwe > old.txt"}), *CHECK, "--json").stdout)
    script = cli.mock({"run": "sed -i s/nwe/new/ old.txt"})[-2:]
    second = cli.json("run", "--resume", first["jobId"][:8], "Spell it.", *script, "--apply")
    assert (first["check"]["verdict"], second["check"]["verdict"]) == ("failed", "fixed")
    assert (cli.project / "old.txt").read_text() == "new\n"


def test_a_run_that_only_answers_shows_its_answer(cli, client):
    ran = cli(*cli.mock({"say": "Line one.\nLooks right."}), "--system-prompt", "Review.", "--out", cli.folder / "out")
    assert "answer:\n  Line one.\n  Looks right.\n" in ran.stderr
    summary = (cli.folder / "out/summary.md").read_text()
    assert "Pinfold: Answered" in summary and "Looks right." in summary and "<details>" not in summary


def test_an_answer_by_a_schema_goes_to_stdout(cli, client):
    (schema := cli.folder / "schema.json").write_text('{"type": "object", "required": ["score"]}')
    assert json.loads(cli.text(*cli.mock({"say": '{"score": 3}'}), "--output-schema", schema)) == {"score": 3}
    assert cli(*cli.mock({"say": "{}"}), "--output-schema", schema).returncode == 1


def test_keep_alive_leaves_the_session_for_later_commands(cli, client):
    job_id = cli.json(*cli.mock({"run": "echo new > old.txt"}), *CHECK, "--keep-alive")["jobId"]
    cli.text("exec", job_id, "--", "touch", "later")
    assert "changed since their check" in cli("apply", job_id).stderr
    assert (cli.project / "later").exists()


@pytest.mark.parametrize("call", [lambda c: c.list_sessions(), lambda c: next(c.stream_events())])
def test_a_client_gives_up_on_a_daemon_that_does_not_answer(make_daemon, monkeypatch, call):
    monkeypatch.setattr(connection, "_SILENCE_SECONDS", 0.1)
    daemon = make_daemon().start()
    with pinfold.SyncClient(daemon.socket) as client:
        session = client.create_session("none", sandbox={"backend": "bubblewrap"})
        assert client.processes.run(session.session_id, "sleep 0.5").exit_code == 0  # Silence alone is no fault.
        monkeypatch.setattr(connection, "_ANSWER_SECONDS", 0.3)
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(pinfold.DaemonUnavailable, match="has not answered"):
                call(client)
        finally:
            daemon.process.send_signal(signal.SIGCONT)


@runs("docs/jobs.md sh")
def test_the_page_on_jobs(blocks, cli, client):
    (cli.project / "Makefile").write_text("test:\n\tgrep -x new old.txt\n")
    replies = [Reply(shell="echo new > old.txt"), "Done.", Reply(shell="echo Fixed > CHANGELOG"), "Done."]
    with ScriptedModel(replies, api_key="made-up") as model:
        cli.environ |= {"ANTHROPIC_BASE_URL": model.base_url("claude-code"), "ANTHROPIC_API_KEY": "made-up"}
        run_shell(blocks[0], cli.project, cli.environ)
        run_shell(blocks[1], cli.project, cli.environ | {"id": client.jobs.list()[-1].job_id})
    assert [(cli.project / name).read_text() for name in ("old.txt", "CHANGELOG")] == ["new\n", "Fixed\n"]
