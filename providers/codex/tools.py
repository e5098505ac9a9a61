"""Codex's tool calls in our terms, and back. They carry the names that its hook gives them."""

import json
import shlex

from pinfold.contract.errors import Unsupported
from pinfold.providers.base import Json, ToolCall, ToolResult
from pinfold.providers.common import KeptInput, content_text, patch_paths, string, workspace_path

ITEM_TYPES = ("commandExecution", "fileChange", "mcpToolCall", "imageView")


def describe(call_id: str, name: str, tool_input: Json, root: str, *, waits: bool) -> ToolCall:
    match name, tool_input:
        case "Bash", _:
            return ToolCall(call_id, name, "execute", {"command": string(tool_input.get("command", ""))}, waits)
        case "apply_patch", {"command": patch}:
            paths = dict.fromkeys(workspace_path(path, root) for path in patch_paths(string(patch)))
            return ToolCall(call_id, name, "edit", {"paths": list(paths), "patch": string(patch)}, waits)
        case "apply_patch", _:
            return ToolCall(call_id, name, "edit", {"paths": tool_input.get("paths", [])}, waits)
        case "view_image", {"path": path}:
            return ToolCall(call_id, name, "read", {"paths": [workspace_path(string(path), root)]}, waits)
    return ToolCall(call_id, name, "other", tool_input, waits)


def describe_hook(hook: Json, root: str) -> ToolCall:
    tool_input = hook["tool_input"] if isinstance(hook["tool_input"], dict) else {}
    return describe(string(hook["tool_use_id"]), string(hook["tool_name"]), tool_input, root, waits=True)


def changed_input(name: str, kept: KeptInput, changes: Json) -> Json:
    if name.startswith("mcp__"):
        return kept.changed(changes)
    changeable = {"Bash": "command", "apply_patch": "patch"}.get(name)
    if changeable is None:
        raise Unsupported(f"codex cannot change the arguments of {name}: allow the call as it is, or deny it")
    if list(changes) != [changeable] or not isinstance(changes[changeable], str):
        raise Unsupported(f"codex can change only '{changeable}' (a string) in a call of {name}")
    return {"command": changes[changeable]}


def has_item(name: str) -> bool:
    """Whether a call of this tool that gets to run is reported as an item."""
    return name in ("Bash", "apply_patch", "view_image") or name.startswith("mcp__")


def item_input(item: Json, root: str) -> tuple[str, Json]:
    """The tool and input of an item, for a call that the hook did not show us."""
    match item["type"]:
        case "commandExecution":
            return "Bash", {"command": _unwrap(string(item["command"]))}
        case "fileChange":
            paths = [path for change in item["changes"] for path in (change["path"], change["kind"].get("move_path"))]
            return "apply_patch", {"paths": [workspace_path(string(path), root) for path in paths if path]}
        case "imageView":
            return "view_image", {"path": string(item["path"])}
    return string(f"mcp__{item['server']}__{item['tool']}"), dict(item["arguments"] or {})


def item_result(item: Json) -> ToolResult:
    call_id, status = string(item["id"]), string(item.get("status", "completed"))
    error = None if status == "completed" else status
    match item:
        case {"type": "commandExecution"}:
            code = item.get("exitCode")
            output = string(item.get("aggregatedOutput") or "")
            return ToolResult(call_id, output, f"exit code {int(code)}" if code else error)
        case {"type": "mcpToolCall", "error": {"message": message}}:
            return ToolResult(call_id, "", string(message))
        case {"type": "mcpToolCall", "result": dict(result)}:
            text = content_text(result.get("content") or json.dumps(result.get("structuredContent")))
            return ToolResult(call_id, "", text or error) if error else ToolResult(call_id, text)
    return ToolResult(call_id, "", error)


def _unwrap(command: str) -> str:
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    return words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else command
