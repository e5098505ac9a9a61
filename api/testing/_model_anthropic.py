"""A reply in the form of the Anthropic Messages API."""

import json
import uuid
from collections.abc import Iterator

from pinfold.testing._model_reply import Json, Reply, words

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def error(status: int, message: str) -> Json:
    return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}


def answer(reply: Reply, request: Json) -> Json:
    content = list(_blocks(reply, request))
    calls_tools = any(block["type"] == "tool_use" for block in content)
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": request.get("model"),
        "content": content,
        "stop_reason": reply.stop or ("tool_use" if calls_tools else "end_turn"),
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.input_tokens - reply.cached_input_tokens,
            "cache_read_input_tokens": reply.cached_input_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": reply.output_tokens,
        },
    }


def stream(message: Json) -> Iterator[Json]:
    usage = message["usage"]
    opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | opening}
    for index, block in enumerate(message["content"]):
        empty, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": usage["output_tokens"]}}
    yield {"type": "message_stop"}


def is_text_delta(event: Json) -> bool:
    return "text" in event.get("delta", ())


def _blocks(reply: Reply, request: Json) -> Iterator[Json]:
    if reply.reasoning is not None:
        yield {"type": "thinking", "thinking": reply.reasoning, "signature": "c2NyaXB0ZWQ="}
    if reply.text is not None:
        yield {"type": "text", "text": reply.text}
    if reply.shell is not None:
        yield _call("Bash", {"command": reply.shell})
    if reply.write is not None:
        yield _call("Write", {"file_path": reply.write[0], "content": reply.write[1]})
    for name, arguments in reply.calls:
        yield _call(name, arguments)
    if reply.output is not None:
        if any(tool.get("name") == "StructuredOutput" for tool in request.get("tools", ())):
            yield _call("StructuredOutput", reply.output)
        else:
            yield {"type": "text", "text": json.dumps(reply.output)}


def _call(name: str, arguments: object) -> Json:
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": arguments}


def _split(block: Json) -> tuple[Json, list[Json]]:
    """The fields that a block opens with, and the deltas that fill them."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": word} for word in words(block["text"])]
    if block["type"] == "thinking":
        thoughts = [{"type": "thinking_delta", "thinking": word} for word in words(block["thinking"])]
        signature = {"type": "signature_delta", "signature": block["signature"]}
        return {"thinking": "", "signature": ""}, [*thoughts, signature]
    return {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
