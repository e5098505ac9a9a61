"""What each vendor is sent, checked against its SDK's types, and replies that the scripted model does not give."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pydantic
import pytest

from pinfold.runtime import AnthropicLLM, GeminiLLM, LLMError, Message, OpenAILLM, Tool
from pinfold.testing import Reply

HELLO = [Message("user", "Hello")]
SCHEMA = {"type": "object", "properties": {"some_number": {"type": "integer"}}, "required": ["some_number"]}
ADD = Tool("add", "Add.", SCHEMA)
SIGNATURE = "c2NyaXB0ZWQ="


async def ignore(text):
    pass


@pytest.fixture(params=[{}, {"on_delta": ignore}], ids=["whole", "streamed"])
def mode(request):
    return request.param


async def second_request(llm, model, mode):
    """Its body, and the ids of the two calls that it answers."""
    model.add(Reply("Adding.", reasoning="Hm.", calls=[("add", {"some_number": 1}), ("add", {})]))
    reply = await llm.invoke(HELLO, tools=[ADD], **mode)
    first, second = (call.id for call in reply.tool_calls)
    stored = json.loads(json.dumps(reply.vendor_data))
    history = [
        *HELLO,
        Message("assistant", reply.text, tool_calls=reply.tool_calls, vendor_data=stored),
        Message("tool", "1", tool_call_id=first),
        Message("tool", "no number", tool_call_id=second, is_error=True),
        Message("user", "Go on"),
    ]
    await llm.invoke(history, tools=[ADD], system="Be brief.", temperature=0)
    return model.requests[-1].body, first, second


def assert_fits(sdk_type, items):
    adapter = pydantic.TypeAdapter(sdk_type)
    for item in items:  # a field that the type lacks is lost on the way, and so is seen
        assert adapter.dump_python(adapter.validate_python(item), mode="json", warnings=False) == item


async def test_anthropics_request(model, mode):
    from anthropic import types

    llm = AnthropicLLM("claude-sonnet-4-6", **model.model_api("anthropic"), extra_body={"metadata": {"user_id": "u"}})
    body, first, second = await second_request(llm, model, mode)
    reply = [
        {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE},
        {"type": "text", "text": "Adding."},
        {"type": "tool_use", "id": first, "name": "add", "input": {"some_number": 1}},
        {"type": "tool_use", "id": second, "name": "add", "input": {}},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": first, "content": "1", "is_error": False},
        {"type": "tool_result", "tool_use_id": second, "content": "no number", "is_error": True},
        {"type": "text", "text": "Go on"},
    ]
    assert body == {
        "model": "claude-sonnet-4-6",
        "max_tokens": 4096,
        "system": "Be brief.",
        "temperature": 0,
        "metadata": {"user_id": "u"},
        "tools": [{"name": "add", "description": "Add.", "input_schema": SCHEMA}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
            {"role": "assistant", "content": reply},
            {"role": "user", "content": results},
        ],
    }
    blocks = types.ThinkingBlockParam | types.TextBlockParam | types.ToolUseBlockParam | types.ToolResultBlockParam
    assert_fits(blocks, reply + results)
    assert_fits(types.ToolParam, body["tools"])


async def test_openais_request(model, mode):
    from openai.types import chat

    body, first, second = await second_request(OpenAILLM("m", **model.model_api("openai"), max_tokens=9), model, mode)
    calls = [
        {"id": first, "type": "function", "function": {"name": "add", "arguments": '{"some_number": 1}'}},
        {"id": second, "type": "function", "function": {"name": "add", "arguments": "{}"}},
    ]
    assert body == {
        "model": "m",
        "max_tokens": 9,
        "temperature": 0,
        "tools": [{"type": "function", "function": {"name": "add", "description": "Add.", "parameters": SCHEMA}}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "content": "Adding.", "tool_calls": calls, "reasoning_content": "Hm."},
            {"role": "tool", "tool_call_id": first, "content": "1"},
            {"role": "tool", "tool_call_id": second, "content": "Error: no number"},
            {"role": "user", "content": "Go on"},
        ],
    }
    assert_fits(chat.ChatCompletionMessageFunctionToolCallParam, calls)
    assert_fits(chat.ChatCompletionToolMessageParam, body["messages"][3:5])
    assert_fits(chat.ChatCompletionFunctionToolParam, body["tools"])


async def test_geminis_request(model, mode):
    """The SDK checks this one against its types itself."""
    body, first, second = await second_request(GeminiLLM("m", **model.model_api("gemini"), max_tokens=9), model, mode)
    assert model.requests[-1].path.endswith("/models/m:generateContent")
    reply = [
        {"text": "Adding."},
        {"functionCall": {"id": first, "name": "add", "args": {"some_number": 1}}, "thoughtSignature": SIGNATURE},
        {"functionCall": {"id": second, "name": "add", "args": {}}},
    ]
    results = [
        {"functionResponse": {"id": first, "name": "add", "response": {"output": "1"}}},
        {"functionResponse": {"id": second, "name": "add", "response": {"error": "no number"}}},
    ]
    assert body["contents"] == [
        {"role": "user", "parts": [{"text": "Hello"}]},
        {"role": "model", "parts": reply},
        {"role": "user", "parts": results},
        {"role": "user", "parts": [{"text": "Go on"}]},
    ]
    assert body["systemInstruction"]["parts"] == [{"text": "Be brief."}]
    assert body["generationConfig"] == {"temperature": 0, "maxOutputTokens": 9}
    [declared] = body["tools"][0]["functionDeclarations"]
    assert sorted(declared.values(), key=str) == ["Add.", "add", SCHEMA]


async def test_an_output_schema_is_enforced_where_the_vendor_can_and_asked_for_elsewhere(model):
    async def sent(llm, schema, **options):
        await llm.invoke(HELLO, output_schema=schema, **options)
        return model.requests[-1].body

    claude, gemini = AnthropicLLM("m", **model.model_api("anthropic")), GeminiLLM("m", **model.model_api("gemini"))
    closed = SCHEMA | {"additionalProperties": False}
    assert (await sent(claude, SCHEMA))["output_config"] == {"format": {"type": "json_schema", "schema": closed}}
    free_keys = pydantic.create_model("Scores", scores=dict[str, int])
    body = await sent(claude, free_keys, system="Be brief.")
    assert "output_config" not in body
    assert body["system"].startswith("Be brief.") and json.dumps(free_keys.model_json_schema()) in body["system"]

    body = await sent(OpenAILLM("m", **model.model_api("openai")), SCHEMA)
    assert body["response_format"] == {"type": "json_schema", "json_schema": {"name": "output", "schema": SCHEMA}}

    config = (await sent(gemini, SCHEMA))["generationConfig"]
    assert config == {"responseMimeType": "application/json", "responseJsonSchema": SCHEMA}
    assert json.dumps(SCHEMA) in (await sent(gemini, SCHEMA, tools=[ADD]))["systemInstruction"]["parts"][0]["text"]


@pytest.fixture
def canned():
    """Gives the address of a server that answers one call with this body; a list is sent as a stream."""
    threads = []

    def serve(body):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                self.send_response(200)
                self.send_header("content-type", "text/event-stream" if isinstance(body, list) else "application/json")
                self.end_headers()
                if not isinstance(body, list):
                    self.wfile.write(json.dumps(body).encode())
                    return
                for event in body:
                    name = f"event: {event['type']}\n" if "type" in event else ""
                    self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

        server = HTTPServer(("127.0.0.1", 0), Handler)
        threads.append(threading.Thread(target=lambda: (server.handle_request(), server.server_close()), daemon=True))
        threads[-1].start()
        return f"http://127.0.0.1:{server.server_port}"

    yield serve
    for thread in threads:
        thread.join(10)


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
    ],
)
async def test_a_stream_that_closes_cleanly_but_unfinished_is_an_error(canned, cls, events, problem):
    with pytest.raises(LLMError, match=problem):
        await cls("m", base_url=canned(events)).invoke(HELLO, on_delta=ignore)


@pytest.mark.parametrize("cls", [AnthropicLLM, OpenAILLM, GeminiLLM])
async def test_a_reply_of_some_other_api_is_an_error(canned, cls):
    with pytest.raises(LLMError):
        await cls("m", base_url=canned({"status": "fine"})).invoke(HELLO)


@pytest.mark.parametrize(
    ("cls", "body"),
    [
        (OpenAILLM, {"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]}),
        (GeminiLLM, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}),
    ],
)
async def test_the_other_forms_of_refusal(canned, cls, body):
    assert (await cls("m", base_url=canned(body)).invoke(HELLO)).stop_reason == "refusal"


async def test_claudes_unfinished_arguments_are_not_mended(canned):
    block = {"type": "tool_use", "id": "t", "name": "add", "input": {}}
    ending = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}
    events = claude_stream(block, {"type": "input_json_delta", "partial_json": '{"a": 1, "b'}, ending)
    [call] = (await AnthropicLLM("m", base_url=canned(events)).invoke(HELLO, on_delta=ignore)).tool_calls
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


async def test_a_server_that_streams_every_call_under_one_index(canned):
    calls = [{"index": 0, "id": name, "function": {"name": "add", "arguments": f'{{"{name}": 1}}'}} for name in "ab"]
    url = canned([*(chunk(tool_calls=[call]) for call in calls), chunk("tool_calls")])
    reply = await OpenAILLM("m", base_url=url).invoke(HELLO, on_delta=ignore)
    assert [(call.id, call.input) for call in reply.tool_calls] == [("a", {"a": 1}), ("b", {"b": 1})]
