"""The daemon trusts nothing that comes over a guest's stream."""

import json
import signal
import sqlite3
from contextlib import closing, suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.common import unix
from pinfold.sandbox.guest.link import frames
from support.grammar import check_grammar

MARKER = frames.daemon_marker("a" * 64)
HELLO = MARKER + b"n" * frames.NONCE_LENGTH
quick = settings(derandomize=True, deadline=None, max_examples=300, database=None)
any_frames = st.lists(st.tuples(st.integers(frames.OPEN, frames.CLOSE), st.integers(0, 2**32 - 1), st.binary()))


def feed(decoder, data, sizes):
    found = []
    for size in [*sizes, len(data)]:
        with suppress(frames.FrameError):
            found += decoder.feed(data[:size])
        data = data[size:]
    return found


@quick
@given(noise=st.binary(), sent=any_frames, sizes=st.lists(st.integers(0, 60)))
def test_frames_survive_any_split_and_any_noise_before_the_hello(noise, sent, sizes):
    data = noise + HELLO + b"".join(frames.encode(*frame) for frame in sent)
    decoder = frames.Decoder(MARKER, frames.NONCE_LENGTH)
    assert feed(decoder, data, sizes) == [(frames.HELLO, 0, b"n" * frames.NONCE_LENGTH), *sent]


@quick
@given(payload=st.binary(min_size=1), cut=st.integers(0, 200), sizes=st.lists(st.integers(0, 60)))
def test_a_new_hello_never_completes_a_dead_daemons_frame(payload, cut, sizes):
    decoder = frames.Decoder(MARKER, frames.NONCE_LENGTH)
    decoder.feed(HELLO + frames.encode(frames.DATA, 1, payload)[:-1][:cut])
    found = feed(decoder, HELLO + frames.encode(frames.EOF, 3), sizes)
    assert [frame[:2] for frame in found] == [(frames.HELLO, 0), (frames.EOF, 3)]


@quick
@given(rubbish=st.lists(st.binary() | any_frames.map(lambda sent: b"".join(frames.encode(*f) for f in sent))))
def test_rubbish_gives_frames_or_a_frame_error_and_a_hello_mends_it(rubbish):
    decoder = frames.Decoder(MARKER, frames.NONCE_LENGTH)
    for kind, _, payload in feed(decoder, HELLO + b"".join(rubbish), [len(HELLO), *map(len, rubbish)]):
        assert frames.HELLO <= kind <= frames.CLOSE and len(payload) <= frames.MAX_PAYLOAD
    assert decoder.feed(HELLO + frames.encode(frames.EOF, 1))[-1] == (frames.EOF, 1, b"")


def opens(numbers):
    return b"".join(frames.encode(frames.OPEN, number, b'{"port": 47802}') for number in numbers)


def answer(result):
    return lambda number: frames.encode(frames.CLOSE, number, json.dumps({"result": result}).encode())


MISDEEDS = {
    "malformed frame (kind 255": lambda number: b"\xff" * 64,
    "4294967295 bytes": lambda number: b"\2\0\0\0\1\xff\xff\xff\xff",
    "not a JSON object": lambda number: frames.encode(frames.CLOSE, number, b"[" * 100_000),
    "wrong shape": answer({"size": "large"}),
    "more data than it had credit": lambda number: frames.encode(frames.DATA, number, b"x" * (frames.WINDOW + 1)),
    "more than was asked for": lambda number: frames.encode(frames.DATA, number, b"x" * 11),
    "more credit": lambda number: frames.encode_credit(number, 2**31),
    "may not open": lambda number: opens([1001]),
    "too many connections": lambda number: opens(range(2, 4 * frames.MAX_RELAYS, 2)),
}


class Impostor:
    """Takes the place of a guest's socket while no daemon runs."""

    def __init__(self, daemon, session):
        with closing(sqlite3.connect(daemon.state / "pinfold.db")) as database:
            [(plan,)] = database.execute("SELECT plan FROM plans WHERE session_id = ?", [session.id])
        self.token = json.loads(plan)["token"]
        path = daemon.state / "run" / session.id / "socket"
        path.unlink()
        self.listener = unix.listen(path, 1)
        self.listener.settimeout(60)

    def greet(self, version=frames.VERSION):
        with self.listener:
            self.connection, _ = self.listener.accept()
        self.decoder = frames.Decoder(frames.daemon_marker(self.token), frames.NONCE_LENGTH)
        [(_, _, nonce)] = self.decoder.feed(self.connection.recv(4096))
        self.connection.sendall(frames.guest_marker(self.token, nonce) + b"%04d" % version)

    def answer_read(self, misdeed):
        while True:
            for kind, number, payload in self.decoder.feed(self.connection.recv(65536)):
                if kind == frames.OPEN and json.loads(payload)["call"] == "fs.read":
                    with suppress(ConnectionError):
                        self.connection.sendall(misdeed(number))
                    return


def test_a_guest_that_sends_rubbish_ends_its_own_session_alone(make_daemon):
    daemon = make_daemon().start()
    bystander, *victims = (daemon.rpc().create() for _ in range(len(MISDEEDS) + 2))
    for session in (bystander, *victims):
        session.sh("echo kept > f")
    daemon.kill(signal.SIGTERM)
    *impostors, from_the_future = (Impostor(daemon, session) for session in victims)
    daemon.start()

    for session, impostor, misdeed in zip(victims, impostors, MISDEEDS.values(), strict=False):
        impostor.greet()
        with daemon.rpc().connect() as wire:
            wire.send("fs.read", sessionId=session.id, path="f", length=10)
            impostor.answer_read(misdeed)
            session.wait_for("session.ended")
    from_the_future.greet(version=9999)

    for session, complaint in zip(victims, [*MISDEEDS, "speaks protocol '9999'"], strict=True):
        events = session.events()
        check_grammar(events)
        assert events[-1]["reason"] == "sandbox_lost" and complaint in events[-1]["error"]
        assert session.call("workspace.diff")["content"].endswith("+kept\n")
    assert bystander.sh("cat f") == "kept\n"
