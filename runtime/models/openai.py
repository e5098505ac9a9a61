"""OpenAI and the servers that imitate it, through Chat Completions."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pinfold.runtime.llm import Message, OnDelta
from pinfold.runtime.models.vendor import Answer, Json, Request, VendorLLM, object_arguments, sendable, tool_call

if TYPE_CHECKING:
    import httpx2

_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")  # the last two are compatible servers'


class OpenAILLM(VendorLLM):
    """Needs the extra `openai`. With `base_url` it calls any compatible server."""

    provider_name = "openai"
    _sdk = "openai"
    _extra = "openai"
    _key_variables = ("OPENAI_API_KEY",)
    _price_list = ("openai", "chat")
    _stop_reasons = {
        **dict.fromkeys(("stop", "eos", "eos_token", "stop_sequence", "end_turn"), "end"),
        **dict.fromkeys(("length", "model_length"), "max_tokens"),
        **dict.fromkeys(("content_filter", "refusal"), "refusal"),
        "tool_calls": "tool_use",
    }

    async def _ask(self, request: Request, http: "httpx2.AsyncClient") -> Answer:
        from openai import AsyncOpenAI

        client = AsyncOpenAI(
            api_key=self._api_key,
            base_url=self._base_url,
            timeout=self._timeout,
            max_retries=self._max_retries,
            http_client=http,
        )
        body = sendable(self._body(request))
        if self._max_tokens:  # OpenAI's reasoning models refuse the old name, and some servers ignore the new one
            is_openai = f".{client.base_url.host}".endswith((".openai.com", ".azure.com"))
            body["max_completion_tokens" if is_openai else "max_tokens"] = self._max_tokens
        if request.on_delta is None:
            completion: Json = (await client.chat.completions.create(**body)).to_dict(warnings=False)
            if not completion.get("choices"):
                raise ValueError(f"the reply has no choices: {completion}")
            choice = completion["choices"][0]
            return _read(completion, choice["message"], choice.get("finish_reason") or "stop")
        body["stream_options"] = {"include_usage": True}
        async with await client.chat.completions.create(**body, stream=True) as chunks:
            return await _gather(chunks, request.on_delta)

    def _body(self, request: Request) -> Json:
        body: Json = {"model": request.model, "messages": list(_messages(request)), "extra_body": self._extra_body}
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {"name": tool.name, "description": tool.description, "parameters": tool.input_schema},
                }
                for tool in request.tools
            ]
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if request.output_schema is not None:  # not strict, which refuses any schema with an optional field
            schema = {"name": "output", "schema": request.output_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body


def _messages(request: Request) -> Iterator[Json]:
    if request.system:
        yield {"role": "system", "content": request.system}
    for message in request.messages:
        if message.role == "tool":
            flag = "Error: " if message.is_error and not message.content.startswith("Error") else ""  # the API has none
            yield {"role": "tool", "tool_call_id": message.tool_call_id, "content": flag + message.content}
        elif message.tool_calls:
            yield _calling(message)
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


async def _gather(chunks: Any, on_delta: OnDelta) -> Answer:
    report: Json = {}
    message: Json = dict.fromkeys(_TEXTS, "") | {"tool_calls": []}
    open_calls: dict[int | None, Json] = {}
    stop = None
    async for item in chunks:
        chunk = item.to_dict(warnings=False)
        report |= {name: chunk[name] for name in ("model", "usage", "service_tier") if chunk.get(name)}
        for choice in (chunk.get("choices") or ())[:1]:
            delta, stop = choice.get("delta") or {}, choice.get("finish_reason") or stop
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
