"""Shows the user a turn's changes, and applies them if they agree."""

from functools import partial

import anyio
from acp import schema

from pinfold.client.apply import AlreadyApplied
from pinfold.client.jobs.decisions import record_decision
from pinfold.client.jobs.offer import Offer
from pinfold.client.jobs.stopping import unless_stopped
from pinfold.client.left_out import left_out_lines
from pinfold.client.report.wording import attempt_outcome
from pinfold.client.surface import Surface
from pinfold.client.text import excerpt
from pinfold.client.wording import count, describe_saved, names
from pinfold.contract.errors import Conflict
from pinfold.contract.job_results import JobResult
from pinfold.contract.jobs import JobInfo
from pinfold.doors.acp.content import diffs, verbatim
from pinfold.doors.acp.editor import Editor
from pinfold.doors.acp.updates import Status, change, notice, row, said

KEPT = "The changes stay in the sandbox for the next turn. /apply offers them again, and /reject drops them."

_NOT_ACCEPTED = "These changes did not pass, so they stay in the sandbox for the next turn. /reject drops them."
_OPTIONS = (
    schema.PermissionOption(option_id="apply", name="Apply", kind="allow_once"),
    schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
    schema.PermissionOption(option_id="keep", name="Not yet", kind="reject_once"),
)
_REMARK_CHARS = 8000


async def review(client: Surface, editor: Editor, job: JobInfo, stop: anyio.Event) -> None:
    """Whatever the user does not decide on is kept for the next turn."""
    assert job.result
    offer = await Offer.of(client, job)
    try:
        edits = await offer.preview()
    except AlreadyApplied:
        record_decision(job.job_id, "applied")
        editor.tell(notice("Nothing to apply", "Your folder already has these changes."))
        return
    except Conflict as error:
        text = f"{error}\nThe next turn keeps the changes that still fit. `pinfold diff {job.job_id}` has them all."
        editor.tell(row("The changes do not fit your folder", "failed", [verbatim(text)]))
        return

    content, remarks = diffs(edits, offer.folder)
    if lines := [*_findings(job.result), *remarks]:
        whole = f"`pinfold diff {job.job_id}` prints the whole patch."
        content.insert(0, verbatim(excerpt("\n".join([*lines, whole]), _REMARK_CHARS)))
    files = count(len(edits), "file")
    if offer.objection:
        editor.tell(row(f"Changes to {files}, not accepted", "failed", content, "edit"))
        editor.tell(said(f"\n\n{_NOT_ACCEPTED} To take them anyway: `pinfold apply {job.job_id} --force`"))
        return

    editor.tell(shown := row(f"Apply changes to {files}", "pending", content, "edit"))
    question = schema.ToolCallUpdate(tool_call_id=shown.tool_call_id, title=shown.title, kind="edit", content=content)
    status: Status = "failed"
    match await unless_stopped(stop, partial(editor.ask, question, _OPTIONS)):
        case "apply":
            status = await _apply(offer, editor, files)
        case "reject":
            editor.tell(said(f"\n\n{reject(job.job_id)}"))
        case _:
            editor.tell(said(f"\n\n{KEPT}"))
    editor.tell(change(shown.tool_call_id, status))


def reject(job_id: str) -> str:
    """Returns what to tell the user."""
    record_decision(job_id, "rejected")
    return f"Rejected. If you change your mind, `pinfold apply {job_id}` still has the changes."


async def _apply(offer: Offer, editor: Editor, files: str) -> Status:
    try:
        done = await offer.apply()
    except Conflict as error:  # The user has edited a file, or switched branches, while the question was open.
        editor.tell(row("The changes were not applied", "failed", [verbatim(str(error))]), said(f"\n\n{KEPT}"))
        return "failed"
    if lines := [*done.warnings, *([describe_saved(done.saved, done.saved_in)] if done.saved else [])]:
        editor.tell(notice("About this apply", "\n".join(lines)))
    editor.tell(said(f"\n\nApplied changes to {files}. `pinfold apply --undo` takes them back."))
    return "completed"


def _findings(result: JobResult) -> list[str]:
    """What the user should know before they answer."""
    lines = [attempt_outcome(result).sentence] if result.check or result.reason != "completed" else []
    if check := result.check:
        lines += [check.cause] if check.cause else []
        lines += [f"Protected: {names(check.protected_files)}"] if check.protected_files else []
        lines += [excerpt(check.output, _REMARK_CHARS // 4)] if check.after else []
    if result.sensitive_files:
        lines.append(f"Tests or CI files changed: {names(result.sensitive_files)}")
    return lines + left_out_lines(result.session_id, result.left_out)
