"""Past each limit comes a typed refusal, and the next request works."""

import json
import resource
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest

from pinfold.contract import limits
from pinfold.contract.limits import MIB
from support.rpc import eventually, refused

LIST = b'{"jsonrpc":"2.0","id":%b,"method":"sessions.list","params":%b}'


def request(request_id, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}).encode()


def outcome(reply):
    return reply["error"]["data"]["type"] if "error" in reply else "answered"


class Peak:
    """How far a daemon's memory has risen, at its highest."""

    def __init__(self, daemon):
        self._pid = daemon.process.pid
        self._before = psutil.Process(self._pid).memory_info().rss

    @property
    def growth(self):
        with open(f"/proc/{self._pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 - self._before


@pytest.fixture
def own(make_daemon):
    return make_daemon({"max_sessions": 1}).start()


@pytest.fixture
def many_files():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(before[0], min(before[1], 8192)), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def call_from_another_process(daemon, method, **params):
    command = ["socat", "-t", "60", "-", f"UNIX-CONNECT:{daemon.socket.name}"]
    done = subprocess.run(command, cwd=daemon.state, input=request(1, method, **params), capture_output=True)
    return json.loads(done.stdout)


def with_large_file(rpc):
    session = rpc.create()
    session.sh(f"yes | tr -d '\\n' | head -c {limits.MAX_CHUNK_BYTES} > large")
    return session


def test_info_states_every_limit(rpc):
    stated = rpc.call("daemon.info")["limits"]
    assert stated.items() >= limits.by_wire_name().items()
    assert stated.keys() >= {"lineBytes", "lineValues", "nesting", "batch", "idChars", "callsInFlight", "sessions"}
    assert stated.keys() >= {"connections", "clientConnections", "heldBytes", "clientHeldBytes", "queuedSessions"}


@pytest.mark.parametrize(
    ("make_line", "request_id", "error_type"),
    [
        (lambda: LIST % (b"7", b'{"cursor":"%b"}' % (b"x" * limits.MAX_LINE_BYTES)), 7, "too_large"),
        (lambda: LIST % (b'"a"', b"[%b0]" % (b"0," * limits.MAX_LINE_VALUES)), "a", "too_large"),
        (lambda: LIST % (b"7", b"[" * 100_000), 7, "too_large"),
        (lambda: LIST % (b"7", b"[" * (limits.MAX_NESTING + 1) + b"]" * (limits.MAX_NESTING + 1)), 7, "too_large"),
        (lambda: b"[%b]" % b",".join([LIST % (b"7", b"{}")] * (limits.MAX_BATCH + 1)), None, "too_large"),
        (lambda: LIST % (b"1e999", b"{}"), None, "invalid_request"),
        (lambda: LIST % (b"9" * 2000, b"{}"), None, "invalid_request"),
        (lambda: LIST % (b"9" * MIB, b"{}"), None, "invalid_request"),
        (lambda: LIST % (b'"%b"' % (b"x" * (limits.MAX_ID_CHARS + 1)), b"{}"), None, "invalid_request"),
    ],
    ids=["bytes", "values", "brackets", "nesting", "batch", "infinite id", "long id", "endless id", "long text id"],
)
def test_a_line_past_a_limit(rpc, make_line, request_id, error_type):
    with rpc.connect() as wire:
        wire.socket.sendall(make_line() + b"\n")
        reply = wire.receive()
        assert (reply["id"], outcome(reply)) == (request_id, error_type)
        assert "sessions" in wire.call("sessions.list")


def test_requests_at_the_limits_work(rpc):
    session, table = rpc.create(), '"a\\",[{1},\\\n' * limits.MAX_LINE_VALUES
    assert session.call("fs.write", path="table", content=table)["bytesWritten"] == len(table)
    ids = [f"{number:0{limits.MAX_ID_CHARS}}" for number in range(limits.MAX_BATCH)]
    with rpc.connect() as wire:
        batch = [request(each, "fs.read", sessionId=session.id, path="table", length=1) for each in ids]
        wire.socket.sendall(b"[%b]\n" % b",".join(batch))
        assert [(reply["id"], reply["result"]["content"]) for reply in wire.receive()] == [(each, '"') for each in ids]


def test_a_line_of_tiny_values_is_refused_unparsed(own):
    peak = Peak(own)
    with own.rpc().connect() as wire:
        for value in (b"{},", b'"",'):
            wire.socket.sendall(LIST % (b"7", b"[%b0]" % (value * (10 * MIB))) + b"\n")
            assert outcome(wire.receive()) == "too_large"
    assert peak.growth < 6 * limits.MAX_LINE_BYTES


def test_a_burst_that_is_sent_before_any_reading_gets_every_reply(rpc):
    count = 20_000
    with rpc.connect() as wire:
        wire.socket.sendall(b"".join(request(number, "sessions.list", limit=1) + b"\n" for number in range(count)))
        replies = [wire.receive() for _ in range(count)]
        assert sorted(reply["id"] for reply in replies) == list(range(count))
        assert {outcome(reply) for reply in replies} <= {"answered", "overloaded"}
        assert sum("result" in reply for reply in replies) >= limits.MAX_CALLS_IN_FLIGHT
        assert "sessions" in wire.call("sessions.list")


def test_calls_in_flight(own):
    running, queued = own.rpc().create(), own.rpc().create()
    with own.rpc().connect() as wire:
        for _ in range(limits.MAX_CALLS_IN_FLIGHT - 1):
            wire.send("fs.list", sessionId=queued.id)
        assert wire.call("fs.list", sessionId=running.id)["entries"] == []
        wire.send("fs.list", sessionId=queued.id)
        with refused("overloaded", "calls in flight"):
            wire.call("sessions.list")
        running.call("sessions.stop")
        assert {outcome(wire.receive()) for _ in range(limits.MAX_CALLS_IN_FLIGHT)} == {"answered"}
        assert "sessions" in wire.call("sessions.list")


def test_large_reads_wait_for_their_reader(own):
    session, peak = with_large_file(own.rpc()), Peak(own)
    with own.rpc().connect() as wire:
        sent = {wire.send("fs.read", sessionId=session.id, path="large") for _ in range(60)}
        for _ in range(5):  # the others are not held up, and the daemon has time to run ahead
            assert len(session.read("large")) == limits.MAX_CHUNK_BYTES
        assert {reply["id"] for reply in (wire.receive() for _ in sent) if reply["result"]["eof"]} == sent
    assert peak.growth < 120 * MIB


def test_stalled_subscriptions_hold_no_events(own):
    session = own.rpc().mock([{"say": "x" * 200_000}] * 5, prompt="go")
    expected, peak = session.events(), Peak(own)
    with own.rpc().connect() as wire:
        for _ in range(limits.MAX_CALLS_IN_FLIGHT):
            wire.send("events.subscribe", sessionId=session.id)
        for _ in range(20):
            assert session.events() == expected
        assert peak.growth < 100 * MIB


@pytest.mark.long
def test_one_process_can_fill_only_its_own_share(own):
    rpc = own.rpc()
    session, queued, peak = with_large_file(rpc), rpc.create(), Peak(own)
    with ExitStack() as stack:
        # Commands that wait have room set aside, and so fill most of it at no cost to this test.
        commands = stack.enter_context(rpc.connect())
        for _ in range((limits.MAX_CLIENT_HELD_BYTES - 64 * MIB) // (2 * limits.MAX_OUTPUT_BYTES)):
            commands.send("processes.run", sessionId=queued.id, command="true")
        commands.call("sessions.list")

        with rpc.connect() as wire:
            reads = [request(number, "fs.read", sessionId=session.id, path="large") for number in range(100)]
            wire.socket.sendall(b"[%b]\n" % b",".join(reads))
            replies = wire.receive()
        assert [reply["id"] for reply in replies] == list(range(100))
        assert {outcome(reply) for reply in replies} == {"answered", "overloaded"}

        for size in [30 * MIB] * 12 + [2**power * MIB for power in (4, 3, 2, 1, 0)]:
            stalled = stack.enter_context(rpc.connect())
            stalled.socket.sendall(b'{"id":7,"params":"' + b"x" * size)
        with refused("overloaded", "no room"):
            session.call("fs.write", path="more", content="x" * 2 * MIB)
        with refused("overloaded", "no room"):
            session.run("true")
        assert session.call("sessions.get")["state"] == "idle"
        assert call_from_another_process(own, "fs.read", sessionId=session.id, path="large")["result"]["eof"]
        assert peak.growth < 256 * MIB

        with rpc.connect() as deaf, pytest.raises(ConnectionError):
            for _ in range(1000):
                deaf.socket.sendall((request("x" * 1000, "sessions.list", cursor="x" * 7000) + b"\n") * 200)

    def all_is_given_back():
        return outcome(ask(rpc, "fs.write", sessionId=session.id, path="more", content="x" * 20 * MIB)) == "answered"

    assert eventually(all_is_given_back)


def ask(rpc, method, **params):
    with rpc.connect() as wire:
        with suppress(BrokenPipeError):  # a refused connection may be closed by now
            wire.send(method, **params)
        return wire.receive()


HOLD_CONNECTIONS = """
import socket, sys
held = [socket.socket(socket.AF_UNIX) for _ in range(int(sys.argv[1]))]
for each in held:
    each.connect("daemon.sock")
print(flush=True)
sys.stdin.read()
"""


def test_connections(own, many_files):
    rpc = own.rpc()

    def connections():
        sockets = psutil.Process(own.process.pid).net_connections("unix")
        return sum(each.laddr.endswith("daemon.sock") for each in sockets) - 1  # less the listener

    eventually(lambda: connections() == 0)
    with ExitStack() as stack:
        for _ in range(limits.MAX_CLIENT_CONNECTIONS):
            stack.enter_context(rpc.connect()).socket.sendall(b'{"jsonrpc":"2.')
        assert "a process may have" in ask(rpc, "sessions.list")["error"]["message"]
        assert outcome(call_from_another_process(own, "sessions.list")) == "answered"

        eventually(lambda: connections() == limits.MAX_CLIENT_CONNECTIONS)
        rest = str(limits.MAX_CONNECTIONS - limits.MAX_CLIENT_CONNECTIONS)
        command = [sys.executable, "-c", HOLD_CONNECTIONS, rest]
        with subprocess.Popen(command, cwd=own.state, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
            other.stdout.readline()
            socat = ["socat", "-u", "UNIX-CONNECT:daemon.sock", "-"]
            reply = json.loads(subprocess.run(socat, cwd=own.state, capture_output=True, timeout=60).stdout)
            assert outcome(reply) == "overloaded" and "the daemon has" in reply["error"]["message"]
    assert eventually(lambda: connections() == 0)
    assert "sessions" in rpc.call("sessions.list")


def test_a_change_is_carried_out_long_after_its_sender_has_hung_up(own):
    rpc = own.rpc()
    running, queued = rpc.create(), rpc.create()
    with rpc.connect() as wire:
        wire.send("processes.run", sessionId=running.id, command=["sleep", "1000"])
        eventually(lambda: running.processes("sleep"))
        wire.send("sessions.list")
        wire.send("fs.write", sessionId=queued.id, path="note", content="sent")
        run = {"sessionId": queued.id, "command": "echo ran > other"}
        wire.socket.sendall(json.dumps({"jsonrpc": "2.0", "method": "processes.run", "params": run}).encode())
    eventually(lambda: not running.processes("sleep"))  # so the grace for commands is over
    running.call("sessions.stop")
    assert eventually(lambda: queued.run("cat note other")["stdout"] == "sentran\n")


def test_a_hang_up_ends_the_commands_of_a_batch_but_not_its_changes(own):
    rpc = own.rpc()
    running, queued = rpc.create(), rpc.create()
    run = request(1, "processes.run", sessionId=running.id, command=["sleep", "1000"])
    write = request(2, "fs.write", sessionId=queued.id, path="note", content="sent")
    with rpc.connect() as wire:
        wire.socket.sendall(b"[%b,%b]\n" % (run, write))
        eventually(lambda: running.processes("sleep"))
    eventually(lambda: not running.processes("sleep"))
    running.call("sessions.stop")
    assert eventually(lambda: queued.run("cat note")["stdout"] == "sent")


@pytest.mark.parametrize("keyword", ["not", "const"])
@pytest.mark.parametrize("depth", [50, limits.MAX_NESTING - 3])
def test_a_deep_schema_is_refused_or_kept_readable(rpc, keyword, depth):
    schema = json.loads(f'{{"{keyword}":' * depth + "{}" + "}" * depth)
    reply = ask(rpc, "sessions.create", kind="mock", sandbox={"backend": "bubblewrap"}, outputSchema=schema)
    assert outcome(reply) in ("answered", "invalid_params"), reply
    if "result" in reply:
        rpc.call("sessions.stop", sessionId=reply["result"]["sessionId"])
        assert rpc.call("workspace.diff", sessionId=reply["result"]["sessionId"])["files"] == []
        rpc.call("sessions.delete", sessionId=reply["result"]["sessionId"])
