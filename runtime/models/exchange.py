"""A request and its answer in no vendor's form, and what the adapters share to translate them."""

import hashlib
import json
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pinfold.runtime.llm import Message, OnDelta, ToolCall
from pinfold.runtime.run import encodable
from pinfold.runtime.schemas import asking_for
from pinfold.runtime.tools import Tool

Json = dict[str, Any]

_BRANCHING = ("oneOf", "anyOf", "allOf")
_REFUSED_AT_THE_TOP = (*_BRANCHING, "not", "enum")


@dataclass(frozen=True)
class Request:
    """One call to a model, before it is put in a vendor's form."""

    model: str
    messages: Sequence[Message]
    tools: Sequence[Tool]
    system: str | None
    temperature: float | None
    output_schema: Json | None
    on_delta: OnDelta | None = None
    on_begin: Callable[[], None] = lambda: None
    """Called for each event of a stream which shows that the model has taken the call on."""

    def with_schema_in_prompt(self) -> "Request":
        """Asks for the schema in words, for a vendor that cannot enforce it."""
        if self.output_schema is None:
            return self
        return replace(self, system=asking_for(self.output_schema, self.system), output_schema=None)


@dataclass
class Answer:
    """A model's reply, filled in as its parts arrive."""

    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    stop: str | None = None
    """Why the reply stopped, in the vendor's word. None if it never said that it was over."""
    model: str | None = None
    report: Json = field(default_factory=dict)
    """The part of the reply that has its usage."""
    api_flavor: str = "default"
    """The report's form, as genai-prices names it."""
    vendor_data: Json | None = None


def tool_call(call_id: str | None, name: str, arguments: Any) -> ToolCall:
    """Makes up an id where the server gave none. Text that is not JSON stays as it is, for the model to hear of."""
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments) if arguments.strip() else {}
        except (ValueError, RecursionError):
            arguments = arguments.strip()
    return ToolCall(call_id or f"call_{uuid.uuid4().hex[:24]}", name, {} if arguments is None else arguments)


def object_arguments(call: ToolCall) -> Json:
    """Servers refuse a history in which a call's arguments are not an object."""
    return dict(call.input) if isinstance(call.input, Mapping) else {"INVALID_JSON": call.input}


def portable_id(call_id: str | None) -> str:
    """Anthropic and OpenAI refuse the ids of some other servers, such as `functions.add:0`."""
    if call_id and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call_id):
        return call_id
    return f"call_{hashlib.sha256(ascii(call_id).encode()).hexdigest()[:24]}"


def flagged_result(message: Message) -> str:
    """For an API in which a tool's result cannot be marked as an error."""
    unmarked = message.is_error and not message.content.startswith("Error")
    return f"Error: {message.content}" if unmarked else message.content


def as_received(message: Message, parts: list[Json], read: Callable[[list[Json]], Answer]) -> list[Json]:
    """The reply's own parts, with its reasoning in place. None of them if the message has been edited since."""
    answer = read(parts)
    said = [(call.id, call.name, object_arguments(call)) for call in answer.tool_calls]
    kept = [(call.id, call.name, object_arguments(call)) for call in message.tool_calls]
    is_unchanged = (answer.text.split(), said) == (message.content.split(), kept)
    return parts if is_unchanged and (said or answer.text.strip()) else []  # no API takes reasoning alone


def parameters(tool: Tool) -> Json:
    """The APIs take only a plain object at the top. The loop still checks the arguments against the whole schema."""
    schema = {"type": "object", "properties": {}, **tool.input_schema}
    if rules := {name: schema.pop(name) for name in _REFUSED_AT_THE_TOP if name in schema}:
        choices: dict[str, list[Any]] = {}
        for branch in (each for name in _BRANCHING for each in rules.get(name, ()) if isinstance(each, dict)):
            for name, inner in branch.get("properties", {}).items():
                choices.setdefault(name, []).append(inner)
        merged = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in choices.items()}
        schema["properties"] = merged | schema["properties"]
        schema["description"] = f"{schema.get('description', '')} It must also meet: {json.dumps(rules)}".strip()
    return schema


def sendable(value: Any) -> Any:
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, dict):
        return {sendable(key): sendable(item) for key, item in value.items()}
    return [sendable(item) for item in value] if isinstance(value, list) else value
