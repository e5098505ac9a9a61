"""Small translations that every provider needs."""

import json
import posixpath
import re
import shlex
from typing import Self

from pydantic import BaseModel

from pinfold.contract import layout
from pinfold.contract.errors import Unsupported
from pinfold.contract.events import ErrorEvent, MessageChunkEvent, MessageTextEvent, Reason, UnrecognizedEvent
from pinfold.providers.base import AgentSetup, Json, Output

# For the agents' own timeouts, so that only our limits end a wait. A longer one overflows a JavaScript timer.
FOREVER_SECONDS = 24 * 86400
_MAX_KEPT_CHARS = 16 * 1024
_PATCH_HEADER = re.compile(r"^[^\S\n]*\*\*\* (?:Add File|Update File|Delete File|Move to): ?(.+)", re.MULTILINE)


class KeptInput(BaseModel):
    """The input of an open tool call, without its large fields, since state is saved at every commit."""

    small_fields: str  # as JSON, which can hold any string
    large_fields: list[str]

    @classmethod
    def of(cls, tool_input: object) -> Self:
        fields = tool_input if isinstance(tool_input, dict) else {}
        small = {name: value for name, value in fields.items() if len(json.dumps(value)) <= _MAX_KEPT_CHARS}
        return cls(small_fields=json.dumps(small), large_fields=[string(name) for name in fields if name not in small])

    def shown(self) -> Json:
        return dict(json.loads(self.small_fields))

    def changed(self, changes: Json) -> Json:
        """Both agents take a whole new input."""
        if missing := [name for name in self.large_fields if name not in changes]:
            raise Unsupported(f"this call's {', '.join(missing)} is too large to keep: give it with the changes")
        return self.shown() | changes


def program_argv(setup: AgentSetup, name: str) -> list[str]:
    """The command for one of `programs/`, shielded from the workspace and from the user's Python settings."""
    return [setup.python, "-I", "-S", f"{layout.PROGRAMS}/{name}.py"]


def gate_command(setup: AgentSetup) -> str:
    """A PreToolUse hook that asks the provider. Exit code 2 blocks the call; any other failure would let it run."""
    program = shlex.join(program_argv(setup, "ask_hook"))
    return f"{program} || {{ echo 'The tool policy could not be asked' >&2; exit 2; }}"


def instruction_command(setup: AgentSetup) -> str:
    module = "pinfold.sandbox.guest.instructions.hook"
    code = f"import sys; sys.path.insert(0, {layout.GUEST_BUNDLE!r}); from {module} import main; main()"
    return shlex.join([setup.python, "-I", "-S", "-B", "-X", "utf8", "-c", code, layout.HOME])


def instruction_hooks(setup: AgentSetup, **details: object) -> Json:
    """The hooks that tell an agent the instructions for the files that it touches, in one form for both agents."""
    hook = {"type": "command", "command": instruction_command(setup)}
    return {"PostToolUse": [{"hooks": [hook | details]}], "PostCompact": [{"hooks": [hook]}]}


def workspace_path(path: str, root: str, folder: str | None = None) -> str:
    """One spelling for each path, so that policy can match it: relative inside the workspace, else absolute.

    The workspace is at `root` and at `/workspace`. A relative path starts from `folder`, by default the root.
    """
    absolute = "/" + posixpath.normpath(posixpath.join(folder or root, path)).lstrip("/")
    for top in (root, layout.WORKSPACE):
        if f"{absolute}/".startswith(f"{top}/"):
            return absolute[len(top) + 1 :] or "."
    return absolute


def patch_paths(patch: str) -> list[str]:
    """The files that a patch in the form of OpenAI's `apply_patch` names."""
    return [path.strip() for path in _PATCH_HEADER.findall(patch)]


def string(value: object) -> str:
    """A field of an agent's line, as text that can be stored. Check all of a line before changing any state."""
    if not isinstance(value, str):
        raise TypeError(f"expected a string, not {type(value).__name__}")
    return value if value.isascii() else value.encode(errors="replace").decode()


def unrecognized(message: Json) -> list[Output]:
    return [UnrecognizedEvent(raw=json.dumps(message))]


def instructions(setup: AgentSetup, *, schema_is_enforced: bool) -> str:
    """What is appended to the agent's system prompt. A schema that its vendor would refuse is asked for in words."""
    parts = [setup.system_prompt] if setup.system_prompt else []
    if setup.output_schema is not None and not schema_is_enforced:
        request = "Your final message must be only a JSON value, with no code fence, that fits this JSON Schema:"
        parts.append(f"{request}\n{json.dumps(setup.output_schema)}")
    return "\n\n".join(parts)


def content_text(content: object) -> str:
    """A tool's result, which is a string or a list of MCP-style blocks."""
    if isinstance(content, list):
        return "\n".join(string(block.get("text", f"[{block.get('type')}]")) for block in content)
    return string(content or "")


def failure_reason(http_status: object) -> Reason:
    if http_status in (401, 403):
        return "auth"
    return "rate_limited" if http_status == 429 else "failed"


def notice(error_type: str, message: str) -> list[Output]:
    return [ErrorEvent(error_type=error_type, message=message, recoverable=True)]


def text_block(block_id: str, text: object, *, streamed: bool) -> list[Output]:
    """A text that came with no deltas gets one, so that chunks always add up to their block."""
    whole = MessageTextEvent(block_id=block_id, text=string(text))
    return [whole] if streamed else [MessageChunkEvent(block_id=block_id, delta=whole.text), whole]


def hook_verdict(decision: str, **details: object) -> Json:
    """The answer to a PreToolUse hook, which has one form for both agents."""
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision, **details}}
