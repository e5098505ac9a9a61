"""Replies that the scripted model does not give."""

from functools import partial
from typing import get_args

import pytest

from pinfold.runtime import AnthropicLLM, Budget, GeminiLLM, LLMError, Message, OpenAILLM, Tool, Usage

HELLO = [Message("user", "Hello")]
ResponsesLLM = partial(OpenAILLM, api="responses")


def response(*items, **more):
    return {"status": "completed", "output": list(items), **more}


def said(text, **more):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}], **more}


def chunk(finish_reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def claude_stream(block, delta, *ending):
    return [
        {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 1, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        *ending,
    ]


HALF = ({"type": "text", "text": ""}, {"type": "text_delta", "text": "half"})


@pytest.mark.parametrize(
    ("cls", "events", "problem"),
    [
        (AnthropicLLM, claude_stream(*HALF), "cut off"),
        (OpenAILLM, [chunk(content="half")], "cut off"),
        (GeminiLLM, [{"candidates": [{"content": {"parts": [{"text": "half"}]}}]}], "cut off"),
        (AnthropicLLM, claude_stream(*HALF, {"type": "error", "error": {"message": "Overloaded"}}), "Overloaded"),
        (OpenAILLM, [chunk(content="half"), {"error": {"message": "out of memory"}}], "out of memory"),
        (AnthropicLLM, claude_stream(*HALF, {"type": "message_delta", "delta": {"stop_reason": "new"}}), "'new'"),
        (OpenAILLM, [chunk("abort", content="half")], "'abort'"),
        (GeminiLLM, [{"candidates": [{"finishReason": "OTHER"}]}], "'OTHER'"),
        (ResponsesLLM, [{"type": "response.output_text.delta", "delta": "half"}], "cut off"),
        (ResponsesLLM, [{"type": "error", "code": "odd", "message": "Oh dear"}], "Oh dear"),
        (ResponsesLLM, [{"type": "response.failed", "response": {"error": {"message": "Oh dear"}}}], "Oh dear"),
    ],
)
async def test_a_stream_that_closes_cleanly_but_unfinished_is_an_error(canned, streamed, cls, events, problem):
    with pytest.raises(LLMError, match=problem):
        await cls("m", base_url=canned(events)).invoke(HELLO, **streamed)


@pytest.mark.parametrize("cls", [AnthropicLLM, OpenAILLM, ResponsesLLM, GeminiLLM])
async def test_a_reply_of_some_other_api_is_an_error(canned, cls):
    with pytest.raises(LLMError):
        await cls("m", base_url=canned({"status": "fine"})).invoke(HELLO)


@pytest.mark.parametrize(
    ("cls", "body"),
    [
        (OpenAILLM, {"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]}),
        (ResponsesLLM, response({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]})),
        (GeminiLLM, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}),
    ],
)
async def test_the_other_forms_of_refusal(canned, cls, body):
    assert (await cls("m", base_url=canned(body)).invoke(HELLO)).stop_reason == "refusal"


async def test_claudes_unfinished_arguments_are_not_mended(canned, streamed):
    block = {"type": "tool_use", "id": "t", "name": "add", "input": {}}
    ending = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}
    events = claude_stream(block, {"type": "input_json_delta", "partial_json": '{"a": 1, "b'}, ending)
    [call] = (await AnthropicLLM("m", base_url=canned(events)).invoke(HELLO, **streamed)).tool_calls
    assert call.input == '{"a": 1, "b'


async def test_geminis_thinking_counts_as_output(canned):
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "thoughtsTokenCount": 100}
    url = canned({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage})
    assert (await GeminiLLM("gemini-2.5-flash", base_url=url).invoke(HELLO)).usage.output_tokens == 105


@pytest.mark.parametrize(
    ("price", "cost"), [(None, None), ({"input": 1, "output": 1}, None), ({"input": 0, "output": 0}, 0)]
)
async def test_a_local_server_with_no_key_usage_or_ids(canned, price, cost):
    message = {"tool_calls": [{"function": {"name": "add", "arguments": {"a": 1}}}, {"function": {"name": "add"}}]}
    url = canned({"choices": [{"message": message, "finish_reason": "stop"}]})
    reply = await OpenAILLM("gpt-4.1", base_url=url, price=price).invoke(HELLO)
    assert (reply.stop_reason, [call.input for call in reply.tool_calls]) == ("tool_use", [{"a": 1}, {}])
    assert len({call.id for call in reply.tool_calls}) == 2
    assert (reply.usage.input_tokens, reply.usage.cost_usd) == (0, cost)


async def test_a_server_that_streams_every_call_under_one_index(canned, streamed):
    calls = [{"index": 0, "id": name, "function": {"name": "add", "arguments": f'{{"{name}": 1}}'}} for name in "ab"]
    url = canned([*(chunk(tool_calls=[call]) for call in calls), chunk("tool_calls")])
    reply = await OpenAILLM("m", base_url=url).invoke(HELLO, **streamed)
    assert [(call.id, call.input) for call in reply.tool_calls] == [("a", {"a": 1}), ("b", {"b": 1})]


async def outcomes(canned, cls, bodies):
    """What becomes of each reason to stop."""
    found = {}
    for reason, body in bodies.items():
        try:
            outcome = (await cls("m", base_url=canned(body)).invoke(HELLO)).stop_reason
        except LLMError as error:
            assert repr(reason) in str(error)
            outcome = "error"
        found.setdefault(outcome, set()).add(reason)
    return found


async def test_every_reason_to_stop_in_anthropics_sdk(canned):
    from anthropic.types import StopReason

    bodies = {reason: {"content": [], "stop_reason": reason} for reason in get_args(StopReason)}
    assert await outcomes(canned, AnthropicLLM, bodies) == {
        "end": {"end_turn", "stop_sequence"},
        "max_tokens": {"max_tokens", "model_context_window_exceeded"},
        "refusal": {"refusal"},
        "error": {"pause_turn", "schema_enforcement_failed", "tool_use"},
    }


async def test_every_reason_to_stop_in_openais_sdk(canned):
    from openai.types.chat.chat_completion import Choice
    from openai.types.responses.response import IncompleteDetails

    reasons = get_args(Choice.model_fields["finish_reason"].annotation)
    bodies = {reason: {"choices": [{"message": {}, "finish_reason": reason}]} for reason in reasons}
    assert await outcomes(canned, OpenAILLM, bodies) == {
        "end": {"stop"},
        "max_tokens": {"length"},
        "refusal": {"content_filter"},
        "error": {"function_call", "tool_calls"},
    }
    reasons = get_args(get_args(IncompleteDetails.model_fields["reason"].annotation)[0])
    bodies = {reason: response(status="incomplete", incomplete_details={"reason": reason}) for reason in reasons}
    assert await outcomes(canned, ResponsesLLM, bodies | {"cancelled": response(status="cancelled")}) == {
        "max_tokens": {"max_output_tokens"},
        "refusal": {"content_filter"},
        "error": {"max_messages", "steered", "reasoning_deadline_exceeded", "cancelled"},
    }


async def test_every_reason_to_stop_in_googles_sdk(canned):
    from google.genai.types import FinishReason

    bodies = {
        each.value: {"candidates": [{"finishReason": each.value, "continuationToken": "bW9yZQ=="}]}
        for each in FinishReason
    }
    refusals = "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR ESCALATION"
    errors = "FINISH_REASON_UNSPECIFIED OTHER TOO_MANY_TOOL_CALLS MISSING_THOUGHT_SIGNATURE MALFORMED_RESPONSE"
    assert await outcomes(canned, GeminiLLM, bodies) == {
        "end": {"STOP"},
        "tool_use": {"MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"},
        "max_tokens": {"MAX_TOKENS", "CONTINUATION"},
        "refusal": {*refusals.split(), "IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"},
        "error": {*errors.split(), "IMAGE_OTHER", "NO_IMAGE", "PUP_LIMITED_DISABLED"},
    }
    assert len(canned.requests) == len(bodies)  # the SDK went on with none by itself


@pytest.mark.parametrize(
    ("cls", "event", "status"),
    [
        (AnthropicLLM, {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}, 529),
        (AnthropicLLM, {"type": "error", "error": {"type": "invalid_request_error"}}, 400),
        (AnthropicLLM, {"type": "error", "error": {"type": "billing_error"}}, 402),
        (AnthropicLLM, {"type": "error", "error": {"type": "unheard_of"}}, None),
        (ResponsesLLM, {"type": "error", "error": {"type": "too_many_requests"}}, 429),
        (OpenAILLM, {"error": {"type": "server_error", "message": "Sorry"}}, 500),
        (ResponsesLLM, {"type": "error", "code": "rate_limit_exceeded", "message": "Slow down"}, 429),
        (ResponsesLLM, {"type": "response.failed", "response": {"error": {"code": "server_error"}}}, 500),
        (GeminiLLM, {"error": {"code": 503, "status": "UNAVAILABLE"}}, 503),
    ],
)
async def test_an_error_inside_a_stream_counts_as_its_status(canned, streamed, waits, cls, event, status):
    with pytest.raises(LLMError) as caught:
        await cls("m", base_url=canned([event], [event]), max_retries=1).invoke(HELLO, **streamed)
    assert (caught.value.status, len(canned.requests)) == (status, 1 if status in (None, 400, 402) else 2)


@pytest.mark.parametrize(
    ("cls", "name", "route"),
    [
        (AnthropicLLM, "anthropic", "/v1/messages"),
        (ResponsesLLM, "openai", "/v1/responses"),
        (GeminiLLM, "gemini", "/v1beta/models/m:generateContent"),
    ],
)
async def test_a_base_urls_query_is_sent(model, cls, name, route):
    api = model.model_api(name)
    await cls("m", base_url=f"{api['base_url']}?api-version=1", api_key=api["api_key"]).invoke(HELLO)
    assert model.requests[0].path == f"{route}?api-version=1"


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
THOUGHT = {"type": "reasoning", "summary": [{"text": "Hm."}]}


def failed(code):
    return {"type": "response.failed", "response": {"error": {"code": code}}}


@pytest.mark.parametrize(
    ("cls", "events", "is_free"),
    [
        (AnthropicLLM, [OVERLOADED], True),
        (AnthropicLLM, [{"type": "message_start", "message": {"usage": {"input_tokens": 0}}}, OVERLOADED], True),
        (AnthropicLLM, [claude_stream(*HALF)[0], OVERLOADED], False),
        (AnthropicLLM, [*claude_stream({"type": "thinking"}, {"thinking": "Hm."})[1:], OVERLOADED], False),
        (AnthropicLLM, [{"type": "error", "error": {"type": "api_error"}}], False),
        (OpenAILLM, [chunk(role="assistant", content=""), {"error": {"code": "rate_limit_exceeded"}}], True),
        (OpenAILLM, [chunk(reasoning="Hm."), {"error": {"code": "rate_limit_exceeded"}}], False),
        (ResponsesLLM, [{"type": "response.created", "response": {}}, failed("server_is_overloaded")], True),
        (ResponsesLLM, [failed("slow_down")], True),
        (ResponsesLLM, [failed("insufficient_quota")], True),
        (ResponsesLLM, [failed("context_length_exceeded")], True),
        (ResponsesLLM, [{"type": "response.output_item.added", "item": THOUGHT}, failed("slow_down")], False),
        (GeminiLLM, [{"error": {"code": 503}}], True),
        (GeminiLLM, [{"usageMetadata": {"promptTokenCount": 1}}, {"error": {"code": 503}}], False),
    ],
)
async def test_a_stream_that_only_turns_the_call_away_is_free(canned, streamed, cls, events, is_free):
    with Budget(1) as budget, pytest.raises(LLMError):
        await cls("m", base_url=canned(events), max_retries=0).invoke(HELLO, **streamed)
    assert (budget.usage == Usage()) == is_free


async def test_a_long_reply_that_nobody_streams_is_charged_once_it_has_begun(canned):
    url = canned([*claude_stream(*HALF)[1:], OVERLOADED])
    with Budget(1) as budget, pytest.raises(LLMError):
        await AnthropicLLM("m", base_url=url, max_tokens=64_000, max_retries=0).invoke(HELLO)
    assert budget.usage.input_tokens > 0


@pytest.mark.parametrize(
    ("cls", "fields"),
    [
        (OpenAILLM, {"code": 429, "type": "insufficient_quota"}),
        (OpenAILLM, {"code": 429, "type": "project_spend_limit_exceeded"}),
        (
            AnthropicLLM,
            {"code": 429, "type": "rate_limit_error", "details": {"error_code": "credit_balance_exhausted"}},
        ),
    ],
)
async def test_an_account_that_is_out_of_money_is_not_tried_again(canned, waits, cls, fields):
    empty = {"error": {**fields, "message": "Top up"}}
    with pytest.raises(LLMError, match="Top up") as caught:
        await cls("m", base_url=canned(empty, empty), max_retries=1).invoke(HELLO)
    assert (caught.value.status, waits) == (429, [])


@pytest.mark.parametrize("last", [{"output": []}, {"output": None}, {}])
async def test_a_response_whose_last_event_lacks_the_output(canned, streamed, last):
    call = {"type": "function_call", "call_id": "c1", "name": "add", "arguments": '{"a": 1}'}
    deltas = [{"type": "response.output_text.delta", "delta": text} for text in ("Add", "ing.")]
    thought, text, called = ({"type": "response.output_item.done", "item": i} for i in (THOUGHT, said("Adding."), call))
    end = {"type": "response.completed", "response": {"status": "completed", **last}}
    for events in [thought, *deltas, text, called, end], [thought, *deltas, called, end]:
        reply = await ResponsesLLM("m", base_url=canned(events)).invoke(HELLO, **streamed)
        assert (reply.reasoning, reply.text, [each.input for each in reply.tool_calls]) == (
            "Hm.",
            "Adding.",
            [{"a": 1}],
        )


async def test_a_refusal_that_comes_only_in_pieces(canned, streamed):
    events = [
        {"type": "response.refusal.delta", "delta": "No."},
        {"type": "response.completed", "response": response()},
    ]
    reply = await ResponsesLLM("m", base_url=canned(events)).invoke(HELLO, **streamed)
    assert (reply.text, reply.stop_reason) == ("No.", "refusal")


async def test_gemini_is_tried_again_after_the_delay_in_its_errors_body(canned, waits):
    def limited(delay):
        details = [{"@type": "google.rpc.QuotaFailure"}, {"@type": "google.rpc.RetryInfo", "retryDelay": delay}]
        return {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}}

    await GeminiLLM(
        "m", base_url=canned(limited("53s"), limited("4.5s"), {"candidates": [{"finishReason": "STOP"}]})
    ).invoke(HELLO)
    assert waits == [54, 4.5]


async def test_claudes_blocks_go_back_as_they_came(canned):
    content = [
        {"type": "thinking", "thinking": "", "signature": "one"},
        {"type": "text", "text": "First. "},
        {"type": "redacted_thinking", "data": "two"},
        {"type": "text", "text": "Second."},
    ]
    llm = AnthropicLLM("m", base_url=canned(*[{"content": content, "stop_reason": "end_turn"}] * 2))
    reply = await llm.invoke(HELLO)
    await llm.invoke([*HELLO, Message("assistant", reply.text, vendor_data=reply.vendor_data), *HELLO])
    assert (reply.text, canned.requests[1]["messages"][1]["content"]) == ("First. Second.", content)


async def test_openais_commentary_is_kept_but_is_not_the_answer(canned):
    items = [said("Let me see.", phase="commentary"), said("{}", phase="final_answer")]
    llm = ResponsesLLM("m", base_url=canned(response(*items), response()))
    reply = await llm.invoke(HELLO)
    await llm.invoke([*HELLO, Message("assistant", reply.text, vendor_data=reply.vendor_data), *HELLO])
    assert (reply.text, canned.requests[1]["input"][1:3]) == ("{}", items)


async def test_a_response_with_arguments_that_do_not_parse_and_reasoning_that_cannot_go_back(canned):
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add", "arguments": '{"a": 1'}
    llm = ResponsesLLM(
        "m", base_url=canned(response({"type": "reasoning", "id": "rs_1", "summary": []}, call), response())
    )
    reply = await llm.invoke(HELLO, tools=[Tool("add")])
    assert [each.input for each in reply.tool_calls] == ['{"a": 1']
    called = Message("assistant", tool_calls=reply.tool_calls, vendor_data=reply.vendor_data)
    await llm.invoke([*HELLO, called, Message("tool", "bad", tool_call_id="c1")])
    _, sent, _ = canned.requests[1]["input"]
    assert "id" not in sent and "INVALID_JSON" in sent["arguments"]
