"""Secrets that a model API echoes: in pieces, and from the user's headers and query."""

import json
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.gateway.model.events import EventReader
from pinfold.gateway.model.masking import StreamMask
from support.gateway import KEY, SSE_HEAD, http, read_until, sse
from support.model_gateway import END, START, both_vendors, holding, rig

FORMS = [
    lambda text: {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
    lambda text: {"type": "content_block_delta", "index": 1, "delta": {"type": "thinking_delta", "thinking": text}},
    lambda text: {
        "type": "content_block_delta",
        "index": 2,
        "delta": {"type": "input_json_delta", "partial_json": text},
    },
    lambda text: {"choices": [{"delta": {"content": text}}]},
    lambda text: {"choices": [{"delta": {"tool_calls": [{"index": 1, "function": {"arguments": text}}]}}]},
    lambda text: {"type": "response.output_text.delta", "item_id": "a", "delta": text},
    lambda text: {"type": "response.function_call_arguments.delta", "item_id": "b", "delta": text},
]
seeded = settings(derandomize=True, deadline=None, database=None)


def through_the_mask(stream):
    mask = StreamMask([KEY])
    sent = b"".join(out.encode() for event in EventReader().feed(stream) for out in mask.take(event))
    return (sent + b"".join(event.encode() for event in mask.flush())).replace(KEY.encode(), b"[masked]")


def texts_in(stream):
    texts = {}
    for event in EventReader().feed(stream):
        for piece in event.pieces:
            texts[piece.channel] = texts.get(piece.channel, "") + piece.text
    return [text for text in texts.values() if text]


@st.composite
def interleaved(draw, text):
    """That text on two channels at once, each cut at random, with pings between."""
    forms, queues = draw(st.permutations(FORMS))[:2], []
    for form in forms:
        cuts = sorted(draw(st.sets(st.integers(1, len(text) - 1))))
        queues.append([form(text[a:b]) for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)])
    queues.append([{"type": "ping"}] * 3)
    order = draw(st.permutations([queue for queue in queues for _ in queue]))
    return sse(*(queue.pop(0) for queue in order))


@seeded
@given(interleaved(f"é {KEY[:9]}{KEY}{KEY} sk"))
def test_a_key_in_any_pieces_is_masked_and_the_rest_is_kept(stream):
    for text in texts_in(through_the_mask(stream)):
        # Up to three characters of its start may have left before the rest could tell.
        for start in ("sk-", "sk", "s"):
            text = text.replace(f"{start}[masked]", "[masked]")
        assert text == f"é {KEY[:9]}[masked][masked] sk"


@seeded
@given(interleaved(f"{KEY[:-1]} and {KEY[1:]} sk-ma"))
def test_a_stream_with_no_whole_key_passes_byte_for_byte(stream):
    assert through_the_mask(stream) == stream


async def test_the_gateway_masks_a_split_key_and_holds_no_other_text_back():
    stream = START + sse(*map(FORMS[0], ["Use ", KEY[:10], KEY[10:], " for risks"]))
    async with rig(holding(SSE_HEAD + stream), SSE_HEAD + stream + END) as r:
        async with await r.send() as unfinished:
            assert KEY[:10].encode() not in await read_until(unfinished, b"risks")
        assert texts_in((await r.call()).content) == ["Use [masked] for risks"]


@both_vendors
async def test_headers_and_the_query_are_sent_and_their_secrets_masked(vendor):
    headers = {
        "X-Gateway-Auth": "Bearer gateway-pass",
        "X-Title": "my-own-project",
        "X-Tenant": "t0123456789abcdefghij",
    }
    echo = "gateway-pass t0123456789abcdefghij query-pass my-own-project 2026-01-01"
    base = "http://127.0.0.1:{port}/v1/?api-version=2026-01-01&code=query-pass"
    replies = http(200, {"text": echo}), http(400, {"error": {"message": echo}})
    async with rig(*replies, vendor=vendor, base=base, secret={"api_key": KEY, "headers": headers}) as r:
        output, error = await r.call(headers={"x-title": "sandbox"}), await r.call()
    route = {"anthropic": "messages", "openai": "responses"}[vendor]
    assert r.origin.seen[0].line == f"POST /v1/{route}?api-version=2026-01-01&code=query-pass HTTP/1.1"
    assert r.origin.seen[0].headers.items() >= {name.lower(): value for name, value in headers.items()}.items()
    assert output.json()["text"] == "[masked] [masked] [masked] my-own-project 2026-01-01"
    assert error.json()["error"]["message"] == "[masked] [masked] [masked] [masked] 2026-01-01"


async def test_an_address_that_cannot_be_reached_is_named_without_its_query():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with rig(base=f"http://127.0.0.1:{unused.getsockname()[1]}?k=abc") as r:
            said = (await r.call()).text
    assert "/v1/messages: Connection refused" in said and "abc" not in said + json.dumps(r.ledger.warnings)


@pytest.mark.parametrize("secret", ["api_key", "auth_token"])
async def test_only_a_subscription_asks_for_the_oauth_beta(secret):
    async with rig(SSE_HEAD + START + END, secret={secret: KEY, "oauth_token": "made-up-subscription"}) as r:
        await r.call(headers={"anthropic-beta": "one, oauth-2025-04-20"})
    assert r.origin.seen[0].headers["anthropic-beta"] == "one" and "subscription" not in str(r.origin.seen)
