"""Gives a judge its sandboxes, as helper sessions of the job."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup

from pinfold.common.check_command import OUTPUT_CHARS, CheckRun, arguments_for, blame_patch
from pinfold.common.text import shortened
from pinfold.contract import events
from pinfold.contract.errors import SandboxUnavailable, SessionEnded
from pinfold.contract.processes import RunResult
from pinfold.daemon.jobs.live import LiveJob, note
from pinfold.daemon.jobs.sessions import JobSessions, MakeRoom
from pinfold.sandbox.workspace import history
from pinfold.sandbox.workspace.snapshot_store import SnapshotStore

_PASSED_ON = (events.SessionProgressEvent, events.NetworkBlockedEvent, events.ErrorEvent)


class Helper:
    """A session with no agent. What it reports becomes the job's own events, as those of the attempt `for_id`."""

    def __init__(self, job: LiveJob, sessions: JobSessions, session_id: str, for_id: str | None = None) -> None:
        self._job, self._sessions = job, sessions
        self._id, self._for_id = session_id, for_id
        self._seq = 0
        self.ended: events.SessionEndedEvent | None = None

    async def until_ready(self) -> None:
        """Or until it has ended."""
        async with aclosing(self._sessions.events(self._id, 0, *_PASSED_ON)) as stream:
            async for event in stream:
                self._take(event)
                if isinstance(event, events.SessionProgressEvent) and event.stage == "ready":
                    return
        await self._wait_if_late()

    async def run(self, arguments: list[str], stdin: str | None = None) -> RunResult | None:
        if not self.ended and (live := self._sessions.supervisor.live.get(self._id)):
            with suppress(SessionEnded, SandboxUnavailable):
                guest = await live.guest()
                live.note_files_touched()
                result = await guest.run(arguments, stdin, None)
                if not live.record.state.ending:
                    await self._catch_up(live.record.session.last_seq)
                    return result
        self._sessions.ask_to_stop(self._id)
        async for event in self._sessions.events(self._id, self._seq, *_PASSED_ON):
            self._take(event)
        await self._wait_if_late()
        return None

    async def check(self, command: str) -> CheckRun:
        if ran := await self.run(arguments_for(command)):
            return CheckRun(ran.exit_code, shortened(ran.stdout + ran.stderr, OUTPUT_CHARS))
        assert self.ended
        blame_patch(self.ended)
        return CheckRun(None, self.ended.error or self.ended.reason)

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
        yield helper
        self.sessions.remove_soon(self.tasks, session.session_id)  # After an error, the job's end removes it.

    async def starting_file(self, path: bytes, most_bytes: int) -> bytes | None:
        def read(snapshots: SnapshotStore) -> bytes | None:
            content = history.StartingFiles(snapshots).content(path)
            return snapshots.read(content, 0, most_bytes) if content else None

        async with self.sessions.supervisor.files(self.session_id) as sandbox:
            return await sandbox.workspace.look(read)

    def say(self, message: str) -> None:
        self.job.tell(note("check", message, self.for_id))
