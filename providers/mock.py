"""The mock: a real process in the sandbox that plays a script, and needs no model."""

from pinfold.contract import layout
from pinfold.contract.errors import Unsupported
from pinfold.contract.events import MessageChunkEvent, MessageTextEvent, ReasoningEvent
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
from pinfold.providers.common import program_argv, string, unrecognized, workspace_path

_CONVERSATION = "history"
_CHANGEABLE = {"shell": "`command` (a string)", "write": "`content` (a string) and `paths` (a list of one string)"}


class MockProvider(Provider):
    option_names = frozenset({"script"})
    tool_kinds = {"shell": "execute", "write": "edit"}
    conversation_folder = ".mock"

    waiting_tool: str = "shell"
    last_text: str | None = None  # kept only for an output schema

    def launch(self, setup: AgentSetup) -> Launch:
        history = f"{layout.HOME}/{self.conversation_folder}/{_CONVERSATION}"
        return Launch([*program_argv(setup, "mock_agent"), history, "resume" if self.conversation_id else "new"])

    def greet(self, setup: AgentSetup) -> list[Output]:
        return []

    def prompt(self, setup: AgentSetup, text: str, turn_number: int) -> list[Output]:
        self.conversation_id = _CONVERSATION
        turn: Json = {"prompt": text, "number": turn_number}
        if turn_number < len(setup.options.script):
            turn["steps"] = [step.model_dump(exclude_none=True) for step in setup.options.script[turn_number]]
        return [Send(turn)]

    def read(self, setup: AgentSetup, message: Json) -> list[Output]:
        match message:
            case {"mock": "chunk", "id": block_id, "delta": delta}:
                return [MessageChunkEvent(block_id=string(block_id), delta=string(delta))]
            case {"mock": "text", "id": block_id, "text": text}:
                event = MessageTextEvent(block_id=string(block_id), text=string(text))
                if setup.output_schema is not None:
                    self.last_text = event.text
                return [event]
            case {"mock": "think", "text": text}:
                return [ReasoningEvent(content=string(text))]
            case {"mock": "call", "id": call_id, "tool": "shell", "arguments": {"command": command}}:
                return self._wait(ToolCall(string(call_id), "shell", "execute", {"command": string(command)}))
            case {"mock": "call", "id": call_id, "tool": "write", "arguments": {"paths": [path], "content": content}}:
                arguments = {"paths": [workspace_path(string(path), setup.root)], "content": string(content)}
                return self._wait(ToolCall(string(call_id), "write", "edit", arguments))
            case {"mock": "result", "id": call_id, "result": result}:
                return [ToolResult(string(call_id), string(result), _error(message))]
            case {"mock": "end", "reason": "completed" | "failed" | "interrupted" as reason}:
                end = TurnEnd(reason, _error(message), self.last_text if reason == "completed" else None)
                self.last_text = None
                return [end]
            case {"mock": "ready"}:
                return [Ready()]
        return unrecognized(message)

    def allow(self, call_id: str, changes: Json | None) -> list[Output]:
        for name, value in (changes or {}).items():
            match self.waiting_tool, name, value:
                case ("shell", "command", str()) | ("write", "content", str()) | ("write", "paths", [str()]):
                    continue
            changeable = _CHANGEABLE[self.waiting_tool]
            raise Unsupported(f"cannot change '{name}' like that: this call of the mock takes {changeable}")
        return [Send({"call": call_id, "allow": True, "changes": changes or {}})]

    def deny(self, call_id: str, reason: str) -> list[Output]:
        return [Send({"call": call_id, "allow": False})]

    def interrupt(self) -> list[Output]:
        return [Send({"interrupt": True})]

    def _wait(self, call: ToolCall) -> list[Output]:
        self.waiting_tool = call.name
        return [call]


def _error(message: Json) -> str | None:
    return None if message.get("error") is None else string(message["error"])
