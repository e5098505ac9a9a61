import gzip
import json
import socket
import subprocess
import sys
from contextlib import AsyncExitStack
from urllib.parse import quote

import anyio
import httpx
import pytest

from pinfold.contract.settings import ModelApi
from pinfold.contract.usage import Usage
from pinfold.gateway.http import serving
from pinfold.gateway.model import body as model_body
from pinfold.gateway.model import relay
from pinfold.gateway.model import request as model_request
from pinfold.gateway.model.prices import ModelPrice, Prices
from pinfold.testing import ScriptedModel
from support.gateway import (
    KEY,
    SSE_HEAD,
    Origin,
    Replay,
    eventually,
    exchange,
    http,
    listening,
    private_authority,
    read_until,
    sse,
    tunnel_to,
)
from support.model_gateway import (
    BODY,
    CHARGE,
    DELTA,
    END,
    FREE,
    MODEL,
    OK,
    PATHS,
    START,
    WHOLE,
    both_vendors,
    holding,
    raw_request,
    rig,
)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("vendor", "kind", "name"), [("anthropic", "claude-code", MODEL), ("openai", "codex", "gpt-5")]
)
async def test_the_scripted_model_is_reached_and_charged(vendor, kind, name, stream):
    with ScriptedModel(["hello"], api_key=KEY) as scripted:
        async with rig(vendor=vendor, base=scripted.base_url(kind)) as r:
            reply = await r.call({**BODY, "input": [], "model": name, "stream": stream, "tools": []})
    assert reply.status_code == 200 and "hello" in reply.text
    [(usage, estimated)] = r.ledger.ended
    assert usage.cost_usd > 0 and not estimated


@pytest.mark.parametrize(
    "reply",
    [
        OK,
        SSE_HEAD + START + DELTA + END,
        SSE_HEAD + b"\xef\xbb\xbf" + (START + END).replace(b"\n", b"\r\n"),
        http(200, gzip.compress(START + END), content_type="text/event-stream", content_encoding="gzip"),
    ],
    ids=["json", "sse", "crlf", "gzip"],
)
async def test_a_reply_is_charged_exactly(reply):
    async with rig(reply) as r:
        assert "output_tokens" in (await r.call()).text
    assert r.ledger.ended == [(CHARGE, False)]
    assert r.ledger.asked == [(MODEL, True)]
    assert r.ledger.started == [Usage(input_tokens=24, cost_usd=0.000072)]


async def test_an_openai_stream_is_charged_at_its_service_tier():
    usage = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 800}, "output_tokens": 100}
    replies = [
        SSE_HEAD + sse({"type": "response.completed", "response": {"usage": usage, "service_tier": tier}})
        for tier in ("default", "priority")
    ]
    async with rig(*replies, vendor="openai") as r:
        for _ in replies:
            await r.call({"model": "gpt-5"})
    assert [usage.cost_usd for usage, _ in r.ledger.ended] == [0.00135, 0.0027]


def test_steps_that_anthropic_leaves_out_of_its_totals_are_charged():
    step = {"input_tokens": 1000, "output_tokens": 100}
    steps = [{"type": "message"}, {"type": "compaction"}, {"type": "advisor_message", "model": "claude-opus-4-6"}]
    reply = {"usage": {**step, "iterations": [step | each for each in steps]}}
    expected = Usage(input_tokens=3000, output_tokens=300, cost_usd=0.0165)  # twice $0.0045, and $0.0075
    assert Prices().usage_of("anthropic", MODEL, reply) == expected


def test_configured_prices_win_and_unknown_ones_are_null():
    prices = Prices()
    assert not prices.knows("anthropic", "own") and prices.knows("anthropic", MODEL)
    assert prices.usage_of("anthropic", "own", {"usage": WHOLE["usage"]}).cost_usd is None
    prices.overrides = {"own": ModelPrice(input=1, output=10), MODEL: ModelPrice(input=1, output=10, cached_input=0)}
    assert prices.knows("anthropic", "own") and prices.base_input_rate("anthropic", MODEL) == 1e-6
    assert prices.usage_of("anthropic", "own", WHOLE).cost_usd == 0.0044
    assert prices.usage_of("anthropic", MODEL, WHOLE).cost_usd == 0.0024


def test_importing_the_gateway_leaves_the_heavy_libraries_alone():
    code = "import sys, pinfold.gateway.model.proxy, pinfold.gateway.egress.proxy\n"
    code += "print({'httpx', 'genai_prices'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("vendor", "prefix", "secret", "line", "added"),
    [
        ("anthropic", "/a", "api_key", "/a/v1/messages?beta=true", {"x-api-key": KEY}),
        ("anthropic", "/a/v1/", "api_key", "/a/v1/messages?beta=true", {"x-api-key": KEY}),
        ("anthropic", "", "oauth_token", "/v1/messages?beta=true", {"authorization": f"Bearer {KEY}"}),
        ("openai", "/o/v1", "api_key", "/o/v1/responses?beta=true", {"authorization": f"Bearer {KEY}"}),
    ],
)
async def test_the_real_key_replaces_the_placeholder(vendor, prefix, secret, line, added):
    given = dict.fromkeys(["x-api-key", "authorization", "cookie", "openai-organization", "host"], "placeholder")
    reply = http(200, WHOLE, set_cookie="a=placeholder")
    async with rig(reply, vendor=vendor, base="http://127.0.0.1:{port}" + prefix, secret={secret: KEY}) as r:
        for _ in range(2):
            answer = await r.call(path=PATHS[vendor] + "?beta=true", headers={**given, "user-agent": "agent"})
    seen = r.origin.seen[1]
    assert seen.line == f"POST {line} HTTP/1.1" and json.loads(seen.body) == BODY
    assert seen.headers.items() >= {**added, "user-agent": "agent", "accept-encoding": "identity"}.items()
    assert ("oauth" in seen.headers.get("anthropic-beta", "")) == (secret == "oauth_token")
    assert "placeholder" not in str(seen.headers) and "set-cookie" not in answer.headers


async def test_only_the_model_routes_are_forwarded_and_the_connection_goes_on():
    others = ["GET /v1/messages", "POST /v1/messages/batches", "POST /v1/messages/../files", "POST //v1/messages"]
    others += ["POST /v1/responses", "POST http://site.test/v1/messages", "HEAD /", "CONNECT site.test:443"]
    requests = [*map(raw_request, others), raw_request("GET /v1/messages", "upgrade: websocket\r\n")]
    async with rig(OK) as r:
        last = raw_request("POST /v1/messages?model=dearer", "connection: close\r\n")
        answers = await exchange(r.port, b"".join(requests) + last)
    assert [part[:3] for part in answers.split(b"HTTP/1.1 ")[1:]] == [b"404"] * len(others) + [b"426", b"200"]
    assert [seen.line for seen in r.origin.seen] == ["POST /v1/messages HTTP/1.1"]


async def test_counting_tokens_is_free():
    async with rig(http(200, {"input_tokens": 5})) as r:
        assert (await r.call(path="/v1/messages/count_tokens")).json() == {"input_tokens": 5}
    assert r.ledger.started == []


UNMETERED = {
    "twice": ('{"model": "cheap", "mod\\u0065l": "dear"}', 400),
    "case": ('{"MODEL": "dear", "model": "cheap"}', 400),
    "background": ('{"model": "m", "background": true}', 400),
    "stored": ('{"model": "m", "previous_response_id": "r"}', 400),
    "thread": ('{"model": "m", "thread": {"type": "continue", "previous_message_id": "m"}}', 400),
    "prompt": ('{"model": "m", "prompt": {"id": "p"}}', 400),
    "list": ('[["model", "m"]]', 400),
    "long": (json.dumps({"model": "m" * 257}), 400),
    "escape": ('{"model": "\\u001b[2J"}', 400),
    "deep": ("[" * 100_000, 400),
    "deep inside": ('{"model": "m", "input": ' + "[" * 900_000 + "]" * 900_000 + "}", 400),
    "twice, with half a pair": ('{"model": "cheap", "input": "\\ud83d", "model": "dear"}', 400),
    "half a pair as model": ('{"model": "\\ud83d"}', 400),
    "backslash": ('{"model": "m\\\\ud83d", "input": "\\ud83d"}', 400),
    "upper case": ('{"model": "m", "MAX_TOKENS": 1}', 400),
    "comment": ('{"model": "m", "input": [/*], "model": "dear", "x": [*/]}', 400),
    "two objects": ('{"model": "cheap"} {"model": "dear"}', 400),
    "latin1": (b'{"model": "m", "input": "\xe9"}', 400),
    "utf16": ('{"model": "m"}'.encode("utf-16"), 400),
    "gzip": (gzip.compress(b'{"model": "m"}'), 400),
    "wide": ('{"model": "m", "input": [' + "[]," * 600_000 + "0]}", 413),
}


@pytest.mark.parametrize(("body", "status"), UNMETERED.values(), ids=UNMETERED)
async def test_a_request_that_cannot_be_metered_is_refused(body, status):
    async with rig(OK, vendor="openai") as r:
        assert (await r.call(body)).status_code == status
        assert (await r.call(headers={"content-encoding": "gzip"})).status_code == 415
        assert r.origin.seen == []
        assert (await r.call()).status_code == 200


async def test_a_text_that_was_cut_inside_a_character_is_sent_as_it_is():
    body = rb'{"model": "m", "input": ["\ud83d", "\uDE00 \ud83d\ude00", "\\ud83d"]}'
    async with rig(OK) as r:
        assert (await r.call(body)).status_code == 200
    assert [seen.body for seen in r.origin.seen] == [body]


async def test_oversized_and_ambiguous_requests_are_refused(monkeypatch):
    monkeypatch.setattr(model_body, "MAX_BODY_BYTES", 1000)
    start = b"POST /v1/messages HTTP/1.1\r\nhost: x\r\n"
    async with rig(OK) as r:
        for rest, status in [
            (b"content-length: 1001\r\n\r\n", b"413"),
            (b"transfer-encoding: chunked\r\n\r\n3e9\r\n" + b" " * 1001, b"413"),
            (b"transfer-encoding: chunked\r\ncontent-length: 1\r\n\r\n", b"400"),
            (b"x: " + b"y" * serving.MAX_HEAD_BYTES, b"431"),
        ]:
            assert (await exchange(r.port, start + rest, b"\r\n"))[9:12] == status


async def test_parallel_requests_wait_unread_for_room(monkeypatch):
    monkeypatch.setattr(model_body, "MAX_HELD_BYTES", 2 * len(json.dumps(BODY)))
    head = raw_request(fields="expect: 100-continue\r\n").partition(b"{")[0]
    async with rig(holding(SSE_HEAD + START)) as r:
        first, second = await r.send(), await r.send()
        await eventually(lambda: len(r.origin.seen) == 2)
        async with second, await anyio.connect_tcp("127.0.0.1", r.port) as third:
            await third.send(head)
            with pytest.raises(TimeoutError), anyio.fail_after(0.2):
                await third.receive()
            await first.aclose()
            assert (await third.receive()).startswith(b"HTTP/1.1 100")


async def test_connections_are_bounded(monkeypatch):
    monkeypatch.setattr(serving, "MAX_CONNECTIONS", 1)
    async with rig(OK) as r, await r.send() as first:
        await read_until(first, b"usage")
        assert b" 503 " in await exchange(r.port, b"", b"\r\n")


async def test_a_cap_is_overshot_by_one_call_under_fifty_callers():
    async with rig(OK, token_cap=5000) as r, anyio.create_task_group() as group:
        for _ in range(50):
            group.start_soon(r.call)
    assert len(r.origin.seen) == 2 and len(r.ledger.asked) == 50


async def test_without_a_cap_calls_run_together_and_are_cut_together():
    async with rig(holding(SSE_HEAD + START)) as r, AsyncExitStack() as stack:
        for _ in range(120):
            await read_until(await stack.enter_async_context(await r.send()), b"message_start")
        assert len(r.ledger.open_calls) == 120
        await r.gateway.cut_calls()
        assert [estimated for _, estimated in r.ledger.ended] == [True] * 120


async def test_a_waiting_call_is_cut_without_a_charge():
    async with rig(holding(SSE_HEAD + START), token_cap=10**9) as r, await r.send() as first:
        await read_until(first, b"message_start")
        async with await r.send() as second:
            await eventually(lambda: len(r.gateway._calls) == 2)
            await r.gateway.cut_calls()
            assert b"x-should-retry: false" in await read_until(second, b"}}")
        assert len(r.ledger.ended) == len(r.origin.seen) == 1


async def test_the_charge_comes_before_the_last_event():
    async with rig(holding(SSE_HEAD + START + END)) as r, await r.send() as stream:
        await read_until(stream, b"message_stop")
        assert r.ledger.ended == [(CHARGE, False)]


async def test_a_hang_up_cancels_the_upstream_and_is_charged_by_estimate():
    closed = anyio.Event()
    async with rig(holding(SSE_HEAD + START + DELTA, closed)) as r:
        async with await r.send() as stream:
            await read_until(stream, b'"}}\n\n')
        await eventually(closed.is_set)
        await eventually(lambda: r.ledger.ended)
    [(usage, estimated)] = r.ledger.ended
    assert (usage.input_tokens, usage.output_tokens, usage.cost_usd, estimated) == (3400, 5000, 0.0801, True)


async def test_a_caller_that_never_reads_is_charged_when_cut():
    async with rig(SSE_HEAD + START + DELTA * 1500, token_cap=10**9) as r, await r.send():
        await eventually(lambda: r.ledger.beats > 1)
        await r.gateway.cut_calls()
        [(usage, estimated)] = r.ledger.ended
    assert estimated and usage.output_tokens >= 5000


@pytest.mark.parametrize(
    "reply",
    [
        SSE_HEAD + START + DELTA,
        http(200, b"<html>"),
        http(200, {"usage": {"input_tokens": -5, "output_tokens": 1}}),
        http(200, {"usage": {"input_tokens": 0, "output_tokens": 0}}),
        http(200, WHOLE, content_encoding="br"),
        OK[:-5],
    ],
    ids=["cut", "html", "negative", "zero", "brotli", "short"],
)
async def test_a_success_without_usage_is_charged_by_estimate(reply):
    async with rig(reply) as r:
        await r.call()
    [(usage, estimated)] = r.ledger.ended
    assert estimated and usage.cost_usd > 0


async def test_a_broken_stream_reaches_the_agent_as_broken():
    async with rig(http(200, START + END, content_type="text/event-stream")[: -len(END)]) as r:
        with pytest.raises(httpx.RemoteProtocolError):
            await r.call()


async def test_an_endless_line_is_dropped(monkeypatch):
    monkeypatch.setattr(relay, "MAX_REPLY_BYTES", 1000)
    async with rig(holding(SSE_HEAD + b"data: " + b"x" * 2000)) as r:
        assert "in one piece" in (await r.call(timeout=5)).text


async def test_pings_are_not_progress():
    async with rig(SSE_HEAD + sse({"type": "ping"}) + b": comment\n\n") as r:
        await r.call()
    assert r.ledger.beats == 0


async def test_an_error_is_passed_on_and_costs_nothing():
    async with rig(http(500, {"error": {"message": "busy"}}, retry_after=3)) as r:
        reply = await r.call()
    assert (reply.status_code, reply.headers["retry-after"], reply.json()["error"]["message"]) == (500, "3", "busy")
    assert r.ledger.ended == [FREE] and not r.ledger.failures


async def test_a_redirect_is_not_followed():
    async with rig(http(307, location="/elsewhere")) as r:
        reply = await r.call()
    assert reply.status_code == 502 and "redirect" in reply.text and len(r.origin.seen) == 1


@both_vendors
@pytest.mark.parametrize("status", [401, 403])
async def test_a_refused_key_fails_the_turn(vendor, status):
    async with rig(http(status, {"error": {"message": f"bad key {KEY} " + "x" * 5000}}), vendor=vendor) as r:
        reply = await r.call()
    [(reason, message)] = r.ledger.failures
    assert reason == "auth" and "bad key [masked]" in message and len(message) <= relay.MAX_MESSAGE_CHARS
    expected = {"anthropic": (401, "false"), "openai": (400, None)}[vendor]
    assert (reply.status_code, reply.headers.get("x-should-retry")) == expected and KEY not in reply.text


async def test_a_rate_limit_is_waited_out():
    replies = [http(429, KEY.encode(), retry_after=wait) for wait in ("0", "Thu, 01 Jan 1970 00:00:00 GMT", "nan")]
    async with rig(*replies, OK) as r:
        assert (await r.call()).status_code == 200
    assert r.ledger.ended == [FREE] * 3 + [(CHARGE, False)] and len(r.ledger.asked) == 4 and r.ledger.beats > 3
    assert [kind for kind, _ in r.ledger.warnings] == ["rate_limited"] * 3 and KEY not in str(r.ledger.warnings)


@both_vendors
async def test_an_overload_is_waited_out(vendor):
    errors = [(529, {}), (503, {"code": "server_is_overloaded"}), (503, {"code": "slow_down"})]
    replies = [http(status, {"error": error}, retry_after=3600, retry_after_ms=1) for status, error in errors]
    async with rig(*replies, OK, vendor=vendor) as r:
        assert (await r.call()).status_code == 200
    assert r.ledger.ended[:3] == [FREE] * 3 and [kind for kind, _ in r.ledger.warnings] == ["rate_limited"] * 3


@both_vendors
@pytest.mark.parametrize(
    "limit",
    [
        http(429, retry_after=31),
        http(529, retry_after=31),
        http(429, x_should_retry="false"),
        http(429, {"error": {"code": "insufficient_quota"}}),
        http(429, {"error": {"code": "project_spend_limit_exceeded"}}),
        http(429, {"error": {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}}),
    ],
    ids=["long", "overload", "final", "quota", "project", "tier"],
)
async def test_a_rate_limit_that_cannot_be_waited_out_fails_the_turn(vendor, limit):
    async with rig(limit, OK, vendor=vendor) as r:
        reply = await r.call(timeout=5)
    assert reply.status_code == 429 and "retry-after" not in reply.headers
    assert [reason for reason, _ in r.ledger.failures] == ["rate_limited"] and not r.ledger.warnings


@both_vendors
async def test_an_unreachable_upstream_is_a_502_that_names_the_cause(vendor):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with rig(vendor=vendor, base=f"http://127.0.0.1:{unused.getsockname()[1]}/{KEY}") as r:
            reply = await r.call()
    assert reply.status_code == 502 and "Connection refused" in reply.json()["error"]["message"]
    assert r.ledger.ended == [FREE] and KEY not in reply.text + str(r.ledger.warnings)


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize(
    "spelling", [KEY, KEY.replace("/", "\\/"), KEY.replace("+", "\\u002B"), KEY.replace("-", "\\\\u002d"), quote(KEY)]
)
async def test_an_echoed_key_is_masked(status, spelling):
    async with rig(http(status, f'"a {spelling} b"'.encode(), request_id=spelling, x_echo=spelling)) as r:
        reply = await r.call()
    assert reply.text == '"a [masked] b"' and reply.headers["request-id"] == "[masked]"
    assert "x-echo" not in reply.headers


async def test_a_key_is_masked_across_chunks():
    arrived = anyio.Event()

    async def reply(stream):
        await stream.send(SSE_HEAD + START + b"data: " + KEY[:10].encode())
        await arrived.wait()
        await stream.send(f"{KEY[10:]}\n\ndata: {KEY}".encode())

    async with rig(reply) as r, await r.send() as stream:
        received = await read_until(stream, START)
        arrived.set()
        received += await read_until(stream, b"\r\n0\r\n\r\n")
    assert received.count(b"data: [masked]") == 2 and KEY[:10].encode() not in received


async def test_a_stand_in_key_does_not_damage_the_models_text():
    async with rig(http(200, {"text": "none of it"}), secret={"api_key": "none"}) as r:
        assert (await r.call()).json() == {"text": "none of it"}


@pytest.mark.parametrize("variable", [None, "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"])
async def test_the_hosts_proxy_and_authority_are_used(variable, tmp_path, monkeypatch):
    certificate, tls = private_authority(tmp_path)
    if variable:
        monkeypatch.setenv(variable, certificate)
    async with rig(OK, base="https://site.test", tls=tls) as r:
        proxy = Origin(tunnel_to(r.origin_port))
        async with listening(proxy.serve) as port:
            monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@127.0.0.1:{port}")
            monkeypatch.setenv("NO_PROXY", "fd00::/8, .corp")
            reply = await r.call()
    assert proxy.seen[0].line == "CONNECT site.test:443 HTTP/1.1" and KEY not in str(proxy.seen)
    assert proxy.seen[0].headers["proxy-authorization"] == "Basic bWU6cEBzcw=="
    assert reply.status_code == (200 if variable else 502)
    assert ("set SSL_CERT_FILE" in reply.text) == (variable is None)


async def test_plain_http_goes_to_the_hosts_proxy_whole(monkeypatch):
    async with rig(OK, http(407, b"me:pass"), base="http://site.test/ü") as r:
        monkeypatch.setenv("HTTP_PROXY", f"http://me:pass@127.0.0.1:{r.origin_port}")
        assert (await r.call()).status_code == 200
        refused = await r.call()
    seen = r.origin.seen[0]
    assert (seen.line, seen.headers["host"]) == ("POST http://site.test/%C3%BC/v1/messages HTTP/1.1", "site.test")
    assert seen.headers["proxy-authorization"] == "Basic bWU6cGFzcw=="
    assert refused.status_code == 502 and "check the user and password" in refused.text and ":pass" not in refused.text


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_connection_is_used_again_until_its_server_closes_it(scheme, tmp_path, monkeypatch):
    certificate, tls = private_authority(tmp_path) if scheme == "https" else ("", None)
    monkeypatch.setenv("CURL_CA_BUNDLE", certificate)
    kept, may_close, closed = OK.replace(b"connection: close\r\n", b""), anyio.Event(), anyio.Event()

    async def answer_twice(stream):
        await stream.send(kept)
        await read_until(stream, b"}]}")
        await stream.send(kept)
        await may_close.wait()
        await stream.aclose()
        closed.set()

    async with rig(answer_twice, OK, base=scheme + "://127.0.0.1:{port}", tls=tls) as r:
        assert [(await r.call()).status_code for _ in range(2)] == [200, 200] and len(r.origin.seen) == 1
        may_close.set()
        await closed.wait()
        assert (await r.call()).status_code == 200 and len(r.origin.seen) == 2


async def test_a_compressed_reply_is_bounded_too(monkeypatch):
    monkeypatch.setattr(relay, "MAX_REPLY_BYTES", 2_000_000)
    bodies = (gzip.compress(b" " * 3_000_000), b"not gzip")
    async with rig(*(http(200, body, content_encoding="gzip") for body in bodies)) as r:
        assert "in one piece" in (await r.call()).text
        assert "broke off" in (await r.call()).text


async def test_a_bad_host_setting_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    async with rig(OK) as r:
        assert "SSL_CERT_FILE must name a file" in (await r.call()).text


async def test_a_kept_connection_serves_only_its_own_host():
    kept = holding(OK.replace(b"connection: close\r\n", b""))
    other = Origin(OK)
    async with rig(kept) as r, listening(other.serve) as other_port:
        await r.call()
        r.ledger.api = ModelApi(base_url=f"http://127.0.0.1:{other_port}", api_key=KEY)
        assert (await r.call(timeout=5)).status_code == 200
    assert len(r.origin.seen) == len(other.seen) == 1


async def test_a_connection_whose_reply_was_left_half_read_is_closed():
    closed = anyio.Event()
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: 99999\r\n\r\n"
    async with rig(holding(head + START, closed)) as r:
        async with await r.send() as stream:
            await read_until(stream, START)
        with anyio.fail_after(10):
            await closed.wait()


async def test_a_key_in_a_headers_name_is_dropped():
    secret = "made-up-0123456789"
    reply = http(200, WHOLE, **{f"x-ratelimit-{secret}": "1", "x-ratelimit-left": "2"})
    async with rig(reply, secret={"api_key": secret}) as r:
        headers = (await r.call()).headers
    assert headers["x-ratelimit-left"] == "2" and secret not in str(headers.raw)


async def test_an_event_of_many_lines_is_bounded(monkeypatch):
    monkeypatch.setattr(relay, "MAX_REPLY_BYTES", 1000)
    async with rig(holding(SSE_HEAD + START + b"data: x\n" * 1000)) as r, await r.send() as stream:
        await read_until(stream)
    assert "in one piece" in r.ledger.warnings[0][1]


async def test_the_blank_line_that_ends_a_reply_waits_for_its_charge():
    arrived, charged_by_then = anyio.Event(), []

    async def reply(stream):
        await stream.send(SSE_HEAD + START + END[:-1])
        await arrived.wait()
        await stream.send(b"\n")

    class Agent(Replay):
        async def receive(self, max_bytes=0):
            return self.pieces.pop() if self.pieces else await anyio.sleep_forever()

        async def send(self, item):
            if arrived.is_set():
                charged_by_then.append(list(r.ledger.ended))
            elif b"message_delta" in item:
                arrived.set()

    async with rig(reply) as r:
        await r.gateway.serve(Agent([raw_request(fields="connection: close\r\n")]))
    assert charged_by_then[0] == [(CHARGE, False)]


async def test_a_request_of_unknown_length_takes_the_room_of_the_largest(monkeypatch):
    monkeypatch.setattr(model_body, "MAX_HELD_BYTES", model_body.MAX_TEXT_BYTES)
    head = b"POST /v1/messages HTTP/1.1\r\ntransfer-encoding: chunked\r\nexpect: 100-continue\r\n\r\n"
    async with rig(OK) as r, await anyio.connect_tcp("127.0.0.1", r.port) as first:
        await first.send(head)
        await read_until(first, b"100 Continue")
        with pytest.raises(httpx.ReadTimeout):
            await r.call(timeout=0.2)
        await first.aclose()
        assert (await r.call()).status_code == 200


@pytest.mark.parametrize(("vendor", "believed"), [("anthropic", 5), ("openai", 9)])
async def test_only_the_vendors_own_limit_on_the_output_is_believed(vendor, believed):
    body = json.dumps({"model": "m", "max_tokens": 5, "max_output_tokens": 9}).encode()
    caller = serving.Caller(Replay([b"POST / HTTP/1.1\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)]))
    async with model_request.RequestReader(vendor).read(caller, await caller.next_request()) as request:
        assert request.max_output_tokens == believed
