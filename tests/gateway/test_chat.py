"""Chat Completions, as OpenAI and the compatible servers send it."""

import json

import pytest

from pinfold.contract.usage import Usage
from pinfold.gateway.model import body as model_body
from pinfold.gateway.model.prices import Prices
from support.gateway import KEY, http
from support.model_gateway import FREE, rig

ROUTE = "/v1/chat/completions"
ASK = {"model": "gpt-5.5", "messages": [], "stream": True}
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
CHARGE = Usage(input_tokens=1000, cached_input_tokens=400, output_tokens=100, cost_usd=0.0062)  # $5, $0.50, $30


def chunk(finish=None, usage=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], "usage": usage}


def stream(*chunks):
    lines = (f"data: {each if isinstance(each, str) else json.dumps(each)}\n\n" for each in chunks)
    return http(200, "".join(lines).encode(), content_type="text/event-stream")


OPENING, TEXT, STOP = chunk(role="assistant", content=""), chunk(content="word" * 50), chunk("stop")
WHOLE = stream(OPENING, TEXT, STOP, {"choices": [], "usage": USAGE}, "[DONE]")
REPLIES = {
    "usage in a chunk of its own": WHOLE,
    "usage with the finish": stream(TEXT, chunk("stop", USAGE), "[DONE]"),
    "no last line": stream(TEXT, chunk("stop", USAGE)),
    "running counts": stream(chunk(None, USAGE | {"completion_tokens": 1}, content="a"), chunk("stop", USAGE)),
    "reasoning only in the total": stream(chunk("stop", USAGE | {"completion_tokens": 5, "total_tokens": 1100})),
    "not streamed": http(200, {"choices": [{"message": {"content": "hi"}}], "usage": USAGE}),
}


@pytest.mark.parametrize("reply", REPLIES)
async def test_a_call_costs_what_the_server_says(reply):
    async with rig(REPLIES[reply], vendor="openai", base="http://127.0.0.1:{port}/api/v1") as r:
        assert (await r.call(ASK, ROUTE)).status_code == 200
    [seen] = r.origin.seen
    assert (seen.line, seen.headers["authorization"]) == ("POST /api/v1/chat/completions HTTP/1.1", f"Bearer {KEY}")
    assert (r.ledger.ended, r.ledger.failed_calls) == ([(CHARGE, False)], [])


@pytest.mark.parametrize("is_large", [False, True])
async def test_a_stream_is_asked_for_its_usage(is_large, monkeypatch):
    monkeypatch.setattr(model_body, "MAX_UNSPOOLED_BYTES", 10 if is_large else 10_000)
    ask = ASK | {"messages": [{"image_url": {"url": "data:image/png;base64," + "A" * 2000}}]}
    async with rig(WHOLE, vendor="openai") as r:
        await r.call(json.dumps(ask) + " " * 100, ROUTE)
    assert json.loads(r.origin.seen[0].body) == ask | {"stream_options": {"include_usage": True}}


@pytest.mark.parametrize(
    "extra", [{"n": 8}, {"models": ["other"]}, {"stream_options": {"include_usage": False}}, {"stream_options": None}]
)
async def test_what_could_not_be_metered_is_refused(extra):
    async with rig(WHOLE, vendor="openai") as r:
        reply = await r.call(ASK | extra, ROUTE)
    assert (reply.status_code, r.origin.seen) == (400, []) and "metered" in r.ledger.failed_calls[0]


@pytest.mark.parametrize("ending", [[], [STOP, "[DONE]"]], ids=["cut", "whole"])
async def test_a_stream_without_its_usage_is_estimated_and_only_a_cut_one_has_failed(ending):
    twice = chunk(reasoning="idea" * 25, reasoning_content="idea" * 25)
    async with rig(stream(twice, TEXT, *ending), vendor="openai") as r:
        await r.call(ASK, ROUTE)
    [(usage, estimated)] = r.ledger.ended
    assert (usage.output_tokens, estimated, bool(r.ledger.failed_calls)) == (75, True, not ending)


async def test_a_rate_limit_after_the_opening_chunk_is_waited_out_for_free():
    limited = stream(OPENING, {"error": {"code": 429, "message": "try again in 1ms"}, **chunk("error")})
    async with rig(limited, WHOLE, vendor="openai") as r:
        assert "try again" not in (await r.call(ASK, ROUTE)).text
    assert (r.ledger.ended, r.ledger.failed_calls) == ([FREE, (CHARGE, False)], [])


@pytest.mark.parametrize(
    "reply", [http(400, {"error": {"message": f"bad {KEY}"}}), stream(TEXT, {"error": {"message": f"bad {KEY}"}})]
)
async def test_the_account_learns_of_an_error_that_the_agent_gets(reply):
    async with rig(reply, vendor="openai") as r:
        await r.call(ASK, ROUTE)
    [failure] = r.ledger.failed_calls
    assert failure.endswith("bad [masked]")


async def test_a_server_that_needs_no_key_gets_none():
    async with rig(WHOLE, vendor="openai", secret={"api_key": None}) as r:
        await r.call(ASK, ROUTE, headers={"authorization": "Bearer from-the-sandbox"})
    assert "authorization" not in r.origin.seen[0].headers and r.ledger.ended == [(CHARGE, False)]


@pytest.mark.parametrize(
    ("name", "cost"),
    [
        ("claude-sonnet-4-5", 0.0045),
        ("anthropic/claude-sonnet-4.5", 0.0045),
        ("gpt-5.5", 0.008),
        ("openai/gpt-5.5", 0.008),
        ("google/gemini-2.5-pro", 0.00225),
        ("deepseek-r1:8b", None),
        ("home-made", None),
    ],
)
@pytest.mark.parametrize("vendor", ["anthropic", "openai"])
def test_a_model_has_one_price_whichever_api_serves_it(vendor, name, cost):
    usage = Prices().usage_of(vendor, name, {"usage": {"input_tokens": 1000, "output_tokens": 100}})
    assert usage.cost_usd == (cost and pytest.approx(cost))
