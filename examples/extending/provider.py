"""A provider for `oneliner`, a made-up agent that asks a model for one shell command and runs it.

To add it, copy this file to providers/oneliner.py. Then, in providers/__init__.py, add
`"oneliner": "oneliner:OnelinerProvider"` to `KINDS`.
"""

from pinfold.contract import layout
from pinfold.contract.errors import Unsupported
from pinfold.providers.base import (
    AgentSetup,
    Json,
    Launch,
    Output,
    Provider,
    Ready,
    Send,
    ToolCall,
    ToolResult,
    TurnEnd,
)
from pinfold.providers.common import string, text_block, unrecognized

# A real agent is a program of its own: name it in `binary`, and launch `setup.program`.
AGENT = """
import json, os, subprocess, sys, urllib.request

def tell(**message):
    print(json.dumps(message), flush=True)

for line in sys.stdin:
    messages = [{"role": "user", "content": "Answer with one shell command alone. " + json.loads(line)["task"]}]
    body = json.dumps({"model": sys.argv[1], "max_tokens": 500, "messages": messages}).encode()
    url, headers = os.environ["MODEL_URL"] + "/v1/messages", {"anthropic-version": "2023-06-01"}
    reply = json.load(urllib.request.urlopen(urllib.request.Request(url, body, headers)))
    command = "".join(block.get("text", "") for block in reply["content"])
    tell(id=reply["id"], wants=command)
    if json.loads(sys.stdin.readline())["allow"]:
        code, output = subprocess.getstatusoutput("exec </dev/null; " + command)
        tell(id=reply["id"], code=code, output=output)
    tell(id=reply["id"], says="That is all.")
"""


class OnelinerProvider(Provider):
    vendor = "anthropic"  # so the gateway adds the key, counts the tokens and holds the budget
    tool_kinds = {"sh": "execute"}
    conversation_folder = ".oneliner"  # it remembers nothing, so this stays empty

    def launch(self, setup: AgentSetup) -> Launch:
        return Launch(
            [setup.python, "-I", "-c", AGENT, setup.model or "claude-haiku-4-5"], {"MODEL_URL": layout.MODEL_URL}
        )

    def greet(self, setup: AgentSetup) -> list[Output]:
        return [Ready()]

    def prompt(self, setup: AgentSetup, text: str, turn_number: int) -> list[Output]:
        return [Send({"task": text})]

    def read(self, setup: AgentSetup, message: Json) -> list[Output]:
        match message:
            case {"id": call_id, "wants": command}:
                return [ToolCall(string(call_id), "sh", "execute", {"command": string(command)})]
            case {"id": call_id, "code": int(code), "output": output}:
                return [ToolResult(string(call_id), string(output), f"exit code {code}" if code else None)]
            case {"id": block_id, "says": text}:
                return [*text_block(string(block_id), text, streamed=False), TurnEnd("completed")]
        return unrecognized(message)

    def allow(self, call_id: str, changes: Json | None) -> list[Output]:
        if changes:
            raise Unsupported("oneliner cannot change a command: allow it as it is, or deny it")
        return [Send({"allow": True})]

    def deny(self, call_id: str, reason: str) -> list[Output]:
        return [Send({"allow": False})]

    def interrupt(self) -> list[Output]:
        return [TurnEnd("interrupted")]  # with nothing to save, it can be killed at once
