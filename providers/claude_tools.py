"""Claude Code's tool calls in our terms, and back."""

import json
import posixpath
from typing import Self

from pydantic import BaseModel

from pinfold.contract import layout
from pinfold.contract.errors import Unsupported
from pinfold.contract.events import ToolKind
from pinfold.providers.base import Json, ToolCall
from pinfold.providers.common import string, workspace_path

# All that the model is offered. The others wait for a person, schedule turns or move the workspace.
BUILT_IN_TOOLS: dict[str, ToolKind] = {
    "Bash": "execute",
    "Read": "read",
    "Edit": "edit",
    "Write": "edit",
    "NotebookEdit": "edit",
    "Glob": "search",
    "Grep": "search",
    "WebFetch": "fetch",
    "WebSearch": "fetch",
    "Agent": "delegate",
    "Task": "delegate",
    "Skill": "other",
    "TodoWrite": "other",
}
_PATH_FIELDS = {"Read": "file_path", "Edit": "file_path", "Write": "file_path", "NotebookEdit": "notebook_path"}
_MAX_KEPT_CHARS = 16 * 1024


def describe(call_id: str, name: str, tool_input: Json, folder: str = layout.WORKSPACE, *, waits: bool) -> ToolCall:
    arguments = dict(tool_input)
    if name in _PATH_FIELDS:
        path = arguments.pop(_PATH_FIELDS[name], None)
        arguments["paths"] = [workspace_path(string(path), folder)] if isinstance(path, str) else []
    elif name == "Bash" and not isinstance(arguments.get("command"), str):
        arguments["command"] = ""
    return ToolCall(call_id, name, BUILT_IN_TOOLS.get(name, "other"), arguments, waits)


class OpenCall(BaseModel):
    """A call with no result yet. Large fields of its input are forgotten, since state is saved at every commit."""

    name: str
    input_json: str
    forgotten: list[str] = []
    request_id: str | None = None  # set once the hook has asked about it
    allowed: bool = False

    @classmethod
    def of(cls, name: object, tool_input: Json, request_id: str | None = None) -> Self:
        kept = {key: value for key, value in tool_input.items() if len(json.dumps(value)) <= _MAX_KEPT_CHARS}
        forgotten = [string(key) for key in tool_input if key not in kept]
        return cls(name=string(name), input_json=json.dumps(kept), forgotten=forgotten, request_id=request_id)

    def changed_input(self, changes: Json) -> Json:
        """Claude takes a whole new input, under its own names."""
        if missing := [key for key in self.forgotten if key not in changes]:
            raise Unsupported(f"this call's {', '.join(missing)} is too large to keep: give it with the changes")
        changed: Json = json.loads(self.input_json) | changes
        if self.name in _PATH_FIELDS and "paths" in changes:
            match changed.pop("paths"):
                case [str(path)]:
                    changed[_PATH_FIELDS[self.name]] = posixpath.join(layout.WORKSPACE, path)
                case _:
                    raise Unsupported(f"{self.name} works on one file: give 'paths' as a list of one string")
        return changed
