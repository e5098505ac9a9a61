import json
import os
import re
import signal
import subprocess
import sys

from pinfold.contract.locations import MAX_LOG_BYTES

PAIR = r'(\w+)=("(?:[^"\\]|\\.)*"|[^\s"]+)'
HOSTILE = 'a" session=forged\n<0>\x1b[2J\u2028\udcff'


def entries(text):
    lines = text.splitlines()
    assert all(re.fullmatch(f"{PAIR}( {PAIR})*", line) and line.isprintable() for line in lines), text
    return [{k: json.loads(v) if v[0] == '"' else v for k, v in re.findall(PAIR, line)} for line in lines]


def logged(state, code, journal=None):
    """What the code logs, with stderr on the state folder's log."""
    opening = """import logging, pathlib, sys; from pinfold.daemon.ops.logs import start_logging
start_logging(pathlib.Path(sys.argv[1]), lambda: ["own-0123456789"]); log = logging.getLogger("pinfold.test")\n"""
    with (state / "daemon.log").open("ab") as log:
        stream = os.stat(journal or "/")
        environ = {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        subprocess.run([sys.executable, "-c", opening + code, state], stderr=log, env=environ, check=True)
    return (state / "daemon.log").read_text()


def test_a_sessions_entries_carry_its_id(make_daemon):
    daemon = make_daemon().start()
    session = daemon.rpc().mock(prompt="go")
    session.events()
    daemon.kill(signal.SIGTERM)
    own = [entry["msg"] for entry in entries(daemon.log) if entry.get("session") == session.id]
    assert (own[0], own[-1]) == ("created: mock on bubblewrap", "ended: completed")


def test_any_text_is_one_value_on_one_line_without_keys(tmp_path):
    text = logged(
        tmp_path,
        f"""log.info("%s", {HOSTILE!r}, extra={{"session": "s1"}})
log.error("failed", exc_info=ValueError("own-0123456789, sk-ant-api03-abcdefgh, Bearer eyJhbGciOi.x"))
log.info("\\U0001f600" * 100_000)
logging.getLogger("asyncio").warning("from a library")""",
    )
    hostile, failure, long, library = entries(text)
    assert (hostile["msg"], hostile["session"]) == (HOSTILE[:-1] + r"\udcff", "s1")
    assert hostile["time"].endswith("Z")
    assert failure["traceback"] == "ValueError: [masked], [masked], Bearer [masked]"
    assert "[cut]" in long["msg"] and len(text) < 48 * 1024
    assert library["level"] == "warning"


def test_the_journal_gets_a_priority_and_no_time(tmp_path):
    text = logged(tmp_path, 'log.info("a"); log.error("b")', journal=tmp_path / "daemon.log")
    assert text == "<6>level=info msg=a\n<3>level=error msg=b\n"


def test_the_log_file_does_not_grow_for_ever(tmp_path):
    text = logged(
        tmp_path, f'for n in range({MAX_LOG_BYTES * 5 // 2 // 15_000}): log.info("x" * 15_000)\nlog.info("end")'
    )
    assert text.endswith("msg=end\n")
    assert {path.name: path.stat().st_size < MAX_LOG_BYTES + 16_000 for path in tmp_path.iterdir()} == {
        "daemon.log": True,
        "daemon.log.1": True,
    }


def test_a_long_socket_path_works_and_the_daemon_names_the_limit(make_daemon, command, tmp_path):
    daemon = make_daemon(env={"PINFOLD_STATE_DIR": str(tmp_path / ("s" * 120))}).start()
    command("status", env=daemon.env)
    [warning] = [entry["msg"] for entry in entries(daemon.log) if entry["level"] == "warning"]
    assert "107" in warning and "PINFOLD_SOCKET" in warning
