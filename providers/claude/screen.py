"""Claude Code's own screen."""

import json
from dataclasses import replace

from pinfold.contract import layout
from pinfold.providers.base import AgentSetup, Json, Launch, ToolCall, ToolResult
from pinfold.providers.claude import launch, tools
from pinfold.providers.common import content_text, string
from pinfold.providers.screen import HookedCall, Screen

# These need a person, or keep a list. The rest stay out: one that runs commands would pass the rules on commands.
_TOOLS_FOR_A_PERSON = (
    *("AskUserQuestion", "EnterPlanMode", "ExitPlanMode"),
    *("TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "TaskStop", "TodoWrite"),
)
_FLAGS = (
    "--permission-mode=bypassPermissions",  # The sandbox is the boundary, and a hook's denial holds in any mode.
    f"--tools={','.join((*tools.BUILT_IN_TOOLS, *_TOOLS_FOR_A_PERSON))}",
)
_ENVIRONMENT = {
    "IS_SANDBOX": "1",  # or it refuses that mode as root
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_INSTALLATION_CHECKS": "1",
    "DISABLE_LOGIN_COMMAND": "1",  # A login would bring a key into the sandbox.
    "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",  # Each title costs a model call, and none is shown.
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
}
_SETTINGS = {
    "disableAllHooks": False,  # whatever a trusted repository says
    "skipDangerousModePermissionPrompt": True,
    "promptSuggestionEnabled": False,  # These two call the model unasked.
    "awaySummaryEnabled": False,
    "disableAgentView": True,  # Its sessions would run in a daemon, without our hooks.
}
_SYSTEM_PROMPT_FILE = ".pinfold/system-prompt.md"


class ClaudeScreen(Screen):
    reported_events = (*Screen.reported_events, "PostToolUseFailure")
    own_prompts = ("<task-notification>",)

    def launch(self, setup: AgentSetup) -> Launch:
        settings = launch.settings(setup)
        settings |= _SETTINGS | {"hooks": self.hooks(setup, settings["hooks"], onFailure="block")}
        settings["enableAllProjectMcpServers"] = setup.options.trust_workspace
        common = launch.either_way(setup, self.conversation_id, settings)
        argv, files = [*common.argv, *_FLAGS], {".claude.json": json.dumps(_first_run_answers(setup))}
        if setup.system_prompt:
            files[_SYSTEM_PROMPT_FILE] = setup.system_prompt
            argv.append(f"--append-system-prompt-file={layout.HOME}/{_SYSTEM_PROMPT_FILE}")
        return replace(common, argv=argv, env=common.env | _ENVIRONMENT, home_files=common.home_files | files)

    def describe(self, setup: AgentSetup, hook: Json) -> ToolCall:
        call_id, name, folder = string(hook["tool_use_id"]), string(hook["tool_name"]), hook.get("cwd", setup.root)
        return tools.describe(call_id, name, {**hook["tool_input"]}, setup.root, string(folder), waits=True)

    def changed_input(self, call: HookedCall, changes: Json) -> Json:
        return tools.OpenCall(name=call.name, input=call.input, root=call.root).changed_input(changes)

    def result_of(self, hook: Json) -> ToolResult:
        call_id = string(hook["tool_use_id"])
        match hook:
            case {"error": error}:
                return tools.result_of(call_id, string(hook["tool_name"]), {"content": error, "is_error": True})
            case {"tool_response": {"stdout": stdout, "stderr": stderr}}:
                return ToolResult(call_id, string(stdout) + string(stderr))
            case {"tool_response": str() | list() as content}:
                return ToolResult(call_id, content_text(content))
        return ToolResult(call_id, "")  # The others are data for its screen, such as the whole of an edited file.


def _first_run_answers(setup: AgentSetup) -> Json:
    """Trust in the folder loads nothing of it: `--setting-sources` decides that."""
    trusted = {"hasTrustDialogAccepted": True, "hasCompletedProjectOnboarding": True}
    return {
        "hasCompletedOnboarding": True,
        "theme": "auto",
        "customApiKeyResponses": {"approved": [layout.PLACEHOLDER_KEY[-20:]]},  # It knows a key by its end.
        "projects": dict.fromkeys((setup.root, layout.WORKSPACE, f"{layout.HOME}/{launch.NOTES_FOLDER}"), trusted),
    }
