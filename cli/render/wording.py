"""Events and results as lines for people. The text is still raw here; `output.inert` makes it safe."""

from pathlib import Path

from pinfold.cli.render.cures import explain
from pinfold.cli.render.output import one_line
from pinfold.cli.render.tables import cost, table
from pinfold.client.jobs.wording import answer_of, counts_of, is_an_answer
from pinfold.client.left_out import left_out_lines, subfolder_lines
from pinfold.client.wording import as_text, count, describe_saved, output_of, subject_of, tokens
from pinfold.contract import events
from pinfold.contract.files import ChangedFile
from pinfold.contract.job_results import AttemptResult, JobResult
from pinfold.contract.usage import Usage
from pinfold.contract.verdicts import CheckResult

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
            if text := output_of(event):
                return _indented("  | ", _excerpt(text)), "red" if event.error else "dim"
        case events.ToolRejectedEvent():
            call = f"{one_line(event.tool_name)}: {_excerpt(subject_of(event))}"
            return _labelled("denied ", f"{call}\n{event.reason}"), "yellow"
        case events.NetworkBlockedEvent():
            return _labelled(
                f"blocked {one_line(event.host)}:{event.port}: ", explain(event.message, event.problem)
            ), "yellow"
        case events.ErrorEvent() if event.recoverable:
            return _labelled("warning: ", _excerpt(explain(event.message, event.problem))), "yellow"
        case events.ErrorEvent():
            return _labelled("error: ", _excerpt(event.message)), "red"
    return None


def describe_question(request: events.ApprovalRequestedEvent) -> str:
    """Nothing is left out, since the person answers for all of it."""
    lines = [f"The agent wants to use {one_line(request.tool_name)}:", _indented("  | ", subject_of(request))]
    for name, value in request.arguments.items():
        if request.tool_kind in ("execute", "read", "edit") and name not in ("command", "paths"):
            lines.append(_indented("  | ", f"{name}: {as_text(value)}"))
    if request.truncated:
        lines.append("The call is too long to show in full.")
    if request.reason:
        lines.append(_labelled("Why you are asked: ", request.reason))
    return "\n".join(lines)


def describe_usage(usage: Usage) -> str:
    return f"{tokens(usage)}, {'cost ' if usage.cost_usd is None else ''}{cost(usage)}"


def summarize(result: JobResult, out: Path | None, *, meant_to_apply: bool) -> str:
    changed = len(result.files)
    lines = ["", *_compare(result.attempts), ""] if len(result.attempts) > 1 else [""]
    lines += [f"{result.reason}: {count(changed, 'file')} changed, {describe_usage(result.usage)}"]
    lines += map(_describe_file, result.files[:_FILES_SHOWN])
    if changed > _FILES_SHOWN:
        lines.append(f"  and {changed - _FILES_SHOWN} more")
    if result.check:
        lines += describe_check(result.check)
    if is_an_answer(result):
        lines += ["answer:", _indented("  ", answer_of(result).strip())]
    if result.sensitive_files:
        lines.append(f"tests or CI files changed: {_list_paths(result.sensitive_files)}")
    lines += left_out_lines(result.session_id, result.left_out)
    if result.branch:
        lines.append(f"the work is on the branch {result.branch}")
    elif meant_to_apply and result.patch:
        lines.append(f"the patch is {'' if result.applied else 'not '}applied")
    if not (result.applied or result.branch):
        lines += subfolder_lines(result.start, result.patch)
    if result.saved:
        lines.append(describe_saved(result.saved, result.saved_in))
    lines += (f"warning: {warning}" for warning in result.warnings)
    if result.error:
        lines.append(_labelled("error: ", explain(result.error, result.problem)))
    if result.job_id not in (None, result.session_id):
        lines.append(f"job {result.job_id}")
    lines.append(f"session {result.session_id} on {result.backend}" + (f"; results in {out}/" if out else ""))
    return "\n".join(lines)


def attempt_name(agent: str, session_id: str | None) -> str:
    return f"{agent} {session_id[:6]}" if session_id else agent


def _compare(attempts: list[AttemptResult]) -> list[str]:
    rows = [["attempt", "verdict", "ended", "turns", "cost", "time", "patch", "files", "in common", ""]]
    for each in attempts:
        outcome = [attempt_name(each.agent, each.session_id), each.verdict or "-", each.reason, str(each.turns)]
        size = [f"{each.patch_bytes:,} B", str(len(each.files)), str(len(each.files_in_common))]
        rows.append([*outcome, cost(each.usage), f"{each.duration:.0f}s", *size, "winner" if each.winner else ""])
    return [line.rstrip() for line in table(rows)]


def describe_check(check: CheckResult) -> list[str]:
    line = f"verdict: {check.verdict}"
    if check.command is not None:
        after = "no result" if check.after is None else f"exit {check.after}"
        line += f"; `{one_line(check.command)}` gave exit {check.before} before, and {after} after"
    lines = [line]
    if counts := counts_of(check):
        lines.append(f"tests: {counts}")
    if check.cause:
        lines.append(_labelled("why: ", check.cause))
    if check.protected_files:
        lines.append(f"protected files changed: {_list_paths(check.protected_files)}")
    if check.after != 0 and check.output.strip():
        lines.append(_indented("  | ", _excerpt(check.output, _CHECK_LINES_SHOWN)))
    return lines


def _list_paths(paths: list[str]) -> str:
    more = f" and {len(paths) - _FILES_SHOWN} more" if len(paths) > _FILES_SHOWN else ""
    return one_line(", ".join(paths[:_FILES_SHOWN])) + more


def file_row(file: ChangedFile) -> tuple[str, str, str]:
    """Its status, its counts of lines, and its path."""
    lines = "binary" if file.added is None else f"+{file.added} -{file.removed}"
    return file.status, lines, f"{file.old_path} -> {file.path}" if file.old_path else file.path


def _describe_file(file: ChangedFile) -> str:
    status, lines, path = file_row(file)
    return f"  {status:<8} {one_line(path)} ({lines})"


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
