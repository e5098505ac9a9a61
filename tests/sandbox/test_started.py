"""`processes.start`, and the calls on what it has started."""

import base64
import random
import signal

import pytest

from pinfold.contract import limits
from pinfold.sandbox.guest.processes.output import STREAMS, Log
from support.rpc import eventually, refused


class Started:
    def __init__(self, session, command, **params):
        self.session = session
        self.answer = session.call("processes.start", command=command, **params)
        self.id = self.answer["processId"]
        self.offset, self.dropped, self.eof = 0, 0, False
        self.seen = {"stdout": b"", "stderr": b""}

    def call(self, verb, **params):
        return self.session.call(f"processes.{verb}", processId=self.id, **params)

    def type(self, text):
        self.call("input", content=text)

    def read(self):
        page = self.call("logs", offset=self.offset, follow=True, encoding="base64")
        for chunk in page["chunks"]:
            self.seen[chunk["stream"]] += base64.b64decode(chunk["content"])
        self.offset, self.dropped, self.eof = page["nextOffset"], self.dropped + page["dropped"], page["eof"]

    def until(self, text):
        """Forgets stdout up to the end of that text."""
        while text not in self.seen["stdout"]:
            assert not self.eof, self.seen
            self.read()
        before, _, self.seen["stdout"] = self.seen["stdout"].partition(text)
        return before

    def finish(self):
        while not self.eof:
            self.read()
        return self.call("wait")["exitCode"], self.seen["stdout"], self.seen["stderr"]


def test_bytes_are_exact_both_ways_and_a_terminal_is_one(each_rpc):
    session = each_rpc.create()
    session.sh("mkdir sub")
    data = random.Random(1).randbytes(300_000)
    copying = Started(session, 'cat; echo "$WORD ${PWD##*/}" >&2; exit 3', cwd="sub", env={"WORD": "é"})
    copying.call("input", content=base64.b64encode(data).decode(), encoding="base64", eof=True)
    assert copying.finish() == (3, data, "é sub\n".encode())

    shown = Started(session, "stty size </dev/tty; read x; stty size; echo $TERM >&2; cat", tty={"rows": 5, "cols": 70})
    shown.until(b"5 70\r\n")
    shown.call("resize", rows=9, cols=33)
    shown.type("\n")
    shown.until(b"9 33\r\nxterm-256color\r\n")
    shown.type("ready\n")
    shown.until(b"ready\r\nready\r\n")  # from cat: a shell can miss a Ctrl-C that comes while it starts a command
    shown.type("\x03")
    assert shown.finish()[0] == 128 + signal.SIGINT


def test_old_output_is_dropped_and_counted_unless_the_process_waits_for_its_reader(rpc):
    session, whole = rpc.create(), b"".join(b"%d\n" % number for number in range(1, 900_001))
    unread = Started(session, ["seq", "900000"])
    assert unread.call("wait")["outputBytes"] == len(whole)
    assert unread.finish() == (0, whole[-limits.MAX_LOG_BYTES :], b"")
    assert unread.dropped == len(whole) - limits.MAX_LOG_BYTES

    patient = Started(session, ["seq", "900000"], readerTimeoutMs=600_000)
    eventually(lambda: patient.call("wait", timeoutMs=1)["outputBytes"] >= limits.MIB)
    assert patient.call("wait", timeoutMs=200)["exitCode"] is None
    assert (patient.finish(), patient.dropped) == ((0, whole, b""), 0)

    assert Started(session, ["seq", "900000"], readerTimeoutMs=20).call("wait")["exitCode"] == 0


def test_a_process_and_its_output_outlive_the_daemon(make_daemon, backend):
    daemon = make_daemon().start()
    session = daemon.rpc(backend).create()
    process = Started(session, "echo before; cat", idempotencyKey="once")
    process.call("input", content="a\n", idempotencyKey="first")
    for how in (signal.SIGKILL, signal.SIGTERM):
        with session.rpc.connect() as waiting:
            waiting.send("processes.wait", sessionId=session.id, processId=process.id, killOnHangup=True)
            waiting.call("processes.logs", sessionId=session.id, processId=process.id)
            daemon.kill(how)
        daemon.start()
    assert Started(session, "echo before; cat", idempotencyKey="once").answer["pid"] == process.answer["pid"]
    process.call("input", content="a\n", idempotencyKey="first")
    process.call("input", content="b\n", eof=True)
    assert process.finish() == (0, b"before\na\nb\n", b"")


def test_a_kill_a_timeout_and_a_hang_up_end_all_that_it_started(rpc):
    session = rpc.create()
    parent = Started(session, "setsid sleep 601 & echo up")
    assert parent.finish() == (0, b"up\n", b"")
    assert len(parent.call("kill", signal="KILL")["killed"]) == 1
    slow = Started(session, "setsid sleep 602 & sleep 603", timeoutMs=50).call("wait")
    assert (slow["exitCode"], slow["timedOut"]) == (137, True)
    held = Started(session, ["sleep", "604"])
    with rpc.connect() as wire:
        wire.send("processes.wait", sessionId=session.id, processId=held.id, killOnHangup=True)
        wire.send("processes.run", sessionId=session.id, command="sleep 605 & sleep 606")
        eventually(lambda: session.processes("sleep 606"))
    assert held.call("wait")["exitCode"] == 137
    eventually(lambda: not session.processes("sleep"))


def test_a_job_stays_in_the_foreground_while_the_sandbox_is_paused(rpc):
    session = rpc.create()
    shell = Started(session, ["bash", "--norc"], tty=True)
    shell.type("sh -c 'echo $((6*7)); exec sed s/ping/pong/'\n")
    shell.until(b"42")
    for _ in range(30):  # each signal pauses every process
        session.call("processes.kill", pid=shell.answer["pid"], signal="WINCH", tree=False)
    shell.type("ping\n")
    assert b"Stopped" not in shell.until(b"pong")


def test_an_interrupted_turn_spares_it(rpc):
    session = rpc.mock([{"run": "touch up; sleep 600"}])
    process = Started(session, "cat")
    session.post()
    session.sh("until [ -e up ]; do sleep 0.02; done")
    session.call("sessions.interrupt")
    process.call("input", content="still here", eof=True)
    assert process.finish() == (0, b"still here", b"")


def test_run_takes_a_folder_and_variables(rpc):
    session = rpc.create()
    assert session.run('echo "$PWD $WORD"', cwd="/tmp", env={"WORD": "x"})["stdout"] == "/tmp x\n"
    assert session.sh("pwd") == "/workspace\n"
    for method in ("processes.run", "processes.start"):
        with refused("not_found", "'nowhere'"):
            session.call(method, command="true", cwd="nowhere")


def test_refusals(rpc):
    session = rpc.create()
    missing = Started(session, ["no-such-program"])
    assert missing.finish() == (127, b"", b"no-such-program: command not found\n")
    with refused("conflict"):
        missing.type("x")
    with refused("invalid_params", "past the"):
        missing.call("logs", offset=1000)
    with refused("not_found"):
        session.call("processes.logs", processId="0")
    deaf = Started(session, ["sleep", "600"])
    with refused("conflict", "'tty'"):
        deaf.call("resize", rows=1, cols=1)
    with refused("too_large"):
        deaf.type("x" * (limits.MAX_CHUNK_BYTES + 1))
    with rpc.connect() as wire:
        for _ in range(2):
            wire.send("processes.input", sessionId=session.id, processId=deaf.id, content="x" * 3 * limits.MIB)
        assert wire.receive()["error"]["data"]["type"] == "overloaded"
    session.call("sessions.stop")
    with refused("session_ended"):
        deaf.call("logs")


def test_the_running_are_limited_and_the_oldest_ended_are_forgotten(rpc):
    session = rpc.create()
    first = Started(session, ["true"])
    first.call("wait")
    running = [Started(session, ["cat"]) for _ in range(limits.MAX_STARTED_PROCESSES)]
    with refused("overloaded", str(limits.MAX_STARTED_PROCESSES)):
        Started(session, ["true"])
    for process in running:
        process.call("input", eof=True)
        process.call("wait")
    last = Started(session, ["true"])
    listed = [each["processId"] for each in session.call("processes.list")["started"]]
    assert listed == [process.id for process in (*running, last)]


@pytest.mark.parametrize("seed", range(20))
def test_a_log_gives_each_kept_byte_with_its_stream(seed):
    chance, log, written = random.Random(seed), Log(), []
    for _ in range(200):
        stream, data = chance.randrange(2), chance.randbytes(chance.randrange(6))
        log.append(stream, data)
        written += [(STREAMS[stream], byte) for byte in data]
        log.forget(log.end - chance.randrange(40))
        offset, length = chance.randint(log.start, log.end), chance.randrange(30)
        read = [(name, byte) for name, part in log.read(offset, length, 100) for byte in part]
        assert read == written[offset : offset + length]
