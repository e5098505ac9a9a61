"""What a model is to the runtime, whoever makes it."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import groupby
from typing import Any, Literal, Protocol

from pinfold.contract.usage import Usage
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.images import Image
from pinfold.runtime.tools import Tool

__all__ = ["LLM", "LLMResponse", "LLMUsageEvent", "Message", "TokenCount", "ToolCall"]

StopReason = Literal["end", "tool_use", "max_tokens", "refusal"]
OnDelta = Callable[[str], Awaitable[None]]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    input: Any
    """The arguments. Text that did not parse as JSON stays a string."""


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    content: str = ""
    _: KW_ONLY
    images: Sequence[Image] = ()
    """In a user's message or a tool's result."""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    vendor_data: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    """JSON that the model wants back with its own reply, such as the signature of its reasoning."""

    def __post_init__(self) -> None:
        if self.role not in ("user", "assistant", "tool"):
            raise ConfigError(
                f"a message's role is user, assistant or tool (instructions go in `system`), not {self.role!r}"
            )
        if self.role == "assistant" and self.content is None:  # as the vendors write a reply that only calls tools
            object.__setattr__(self, "content", "")
        if not isinstance(self.content, str):
            raise ConfigError(f"a message's content is text, not {type(self.content).__name__}; give images as images=")
        if self.role == "tool" and not self.tool_call_id:
            raise ConfigError("a tool message needs the tool_call_id of the call that it answers")
        for name, kind in (("images", Image), ("tool_calls", ToolCall)):
            if (items := getattr(self, name)) != ():
                if not isinstance(items, Sequence) or not all(isinstance(each, kind) for each in items):
                    raise ConfigError(f"a message's {name} must be a list of {kind.__name__}")
                object.__setattr__(self, name, tuple(items))  # equal, whatever sequence they came in
        if self.images if self.role == "assistant" else self.tool_calls:
            raise ConfigError("only an assistant's message has tool_calls, and it has no images")


def with_results_as_text(messages: Sequence[Message]) -> Iterator[Message]:
    """For an API whose tool results hold no images. Those follow as the user's, after all results of their reply."""
    for are_results, neighbours in groupby(messages, key=lambda message: message.role == "tool"):
        yield from (run := list(neighbours))
        for result in run if are_results else ():
            if result.images:
                yield Message("user", f"Returned by the tool call {result.tool_call_id}.", images=result.images)


@dataclass(frozen=True)
class LLMResponse:
    text: str = ""
    _: KW_ONLY
    tool_calls: Sequence[ToolCall] = ()
    stop_reason: StopReason = "end"
    usage: Usage = field(default_factory=Usage)
    model: str = ""
    reasoning: str = ""
    vendor_data: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class TokenCount:
    input: int
    output: int


@dataclass(frozen=True, kw_only=True)
class LLMUsageEvent:
    tokens: TokenCount
    model_id: str
    stop_reason: StopReason
    provider_name: str = ""
    cost_usd: float | None = None


class LLM(Protocol):
    """A model of your own needs only the keywords that it supports: the runtime passes no others.

    Those that ours also take: `system`, `model`, `temperature`, `output_schema`, and `on_delta`, which makes the reply
    stream and is awaited with each piece of text.
    """

    async def invoke(self, messages: Sequence[Message], *, tools: Sequence[Tool] = ()) -> LLMResponse: ...
