"""What every runner takes and gives: the tool loop, the mock, and the sandboxed coding agents."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import UnionType
from typing import Any, Generic, Protocol, TypedDict, Unpack, cast

import anyio
from pydantic_core import to_json
from typing_extensions import TypeVar

from pinfold.contract.usage import Usage
from pinfold.runtime.errors import RunError
from pinfold.runtime.images import Image
from pinfold.runtime.llm import Message
from pinfold.runtime.tools import Tool

__all__ = ["AgentLike", "RunOptions", "RunResult", "RunnerProtocol", "ToolCallRecord", "ToolExecutor"]

OutputT = TypeVar("OutputT", default=Any, covariant=True)
OutputSchema = type[OutputT] | UnionType | dict[str, Any]
"""A JSON Schema, or any type that pydantic can check."""


class AgentLike(Protocol):
    """The least that a runner needs of an agent."""

    @property
    def name(self) -> str: ...

    @property
    def model(self) -> str | None: ...

    @property
    def tools(self) -> Sequence[Tool]: ...

    def system_prompt(self) -> str: ...


class ToolExecutor(Protocol):
    """Runs the tools that have no `execute` of their own."""

    async def execute(self, name: str, arguments: dict[str, Any]) -> Any: ...


@dataclass(frozen=True)
class ToolCallRecord:
    id: str
    name: str
    arguments: Any
    _: KW_ONLY
    result: Any = None
    error: str | None = None
    tool_calls: Sequence["ToolCallRecord"] = ()
    """Those of the runs that the tool made, as a delegate does."""


def result_text(record: ToolCallRecord) -> str:
    """What the model is told: the error, text as it is, and anything else as JSON."""
    if record.error is not None:
        return encodable(record.error)
    parts = _with_images(record.result)
    return "\n".join(map(_text_of, parts)) if parts else _text_of(record.result)


def result_message(record: ToolCallRecord) -> Message:
    images = tuple(part for part in _with_images(record.result) if isinstance(part, Image))
    return Message(
        "tool", result_text(record), images=images, tool_call_id=record.id, is_error=record.error is not None
    )


def _with_images(result: object) -> Sequence[object]:
    """The parts of a result that is an image, or a list with some. Any other result has none."""
    parts = result if isinstance(result, list | tuple) else (result,)
    return parts if Image in map(type, parts) else ()


def _text_of(value: object) -> str:
    if isinstance(value, Image):
        return "[image]"
    if not isinstance(value, str):
        try:
            return to_json(value, fallback=str).decode()
        except ValueError:  # binary, circular, or not Unicode
            value = repr(value)
    return encodable(value)


def encodable(text: str) -> str:
    """Lone surrogates as their escapes, so that a file name that is not UTF-8 loses no request and no span."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


class RunOptions(TypedDict, Generic[OutputT], total=False):
    """The keywords of `run`. A runner refuses one that it cannot honour."""

    max_iterations: int
    history: Sequence[Message]
    images: Sequence[Image]
    """They go with the message."""
    deps: Any
    """For the tools that take a `RunContext`."""
    tools: Sequence[Tool]
    """Besides the agent's own, which they replace where names clash."""
    tool_executor: ToolExecutor
    output_schema: OutputSchema[OutputT] | None
    """The result's `output` then meets it, or the run has not succeeded."""
    confirm: Callable[[ToolCallRecord], bool | Awaitable[bool]]
    """Asked about each call of a tool that `requires_confirmation`. Without it such a call is refused."""
    signal: anyio.Event
    """Setting it raises `AbortError`. Cancelling the task works too."""
    trace_id: str
    from_session_id: str | None
    """Start from the files that this session left. A runner that has no files ignores it."""


@dataclass(frozen=True)
class RunResult(Generic[OutputT]):
    response: str
    _: KW_ONLY
    finish_reason: str = "stop"
    """Only `stop` is success."""
    error: str | None = None
    output: OutputT | None = None
    """What met `output_schema`. None if the run has not succeeded."""
    usage: Usage = field(default_factory=Usage)
    iterations: int = 0
    tool_calls: Sequence[ToolCallRecord] = ()
    messages: Sequence[Message] = ()
    """The history and this run's messages, fit to be the next run's `history`."""
    duration: float = 0.0
    session_id: str | None = None
    """Of a sandboxed run: where its files and its patch are."""

    @property
    def succeeded(self) -> bool:
        return self.finish_reason == "stop"

    def require_output(self) -> OutputT:
        """The `output`, or a RunError with the cause if the run has not succeeded."""
        if not self.succeeded:
            raise RunError(f"the run ended as {self.finish_reason}: {self.error}")
        return cast(OutputT, self.output)

    @property
    def content(self) -> str:
        return self.response

    @property
    def steps(self) -> int:
        return self.iterations

    @property
    def input_tokens(self) -> int:
        return self.usage.input_tokens

    @property
    def output_tokens(self) -> int:
        return self.usage.output_tokens

    @property
    def tool_calls_count(self) -> int:
        return len(self.tool_calls)


class Summarised(ABC):
    """The result of a pattern or a team, which a workflow reads as one run's when a function returns it."""

    @abstractmethod
    def _as_run_result(self) -> RunResult: ...


class RunnerProtocol(Protocol):
    async def run(
        self, agent: AgentLike, message: str, **options: Unpack[RunOptions[OutputT]]
    ) -> RunResult[OutputT]: ...
