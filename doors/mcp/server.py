"""The tools. Their docstrings are what the calling model reads."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from inspect import cleandoc
from typing import Annotated, Any

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, InputRequiredResult, ToolAnnotations
from pydantic import Field

from pinfold.client.jobs.job import Job
from pinfold.client.jobs.offer import Offer
from pinfold.client.report.wording import job_outcome
from pinfold.client.surface import Surface
from pinfold.client.wording import count, describe_saved
from pinfold.contract import VERSION
from pinfold.contract.errors import Conflict, InvalidParams, PinfoldError
from pinfold.doors.mcp.jobs import Jobs, Run
from pinfold.doors.mcp.status import Listing, Status, listing_of, status_of

JobId = Annotated[str, Field(description="As start_job or follow_up returned it.")]

_WAIT_SECONDS = 50  # Codex gives up on a call after a minute.
_PAGE_CHARS = 30_000  # Claude Code cuts a result at 25,000 tokens.
_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_SANDBOXED = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
_WRITES = ToolAnnotations(read_only_hint=False, destructive_hint=True, idempotent_hint=True, open_world_hint=False)


@asynccontextmanager
async def opened(client: Surface, template: Job, *, may_apply: bool) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Yields what serves stdin and stdout. When the block ends, jobs stop, and keep their patches."""
    async with anyio.create_task_group() as tasks:
        jobs = Jobs(client, template, tasks)
        try:
            yield _build(jobs, may_apply).run_stdio_async
        finally:
            jobs.stop_all()
    await jobs.applying.acquire()  # An apply that is under way ends first, and no other begins.


class Tools:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    async def start_job(
        self,
        prompt: Annotated[str, Field(description="The whole task. The agent sees none of your conversation.")],
        check: Annotated[
            str | None,
            Field(description="A shell command that must pass on a clean copy with the patch, such as the tests."),
        ] = None,
        may_change: Annotated[
            list[str] | None,
            Field(description="With check: the test files that the task is meant to change, as .gitignore patterns."),
        ] = None,
    ) -> Status:
        """Hand a task to a coding agent, which works in a sandbox on a private copy of the folder as it is now.

        Returns at once: call wait_for_job next. Jobs run in parallel, and none changes the folder. With a check, a
        patch that fails it goes back to the agent, and the result has a verdict that you can rely on.
        """
        return await self._status(await self._jobs.start(prompt, check, may_change or ()))

    async def wait_for_job(
        self,
        job_id: JobId,
        seconds: Annotated[float, Field(ge=0, le=3600, description="The longest wait. 0 only reads.")] = _WAIT_SECONDS,
    ) -> Status:
        """Wait for a job to end, and read its result: the verdict, the agent's answer, the changed files and the cost.

        If the state is still "running", call again. Jobs often take minutes.
        """
        run = self._jobs.find(job_id)
        with anyio.move_on_after(seconds):
            await run.ended.wait()
        return await self._status(run)

    async def read_diff(
        self,
        job_id: JobId,
        offset: Annotated[int, Field(ge=0, description="Where to read on, as the end of the last part says.")] = 0,
    ) -> str:
        """Read an ended job's patch, in git's format, against the folder as it was when that job started."""
        job = await self._jobs.ended(self._jobs.find(job_id))
        if not (job.result and job.result.session_id and job.result.files):
            return "The job changed no file."
        diff = await self._jobs.client.workspace.diff(job.result.session_id, turn_id=job.result.turn_id)
        text, end = diff.patch.decode(errors="backslashreplace"), offset + _PAGE_CHARS
        if offset >= len(text):
            raise InvalidParams(f"the patch has {len(text)} characters; give a smaller offset")
        more = f"\n[{len(text) - end} more characters: call read_diff with offset {end}]" if end < len(text) else ""
        return text[offset:end] + more

    async def follow_up(
        self,
        job_id: JobId,
        prompt: Annotated[str, Field(description="What to do next, or what to do differently.")],
        discard_changes: Annotated[bool, Field(description="Leave out that job's unapplied changes.")] = False,
    ) -> Status:
        """Send an ended job's agent another message. It remembers its conversation, and has the same check.

        This starts a job with a new id, on the folder as it is now plus the earlier job's unapplied changes. The new
        patch takes the place of the earlier one. Returns at once: call wait_for_job next.
        """
        return await self._status(await self._jobs.follow_up(self._jobs.find(job_id), prompt, discard=discard_changes))

    async def stop_job(self, job_id: JobId) -> Status:
        """Stop a job, so that it spends no more. Its patch so far is kept, and follow_up can carry it on."""
        run = self._jobs.find(job_id)
        run.stop.set()
        await run.ended.wait()
        return await self._status(run)

    async def list_jobs(self) -> Listing:
        """List the jobs that this server has started, and what is left of its budget."""
        return listing_of(await self._jobs.listed(), await self._jobs.usd_left())

    async def apply_patch(self, job_id: JobId) -> str:
        """Apply a job's patch to the user's folder: all of it, or on a conflict nothing. Read the diff first.

        Only a job whose result is ok can be applied. After a conflict, follow_up redoes the work on the present files.
        """
        run = self._jobs.find(job_id)
        job = await self._jobs.ended(run)
        assert job.result
        if not job.result.ok:
            raise Conflict(f"{job_outcome(job.result).sentence} So its patch cannot be applied; follow_up can mend it.")
        if not job.result.files:
            return "The job changed no file."
        with anyio.CancelScope(shield=True):  # A follow-up must know of an apply, though its caller has left.
            async with self._jobs.applying:
                done = await (await Offer.of(self._jobs.client, job)).apply()
            run.decision = "applied"
        if done.status == "already_applied":
            return "The folder already has these changes."
        saved = [describe_saved(done.saved, done.saved_in)] if done.saved else []
        return "\n".join([f"Applied changes to {count(len(job.result.files), 'file')}.", *saved, *done.warnings])

    async def _status(self, run: Run) -> Status:
        return status_of(run, await self._jobs.client.jobs.get(run.id), await self._jobs.usd_left())


class _Server(MCPServer[None]):
    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[None, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        """The SDK would ignore an unknown argument, such as a folder or a budget, and hide the text of our errors."""
        for tool in await self.list_tools():
            if tool.name == name and (unknown := arguments.keys() - tool.input_schema["properties"].keys()):
                raise ToolError(f"{name} takes no {min(unknown)!r}. The user has fixed the folder, sandbox and budget.")
        try:
            return await super().call_tool(name, arguments, context)
        except ToolError as error:
            if isinstance(error.__cause__, PinfoldError):
                raise ToolError(str(error.__cause__)) from None
            raise


def _build(jobs: Jobs, may_apply: bool) -> _Server:
    tools = Tools(jobs)
    server = _Server("pinfold", version=VERSION, instructions=_instructions(jobs, may_apply), log_level="WARNING")
    offered: list[tuple[Any, ToolAnnotations]] = [
        (tools.start_job, _SANDBOXED),
        (tools.wait_for_job, _READS),
        (tools.read_diff, _READS),
        (tools.follow_up, _SANDBOXED),
        (tools.stop_job, _SANDBOXED),
        (tools.list_jobs, _READS),
        *([(tools.apply_patch, _WRITES)] if may_apply else []),
    ]
    for tool, hints in offered:
        is_text = tool.__annotations__["return"] is str  # As structured output, a diff would be one escaped line.
        server.add_tool(tool, description=cleandoc(tool.__doc__), annotations=hints, structured_output=not is_text)
    return server


def _instructions(jobs: Jobs, may_apply: bool) -> str:
    template, folder = jobs.template, str(jobs.template.cwd)
    lines = [
        f"Pinfold runs coding agents in sandboxes, each on a private copy of {folder}, and returns their patches.",
        "Use it for tasks that can run on their own or side by side, and for code that should not run on this machine.",
    ]
    if jobs.total_usd:
        lines.append(f"All jobs together may spend ${jobs.total_usd:g}.")
    if template.check:
        lines.append(f"Every patch is checked with {template.check!r}, so give no check of your own.")
    if may_apply:
        lines.append("apply_patch brings a patch into the folder.")
    else:
        lines.append("Applying is the user's decision: give them the job's id, for `pinfold apply ID`.")
    return " ".join(lines)
