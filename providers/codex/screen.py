"""Codex's own screen."""

from pinfold.providers.base import AgentSetup, Json, Launch, ToolCall, ToolResult
from pinfold.providers.codex import launch, tools
from pinfold.providers.common import content_text, string
from pinfold.providers.screen import HookedCall, Screen

_FLAGS = (
    "--no-daemon",  # or it copies itself into its home, and leaves a server that holds the conversation
    "--dangerously-bypass-hook-trust",  # Only a trusted repository can add hooks to ours.
)
_SETTINGS = {
    "approval_policy": "on-request",
    "hooks.state": {"/<session-flags>/config.toml:pre_tool_use:0:0": {"enabled": True}},  # whatever its home says
    "tui.auto_recap": False,  # It calls the model unasked.
    "tui.resume_cwd": "current",  # A conversation may have been saved under another root.
    "tui.show_tooltips": False,
    "check_for_update_on_startup": False,
    "tools.experimental_request_user_input.enabled": True,
}


class CodexScreen(Screen):
    # The first is for an untrusted folder, which stays untrusted. The second keeps the model that was asked for.
    dialogs = {"1. Open restricted": "\r", "1. Try new model": "\x1b[B\r"}

    def launch(self, setup: AgentSetup) -> Launch:
        hooks = self.hooks(setup, launch.instructing_hooks(setup))
        trust = "trusted" if setup.options.trust_workspace else "untrusted"
        chosen = {"model": setup.model, "mcp_servers": launch.mcp_servers(setup, "approve")}
        saved = {"projects": {setup.root: {"trust_level": trust}}, "developer_instructions": setup.system_prompt}
        command = ["resume", self.conversation_id] if self.conversation_id else []
        return launch.either_way(setup, [*command, *_FLAGS], hooks, _SETTINGS | chosen, saved)

    def describe(self, setup: AgentSetup, hook: Json) -> ToolCall:
        return tools.describe_hook(hook, setup.root)

    def changed_input(self, call: HookedCall, changes: Json) -> Json:
        return tools.changed_input(call.name, call.input, changes)

    def result_of(self, hook: Json) -> ToolResult:
        call_id = string(hook["tool_use_id"])
        match hook.get("tool_response"):
            case {"content": list(content), "isError": True}:
                return ToolResult(call_id, "", content_text(content) or "failed")
            case {"content": list(content)}:
                return ToolResult(call_id, content_text(content))
            case str(text):
                return ToolResult(call_id, string(text))
        return ToolResult(call_id, "")
