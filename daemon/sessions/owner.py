"""The task that owns one live session.

Calls, the agent's lines and the clock only change the session's state, without waiting. The owner then does what that
state asks for. So a stop never queues behind anything, and a new daemon carries on by running the same loop.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import assert_never

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled

from pinfold.contract.errors import PinfoldError, SandboxUnavailable, first_cause
from pinfold.daemon.admission.output_schema import OutputRefused, read_output
from pinfold.daemon.context import DaemonContext
from pinfold.daemon.sandboxes.network import Network
from pinfold.daemon.sandboxes.provisioning import Provisioner
from pinfold.daemon.sessions.agent import AgentPipes
from pinfold.daemon.sessions.live import LiveSession
from pinfold.daemon.state import bookkeeping, machine
from pinfold.daemon.state.records import Ending, Turn
from pinfold.sandbox.link.client import GuestClient

log = logging.getLogger(__name__)

_INTERRUPT_GRACE_SECONDS = 1  # for the agent to save its conversation
_KILL_SECONDS = 10
_REMOTE_KILL_SECONDS = 45  # Giving up on a remote sandbox loses its unsaved files.
_REMOTE_SAVE_SECONDS = 10


class Owner:
    """Does a session's slow work, one duty at a time, and holds the tasks that serve its sandbox and its agent."""

    def __init__(self, context: DaemonContext, live: LiveSession) -> None:
        self._context = context
        self._store = context.store
        self._live = live
        self._journal, self._sandbox, self._limiter = live.journal, live.sandbox, live.limiter
        self._plan, self._state = live.record.plan, live.record.state
        self._network = Network(self._plan, context.upstream, live.account, live.journal)
        self._pipes: AgentPipes | None = None
        self._until_ending = anyio.CancelScope()
        self._tasks: TaskGroup

    async def run(self) -> None:
        """Returns when the session's end is committed. Cancelling leaves the sandbox running, for the next daemon."""
        self._live.account.charge_lost_calls()
        try:
            async with anyio.create_task_group() as self._tasks:
                self._spawn(self._watch_clock)
                for stage in (self._work, self._wind_up, self._sandbox.destroy, self._network.settle):
                    await self._guarded(stage)
                self._tasks.cancel_scope.cancel()
        finally:
            self._network.report_repeats()  # The last commit of a daemon that exits takes these events along.
        self._live.was_used &= self._state.phase == "live"
        self._journal.apply(machine.close_session)
        log.info("ended: %s", self._live.record.session.end_reason, extra={"session": self._live.id})
        await self._store.until_committed()

    async def _work(self) -> None:
        if guest := self._sandbox.guest:  # An earlier daemon has started the session.
            self._live.note_files_touched()  # Edits wait for no commit, so that daemon may not have stored them.
            self._stay_connected(guest)
            self._watch_limits(guest)
        if self._plan.remote:
            self._spawn(self._save_often)
        with self._until_ending:
            if self._state.agent and not self._state.ending:
                await self._serve_agent()
            while (duty := machine.next_duty(self._live.record)) != "end":
                match duty:
                    case "wait":
                        await self._journal.changed.wait()
                    case "provision":
                        await self._provision()
                    case "start_agent":
                        self._close_pipes()  # of a headless process that gives way to a screen
                        self._journal.apply(machine.start_agent)
                        await self._serve_agent()
                    case "save_edits":
                        await self._save_files(f"before-{self._state.queue[0].turn_id}")
                        # Not before the snapshot: we may die meanwhile, or edits may keep coming and delay the turn.
                        self._journal.apply(bookkeeping.settle_edits)
                    case "begin_turn":
                        self._journal.apply(machine.begin_turn)
                    case "send_prompt":
                        self._journal.apply(machine.send_prompt)
                    case "check_output":
                        await self._check_output()
                    case "finish_turn":
                        await self._finish_turn()
                    case _:
                        assert_never(duty)

    async def _provision(self) -> None:
        live, plan = self._live, self._plan
        if plan.vendor:
            self._spawn(self._context.upstream.prepare)
        provisioner = Provisioner(self._context, self._journal, self._sandbox, self._limiter, self._network)
        if plan.only_freezes:
            await provisioner.freeze()
            self._journal.apply(machine.end_session, "completed")
            return
        secrets, live.setup_secrets = live.setup_secrets, {}
        await provisioner.provide(secrets, self._stay_connected, self._watch_limits)
        # A session in which nothing has run is spared its snapshots.
        has_notes = bool(self._sandbox.workspace.snapshots.load().notes)
        live.was_used = plan.kind != "none" or bool(plan.sandbox.setup) or self._sandbox.is_direct or has_notes
        self._journal.apply(machine.go_live)

    def _stay_connected(self, guest: GuestClient) -> None:
        async def until_lost() -> None:
            await guest.stay_connected(self._network.serve)
            if self._sandbox.guest is guest:  # A sandbox that we destroyed on purpose is not lost.
                self._fail(guest.loss)

        self._spawn(until_lost)

    def _watch_limits(self, guest: GuestClient) -> None:
        self._spawn(partial(self._limiter.watch, guest))

    async def _serve_agent(self) -> None:
        process, guest = self._state.agent, self._sandbox.guest
        assert process and guest
        pipes = self._pipes = AgentPipes(process, self._journal, guest, self._limiter)
        if await pipes.start():
            self._spawn(pipes.run)

    async def _check_output(self) -> None:
        assert self._state.turn and self._plan.output_schema is not None
        try:
            output, failure = await read_output(self._plan.output_schema, self._state.turn.output_json), None
        except OutputRefused as refusal:
            output, failure = None, Ending(reason="failed", error=str(refusal), error_type=refusal.error_type)
        self._journal.apply(machine.take_checked_output, output, failure)

    async def _finish_turn(self) -> None:
        """Safe to start again from the top. If the session ends meanwhile, `_wind_up` takes over."""
        turn = self._state.turn
        assert turn
        guest = await self._let_settle(turn)
        if self._state.ending:
            return
        if turn.cut:
            self._close_pipes()
            await guest.kill_agent()
        else:
            await guest.settle_agent()
        await self._network.settle()
        self._journal.apply(machine.complete_turn, await self._save_files(turn.turn_id))

    async def _wind_up(self) -> None:
        state = self._state
        if turn := state.turn:
            await self._kill_everything(await self._let_settle(turn))
            await self._network.settle()
            self._journal.apply(machine.complete_turn, await self._save_files(turn.turn_id, final=True))
        elif state.phase == "live" and not state.files_final and (guest := self._sandbox.guest) and self._live.was_used:
            await self._store.until_committed()
            await self._kill_everything(guest)
            await self._save_files("end", final=True)
        if self._plan.remote:  # Once a remote sandbox is gone, only the commit tells that all its files were saved.
            await self._store.until_committed()

    async def _let_settle(self, turn: Turn) -> GuestClient:
        """An agent that was cut short gets a moment. Any other turn may yet prove to have struck a limit."""
        guest = self._sandbox.guest
        assert guest
        await self._store.until_committed()
        if turn.cut and self._pipes and not guest.loss:
            with anyio.move_on_after(_INTERRUPT_GRACE_SECONDS):
                await self._journal.until(lambda: turn.phase == "closing")
        if not turn.cut and not guest.loss:
            with anyio.move_on_after(_KILL_SECONDS), suppress(PinfoldError):
                await self._limiter.check(guest)
            await self._store.until_committed()  # The next daemon may have no guest left to ask.
        return guest

    async def _kill_everything(self, guest: GuestClient) -> None:
        self._close_pipes()
        with anyio.move_on_after(_KILL_SECONDS):
            await self._live.until_edits_end()
        with anyio.move_on_after(_REMOTE_KILL_SECONDS if self._plan.remote else _KILL_SECONDS), suppress(PinfoldError):
            # The last snapshot needs room to run. A local sandbox's files could be read through a fresh one instead.
            await guest.kill_all(until_freed=self._plan.remote)
            return
        await self._sandbox.destroy()  # The files are then read through a fresh sandbox.

    def _close_pipes(self) -> None:
        if self._pipes:
            self._pipes.close()
            self._pipes = None

    async def _save_files(
        self, checkpoint: str, final: bool = False, trouble: str = "the sandbox is gone"
    ) -> list[str]:
        """Returns the paths that have changed since the checkpoint before."""
        sandbox, journal = self._sandbox, self._journal
        try:
            # A local sandbox leaves its files behind, so it can go while the last of them are being stored.
            destroy = partial(self._spawn, sandbox.destroy)
            snapshot = await sandbox.snapshot(checkpoint, destroy if final and not self._plan.remote else None)
        except (PinfoldError, OSError) as error:
            await checkpoint_if_cancelled()  # A daemon that exits closes its links, and the next one tries again.
            if final and sandbox.guest:  # The session's sandbox may be short of memory still; a fresh one is not.
                await sandbox.destroy()
                return await self._save_files(checkpoint, final, str(error))
            journal.apply(machine.lose_files, f"the patch lacks the latest changes: {error}")
            return []
        if self._plan.remote and (
            sandbox.guest is None or sandbox.guest.loss
        ):  # A remote sandbox takes its disk along.
            journal.apply(machine.lose_files, f"the patch lacks any changes since the files were last saved: {trouble}")
        journal.apply(
            bookkeeping.keep_checkpoint,
            checkpoint,
            is_final=final,
            has_conversation=snapshot.has_conversation,
            skipped=snapshot.skipped,
        )
        return snapshot.changed

    async def _save_often(self) -> None:
        """A remote sandbox can vanish with its disk in the middle of a turn."""
        state = self._state
        while not state.ending:
            await self._journal.until(lambda: state.turn)
            await anyio.sleep(_REMOTE_SAVE_SECONDS)
            if not state.ending:
                with suppress(PinfoldError):  # The snapshot at the turn's end reports any trouble.
                    await self._sandbox.snapshot(None)

    async def _watch_clock(self) -> None:
        journal = self._journal
        while True:
            seconds = journal.apply(machine.enforce_deadlines, journal.progress_at, journal.is_held_up)
            if self._state.ending:
                self._until_ending.cancel()
                return
            await journal.changed.wait_at_most(seconds)

    def _spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        self._tasks.start_soon(self._guarded, work)

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        """Whatever goes wrong ends this session, with a reason, and no other."""
        try:
            await work()
        except Exception as caught:
            error = first_cause(caught)
            if not isinstance(error, PinfoldError | OSError):
                log.error("a fault in Pinfold", exc_info=error, extra={"session": self._live.id})
            await checkpoint_if_cancelled()  # A daemon that exits closes its links, which says nothing of the sandbox.
            self._fail(error)
            self._until_ending.cancel()

    def _fail(self, error: BaseException | None) -> None:
        if self._sandbox.guest:  # A sandbox that we destroyed on purpose has struck no limit.
            self._limiter.explain(error)
        lost = isinstance(error, SandboxUnavailable) and self._state.phase == "live"
        message = str(error) if isinstance(error, PinfoldError | OSError) else f"a fault in Pinfold: {error!r}"
        encodable = message.encode(errors="replace").decode()
        self._journal.apply(machine.end_session, "sandbox_lost" if lost else "failed", encodable)
