"""A reply in the form of the OpenAI Responses API."""

import json
import time
import uuid
from collections.abc import Iterator

from pinfold.testing._model_reply import Json, Reply, words

_ERROR_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded", 503: "server_is_overloaded"}
_INCOMPLETE_REASONS = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}
_COMMAND_WAIT_MS = 30_000  # the most that codex allows before it leaves a command in the background


def error(status: int, message: str) -> Json:
    error_type = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"type": error_type, "code": _ERROR_CODES.get(status), "message": message, "param": None}}


def answer(reply: Reply, request: Json) -> Json:
    return {
        "id": _new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": request.get("model"),
        "status": "incomplete" if reply.stop else "completed",
        **({"incomplete_details": {"reason": _INCOMPLETE_REASONS[reply.stop]}} if reply.stop else {}),
        "output": list(_items(reply, _offered_tools(request))),
        "usage": {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_input_tokens},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }


def stream(response: Json) -> Iterator[Json]:
    for number, (name, fields) in enumerate(_events(response)):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}


def is_text_delta(event: Json) -> bool:
    return bool(event["type"] == "response.output_text.delta")


def _events(response: Json) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        empty = {key: type(item[key])() for key in ("content", "summary", "arguments", "input") if key in item}
        yield "output_item.added", {"output_index": index, "item": item | empty}
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            yield from _part("content_part", "output_text", item["content"][0], place | {"content_index": 0})
        elif item["type"] == "reasoning":
            place["summary_index"] = 0
            yield from _part("reasoning_summary_part", "reasoning_summary_text", item["summary"][0], place)
        elif item["type"] == "function_call":
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def _part(part_event: str, text_event: str, part: Json, place: Json) -> Iterator[tuple[str, Json]]:
    yield f"{part_event}.added", place | {"part": part | {"text": ""}}
    for word in words(part["text"]):
        yield f"{text_event}.delta", place | {"delta": word}
    yield f"{text_event}.done", place | {"text": part["text"]}
    yield f"{part_event}.done", place | {"part": part}


def _offered_tools(request: Json) -> dict[str, Json]:
    """The fields that address each tool, by the names that a script may use for it."""
    holders = [request, *(item for item in request.get("input", ()) if isinstance(item, dict))]
    offered: dict[str, Json] = {}
    for tool in (tool for holder in holders for tool in holder.get("tools", ()) if "name" in tool):
        offered[tool["name"]] = {"name": tool["name"], "type": tool.get("type")}
        for member in tool.get("tools", ()):
            address = {"namespace": tool["name"], "name": member["name"]}
            offered[member["name"]] = offered[f"{tool['name']}__{member['name']}"] = address
    return offered


def _items(reply: Reply, offered: dict[str, Json]) -> Iterator[Json]:
    if reply.reasoning is not None:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        yield {"type": "reasoning", "id": _new_id("rs"), "summary": summary, "encrypted_content": "c2NyaXB0ZWQ="}
    if reply.text is not None:
        yield _message(reply.text)
    if reply.shell is not None:
        yield _call("exec_command", {"cmd": reply.shell, "yield_time_ms": _COMMAND_WAIT_MS}, offered)
    if reply.write is not None:
        yield _write(*reply.write, offered)
    for name, arguments in reply.calls:
        yield _call(name, arguments, offered)
    if reply.output is not None:
        yield _message(json.dumps(reply.output))


def _message(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": _new_id("msg"), "role": "assistant", "status": "completed", "content": content}


def _write(path: str, content: str, offered: dict[str, Json]) -> Json:
    lines = "".join(f"+{line}\n" for line in content.removesuffix("\n").split("\n")) if content else ""
    patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch"
    if "apply_patch" in offered or "exec" in offered:
        return _call("apply_patch", patch, offered)
    # A model that codex does not know gets no patch tool, but this command is taken for a patch.
    return _call("exec_command", {"cmd": f"apply_patch <<'PATCH'\n{patch}\nPATCH"}, offered)


def _call(name: str, arguments: Json | str, offered: dict[str, Json]) -> Json:
    if name not in offered and "exec" in offered:  # codex's code mode: tools are called from JavaScript
        pragma = '// @exec: {"yield_time_ms": 600000}'
        name, arguments = "exec", f"{pragma}\ntext(await tools[{json.dumps(name)}]({json.dumps(arguments)}));"
    call = {"call_id": _new_id("call"), **offered.get(name, {"name": name})}
    if isinstance(arguments, str) and call.get("type") != "function":
        return call | {"type": "custom_tool_call", "id": _new_id("ctc"), "input": arguments}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return call | {"type": "function_call", "id": _new_id("fc"), "status": "completed", "arguments": text}


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"
