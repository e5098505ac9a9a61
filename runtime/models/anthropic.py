"""Claude, through the Messages API."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from pinfold.runtime.llm import Message, ToolCall
from pinfold.runtime.models.exchange import (
    Answer,
    Json,
    Request,
    as_received,
    object_arguments,
    parameters,
    portable_id,
    sendable,
    tool_call,
)
from pinfold.runtime.models.vendor import VendorLLM

if TYPE_CHECKING:
    import httpx2

_MAX_TOKENS = 4096  # the API has no default, and every model takes this one
_MOST_TOKENS_UNSTREAMED = 21_333  # by the SDK's reckoning, more can take over ten minutes
_THOUGHTS = ("thinking", "redacted_thinking")


class AnthropicLLM(VendorLLM):
    """A model behind Anthropic's Messages API. It needs the extra `anthropic`."""

    provider_name = "anthropic"
    _sdk = "anthropic"
    _extra = "anthropic"
    _key_variables = ("ANTHROPIC_API_KEY",)
    _price_list = "anthropic"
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
            max_retries=0,
            http_client=http,
            open_telemetry=False,  # the exporters report the call, and its tokens must not count twice
        )
        body = self._body(request)
        body["messages"], prefix = _turns(request.messages, body | self._extra_body)
        body = sendable(body)
        if request.on_delta is None and body["max_tokens"] <= _MOST_TOKENS_UNSTREAMED:
            return _read((await client.messages.create(**body)).to_dict(warnings=False), prefix)
        async with await client.messages.create(**body, stream=True) as events:
            return _read(await _gather(events, request), prefix)

    def _body(self, request: Request) -> Json:
        extra = dict(self._extra_body)
        body: Json = {"model": request.model, "max_tokens": self._max_tokens or _MAX_TOKENS, "extra_body": extra}
        if request.output_schema is not None and (schema := _enforceable(request.output_schema)):
            body["output_config"] = {
                **extra.pop("output_config", {}),
                "format": {"type": "json_schema", "schema": schema},
            }
        else:
            request = request.with_schema_in_prompt()
        if request.system:
            body["system"] = request.system
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": parameters(tool)}
                for tool in request.tools
            ]
        if request.temperature is not None:  # the SDK has no keyword for it, as only some models take one
            extra["temperature"] = request.temperature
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


def _turns(messages: Sequence[Message], body: Json) -> tuple[list[Json], str]:
    """The turns, and a digest of all that the reply will follow.

    The API refuses thinking if the system prompt, the tools or an earlier message have changed since, as they do with a
    skill or a retriever. Such a reply goes back without it. The results of one reply's calls go in one user turn.
    """
    prefix = hashlib.sha256(json.dumps([body.get("system"), body.get("tools")]).encode())
    blocks: list[tuple[bool, Json]] = []
    for message in messages:
        kept = (message.vendor_data or {}).get("anthropic", {})
        received = kept["content"] if kept.get("prefix") == prefix.hexdigest() else []
        for block in as_received(message, received, _answer_in) or _blocks(message):
            pair = message.role == "assistant", _with_portable_id(block)
            prefix.update(json.dumps(pair).encode())
            blocks.append(pair)
    turns = [
        {"role": "assistant" if is_reply else "user", "content": [block for _, block in turn]}
        for is_reply, turn in groupby(blocks, key=lambda pair: pair[0])
    ]
    return turns, prefix.hexdigest()


def _blocks(message: Message) -> Iterator[Json]:
    """The API refuses text that is empty, and a failure with no text."""
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}
        for image in message.images
    ]
    if message.role == "tool":
        text = message.content if message.content.strip() else "The tool failed." if message.is_error else ""
        content: Json = {"content": text} if text else {}
        if images:
            content = {"content": [{"type": "text", "text": text}, *images] if text else images}
        yield {"type": "tool_result", "tool_use_id": message.tool_call_id, "is_error": message.is_error, **content}
        return
    yield from images
    if message.content.strip():
        yield {"type": "text", "text": message.content}
    for call in message.tool_calls:
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": object_arguments(call)}


def _with_portable_id(block: Json) -> Json:
    return block | {name: portable_id(block[name]) for name in ("id", "tool_use_id") if name in block}


async def _gather(events: Any, request: Request) -> Json:
    """Gathers a streamed reply. The SDK's own gatherer would mend arguments that do not parse."""
    message: Json = {}
    blocks: dict[int, Json] = {}
    async for item in events:
        match item.to_dict(warnings=False):
            case {"type": "message_start", "message": opening}:
                message = opening
                if (opening.get("usage") or {}).get("input_tokens"):  # some compatible servers put zeros there
                    request.on_begin()
            case {"type": "content_block_start", "index": index, "content_block": block}:
                blocks[index] = block
                request.on_begin()
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                for name in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    blocks[index][name] = (blocks[index].get(name) or "") + delta[name]
                if request.on_delta:
                    await request.on_delta(delta.get("text", ""))
            case {"type": "message_delta", "delta": delta} as event:
                counts = {name: count for name, count in event.get("usage", {}).items() if count is not None}
                message |= {"stop_reason": delta.get("stop_reason"), "usage": message.get("usage", {}) | counts}
    return message | {"content": list(blocks.values())}


def _read(message: Json, prefix: str) -> Answer:
    answer = _answer_in(message["content"])
    answer.stop, answer.model, answer.report = message.get("stop_reason"), message.get("model"), message
    if any(block["type"] in _THOUGHTS for block in message["content"]):
        content = [_returnable(block) for block in message["content"] if block.get("text", "any").strip()]
        answer.vendor_data = {"anthropic": {"prefix": prefix, "content": content}}
    return answer


def _answer_in(blocks: list[Json]) -> Answer:
    answer = Answer()
    for block in blocks:
        if block["type"] == "text":
            answer.text += block["text"]
        elif block["type"] == "tool_use":
            answer.tool_calls.append(_call(block))
        answer.reasoning += block.get("thinking", "")
    return answer


def _call(block: Json) -> ToolCall:
    return tool_call(block["id"], block["name"], block.get("partial_json") or block["input"])


def _returnable(block: Json) -> Json:
    kept = {name: value for name, value in block.items() if value is not None and name != "partial_json"}
    return kept | {"input": object_arguments(_call(block))} if "input" in block else kept
