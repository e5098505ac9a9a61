"""Gives a judge its sandboxes, as helper sessions of the job."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

from pinfold.common.check_command import OWN_FAULTS, blame_patch
from pinfold.contract import events
from pinfold.contract.errors import SandboxUnavailable, SessionEnded
from pinfold.contract.processes import RunResult
from pinfold.daemon.jobs.live import LiveJob, note
from pinfold.daemon.jobs.sessions import JobSessions, MakeRoom
from pinfold.daemon.jobs.verdict.stored_tree import StartingTree, changes_at
from pinfold.daemon.jobs.verdict.tree import Changes, Tree

T = TypeVar("T")

_PASSED_ON = (events.SessionProgressEvent, events.NetworkBlockedEvent, events.ErrorEvent)


class Helper:
    """A session with no agent. What it reports becomes the job's own events, as those of the attempt `for_id`."""

    def __init__(self, job: LiveJob, sessions: JobSessions, session_id: str, for_id: str | None = None) -> None:
        self._job, self._sessions = job, sessions
        self._id, self._for_id = session_id, for_id
        self._seq = 0
        self._has_begun = False  # to run a set-up or a check
        self.python = "python3"
        self.stall: float | None = None
        self.ended: events.SessionEndedEvent | None = None

    async def until_ready(self) -> None:
        """Or until it has ended."""
        async with aclosing(self._sessions.events(self._id, 0, *_PASSED_ON)) as stream:
            async for event in stream:
                self._take(event)
                if isinstance(event, events.SessionProgressEvent) and event.stage == "ready":
                    if live := self._sessions.supervisor.live.get(self._id):
                        self.python, self.stall = live.record.state.python, live.record.plan.budget.stall
                    return
        await self._wait_if_late()

    async def run(
        self, arguments: Sequence[str], stdin: str | None = None, timeout: float | None = None
    ) -> RunResult | None:
        if not self.ended and (live := self._sessions.supervisor.live.get(self._id)):
            with suppress(SessionEnded, SandboxUnavailable):
                guest = await live.guest()
                live.note_files_touched()
                result = await guest.run(list(arguments), stdin, timeout)
                if not live.record.state.ending:
                    await self._catch_up(live.record.session.last_seq)
                    return result
        self._sessions.ask_to_stop(self._id)
        async for event in self._sessions.events(self._id, self._seq, *_PASSED_ON):
            self._take(event)
        await self._wait_if_late()
        return None

    def refuse_bad_start(self) -> None:
        """For a sandbox on the starting files, where no patch can be the cause."""
        if self.ended and self.ended.reason in OWN_FAULTS and not self._has_begun:
            raise SandboxUnavailable(f"no agent was started: {self.ended.error or self.ended.reason}")

    def why_ended(self) -> str:
        assert self.ended
        blame_patch(self.ended)
        return self.ended.error or self.ended.reason

    async def _catch_up(self, last_seq: int) -> None:
        if last_seq > self._seq:
            async with aclosing(self._sessions.events(self._id, self._seq, *events.EVENT_CLASSES.values())) as stream:
                async for event in stream:
                    self._take(event)
                    if event.seq >= last_seq:
                        return

    def _take(self, event: events.Event) -> None:
        self._seq = event.seq
        stage = event.stage if isinstance(event, events.SessionProgressEvent) else None
        self._job.note_stage(stage)
        self._has_begun |= stage in ("setup", "ready")
        if isinstance(event, events.SessionEndedEvent):
            self.ended = event
        elif isinstance(event, _PASSED_ON) and stage != "ready":
            self._job.tell(event.model_copy(update={"session_id": self._for_id, "seq": 0}))

    async def _wait_if_late(self) -> None:
        """A helper that ran out of the job's time has not failed: the job's halt is about to cut this short."""
        if (deadline := self._job.plan.deadline) and time.time() >= deadline:
            await anyio.sleep_forever()


@dataclass(frozen=True)
class SessionBench:
    """The start of a session, and its patch as of a turn. `make_room` is called if the daemon has no spare sandbox."""

    job: LiveJob
    sessions: JobSessions
    tasks: TaskGroup
    session_id: str
    turn_id: str | None = None
    for_id: str | None = None
    make_room: MakeRoom | None = None

    @asynccontextmanager
    async def sandbox(self, *, patched: bool) -> AsyncIterator[Helper]:
        turn_id = self.turn_id if patched else None
        session = await self.sessions.create_check(self.session_id, turn_id, patched=patched, make_room=self.make_room)
        helper = Helper(self.job, self.sessions, session.session_id, self.for_id)
        await helper.until_ready()
        if not patched:
            helper.refuse_bad_start()
        yield helper
        self.sessions.remove_soon(self.tasks, session.session_id)  # After an error, the job's end removes it.

    async def look(self, read: Callable[[Tree, Changes], T]) -> T:
        supervisor, turn_id = self.sessions.supervisor, self.turn_id
        async with supervisor.files(self.session_id) as sandbox:
            checkpoint = (await supervisor.checkpoint_of(self.session_id, turn_id))[0] if turn_id else None
            return await sandbox.workspace.look(lambda saved: read(StartingTree(saved), changes_at(saved, checkpoint)))

    def say(self, message: str) -> None:
        self.job.tell(note("check", message, self.for_id))
