"""The owner of one live session.

Calls, the agent's lines and the clock only change the session's state, without waiting. The owner then does what that
state asks for. So a stop never queues behind anything, and a new daemon carries on by running the same loop.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled

from pinfold.contract import events
from pinfold.contract.errors import Conflict, InternalError, PinfoldError, SandboxUnavailable, first_cause
from pinfold.contract.limits import MIB
from pinfold.daemon.admission.output_schema import OutputRefused, read_output
from pinfold.daemon.context import DaemonContext
from pinfold.daemon.sandboxes.limiter import Limiter
from pinfold.daemon.sandboxes.network import Network
from pinfold.daemon.sandboxes.provisioning import Provisioner
from pinfold.daemon.sandboxes.session_sandbox import SessionSandbox
from pinfold.daemon.sessions.account import Account
from pinfold.daemon.sessions.agent import AgentPipes, Exit, agent_setup, new_process
from pinfold.daemon.sessions.turns import Turns
from pinfold.daemon.state.records import Ending, Record, Turn
from pinfold.daemon.store.pools import PoolBalance
from pinfold.daemon.store.store import has_ended
from pinfold.providers.base import Send
from pinfold.providers.registry import VENDOR_OF_KIND
from pinfold.sandbox.link.client import GuestClient

log = logging.getLogger(__name__)

_INTERRUPT_GRACE_SECONDS = 1  # for the agent to save its conversation
_KILL_SECONDS = 10
_REMOTE_KILL_SECONDS = 45  # giving up on a remote sandbox loses its unsaved files
_REMOTE_SAVE_SECONDS = 10


class LiveSession:
    def __init__(
        self, context: DaemonContext, record: Record, sandbox: SessionSandbox, balance: PoolBalance | None
    ) -> None:
        self.id = record.session.session_id
        self.record = record
        self.sandbox = sandbox
        self.turns = Turns(record, context.store, context.config.max_log_mb * MIB, self._send)
        self.journal = self.turns.journal
        self.account = Account(
            record,
            self.turns,
            context.store,
            context.pools,
            balance,
            lambda: context.config.model_api(VENDOR_OF_KIND[record.plan.kind]),
            context.session_dir(self.id) / "calls",
        )
        self.limiter = Limiter(record, self.turns, context.backends[record.plan.backend])
        self.posting = anyio.Lock(fast_acquire=True)
        self.setup_secrets: dict[str, str] = {}  # in memory alone, until the set-up has run
        self.was_used = True  # by an agent or a client; a daemon that adopts it cannot know better
        self._context = context
        self._plan = record.plan
        self._state = record.state
        self._network = Network(record.plan, context.upstream, self.account, self.journal)
        self._pipes: AgentPipes | None = None
        self._edits = 0  # of clients, under way
        self._until_ending = anyio.CancelScope()
        self._tasks: TaskGroup

    def progress(self, stage: str, message: str) -> None:
        self.journal.emit(events.SessionProgressEvent(stage=stage, message=message))

    def leave_queue(self) -> None:
        timeout = self._plan.budget.timeout
        self._state.phase = "starting"
        self._state.deadline = None if timeout is None else time.time() + timeout
        self.journal.save()
        self.turns.changed.notify()

    async def started(self) -> None:
        await self._until(lambda: self._state.phase in ("live", "ended"))

    async def guest(self) -> GuestClient:
        """For a call that needs the session alive."""
        # Until its start is stored, the next daemon would start it afresh, and undo whatever the call did.
        while self.journal.committed_phase != "live" and not self._state.ending:
            await self.journal.grown.wait()
        await self.refuse_if_ending()
        self.was_used = True
        await self._until(lambda: self.sandbox.guest is not None or self._state.ending is not None)
        return self.sandbox.guest or await self.guest()

    async def refuse_if_ending(self) -> None:
        if self._state.ending:
            with suppress(InternalError):  # a database that is out of order holds up no refusal
                await self._context.store.committed_or_raise()  # or a crash could take it back
            raise has_ended(self.record) from None

    def note_files_touched(self) -> None:
        """So that a client's own edits between turns do not count as the next turn's."""
        if self._plan.kind != "none" and not self._state.turn and not self._state.files_touched:
            self._state.files_touched = True
            self.journal.save()

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Around a client's change to a file, which the last snapshot waits for."""
        self.note_files_touched()
        self._edits += 1
        try:
            yield
        finally:
            self._edits -= 1
            if self._state.ending:
                self.turns.changed.notify()

    async def interrupt(self) -> None:
        # A message that was just accepted counts as running, though the owner may not have come to it yet.
        if not self._state.turn and self._state.queue and not self._state.ending:
            await self._until(lambda: bool(self._state.turn or self._state.ending))
        if turn := self._state.turn:
            self.turns.cut("interrupted")
            await self._until(lambda: self._state.turn is not turn)
        await self.wait_if_ending()

    async def stop(self, *, completed: bool = False) -> None:
        idle = self._state.phase == "live" and not (self._state.turn or self._state.queue)
        self.turns.end_session("completed" if completed and idle else "stopped")
        await self._until(lambda: self._state.phase == "ended")

    async def wait_if_ending(self) -> None:
        """If the session is ending, waits until it has. That kills all work in its sandbox."""
        if self._state.ending:
            await self.stop()
            await self._context.store.committed_or_raise()

    async def refresh(self) -> None:
        """Brings the latest snapshot up to now."""
        try:
            if not self.was_used:
                return
            if self._state.phase == "live" and not self._state.ending:
                await self.sandbox.snapshot(None)
                return
        except PinfoldError:
            if not self._state.ending:
                raise
        await self.wait_if_ending()  # which takes a last one

    async def resume_point(self) -> tuple[str | None, str | None]:
        """The latest checkpoint whose files match its conversation (None for now), and that conversation's id."""
        state = self._state
        await self.wait_if_ending()
        if not state.turn:
            turns_begun = state.turns_begun
            await self.refresh()
            if state.turns_begun == turns_begun:
                return None, state.conversation_id
        if state.last_checkpoint is None or (state.turn and state.turn.number == 0):
            raise Conflict("that session is in its first turn, and has no conversation saved; wait for its end")
        return state.last_checkpoint, state.conversation_id

    async def run(self) -> None:
        """Cancelling it leaves the sandbox running, for the next daemon."""
        self.account.charge_lost_calls()
        try:
            async with anyio.create_task_group() as self._tasks:
                self._tasks.start_soon(self._guarded, self._watch_clock)
                for stage in (self._work, self._wind_up, self.sandbox.destroy, self._network.settle):
                    await self._guarded(stage)
                self._tasks.cancel_scope.cancel()
        finally:
            self._network.report_repeats()  # an exiting daemon's last commit takes them along
        self._close()
        await self._context.store.until_committed()

    async def _work(self) -> None:
        state = self._state
        if state.phase == "live":
            self.note_files_touched()  # edits wait for no commit, so the daemon before may not have stored that
            self._watch_limits(self._connect(self.sandbox.guest))
        if self._plan.remote:
            self._tasks.start_soon(self._guarded, self._save_often)
        with self._until_ending:
            await self._until(lambda: state.phase != "queued")
            if state.phase == "starting" and not state.ending:
                await self._start()
            if state.agent and not state.ending:
                await self._serve_agent()
            while not state.ending:
                await self._step()

    async def _step(self) -> None:
        state, turn = self._state, self._state.turn
        if turn and turn.outcome:
            await self._finish(turn)
        elif turn and turn.agent_done and self._plan.output_schema is not None:
            try:
                output, fault = await read_output(self._plan.output_schema, turn.output_json), None
            except OutputRefused as error:
                output, fault = None, Ending(reason="failed", error=str(error), error_type=error.error_type)
            self.turns.take_output(turn, output, fault)
        elif state.agent is None and self._plan.kind != "none" and (turn or not state.generations):
            state.agent = new_process(self.record)
            await self._serve_agent(greet=True)
        elif turn and turn.unsent is not None and state.agent and state.agent.ready:
            text, turn.unsent = turn.unsent, None
            self.turns.take(state.agent.provider.prompt(agent_setup(self.record), text, turn.number))
            self.turns.changed.notify()
        elif not turn and state.queue and state.files_touched:
            await self._save_files(f"before-{state.queue[0].turn_id}")
            state.files_touched = False  # not sooner: we may die meanwhile, or edits may keep coming and delay the turn
        elif not turn and state.queue:
            self.turns.begin()
        else:
            await self.turns.changed.wait()

    async def _start(self) -> None:
        if self._plan.kind in VENDOR_OF_KIND:
            self._tasks.start_soon(self._guarded, self._context.upstream.prepare)
        provisioner = Provisioner(self._context, self.record, self.sandbox, self.limiter, self._network, self.journal)
        secrets, self.setup_secrets = self.setup_secrets, {}
        await provisioner.provide(secrets, self._connect, self._watch_limits)
        # A job's frozen start runs nothing, and is spared its snapshots.
        has_notes = bool(self.sandbox.workspace.shelf.load().notes)
        self.was_used = (
            self._plan.kind != "none" or bool(self._plan.sandbox.setup) or self.sandbox.is_direct or has_notes
        )
        self._state.phase = "live"
        self.progress("ready", self._plan.backend_note)
        self.turns.changed.notify()

    def _connect(self, guest: GuestClient | None = None) -> GuestClient:
        guest = guest or self.sandbox.attach()

        async def keep_connected() -> None:
            await guest.stay_connected(self._network.serve)
            if self.sandbox.guest is guest:  # or it was we who destroyed it
                self._fail(guest.loss)

        self._tasks.start_soon(self._guarded, keep_connected)
        self.turns.changed.notify()
        return guest

    def _watch_limits(self, guest: GuestClient) -> None:
        self._tasks.start_soon(self._guarded, lambda: self.limiter.watch(guest))

    async def _serve_agent(self, greet: bool = False) -> None:
        process, guest = self._state.agent, self.sandbox.guest
        assert process and guest
        pipes = self._pipes = AgentPipes(process, agent_setup(self.record), self.turns)
        if greet:
            self.turns.take(process.provider.greet(agent_setup(self.record)))
            self.journal.save()
        await pipes.start(guest, self._plan)
        self._tasks.start_soon(self._guarded, lambda: pipes.run(guest, self._on_agent_exit))

    def _send(self, line: Send) -> None:
        if self._pipes:
            self._pipes.send(line)

    async def _on_agent_exit(self, exit_status: Exit) -> None:
        if not (self._state.turn and self._state.turn.cut):
            if self.sandbox.guest:
                await self.limiter.check(self.sandbox.guest)
            self.turns.end_session("crashed", str(exit_status))
        if turn := self._state.turn:
            turn.agent_done = True
            self.turns.changed.notify()

    async def _finish(self, turn: Turn) -> None:
        """Safe to start again from the top. If the session ends meanwhile, `_wind_up` takes over."""
        guest = await self._let_settle(turn)
        if self._state.ending:
            return
        if turn.cut:
            self._close_pipes()
        await guest.call("agent.kill" if turn.cut else "agent.settle")
        await self._network.settle()
        changed = await self._save_files(turn.turn_id)
        if turn.cut:
            self._state.agent = None
        self.turns.complete(changed)

    async def _wind_up(self) -> None:
        if turn := self._state.turn:
            await self._kill_everything(await self._let_settle(turn))
            await self._network.settle()
            self.turns.complete(await self._save_files(turn.turn_id, final=True))
        elif self._state.phase == "live" and not self._state.files_final and self.sandbox.guest and self.was_used:
            await self._context.store.until_committed()
            await self._kill_everything(self.sandbox.guest)
            await self._save_files("end", final=True)
        if self._plan.remote:  # once it is gone, the next daemon could not tell that all of its files were saved
            await self._context.store.until_committed()

    async def _let_settle(self, turn: Turn) -> GuestClient:
        """An agent that was cut short gets a moment. Any other turn may yet prove to have struck a limit."""
        guest = self.sandbox.guest
        assert guest
        await self._context.store.until_committed()
        if turn.cut and self._pipes and not guest.loss:
            with anyio.move_on_after(_INTERRUPT_GRACE_SECONDS):
                await self._until(lambda: turn.agent_done)
        if not turn.cut and not guest.loss:
            with anyio.move_on_after(_KILL_SECONDS), suppress(PinfoldError):
                await self.limiter.check(guest)
            await self._context.store.until_committed()  # the next daemon may have no guest left to ask
        return guest

    async def _kill_everything(self, guest: GuestClient) -> None:
        self._close_pipes()
        with anyio.move_on_after(_KILL_SECONDS):
            await self._until(lambda: not self._edits)
        with anyio.move_on_after(_REMOTE_KILL_SECONDS if self._plan.remote else _KILL_SECONDS), suppress(PinfoldError):
            # The last snapshot needs room to run. A local sandbox's files could be read through a fresh one instead.
            await guest.call("processes.killAll", {"untilFreed": self._plan.remote})
            return
        await self.sandbox.destroy()  # the files are then read through a fresh sandbox

    def _close_pipes(self) -> None:
        if self._pipes:
            self._pipes.close()
            self._pipes = None

    async def _save_files(
        self, checkpoint: str, final: bool = False, trouble: str = "the sandbox is gone"
    ) -> list[str]:
        state = self._state
        try:
            # A local sandbox leaves its files behind, so it can go while the last of them are being stored.
            destroy = partial(self._tasks.start_soon, self._guarded, self.sandbox.destroy)
            snapshot = await self.sandbox.snapshot(checkpoint, destroy if final and not self._plan.remote else None)
        except (PinfoldError, OSError) as error:
            await checkpoint_if_cancelled()  # a daemon that exits closes its links, and the next one tries again
            if final and self.sandbox.guest:  # it may be short of memory still; a fresh one is not
                await self.sandbox.destroy()
                return await self._save_files(checkpoint, final, str(error))
            self.turns.note_unsaved(f"the patch lacks the latest changes: {error}")
            return []
        if self._plan.remote and (self.sandbox.guest is None or self.sandbox.guest.loss):  # its disk went with it
            self.turns.note_unsaved(f"the patch lacks any changes since the files were last saved: {trouble}")
        for problem in snapshot.skipped[:20]:
            self.turns.warn("file_skipped", problem)
        if state.agent and state.agent.provider.conversation_id:
            state.conversation_id = state.agent.provider.conversation_id
        if not snapshot.has_conversation:
            state.conversation_id = None
        state.last_checkpoint, state.files_final = checkpoint, final
        self.journal.save()
        return snapshot.changed

    def _close(self) -> None:
        state, session = self._state, self.record.session
        assert state.ending
        if state.turn:  # winding it up has failed
            self.turns.complete([])
        self.turns.abandon_queue(state.ending)
        self.journal.emit(
            events.SessionEndedEvent(reason=state.ending.reason, error=state.ending.error, usage=session.usage)
        )
        self.was_used = self.was_used and state.phase == "live"
        state.phase, state.agent = "ended", None
        session.ended_at, session.end_reason = datetime.now(UTC), state.ending.reason
        log.info("ended: %s", state.ending.reason, extra={"session": self.id})
        self.turns.changed.notify()

    async def _save_often(self) -> None:
        """A remote sandbox can vanish with its disk in the middle of a turn."""
        state = self._state
        while not state.ending:
            await self._until(lambda: state.turn is not None)
            await anyio.sleep(_REMOTE_SAVE_SECONDS)
            if not state.ending:
                with suppress(PinfoldError):  # the turn's own end reports trouble
                    await self.sandbox.snapshot(None)

    async def _watch_clock(self) -> None:
        while True:
            next_time = self.turns.enforce_deadlines()
            if self._state.ending:
                self._until_ending.cancel()
                return
            await self.turns.changed.wait_at_most(None if next_time is None else next_time - time.time())

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        """Whatever goes wrong ends this session, with a reason, and no other."""
        try:
            await work()
        except Exception as caught:
            error = first_cause(caught)
            if not isinstance(error, PinfoldError | OSError):
                log.error("a fault in Pinfold", exc_info=error, extra={"session": self.id})
            await checkpoint_if_cancelled()  # a daemon that exits closes its links, which says nothing of the sandbox
            self._fail(error)
            self._until_ending.cancel()

    def _fail(self, error: BaseException | None) -> None:
        if self.sandbox.guest:  # or it was we who destroyed it
            self.limiter.explain(error)
        lost = isinstance(error, SandboxUnavailable) and self._state.phase == "live"
        message = str(error) if isinstance(error, PinfoldError | OSError) else f"a fault in Pinfold: {error!r}"
        self.turns.end_session("sandbox_lost" if lost else "failed", message.encode(errors="replace").decode())

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self.turns.changed.wait()
