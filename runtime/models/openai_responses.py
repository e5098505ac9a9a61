"""The Responses API, the only one in which OpenAI's newer models both reason and call tools."""

import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from pinfold.runtime.llm import Message, OnDelta
from pinfold.runtime.models.exchange import (
    Answer,
    Json,
    Request,
    as_received,
    flagged_result,
    object_arguments,
    parameters,
    portable_id,
    sendable,
    tool_call,
)
from pinfold.runtime.models.failure import ReplyError

if TYPE_CHECKING:
    from openai import AsyncOpenAI


async def ask(client: "AsyncOpenAI", request: Request, settings: Json) -> Answer:
    body = sendable(_body(request) | settings)
    if "text" in body:  # merged, or the caller's `verbosity` would replace the format
        body["text"] = body["extra_body"].pop("text", {}) | body["text"]
    if request.on_delta is None:
        return _read((await client.responses.create(**body)).to_dict(warnings=False))
    async with await client.responses.create(**body, stream=True) as events:
        return await _gather(events, request.on_delta, request.on_begin)


def _body(request: Request) -> Json:
    """Nothing is strict, as it would be by default: that makes every optional field required."""
    items = [item for message in request.messages for item in _items(message)]
    body: Json = {
        "input": [item | {"call_id": portable_id(item["call_id"])} if "call_id" in item else item for item in items],
        "store": False,  # by default OpenAI would keep the conversation
    }
    if request.system:
        body["instructions"] = request.system
    if request.tools:
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": parameters(tool)}
            for tool in request.tools
        ]
        body["tools"] = [{"type": "function", **function, "strict": False} for function in functions]
    if request.output_schema is not None:
        body["text"] = {
            "format": {"type": "json_schema", "name": "output", "schema": request.output_schema, "strict": False}
        }
    return body


def _items(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        output = _with_images(flagged_result(message), message)
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": output}
    elif received := as_received(message, (message.vendor_data or {}).get("openai_responses", []), _answer_in):
        yield from received
    else:
        if message.role == "user":
            yield {"role": "user", "content": _with_images(message.content, message)}
        elif message.content:  # llama-server needs the type here, which OpenAI would infer
            yield {"type": "message", "role": "assistant", "content": message.content}
        for call in message.tool_calls:
            arguments = json.dumps(object_arguments(call), ensure_ascii=False)
            yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def _with_images(text: str, message: Message) -> str | list[Json]:
    images = [{"type": "input_image", "image_url": image.data_url, "detail": "auto"} for image in message.images]
    return [*images, {"type": "input_text", "text": text}] if images and text else images or text


async def _gather(events: Any, on_delta: OnDelta, on_begin: Callable[[], None]) -> Answer:
    """Some compatible servers leave the output out of the last event, and some send text only in pieces."""
    answer = Answer()
    items: list[Json] = []
    pieces: dict[str, list[str]] = {}
    async for received in events:
        event = received.to_dict(warnings=False)
        if "item" in event or "delta" in event:
            on_begin()
        match event:
            case {"type": "response.output_text.delta" | "response.refusal.delta" as kind, "delta": text}:
                pieces.setdefault(kind.split(".")[1], []).append(text)
                await on_delta(text)
            case {"type": "response.output_item.done", "item": item}:
                items.append(item)
            case {"type": "response.completed" | "response.incomplete" | "response.failed", "response": response}:
                answer = _read(response | {"output": response.get("output") or _with_text(items, pieces)})
            case {"type": "error"}:
                raise ReplyError(event)
    return answer


def _with_text(items: list[Json], pieces: dict[str, list[str]]) -> list[Json]:
    if not pieces or any(item["type"] == "message" for item in items):
        return items
    content = [
        {"type": kind, "refusal" if kind == "refusal" else "text": "".join(texts)} for kind, texts in pieces.items()
    ]
    return [*items, {"type": "message", "role": "assistant", "content": content}]


def _read(response: Json) -> Answer:
    if response.get("error"):
        raise ReplyError(response["error"])
    items = [{name: value for name, value in item.items() if value is not None} for item in response["output"]]
    answer = _answer_in(items)
    answer.stop = answer.stop or (response.get("incomplete_details") or {}).get("reason") or response["status"]
    answer.model, answer.report, answer.api_flavor = response.get("model"), response, "responses"
    # Reasoning that did not come with its content could be found only in a stored response.
    thoughts = [item for item in items if item["type"] == "reasoning"]
    if (thoughts or any("phase" in item for item in items)) and all("encrypted_content" in item for item in thoughts):
        answer.vendor_data = {"openai_responses": items}
    return answer


def _answer_in(items: list[Json]) -> Answer:
    """Commentary is the text only where there is no final answer, which may have to parse."""
    answer = Answer()
    has_final_answer = any(item.get("phase") == "final_answer" for item in items)
    for item in items:
        if item["type"] == "function_call":
            answer.tool_calls.append(tool_call(item["call_id"], item["name"], item["arguments"]))
        elif item["type"] == "reasoning":
            answer.reasoning += "\n\n".join(part["text"] for part in item.get("summary") or item.get("content", ()))
        elif item["type"] == "message" and not (has_final_answer and item.get("phase") == "commentary"):
            for part in item["content"]:
                answer.text += part.get("text") or part.get("refusal") or ""
                if part["type"] == "refusal":
                    answer.stop = "refusal"
    return answer
