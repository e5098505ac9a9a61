"""Claude Code, over its stream-json protocol. A PreToolUse hook holds every tool call until we decide."""

import json

from pinfold.contract.events import MessageChunkEvent, ReasoningEvent
from pinfold.providers.base import AgentSetup, Binary, Json, Launch, Output, Provider, Ready, Send, TurnEnd
from pinfold.providers.claude import launch
from pinfold.providers.claude.screen import ClaudeScreen
from pinfold.providers.claude.tools import BUILT_IN_TOOLS, OpenCall, describe, result_of
from pinfold.providers.common import KeptInput, failure_reason, hook_verdict, notice, string, text_block, unrecognized

_OUTPUT_TOOL = "StructuredOutput"  # it carries the answer and does nothing, so it is not shown as a tool
_MODEL_ALIASES = ("default", "best", "opus", "opusplan", "sonnet", "haiku", "fable")
_NOISE = (
    "system",
    "stream_event",
    "keep_alive",
    "tool_progress",
    "tool_use_summary",
    "command_lifecycle",
    "rate_limit_event",
    "control_response",
    "control_cancel_request",
)


class ClaudeProvider(Provider):
    binary = Binary(
        "claude",
        extra="claude",
        package="claude_agent_sdk",
        path="_bundled/claude",
        oldest_version="2.1.283",
        npm_package="@anthropic-ai/claude-code",
        npm_path="claude",
    )
    tested_version = "2.1.358"
    vendor = "anthropic"
    option_names = frozenset({"trust_workspace", "user_instructions", "mcp_servers"})
    tool_kinds = BUILT_IN_TOOLS
    conversation_folder = ".claude/projects"
    screen = ClaudeScreen

    block_id: str | None = None  # of the text that is streaming
    calls: dict[str, OpenCall] = {}

    @classmethod
    def is_model_alias(cls, model: str) -> bool:
        return model.lower() in _MODEL_ALIASES or model.lower().endswith("[1m]")

    def launch(self, setup: AgentSetup) -> Launch:
        return launch.launch(setup, self.conversation_id)

    def greet(self, setup: AgentSetup) -> list[Output]:
        return _request(launch.initialize_request(setup))

    def prompt(self, setup: AgentSetup, text: str, turn_number: int) -> list[Output]:
        # `client_composed` keeps /commands and @files from being interpreted.
        return [Send({"type": "user", "client_composed": True, "message": {"role": "user", "content": text}})]

    def read(self, setup: AgentSetup, message: Json) -> list[Output]:
        from_subagent = message.get("parent_tool_use_id") is not None
        match message:
            case {"type": "stream_event", "event": event} if not from_subagent:
                return self._read_stream(event, message)
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                # An API error also comes as the assistant's text; the result line reports it.
                return self._read_blocks(blocks, message, speaks=not from_subagent and not message.get("error"))
            case {"type": "user", "message": {"content": content}}:
                return self._read_results(setup, content) if isinstance(content, list) else []
            case {"type": "control_request", "request_id": request_id, "request": dict(request)}:
                return self._read_request(setup, string(request_id), request)
            case {"type": "control_response", "response": {"request_id": "initialize", "subtype": subtype} as response}:
                return [Ready() if subtype == "success" else TurnEnd("failed", string(response.get("error", "")))]
            case {"type": "result"}:
                return self._read_result(setup, message)
            case {"type": "system", "subtype": "init", "session_id": session_id} if not from_subagent:
                failed = [server["name"] for server in message.get("mcp_servers", ()) if server["status"] == "failed"]
                self.conversation_id = string(session_id)
                return notice("mcp", string(f"MCP servers that did not start: {failed}")) if failed else []
            case {"type": "system", "subtype": "api_retry"}:
                cause = message.get("error_status") or "no answer"
                return notice("retry", string(f"the model call failed ({cause}); retry {message.get('attempt')}"))
            case {"type": "system", "subtype": str(subtype)} if "fallback" in subtype and "no_fallback" not in subtype:
                return notice("model_fallback", string(message.get("content") or subtype))
        return [] if message.get("type") in _NOISE else unrecognized(message)

    def allow(self, call_id: str, changes: Json | None) -> list[Output]:
        if (call := self.calls.get(call_id)) is None:
            return []
        answer = hook_verdict("allow", updatedInput=call.changed_input(changes)) if changes else hook_verdict("allow")
        call.allowed = True
        return _respond(call.request_id, answer)

    def deny(self, call_id: str, reason: str) -> list[Output]:
        if (call := self.calls.get(call_id)) is None:
            return []
        return _respond(call.request_id, hook_verdict("deny", permissionDecisionReason=reason))

    def interrupt(self) -> list[Output]:
        return _request({"subtype": "interrupt", "cancel_queued": True})

    def _read_stream(self, event: Json, line: Json) -> list[Output]:
        match event:
            case {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}} if text:
                chunk = MessageChunkEvent(block_id=self.block_id or string(line["uuid"]), delta=string(text))
                self.block_id = chunk.block_id
                return [chunk]
            case {"type": "content_block_start" | "message_stop"}:
                self.block_id = None
        return []

    def _read_blocks(self, blocks: list[Json], line: Json, *, speaks: bool) -> list[Output]:
        outputs: list[Output] = []
        block_id, calls = self.block_id, {}
        for index, block in enumerate(blocks):
            match block:
                case {"type": "text", "text": text} if speaks and text and not line.get("aborted"):
                    outputs += text_block(block_id or f"{string(line['uuid'])}-{index}", text, streamed=bool(block_id))
                    block_id = None
                case {"type": "thinking", "thinking": thinking} if speaks and thinking:
                    outputs.append(ReasoningEvent(content=string(thinking)))
                case {"type": "tool_use", "id": call_id, "name": name, "input": tool_input} if name != _OUTPUT_TOOL:
                    calls[string(call_id)] = OpenCall(name=string(name), input=KeptInput.of(tool_input))
        self.block_id, self.calls = block_id, calls | self.calls  # the hook may have asked already
        return outputs

    def _read_results(self, setup: AgentSetup, blocks: list[Json]) -> list[Output]:
        outputs: list[Output] = []
        finished = {string(block["tool_use_id"]): block for block in blocks if block["type"] == "tool_result"}
        for call_id, block in finished.items():
            if (call := self.calls.get(call_id)) is None:
                continue
            if call.request_id is None:  # Claude refused it before asking us
                outputs.append(describe(call_id, call.name, call.input.shown(), setup.root, waits=False))
            outputs.append(result_of(call_id, call.name, block))
        self.calls = {call_id: call for call_id, call in self.calls.items() if call_id not in finished}
        return outputs

    def _read_request(self, setup: AgentSetup, request_id: str, request: Json) -> list[Output]:
        match request:
            case {"subtype": "hook_callback", "input": {"tool_name": name}} if name == _OUTPUT_TOOL:
                return _respond(request_id, hook_verdict("allow"))
            case {
                "subtype": "hook_callback",
                "input": {"tool_use_id": str(call_id), "tool_name": str(name), "tool_input": dict(tool_input)} as hook,
            }:
                folder = string(hook.get("cwd", setup.root))
                call = describe(string(call_id), string(name), tool_input, setup.root, folder, waits=True)
                self.calls[call.call_id] = OpenCall(
                    name=call.name, input=KeptInput.of(tool_input), request_id=request_id, root=setup.root
                )
                return [call]
            case {"subtype": "can_use_tool", "tool_use_id": str(call_id), "input": tool_input}:
                # Some calls, such as an edit under .git, are asked about again after the hook.
                if call_id in self.calls and self.calls[call_id].allowed:
                    return _respond(request_id, {"behavior": "allow", "updatedInput": tool_input})
                return _respond(request_id, {"behavior": "deny", "message": "This call did not pass the tool policy."})
        refusal = {"subtype": "error", "request_id": request_id, "error": "Pinfold cannot answer this request."}
        return [Send({"type": "control_response", "response": refusal}), *unrecognized(request)]

    def _read_result(self, setup: AgentSetup, result: Json) -> list[Output]:
        outputs: list[Output]
        if result.get("terminal_reason") in ("aborted_streaming", "aborted_tools"):
            outputs = [TurnEnd("interrupted")]
        elif result.get("subtype") != "success" or result.get("is_error") is not False:
            error = result.get("result") or "; ".join(map(str, result.get("errors") or [result.get("subtype")]))
            if result.get("api_error_status") == 404:  # its own words blame the model alone
                error = f"{error} The model API answered 404; check the base URL too."
            outputs = [TurnEnd(failure_reason(result.get("api_error_status")), string(str(error)))]
        elif setup.output_schema is None:
            outputs = [TurnEnd("completed")]
        elif "structured_output" in result:
            # The other agents give it as their last text, so this one does too.
            output = string(json.dumps(result["structured_output"], ensure_ascii=False))
            outputs = [
                *text_block(string(result["uuid"]), output, streamed=False),
                TurnEnd("completed", output_json=output),
            ]
        else:
            outputs = [TurnEnd("completed", output_json=string(result.get("result") or "") or None)]
        self.block_id, self.calls = None, {}
        return outputs


def _request(request: Json) -> list[Output]:
    return [Send({"type": "control_request", "request_id": request["subtype"], "request": request})]


def _respond(request_id: str | None, answer: Json) -> list[Output]:
    response = {"subtype": "success", "request_id": request_id, "response": answer}
    return [Send({"type": "control_response", "response": response})]
