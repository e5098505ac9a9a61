"""What the terminal and the reports both say."""

import json
import os
from collections.abc import Collection

from pinfold.client.text import one_line
from pinfold.contract.events import ToolEndEvent, ToolEvent
from pinfold.contract.usage import Usage


def subject_of(call: ToolEvent) -> str:
    match call.arguments:
        case {"command": str(command)} if call.tool_kind == "execute":
            return command
        case {"paths": list(paths)} if paths:
            return ", ".join(one_line(str(path)) for path in paths)
    return as_text(call.arguments)


def output_of(call: ToolEndEvent) -> str:
    """Its result and its error, but the same text only once."""
    parts = ("" if call.result is None else as_text(call.result), call.error or "")
    return "\n".join(dict.fromkeys(part.strip("\n") for part in parts if part.strip()))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def tokens(usage: Usage) -> str:
    cached = f" ({usage.cached_input_tokens:,} cached)" if usage.cached_input_tokens else ""
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out"


def names(paths: Collection[str] | Collection[bytes], most: int = 20) -> str:
    shown = sorted(os.fsdecode(path) for path in paths)[:most]
    return one_line(", ".join(shown)) + (f" and {len(paths) - most:,} more" if len(paths) > most else "")


def describe_saved(paths: list[str], folder: str | None) -> str:
    return f"saved your earlier {names(paths)} in {folder}; `pinfold apply --undo` takes the apply back"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
