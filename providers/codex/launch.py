"""How Codex is started: as an app server, with nothing that waits for a person or works behind a turn's back."""

import json

from pinfold.contract import layout
from pinfold.providers import client_tools
from pinfold.providers.base import AgentSetup, Instructions, Json, Launch
from pinfold.providers.common import FOREVER_SECONDS, gate_command, instruction_hooks, instructions

_KEY_NAME = "PINFOLD_MODEL_KEY"
_FEATURES_OFF = (
    "apps",
    "goals",  # a goal starts turns by itself
    "image_generation",
    "plugins",
    "skill_mcp_dependency_install",  # a skill could name a server to start
    "sleep_tool",
    "unbounded_connection_retries",
    "unified_exec_tty",  # what is typed into a terminal passes no hook
)
_INSTRUCTIONS = Instructions(
    names=[["AGENTS.override.md", "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md"]],
    user_names=[[".codex/AGENTS.override.md", ".codex/AGENTS.md", ".claude/CLAUDE.md"]],
    notes_file=".codex/AGENTS.override.md",
    shadowed_file=".codex/AGENTS.md",
    skills_folder=".pinfold/local",
    native_skills=[".agents/skills", ".codex/skills"],
)
_MCP_SETTINGS = {"tool_timeout_sec": FOREVER_SECONDS, "default_tools_approval_mode": "prompt"}
_STRICT_KEYWORDS = frozenset(
    {"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf", "description", "title"}
)


def launch(setup: AgentSetup) -> Launch:
    # Written afresh for each process, so that nothing the agent put there lasts. Codex also needs its folder to exist.
    config = f"projects = {_toml({setup.root: {'trust_level': 'trusted'}})}\n"
    argv = [setup.program, "app-server"]
    for name, value in _settings(setup).items():
        argv += ["-c", f"{name}={_toml(value)}"]
    home_files = {
        ".codex/config.toml": config if setup.options.trust_workspace else "",
        **client_tools.home_files(setup),
    }
    return Launch(argv, {_KEY_NAME: layout.PLACEHOLDER_KEY}, home_files, _INSTRUCTIONS)


def skill_roots() -> Json:
    return {"extraRoots": [f"{layout.HOME}/{_INSTRUCTIONS.skills_folder}/skills"]}


def thread_params(setup: AgentSetup) -> Json:
    """Without `cwd`, which would make codex trust the repository."""
    servers = {
        name: server.model_dump(exclude={"type"}) | _MCP_SETTINGS
        for name, server in client_tools.mcp_servers(setup).items()
    }
    return {
        "model": setup.model,
        "approvalPolicy": "untrusted",  # hooks fail open, and this does not
        "approvalsReviewer": "user",
        "sandbox": "danger-full-access",  # its own cannot start inside ours
        "developerInstructions": developer_instructions(setup) or None,
        "config": {"bypass_hook_trust": True, "mcp_servers": servers},
    }


def developer_instructions(setup: AgentSetup) -> str:
    return instructions(setup, schema_is_enforced=enforces_schema(setup))


def enforces_schema(setup: AgentSetup) -> bool:
    """Codex sends a schema in OpenAI's strict mode, which refuses most schemas as people write them."""
    schema = setup.output_schema
    return schema is not None and schema.get("type") == "object" and _is_strict(schema)


def _is_strict(schema: object) -> bool:
    if not isinstance(schema, dict) or not schema.keys() <= _STRICT_KEYWORDS:
        return False
    if "anyOf" in schema:
        return all(map(_is_strict, schema["anyOf"]))
    if "object" in schema.get("type", ()):
        properties = schema.get("properties", {})
        closed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == set(properties)
        return closed and all(map(_is_strict, properties.values()))
    return "type" in schema and ("array" not in schema["type"] or _is_strict(schema.get("items")))


def _settings(setup: AgentSetup) -> Json:
    hook = {"type": "command", "command": gate_command(setup), "timeout": FOREVER_SECONDS}
    return {
        "sandbox_mode": "danger-full-access",  # here too, or it warns at start that its own cannot work
        "model_provider": "pinfold",
        "model_providers.pinfold": {
            "name": "pinfold",
            "base_url": f"{layout.MODEL_URL}/v1",
            "env_key": _KEY_NAME,
            "wire_api": "responses",
            "request_max_retries": 0,
            "stream_max_retries": 9,  # about 100 s of back-off
            "stream_idle_timeout_ms": FOREVER_SECONDS * 1000,
        },
        "hooks.PreToolUse": [{"matcher": ".*", "hooks": [hook]}],
        # A limit of 0 passes the text on whole.
        **{f"hooks.{event}": hooks for event, hooks in instruction_hooks(setup, additionalContextLimit=0).items()},
        "features.hooks": True,
        **{f"features.{name}": False for name in _FEATURES_OFF},
        "allow_login_shell": False,  # /etc/profile would replace the sandbox's PATH
        "mcp_optional_startup_grace_ms": 0,  # wait for a slow server, or the first turn lacks its tools
        "agents.enabled": False,
        "project_doc_max_bytes": 0,  # the guest gathers the notes, and follows no link out of the workspace
        "analytics.enabled": False,
        "tools.experimental_request_user_input.enabled": False,
        "web_search": "disabled",  # it runs at the vendor, where no policy can stop it
        "shell_environment_policy.exclude": [_KEY_NAME],
    }


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)  # TOML has no surrogate pairs
