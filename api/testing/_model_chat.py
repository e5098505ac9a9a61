"""A reply in the form of OpenAI's Chat Completions API."""

import json
import time
import uuid
from collections.abc import Iterator

from pinfold.testing._model_openai import error as error
from pinfold.testing._model_reply import Json, Reply, words

_FINISH_REASONS = {"max_tokens": "length", "refusal": "content_filter"}


def answer(reply: Reply, request: Json) -> Json:
    message: Json = {"role": "assistant", "content": reply.whole_text or None, "refusal": None}
    if reply.reasoning is not None:
        message["reasoning_content"] = reply.reasoning  # as compatible servers send it
    if reply.calls:
        message["tool_calls"] = [_call(name, arguments) for name, arguments in reply.calls]
    finish_reason = _FINISH_REASONS[reply.stop] if reply.stop else "tool_calls" if reply.calls else "stop"
    completion = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
    }
    if not request.get("stream") or request.get("stream_options", {}).get("include_usage"):
        completion["usage"] = {
            "prompt_tokens": reply.input_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_input_tokens},
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        }
    return completion


def stream(completion: Json) -> Iterator[Json | str]:
    envelope = completion | {"object": "chat.completion.chunk", "usage": None}
    choice = completion["choices"][0]
    for delta in _deltas(choice["message"]):
        yield envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield envelope | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if "usage" in completion:
        yield envelope | {"choices": [], "usage": completion["usage"]}
    yield "[DONE]"


def is_text_delta(event: Json | str) -> bool:
    return isinstance(event, dict) and any(choice["delta"].get("content") for choice in event["choices"])


def _call(name: str, arguments: Json | str) -> Json:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": {"name": name, "arguments": text}}


def _deltas(message: Json) -> Iterator[Json]:
    yield {"role": "assistant", "content": ""}
    for name in ("reasoning_content", "content"):
        yield from ({name: word} for word in words(message.get(name) or ""))
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for word in words(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": word}}]}
