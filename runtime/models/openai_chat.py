"""Chat Completions, which the servers that imitate OpenAI speak."""

import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from pinfold.runtime.llm import Message, OnDelta, with_results_as_text
from pinfold.runtime.models.exchange import (
    Answer,
    Json,
    Request,
    flagged_result,
    object_arguments,
    parameters,
    sendable,
    tool_call,
)

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")  # the last two are compatible servers'


async def ask(client: "AsyncOpenAI", request: Request, settings: Json) -> Answer:
    body = sendable(_body(request) | settings)
    if request.on_delta is None:
        completion: Json = (await client.chat.completions.create(**body)).to_dict(warnings=False)
        if not completion.get("choices"):
            raise ValueError(f"the reply has no choices: {completion}")
        choice = completion["choices"][0]
        return _read(completion, choice["message"], choice.get("finish_reason") or "stop")
    body["stream_options"] = {"include_usage": True}
    async with await client.chat.completions.create(**body, stream=True) as chunks:
        return await _gather(chunks, request.on_delta, request.on_begin)


def _body(request: Request) -> Json:
    body: Json = {"messages": list(_messages(request))}
    if request.tools:
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": parameters(tool)}
            for tool in request.tools
        ]
        body["tools"] = [{"type": "function", "function": function} for function in functions]
    if request.output_schema is not None:  # not strict, which refuses any schema with an optional field
        schema = {"name": "output", "schema": request.output_schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body


def _messages(request: Request) -> Iterator[Json]:
    if request.system:
        yield {"role": "system", "content": request.system}
    for message in with_results_as_text(request.messages):
        if message.role == "tool":
            yield {"role": "tool", "tool_call_id": message.tool_call_id, "content": flagged_result(message)}
        elif message.tool_calls:
            yield _calling(message)
        elif message.images:
            images = [{"type": "image_url", "image_url": {"url": image.data_url}} for image in message.images]
            texts = [{"type": "text", "text": message.content}] if message.content else []
            yield {"role": "user", "content": [*images, *texts]}
        else:
            yield {"role": message.role, "content": message.content}


def _calling(message: Message) -> Json:
    kept = (message.vendor_data or {}).get("openai", {})
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(object_arguments(call), ensure_ascii=False)},
            **kept.get("calls", {}).get(call.id, {}),
        }
        for call in message.tool_calls
    ]
    return {"role": "assistant", "content": message.content, "tool_calls": calls, **kept.get("message", {})}


async def _gather(chunks: Any, on_delta: OnDelta, on_begin: Callable[[], None]) -> Answer:
    report: Json = {}
    message: Json = dict.fromkeys(_TEXTS, "") | {"tool_calls": []}
    open_calls: dict[int | None, Json] = {}
    stop = None
    async for item in chunks:
        chunk = item.to_dict(warnings=False)
        report |= {name: chunk[name] for name in ("model", "usage", "service_tier") if chunk.get(name)}
        for choice in (chunk.get("choices") or ())[:1]:
            delta, stop = choice.get("delta") or {}, choice.get("finish_reason") or stop
            if any(map(delta.get, (*_TEXTS, "tool_calls"))):
                on_begin()
            for name in _TEXTS:
                message[name] += delta.get(name) or ""
            for piece in delta.get("tool_calls") or ():
                _add_piece(piece, open_calls, message["tool_calls"])
            await on_delta(delta.get("content") or delta.get("refusal") or "")
    return _read(report, message, stop)


def _add_piece(piece: Json, open_calls: dict[int | None, Json], calls: list[Json]) -> None:
    """Some servers give every call the same index, or none; then a new name with a new id opens the next."""
    call, function = open_calls.get(piece.get("index")), piece.get("function") or {}
    if call is None or (function.get("name") and piece.get("id") and piece["id"] != call.get("id")):
        call = open_calls[piece.get("index")] = {**piece, "function": {"name": "", "arguments": ""}}
        calls.append(call)
    arguments = function.get("arguments") or ""
    call["function"]["name"] = call["function"]["name"] or function.get("name") or ""
    call["function"]["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)


def _read(report: Json, message: Json, stop: str | None) -> Answer:
    answer = Answer(
        text=message.get("content") or message.get("refusal") or "",
        reasoning=message.get("reasoning_content") or message.get("reasoning") or "",
        stop="refusal" if message.get("refusal") else stop,
        model=report.get("model"),
        report=report,
        api_flavor="chat",
    )
    # What a compatible server adds about its reasoning, it wants back with the calls.
    kept: Json = {}
    for raw in message.get("tool_calls") or ():
        call = tool_call(raw.get("id"), raw["function"]["name"], raw["function"].get("arguments"))
        answer.tool_calls.append(call)
        if raw.get("extra_content"):
            kept.setdefault("calls", {})[call.id] = {"extra_content": raw["extra_content"]}
    if answer.tool_calls and message.get("reasoning_content"):
        kept["message"] = {"reasoning_content": message["reasoning_content"]}
    answer.vendor_data = {"openai": kept} if kept else None
    return answer
