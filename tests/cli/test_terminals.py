"""`pinfold exec`, `shell` and `attach`."""

import random
import shlex
import signal
import sys

import psutil
import pytest

from support.rpc import eventually
from support.tmux import Tmux

PINFOLD = shlex.join([sys.executable, "-m", "pinfold"])


@pytest.fixture
def tmux(cli, client):
    with Tmux(cli.folder, cli.environ, cli.project) as window:
        yield window


def test_exec_streams_any_bytes_both_ways(cli, client, mock_session):
    session, data = mock_session(), random.Random(0).randbytes(12_000_000)
    ran = cli("exec", "-i", "-w", "/tmp", "-e", "A=b", session, "sh", "-c", "cat; echo $A $PWD >&2", input=data)
    assert (ran.returncode, ran.stdout == data, ran.stderr) == (0, True, "b /tmp\n")

    talking = cli.start("exec", "-i", session, "sh", "-c", "read word; echo $word; exec yes")
    talking.stdin.write(b"early\n")
    talking.stdin.flush()
    assert talking.stdout.readline() == b"early\n"
    talking.stdout.close()
    assert (talking.wait(60), talking.stderr.read()) == (128 + signal.SIGPIPE, b"")
    eventually(lambda: all(each.exit_code is not None for each in client.processes.started(session)))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_command_ends_with_its_exec(cli, client, mock_session, how):
    session = mock_session()
    running = cli.start("exec", "-i", session, "sh", "-c", "read x; echo up; sleep 600")
    running.stdin.write(b"\n")
    running.stdin.flush()
    assert running.stdout.readline() == b"up\n"
    running.send_signal(how)
    assert running.wait(60) in (128 + how, -how)
    eventually(lambda: client.processes.started(session)[0].exit_code == 137)


def test_a_command_in_the_background_is_followed_later(cli, mock_session):
    session = mock_session()
    process = cli.text("exec", "-d", session, "sh", "-c", "echo out; echo err >&2; exit 4").strip()
    ran = cli("attach", session, process[:6])
    assert (ran.returncode, ran.stdout, ran.stderr) == (4, b"out\n", "err\n")


def test_a_shell_on_this_folder(cli, client, tmux):
    assert "needs a terminal" in cli("shell").stderr
    tmux.enter(f"stty -g >../before; {PINFOLD} shell; echo left=$?")
    tmux.wait_for("sandbox:/")
    (session,) = (each.session_id for each in client.list_sessions())
    # One line: before each prompt, readline reads the size and writes it back, which can undo a change.
    resized = "until [ \"$(stty size)\" = '40 100' ]; do sleep 0.05; done"
    tmux.enter(f"cat old.txt; stty size; kept=$((6*7)); {resized}; echo resized-$kept")
    tmux.wait_for("old\n30 120")
    tmux("resize-window", "-x", 100, "-y", 40)
    tmux.wait_for("resized-42")

    tmux.enter('sh -c "echo job-$kept; exec sed s/ping/pong/"')
    tmux.wait_for("job-42")
    tmux.press("C-z")
    tmux.wait_for("Stopped")
    tmux.enter("fg")
    tmux.wait_for("exec sed", 3)
    tmux.enter("ping")
    tmux.wait_for("pong\n")
    tmux.press("C-c")
    eventually(lambda: not any(each.command[0] == "sed" for each in client.processes.list(session)))
    tmux.enter(r"echo code=$?; printf '\e]52;c;ZXZpbA==\a\e]2;evil\a\e[?25l\e[?1000h%s\n' sent-$kept")
    assert "code=130" in tmux.wait_for("sent-42")
    assert tmux("list-buffers") == "" and tmux.state("pane_title") != ["evil"]
    assert tmux.state("cursor_flag", "mouse_any_flag") == ["0", "1"]

    tmux.press("C-]", "d")
    tmux.wait_for("left=0")
    assert tmux.state("cursor_flag", "mouse_any_flag") == ["1", "0"]
    tmux.enter(f"stty -g | cmp - ../before && {PINFOLD} shell {session[:6]}; echo left=$?")
    tmux.wait_for("sent-42", 2)
    tmux.enter("echo $kept >new.txt; exit 5")
    assert f"1 changed file. `pinfold diff {session}`" in tmux.wait_for("left=5")
    assert client.get_session(session).state == "ended" and not (cli.project / "new.txt").exists()

    tmux.enter(f"{PINFOLD} shell {session}; echo left=$?")
    eventually(lambda: "sandbox:/" in tmux.screen().partition("a new sandbox on its files")[2])
    tmux.enter("rm old.txt; exit $(cat new.txt)")
    tmux.wait_for("left=42")
    assert client.fs.read(session, "old.txt") == b"old\n"


@pytest.mark.parametrize("ending", ["signal", "session"])
def test_the_terminal_is_restored_however_the_command_ends(cli, client, mock_session, tmux, ending):
    session = mock_session()
    drawing = r"""sh -c 'printf "\033[?1049h\033[?25lfull-$((6*7))"; sleep 600'"""
    tmux.enter(f"stty -g >../before; {PINFOLD} exec -t {session} {drawing}; stty -g | cmp - ../before; echo same=$?")
    tmux.wait_for("full-42")
    assert tmux.state("alternate_on", "cursor_flag") == ["1", "0"]
    if ending == "signal":
        psutil.Process(int(*tmux.state("pane_pid"))).children()[0].terminate()
    else:
        client.stop_session(session)
    tmux.wait_for("same=0")
    assert tmux.state("alternate_on", "cursor_flag") == ["0", "1"]


def test_attaching_restores_the_modes_of_output_that_was_dropped(client, mock_session, tmux):
    session = mock_session()
    drawing = r"printf '\033[?1049;1000h'; head -c 4300000 /dev/zero; echo late-$((6*7)); sleep 600"
    process = client.processes.start(session, drawing, tty=True)
    eventually(lambda: client.processes.started(session)[0].output_bytes > 4_300_000)
    tmux.enter(f"{PINFOLD} attach {session} {process.process_id}")
    tmux.wait_for("late-42")
    assert tmux.state("alternate_on", "mouse_any_flag") == ["1", "1"]
