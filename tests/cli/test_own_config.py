"""A command runs under the configuration that it would read itself, or says that it does not."""

import json
import os
import sys

import pytest

import pinfold
from support.repos import write_files
from support.rpc import eventually

BUBBLEWRAP = '[sandbox]\nbackend = "bubblewrap"\n'
DENY = '[policy]\nrules = [{ action = "deny", match = "rm *" }]\n'


@pytest.fixture
def cli(cli):
    """With a home, and so a daemon, of its own. `a.toml` has a mount, and `deny.toml` a rule."""
    mounts = f'mounts = ["{cli.folder}/private:/mnt/a"]\n'
    write_files(cli.folder, {"private": "only for a\n", "a.toml": BUBBLEWRAP + mounts, "deny.toml": BUBBLEWRAP + DENY})
    cli.environ |= {"HOME": str(cli.folder / "home"), "PINFOLD_SOCKET": str(cli.folder / "s")}
    yield cli
    use(cli, None)
    cli.text("daemon", "stop", "--all")


def use(cli, name):
    cli.environ.pop("PINFOLD_CONFIG", None)
    cli.environ |= {"PINFOLD_CONFIG": str(cli.folder / name)} if name else {}


def start_on_purpose(cli, name):
    use(cli, name)
    cli.start("daemon")
    eventually(lambda: os.path.exists(cli.environ["PINFOLD_SOCKET"]))
    use(cli, None)


def test_an_idle_daemon_of_another_shell_is_replaced_and_its_sessions_stay(cli):
    job = cli.mock({"run": "cat /mnt/a > got"}, {"run": "rm old.txt"})
    use(cli, "a.toml")
    first = cli.json(*job)["sessionId"]
    use(cli, "deny.toml")
    for process in [cli.start(*job) for _ in range(2)]:  # at once, so that both try to replace it
        patch, said = process.communicate()
        assert process.returncode == 0 and b"got" in patch, said
        assert b"only for a" not in patch and b"deleted" not in patch
    use(cli, None)
    assert "mounts" not in cli.text("config", "show") and "deny" not in cli.text("config", "show")
    assert "deleted file" in cli.text(*job) and "only for a" in cli.text("diff", first)


def test_a_busy_one_is_left_alone_and_nothing_is_started_on_it(cli):
    use(cli, "a.toml")
    session = cli.text(*cli.mock({"sleep": 999}), "--detach").strip()
    use(cli, None)
    script = "import pinfold; pinfold.SyncClient(start_daemon=True).create_session('none')"
    commands = [cli.start(*args) for args in (cli.mock(), ("check", "true"), ("fork", session), ("gc",))]
    for process in (*commands, cli.start("-c", script, program=[sys.executable])):
        said = process.communicate()[1].decode()
        assert process.returncode == (2 if process in commands else 1) and "a.toml" in said, said
    assert [(each["sessionId"], each["state"]) for each in cli.json("ls", "-a")["sessions"]] == [(session, "running")]


def test_one_started_on_purpose_serves_a_shell_that_asks_for_nothing_else(cli):
    start_on_purpose(cli, "a.toml")
    job = cli.mock({"run": "cat /mnt/a > got"}, {"run": "rm old.txt"})
    write_files(cli.folder, {"home/.config/pinfold/config.toml": BUBBLEWRAP})
    ran = cli(*job)
    assert b"only for a" in ran.stdout and ran.stderr.count("a.toml") == 1

    write_files(cli.folder, {"home/.config/pinfold/config.toml": DENY})
    for name in (None, "deny.toml"):
        use(cli, name)
        ran = cli(*job, "--out", "out")
        assert ran.returncode == 2 and "pinfold daemon stop" in ran.stderr
        assert "a.toml" in json.loads((cli.project / "out/result.json").read_text())["error"]
    use(cli, "a.toml")
    assert "a.toml" not in cli(*job).stderr
    assert cli.started[0].poll() is None


def test_a_socket_given_in_python_means_that_daemon(cli, monkeypatch):
    start_on_purpose(cli, "a.toml")
    monkeypatch.setenv("PINFOLD_CONFIG", str(cli.folder / "deny.toml"))
    with pinfold.SyncClient(cli.environ["PINFOLD_SOCKET"]) as client:
        assert client.processes.run(client.create_session("none").session_id, "cat /mnt/a").stdout == "only for a\n"


def test_an_edit_holds_at_once_and_a_bad_one_stops_new_jobs(cli):
    use(cli, "a.toml")
    cli.text("ls")
    with pinfold.SyncClient(cli.environ["PINFOLD_SOCKET"]) as client:
        (cli.folder / "a.toml").write_text(DENY)
        assert client.config().settings["policy"]["rules"]
    (cli.folder / "a.toml").write_text(DENY.replace("match", "mtach"))
    ran = cli(*cli.mock())
    assert ran.returncode == 2 and "a.toml, line 2" in ran.stderr
