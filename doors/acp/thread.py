"""One conversation in the editor. The daemon's jobs are its whole history, so any process can carry it on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio
import anyio.to_thread
from acp import schema

from pinfold.client.jobs.decisions import decision_on
from pinfold.client.jobs.follow_up import following_up, own_words, speaker_of
from pinfold.client.jobs.job import Job
from pinfold.client.jobs.running import run_job
from pinfold.client.left_out import left_out_lines
from pinfold.client.report.wording import job_outcome
from pinfold.client.surface import Surface
from pinfold.client.text import one_line
from pinfold.contract.errors import Conflict, error_of_type
from pinfold.contract.events import ApprovalRequestedEvent, parse_event
from pinfold.contract.job_results import JobResult
from pinfold.contract.jobs import JobInfo
from pinfold.doors.acp.editor import Editor
from pinfold.doors.acp.review import KEPT, reject, review
from pinfold.doors.acp.updates import Explain, Translator, Update, asked, notice, said

LABEL = "thread"

_COMMANDS = schema.AvailableCommandsUpdate(
    session_update="available_commands_update",
    available_commands=[
        schema.AvailableCommand(name="apply", description="Review the changes that are still in the sandbox"),
        schema.AvailableCommand(name="reject", description="Drop the changes that are still in the sandbox"),
    ],
)
_OPTIONS = (
    schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="deny", name="Deny", kind="reject_once"),
)


@dataclass(frozen=True)
class Setup:
    """What all the threads of a server share."""

    client: Surface
    job_for: Callable[[Path], Job]
    """The job to run in a folder, but for its prompt. It may block."""
    explain: Explain


@dataclass
class Thread:
    setup: Setup
    id: str
    folder: Path
    notices: list[Update] = field(default_factory=list)
    """For the start of the next turn."""
    stop: anyio.Event | None = None
    """Of the turn that is under way."""
    _warned: set[str] = field(default_factory=set)

    async def jobs(self) -> list[JobInfo]:
        return await self.setup.client.jobs.list(labels={LABEL: self.id})

    async def replay(self, editor: Editor) -> None:
        client = self.setup.client
        for listed in await self.jobs():
            job, cursor = await client.jobs.get(listed.job_id), 0
            editor.tell(asked(own_words(job.result.prompt) if job.result else job.task))
            translator = Translator(self.folder, self.setup.explain, self._warned)
            while (page := await client.jobs.events(job.job_id, after=cursor)).events:
                editor.tell_all(update for event in page.events for update in translator.translate(parse_event(event)))
                cursor = page.cursor
            editor.tell_all(translator.close("completed"))
            if job.result and job.result.files:
                editor.tell(said(f"\n\nThese changes were {decision_on(job.job_id) or 'kept in the sandbox'}."))
        editor.tell(_COMMANDS)

    async def take_turn(self, editor: Editor, text: str, stop: anyio.Event) -> None:
        """Raises if the turn fails. Its changes so far are then kept."""
        editor.tell(_COMMANDS, *self.notices)
        self.notices = []
        last = await self._last_turn()
        if text.strip() not in ("/apply", "/reject"):
            await self._conclude(editor, await self._run(editor, text, last, stop), stop)
        elif not (last and last.result and last.result.files) or decision_on(last.job_id):
            editor.tell(said("No changes are waiting."))
        elif text.strip() == "/apply":
            await review(self.setup.client, editor, last, stop)
        else:
            editor.tell(said(reject(last.job_id)))

    async def _last_turn(self) -> JobInfo | None:
        """A job that ended before its agent began has neither the conversation nor the waiting changes."""
        for listed in reversed(await self.jobs()):
            job = await self.setup.client.jobs.get(listed.job_id)
            if job.result is None:
                raise Conflict(f"this thread's last turn still runs; wait for it, or run `pinfold stop {job.job_id}`")
            if speaker_of(job.result):
                return job
        return None

    async def _run(self, editor: Editor, text: str, last: JobInfo | None, stop: anyio.Event) -> JobResult:
        client, translator = self.setup.client, Translator(self.folder, self.setup.explain, self._warned)
        job = await anyio.to_thread.run_sync(self.setup.job_for, self.folder)
        job = replace(job, prompt=text, labels={**(job.labels or {}), LABEL: self.id})

        async def approve(request: ApprovalRequestedEvent) -> bool:
            return await editor.ask(translator.question(request), _OPTIONS) == "allow"

        earlier, decision = (last.result, decision_on(last.job_id)) if last else (None, None)
        result = JobResult()
        try:
            async with following_up(client, job, earlier, decision, stop) as turn:
                if last and turn.dropped:
                    editor.tell(_dropped_notice(last.job_id, turn.dropped))
                result = await run_job(
                    client,
                    turn.job,
                    on_event=lambda event: editor.tell_all(translator.translate(event)),
                    approve=approve,
                    stop=stop,
                )
        finally:
            editor.tell_all(translator.close("completed" if result.ok else "failed"))
        return result

    async def _conclude(self, editor: Editor, result: JobResult, stop: anyio.Event) -> None:
        is_done = result.reason == "completed" and not result.error_type
        if result.job_id and result.files and is_done and not stop.is_set():
            await review(self.setup.client, editor, await self.setup.client.jobs.get(result.job_id), stop)
            return
        if result.left_out:
            editor.tell(notice("Not in the changes", "\n".join(left_out_lines(result.session_id, result.left_out))))
        if result.files:
            editor.tell(said(f"\n\n{KEPT}"))
        if not is_done and not stop.is_set():
            message = self.setup.explain(result.error, result.problem) or job_outcome(result).sentence
            raise error_of_type(result.error_type or result.reason, message)


def _dropped_notice(job_id: str, dropped: dict[str, str]) -> Update:
    lines = [f"{one_line(path)}: {reason}" for path, reason in dropped.items()]
    lines.append(f"The agent gets your version of these. `pinfold diff {job_id}` still has its own.")
    return notice("Some waiting changes no longer fit your folder", "\n".join(lines))
