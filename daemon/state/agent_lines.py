"""Splits an agent's stdout into lines, and has its provider translate them."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from pinfold.contract import events
from pinfold.contract.limits import KIB, MAX_AGENT_LINE_BYTES
from pinfold.daemon.state.records import AgentProcess
from pinfold.providers import client_tools
from pinfold.providers.base import AgentSetup, Output

_RAW_CHARS = 8 * KIB


def read(process: AgentProcess, setup: AgentSetup, unfinished: bytearray, data: bytes) -> Iterator[list[Output]]:
    """Yields line by line, since the answer to one line can change how the provider reads the next."""
    for line in _split(process, unfinished, data):
        if len(line) > MAX_AGENT_LINE_BYTES:
            message = f"a line from the agent was over {MAX_AGENT_LINE_BYTES} bytes; it is skipped"
            yield [events.ErrorEvent(error_type="too_large", message=message, recoverable=True)]
        elif line.strip():
            yield translate(process, setup, line)


def _split(process: AgentProcess, unfinished: bytearray, data: bytes) -> Iterator[bytes]:
    """Moves the process's offset past each line. Of a line that is too long, yields only the start."""
    *ends, rest = data.split(b"\n")
    for end in ends:
        line = bytes(unfinished) + end if unfinished else end
        unfinished.clear()
        process.stdout_offset += len(line) + 1
        if process.skipping:
            process.skipping = False
        else:
            yield line
    unfinished += rest
    if process.skipping or len(unfinished) > MAX_AGENT_LINE_BYTES:
        if not process.skipping:
            yield bytes(unfinished)
        process.skipping = True
        process.stdout_offset += len(unfinished)
        unfinished.clear()


def translate(process: AgentProcess, setup: AgentSetup, line: bytes) -> list[Output]:
    try:
        if isinstance(message := _parse(line), dict):
            call = client_tools.read_call(message, process.generation)
            return [call] if call else process.provider.read(setup, message)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        pass  # Agents change faster than we do, so a line that we cannot read is logged as it is.
    raw = line[: 4 * _RAW_CHARS + 4].decode(errors="replace")
    return [events.UnrecognizedEvent(raw=raw[:_RAW_CHARS], truncated=len(raw) > _RAW_CHARS)]


def _parse(line: bytes) -> Any:
    try:
        return from_json(line, allow_inf_nan=False)
    except ValueError:
        # JavaScript writes half a surrogate pair where it cuts a string, and no UTF-8 can hold that.
        mended = encodable(json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False))
        return from_json(mended, allow_inf_nan=False)


def encodable(text: str) -> str:
    """Replaces halves of surrogate pairs."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
