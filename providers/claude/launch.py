"""How Claude Code is started. Headless, it has nothing that waits for a person or works behind a turn's back."""

import json
import re
from dataclasses import replace

from pinfold.contract import layout
from pinfold.contract.settings import model_variables
from pinfold.providers import client_tools
from pinfold.providers.base import AgentSetup, Instructions, Json, Launch
from pinfold.providers.claude.tools import BUILT_IN_TOOLS
from pinfold.providers.common import FOREVER_SECONDS, instruction_hooks, instructions

# A newer claude may choose models that our price list lacks, so that a run has no cost and can take no dollar cap.
# These hold unless the user names others. Both are set, since the model may name an alias for a subagent.
_PRICED_MODELS = {"opus": "claude-opus-5-6", "sonnet": "claude-sonnet-5-6"}
_MCP_FILE = ".pinfold/mcp.json"
NOTES_FOLDER = ".pinfold/notes"
_PLUGIN_FOLDER = ".pinfold/local"  # with no setting source, skills come only from a plugin
_FOREVER_MS = str(FOREVER_SECONDS * 1000)

_HEADLESS_FLAGS = (
    "-p",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--include-partial-messages",
    "--permission-mode=manual",
    "--permission-prompt-tool=stdio",
    "--thinking-display=summarized",  # or the API sends no reasoning
    f"--tools={','.join(BUILT_IN_TOOLS)}",
)
_ENVIRONMENT = {
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",  # not even trusted settings take model calls past the gateway
    "CLAUDE_CODE_EAGER_FLUSH": "1",  # the transcript is on disk before the result is printed
    "CLAUDE_CODE_MAX_RETRIES": "8",  # about 100 s of back-off
    "API_TIMEOUT_MS": _FOREVER_MS,
    "MCP_TOOL_TIMEOUT": _FOREVER_MS,
    "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": "0",
    "API_FORCE_IDLE_TIMEOUT": "0",  # its HTTP client's own five minutes
    "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS": _FOREVER_MS,
    "CLAUDE_ENABLE_BYTE_WATCHDOG": "0",
    "CLAUDE_ENABLE_STREAM_WATCHDOG": "0",
}


def launch(setup: AgentSetup, conversation_id: str | None) -> Launch:
    common = either_way(setup, conversation_id, settings(setup))
    env = common.env | {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}
    return replace(common, argv=[*common.argv, *_HEADLESS_FLAGS], env=env)


def either_way(setup: AgentSetup, conversation_id: str | None, own_settings: Json) -> Launch:
    """What a headless process and a screen have in common."""
    key_name = "CLAUDE_CODE_OAUTH_TOKEN" if setup.oauth else "ANTHROPIC_API_KEY"
    models, variables = _PRICED_MODELS | setup.model_names, model_variables("anthropic")
    env = _ENVIRONMENT | {variables[alias]: name for alias, name in models.items()}
    env |= {"ANTHROPIC_BASE_URL": layout.MODEL_URL, key_name: layout.PLACEHOLDER_KEY}
    argv = [setup.program, f"--mcp-config={layout.HOME}/{_MCP_FILE}"]
    argv.append("--system-prompt-snapshot=off")  # a fork may have another system prompt
    servers = {name: server.model_dump() for name, server in client_tools.mcp_servers(setup).items()}
    home_files = {
        **client_tools.home_files(setup),
        _MCP_FILE: json.dumps({"mcpServers": servers}),
        f"{_PLUGIN_FOLDER}/.claude-plugin/plugin.json": json.dumps({"name": "local"}),
    }
    # With no setting source, CLAUDE.md is read only from added folders.
    argv += [f"--add-dir={layout.HOME}/{NOTES_FOLDER}", f"--plugin-dir={layout.HOME}/{_PLUGIN_FOLDER}"]
    argv += [f"--settings={json.dumps(own_settings)}", f"--model={setup.model or models['opus']}"]
    if not setup.options.trust_workspace:
        argv += ["--setting-sources=", "--strict-mcp-config"]
    if conversation_id:
        argv.append(f"--resume={conversation_id}")
    wanted = Instructions(
        names=[["AGENTS.md"], ["CLAUDE.md"], [".claude/CLAUDE.md"], ["CLAUDE.local.md"]],
        user_names=[[".claude/CLAUDE.md", ".codex/AGENTS.override.md", ".codex/AGENTS.md"]],
        notes_file=f"{NOTES_FOLDER}/CLAUDE.md",
        skills_folder=_PLUGIN_FOLDER,
        native_skills=[".claude/skills", ".claude/commands"] if setup.options.trust_workspace else [],
        hook_chars=10_000,
    )
    return Launch(argv, env, home_files, wanted)


def settings(setup: AgentSetup) -> Json:
    root_glob = re.sub(r"[^\w /.-]+", "*", setup.root)  # it has no character that a glob takes as special
    return {
        # WebFetch would first ask api.anthropic.com about the host, and fail as it cannot. Our allowed hosts decide.
        "skipWebFetchPreflight": True,
        "permissions": {"additionalDirectories": [layout.WORKSPACE]},  # or a `cd` there is undone after each command
        "hooks": instruction_hooks(setup),
        "claudeMdExcludes": [f"{root_glob}/**"],  # when trusted, it would read the notes and rules a second time
        "disableSkillShellExecution": not setup.options.trust_workspace,
    }


def initialize_request(setup: AgentSetup) -> Json:
    hook = {"matcher": None, "hookCallbackIds": ["policy"], "onFailure": "block", "timeout": FOREVER_SECONDS}
    request: Json = {"subtype": "initialize", "hooks": {"PreToolUse": [hook]}}
    if enforces_schema(setup):
        request["jsonSchema"] = setup.output_schema
    if appended := instructions(setup, schema_is_enforced=enforces_schema(setup)):
        request["appendSystemPrompt"] = appended
    return request


def enforces_schema(setup: AgentSetup) -> bool:
    """Claude takes the schema as that of a tool's input, which is always an object."""
    return setup.output_schema is not None and setup.output_schema.get("type") == "object"
