"""One agent's try at a job: a turn, a verdict, and again while the patch is rejected."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, cast

import anyio

from pinfold.client.checking import OWN_FAULTS, CheckRun
from pinfold.client.jobs.check import Checker, Tell, note
from pinfold.client.jobs.halt import PATIENCE, Halt
from pinfold.client.jobs.helpers import Helpers
from pinfold.client.jobs.plan import Plan
from pinfold.client.jobs.result import (
    AttemptResult,
    CheckResult,
    Verdict,
    append_error,
    note_event,
    set_error,
    take_diff,
)
from pinfold.client.project_file import project_files_in
from pinfold.client.surface import Surface
from pinfold.contract import events
from pinfold.contract.errors import (
    Conflict,
    DaemonUnavailable,
    InvalidParams,
    NotFound,
    PinfoldError,
    Problem,
    SandboxUnavailable,
    SessionEnded,
    first_cause,
)
from pinfold.contract.usage import Usage

_PATHS_TOLD = 50
_NOBODY_TO_ASK = "this call needs approval, and the job has nobody to ask"


Approver = Callable[[events.ApprovalRequestedEvent], Awaitable[bool]]


@dataclass(frozen=True)
class Shared:
    """What the attempts of one job have in common."""

    client: Surface
    plan: Plan
    helpers: Helpers
    checker: Checker
    halt: Halt
    tell: Tell
    approve: Approver | None


class Attempt:
    """One agent's sessions in a job, and its result so far."""

    def __init__(self, shared: Shared, kind: str, number: int) -> None:
        self._shared = shared
        self._client, self._plan, self._halt = shared.client, shared.plan, shared.halt
        self._number = number
        self._questions: dict[str, anyio.CancelScope] = {}
        self._session_id = ""
        self._is_open = False
        self._seq = 0
        self._stage = ""  # of its first session's start, which stays `ready`
        self._earlier_usage = Usage()
        self.session_ids: list[str] = []
        """Several only if it gave up its sandbox to a check, and was resumed."""
        self.has_files = anyio.Event()
        """Set once it needs the job's start no longer."""
        self.backend = ""
        self.turn_id: str | None = None
        """The turn whose patch the result has."""
        self.trouble: PinfoldError | None = None
        self.result = AttemptResult(agent=kind, model=self._plan.settings(kind)["model"])

    async def run(self, origin: dict[str, Any]) -> None:
        began, result = anyio.current_time(), self.result
        try:
            async with anyio.create_task_group() as self._tasks:
                await self._work(origin)
                self._tasks.cancel_scope.cancel()
        except* PinfoldError as errors:
            self.trouble = cast(PinfoldError, first_cause(errors))
            result.reason = "failed" if result.reason == "completed" else result.reason
            append_error(result, self.trouble)
        finally:
            self.has_files.set()
            if self._is_open:  # nobody would watch it spend
                with anyio.move_on_after(PATIENCE / 10, shield=True), suppress(PinfoldError):
                    await self._client.stop_session(self._session_id)
        result.duration = anyio.current_time() - began
        self._explain_ending()

    async def _work(self, origin: dict[str, Any]) -> None:
        message, result = self._plan.job.prompt, self.result
        for retries_left in range(0 if self._plan.is_direct else self._plan.job.retries, -1, -1):
            if self._halt.reason:
                result.reason = "stopped"
                break
            # An unjudged patch is rejected so rarely that its session ends with the turn, and is resumed if need be.
            turn_id = await self._take_turn(message, origin, keep_alive=self._plan.is_judged and retries_left > 0)
            await self._fetch_patch(turn_id)
            if turn_id is None or result.check is None:
                break
            await self._judge(turn_id)
            if result.passed or result.reason != "completed":
                break
            assert result.check
            message, origin = _feedback(result.check), {"resume_session_id": self._session_id, "at_turn_id": turn_id}
        await self._close()

    async def _take_turn(self, message: str, origin: dict[str, Any], *, keep_alive: bool) -> str | None:
        """Returns the turn's id if it completed. Otherwise the session has ended."""
        if self._is_open:
            with suppress(SessionEnded):  # its events say why
                await self._client.post_message(self._session_id, message)
        else:
            await self._open(prompt=message, keep_alive=keep_alive, **origin)
        self.result.reason = "stopped"  # unless a turn or the session says otherwise
        turn_id = await self._follow(one_turn=keep_alive or self._seq > 0)
        if self.result.reason == "completed":
            return turn_id
        await self._close()
        self._refuse_bad_start()
        return None

    def _refuse_bad_start(self) -> None:
        """No agent has run, so it is not the agent's failure. A check would have met the same."""
        if self._stage != "ready" and self.result.reason in OWN_FAULTS:
            cause = self.result.error or self.result.reason
            set_error(self.result, None)
            raise (InvalidParams if self._stage == "setup" else SandboxUnavailable)(f"no agent was started: {cause}")

    async def _open(self, **arguments: Any) -> None:
        kind = self.result.agent
        settings = self._plan.settings(kind, attempt=str(self._number)) | arguments
        if self.session_ids:  # a resumed session sets up on the agent's changes
            settings["sandbox"] = self._plan.sandbox_without_secrets()
        session = await self._shared.helpers.create(kind, **settings)
        self.has_files.set()
        self._session_id = self.result.session_id = session.session_id
        self._is_open, self._seq, self._earlier_usage = True, 0, self.result.usage
        self.backend = session.backend
        self.session_ids.append(session.session_id)
        self._tasks.start_soon(self._stop_when_halted, session.session_id)

    async def _close(self) -> None:
        """How an idle session ends says nothing of its work."""
        if self._is_open:
            ending = self.result.reason, self.result.error, self.result.problem
            await self._client.stop_session(self._session_id, completed=self.result.reason == "completed")
            await self._follow(one_turn=False)
            self.result.reason, self.result.error, self.result.problem = ending

    async def _follow(self, *, one_turn: bool) -> str | None:
        turn_id = None
        async with aclosing(self._client.stream_events(self._session_id, after=self._seq)) as stream:
            async for event in stream:
                self._seq = event.seq
                note_event(self.result, event)
                self._shared.tell(event)
                match event:
                    case events.SessionProgressEvent() if self._stage != "ready":
                        self._stage = event.stage
                    case events.ApprovalRequestedEvent():
                        scope = self._questions[event.approval_id] = anyio.CancelScope()
                        self._tasks.start_soon(self._answer, event, scope)
                    case events.ApprovalResolvedEvent() if event.approval_id in self._questions:
                        self._questions.pop(event.approval_id).cancel()
                    case events.TurnCompletedEvent():
                        turn_id = event.turn_id
                        if one_turn:
                            break
                    case events.SessionEndedEvent():
                        self._is_open = False
                        self.result.usage += self._earlier_usage
        return turn_id

    async def _fetch_patch(self, turn_id: str | None) -> None:
        """As of the turn's end, so that what the agent left running cannot change a patch that has been judged."""
        diff = await self._client.workspace.diff(self._session_id, turn_id=turn_id)
        is_judged_already = self.result.check is not None and diff.patch == self.result.patch
        take_diff(self.result, diff)
        self.turn_id = turn_id
        if not self._plan.is_judged and not project_files_in(diff.files):
            self.result.check = self.result.verdict = None
        elif not is_judged_already:
            self._record(CheckRun(None, ""))

    async def _judge(self, turn_id: str) -> None:
        if self._plan.job.check is not None:
            outcome = None
            with self._halt.cuts_short():
                outcome = await self._shared.checker.run_after(self._session_id, turn_id, self._tell, self._close)
            if outcome is None:
                self.result.reason = "stopped"
                return
            self._record(outcome)
        assert self.result.check
        self._tell(note(_describe(self.result.check)))

    def _record(self, outcome: CheckRun) -> None:
        command, before = self._plan.job.check, self._shared.checker.before
        files = self.result.files
        protected = sorted({*self._plan.protected.touched_by(files), *project_files_in(files)})
        verdict: Verdict = "fixed" if before else "passed"
        if protected:
            verdict = "protected"
        elif self.result.reason != "completed" or (command is not None and outcome.exit_code != 0):
            verdict = "failed"
        self.result.verdict = verdict
        self.result.check = CheckResult(
            command=command,
            before=before,
            after=outcome.exit_code,
            output=outcome.output,
            protected_files=protected,
            verdict=verdict,
        )

    def _explain_ending(self) -> None:
        """In the job's terms: its sessions know only their share of the time and the money."""
        result, budget = self.result, self._plan.budget
        # A staged job's dollars are a pool of its own. Any other job's pool is the caller's.
        own_caps = {"budget.usd", "budget.pool"} if self._plan.is_staged else {"budget.usd"}
        if result.reason == "stopped" and self._halt.reason:
            result.reason = self._halt.reason
            set_error(result, self._halt.error)
        if result.reason == "timeout" and budget.timeout:
            set_error(result, out_of_time(budget.timeout))
        elif budget.usd and result.problem and result.problem.cure in own_caps:
            set_error(result, Problem(f"the job has spent its ${budget.usd:g}", "budget.usd"))

    def _tell(self, event: events.Event) -> None:
        self._shared.tell(event.model_copy(update={"session_id": self._session_id}))

    async def _answer(self, request: events.ApprovalRequestedEvent, scope: anyio.CancelScope) -> None:
        with scope, suppress(NotFound, Conflict, SessionEnded):  # it lapsed, or another client answered
            approve = self._shared.approve
            allow, reason = (await approve(request) is True, None) if approve else (False, _NOBODY_TO_ASK)
            while True:
                try:
                    return await self._client.approvals.respond(request.approval_id, allow, reason=reason)
                except DaemonUnavailable:  # the event stream decides when to give up
                    await anyio.sleep(0.5)

    async def _stop_when_halted(self, session_id: str) -> None:
        await self._halt.wait()
        with anyio.move_on_after(PATIENCE):
            await self._client.stop_session(session_id)
            await anyio.sleep_forever()  # cancelled once the patch is here
        raise DaemonUnavailable(f"the daemon gave no result {PATIENCE} s after the stop; see its log")


def out_of_time(seconds: float) -> Problem:
    return Problem(f"the job has used its {seconds:g} s", "budget.timeoutMs")


def _describe(check: CheckResult) -> str:
    if check.protected_files:
        return f"protected: the patch touches {', '.join(check.protected_files[:_PATHS_TOLD])}"
    return check.verdict if check.after is None else f"{check.verdict} (exit {check.after})"


def _feedback(check: CheckResult) -> str:
    parts = []
    if check.protected_files:
        paths = "\n".join(check.protected_files[:_PATHS_TOLD])
        parts.append(
            "Your changes were rejected, because they touch protected files. Put these back as they were at the start, "
            f"remove any that you added, and do the task without changing them:\n\n{paths}"
        )
    if check.command is not None and check.after != 0:
        how = "could not finish" if check.after is None else f"exited with {check.after}"
        parts.append(
            f"The check `{check.command}` {how}. It ran on a clean copy of the project with your changes, so ignored "
            f"files and anything outside the workspace were not there. Make it pass. Its output:\n\n{check.output}"
        )
    return "\n\n".join(parts)
