"""Events and results as lines for people. The text is still raw here; `output.inert` makes it safe."""

import json
from pathlib import Path

from pinfold.cli.output import one_line
from pinfold.client.job_result import AttemptResult, CheckResult, JobResult
from pinfold.contract import events
from pinfold.contract.files import ChangedFile
from pinfold.contract.usage import Usage

_LINES_SHOWN = 6
_CHECK_LINES_SHOWN = 30
_CHARS_SHOWN = 200
_FILES_SHOWN = 50


def describe(event: events.Event) -> tuple[str, str] | None:
    """Text and style, for an event that deserves a line."""
    match event:
        case events.SessionStartedEvent():
            return f"{event.kind} on {event.backend}, session {event.session_id}", "dim"
        case events.SessionProgressEvent() if event.stage != "ready":
            return _labelled(f"{event.stage}: ", event.message), "dim"
        case events.ReasoningEvent() if event.is_complete and event.content.strip():
            return _labelled("thinking: ", _excerpt(event.content)), "dim italic"
        case events.MessageTextEvent() if event.text.strip():
            return _labelled("agent: ", event.text), ""
        case events.ToolStartEvent():
            return _labelled(f"{one_line(event.tool_name)}: ", _excerpt(subject_of(event))), "cyan"
        case events.ToolEndEvent():
            result = event.result if isinstance(event.result, str | None) else json.dumps(event.result)
            parts = dict.fromkeys(part.strip("\n") for part in (result, event.error) if part and part.strip())
            if parts:
                return _indented("  | ", _excerpt("\n".join(parts))), "red" if event.error else "dim"
        case events.ToolRejectedEvent():
            call = f"{one_line(event.tool_name)}: {_excerpt(subject_of(event))}"
            return _labelled("denied ", f"{call}\n{event.reason}"), "yellow"
        case events.NetworkBlockedEvent():
            return _labelled(f"blocked {one_line(event.host)}:{event.port}: ", event.message), "yellow"
        case events.ErrorEvent() if event.recoverable:
            return _labelled("warning: ", _excerpt(event.message)), "yellow"
        case events.ErrorEvent():
            return _labelled("error: ", _excerpt(event.message)), "red"
    return None


def subject_of(call: events.ToolEvent) -> str:
    match call.arguments:
        case {"command": str(command)} if call.tool_kind == "execute":
            return command
        case {"paths": list(paths)} if paths:
            return ", ".join(one_line(str(path)) for path in paths)
    return json.dumps(call.arguments, ensure_ascii=False)


def describe_question(request: events.ApprovalRequestedEvent) -> str:
    """Nothing is left out, since the person answers for all of it."""
    lines = [f"The agent wants to use {one_line(request.tool_name)}:", _indented("  | ", subject_of(request))]
    for name, value in request.arguments.items():
        if request.tool_kind in ("execute", "read", "edit") and name not in ("command", "paths"):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            lines.append(_indented("  | ", f"{name}: {text}"))
    if request.truncated:
        lines.append("The call is too long to show in full.")
    if request.reason:
        lines.append(_labelled("Why you are asked: ", request.reason))
    return "\n".join(lines)


def describe_usage(usage: Usage) -> str:
    cost = "cost unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"
    cached = f" ({usage.cached_input_tokens:,} cached)" if usage.cached_input_tokens else ""
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out, {cost}"


def summarize(result: JobResult, out: Path | None) -> str:
    count = len(result.files)
    lines = ["", *_compare(result.attempts), ""] if len(result.attempts) > 1 else [""]
    lines += [f"{result.reason}: {count} file{'' if count == 1 else 's'} changed, {describe_usage(result.usage)}"]
    lines += map(_describe_file, result.files[:_FILES_SHOWN])
    if count > _FILES_SHOWN:
        lines.append(f"  and {count - _FILES_SHOWN} more")
    if result.check:
        lines += _describe_check(result.check)
    if result.sensitive_files:
        lines.append(f"tests or CI files changed: {_list_paths(result.sensitive_files)}")
    if result.applied:
        lines.append("the patch is applied")
    if result.error:
        lines.append(_labelled("error: ", result.error))
    lines.append(f"session {result.session_id} on {result.backend}" + (f"; results in {out}" if out else ""))
    return "\n".join(lines)


def attempt_name(agent: str, session_id: str | None) -> str:
    return f"{agent} {session_id[:6]}" if session_id else agent


def _compare(attempts: list[AttemptResult]) -> list[str]:
    rows = [["attempt", "verdict", "ended", "turns", "cost", "time", "patch", "files", "in common", ""]]
    for each in attempts:
        cost = "unknown" if each.usage.cost_usd is None else f"${each.usage.cost_usd:.4f}"
        outcome = [attempt_name(each.agent, each.session_id), each.verdict or "-", each.reason, str(each.turns)]
        size = [f"{each.patch_bytes:,} B", str(len(each.files)), str(len(each.files_in_common))]
        rows.append([*outcome, cost, f"{each.duration:.0f}s", *size, "winner" if each.winner else ""])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _describe_check(check: CheckResult) -> list[str]:
    line = f"verdict: {check.verdict}"
    if check.command is not None:
        after = "no result" if check.after is None else f"exit {check.after}"
        line += f"; `{one_line(check.command)}` gave exit {check.before} before, and {after} after"
    lines = [line]
    if check.protected_files:
        lines.append(f"protected files changed: {_list_paths(check.protected_files)}")
    if check.after != 0 and check.output.strip():
        lines.append(_indented("  | ", _excerpt(check.output, _CHECK_LINES_SHOWN)))
    return lines


def _list_paths(paths: list[str]) -> str:
    more = f" and {len(paths) - _FILES_SHOWN} more" if len(paths) > _FILES_SHOWN else ""
    return one_line(", ".join(paths[:_FILES_SHOWN])) + more


def _describe_file(file: ChangedFile) -> str:
    path = f"{file.old_path} -> {file.path}" if file.old_path else file.path
    return (
        f"  {file.status:<8} {one_line(path)} ({'binary' if file.added is None else f'+{file.added} -{file.removed}'})"
    )


def _labelled(label: str, text: str) -> str:
    """Later lines are indented, so that none can pass for one of ours."""
    return label + text.strip("\r\n").replace("\n", "\n    ")


def _indented(margin: str, text: str) -> str:
    return margin + text.replace("\n", "\n" + margin)


def _excerpt(text: str, shown: int = _LINES_SHOWN) -> str:
    lines = [
        line if len(line) <= _CHARS_SHOWN else line[:_CHARS_SHOWN] + "..." for line in text.strip("\n").split("\n")
    ]
    if (hidden := len(lines) - shown) > 1:
        lines[shown // 2 : -(shown // 2)] = [f"... {hidden} more lines"]
    return "\n".join(lines)
