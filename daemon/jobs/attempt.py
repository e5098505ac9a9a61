"""One agent's try at a job: a turn, a verdict, and again while the patch is rejected."""

import time
from contextlib import aclosing, suppress

from anyio.abc import TaskGroup

from pinfold.common.check_command import OWN_FAULTS
from pinfold.common.job_results import append_error, note_event, set_error
from pinfold.contract import events
from pinfold.contract.errors import InvalidParams, PinfoldError, Problem, SandboxUnavailable, SessionEnded
from pinfold.contract.sessions import ListEventsParams
from pinfold.daemon.jobs.checking import SessionBench
from pinfold.daemon.jobs.live import LiveJob
from pinfold.daemon.jobs.records import AttemptPhase, Halted
from pinfold.daemon.jobs.sessions import JobSessions
from pinfold.daemon.jobs.verdict.judge import Judge
from pinfold.daemon.store.job_rows import job_pool_name
from pinfold.sandbox.workspace import history

_FOLLOWED = (events.SessionProgressEvent, events.LlmEndEvent, events.TurnCompletedEvent)


class Attempt:
    """Takes an attempt from any stored phase to its end. Each phase can be run again, and returns the next."""

    def __init__(self, job: LiveJob, sessions: JobSessions, tasks: TaskGroup, number: int) -> None:
        self._job, self._plan, self._sessions, self._tasks = job, job.plan, sessions, tasks
        self._number = number
        self._state = job.state.attempts[number - 1]
        self._result = self._state.result
        self._judge = Judge(job.plan.task)

    async def run(self) -> None:
        state, result = self._state, self._result
        phases = {
            "send": self._send,
            "follow": self._follow_turn,
            "fetch": self._fetch_patch,
            "judge": self._judge_patch,
            "close": self._finish,
        }
        state.began_at = state.began_at or time.time()
        while state.phase != "done":
            try:
                following = await phases[state.phase]()
                if state.phase in ("fetch", "judge") and following != "judge" and await self._was_sent_more():
                    following, state.completed_turn_id, result.reason = "follow", None, "stopped"
                state.phase = following
            except PinfoldError as error:
                state.phase, state.error_type = "done", error.type
                result.reason = "failed" if result.reason == "completed" else result.reason
                append_error(result, error)
                if not self._job.was_answered and not state.session_ids:
                    raise
            if state.phase == "done":
                result.duration = time.time() - state.began_at
                self._explain_ending()
                if self._plan.first and result.passed and result.patch_bytes:
                    self._job.halt(Halted(reason="stopped", error="another attempt passed first"))
            self._job.save()

    @property
    def _session_id(self) -> str:
        return self._state.session_ids[-1]

    @property
    def _may_retry(self) -> bool:
        """After the message that was sent last."""
        return self._state.sent <= self._plan.retries and not (self._plan.is_direct or self._plan.patch_of)

    async def _send(self) -> AttemptPhase:
        state, result, plan = self._state, self._result, self._plan
        text = (
            self._judge.feedback(result.check) if result.check else self._judge.first_message(self._job.state.baseline)
        )
        if state.is_open:
            with suppress(SessionEnded):  # Its events say why.
                await self._sessions.post(self._session_id, state.sent, text)
        else:
            # An unjudged patch is rejected so rarely that its session ends with the turn, and is resumed if need be.
            stays_open = plan.keep_alive or (plan.task.is_judged and state.sent < plan.retries)
            resume = (self._session_id, result.turn_id) if state.session_ids else None
            session = await self._sessions.create_attempt(
                self._number, state.sent, text, keep_alive=stays_open, resume=resume
            )
            if session is None:
                result.reason = "stopped"
                return "close"
            state.session_ids = [*state.session_ids, session.session_id]
            state.is_open, state.stays_open, state.seq, state.earlier_usage = True, stays_open, 0, result.usage
            result.session_id, state.backend = session.session_id, session.backend
        state.sent, state.completed_turn_id = state.sent + 1, None
        result.reason = "stopped"  # unless a turn or the session says otherwise
        return "follow"

    async def _follow_turn(self) -> AttemptPhase:
        state, result = self._state, self._result
        self._job.changed.notify()  # A halt that came before this session was known now reaches it.
        if state.is_open and not (state.stays_open and state.completed_turn_id):
            async with aclosing(self._sessions.events(self._session_id, state.seq, *_FOLLOWED)) as stream:
                async for event in stream:
                    self._count(event)
                    if isinstance(event, events.SessionProgressEvent) and state.stage != "ready":
                        state.stage = event.stage
                        self._job.note_stage(event.stage)
                    elif isinstance(event, events.TurnCompletedEvent):
                        state.completed_turn_id = event.turn_id
                        if state.stays_open and not await self._was_sent_more():
                            break
        if result.reason != "completed":
            await self._close()
            state.completed_turn_id = None
            self._refuse_bad_start()
        return "fetch"

    async def _was_sent_more(self) -> bool:
        """A user may post to the session too. That turn is part of the attempt, and its patch is the one judged."""
        state, supervisor = self._state, self._sessions.supervisor
        if not state.is_open or self._job.state.halted or not (live := supervisor.live.get(self._session_id)):
            return False
        await live.journal.until_own_committed()
        later = ListEventsParams(session_id=live.id, after=state.seq, types=["agent.turn.started"], limit=1)
        begun, _ = await supervisor.context.store.event_page(later)
        return bool(begun or live.record.state.turn or live.record.state.queue)

    def _count(self, event: events.Event) -> None:
        note_event(self._result, event)
        self._state.seq = event.seq
        if isinstance(event, events.SessionEndedEvent):
            self._state.is_open = False
            self._result.usage += self._state.earlier_usage

    def _refuse_bad_start(self) -> None:
        """No agent has run, so it is not the agent's failure. A check would have met the same."""
        stage, result = self._state.stage, self._result
        if stage != "ready" and result.reason in OWN_FAULTS:
            cause = result.error or result.reason
            set_error(result, None)
            raise (InvalidParams if stage == "setup" else SandboxUnavailable)(f"no agent was started: {cause}")

    async def _fetch_patch(self) -> AttemptPhase:
        """As of the turn's end, so that what the agent left running cannot change a patch that has been judged."""
        state, result, supervisor = self._state, self._result, self._sessions.supervisor
        turn_id, patch_id = state.completed_turn_id, None
        async with supervisor.files(self._session_id) as sandbox:
            checkpoint = (await supervisor.checkpoint_of(self._session_id, turn_id))[0] if turn_id else None
            if checkpoint is None:
                await supervisor.refresh(self._session_id)
            if sandbox.workspace.is_restored():
                patch = await sandbox.workspace.patch(checkpoint)
                patch_id, size = patch.path.stem, patch.path.stat().st_size
                result.start, result.left_out = await sandbox.workspace.look(
                    lambda saved: (history.start_of(saved.load()), history.left_out_at(saved, checkpoint))
                )
                result.files, result.patch_bytes = patch.files, size
        is_finished = result.reason == "completed"
        if result.check is None or patch_id != state.patch_id:
            result.check = self._judge.before_running(result.files, self._job.state.baseline, is_finished=is_finished)
            result.verdict = result.check.verdict if result.check else None
        result.turn_id, state.patch_id = turn_id, patch_id
        return "judge" if is_finished and result.check else "close"

    async def _judge_patch(self) -> AttemptPhase:
        job, result, session_id, check = self._job, self._result, self._session_id, None
        bench = SessionBench(job, self._sessions, self._tasks, session_id, result.turn_id, session_id, self._close)
        if self._plan.task.check is None:  # Nothing runs, so a halt need not cut it short.
            check = await self._judge.judge(result.files, job.state.baseline, bench)
        else:
            with job.until_halted():
                check = await self._judge.judge(result.files, job.state.baseline, bench)
        if check is None:
            result.reason = "stopped"
            return "close"
        result.check, result.verdict = check, check.verdict
        if self._may_retry and not result.passed:
            return "send"
        if check.stalled and check.verdict == "failed":
            result.reason = "stalled"
            set_error(result, f"{check.cause}; if it needs longer, raise 'budget.stallMs'")
        return "close"

    async def _finish(self) -> AttemptPhase:
        if not self._plan.keep_alive or self._sessions.is_crowded():
            await self._close()
        return "done"

    async def _close(self) -> None:
        """How an idle session ends says nothing of its work."""
        state, result = self._state, self._result
        if state.is_open:
            self._sessions.ask_to_stop(self._session_id, completed=result.reason == "completed")
            async for event in self._sessions.events(self._session_id, state.seq):
                ending = result.reason, result.error, result.problem
                self._count(event)
                result.reason, result.error, result.problem = ending

    def _explain_ending(self) -> None:
        """In the job's terms: its sessions know only their share of the time and the money."""
        result, budget, halted = self._result, self._plan.budget, self._job.state.halted
        has_own_pool = budget.pool is not None and budget.pool.name == job_pool_name(self._job.id)
        own_caps = {"budget.usd", "budget.pool"} if has_own_pool else {"budget.usd"}
        if result.reason == "stopped" and halted:
            result.reason = halted.reason
            set_error(result, halted.error)
        if result.reason == "timeout" and budget.timeout:
            set_error(result, out_of_time(budget.timeout))
        elif budget.usd and result.problem and result.problem.cure in own_caps:
            set_error(result, Problem(f"the job has spent its ${budget.usd:g}", "budget.usd"))


def out_of_time(seconds: float) -> Problem:
    return Problem(f"the job has used its {seconds:g} s", "budget.timeoutMs")
