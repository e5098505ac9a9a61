"""What a scripted model says, in no vendor's terms."""

import json
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]


@dataclass(frozen=True)
class Reply:
    """The answer to one model call. Its parts come in this order: reasoning, text, shell, write, calls, output."""

    text: str | None = None
    reasoning: str | None = None
    shell: str | None = None
    """A command for the agent's shell tool."""
    write: tuple[str, str] | None = None
    """A path and its content, for the agent's edit tool. Codex ends every file with a newline."""
    calls: Sequence[tuple[str, Json | str]] = ()
    """Tool calls by name and arguments. An MCP tool is `mcp__SERVER__TOOL` for every agent."""
    output: Any = None
    """Structured output, for a session with an output schema."""

    input_tokens: int = 100
    """Cached ones included."""
    cached_input_tokens: int = 0
    output_tokens: int = 20

    status: int = 200
    """Any other status makes the reply an API error, with `message`."""
    message: str = "scripted error"
    headers: Mapping[str, str] = field(default_factory=dict)
    hold: threading.Event | None = None
    """The reply stops until this is set: after the first word of a streamed text, else before its content."""
    cut: bool = False
    """Drop the connection where `hold` would stop."""

    times: int | None = 1
    """How many calls it answers; None for all."""
    when: str = ""
    """Answer only calls whose body contains this text."""

    stop: Literal["max_tokens", "refusal"] | None = None
    """Why it ends, if not normally."""

    @property
    def whole_text(self) -> str:
        return (self.text or "") + ("" if self.output is None else json.dumps(self.output))


def words(text: str) -> list[str]:
    return re.findall(r"\S+\s*|\s+", text)
