"""An agent's own interactive screen. It runs on a terminal, so all that we hear of it comes from its hooks.

Each hook is a question at the guest's door, and waits for its answer. Claude Code and Codex share their form.
"""

import shlex
from abc import abstractmethod
from typing import ClassVar

from pydantic import BaseModel

from pinfold.contract.events import ChatPromptEvent
from pinfold.providers.base import AgentSetup, Json, Output, Provider, Send, ToolCall, ToolResult
from pinfold.providers.common import (
    FOREVER_SECONDS,
    KeptInput,
    gate_command,
    hook_verdict,
    program_argv,
    string,
    text_block,
    unrecognized,
)

_UNREPORTED = "the agent reported no result"


class HookedCall(BaseModel):
    """A tool call with no result yet."""

    name: str
    input: KeptInput
    root: str  # that a changed path is relative to
    ask_id: int | None  # until the hook has its verdict
    of_subagent: bool  # It may run on in the background, after the reply.


class Screen(Provider):
    """One process of an agent on a terminal. It takes its prompts from the keyboard, and its exit ends the turn."""

    reported_events: ClassVar[tuple[str, ...]] = (
        "SessionStart",
        "UserPromptSubmit",
        "PreCompact",
        "PostToolUse",
        "Stop",
    )
    own_prompts: ClassVar[tuple[str, ...]] = ()  # how those begin that the agent sends to itself
    dialogs: ClassVar[dict[str, str]] = {}  # that no setting skips: a text that each shows, and the keys to press

    is_hooked: bool = False  # A hook has been heard, so tool calls will be too.
    calls: dict[str, HookedCall] = {}

    @abstractmethod
    def describe(self, setup: AgentSetup, hook: Json) -> ToolCall:
        """The call that a PreToolUse hook asks about."""

    @abstractmethod
    def changed_input(self, call: HookedCall, changes: Json) -> Json:
        """The call's whole new input. Raises `Unsupported` if the agent cannot take these changes."""

    @abstractmethod
    def result_of(self, hook: Json) -> ToolResult:
        """What a hook after a tool call reports."""

    @classmethod
    def hooks(cls, setup: AgentSetup, others: Json, **of_the_gate: object) -> Json:
        """The agent's setting for its hooks: `others`, and ours."""
        report = {"type": "command", "command": f"{shlex.join(program_argv(setup, 'ask_hook'))} || true"}
        ours: Json = {event: [{"hooks": [report | {"timeout": FOREVER_SECONDS}]}] for event in cls.reported_events}
        ours["PreToolUse"] = [{"hooks": [gate_hook(setup) | of_the_gate]}]
        return {event: [*others.get(event, ()), *ours.get(event, ())] for event in others | ours}

    def greet(self, setup: AgentSetup) -> list[Output]:
        return []

    def prompt(self, setup: AgentSetup, text: str, turn_number: int) -> list[Output]:
        return []

    def interrupt(self) -> list[Output]:
        return []  # Both agents save their conversation as it grows.

    def read(self, setup: AgentSetup, message: Json) -> list[Output]:
        ask_id, hook = int(message["pinfoldAsk"]), message["request"]
        is_gate = not isinstance(hook, dict) or hook.get("hook_event_name") not in self.reported_events
        try:
            outputs = self._read_call(setup, ask_id, hook) if is_gate else self._read_report(ask_id, hook)
        except (KeyError, TypeError, AttributeError):
            refusal = hook_verdict("deny", permissionDecisionReason="The tool policy could not read this call.")
            return [_answer(ask_id, refusal if is_gate else {}), *unrecognized(message)]
        self.is_hooked = True
        return outputs

    def allow(self, call_id: str, changes: Json | None) -> list[Output]:
        if (call := self.calls.get(call_id)) is None or (ask_id := call.ask_id) is None:
            return []
        # With no verdict, the mode that the person has chosen on the screen still applies, such as planning.
        verdict = hook_verdict("allow", updatedInput=self.changed_input(call, changes)) if changes else {}
        call.ask_id, call.input = None, KeptInput.of({})
        return [_answer(ask_id, verdict)]

    def deny(self, call_id: str, reason: str) -> list[Output]:
        if (call := self.calls.get(call_id)) is None or call.ask_id is None:
            return []
        del self.calls[call_id]
        # Codex takes a denial with a blank reason for a broken hook.
        return [_answer(call.ask_id, hook_verdict("deny", permissionDecisionReason=reason.strip() or "Denied."))]

    def _read_call(self, setup: AgentSetup, ask_id: int, hook: Json) -> list[Output]:
        call = self.describe(setup, hook)
        if call.call_id in self.calls:
            return [_answer(ask_id, hook_verdict("deny", permissionDecisionReason="This call was asked about before."))]
        kept = KeptInput.of(hook["tool_input"])
        self.calls[call.call_id] = HookedCall(
            name=call.name, input=kept, root=setup.root, ask_id=ask_id, of_subagent=bool(hook.get("agent_id"))
        )
        return [call]

    def _read_report(self, ask_id: int, hook: Json) -> list[Output]:
        outputs: list[Output] = []
        event = hook["hook_event_name"]
        is_saved = hook.get("transcript_path") and not hook.get("agent_id")  # and is no side talk or subagent
        match event:
            case "SessionStart" | "PreCompact":
                pass
            case "UserPromptSubmit":
                if not (prompt := string(hook["prompt"])).startswith(self.own_prompts):
                    outputs.append(ChatPromptEvent(text=prompt))
            case "Stop":
                if text := hook.get("last_assistant_message"):
                    outputs += text_block(f"reply-{ask_id}", text, streamed=False)
                outputs += self._close_calls()
            case _:
                outputs.append(result := self.result_of(hook))
                outputs += self.deny(result.call_id, _UNREPORTED)
                self.calls.pop(result.call_id, None)
        # A conversation that has no message yet cannot be resumed.
        if is_saved and (event != "SessionStart" or hook.get("source") == "resume"):
            self.conversation_id = string(hook["session_id"])
        return [*outputs, _answer(ask_id, {})]

    def _close_calls(self) -> list[Output]:
        """No hook follows a call that the person has cancelled, or that the agent itself has refused."""
        over = [call_id for call_id, call in self.calls.items() if call.ask_id is None and not call.of_subagent]
        self.calls = {call_id: call for call_id, call in self.calls.items() if call_id not in over}
        return [ToolResult(call_id, "", _UNREPORTED) for call_id in over]


def gate_hook(setup: AgentSetup) -> Json:
    return {"type": "command", "command": gate_command(setup), "timeout": FOREVER_SECONDS}


def _answer(ask_id: int, response: Json) -> Send:
    return Send({"pinfoldAnswer": ask_id, "response": response})
