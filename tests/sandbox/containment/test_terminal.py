"""No escape sequence of the agent's reaches a terminal, by whichever way it comes."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

SEQUENCES = ["\x1b]52;c;eA==\x07", "\x1b[6n", "\x1bP+q\x1b\\", "\x9b6n", "\x1bc", "\x0e", "\x08", "\u202e"]
HOSTILE = "".join(SEQUENCES)


@pytest.mark.parametrize("terminal", ["xterm-256color", "dumb"])
def test_events_names_diffs_questions_and_errors_stay_text(daemon, tmp_path, terminal):
    steps = [
        {"think": f"thought{HOSTILE}"},
        {"write": f"name{HOSTILE}", "content": f"content{HOSTILE}"},
        {"run": f"cat ./*; truncate -s 1G 'skipped{HOSTILE}'; ln -s 'target{HOSTILE}' link; exit 1"},
        {"say": f"said{HOSTILE}"},
        {"fail": f"failure{HOSTILE}"},
    ]
    (script := tmp_path / "script.json").write_text(json.dumps([steps]))
    (project := tmp_path / "project").mkdir()
    flags = ["--agent", "mock", "--script", script, "--backend", "bubblewrap", "--ask"]
    command = ["setsid", "--ctty", *daemon.command[:-1], "run", "go", *flags]
    master, slave = pty.openpty()
    screen, answered = b"", 0
    env = daemon.env | {"TERM": terminal}
    process = subprocess.Popen(command, env=env, cwd=project, stdin=slave, stdout=slave, stderr=slave)
    os.close(slave)
    try:
        with suppress(OSError):  # the other end has closed
            while True:
                screen += os.read(master, 65536)
                if screen.count(b"Allow it?") > answered:
                    answered += 1
                    os.write(master, b"y\n")
        process.wait()
    finally:
        process.kill()
        os.close(master)
    shown = screen.decode()
    assert (process.returncode, answered) == (1, 2), shown
    assert [sequence for sequence in SEQUENCES if sequence in shown] == []
    assert [
        word for word in ("name", "content", "skipped", "target", "said", "failure") if rf"{word}\x1b" not in shown
    ] == []
