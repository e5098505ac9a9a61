"""An ACP agent's tool calls in our terms, and back. They take the names of Claude Code's tools where they can."""

import posixpath

from pydantic import BaseModel

from pinfold.contract.errors import Unsupported
from pinfold.contract.events import ToolKind
from pinfold.providers import client_tools
from pinfold.providers.acp.description import Description
from pinfold.providers.base import AgentSetup, Json, ToolCall, ToolResult
from pinfold.providers.claude.tools import BUILT_IN_TOOLS
from pinfold.providers.common import KeptInput, patch_paths, string, workspace_path

TOOL_KINDS: dict[str, ToolKind] = {**BUILT_IN_TOOLS, "apply_patch": "edit"}
# For a call that is known only by ACP's own `kind`.
_NAMES = {"execute": "Bash", "read": "Read", "search": "Grep", "fetch": "WebFetch"}
_NAMES |= dict.fromkeys(("edit", "delete", "move"), "Edit")
_PATH_FIELDS = ("file_path", "filePath", "notebook_path", "absolute_path", "path")
_EXIT_FIELDS = ("exit", "exitCode", "exit_code")
_MAX_TITLE_CHARS = 200


class OpenCall(BaseModel):
    """A call that the agent has named, and that has no result yet."""

    input: KeptInput
    acp_kind: str = "other"
    title: str = ""
    locations: list[str] = []
    is_reported: bool = False  # to the daemon
    ask_id: int | None = None  # the hook's question, while it waits
    request: str | None = None  # as JSON: a request for permission that waits, and the option for each answer
    can_change: bool = False
    root: str = ""

    def updated(self, update: Json) -> "OpenCall":
        """ACP tells of a call a few fields at a time."""
        diffs = (each for each in update.get("content") or () if each.get("type") == "diff")
        locations = [string(each["path"]) for each in (*(update.get("locations") or ()), *diffs)]
        changes = {
            "input": KeptInput.of(update["rawInput"]) if update.get("rawInput") else self.input,
            "acp_kind": string(update.get("kind") or self.acp_kind),
            "title": string(update.get("title") or self.title),
            "locations": locations or self.locations,
        }
        return self.model_copy(update=changes)

    def described(self, setup: AgentSetup, agent: Description, call_id: str, raw: object, *, waits: bool) -> ToolCall:
        """`raw` is its whole input, if the latest line had that."""
        name = _NAMES.get(self.acp_kind) or common_name(setup, agent, self.title[:_MAX_TITLE_CHARS] or "unnamed")
        arguments = raw if isinstance(raw, dict) and raw else self.input.shown()
        if name == "Bash":
            arguments = {"command": self.title, **arguments}
        return describe(call_id, name, arguments, setup.root, self.locations, waits=waits)

    def changed_input(self, changes: Json) -> Json:
        if not self.can_change:
            raise Unsupported("this agent cannot change the arguments of a call: allow it as it is, or deny it")
        old = self.input.shown()
        for name, value in old.items():
            if isinstance(value, str) and not isinstance(changes.get(name, value), str):
                raise Unsupported(f"'{name}' must stay a string")
        field = _path_field(old)
        if field in changes or self.locations:  # or the events would name a file that was not touched
            raise Unsupported("to change a call's file, give 'paths' as a list of one string; a patch cannot change")
        changed = self.input.changed(changes)
        if "paths" in changes and "paths" not in old:
            match changed.pop("paths"):
                case [str(path)] if field:
                    changed[field] = posixpath.join(self.root, path)
                case _:
                    raise Unsupported("give 'paths' as a list of one string, for a call that works on one file")
        return changed


def common_name(setup: AgentSetup, agent: Description, own: str) -> str:
    if own in agent.tools or agent.mcp_prefix is None:
        return agent.tools.get(own, own)
    for server in sorted(client_tools.mcp_servers(setup), key=len, reverse=True):  # one name may begin with another
        tool = own.removeprefix(agent.mcp_prefix.replace("${server}", server))
        # A call of ours passes unjudged, so no other server's may be taken for one.
        is_foreign = server == client_tools.SERVER and setup.client_tools and not _is_clients(setup, tool)
        if tool != own and not is_foreign:
            return f"mcp__{server}__{tool}"
    return own


def describe(call_id: str, name: str, given: Json, root: str, locations: list[str], *, waits: bool) -> ToolCall:
    kind, arguments = TOOL_KINDS.get(name, "other"), dict(given)
    if kind in ("read", "edit"):
        paths = [arguments.pop(field) for field in _PATH_FIELDS if isinstance(arguments.get(field), str)]
        paths += locations
        arguments["paths"] = list(dict.fromkeys(workspace_path(string(path), root) for path in paths))
    elif kind == "search" and isinstance(path := arguments.get("path"), str):
        arguments["path"] = workspace_path(string(path), root)
    elif kind == "execute":
        command = arguments.get("command", "")
        arguments["command"] = " ".join(map(str, command)) if isinstance(command, list) else str(command)
    return ToolCall(call_id, name, kind, arguments, waits)


def patched_files(name: str, given: Json) -> list[str]:
    texts = given.values() if name == "apply_patch" else ()
    return [path for text in texts if isinstance(text, str) for path in patch_paths(string(text))]


def result_of(call_id: str, update: Json) -> ToolResult:
    blocks = (each["content"] for each in update.get("content") or () if each.get("type") == "content")
    text = "\n".join(string(block.get("text", f"[{block.get('type')}]")) for block in blocks)
    raw = update.get("rawOutput")
    text = text or (string(raw) if isinstance(raw, str) else "")
    if code := _exit_code(raw):
        return ToolResult(call_id, text, f"exit code {code}")
    return ToolResult(call_id, "", text or "failed") if update["status"] == "failed" else ToolResult(call_id, text)


def _exit_code(raw: object) -> int | None:
    """ACP has no field for it, and each agent puts it near the top of its raw output."""
    places = [each for each in (raw, *raw.values()) if isinstance(each, dict)] if isinstance(raw, dict) else []
    return next((code for place in places for name in _EXIT_FIELDS if type(code := place.get(name)) is int), None)


def _path_field(arguments: Json) -> str | None:
    return next((field for field in _PATH_FIELDS if isinstance(arguments.get(field), str)), None)


def _is_clients(setup: AgentSetup, name: str) -> bool:
    return any(tool.name.replace("-", "_") == name.replace("-", "_") for tool in setup.client_tools)
