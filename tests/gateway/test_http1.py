"""Both sides of a proxy, with h11 as the peer."""

import anyio
import h11
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.gateway.http.dialing import Server
from pinfold.gateway.http.http1 import MAX_HEAD_BYTES, NotHttp
from pinfold.gateway.http.serving import MAX_CONNECTIONS, HttpServer, Refusal
from support.gateway import Replay

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
texts = st.lists(st.sampled_from([b"a", b"\r\n", b"\n", b"\r", b"0\r\n\r\n", b"GET / HTTP/1.1\r\n\r\n"])).map(b"".join)
EXTRAS = [("X-Empty", ""), ("X-Twice", "a \t b"), ("X-High", b"\xe9"), ("Upgrade", "h2c"), ("Connection", "Upgrade")]
requests = st.tuples(st.lists(st.sampled_from(EXTRAS), max_size=4), st.lists(texts, max_size=3), st.booleans())
HOST = [(b"host", b"x")]
OLD = b"POST / HTTP/1.0\r\nconnection: keep-alive\r\nexpect: 100-continue\r\n"
POST = b"POST / HTTP/1.1\r\nhost: x\r\n"


def cut(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def written_by_h11(extras, parts, in_chunks):
    framing = ("Transfer-Encoding", "chunked") if in_chunks else ("Content-Length", str(sum(map(len, parts))))
    head = h11.Request(method="POST", target="/a?b", headers=[("Host", "x"), *extras, framing])
    end = h11.EndOfMessage(headers=[("X-Trailer", "t")] if in_chunks and extras else [])
    return head, b"".join(map(h11.Connection(h11.CLIENT).send, [head, *map(h11.Data, filter(None, parts)), end]))


def read_by_h11(connection, data):
    """The head and the body of one message, and what follows it; None for what is incomplete."""
    connection.receive_data(data)
    events = []
    while (event := connection.next_event()) is not h11.NEED_DATA and not isinstance(event, h11.EndOfMessage):
        events.append(event)
    rest = None if event is h11.NEED_DATA else connection.trailing_data[0]
    return events[0] if events else None, b"".join(part.data for part in events[1:]), rest


def render(refusal):
    return b"text/plain", str(refusal).encode()


def serve(pieces, status=200):
    """What the handler saw, and what the caller got back: each body, streamed."""
    seen, stream = [], Replay(pieces)

    async def echo(caller, head):
        if head.target == b"/refused":
            raise Refusal(404, "no")
        body = b"".join([data async for data in caller.body()])
        seen.append((head.target, head.headers, body))
        await caller.start_reply(status, [])
        await caller.send(body)
        await caller.end_reply()

    anyio.run(HttpServer(echo, render).serve, stream)
    return seen, stream.received


def fetch(reply, method=b"GET", size=10**6):
    async def exchange():
        server = Server(Replay(cut(reply, size)))
        await server.request(method, b"/", HOST)
        head = await server.response()
        return head.status, b"".join([data async for data in server.body()]), server.is_reusable

    return anyio.run(exchange)


@seeded
@given(st.lists(requests, min_size=1, max_size=3), st.sampled_from([1, 2, 3, 7, 50, 10**6]))
def test_requests_in_a_row_are_read_and_answered_however_they_are_cut(sent, size):
    heads, written = zip(*(written_by_h11(*request) for request in sent), strict=True)
    bodies = [b"".join(parts) for _, parts, _ in sent]
    seen, received = serve(cut(b"".join(written), size))
    assert seen == [(b"/a?b", head.headers.raw_items(), body) for head, body in zip(heads, bodies, strict=True)]
    for head, body in zip(heads, bodies, strict=True):
        client = h11.Connection(h11.CLIENT)
        client.send(head)
        response, echoed, received = read_by_h11(client, received)
        assert (response.status_code, echoed) == (200, body)
    assert received == b""


@settings(seeded, max_examples=600)
@given(requests, st.data())
def test_a_damaged_request_is_refused_or_read_as_h11_reads_it(sent, data):
    written = written_by_h11(*sent)[1]
    at = data.draw(st.integers(len(b"POST "), len(written)))
    damage = data.draw(st.sampled_from([b"", b"\r", b"\n", b"\r\n", b" ", b"\t", b"\0", b"1", b";", b":", b",", b"-"]))
    written = written[:at] + damage + written[at + data.draw(st.integers(0, 2)) :]
    seen, received = serve([written])
    try:
        head, body, rest = read_by_h11(h11.Connection(h11.SERVER), written)
    except h11.RemoteProtocolError:
        assert all(b"\0" not in value and b"\r" not in value for _, headers, _ in seen for _, value in headers)
        return
    if rest is None:
        assert seen == []
    elif seen:
        assert seen[0] == (head.target, head.headers.raw_items(), body)
    else:
        assert received.startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (POST + b"content-length: 1\r\ncontent-length: 2\r\n\r\nab", 400),
        (POST + b"content-length: +1\r\n\r\na", 400),
        (POST + b"content-length: 1\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (POST + b"transfer-encoding: chunked\r\ncontent-length: 1\r\n\r\n0\r\n\r\n", 400),
        (POST + b"transfer-encoding : chunked\r\n\r\n0\r\n\r\n", 400),
        (POST + b"transfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 501),
        (POST + b"transfer-encoding: chunked\r\n\r\n1\na\r\n0\r\n\r\n", 400),
        (POST + b"transfer-encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n", 400),
        (POST + b"x: a\rb\r\n\r\n", 400),
        (POST + b"x: a\0b\r\n\r\n", 400),
        (POST + b"x: y\r\n" * (MAX_HEAD_BYTES // 6) + b"\r\n", 431),
        (b"POST / HTTP/1.1\r\ncontent-length: 01\r\ncontent-length: 2\r\n\r\nab", 400),
        (b"POST / HTTP/1.1\r\ncontent-length: 1\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (POST + b"content-length: " + b"1" * 5000 + b"\r\n\r\n", 400),
        (b"TRACK / HTTP/1.1\r\n\r\n", 400),
        (b"trace / HTTP/1.1\r\n\r\n", 400),
        (b"\x16\x03\x01", 400),
    ],
    ids=lambda value: str(value)[-50:],
)
def test_an_unclear_request_ends_its_connection(sent, status):
    seen, received = serve(cut(sent + POST + b"\r\n", 1000))
    assert seen == [] and received.startswith(b"HTTP/1.1 %d " % status) and received.count(b"HTTP/1.1 ") == 1
    assert b"connection: close\r\n" in received.lower() and b"not valid HTTP/1.1: " in received


@pytest.mark.parametrize(
    "sent",
    [
        b"\r\nPOST / HTTP/1.1\nhost: x\ncontent-length: 2 \n\nhi",
        POST + b"content-length: " + b"0" * 5000 + b"2\r\n\r\nhi",
        b"POST / HTTP/1.1\r\ncontent-length: 2\r\n\r\nhi",
        POST + b"Transfer-Encoding: Chunked\r\n\r\n2;a=b\r\nhi\r\n0 \r\n\r\n",
    ],
    ids=["typed", "zeros", "no host", "extension"],
)
def test_a_loosely_written_request_is_read(sent):
    assert [body for *_, body in serve([sent, *cut(sent, 1)])[0]] == [b"hi", b"hi"]


@pytest.mark.parametrize(
    ("sent", "status", "answer"),
    [
        (OLD + b"content-length: 2\r\n\r\nhi", 200, b"200 OK\r\nConnection: close\r\n\r\nhi"),
        (
            b"HEAD / HTTP/1.1\r\nconnection: close\r\n\r\n",
            200,
            b"200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n",
        ),
        (POST + b"connection: close\r\n\r\n", 204, b"204 No Content\r\nConnection: close\r\n\r\n"),
    ],
)
def test_replies_that_have_no_chunks(sent, status, answer):
    assert serve([sent, sent], status)[1] == b"HTTP/1.1 " + answer


def test_a_refusal_has_a_body_unless_it_answers_head():
    received = serve([b"HEAD /refused HTTP/1.1\r\n\r\n\x16"])[1]
    assert b"content-length: 2\r\n\r\nHTTP/1.1 400" in received and b"not valid HTTP/1.1: " in received


def test_a_refusal_in_the_middle_of_a_reply_drops_the_connection():
    async def break_off(caller, head):
        await caller.start_reply(200, [])
        raise Refusal(502, "no")

    anyio.run(HttpServer(break_off, render).serve, stream := Replay([POST + b"\r\n"] * 2))
    assert stream.received == b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def test_a_caller_that_sends_on_while_it_waits_is_dropped():
    async def wait(caller, head):
        await caller.while_connected(anyio.sleep_forever)

    anyio.run(HttpServer(wait, render).serve, stream := Replay([POST + b"\r\n", *[b"x" * MAX_HEAD_BYTES] * 3]))
    assert stream.closed and len(stream.pieces) == 1


def test_a_closed_connection_makes_room_for_another():
    async def refuse(caller, head):
        raise Refusal(404, "no")

    async def call_often():
        server = HttpServer(refuse, render)
        for _ in range(MAX_CONNECTIONS + 1):
            await server.serve(stream := Replay([POST + b"connection: close\r\ncontent-length: 1\r\n\r\n", b"x"]))
        return stream

    last = anyio.run(call_often)
    assert last.received.startswith(b"HTTP/1.1 404") and not last.pieces  # unread bytes would reset the connection


def test_the_body_of_a_refused_request_is_never_taken_for_a_request():
    inner = POST + b"\r\n"
    refused = b"POST /refused HTTP/1.1\r\ncontent-length: %d\r\n" % len(inner)
    assert len(serve([refused + b"\r\n" + inner + inner])[0]) == 1
    seen, received = serve([refused + b"expect: 100-continue\r\n\r\n", inner, inner])
    assert seen == [] and received.startswith(b"HTTP/1.1 404") and b"connection: close" in received.lower()


@pytest.mark.parametrize("size", [1, 10**6])
@pytest.mark.parametrize(
    ("method", "reply", "outcome"),
    [
        (b"GET", b"200 OK\r\ncontent-length: 2\r\n\r\nhi", (200, b"hi", True)),
        (b"GET", b"200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\nhi", (200, b"hi", False)),
        (b"GET", b"200\nx: y\n\nhi\r\n\r\n", (200, b"hi\r\n\r\n", False)),
        (
            b"GET",
            b"200 OK\r\ncontent-length: 9\r\ntransfer-encoding: chunked\r\n\r\n1\r\nh\r\n0\r\n\r\n",
            (200, b"h", True),
        ),
        (b"GET", b"103 Early Hints\r\n\r\nHTTP/1.1 304 X\r\ncontent-length: 2\r\n\r\n", (304, b"", True)),
        (b"GET", b"200 OK\r\nx: a\r\n b\r\nset-cookie: \x01\r\ncontent-length: 2\r\n\r\nhi", (200, b"hi", True)),
        (b"CONNECT", b"200 OK\r\ncontent-length: 2\r\n\r\n", (200, b"", True)),
        (b"HEAD", b"200 OK\r\ncontent-length: 2\r\n\r\n", (200, b"", True)),
    ],
)
def test_where_a_response_ends(method, reply, outcome, size):
    assert fetch(b"HTTP/1.1 " + reply, method, size) == outcome


def test_a_connection_with_bytes_after_its_response_is_not_used_again():
    assert fetch(b"HTTP/1.1 204 X\r\n\r\nHTTP/1.1 200 OK\r\n\r\n") == (204, b"", False)


async def test_a_connection_is_not_used_again_after_a_request_without_an_answer_or_an_end():
    class Closing(Replay):
        async def send(self, item):
            if b"large" in item:
                raise BrokenPipeError

    server = Server(Closing([b"HTTP/1.1 204 X\r\n\r\n"] * 2))
    await server.request(b"POST", b"/", HOST)
    await server.response()
    await server.request(b"POST", b"/", HOST)
    assert not server.is_reusable
    with pytest.raises(BrokenPipeError):
        await server.request(b"POST", b"/", [*HOST, (b"content-length", b"5")], b"large")
    assert (await server.response()).status == 204 and not server.is_reusable


@pytest.mark.parametrize(
    "reply",
    [
        b"200 OK\r\ncontent-length: 3\r\n\r\nhi",
        b"200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n",
        b"200 OK\r\ntransfer-encoding: gzip\r\n\r\nhi",
        b"200 OK\r\n",
        b"101 Switching\r\n\r\nHTTP/1.1 200 OK\r\n\r\n",
        b"000 X\r\n\r\nHTTP/1.1 200 OK\r\n\r\n",
    ],
)
def test_a_response_that_is_cut_or_unclear_fails(reply):
    with pytest.raises(OSError, match="was cut, or is not valid"):
        fetch(b"HTTP/1.1 " + reply)


@pytest.mark.parametrize("value", [b"a\r\nx: y", b"a\nb", b"a\r"])
async def test_no_line_break_is_written_into_a_head(value):
    with pytest.raises(NotHttp, match="line break") as caught:
        await Server(stream := Replay([])).request(b"GET", b"/", [*HOST, (b"x-api-key", b"secret" + value)])
    assert stream.received == b"" and "secret" not in str(caught.value)
