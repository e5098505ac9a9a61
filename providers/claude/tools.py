"""Claude Code's tool calls in our terms, and back."""

import posixpath

from pydantic import BaseModel

from pinfold.contract import layout
from pinfold.contract.errors import Unsupported
from pinfold.contract.events import ToolKind
from pinfold.providers.base import Json, ToolCall, ToolResult
from pinfold.providers.common import KeptInput, content_text, string, workspace_path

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
}
_PATH_FIELDS = {"Read": "file_path", "Edit": "file_path", "Write": "file_path", "NotebookEdit": "notebook_path"}
_NO_OUTPUT = "(Bash completed with no output)"


def describe(
    call_id: str, name: str, tool_input: Json, root: str, folder: str | None = None, *, waits: bool
) -> ToolCall:
    arguments = dict(tool_input)
    if name in _PATH_FIELDS:
        path = arguments.pop(_PATH_FIELDS[name], None)
        arguments["paths"] = [workspace_path(string(path), root, folder)] if isinstance(path, str) else []
    elif BUILT_IN_TOOLS.get(name) == "search" and isinstance(path := arguments.get("path"), str):
        arguments["path"] = workspace_path(string(path), root, folder)
    elif name == "Bash" and not isinstance(arguments.get("command"), str):
        arguments["command"] = ""
    return ToolCall(call_id, name, BUILT_IN_TOOLS.get(name, "other"), arguments, waits)


class OpenCall(BaseModel):
    """A call with no result yet."""

    name: str
    input: KeptInput
    request_id: str | None = None  # set once the hook has asked about it
    allowed: bool = False
    root: str = layout.WORKSPACE  # that a changed path is relative to

    def changed_input(self, changes: Json) -> Json:
        for name, old in self.input.shown().items():
            if isinstance(old, str) and not isinstance(changes.get(name, old), str):
                raise Unsupported(f"'{name}' must stay a string in a call of {self.name}")
        if _PATH_FIELDS.get(self.name) in changes:  # or the events would name a file that was not touched
            raise Unsupported(f"to change the file of {self.name}, give 'paths' as a list of one string")
        changed = self.input.changed(changes)
        if self.name in _PATH_FIELDS and "paths" in changes:
            match changed.pop("paths"):
                case [str(path)]:
                    changed[_PATH_FIELDS[self.name]] = posixpath.join(self.root, path)
                case _:
                    raise Unsupported(f"{self.name} works on one file: give 'paths' as a list of one string")
        return changed


def result_of(call_id: str, name: str, block: Json) -> ToolResult:
    text = content_text(block.get("content"))
    if not block.get("is_error"):
        return ToolResult(call_id, "" if text == _NO_OUTPUT else text)
    first_line, _, output = text.partition("\n")
    if name == "Bash" and first_line.startswith("Exit code "):
        return ToolResult(call_id, output, first_line.lower())
    return ToolResult(call_id, "", text.removeprefix("<tool_use_error>").removesuffix("</tool_use_error>") or "failed")
