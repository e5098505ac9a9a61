"""The resolver and the connector are the tests' own: every connection goes to a server of theirs on loopback."""

import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import pytest

from pinfold.contract.errors import InvalidParams
from pinfold.gateway.egress.decisions import MAX_DESTINATIONS
from pinfold.gateway.egress.hosts import AllowList, Destination
from pinfold.gateway.egress.proxy import EgressProxy
from pinfold.gateway.http.host_network import proxy_for
from support.gateway import Origin, Replay, eventually, exchange, http, listening, private_authority, read_until

PUBLIC = "93.184.216.34"
HELLO = http(200, b"hello")
PROXIED = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], "http://me:p%40ss@proxy.test:3128")
TOKEN = "bWU6cEBzcw=="


@asynccontextmanager
async def rig(entries, reply=HELLO, *, addresses=(PUBLIC,), environ=None, tls=None, serve=None):
    r = SimpleNamespace(origin=Origin(reply, tls=tls), events=[], resolved=[], dialled=[])

    async def resolve(name):
        r.resolved.append(name)
        if not addresses:
            raise socket.gaierror("no such name")
        return addresses

    async def connect(host, port):
        r.dialled.append((host, port))
        return await anyio.connect_tcp("127.0.0.1", origin_port)

    r.proxy = EgressProxy(AllowList(entries), r.events.append, resolve=resolve, connect=connect, environ=environ or {})
    async with listening(serve or r.origin.serve) as origin_port, listening(r.proxy.serve) as r.port:
        yield r


def request(line, fields="connection: close\r\n"):
    return f"{line} HTTP/1.1\r\nhost: other.test\r\n{fields}\r\n".encode()


@pytest.mark.parametrize(
    ("entry", "allowed", "blocked"),
    [
        ("Site.Test.", ["site.test:80", "SITE.test.:443"], ["site.test:22", "a.site.test:80", "xsite.test:80"]),
        ("*.site.test", ["a.site.test:80", "a.b.site.test:443"], ["site.test:80", "asite.test:80", "a.site.test.x:80"]),
        (" site.test:8443\r\n", ["site.test:8443"], ["site.test:443"]),
        ("straße.test", ["xn--strae-oqa.test:443"], ["strasse.test:443"]),
        ("10.0.0.5:81", ["10.0.0.5:81", "0xa.5:81", "[::ffff:10.0.0.5]:81"], ["10.0.0.5:80", "010.0.0.5:81"]),
        ("FD00:0::5", ["[fd00::5]:443"], ["[fd00::6]:443"]),
    ],
)
def test_what_an_entry_allows(entry, allowed, blocked):
    allow = AllowList([entry])
    assert [each for each in allowed + blocked if allow.allows(Destination.parse(each, None))] == allowed


@pytest.mark.parametrize(
    "entry",
    ["", "*", "https://a.test", "a.test/x", "a.*.test", "a:0", "a:65536", "10.0.0.0/8", "010.0.0.1", "*.0.0.1", "a b"],
)
def test_a_bad_entry_is_named_with_the_right_form(entry):
    with pytest.raises(InvalidParams, match=r"\*\.suffix") as error:
        AllowList(["good.test", entry])
    assert repr(entry) in str(error.value)


async def test_curl_fetches_over_tls_through_a_tunnel(tmp_path):
    certificate, tls = private_authority(tmp_path)
    async with rig(["site.test"], http(200, b"x" * 3_000_000), tls=tls) as r:
        command = ["curl", "-qsS", "--cacert", certificate, "-x", f"127.0.0.1:{r.port}", "https://site.test/"]
        assert (await anyio.run_process(command)).stdout == b"x" * 3_000_000
    assert r.resolved == ["site.test"] and r.dialled == [(PUBLIC, 443)]
    assert [(event.type, event.host, event.port) for event in r.events] == [("agent.network.allowed", "site.test", 443)]


async def test_a_tunnel_carries_early_bytes_and_a_half_close():
    async def answer_at_the_end(stream):
        await read_until(stream)
        await stream.send(b"goodbye")

    async with rig(["site.test:22"], answer_at_the_end) as r, await anyio.connect_tcp("127.0.0.1", r.port) as stream:
        await stream.send(request("CONNECT site.test:22", "") + b"early\r\n\r\n")
        await stream.send_eof()
        assert (await read_until(stream)).endswith(b"\r\n\r\ngoodbye")
    assert r.origin.seen[0].line == "early"


async def test_each_request_on_a_connection_is_checked():
    fields = "transfer-encoding: chunked\r\nproxy-authorization: x\r\nconnection: x-hop\r\nx-hop: 1\r\nx-kept: 1\r\n"
    async with rig(["site.test"]) as r:
        first = request("POST http://site.test?q", fields) + b"2\r\nhi\r\n0\r\n\r\n"
        answers = await exchange(r.port, first + request("GET http://other.test/"))
    assert [part[:3] for part in answers.split(b"HTTP/1.1 ")[1:]] == [b"200", b"403"]
    [seen] = r.origin.seen
    assert (seen.line, seen.body) == ("POST /?q HTTP/1.1", b"2\r\nhi\r\n")
    assert seen.headers == {"host": "site.test", "x-kept": "1", "connection": "close", "transfer-encoding": "chunked"}


async def test_the_caller_cannot_choose_how_a_server_frames_its_request():
    fields = "content-length: 2\r\nconnection: close, content-length\r\nupgrade: h2c\r\nexpect: 100-continue\r\n"
    async with rig(["site.test"]) as r:
        answer = await exchange(r.port, request("POST http://site.test/", fields) + b"hi")
    assert answer.startswith(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200")
    [seen] = r.origin.seen
    assert (seen.headers, seen.body) == ({"host": "site.test", "content-length": "2", "connection": "close"}, b"hi")


async def test_a_length_beside_chunks_is_not_passed_on():
    reply = b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
    async with rig(["site.test"], reply) as r:
        answer = await exchange(r.port, request("GET http://site.test/"))
    assert b"content-length" not in answer and answer.endswith(b"\r\n\r\n2\r\nhi\r\n0\r\n\r\n")


async def test_a_server_may_answer_before_it_has_read_a_request():
    async def refuse_at_once(stream):
        async with stream:
            await stream.send(http(413, b"too large"))
            await answered.wait()

    answered = anyio.Event()
    async with rig(["site.test"], serve=refuse_at_once) as r, await anyio.connect_tcp("127.0.0.1", r.port) as stream:
        await stream.send(request("PUT http://site.test/", "content-length: 1000\r\n") + b"a start")
        assert (await read_until(stream, b"too large")).startswith(b"HTTP/1.1 413")
        answered.set()


async def test_a_server_that_stops_reading_is_still_heard():
    class Deaf(Replay):
        async def send(self, item):
            if item == b"body":
                refused.set()
                raise BrokenPipeError

        async def receive(self, max_bytes=0):
            await refused.wait()
            return await super().receive()

    async def connect(host, port):
        return Deaf([http(413)])

    refused, caller = anyio.Event(), Replay([request(f"PUT http://{PUBLIC}/", "content-length: 4\r\n"), b"body"])
    await EgressProxy(AllowList([PUBLIC]), lambda _: None, connect=connect, environ={}).serve(caller)
    assert caller.received.startswith(b"HTTP/1.1 413")


async def test_a_caller_that_leaves_ends_its_request():
    dropped = anyio.Event()

    async def never_answer(stream):
        await read_until(stream)
        dropped.set()

    async with rig(["site.test"], never_answer) as r:
        async with await anyio.connect_tcp("127.0.0.1", r.port) as stream:
            await stream.send(request("GET http://site.test/"))
            await eventually(lambda: r.origin.seen)
        with anyio.fail_after(10):
            await dropped.wait()


@pytest.mark.parametrize(
    ("line", "rest", "cause"),
    [
        ("CONNECT site.test:443", b"1\r\na\r\n0\r\n\r\n", b"CONNECT takes no body"),
        ("PUT http://site.test/", b"x\r\n", b"not valid HTTP/1.1"),
    ],
)
async def test_a_body_that_cannot_be_passed_on_is_refused(line, rest, cause):
    async with rig(["site.test"]) as r:
        answer = await exchange(r.port, request(line, "transfer-encoding: chunked\r\n") + rest, cause)
    assert answer.startswith(b"HTTP/1.1 400") and cause in answer and r.origin.seen == []


@pytest.mark.parametrize(
    ("target", "entry"),
    [("other.test:443", "other.test"), ("site.test:22", "site.test:22"), ("[fd00::5]:81", "[fd00::5]:81")]
    + [(f"{spelling}:80", "127.0.0.1") for spelling in ("2130706433", "0x7f.1", "0177.0.0.1", "[::ffff:7f00:1]")],
)
async def test_a_blocked_host_is_not_resolved_and_its_entry_admits_it(target, entry):
    async with rig(["site.test"]) as r:
        answer = (await exchange(r.port, request(f"CONNECT {target}"), b"'sandbox.allowHosts'")).decode()
    [event] = r.events
    assert answer.startswith("HTTP/1.1 403") and event.message in answer
    assert event.message.endswith(f"add {entry} to 'sandbox.allowHosts'") and r.resolved == r.dialled == []
    assert (event.problem.cure, event.problem.values) == ("sandbox.allowHosts", (entry,))
    async with rig([entry]) as r:
        assert b" 200 " in await exchange(r.port, request(f"CONNECT {target}"), b"\r\n")


@pytest.mark.parametrize(
    "line",
    [
        "CONNECT $(id).site.test:443",
        "CONNECT site.test",
        "CONNECT [fe80::1%25eth0]:80",
        "GET http://site.test@other.test/",
        "GET http://other.test\\.site.test/",
        "GET https://site.test/",
        "GET /",
    ],
)
async def test_a_malformed_destination_is_refused(line):
    async with rig(["site.test", "*.site.test"]) as r:
        assert b" 400 " in await exchange(r.port, request(line), b"\r\n")
    assert r.resolved == r.dialled == r.events == []


NOT_PUBLIC = """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.100 198.18.0.1
224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1
64:ff9b:1::1 2002:a00:1::1 2001::1"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
async def test_a_name_may_lead_to_a_private_address_only_if_that_is_listed(address):
    async with rig(["site.test"], addresses=[address]) as r:
        assert b" 403 " in await exchange(r.port, request("GET http://site.test/"))
    assert r.dialled == []
    [listed] = r.events[0].problem.values
    async with rig(["site.test", listed], addresses=[address]) as r:
        assert (await exchange(r.port, request("GET http://site.test/"))).endswith(b"hello")
    assert r.dialled == [(listed, 80)]


@pytest.mark.parametrize("public", [PUBLIC, "2606:2800::1", "64:ff9b::5db8:d822"])
async def test_only_the_permitted_addresses_of_a_name_are_dialled(public):
    async with rig(["site.test", "10.0.0.1:81"], addresses=["10.0.0.1", public]) as r:
        await exchange(r.port, request("GET http://site.test/"))
    assert r.dialled == [(public, 80)]


@pytest.mark.parametrize(
    ("reply", "addresses", "cause"), [(HELLO, [], b"no such name"), (b"?\r\n\r\n", [PUBLIC], b"not valid")]
)
async def test_a_failure_is_a_502_that_names_the_cause(reply, addresses, cause):
    async with rig(["site.test"], reply, addresses=addresses) as r:
        answer = await exchange(r.port, request("GET http://site.test/"))
    assert b" 502 " in answer and cause in answer


async def test_repeats_are_folded_and_distinct_hosts_are_bounded():
    names = ["again"] * 5 + [f"host{number}" for number in range(MAX_DESTINATIONS + 49)]
    flood = b"".join(request(f"GET http://{name}.test/", "") for name in names)
    async with rig(["site.test"]) as r:
        await exchange(r.port, flood + request("GET http://site.test/"))
    assert len(r.events) == MAX_DESTINATIONS + 2 and r.events[-1].host == "site.test"
    r.events.clear()
    r.proxy.flush()
    r.proxy.flush()
    assert [(event.host, event.count) for event in r.events] == [("again.test", 4), ("*", 49)]


@pytest.mark.parametrize("addresses", [[PUBLIC], []])
@pytest.mark.parametrize("line", ["GET http://site.test/a", "CONNECT site.test:443"])
async def test_the_hosts_proxy_is_used(line, addresses):
    async with rig(["site.test"], b"HTTP/1.1 200 OK\r\n\r\nhello", addresses=addresses, environ=PROXIED) as r:
        assert b"hello" in await exchange(r.port, request(line))
    assert r.dialled == [("proxy.test", 3128)] and r.origin.seen[0].line == f"{line} HTTP/1.1"
    assert r.origin.seen[0].headers["proxy-authorization"] == f"Basic {TOKEN}"


async def test_the_hosts_proxy_may_speak_tls(tmp_path):
    certificate, tls = private_authority(tmp_path)
    environ = {"http_proxy": "https://site.test", "SSL_CERT_FILE": certificate}
    async with rig(["a.test"], environ=environ, tls=tls) as r:
        assert (await exchange(r.port, request("GET http://a.test/"))).endswith(b"hello")


async def test_the_hosts_proxy_is_no_way_to_a_private_address():
    async with rig(["site.test"], addresses=[PUBLIC, "10.0.0.1"], environ=PROXIED) as r:
        assert b" 403 " in await exchange(r.port, request("GET http://site.test/"))
    assert r.dialled == []


@pytest.mark.parametrize(
    ("line", "status", "answered"),
    [
        ("GET http://site.test/", 407, 502),
        ("GET http://site.test/", 503, 503),
        ("TRACE http://site.test/", 200, 405),
        ("CONNECT site.test:443", 403, 502),
    ],
)
async def test_the_proxys_credentials_are_never_shown(line, status, answered):
    async with rig(["site.test"], http(status, TOKEN.encode(), x_echo=TOKEN), environ=PROXIED) as r:
        answer = (await exchange(r.port, request(line))).decode()
    assert f" {answered} " in answer and TOKEN not in answer + str(r.events)


async def test_the_proxys_credentials_are_masked_in_a_good_reply():
    async with rig(["site.test"], http(200, x_echo=TOKEN), environ=PROXIED) as r:
        assert b"x-echo: [masked]\r\n" in await exchange(r.port, request("GET http://site.test/"))


async def test_a_bad_proxy_setting_is_named_but_not_shown():
    async with rig(["site.test"], environ={"ALL_PROXY": "socks5://me:secret@proxy.test"}) as r:
        answer = await exchange(r.port, request("GET http://site.test/"))
    assert b"ALL_PROXY must have the form" in answer and b"secret" not in answer and r.dialled == []


def test_no_proxy():
    environ = {**PROXIED, "NO_PROXY": "a.test, .b.test,*.c.test,d.test:81,10.0.0.0/8,[fd00::1]"}
    direct = ["a.test", "x.a.test", "b.test", "x.c.test", "10.1.1.1", "fd00::1", "localhost", "127.0.0.1"]
    others = ["xa.test", "d.test", "11.0.0.1"]
    assert [host for host in direct + others if not proxy_for(environ, "https", host, 443)] == direct
    assert not proxy_for(environ, "http", "d.test", 81)
    assert not proxy_for({**PROXIED, "no_proxy": "*"}, "http", "e.test", 80)
