"""What the gateway does with each vendor's errors, whether they come as a status or under the status 200."""

import httpx
import pytest

from pinfold.common.vendor_errors import ApiError
from support.gateway import KEY, SSE_HEAD, http, sse
from support.model_gateway import BODY, CHARGE, FREE, OK, START, both_vendors, rig

TOO_LARGE = "Request too large for gpt-5.5 in organization org-x on tokens per min (TPM): Limit 30000, Requested 36278."
PER_DAY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}, {"retryDelay": "7s"}]
ERRORS = {
    "anthropic balance": (
        400,
        {"type": "invalid_request_error", "message": "Your credit balance is too low."},
        "out_of_money",
    ),
    "anthropic cap": (400, {"message": "You have reached your specified API usage limits."}, "out_of_money"),
    "anthropic billing": (402, {"type": "billing_error"}, "out_of_money"),
    "anthropic tier": (
        429,
        {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}},
        "out_of_money",
    ),
    "openai quota": (429, {"code": "insufficient_quota"}, "out_of_money"),
    "litellm budget": (422, {"type": "budget_exceeded"}, "out_of_money"),
    "litellm quota": (429, {"code": "429", "provider_specific_fields": {"code": "insufficient_quota"}}, "out_of_money"),
    "openrouter credit": (402, {"code": 402}, "out_of_money"),
    "openrouter key": (403, {"code": 403, "message": "Key limit exceeded (total limit)."}, "out_of_money"),
    "openai request": (429, {"code": "rate_limit_exceeded", "message": TOO_LARGE}, "over_limit"),
    "gemini day": (429, {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": PER_DAY}, "over_limit"),
    "gemini minute": (429, {"code": 429, "message": "You exceeded your current quota."}, "busy"),
    "anthropic limit": (429, {"type": "rate_limit_error"}, "busy"),
    "anthropic overload": (529, {"type": "overloaded_error"}, "busy"),
    "openai limit": (429, {"code": "rate_limit_exceeded"}, "busy"),
    "openai overload": (503, {"code": "server_is_overloaded"}, "busy"),
    "azure limit": (429, {"type": "too_many_requests"}, "busy"),
    "openai key": (401, {"type": "invalid_request_error", "code": "invalid_api_key"}, "auth"),
    "anthropic model": (403, {"type": "permission_error"}, "auth"),
    "openai context": (400, {"code": "context_length_exceeded"}, "refusal"),
    "llama context": (400, {"code": 400, "type": "exceed_context_size_error"}, "refusal"),
    "openai fault": (500, {"code": "server_error"}, "fault"),
}
REASONS = {"out_of_money": "rate_limited", "over_limit": "rate_limited", "auth": "auth"}
CREATED = sse({"type": "response.created", "response": {"output": []}})
TEXT = sse({"type": "response.output_text.delta", "delta": "hi"})


def failed(error):
    return sse({"type": "response.failed", "response": {"usage": None, "error": error}})


def in_each_form(status, error):
    """Each reply, with the vendor whose route it answers."""
    event, soon = sse({"type": "error", "error": error}), {"retry_after_ms": 1}
    streams = {"content_type": "text/event-stream", **soon}
    unasked = sse({"type": "message_start", "message": {"usage": {"input_tokens": 0}}})
    yield "anthropic", http(status, {"error": error}, **soon)
    yield "openai", http(status, {"error": error}, **soon)
    yield "openai", http(200, {"error": error}, **soon)
    yield "anthropic", http(200, unasked + b": wait\n\n" + event, **streams)
    yield "openai", http(200, CREATED + failed(error), **streams)
    yield "openai", http(200, CREATED + failed(None) + event, **streams)


@pytest.mark.parametrize(("status", "error", "kind"), ERRORS.values(), ids=ERRORS)
def test_an_error_means_the_same_with_its_status_and_without(status, error, kind):
    assert (ApiError.of(error, status).kind, ApiError.of(error).kind) == (kind, kind)


@pytest.mark.parametrize("name", {kind: name for name, (*_, kind) in ERRORS.items() if kind != "fault"}.values())
async def test_a_refused_call_is_free_and_is_waited_out_or_given_up_in_every_form(name):
    status, error, kind = ERRORS[name]
    for vendor, reply in in_each_form(status, error):
        async with rig(reply, OK, vendor=vendor) as r:
            answer = await r.call()
        assert (r.ledger.ended[0], len(r.origin.seen)) == (FREE, 2 if kind == "busy" else 1), reply
        assert [reason for reason, _ in r.ledger.failures] == ([REASONS[kind]] if kind in REASONS else []), reply
        assert ("error" in answer.text) == (kind != "busy")


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ("Please try again in 500ms.", 0.5),
        ("Please try again in 1.25s.", 1.25),
        ("Please try again in 1h6m2s.", 3962),
        ("Please retry after 26 seconds.", 26),
        ("Please try again in a moment.", None),
    ],
)
def test_a_wait_that_only_the_message_names(message, seconds):
    assert ApiError.of({"message": message}).named_wait == seconds


async def test_a_wait_in_a_stream_that_outlasts_the_patience_fails_the_turn():
    async with rig(
        SSE_HEAD + failed({"code": "rate_limit_exceeded", "message": "Try again in 6m0s."}), vendor="openai"
    ) as r:
        assert (await r.call()).status_code == 429
    assert "no time is left to wait 360 s" in r.ledger.failures[0][1]


@pytest.mark.parametrize(
    ("vendor", "stream"),
    [
        ("anthropic", START + sse({"type": "error", "error": {"type": "overloaded_error"}})),
        ("openai", CREATED + failed({"code": "server_error", "message": KEY})),
        ("openai", CREATED + failed(None)),
    ],
    ids=["begun", "fault", "no cause"],
)
async def test_a_call_that_the_model_may_have_worked_on_is_charged_and_left_to_the_agent(vendor, stream):
    async with rig(SSE_HEAD + stream, vendor=vendor) as r:
        assert (await r.call()).content == stream.replace(KEY.encode(), b"[masked]")
    [(usage, estimated)] = r.ledger.ended
    assert estimated and usage.input_tokens and not r.ledger.failures


@pytest.mark.parametrize("code", ["server_is_overloaded", "rate_limit_exceeded"])
async def test_a_limit_after_openai_has_begun_breaks_the_stream_so_that_codex_tries_again(code):
    async with rig(SSE_HEAD + TEXT + failed({"code": code, "message": KEY}), vendor="openai") as r:
        with pytest.raises(httpx.RemoteProtocolError):
            await r.call()
    [(kind, message)] = r.ledger.warnings
    assert (kind, len(r.origin.seen)) == ("rate_limited", 1) and message.endswith("[masked]") and r.ledger.ended[0][1]


@pytest.mark.parametrize("name", ["anthropic model", "openai key", "litellm budget", "openai request"])
@pytest.mark.parametrize("side", [{"headers": {"x-claude-code-agent-id": "a1"}}, {"body": BODY | {"model": "small"}}])
async def test_the_refusal_of_a_subagents_or_a_tools_call_ends_no_turn(name, side):
    refusal = http(ERRORS[name][0], {"error": ERRORS[name][1]})
    async with rig(OK, refusal) as r:
        await r.call()
        assert (await r.call(**side)).headers["x-should-retry"] == "false"
        assert ([kind for kind, _ in r.ledger.warnings], r.ledger.failures) == (["call_refused"], [])
        await r.call()
    assert len(r.ledger.failures) == 1 and r.ledger.ended == [(CHARGE, False), FREE, FREE]


@both_vendors
async def test_an_error_that_is_no_json_goes_by_its_status(vendor):
    async with rig(http(402, b"Payment Required"), vendor=vendor) as r:
        await r.call()
    assert r.ledger.failures == [("rate_limited", "the model API answered 402: Payment Required")]
