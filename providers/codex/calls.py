"""Follows each of Codex's tool calls from the model's wish to its result.

Codex tells of a call in up to four ways, and none of them covers every call:

- The hook asks first, and can give a reason or new arguments. But codex goes ahead if a hook breaks.
- An item follows, if the call gets to run, and brings the result.
- An approval request comes after the item starts. It cannot fail open, so it backs up the hook.
- Raw model items are the only trace of a call that codex itself refuses. A resumed thread has none.
"""

from typing import Literal

from pydantic import BaseModel

from pinfold.contract import layout
from pinfold.contract.errors import Unsupported
from pinfold.providers.base import Json, Output, Send, ToolCall, ToolResult
from pinfold.providers.codex import tools
from pinfold.providers.common import KeptInput, content_text, hook_verdict, string

_SCRIPT_TOOL = "exec"  # in code mode, the model calls the other tools from JavaScript
_POLLING_TOOLS = ("wait", "write_stdin")  # with terminals off, these only wait for an earlier call
_SCRIPT_FAILED = "Script failed"
_MAX_SHOWN_CHARS = 4096


class _Call(BaseModel):
    name: str
    input: KeptInput
    stage: Literal["unasked", "waiting", "allowed", "denied"]
    asker: Literal["hook", "approval", "elicitation"] = "hook"
    request_id: int | str = 0
    started: bool = False  # it has an item
    mcp_tool: str | None = None  # until its approval is requested, since that request names no item


class _RawCall(BaseModel):
    name: str
    input: str


class Calls(BaseModel):
    root: str = layout.WORKSPACE  # codex's working directory
    open: dict[str, _Call] = {}
    unseen: dict[str, _RawCall] = {}  # made by the model, and known from nothing else so far

    def hook_asked(self, ask_id: int, request: Json) -> list[Output]:
        call, kept = tools.describe_hook(request, self.root), KeptInput.of(request["tool_input"])
        if call.call_id in self.open:
            return refuse_hook(ask_id, "This call has been asked about already.")
        self._add(call.call_id, _Call(name=call.name, input=kept, stage="waiting", request_id=ask_id))
        return [call]

    def item_started(self, item: Json) -> None:
        call_id = string(item["id"])
        mcp_tool = string(f"{item['server']} {item['tool']}") if item["type"] == "mcpToolCall" else None
        if call_id not in self.open:
            name, tool_input = tools.item_input(item, self.root)
            self._add(call_id, _Call(name=name, input=KeptInput.of(tool_input), stage="unasked"))
        self.open[call_id].started, self.open[call_id].mcp_tool = True, mcp_tool

    def approval_requested(self, request_id: int | str, params: Json) -> list[Output]:
        if "itemId" in params:
            return self._approve(params["itemId"], "approval", request_id)
        tool = f"{params.get('serverName')} {(params.get('_meta') or {}).get('tool_name')}"
        candidates = [call_id for call_id, call in self.open.items() if call.mcp_tool == tool]
        # If it could be either, it must not ride on the verdict for another call.
        call_id = min(candidates, key=lambda candidate: self.open[candidate].stage == "allowed", default="")
        return self._approve(call_id, "elicitation", request_id)

    def item_completed(self, item: Json) -> list[Output]:
        result = tools.item_result(item)
        if (call := self.open.get(result.call_id)) is None:
            return []
        late = [self._describe(result.call_id, call, waits=False)] if call.stage == "unasked" else []
        del self.open[result.call_id]
        return [*late, result]

    def raw_item(self, item: Json) -> list[Output]:
        match item:
            case {"type": "function_call" | "custom_tool_call", "name": name} if name not in _POLLING_TOOLS:
                shown = string(item.get("input", item.get("arguments")))[:_MAX_SHOWN_CHARS]
                if (call_id := string(item["call_id"])) not in self.open:
                    self.unseen[call_id] = _RawCall(name=string(name), input=shown)
            case {"type": "function_call_output" | "custom_tool_call_output"}:
                return self._raw_output(string(item["call_id"]), content_text(item["output"]))
        return []

    def close_unstarted(self, error: str = "codex refused the call, or could not start it") -> list[Output]:
        """The model's calls are done: those that were allowed and have no item will never get one."""
        over = {key: call for key, call in self.open.items() if call.stage == "allowed" and not call.started}
        self.open = {key: call for key, call in self.open.items() if key not in over}
        return [ToolResult(key, "", error if tools.has_item(call.name) else None) for key, call in over.items()]

    def allow(self, call_id: str, changes: Json | None) -> list[Output]:
        if (call := self.open.get(call_id)) is None or call.stage != "waiting":
            return []
        if call.asker != "hook":
            if changes:
                raise Unsupported("codex can no longer change this call: allow it as it is, or deny it")
            answer = _decision(call.asker, call.request_id, accept=True)
        elif changes:
            verdict = hook_verdict("allow", updatedInput=tools.changed_input(call.name, call.input, changes))
            answer = _hook_answer(call.request_id, verdict)
        else:
            answer = _hook_answer(call.request_id, {})
        call.stage = "allowed"
        return answer

    def deny(self, call_id: str, reason: str) -> list[Output]:
        if (call := self.open.get(call_id)) is None or call.stage != "waiting":
            return []
        call.stage, call.input = "denied", KeptInput.of({})  # kept, in case codex ignores the hook's answer
        if call.asker == "hook":
            return refuse_hook(call.request_id, reason)
        return _decision(call.asker, call.request_id, accept=False)

    def end_turn(self) -> list[Output]:
        """A script may outlive its turn; its calls must not wait for ever."""
        refusals = [output for call_id in list(self.open) for output in self.deny(call_id, "The turn is over.")]
        self.open, self.unseen = {}, {}
        return refusals

    def _add(self, call_id: str, call: _Call) -> None:
        self.open[call_id] = call
        if self.unseen.pop(call_id, None) is None:  # then a script made it, and has shown what it does
            self.unseen = {key: raw for key, raw in self.unseen.items() if raw.name != _SCRIPT_TOOL}

    def _describe(self, call_id: str, call: _Call, *, waits: bool) -> ToolCall:
        return tools.describe(call_id, call.name, call.input.shown(), self.root, waits=waits)

    def _approve(self, call_id: str, asker: Literal["approval", "elicitation"], request_id: int | str) -> list[Output]:
        if (call := self.open.get(call_id)) is None or call.stage == "denied":
            return _decision(asker, request_id, accept=False)
        if call.stage == "allowed":
            call.mcp_tool = None
            return _decision(asker, request_id, accept=True)
        if call.stage == "unasked" and call.input.large_fields:  # policy could not see what it approves
            return _decision(asker, request_id, accept=False)
        outputs: list[Output] = [self._describe(call_id, call, waits=True)] if call.stage == "unasked" else []
        call.stage, call.asker, call.request_id, call.mcp_tool = "waiting", asker, request_id, None
        return outputs

    def _raw_output(self, call_id: str, text: str) -> list[Output]:
        script_error = text.partition("Script error:\n")[2] or text if text.startswith(_SCRIPT_FAILED) else None
        if raw := self.unseen.pop(call_id, None):
            error = script_error if raw.name == _SCRIPT_TOOL else text
            if not error:
                return []
            return [ToolCall(call_id, raw.name, "other", {"input": raw.input}, False), ToolResult(call_id, "", error)]
        if (call := self.open.get(call_id)) and call.stage == "allowed" and not call.started:
            del self.open[call_id]
            return [ToolResult(call_id, "", text) if tools.has_item(call.name) else ToolResult(call_id, text)]
        return self.close_unstarted(script_error) if script_error else []


def refuse_hook(ask_id: int | str, reason: str) -> list[Output]:
    # Codex takes a denial with a blank reason for a broken hook.
    return _hook_answer(ask_id, hook_verdict("deny", permissionDecisionReason=reason.strip() or "Denied."))


def _hook_answer(ask_id: int | str, response: Json) -> list[Output]:
    return [Send({"pinfoldAnswer": ask_id, "response": response})]


def _decision(asker: str, request_id: int | str, *, accept: bool) -> list[Output]:
    word = "accept" if accept else "decline"
    return [Send({"id": request_id, "result": {"decision": word} if asker == "approval" else {"action": word}})]
