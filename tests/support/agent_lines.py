"""Lines in the shapes that the agents print, and a way to feed them to a provider."""

from dataclasses import replace

from pinfold.providers.base import AgentSetup, Send, ToolCall
from pinfold.providers.registry import PROVIDERS

SETUP = AgentSetup("/agent")


class Driver:
    """Drives a provider as the daemon does, storing and restoring its state at every step."""

    def __init__(self, kind, setup=SETUP, conversation_id=None):
        self.provider = PROVIDERS[kind](conversation_id=conversation_id)
        self.setup = replace(setup, agent=getattr(self.provider, "description", None))

    def __getattr__(self, name):
        self.provider = type(self.provider).model_validate_json(self.provider.model_dump_json())
        return getattr(self.provider, name)

    def feed(self, *lines):
        return [output for line in lines for output in self.read(self.setup, line)]

    def feed_allowing(self, *lines):
        outputs = []
        for line in lines:
            for output in self.feed(line):
                outputs.append(output)
                if isinstance(output, ToolCall) and output.waits:
                    outputs += self.allow(output.call_id, None)
        return outputs


def sent(outputs):
    return [output.message for output in outputs if isinstance(output, Send)]


def shown(outputs):
    return [output for output in outputs if not isinstance(output, Send)]


def claude_delta(text, uuid="u1"):
    event = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
    return {"type": "stream_event", "event": event, "parent_tool_use_id": None, "uuid": uuid}


def claude_block(block, **fields):
    return {"type": "assistant", "message": {"content": [block]}, "parent_tool_use_id": None, "uuid": "u9", **fields}


def claude_tool_use(name, tool_input):
    return claude_block({"type": "tool_use", "id": "c1", "name": name, "input": tool_input})


def claude_request(**request):
    return {"type": "control_request", "request_id": "r1", "request": request}


def claude_hook(name, tool_input):
    hook = {"tool_use_id": "c1", "tool_name": name, "tool_input": tool_input, "cwd": "/workspace"}
    return claude_request(subtype="hook_callback", input=hook)


def claude_tool_result(content, **fields):
    block = {"type": "tool_result", "tool_use_id": "c1", "content": content, **fields}
    return {"type": "user", "message": {"content": [block]}}


def claude_result(**fields):
    return {"type": "result", "subtype": "success", "is_error": False, "result": "a b", "uuid": "u8", **fields}


def codex_note(method, **params):
    return {"method": method, "params": {"threadId": "t1", **params}}


def codex_hook(name, tool_input):
    return {"pinfoldAsk": 7, "request": {"tool_use_id": "c1", "tool_name": name, "tool_input": tool_input}}


def codex_command(stage, **fields):
    item = {"type": "commandExecution", "id": "c1", "command": "/bin/bash -c 'exit 3'", "status": "inProgress"}
    return codex_note(f"item/{stage}", item=item | fields)


def codex_end(status="completed", error=None):
    return codex_note("turn/completed", turn={"id": "turn1", "status": status, "error": error})


CODEX_APPROVAL = {"id": 0, **codex_note("item/commandExecution/requestApproval", itemId="c1")}
CODEX_OPENING = [
    {"id": "initialize", "result": {}},
    {"id": "thread/start", "result": {"thread": {"id": "t1"}}},
    codex_note("turn/started", turn={"id": "turn1"}),
]

# One task: think, say "a b", run a command that prints "out" and exits with 3.
TASK = {
    "claude-code": [
        {"type": "control_response", "response": {"subtype": "success", "request_id": "initialize"}},
        {"type": "system", "subtype": "init", "session_id": "s1", "mcp_servers": []},
        claude_block({"type": "thinking", "thinking": "hm"}),
        claude_delta("a "),
        {"type": "keep_alive"},
        claude_delta("b", uuid="u2"),
        claude_block({"type": "text", "text": "a b"}),
        claude_tool_use("Bash", {"command": "exit 3"}),
        claude_hook("Bash", {"command": "exit 3"}),
        claude_tool_result("Exit code 3\nout", is_error=True),
        claude_result(total_cost_usd=250),
    ],
    "codex": [
        *CODEX_OPENING,
        codex_note("item/completed", item={"type": "reasoning", "id": "r1", "summary": ["hm"], "content": []}),
        codex_note("item/agentMessage/delta", itemId="m1", delta="a "),
        codex_note("item/agentMessage/delta", itemId="m1", delta="b"),
        codex_note("item/completed", item={"type": "agentMessage", "id": "m1", "text": "a b"}),
        codex_note(
            "rawResponseItem/completed",
            item={"type": "custom_tool_call", "call_id": "s", "name": "exec", "input": "js"},
        ),
        codex_hook("Bash", {"command": "exit 3"}),
        codex_command("started"),
        CODEX_APPROVAL,
        codex_command("completed", status="failed", exitCode=3, aggregatedOutput="out"),
        codex_note("rawResponseItem/completed", item={"type": "custom_tool_call_output", "call_id": "s", "output": ""}),
        codex_note("thread/tokenUsage/updated", tokenUsage={"total": {"totalTokens": 250}}),
        codex_end(),
    ],
    "mock": [
        {"mock": "ready"},
        {"mock": "think", "text": "hm"},
        {"mock": "chunk", "id": "b1", "delta": "a "},
        {"mock": "chunk", "id": "b1", "delta": "b"},
        {"mock": "text", "id": "b1", "text": "a b"},
        {"mock": "call", "id": "c1", "tool": "shell", "arguments": {"command": "exit 3"}},
        {"mock": "result", "id": "c1", "result": "out", "error": "exit code 3"},
        {"mock": "end", "reason": "completed"},
    ],
}
