"""Calls any LLM with just the keywords that it takes."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from pydantic_core import from_json

from pinfold.runtime.errors import ConfigError, LLMError
from pinfold.runtime.llm import LLM, LLMResponse, Message, StopReason, ToolCall
from pinfold.runtime.schemas import asking_for

_KEYWORDS = frozenset({"tools", "system", "model", "temperature", "output_schema", "on_delta"})
_STOP_REASONS = get_args(StopReason)
_FENCED = re.compile(r"^```\w*[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Model:
    def __init__(self, llm: LLM) -> None:
        if isinstance(llm, type) or not callable(getattr(llm, "invoke", None)):
            raise ConfigError(f"{llm!r} is not a model; give an object with `invoke`, such as AnthropicLLM(name)")
        self._llm = llm
        parameters = inspect.signature(llm.invoke).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        self._takes = _KEYWORDS if takes_all else _KEYWORDS & parameters.keys()
        self.provider_name = str(getattr(llm, "provider_name", ""))

    def name(self, keywords: Mapping[str, Any]) -> str:
        own = getattr(self._llm, "model", None)
        chosen = keywords.get("model") if "model" in self._takes else None
        return chosen or (own if isinstance(own, str) else type(self._llm).__name__)

    async def invoke(self, messages: Sequence[Message], keywords: Mapping[str, Any]) -> LLMResponse:
        """Instructions that it has no keyword for lead the first message."""
        if keywords.get("tools") and "tools" not in self._takes:
            raise ConfigError(f"the agent has tools, but {type(self._llm).__name__}.invoke has no `tools` keyword")
        sent, system = list(messages), keywords.get("system", "")
        if "output_schema" in keywords and "output_schema" not in self._takes:
            system = asking_for(keywords["output_schema"], system)
            keywords = {**keywords, "system": system}
        if system and "system" not in self._takes:
            if sent[0].role == "user":
                sent[0] = replace(sent[0], content=f"{system}\n\n{sent[0].content}")
            else:
                sent.insert(0, Message("user", system))
        response = await self._llm.invoke(sent, **{name: keywords[name] for name in keywords.keys() & self._takes})
        if not isinstance(response, LLMResponse):
            raise LLMError(f"{type(self._llm).__name__}.invoke must return an LLMResponse, not {response!r:.80}")
        usage = response.usage
        if "cost_usd" not in usage.model_fields_set and (usage.input_tokens or usage.output_tokens):
            return replace(response, usage=usage.model_copy(update={"cost_usd": None}))  # unknown, and not free
        return response


def check_reply(reply: LLMResponse) -> None:
    """Refuses what would otherwise pass for a finished answer, or for a call that can be answered."""
    if reply.stop_reason not in _STOP_REASONS:
        raise LLMError(f"the reply's stop_reason is {reply.stop_reason!r}, not one of {', '.join(_STOP_REASONS)}")
    if reply.stop_reason == "tool_use" and not reply.tool_calls:
        raise LLMError("the reply stopped to use a tool, but has no tool call")
    for call in reply.tool_calls:
        if not isinstance(call, ToolCall) or not call.id:
            raise LLMError(f"each of a reply's tool_calls must be a ToolCall with an id, not {call!r:.80}")


def json_in(text: str) -> Any:
    """The whole reply, or else its last code block."""
    for candidate in (text.removeprefix("\ufeff"), *_FENCED.findall(text)[-1:]):
        try:
            return from_json(candidate.encode(errors="replace"), allow_inf_nan=False)
        except ValueError as error:
            problem = error
    raise ValueError(f"it is not JSON: {problem}")
