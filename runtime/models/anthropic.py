"""Claude, through the Messages API."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from pinfold.runtime.llm import Message, OnDelta
from pinfold.runtime.models.vendor import Answer, Json, Request, VendorLLM, object_arguments, sendable, tool_call

if TYPE_CHECKING:
    import httpx2

_MAX_TOKENS = 4096  # the API has no default
_THOUGHTS = ("thinking", "redacted_thinking")


class AnthropicLLM(VendorLLM):
    """Needs the extra `anthropic`."""

    provider_name = "anthropic"
    _sdk = "anthropic"
    _extra = "anthropic"
    _key_variables = ("ANTHROPIC_API_KEY",)
    _price_list = ("anthropic", "default")
    _stop_reasons = {
        "end_turn": "end",
        "stop_sequence": "end",
        "tool_use": "tool_use",
        "max_tokens": "max_tokens",
        "model_context_window_exceeded": "max_tokens",
        "refusal": "refusal",
    }

    async def _ask(self, request: Request, http: "httpx2.AsyncClient") -> Answer:
        from anthropic import AsyncAnthropic

        client = AsyncAnthropic(
            api_key=self._api_key,
            base_url=self._base_url,
            timeout=self._timeout,
            max_retries=self._max_retries,
            http_client=http,
            open_telemetry=False,  # the exporters report the call, and its tokens must not count twice
        )
        body = sendable(self._body(request))
        if request.on_delta is None:
            return _read((await client.messages.create(**body)).to_dict(warnings=False))
        async with await client.messages.create(**body, stream=True) as events:
            return _read(await _gather(events, request.on_delta))

    def _body(self, request: Request) -> Json:
        body: Json = {
            "model": request.model,
            "max_tokens": self._max_tokens or _MAX_TOKENS,
            "messages": _turns(request.messages),
            "extra_body": dict(self._extra_body),
        }
        if request.system:
            body["system"] = request.system
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
                for tool in request.tools
            ]
        if request.temperature is not None:  # the SDK has no keyword for it, as only some models take one
            body["extra_body"]["temperature"] = request.temperature
        if request.output_schema is not None:
            if schema := _enforceable(request.output_schema):
                config = body["extra_body"].pop("output_config", {})
                body["output_config"] = {**config, "format": {"type": "json_schema", "schema": schema}}
            else:
                body["system"] = request.system_with_schema
        return body


def _enforceable(schema: Json) -> Json | None:
    """In the API's subset of JSON Schema, if it fits there. The subset would close an object with free keys."""
    from anthropic import transform_schema

    try:
        return None if _has_free_keys(schema) else transform_schema(schema)
    except (ValueError, TypeError, AssertionError):
        return None


def _has_free_keys(schema: Any) -> bool:
    if isinstance(schema, dict):
        is_map = schema.get("type") == "object" and (schema.get("additionalProperties") or not schema.get("properties"))
        return bool(is_map) or any(map(_has_free_keys, schema.values()))
    return isinstance(schema, list) and any(map(_has_free_keys, schema))


def _turns(messages: Sequence[Message]) -> list[Json]:
    """The results of one reply's calls go in one user turn. The API refuses a turn that is empty."""
    blocks = [(message.role == "assistant", block) for message in messages for block in _blocks(message)]
    return [
        {"role": "assistant" if is_reply else "user", "content": [block for _, block in turn]}
        for is_reply, turn in groupby(blocks, key=lambda pair: pair[0])
    ]


def _blocks(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        content = {"content": message.content or "The tool failed."} if message.content or message.is_error else {}
        yield {"type": "tool_result", "tool_use_id": message.tool_call_id, "is_error": message.is_error, **content}
        return
    blocks: list[Json] = [{"type": "text", "text": message.content}] if message.content.strip() else []
    for call in message.tool_calls:
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": object_arguments(call)})
    if blocks:  # a turn may not be thoughts alone
        for place, thought in (message.vendor_data or {}).get("anthropic", ()):
            blocks.insert(place, thought)
    yield from blocks


async def _gather(events: Any, on_delta: OnDelta) -> Json:
    """Not by the SDK's own gatherer, which mends arguments that do not parse."""
    message: Json = {}
    blocks: dict[int, Json] = {}
    async for item in events:
        match item.to_dict(warnings=False):
            case {"type": "message_start", "message": opening}:
                message = opening
            case {"type": "content_block_start", "index": index, "content_block": block}:
                blocks[index] = block
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                for name in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    blocks[index][name] = (blocks[index].get(name) or "") + delta[name]
                await on_delta(delta.get("text", ""))
            case {"type": "message_delta", "delta": delta} as event:
                counts = {name: count for name, count in event.get("usage", {}).items() if count is not None}
                message |= {"stop_reason": delta.get("stop_reason"), "usage": message.get("usage", {}) | counts}
    return message | {"content": list(blocks.values())}


def _read(message: Json) -> Answer:
    answer = Answer(stop=message.get("stop_reason"), model=message.get("model"), report=message)
    thoughts: list[list[Any]] = []
    for block in message["content"]:
        if block["type"] == "text":
            answer.text += block["text"]
        elif block["type"] == "tool_use":
            answer.tool_calls.append(tool_call(block["id"], block["name"], block.get("partial_json") or block["input"]))
        elif block["type"] in _THOUGHTS:
            answer.reasoning += block.get("thinking", "")
            place = len(thoughts) + bool(answer.text.strip()) + len(answer.tool_calls)
            thoughts.append([place, block])
    answer.vendor_data = {"anthropic": thoughts} if thoughts else None
    return answer
