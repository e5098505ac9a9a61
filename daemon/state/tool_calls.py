"""The open tool calls of a turn: intent, verdict, perhaps an approval, then a rejection or a start and an end.

The functions that take a `Step` are for `machine.py` alone. They return what the agent is to be told.
"""

import json
from datetime import UTC, datetime
from typing import Any

from pinfold.contract import events
from pinfold.contract.errors import Conflict, InvalidParams, TooLarge
from pinfold.contract.limits import KIB, MAX_EVENT_FIELD_CHARS, MAX_TOOL_RESULT_CHARS, MIB
from pinfold.contract.sessions import Approval, RespondParams, RespondToolParams
from pinfold.daemon.state.policy import judge
from pinfold.daemon.state.records import OpenTool, Record, Turn
from pinfold.daemon.state.step import Step, clip
from pinfold.providers import client_tools
from pinfold.providers.base import Output, Provider, ToolCall, ToolResult

_MAX_OPEN_CALLS = 1000
_MAX_OPEN_BYTES = 8 * MIB  # The open calls are stored again with every commit.


def approvals(record: Record) -> list[Approval]:
    turn, deadlines = record.state.turn, approval_deadlines(record)
    return [
        Approval(
            approval_id=tool.approval_id,
            session_id=record.session.session_id,
            turn_id=turn.turn_id,
            tool_call_id=call_id,
            tool_name=tool.name,
            tool_kind=tool.kind,
            arguments=tool.arguments,
            expires_at=datetime.fromtimestamp(deadlines[call_id], UTC),
        )
        for call_id, tool in _open(record).items()
        if turn and tool.approval_id
    ]


def approval_deadlines(record: Record) -> dict[str, float]:
    """By the id of each call that waits for an approval."""
    timeout = record.plan.policy.approval_timeout
    return {call_id: tool.since + timeout for call_id, tool in _open(record).items() if tool.approval_id}


def waits_for_client(turn: Turn) -> bool:
    return any(tool.approval_id or tool.ask_id is not None for tool in turn.tools.values())


def request(step: Step, call: ToolCall) -> list[Output]:
    turn, policy = step.state.turn, step.plan.policy
    if turn is None or not turn.is_open or call.call_id in turn.tools:
        why = "no turn is running that could make this call"
        return _denial(step, call.call_id, call.ask_id, why) if call.waits else []
    if step.plan.client_tools and client_tools.is_carrier(call):
        return _provider(step).allow(call.call_id, None)
    arguments = clip(call.arguments)
    size = len(json.dumps(arguments)) + len(call.name) + len(call.call_id)
    tool = OpenTool(name=call.name, kind=call.kind, arguments=arguments, size=size, since=step.now, ask_id=call.ask_id)
    crowded = len(turn.tools) >= _MAX_OPEN_CALLS or size + sum(t.size for t in turn.tools.values()) > _MAX_OPEN_BYTES
    turn.tools[call.call_id] = tool
    _emit(step, events.ToolIntentEvent, call.call_id, truncated=arguments != call.arguments)
    action, reason = judge(policy, call, step.plan.root) if call.waits else ("allow", None)
    if crowded:
        action, reason = "deny", "too many tool calls are open at once"
    elif call.ask_id is not None and (fault := _unfit_for_client(step.record, call.name, call.arguments)):
        action, reason = "deny", fault
    elif call.waits and action != "deny" and not _within_rate(step):
        action, reason = "deny", f"over {policy.calls_per_minute} tool calls a minute; wait, then try again"
    if action == "deny":
        return _reject(step, call.call_id, reason or "the session's policy denies this call", tell=call.waits)
    if action == "ask" or (call.waits and call.kind in policy.ask_before):
        tool.approval_id = f"{step.record.session.session_id}-{step.new_id(4)}"
        question = {"approval_id": tool.approval_id, "reason": reason, "allowed_by_rules": action == "allow"}
        _emit(step, events.ApprovalRequestedEvent, call.call_id, **question)
        return []
    _emit(step, events.ToolStartEvent, call.call_id, truncated=arguments != call.arguments)
    return _provider(step).allow(call.call_id, None) if call.waits and call.ask_id is None else []


def finish(step: Step, result: ToolResult) -> list[Output]:
    tool = _open(step.record).get(result.call_id)
    if tool is None:
        return []
    if tool.approval_id:
        _resolve(step, result.call_id, False, "the agent gave up waiting")
        return _reject(step, result.call_id, "the agent gave up waiting", tell=False)
    return _end(step, result.call_id, result.result, result.error)


def answer_client_tool(step: Step, params: RespondToolParams) -> list[Output] | None:
    """None if no such call is open."""
    tool = _open(step.record).get(params.tool_call_id)
    if tool is None or tool.ask_id is None:
        return None
    if tool.approval_id:
        raise Conflict(f"this call has not started: it waits for the approval {tool.approval_id}")
    if (size := len(params.error or _as_text(params.result))) > MAX_TOOL_RESULT_CHARS:
        raise TooLarge(f"an answer may have {MAX_TOOL_RESULT_CHARS} characters, not {size}; put the bulk in a file")
    return _end(step, params.tool_call_id, params.result, params.error)


def answer_approval(step: Step, params: RespondParams) -> list[Output] | None:
    """None if that approval is not open."""
    calls = _open(step.record)
    call_id = next((key for key, tool in calls.items() if tool.approval_id == params.approval_id), None)
    if call_id is None:
        return None
    if not params.allow:
        if params.arguments is not None:
            raise InvalidParams("'arguments' go only with \"allow\": true")
        return _deny(step, call_id, params.reason or "the user denied this call")
    tool = calls[call_id]
    changes = {name: value for name, value in (params.arguments or {}).items() if tool.arguments.get(name) != value}
    answer: list[Output] = []
    if tool.ask_id is None:
        answer = _provider(step).allow(call_id, changes or None)  # The provider goes first, as it may refuse changes.
    elif fault := _unfit_for_client(step.record, tool.name, tool.arguments | changes):
        raise TooLarge(fault)
    _resolve(step, call_id, True, params.reason)
    tool.arguments, tool.since = clip({**tool.arguments, **changes}), step.now
    _emit(step, events.ToolStartEvent, call_id)
    return answer


def expire_approvals(step: Step) -> list[Output]:
    why = f"nobody approved it within {step.plan.policy.approval_timeout:g} s"
    expired = [call_id for call_id, deadline in approval_deadlines(step.record).items() if deadline <= step.now]
    return [output for call_id in expired for output in _deny(step, call_id, why)]


def deny_approvals(step: Step, why: str) -> list[Output]:
    return [output for call_id in approval_deadlines(step.record) for output in _deny(step, call_id, why)]


def end_all(step: Step, why: str) -> list[Output]:
    return [output for call_id in list(_open(step.record)) for output in finish(step, ToolResult(call_id, "", why))]


def _open(record: Record) -> dict[str, OpenTool]:
    return record.state.turn.tools if record.state.turn else {}


def _provider(step: Step) -> Provider:
    assert step.state.agent, "approvals are closed before the agent goes"
    return step.state.agent.provider


def _within_rate(step: Step) -> bool:
    if (most := step.plan.policy.calls_per_minute) is None:
        return True
    recent = step.state.recent_tool_calls
    recent[:] = [at for at in recent if at > step.now - 60]
    if len(recent) >= most:
        return False
    recent.append(step.now)
    return True


def _unfit_for_client(record: Record, name: str, arguments: dict[str, Any]) -> str | None:
    if all(tool.name != name for tool in record.plan.client_tools):
        return "the client has no tool of that name"
    # The client learns the arguments from an event, and must never run on a part of them.
    room = KIB if record.state.log_full else MAX_EVENT_FIELD_CHARS
    return f"the arguments are over {room} characters; send less" if clip(arguments, room) != arguments else None


def _end(step: Step, call_id: str, result: Any, error: str | None) -> list[Output]:
    duration = max(0.0, step.now - _open(step.record)[call_id].since)
    _emit(step, events.ToolEndEvent, call_id, result=result, error=error, duration=duration)
    ask_id = _open(step.record).pop(call_id).ask_id
    return [] if ask_id is None else [client_tools.answer(ask_id, error or _as_text(result), is_error=bool(error))]


def _deny(step: Step, call_id: str, reason: str) -> list[Output]:
    _resolve(step, call_id, False, reason)
    return _reject(step, call_id, reason, tell=True)


def _resolve(step: Step, call_id: str, allow: bool, reason: str | None) -> None:
    tool = _open(step.record)[call_id]
    assert tool.approval_id
    event = events.ApprovalResolvedEvent(approval_id=tool.approval_id, tool_call_id=call_id, allow=allow, reason=reason)
    tool.approval_id = None
    step.emit(event, span=call_id)


def _reject(step: Step, call_id: str, reason: str, *, tell: bool) -> list[Output]:
    _emit(step, events.ToolRejectedEvent, call_id, reason=reason)
    ask_id = _open(step.record).pop(call_id).ask_id
    return _denial(step, call_id, ask_id, reason) if tell or ask_id is not None else []


def _denial(step: Step, call_id: str, ask_id: int | None, reason: str) -> list[Output]:
    if ask_id is None:
        return _provider(step).deny(call_id, reason)
    return [client_tools.answer(ask_id, reason, is_error=True)]


def _emit(step: Step, event_class: type[events.ToolEvent], call_id: str, **fields: Any) -> None:
    tool = _open(step.record)[call_id]
    fields["client_tool"] = tool.ask_id is not None
    event = event_class(
        tool_call_id=call_id, tool_name=tool.name, tool_kind=tool.kind, arguments=tool.arguments, **fields
    )
    step.emit(event, span=call_id)


def _as_text(result: Any) -> str:
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
