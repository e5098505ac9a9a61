"""Codex, over its app-server protocol."""

from pinfold.contract import VERSION
from pinfold.contract.events import MessageChunkEvent, ReasoningEvent
from pinfold.providers.base import AgentSetup, Binary, Json, Launch, Output, Provider, Ready, Send, TurnEnd
from pinfold.providers.codex import launch, tools
from pinfold.providers.codex.calls import Calls, refuse_hook
from pinfold.providers.codex.screen import CodexScreen
from pinfold.providers.common import failure_reason, notice, string, text_block, unrecognized

_APPROVALS = (
    "item/commandExecution/requestApproval",
    "item/fileChange/requestApproval",
    "mcpServer/elicitation/request",
)
# Bulky, and repeated by the finished item.
_UNWANTED = ("turn/diff/updated", "item/commandExecution/outputDelta", "item/reasoning/summaryTextDelta")
_NOISE_PREFIXES = (
    "account/",
    "deprecationNotice",
    "hook/",
    "item/",
    "mcpServer/",
    "model/",
    "rawResponse",
    "remoteControl/",
    "serverRequest/",
    "skills/",
    "thread/",
    "turn/",
)
_QUIET_ITEMS = ("userMessage", "hookPrompt", "agentMessage", "reasoning", "plan", "contextCompaction")


class CodexProvider(Provider):
    binary = Binary(
        "codex",
        "codex",
        package="codex_cli_bin",
        path="bin/codex",
        bundle_marker="codex-package.json",
        oldest_version="0.154.0",
        npm_package="@openai/codex",
        npm_path="vendor/*/bin/codex",
    )
    tested_version = "0.173.0"
    vendor = "openai"
    option_names = frozenset({"trust_workspace", "user_instructions", "mcp_servers"})
    tool_kinds = {"Bash": "execute", "apply_patch": "edit", "view_image": "read"}
    conversation_folder = ".codex/sessions"
    screen = CodexScreen

    resumed: bool = False
    turn_id: str | None = None
    interrupt_owed: bool = False  # asked for before codex named the turn
    streamed_block: str | None = None
    last_text: str | None = None  # kept only for an output schema
    calls: Calls = Calls()

    def launch(self, setup: AgentSetup) -> Launch:
        return launch.launch(setup)

    def greet(self, setup: AgentSetup) -> list[Output]:
        capabilities = {"experimentalApi": True, "optOutNotificationMethods": list(_UNWANTED)}
        hello = {"clientInfo": {"name": "pinfold", "version": VERSION}, "capabilities": capabilities}
        thread = launch.thread_params(setup)
        self.resumed = self.conversation_id is not None
        self.calls.root = setup.root
        if self.resumed:
            # The thread may have been saved under another root. On a resume, `cwd` does not trust the repository.
            saved = {"threadId": self.conversation_id, "excludeTurns": True, "cwd": setup.root}
            opening = _request("thread/resume", thread | saved)
        else:
            opening = _request("thread/start", thread | {"experimentalRawEvents": True})
        skills = _request("skills/extraRoots/set", launch.skill_roots())
        return [_request("initialize", hello), Send({"method": "initialized"}), skills, opening]

    def prompt(self, setup: AgentSetup, text: str, turn_number: int) -> list[Output]:
        turn: Json = {"threadId": self.conversation_id, "input": [{"type": "text", "text": text}], "summary": "auto"}
        if launch.enforces_schema(setup):
            turn["outputSchema"] = setup.output_schema
        self.interrupt_owed = False
        outputs: list[Output] = [_request("turn/start", turn)]
        if self.resumed and turn_number == 0 and (instructions := launch.developer_instructions(setup)):
            # A fork's thread has the instructions of the session that began it, whatever thread/resume is given.
            item = {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": instructions}]}
            outputs.insert(0, _request("thread/inject_items", {"threadId": self.conversation_id, "items": [item]}))
        return outputs

    def read(self, setup: AgentSetup, message: Json) -> list[Output]:
        match message:
            case {"pinfoldAsk": int(ask_id)}:
                return self._read_ask(ask_id, message)
            case {"method": method, "id": int() | str() as request_id}:
                request_id = string(request_id) if isinstance(request_id, str) else request_id
                if method in _APPROVALS:
                    return self.calls.approval_requested(request_id, message["params"])
                error = {"code": -32601, "message": "Nobody is here to answer. Go on with your own best judgement."}
                return [Send({"id": request_id, "error": error}), *unrecognized(message)]
            case {"method": str(method), "params": dict(params)}:
                outputs = self._read_notification(setup, method, params)
                return unrecognized(message) if outputs is None else outputs
            case {"id": "thread/start" | "thread/resume", "result": {"thread": {"id": thread_id}}}:
                self.conversation_id = string(thread_id)
                return [Ready()]
            case {"id": "initialize" | "thread/start" | "thread/resume" | "turn/start", "error": {"message": error}}:
                return [TurnEnd("failed", string(error))]
            case {"id": "initialize" | "skills/extraRoots/set" | "turn/start" | "thread/inject_items", "result": _}:
                return []
            case {"id": "turn/interrupt"}:
                return []
        return unrecognized(message)

    def allow(self, call_id: str, changes: Json | None) -> list[Output]:
        return self.calls.allow(call_id, changes)

    def deny(self, call_id: str, reason: str) -> list[Output]:
        return self.calls.deny(call_id, reason)

    def interrupt(self) -> list[Output]:
        self.interrupt_owed = self.turn_id is None
        if self.interrupt_owed:
            return []
        return [_request("turn/interrupt", {"threadId": self.conversation_id, "turnId": self.turn_id})]

    def _read_ask(self, ask_id: int, message: Json) -> list[Output]:
        if self.turn_id is None:
            return refuse_hook(ask_id, "The turn is over.")
        try:
            return self.calls.hook_asked(ask_id, message["request"])
        except (KeyError, TypeError):
            return [*refuse_hook(ask_id, "The tool policy could not read this call."), *unrecognized(message)]

    def _read_notification(self, setup: AgentSetup, method: str, params: Json) -> list[Output] | None:
        """None for one that we do not know."""
        match method, params:
            case "item/started", {"item": {"type": kind} as item} if kind in tools.ITEM_TYPES:
                self.calls.item_started(item)
                return []
            case "item/completed", {"item": {"type": kind} as item} if kind in tools.ITEM_TYPES:
                return self.calls.item_completed(item)
            case _, {"threadId": str(thread_id)} if self.conversation_id not in (None, thread_id):
                return []  # a subagent's
            case "item/agentMessage/delta", {"itemId": item_id, "delta": delta}:
                chunk = MessageChunkEvent(block_id=string(item_id), delta=string(delta))
                self.streamed_block = chunk.block_id
                return [chunk]
            case "item/completed", {"item": dict(item)}:
                return self._read_item(setup, item)
            case "rawResponseItem/completed", {"item": dict(item)}:
                return self.calls.raw_item(item)
            case "thread/tokenUsage/updated", _:  # it comes when the calls of one model reply are done
                return self.calls.close_unstarted()
            case "turn/started", {"turn": {"id": turn_id}}:
                self.turn_id = string(turn_id)
                return self.interrupt() if self.interrupt_owed else []
            case "turn/completed", _:
                return self._end_turn(params["turn"])
            case "error", {"error": error}:  # a final one is repeated by turn/completed
                return notice("retry", _error_text(error)) if params.get("willRetry") else []
            case ("warning", {"message": text}) | ("configWarning", {"summary": text}):
                return _warning(string(text))
            case "model/rerouted", _:
                return notice("model_fallback", string(f"the vendor answered with {params.get('toModel')} instead"))
            case "mcpServer/startupStatus/updated", {"status": "failed"}:
                return notice("mcp", string(params.get("error") or f"{params.get('name')} did not start"))
        return [] if method.startswith(_NOISE_PREFIXES) else None

    def _read_item(self, setup: AgentSetup, item: Json) -> list[Output] | None:
        match item:
            case {"type": "agentMessage", "id": item_id, "text": text} if text:
                outputs = text_block(string(item_id), text, streamed=item_id == self.streamed_block)
                if setup.output_schema is not None:
                    self.last_text = string(text)
                return outputs
            case {"type": "reasoning"} if parts := item.get("summary") or item.get("content"):
                return [ReasoningEvent(content="\n\n".join(map(string, parts)))]
        return [] if item.get("type") in _QUIET_ITEMS else None

    def _end_turn(self, turn: Json) -> list[Output]:
        error = turn.get("error")
        if turn["status"] == "interrupted":
            end = TurnEnd("interrupted")
        elif turn["status"] == "completed" and not error:
            end = TurnEnd("completed", output_json=self.last_text)
        else:
            end = TurnEnd(failure_reason(_http_status(error)), _error_text(error) if error else "the turn failed")
        self.turn_id = self.streamed_block = self.last_text = None
        return [*self.calls.end_turn(), end]


def _request(method: str, params: Json) -> Send:
    """No two requests of one method are ever open, so the method serves as the id."""
    return Send({"id": method, "method": method, "params": params})


def _warning(text: str) -> list[Output]:
    if "bypass-hook-trust" in text:  # about our own hook
        return []
    if text.startswith("Project-local config"):  # the cure that codex names is out of the user's reach
        return notice("warning", "the repository's .codex settings are ignored: set options.trustWorkspace to use them")
    return notice("warning", text)


def _error_text(error: Json) -> str:
    return ": ".join(string(part) for part in (error["message"], error.get("additionalDetails")) if part)


def _http_status(error: object) -> object:
    match error:
        case {"codexErrorInfo": "unauthorized"}:
            return 401
        case {"codexErrorInfo": "usageLimitExceeded" | "rateLimitExceeded"}:
            return 429
        case {"codexErrorInfo": dict(info)}:
            return next((detail.get("httpStatusCode") for detail in info.values() if isinstance(detail, dict)), None)
    return None
