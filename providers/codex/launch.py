"""How Codex is started. As an app server, it has nothing that waits for a person or works behind a turn's back."""

import json

from pinfold.contract import layout
from pinfold.providers import client_tools
from pinfold.providers.base import AgentSetup, Instructions, Json, Launch
from pinfold.providers.common import FOREVER_SECONDS, instruction_hooks, instructions
from pinfold.providers.screen import gate_hook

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
_SETTINGS: Json = {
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
_STRICT_KEYWORDS = frozenset(
    {"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf", "description", "title"}
)


def launch(setup: AgentSetup) -> Launch:
    hooks = {"PreToolUse": [{"matcher": ".*", "hooks": [gate_hook(setup)]}], **instructing_hooks(setup)}
    saved = {"projects": {setup.root: {"trust_level": "trusted"}}} if setup.options.trust_workspace else {}
    return either_way(setup, ["app-server"], hooks, {}, saved)


def either_way(setup: AgentSetup, arguments: list[str], hooks: Json, settings: Json, saved: Json) -> Launch:
    """For an app server or a screen. `settings` overrule every file, and `saved` go in the home's. None is left out."""
    argv = [setup.program, *arguments]
    for name, value in (_SETTINGS | {f"hooks.{event}": each for event, each in hooks.items()} | settings).items():
        argv += [] if value is None else ["-c", f"{name}={_toml(value)}"]
    # Written afresh for each process, so that nothing the agent put there lasts. Codex also needs its folder to exist.
    config = "".join(f"{name} = {_toml(value)}\n" for name, value in saved.items() if value is not None)
    home_files = {".codex/config.toml": config, **client_tools.home_files(setup)}
    return Launch(argv, {_KEY_NAME: layout.PLACEHOLDER_KEY}, home_files, _INSTRUCTIONS)


def instructing_hooks(setup: AgentSetup) -> Json:
    return instruction_hooks(setup, additionalContextLimit=0)  # A limit of 0 passes the text on whole.


def mcp_servers(setup: AgentSetup, approval_mode: str) -> Json:
    settings = {"tool_timeout_sec": FOREVER_SECONDS, "default_tools_approval_mode": approval_mode}
    servers = client_tools.mcp_servers(setup)
    return {name: server.model_dump(exclude={"type"}) | settings for name, server in servers.items()}


def skill_roots() -> Json:
    return {"extraRoots": [f"{layout.HOME}/{_INSTRUCTIONS.skills_folder}/skills"]}


def thread_params(setup: AgentSetup) -> Json:
    """Without `cwd`, which would make codex trust the repository."""
    return {
        "model": setup.model,
        "approvalPolicy": "untrusted",  # hooks fail open, and this does not
        "approvalsReviewer": "user",
        "sandbox": "danger-full-access",  # its own cannot start inside ours
        "developerInstructions": developer_instructions(setup) or None,
        "config": {"bypass_hook_trust": True, "mcp_servers": mcp_servers(setup, "prompt")},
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


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")  # TOML has no surrogates, and no bare DEL
