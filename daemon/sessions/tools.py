"""The life of a tool call: intent, verdict, perhaps an approval, then a rejection or a start and an end."""

import json
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from pinfold.contract import events
from pinfold.contract.errors import Conflict, InvalidParams, TooLarge
from pinfold.contract.limits import KIB, MAX_EVENT_FIELD_CHARS, MAX_TOOL_RESULT_CHARS, MIB
from pinfold.contract.sessions import Approval, RespondParams, RespondToolParams
from pinfold.daemon.state.policy import judge
from pinfold.daemon.state.records import OpenTool, Record
from pinfold.daemon.store.journal import Journal, clip
from pinfold.providers import client_tools
from pinfold.providers.base import Output, Provider, ToolCall, ToolResult

_MAX_OPEN_CALLS = 1000
_MAX_OPEN_BYTES = 8 * MIB  # they are stored again with every commit


class ToolCalls:
    def __init__(self, record: Record, journal: Journal, tell_agent: Callable[[list[Output]], None]) -> None:
        self._record = record
        self._policy = record.plan.policy
        self._journal = journal
        self._tell_agent = tell_agent

    def request(self, call: ToolCall) -> None:
        turn = self._record.state.turn
        if turn is None or turn.outcome or turn.agent_done or call.call_id in turn.tools:
            if call.waits:
                self._tell_denied(call.call_id, call.ask_id, "no turn is running that could make this call")
            return
        if self._record.plan.client_tools and client_tools.is_carrier(call):
            self._tell_agent(self._provider.allow(call.call_id, None))
            return
        arguments = clip(call.arguments)
        size = len(json.dumps(arguments)) + len(call.name) + len(call.call_id)
        tool = OpenTool(
            name=call.name, kind=call.kind, arguments=arguments, size=size, since=time.time(), ask_id=call.ask_id
        )
        crowded = (
            len(turn.tools) >= _MAX_OPEN_CALLS or size + sum(t.size for t in turn.tools.values()) > _MAX_OPEN_BYTES
        )
        turn.tools[call.call_id] = tool
        self._emit(events.ToolIntentEvent, call.call_id, truncated=arguments != call.arguments)
        action, reason = judge(self._policy, call, self._record.plan.root) if call.waits else ("allow", None)
        if crowded:
            action, reason = "deny", "too many tool calls are open at once"
        elif call.ask_id is not None and (fault := self._unfit_for_client(call.name, call.arguments)):
            action, reason = "deny", fault
        elif call.waits and action != "deny" and not self._within_rate():
            action, reason = "deny", f"over {self._policy.calls_per_minute} tool calls a minute; wait, then try again"
        if action == "deny":
            self._reject(call.call_id, reason or "the session's policy denies this call", tell=call.waits)
        elif action == "ask":
            tool.approval_id = f"{self._record.session.session_id}-{secrets.token_hex(4)}"
            self._emit(events.ApprovalRequestedEvent, call.call_id, approval_id=tool.approval_id, reason=reason)
        else:
            self._emit(events.ToolStartEvent, call.call_id, truncated=arguments != call.arguments)
            if call.waits and call.ask_id is None:
                self._tell_agent(self._provider.allow(call.call_id, None))

    def finish(self, result: ToolResult) -> None:
        tool = self._open.get(result.call_id)
        if tool is None:
            return
        if tool.approval_id:
            self._resolve(result.call_id, False, "the agent gave up waiting")
            self._reject(result.call_id, "the agent gave up waiting", tell=False)
            return
        self._end(result.call_id, result.result, result.error)

    def answer(self, params: RespondToolParams) -> bool:
        """Takes the result of a client's tool. False if no such call is open."""
        tool = self._open.get(params.tool_call_id)
        if tool is None or tool.ask_id is None:
            return False
        if tool.approval_id:
            raise Conflict(f"this call has not started: it waits for the approval {tool.approval_id}")
        if (size := len(params.error or _as_text(params.result))) > MAX_TOOL_RESULT_CHARS:
            raise TooLarge(f"an answer may have {MAX_TOOL_RESULT_CHARS} characters, not {size}; put the bulk in a file")
        self._end(params.tool_call_id, params.result, params.error)
        return True

    def client_is_working(self) -> bool:
        return any(tool.ask_id is not None for tool in self._open.values())

    def approvals(self) -> list[Approval]:
        turn = self._record.state.turn
        return [
            Approval(
                approval_id=tool.approval_id,
                session_id=self._record.session.session_id,
                turn_id=turn.turn_id,
                tool_call_id=call_id,
                tool_name=tool.name,
                tool_kind=tool.kind,
                arguments=tool.arguments,
                expires_at=datetime.fromtimestamp(tool.since + self._policy.approval_timeout, UTC),
            )
            for call_id, tool in self._open.items()
            if turn and tool.approval_id
        ]

    def respond(self, params: RespondParams) -> bool:
        """False if that approval is not open."""
        call_id = next((key for key, tool in self._open.items() if tool.approval_id == params.approval_id), None)
        if call_id is None:
            return False
        if not params.allow:
            if params.arguments is not None:
                raise InvalidParams("'arguments' go only with \"allow\": true")
            self._deny(call_id, params.reason or "the user denied this call")
            return True
        tool = self._open[call_id]
        changes = {name: value for name, value in (params.arguments or {}).items() if tool.arguments.get(name) != value}
        answer: list[Output] = []
        if tool.ask_id is None:
            answer = self._provider.allow(call_id, changes or None)  # first, as it may refuse the changes
        elif fault := self._unfit_for_client(tool.name, tool.arguments | changes):
            raise TooLarge(fault)
        self._resolve(call_id, True, params.reason)
        tool.arguments, tool.since = clip({**tool.arguments, **changes}), time.time()
        self._emit(events.ToolStartEvent, call_id)
        self._tell_agent(answer)
        return True

    def expire_approvals(self) -> None:
        for approval in self.approvals():
            if approval.expires_at.timestamp() <= time.time():
                self._deny(approval.tool_call_id, f"nobody approved it within {self._policy.approval_timeout:g} s")

    def deny_approvals(self, why: str) -> None:
        for approval in self.approvals():
            self._deny(approval.tool_call_id, why)

    def end_all(self, why: str) -> None:
        for call_id in list(self._open):
            self.finish(ToolResult(call_id, "", why))

    @property
    def _open(self) -> dict[str, OpenTool]:
        return self._record.state.turn.tools if self._record.state.turn else {}

    @property
    def _provider(self) -> Provider:
        assert self._record.state.agent, "approvals are closed before the agent goes"
        return self._record.state.agent.provider

    def _within_rate(self) -> bool:
        if self._policy.calls_per_minute is None:
            return True
        recent, now = self._record.state.recent_tool_calls, time.time()
        recent[:] = [at for at in recent if at > now - 60]
        if len(recent) >= self._policy.calls_per_minute:
            return False
        recent.append(now)
        return True

    def _unfit_for_client(self, name: str, arguments: dict[str, Any]) -> str | None:
        if all(tool.name != name for tool in self._record.plan.client_tools):
            return "the client has no tool of that name"
        # The client learns the arguments from an event, and must never run on a part of them.
        room = KIB if self._record.state.log_full else MAX_EVENT_FIELD_CHARS
        return f"the arguments are over {room} characters; send less" if clip(arguments, room) != arguments else None

    def _end(self, call_id: str, result: Any, error: str | None) -> None:
        duration = max(0.0, time.time() - self._open[call_id].since)
        self._emit(events.ToolEndEvent, call_id, result=result, error=error, duration=duration)
        if (ask_id := self._open.pop(call_id).ask_id) is not None:
            self._tell_agent([client_tools.answer(ask_id, error or _as_text(result), is_error=bool(error))])

    def _deny(self, call_id: str, reason: str) -> None:
        self._resolve(call_id, False, reason)
        self._reject(call_id, reason, tell=True)

    def _resolve(self, call_id: str, allow: bool, reason: str | None) -> None:
        tool = self._open[call_id]
        assert tool.approval_id
        event = events.ApprovalResolvedEvent(
            approval_id=tool.approval_id, tool_call_id=call_id, allow=allow, reason=reason
        )
        tool.approval_id = None
        self._journal.emit(event, span=call_id)

    def _reject(self, call_id: str, reason: str, *, tell: bool) -> None:
        self._emit(events.ToolRejectedEvent, call_id, reason=reason)
        ask_id = self._open.pop(call_id).ask_id
        if tell or ask_id is not None:
            self._tell_denied(call_id, ask_id, reason)

    def _tell_denied(self, call_id: str, ask_id: int | None, reason: str) -> None:
        if ask_id is None:
            self._tell_agent(self._provider.deny(call_id, reason))
        else:
            self._tell_agent([client_tools.answer(ask_id, reason, is_error=True)])

    def _emit(self, event_class: type[events.ToolEvent], call_id: str, **fields: Any) -> None:
        tool = self._open[call_id]
        fields["client_tool"] = tool.ask_id is not None
        event = event_class(
            tool_call_id=call_id, tool_name=tool.name, tool_kind=tool.kind, arguments=tool.arguments, **fields
        )
        self._journal.emit(event, span=call_id)


def _as_text(result: Any) -> str:
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
