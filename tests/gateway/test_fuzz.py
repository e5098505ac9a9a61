"""Whatever a sandbox or an upstream sends, nothing is raised and nothing forbidden gets out."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.contract.errors import InvalidParams
from pinfold.contract.settings import ModelApi
from pinfold.gateway.egress.hosts import AllowList
from pinfold.gateway.egress.proxy import EgressProxy
from pinfold.gateway.http.http1 import Head
from pinfold.gateway.model.prices import Prices
from pinfold.gateway.model.proxy import ModelGateway
from pinfold.gateway.model.upstream import Response
from support.gateway import KEY, Ledger, Replay, http, sse

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
CALL = b'POST /v1/messages?beta=true HTTP/1.1\r\nhost: x\r\ncontent-length: 13\r\n\r\n{"model":"m"}'
REQUESTS = [
    CALL,
    b'POST /v1/messages HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\nd\r\n{"model":"m"}\r\n0\r\n\r\n',
    b"CONNECT site.test:443 HTTP/1.1\r\nhost: x\r\n\r\n",
    b"CONNECT [::1]:80 HTTP/1.0\r\n\r\n",
    b"HEAD http://site.test/ HTTP/1.1\r\nhost: x\r\n\r\n",
    b"PUT http://site.test:80/a?b HTTP/1.1\r\nhost: x\r\ncontent-length: 2\r\n\r\nhi",
]
FIELDS = [
    b"expect: 100-continue",
    b"connection: close, content-length, host",
    b"upgrade: h2c",
    b"transfer-encoding: chunked",
    b"content-length: 99999999999999999999",
    b"content-length: 0",
    b"anthropic-beta: \xff\x01",
    b" folded",
]
NAMES = "type message response usage delta model text input_tokens output_tokens cache_read_input_tokens speed error"
KINDS = ["message_start", "message_delta", "message_stop", "response.completed", "error"]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.sampled_from([KEY, "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES.split()), inner),
    max_leaves=5,
)
counts = st.integers(0, 1000) | values
usages = st.fixed_dictionaries(
    {"input_tokens": counts, "output_tokens": counts},
    optional=dict.fromkeys(
        ["cache_read_input_tokens", "cache_creation", "input_tokens_details", "speed", "iterations"], counts
    ),
)
bodies = st.fixed_dictionaries({"usage": usages, "model": st.sampled_from(["gpt-5", "claude-opus-4-6"]) | values})
events = st.fixed_dictionaries(
    {"type": st.sampled_from(KINDS) | st.lists(st.none(), max_size=1)},
    optional={"message": bodies, "response": bodies | values, "usage": usages, "delta": values, "error": values},
)


@st.composite
def pieces(draw, data):
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=3)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


@st.composite
def traffic(draw):
    data = b""
    for request in draw(st.lists(st.sampled_from(REQUESTS), min_size=1, max_size=3)):
        for extra in draw(st.lists(st.sampled_from(FIELDS), max_size=2)):
            request = request.replace(b"\r\n\r\n", b"\r\n" + extra + b"\r\n\r\n", 1)
        data += request
    for _ in range(draw(st.integers(0, 2))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(st.binary(max_size=3)) + data[at + draw(st.integers(0, 3)) :]
    return draw(pieces(data))


class CannedUpstream:
    def __init__(self, status, content_type, chunks):
        self.prices, self.urls = Prices(), []
        self.status, self.content_type, self.chunks = status, content_type, chunks

    async def prepare(self):
        pass

    @asynccontextmanager
    async def post(self, url, headers, body):
        async def content():
            for chunk in self.chunks:
                yield chunk

        self.urls.append(url)
        head = Head(status=self.status, fields={b"content-type": self.content_type.encode()})
        yield Response(head, SimpleNamespace(body=content))


def serve_model(upstream, vendor, sent):
    caller, ledger = Replay(sent), Ledger(ModelApi(base_url="http://model.test/v1", api_key=KEY), seconds=0)
    anyio.run(ModelGateway(upstream, vendor, ledger).serve, caller)
    assert caller.closed and not ledger.open_calls and len(ledger.ended) == len(upstream.urls)
    assert KEY not in str(caller.received) + str(ledger.failures) + str(ledger.warnings)
    return ledger


@seeded
@given(traffic())
def test_the_model_gateway_survives_any_request(sent):
    upstream = CannedUpstream(200, "application/json", [b"{}"])
    serve_model(upstream, "anthropic", sent)
    assert {url.removesuffix("?beta=true") for url in upstream.urls} <= {"http://model.test/v1/messages"}


@settings(seeded, max_examples=150)
@given(st.data(), st.lists(events, min_size=1, max_size=3), st.booleans(), st.sampled_from([200, 200, 204, 401, 429]))
def test_the_meter_survives_any_reply(data, reply, streamed, status):
    vendor, path = data.draw(st.sampled_from([("anthropic", b"messages"), ("openai", b"responses")]))
    chunks = data.draw(pieces(sse(*reply) if streamed else json.dumps(reply[0]).encode()))
    upstream = CannedUpstream(status, "text/event-stream" if streamed else "application/json", chunks)
    [(usage, _)] = serve_model(upstream, vendor, [CALL.replace(b"messages", path)]).ended
    is_free = usage.input_tokens + usage.output_tokens == 0
    assert is_free == (status >= 300) or (is_free and b"error" in b"".join(chunks))
    assert min(usage.input_tokens, usage.output_tokens, usage.cost_usd or 0) >= 0


@seeded
@given(traffic(), st.sampled_from([http(200, b"hi"), http(204), http(101), http(100) + http(304), b"HTTP/1.1 2", b""]))
def test_the_egress_proxy_survives_any_request(sent, reply):
    resolved, dialled, caller = set(), set(), Replay(sent)

    async def resolve(name):
        resolved.add(name)
        return ["93.184.216.34"]

    async def connect(host, port):
        dialled.add((host, port))
        return Replay([reply])

    proxy = EgressProxy(AllowList(["site.test"]), lambda _: None, resolve=resolve, connect=connect, environ={})
    anyio.run(proxy.serve, caller)
    assert caller.closed and resolved <= {"site.test"} and dialled <= {("93.184.216.34", 80), ("93.184.216.34", 443)}


@seeded
@given(st.text(max_size=12) | st.text("*.:[]0fx1-é%", max_size=12))
def test_any_entry_is_read_or_refused_in_printable_words(entry):
    try:
        AllowList([entry])
    except InvalidParams as error:
        assert str(error).isprintable()
