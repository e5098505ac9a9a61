"""Gemini, through the Gemini Developer API."""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from itertools import groupby
from typing import TYPE_CHECKING, Any

from pinfold.runtime.llm import Message, ToolCall, with_results_as_text
from pinfold.runtime.models.exchange import Answer, Json, Request, object_arguments, parameters, sendable, tool_call
from pinfold.runtime.models.vendor import VendorLLM, tls_context

if TYPE_CHECKING:
    import httpx2

_REFUSALS = (
    "SAFETY",
    "RECITATION",
    "LANGUAGE",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "MODEL_ARMOR",
    "ESCALATION",
    "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT",
    "IMAGE_RECITATION",
)
_WITHHELD_CALLS = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL")
# Gemini refuses a call with no signature. This is Google's stand-in, for a history that another model wrote.
_UNSIGNED = base64.urlsafe_b64encode(b"skip_thought_signature_validator").decode()


class GeminiLLM(VendorLLM):
    """A model behind Google's Gemini API. It needs the extra `gemini`."""

    provider_name = "gcp.gemini"
    _sdk = "google.genai"
    _extra = "gemini"
    _key_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    _price_list = "google"
    _stop_reasons = {
        "STOP": "end",
        "MAX_TOKENS": "max_tokens",
        "CONTINUATION": "max_tokens",
        **dict.fromkeys(_WITHHELD_CALLS, "tool_use"),
        **dict.fromkeys(_REFUSALS, "refusal"),
    }

    async def _ask(self, request: Request, http: "httpx2.AsyncClient") -> Answer:
        from google.genai import Client, types

        options = types.HttpOptions(
            base_url=self._base_url,
            api_version="v1beta",  # the SDK's default lacks the `-latest` aliases, and LiteLLM refuses it
            timeout=max(1, round(self._timeout * 1000)),
            extra_body=self._extra_body or None,
            httpx_async_client=http,
            # Otherwise the SDK reads the certificates anew, for clients that go unused.
            client_args={"verify": tls_context()},
            async_client_args={"verify": tls_context(), "ssl": tls_context()},
        )
        call: Json = {"model": request.model, "contents": _contents(request.messages), "config": self._config(request)}
        answer = Answer()
        with Client(vertexai=False, api_key=self._api_key, http_options=options) as client:
            if request.on_delta is None:
                _add(answer, await client.aio.models.generate_content(**sendable(call)), request)
                return answer
            chunks: Any = await client.aio.models.generate_content_stream(**sendable(call))
            async with aclosing(chunks):
                async for chunk in chunks:
                    request.on_begin()
                    await request.on_delta(_add(answer, chunk, request))
        return answer

    def _config(self, request: Request) -> Json:
        if request.tools:  # only some models take a response schema together with tools
            request = request.with_schema_in_prompt()
        config: Json = {
            "system_instruction": request.system or None,
            "temperature": request.temperature,
            "max_output_tokens": self._max_tokens,
            "automatic_function_calling": {"disable": True},
            "automatic_continuation": False,  # the SDK would make paid requests without end, and past any budget
        }
        if request.tools:
            declarations = [
                {"name": _name(tool.name), "description": tool.description, "parameters_json_schema": parameters(tool)}
                for tool in request.tools
            ]
            config["tools"] = [{"function_declarations": declarations}]
        if request.output_schema is not None:
            config |= {"response_mime_type": "application/json", "response_json_schema": request.output_schema}
        return config


def _name(name: str) -> str:
    """A function's name must start with a letter or an underscore."""
    return name if re.match("[A-Za-z_]", name) else f"_{name}"


def _contents(messages: Sequence[Message]) -> list[Json]:
    """The results of one reply's calls go in one turn, which holds nothing else."""
    names: dict[str | None, str] = {}
    parts: list[tuple[str, Json]] = []
    for message in with_results_as_text(messages):
        names |= {call.id: _name(call.name) for call in message.tool_calls}
        parts += [(message.role, part) for part in _parts(message, names)]
    return [
        {"role": "model" if role == "assistant" else "user", "parts": [part for _, part in turn]}
        for role, turn in groupby(parts, key=lambda pair: pair[0])
    ]


def _parts(message: Message, names: dict[str | None, str]) -> Iterator[Json]:
    if message.role == "tool":
        if (name := names.get(message.tool_call_id)) is None:
            raise ValueError(f"no earlier message has the tool call {message.tool_call_id!r}")
        response = {"error" if message.is_error else "output": message.content}
        yield {"function_response": {"id": message.tool_call_id, "name": name, "response": response}}
        return
    signatures = (message.vendor_data or {}).get("gemini", {})
    for image in message.images:
        yield {"inline_data": {"mime_type": image.media_type, "data": image.data}}
    if message.content:
        yield _signed({"text": message.content}, signatures.get(""))
    for index, call in enumerate(message.tool_calls):
        part = {"function_call": {"id": call.id, "name": _name(call.name), "args": object_arguments(call)}}
        yield _signed(part, signatures.get(call.id, None if index else _UNSIGNED))


def _signed(part: Json, signature: str | None) -> Json:
    return part | {"thought_signature": base64.urlsafe_b64decode(signature)} if signature else part


def _add(answer: Answer, reply: Any, request: Request) -> str:
    """Takes in a whole reply or one piece of a stream, and returns its text."""
    answer.model = reply.model_version or answer.model
    if reply.usage_metadata:
        usage = reply.usage_metadata.model_dump(mode="json", by_alias=True, exclude_none=True)
        answer.report = {"modelVersion": answer.model, "usageMetadata": usage}
    if reply.prompt_feedback and reply.prompt_feedback.block_reason:
        answer.stop = "SAFETY"
    text = ""
    for candidate in (reply.candidates or ())[:1]:
        for part in (candidate.content and candidate.content.parts) or ():
            signed = ""  # a call's id, or nothing for the text
            if call := part.function_call:
                name = next((tool.name for tool in request.tools if _name(tool.name) == call.name), call.name)
                answer.tool_calls.append(tool_call(call.id, name, call.args))
                signed = answer.tool_calls[-1].id
            elif part.thought:
                answer.reasoning += part.text or ""
            else:
                text += part.text or ""
            if part.thought_signature:
                answer.vendor_data = answer.vendor_data or {"gemini": {}}
                answer.vendor_data["gemini"][signed] = base64.urlsafe_b64encode(part.thought_signature).decode()
        if candidate.finish_reason:
            answer.stop = candidate.finish_reason.value
            if answer.stop in _WITHHELD_CALLS:
                answer.tool_calls.append(_malformed_call(candidate.finish_message, request))
    answer.text += text
    return text


def _malformed_call(description: str | None, request: Request) -> ToolCall:
    """Gemini keeps such a call back and at most describes it. As a call, its error goes back to the model."""
    description = description or "Malformed function call"
    offered = {tool.name for tool in request.tools}
    name = next((word for word in re.findall(r"[\w-]+", description) if word in offered), "malformed_function_call")
    return tool_call(None, name, description)
