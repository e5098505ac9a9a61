"""What a call is charged when its reply never says, and requests that are too large to hold."""

import base64
import hashlib
import json
import random
import tracemalloc

import anyio
import pytest

from pinfold.gateway.http.serving import Caller
from pinfold.gateway.model import body as model_body
from pinfold.gateway.model.events import Event
from pinfold.gateway.model.meter import Meter
from pinfold.gateway.model.prices import Prices
from pinfold.gateway.model.request import RequestReader
from support.gateway import Replay, http, listening, sse
from support.model_gateway import MODEL, OK, WHOLE, rig

PIXELS = base64.b64encode(random.Random(0).randbytes(750_000)).decode()
IMAGE = {"type": "input_image", "image_url": f"data:image/png;base64,{PIXELS}"}
REASONING = {"type": "response.output_item.added", "item": {"type": "reasoning"}}
REASONED = {"type": "response.output_item.done", "item": {"type": "reasoning"}}
THINKING = {"type": "content_block_start", "content_block": {"type": "thinking"}}


def text(size, kind="output_text"):
    return {"type": f"response.{kind}.delta", "delta": "x" * size}


async def meter_for(vendor="openai", **fields):
    body = json.dumps({"model": "gpt-5", "stream": True, **fields}).encode()
    caller = Caller(Replay([b"POST / HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % len(body), body]))
    async with RequestReader(vendor).read(caller, await caller.next_request()) as request:
        return Meter(Prices(), vendor, request)


@pytest.mark.parametrize(
    ("fields", "events", "tokens"),
    [
        ({}, {1: {"type": "response.created"}}, 1),
        ({}, {1: text(400)}, 100),
        ({"max_output_tokens": 24}, {1: text(400)}, 24),
        ({}, {190: REASONING}, 500),
        ({}, {10: REASONING, 30: REASONED, 31: text(40)}, 1000),
        ({}, {10: THINKING, 30: {"type": "content_block_stop"}}, 1000),
        ({}, {10: REASONING, 11: text(40, "reasoning_text")}, 10),
        ({"stream": False}, {}, 10_000),
        ({"stream": False, "max_output_tokens": 200}, {}, 200),
    ],
    ids=["reading", "slow", "limit", "reasoning", "reasoned", "thought", "shown", "whole", "whole limit"],
)
async def test_time_counts_as_output_only_while_that_could_be_hidden(fields, events, tokens):
    meter = await meter_for(**fields)
    for second, event in events.items():
        meter.read_event(Event(sse(event)), second)
    assert meter.result(200)[0].output_tokens == tokens


async def test_input_is_estimated_by_its_images_and_within_the_context():
    assert 3000 < (await meter_for(input=[IMAGE] * 3)).result(0)[0].input_tokens < 4000
    assert (await meter_for(input=json.dumps(IMAGE))).result(0)[0].input_tokens > 250_000  # as text, it is text
    assert (await meter_for(input=PIXELS * 4)).result(0)[0].input_tokens == 400_000


async def test_the_worst_case_covers_the_dearest_reply_and_what_the_vendor_fetches():
    request = {"model": MODEL, "max_tokens": 32_000, "messages": "word " * 10_000}
    written = {"cache_creation_input_tokens": 20_000, "cache_creation": {"ephemeral_1h_input_tokens": 20_000}}
    dearest = Prices().usage_of("anthropic", MODEL, {"usage": {"input_tokens": 0, "output_tokens": 32_000, **written}})
    assert dearest.cost_usd < (await meter_for("anthropic", **request)).worst_case().cost_usd < 0.7
    searching = await meter_for("anthropic", **request, tools=[{"type": "web_search_20250305"}])
    assert searching.worst_case().input_tokens >= 200_000


def test_us_only_inference_costs_a_tenth_more():
    us = {"usage": {**WHOLE["usage"], "inference_geo": "us"}}
    assert Prices().usage_of("anthropic", MODEL, us).cost_usd == pytest.approx(0.0066 * 1.1)


@pytest.mark.parametrize(("name", "factor"), [(f"anthropic/{MODEL}", 1), (f"us.anthropic.{MODEL}-20250929-v1:0", 1.1)])
def test_a_resellers_name_for_a_model_has_its_price(name, factor):
    assert Prices().knows("anthropic", name)
    assert Prices().usage_of("anthropic", name, WHOLE).cost_usd == pytest.approx(0.0066 * factor)


async def test_a_request_with_many_images_is_sent_whole_and_never_held(tmp_path):
    parts = [b'{"input": [', *[json.dumps(IMAGE).encode() + b","] * 70, b'0], "model": "gpt-5"}']
    size, received = sum(map(len, parts)), hashlib.sha256()

    async def serve(stream):
        async with stream:
            data = b""
            while b"\r\n\r\n" not in data:
                data += await stream.receive()
            data, left = data.partition(b"\r\n\r\n")[2], size
            while received.update(data) or (left := left - len(data)):
                data = await stream.receive()
            await stream.send(OK)

    async def upload():
        for part in parts:
            yield part

    async with listening(serve) as port, rig(vendor="openai", base=f"http://127.0.0.1:{port}", folder=tmp_path) as r:
        await r.gateway._upstream.prepare()
        tracemalloc.start()
        try:
            assert (await r.call(upload(), headers={"content-length": str(size)})).status_code == 200
            assert tracemalloc.get_traced_memory()[1] < size / 4
        finally:
            tracemalloc.stop()
    assert received.digest() == hashlib.sha256(b"".join(parts)).digest()
    assert r.ledger.asked == [("gpt-5", True)] and not list(tmp_path.iterdir())


async def test_a_spooled_request_is_checked_and_repeated_like_any_other(monkeypatch, tmp_path):
    monkeypatch.setattr(model_body, "MAX_UNSPOOLED_BYTES", 0)
    monkeypatch.setattr(model_body, "MAX_TEXT_BYTES", 100_000)
    request = {"model": "m", "input": [IMAGE]}
    async with rig(http(429, retry_after_ms=1), OK, vendor="openai", folder=tmp_path) as r:
        assert (await r.call(request | {"background": True})).status_code == 400
        assert (await r.call(request | {"instructions": PIXELS})).status_code == 413
        assert (await r.call(request)).status_code == 200
        assert [json.loads(seen.body) for seen in r.origin.seen] == [request] * 2
        await anyio.Path(tmp_path).rmdir()
        assert "cannot be kept in the state folder" in (await r.call(request)).text
