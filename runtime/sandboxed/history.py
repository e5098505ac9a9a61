"""Gives a coding agent its history: by resuming the session that made it, or else as a transcript in the prompt."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pinfold.runtime.llm import Message
from pinfold.runtime.workflows.files import files_in_force

_KEY = "pinfold_session"


@dataclass(frozen=True)
class Opening:
    prompt: str
    resume_session_id: str | None = None
    from_session_id: str | None = None


def marked(messages: Sequence[Message], kind: str, cwd: str | None, session_id: str) -> list[Message]:
    """The last one names the session that knows them all."""
    mark = {"id": session_id, "kind": kind, "cwd": cwd, "digest": _digest(messages)}
    return [*messages[:-1], replace(messages[-1], vendor_data={_KEY: mark})]


def opening(history: Sequence[Message], message: str, kind: str, cwd: str | None, files_of: str | None) -> Opening:
    """The files are those that were asked for, else the history's, else those of the workflow's step around the run."""
    for end in range(len(history), 0, -1):
        mark = (history[end - 1].vendor_data or {}).get(_KEY)
        if mark and mark["cwd"] == cwd:
            files_of = files_of or mark["id"]
            if (mark["id"], mark["kind"], mark["digest"]) == (files_of, kind, _digest(history[:end])):
                return Opening(with_transcript(history[end:], message), resume_session_id=files_of)
            break
    return Opening(with_transcript(history, message), from_session_id=files_of or files_in_force().start_for(cwd))


def with_transcript(history: Sequence[Message], message: str) -> str:
    if not history:
        return message
    return f"The conversation so far, one JSON message a line:\n{_transcript(history)}\n\nThe new message:\n{message}"


def _transcript(messages: Sequence[Message]) -> str:
    lines = []
    for message in messages:
        calls = [{"name": call.name, "arguments": call.input} for call in message.tool_calls]
        fields = {"role": message.role, "content": message.content, "calls": calls, "is_error": message.is_error}
        lines.append(json.dumps({name: v for name, v in fields.items() if v}, ensure_ascii=False, default=str))
    return "\n".join(lines)


def _digest(messages: Sequence[Message]) -> str:
    return hashlib.sha256(_transcript(messages).encode(errors="replace")).hexdigest()
