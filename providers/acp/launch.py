"""Turns an agent's description into the process to start, by way of `programs/start_agent.py`."""

import json
import posixpath

from pinfold.contract import layout
from pinfold.providers import client_tools
from pinfold.providers.acp.description import Description, as_text, filled, filled_text
from pinfold.providers.base import AgentSetup, Instructions, Json, Launch
from pinfold.providers.common import gate_command, instruction_command, instructions, program_argv

_START_FILE = ".pinfold/start.json"
_MOST_OUTPUT_TOKENS = 32_000


def launch(setup: AgentSetup, agent: Description) -> Launch:
    values = _values(setup, agent)
    command = [setup.node, setup.program] if setup.node else [setup.program]
    start: Json = {
        "argv": command + [filled_text(arg, values) for arg in agent.args],
        "helpers": posixpath.join(layout.AGENT, "helpers") if agent.helpers else None,
        "forbidden": {} if setup.options.trust_workspace else agent.repository_code or {},
        "scratch": [f"{layout.HOME}/{folder}" for folder in agent.scratch],
        "rewrites": agent.rewrites,
    }
    if service := agent.service:
        arguments = [filled_text(arg, values) for arg in service.args]
        start["service"] = {"argv": command + arguments, "port": service.port, "ready_path": service.ready_path}
    files = {name: as_text(content) for name, content in filled(agent.files, values).items()}
    files |= {_START_FILE: json.dumps(start), **client_tools.home_files(setup)}
    if agent.system_prompt_file:
        files[agent.system_prompt_file] = instructions(setup, schema_is_enforced=False)
    env = {filled_text(name, values): filled_text(value, values) for name, value in agent.env.items()}
    argv = [*program_argv(setup, "start_agent"), f"{layout.HOME}/{_START_FILE}"]
    return Launch(argv, env, files, _instructions(agent))


def session_params(setup: AgentSetup) -> Json:
    servers = [
        {
            "name": name,
            "command": server.command,
            "args": server.args,
            "env": [{"name": variable, "value": value} for variable, value in server.env.items()],
        }
        for name, server in client_tools.mcp_servers(setup).items()
    ]
    return {"cwd": setup.root, "mcpServers": servers}


def _values(setup: AgentSetup, agent: Description) -> dict[str, object]:
    protocol = setup.protocol or agent.protocols[0]
    return {
        "model": setup.model,
        "url": layout.MODEL_URL,
        "key": layout.PLACEHOLDER_KEY,
        "context_tokens": setup.context_tokens,
        "output_tokens": min(_MOST_OUTPUT_TOKENS, setup.context_tokens // 4),
        "home": layout.HOME,
        "workspace": setup.root,
        "programs": layout.PROGRAMS,
        "trusted": setup.options.trust_workspace,
        "gate_hook": gate_command(setup),
        "notes_hook": instruction_command(setup),
        **agent.values_for(protocol, setup.options.trust_workspace),
    }


def _instructions(agent: Description) -> Instructions | None:
    if agent.notes_file is None:
        return None
    return Instructions(
        names=[["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md"], *([name] for name in agent.own_notes)],
        user_names=[[".codex/AGENTS.override.md", ".codex/AGENTS.md", ".claude/CLAUDE.md"]],
        notes_file=agent.notes_file,
        skills_folder=agent.skills_folder,
    )
