"""The client's tools, offered to either agent by an MCP server of ours inside the sandbox.

The call that counts is the one which that server makes through the guest's door: it is judged, logged and answered.
The agent's own call of the server only carries it.
"""

import json

from pinfold.contract import layout
from pinfold.contract.options import McpServer
from pinfold.providers.base import AgentSetup, Json, Send, ToolCall
from pinfold.providers.common import program_argv

SERVER = "pinfold"
_LIST_FILE = ".pinfold/client-tools.json"


def mcp_servers(setup: AgentSetup) -> dict[str, McpServer]:
    """The session's own, and ours if it has client tools."""
    command, *args = program_argv(setup, "client_tools")
    ours = McpServer(command=command, args=[*args, f"{layout.HOME}/{_LIST_FILE}"])
    return setup.options.mcp_servers | ({SERVER: ours} if setup.client_tools else {})


def home_files(setup: AgentSetup) -> dict[str, str]:
    listed = [
        {"name": tool.name, "description": tool.description, "inputSchema": tool.input_schema}
        for tool in setup.client_tools
    ]
    return {_LIST_FILE: json.dumps(listed)} if listed else {}


def is_carrier(call: ToolCall) -> bool:
    return call.ask_id is None and call.waits and call.name.startswith(f"mcp__{SERVER}__")


def read_call(message: Json, generation: int) -> ToolCall | None:
    match message:
        case {"pinfoldAsk": int(ask_id), "request": {"clientTool": str(name), "arguments": dict(arguments)}}:
            return ToolCall(f"client-{generation}-{ask_id}", name, "other", arguments, ask_id=ask_id)
    return None


def answer(ask_id: int, text: str, *, is_error: bool) -> Send:
    result = {"content": [{"type": "text", "text": text}], "isError": is_error}
    return Send({"pinfoldAnswer": ask_id, "response": result})
