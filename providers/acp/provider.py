"""Any agent that speaks version 1 of the Agent Client Protocol.

ACP carries the prompts, the text and the results. Its requests for permission are no complete gate, so an agent that
can is made to ask through a hook instead. The gateway, and not the agent, is believed on usage and failures.
"""

import json
import re
from typing import ClassVar

from pinfold.contract import VERSION
from pinfold.contract.events import MessageChunkEvent, MessageTextEvent, ReasoningEvent
from pinfold.contract.limits import MAX_EVENT_FIELD_CHARS
from pinfold.providers.acp import launch, tools
from pinfold.providers.acp.description import Description
from pinfold.providers.acp.tools import OpenCall
from pinfold.providers.base import AgentSetup, Json, Launch, Output, Provider, Ready, Send, ToolCall, TurnEnd
from pinfold.providers.common import KeptInput, hook_verdict, instructions, notice, string, unrecognized

_INITIALIZE, _OPEN, _PROMPT = 1, 2, 3  # the ids of our requests
_NO_SUCH_METHOD = -32601
_MAX_OPEN_CALLS = 1000
_NOISE = (
    *("available_commands_update", "config_option_update", "current_mode_update", "session_info_update"),
    *("plan", "usage_update", "user_message_chunk"),
)
_STOPS = {
    "end_turn": TurnEnd("completed"),
    "cancelled": TurnEnd("interrupted"),
    "max_tokens": TurnEnd("failed", "the model's reply reached its limit of tokens"),
    "max_turn_requests": TurnEnd("failed", "the agent reached its limit of model calls for one turn"),
    "refusal": TurnEnd("failed", "the model refused to go on"),
}
_WORD_JOINER = "\u2060"  # has no width, and keeps a prompt from being taken for one of the agent's own commands


class AcpProvider(Provider):
    """`kinds.py` makes a subclass for each description. The instances of all behave alike, by `AgentSetup.agent`."""

    description: ClassVar[Description]
    hides_api_errors = True
    tool_kinds = tools.TOOL_KINDS

    session_id: str | None = None  # It becomes `conversation_id` once the agent has something to resume.
    keeper_ask: int | None = None  # the question of the process that puts rewritten files back
    has_prompted: bool = False
    in_turn: bool = False  # Outside a turn, updates only replay the past.
    blocks: int = 0
    message_id: str | None = None
    text: str = ""  # of the block that is streaming
    thought: str = ""
    last_text: str | None = None  # kept only for an output schema
    calls: dict[str, OpenCall] = {}
    held: dict[str, str] = {}  # as JSON: questions of the hook that have overtaken ACP's word of their calls
    breach: str | None = None

    def launch(self, setup: AgentSetup) -> Launch:
        return launch.launch(setup, _agent(setup))

    def greet(self, setup: AgentSetup) -> list[Output]:
        about = {"name": "pinfold", "version": VERSION}
        return _request(_INITIALIZE, "initialize", protocolVersion=1, clientCapabilities={}, clientInfo=about)

    def prompt(self, setup: AgentSetup, text: str, turn_number: int) -> list[Output]:
        if not self.has_prompted and not _agent(setup).system_prompt_file:
            text = "\n\n".join(filter(None, (instructions(setup, schema_is_enforced=False), text)))
        if text.lstrip().startswith(("/", "!")):
            text = _WORD_JOINER + text
        self.has_prompted = self.in_turn = True
        return _request(_PROMPT, "session/prompt", sessionId=self.session_id, prompt=[{"type": "text", "text": text}])

    def read(self, setup: AgentSetup, message: Json) -> list[Output]:
        match message:
            case {"method": "session/update", "params": {"update": dict(update)}}:
                return self._read_update(setup, update) if self.in_turn else []
            case {"pinfoldAsk": int(ask_id), "request": dict(question)}:
                return self._read_question(setup, ask_id, question)
            case {"method": "session/request_permission", "id": request_id, "params": dict(params)}:
                return self._read_permission(setup, request_id, params)
            case {"method": str(), "id": request_id}:
                return _respond(request_id, error={"code": _NO_SUCH_METHOD, "message": "Pinfold has no such method"})
            case {"method": str(method)} if method.startswith("_") or method.count("/") > 1:
                return []  # one maker's extension
            case {"id": int(request_id), "error": dict(error)}:
                detail = json.dumps(error["data"], ensure_ascii=False) if error.get("data") else ""
                failure = TurnEnd("failed", string(f"{error.get('message')} {detail}".strip()))
                return self._end_turn(failure) if request_id == _PROMPT else [failure]
            case {"id": int(request_id), "result": result} if request_id in (_INITIALIZE, _OPEN, _PROMPT):
                return self._read_result(setup, request_id, result or {})
        return unrecognized(message)

    def allow(self, call_id: str, changes: Json | None) -> list[Output]:
        if (call := self.calls.get(call_id)) is None:
            return []
        details = {"updatedInput": call.changed_input(changes)} if changes else {}
        return _decide(call, "allow", permissionDecisionReason="allowed by the policy", **details)

    def deny(self, call_id: str, reason: str) -> list[Output]:
        call = self.calls.get(call_id)
        return _decide(call, "deny", permissionDecisionReason=reason) if call else []

    def interrupt(self) -> list[Output]:
        return [Send({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self.session_id}})]

    def note_retry(self, setup: AgentSetup) -> None:
        """The start of a reply that broke off is no part of the next."""
        if not _agent(setup).continues_replies:
            self.text, self.thought, self.blocks = "", "", self.blocks + 1

    def _read_result(self, setup: AgentSetup, request_id: int, result: Json) -> list[Output]:
        if request_id == _INITIALIZE:
            return self._open(setup, result)
        if request_id == _OPEN:
            self.session_id = self.conversation_id or string(result["sessionId"])
            return [Ready()] if self.keeper_ask is None else _answer(self.keeper_ask, {})
        stop = string(result.get("stopReason") or "none")
        return self._end_turn(
            _STOPS.get(stop) or TurnEnd("failed", f"the agent stopped for the reason {stop!r}"), setup
        )

    def _open(self, setup: AgentSetup, greeting: Json) -> list[Output]:
        if (version := greeting.get("protocolVersion")) != 1:
            return [TurnEnd("failed", string(f"it speaks version {version} of ACP, and Pinfold version 1"))]
        params, abilities = launch.session_params(setup), greeting.get("agentCapabilities") or {}
        if self.conversation_id is None:
            return _request(_OPEN, "session/new", **params)
        if _agent(setup).resume == "auto" and (abilities.get("sessionCapabilities") or {}).get("resume") is not None:
            return _request(_OPEN, "session/resume", sessionId=self.conversation_id, **params)
        if abilities.get("loadSession"):
            return _request(_OPEN, "session/load", sessionId=self.conversation_id, **params)
        return [TurnEnd("failed", "it cannot carry a conversation on in a new process; use fromSessionId")]

    def _end_turn(self, end: TurnEnd, setup: AgentSetup | None = None) -> list[Output]:
        outputs = self._close_blocks(setup)
        if self.breach:
            end = TurnEnd("failed", self.breach)
        elif end.reason == "completed":
            end, self.conversation_id = TurnEnd("completed", output_json=self.last_text), self.session_id
        self.in_turn, self.calls, self.held, self.last_text, self.breach = False, {}, {}, None, None
        return [*outputs, end]

    # Text.

    def _read_update(self, setup: AgentSetup, update: Json) -> list[Output]:
        match update:
            case {"sessionUpdate": "agent_message_chunk" | "agent_thought_chunk" as kind, "content": dict(content)}:
                text, own = string(content.get("text", "")), _agent(setup).own_messages
                message_id = string(update.get("messageId") or "") or None
                if not text or (own and re.match(own, text)):
                    return []
                outputs = self._read_chunk(setup, text, message_id, is_thought=kind == "agent_thought_chunk")
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": call_id}:
                outputs = self._read_call(setup, string(call_id), update)
            case _:
                return [] if update.get("sessionUpdate") in _NOISE else unrecognized(update)
        self.conversation_id = self.session_id
        return outputs

    def _read_chunk(self, setup: AgentSetup, text: str, message_id: str | None, *, is_thought: bool) -> list[Output]:
        goes_on = message_id == self.message_id and not (self.text if is_thought else self.thought)
        outputs = [] if goes_on else self._close_blocks(setup)
        self.message_id = message_id
        if is_thought:
            self.thought = (self.thought + text)[: MAX_EVENT_FIELD_CHARS + 1]  # One over, so that it shows as cut.
            return outputs
        self.text = (self.text + text)[: MAX_EVENT_FIELD_CHARS + 1]
        return [*outputs, MessageChunkEvent(block_id=self._block_id, delta=text)]

    @property
    def _block_id(self) -> str:
        return f"text-{self.blocks}"

    def _close_blocks(self, setup: AgentSetup | None) -> list[Output]:
        """ACP does not mark the end of a text: whatever comes next does."""
        outputs: list[Output] = [ReasoningEvent(content=self.thought)] if self.thought else []
        if self.text:
            outputs.append(MessageTextEvent(block_id=self._block_id, text=self.text))
            self.last_text = self.text if setup and setup.output_schema is not None else None
            self.blocks += 1
        self.text = self.thought = ""
        return outputs

    # Tool calls.

    def _read_call(self, setup: AgentSetup, call_id: str, update: Json) -> list[Output]:
        known = self.calls.get(call_id)
        call = known if known and known.is_reported else (known or _unknown_call()).updated(update)
        if update.get("status") not in ("completed", "failed"):
            if known or len(self.calls) < _MAX_OPEN_CALLS:
                self.calls[call_id] = call
            held = self.held.pop(call_id, None)
            return self._close_blocks(setup) + (self._read_hook(setup, *json.loads(held)) if held else [])
        outputs: list[Output] = [tools.result_of(call_id, update)]
        if not call.is_reported:
            unasked = call.described(setup, _agent(setup), call_id, update.get("rawInput"), waits=False)
            outputs = [unasked, *outputs, *(self._check_gate(setup, unasked) if update["status"] != "failed" else [])]
        self.calls.pop(call_id, None)
        return self._close_blocks(setup) + outputs

    def _check_gate(self, setup: AgentSetup, call: ToolCall) -> list[Output]:
        """A description may promise too much, and a new version of an agent may ask less than the last."""
        agent = _agent(setup)
        if agent.gate != "hook" and call.kind not in agent.asks:
            return []
        message = f"the agent ran a call of {call.name} without asking, though its description says that it asks"
        if not setup.has_policy:
            return notice("unasked_call", message)
        self.breach = f"{message}; the policy cannot hold"
        return self.interrupt()

    def _read_question(self, setup: AgentSetup, ask_id: int, question: Json) -> list[Output]:
        """From the hook, from a plugin of ours, or from `programs/start_agent.py`."""
        match question:
            case {"tool_name": str(), "tool_input": dict()}:
                return self._read_hook(setup, ask_id, question)
            case {"update": {"toolCallId": call_id} as update}:  # a subagent's call, of which ACP says nothing
                return self._read_call(setup, string(call_id), dict(update)) + _answer(ask_id, {})
            case {"start": "forbidden", "path": path} if not self.session_id:
                cure = "remove it, or trust the repository with --trust-workspace or 'options.trustWorkspace'"
                return [TurnEnd("failed", f"it would run code for the repository's {string(path)}; {cure}")]
            case {"start": "keeping"} if not self.session_id:
                self.keeper_ask = ask_id
                return []
            case {"start": "restored"}:
                return [*_answer(ask_id, {}), Ready()]
        return _answer(ask_id, hook_verdict("deny", permissionDecisionReason="Pinfold cannot read this call."))

    def _read_hook(self, setup: AgentSetup, ask_id: int, question: Json) -> list[Output]:
        agent, given = _agent(setup), question["tool_input"]
        call_id = string(question.get("tool_call_id") or question.get("tool_use_id") or f"hook-{ask_id}")
        if question.get("is_announced") and self.in_turn and call_id not in self.calls:
            self.held[call_id] = json.dumps([ask_id, {**question, "is_announced": False}])
            return []  # The text that came before the call is still on its way.
        if call_id in self.calls and self.calls[call_id].is_reported:  # some servers give every call the same id
            return _answer(ask_id, hook_verdict("deny", permissionDecisionReason="Another open call has this id."))
        name = tools.common_name(setup, agent, string(question["tool_name"]))
        patched = tools.patched_files(name, given)
        described = tools.describe(call_id, name, given, setup.root, patched, waits=True)
        self.calls[call_id] = OpenCall(
            input=KeptInput.of(given),
            locations=patched,
            is_reported=True,
            ask_id=ask_id,
            can_change=agent.changes_arguments,
            root=setup.root,
        )
        self.conversation_id = self.session_id
        return [*self._close_blocks(setup), described]

    def _read_permission(self, setup: AgentSetup, request_id: object, params: Json) -> list[Output]:
        update, options = params["toolCall"], {each["kind"]: each["optionId"] for each in params["options"]}
        # Never `always`, after which the agent would not ask again.
        request = json.dumps({"id": request_id, "allow": options.get("allow_once"), "deny": options.get("reject_once")})
        call_id = string(update["toolCallId"])
        call = self.calls.get(call_id, _unknown_call())
        if _agent(setup).gate == "hook":  # The hook is asked as well, and can give a reason.
            return _decide(_unknown_call().model_copy(update={"request": request}), "allow")
        call = call.updated(update).model_copy(update={"request": request, "is_reported": True})
        described = call.described(setup, _agent(setup), call_id, update.get("rawInput"), waits=True)
        if call_id in self.calls and self.calls[call_id].is_reported:  # A second question about one call is a new call.
            call_id = f"{call_id}-{string(str(request_id))}"
            described = ToolCall(call_id, described.name, described.kind, described.arguments)
        self.calls[call_id] = call
        return [*self._close_blocks(setup), described]


def _agent(setup: AgentSetup) -> Description:
    assert setup.agent
    return setup.agent


def _unknown_call() -> OpenCall:
    return OpenCall(input=KeptInput.of({}))


def _decide(call: OpenCall, decision: str, **details: object) -> list[Output]:
    if call.ask_id is not None:
        return _answer(call.ask_id, hook_verdict(decision, **details))
    if call.request is None:
        return []
    request = json.loads(call.request)
    chosen = {"outcome": "selected", "optionId": request[decision]} if request[decision] else {"outcome": "cancelled"}
    return _respond(request["id"], result={"outcome": chosen})


def _request(request_id: int, method: str, **params: object) -> list[Output]:
    return [Send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})]


def _respond(request_id: object, **outcome: object) -> list[Output]:
    return [Send({"jsonrpc": "2.0", "id": request_id, **outcome})]


def _answer(ask_id: int, response: Json) -> list[Output]:
    return [Send({"pinfoldAnswer": ask_id, "response": response})]
