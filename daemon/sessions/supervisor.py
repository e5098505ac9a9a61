"""All sessions of a daemon: makes, queues, finds and deletes them, and takes over from the daemon before."""

import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio

from pinfold.common.wakeup import Signal
from pinfold.contract.errors import Conflict, InternalError, InvalidParams, Overloaded, PinfoldError, SandboxUnavailable
from pinfold.contract.sessions import CreateParams, Session
from pinfold.contract.settings import Budget, ModelApi
from pinfold.daemon.admission.model_api import resolve_model_api
from pinfold.daemon.admission.planning import check_prompt, inherited_budget, make_plan
from pinfold.daemon.config.settings import Config, layered
from pinfold.daemon.context import DaemonContext
from pinfold.daemon.sandboxes.claims import SandboxClaims
from pinfold.daemon.sandboxes.overlays import Overlays
from pinfold.daemon.sandboxes.session_sandbox import SessionSandbox
from pinfold.daemon.sessions.attachments import GONE, Attachments
from pinfold.daemon.sessions.default_cap import default_cap
from pinfold.daemon.sessions.live import LiveSession, has_ended
from pinfold.daemon.sessions.owner import Owner
from pinfold.daemon.state import machine
from pinfold.daemon.state.records import Holder, Plan, Record, SessionState, screen_of
from pinfold.daemon.store import job_rows, lookups
from pinfold.daemon.store.rows import UnreadableSession, unreadable
from pinfold.daemon.store.store import no_such_session
from pinfold.sandbox.guest_bundle import remove_folder
from pinfold.sandbox.link.client import GuestClient

log = logging.getLogger(__name__)

T = TypeVar("T")


class Supervisor:
    """Holds the live sessions, and the way to the files of any session."""

    def __init__(self, context: DaemonContext) -> None:
        self.context = context
        self.live: dict[str, LiveSession] = {}  # oldest first
        self.changed = Signal()
        self.attachments = Attachments()
        self.jobs: dict[str, Callable[[], None]] = {}  # those that may yet start a session, each with what stops it
        self.claims = SandboxClaims(context.backends.values())
        self._overlays = Overlays(context, self.claims)
        self._store = context.store
        self._sandboxes: WeakValueDictionary[str, SessionSandbox] = WeakValueDictionary()
        self._readers: dict[anyio.CancelScope, str] = {}  # the calls that use a session's files, with its id
        self._reader_left = Signal()
        self._removing = anyio.CapacityLimiter(2)  # More threads would only contend for the interpreter.
        self._key_locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    @property
    def unended(self) -> list[str]:
        """The ids in `live`, without those whose folders are only being tidied."""
        return [live.id for live in self.live.values() if not live.journal.closed]

    @property
    def is_busy(self) -> bool:
        return bool(self.live or self.jobs)

    async def recover(self) -> None:
        """Comes before the first call. Each session finds out for itself whether its sandbox is still there."""
        stored = await self._store.inventory()
        half_made = [path for path in (self.context.state_dir / "sessions").glob("*") if path.name not in stored.known]
        for session_id in stored.unended:
            try:
                await self._adopt(session_id)
            except UnreadableSession as error:  # Nobody claims its sandbox, which is therefore reaped.
                log.error("%s", error, extra={"session": session_id})
                self._store.set_aside(session_id, error)
        for session_id in self._store.hidden:
            self._store.mark_as_deleted(session_id)

        async def clean_up() -> None:
            await self.claims.reap()
            for path in (
                *half_made,
                *map(self.context.session_dir, stored.half_deleted),
            ):  # before any wait for a commit
                with suppress(OSError):
                    await anyio.to_thread.run_sync(remove_folder, path)
            for session_id in stored.half_deleted:
                await self._erase(session_id)

        self._admit()
        self.context.tasks.start_soon(clean_up)

    async def _adopt(self, session_id: str) -> None:
        record = await self._store.record(session_id)
        plan = record.plan
        if plan.kind != "none" and plan.provider is None:
            raise unreadable(session_id, f"there is no provider {plan.kind!r}")
        try:
            balance = await self.context.pools.join(plan.budget.pool) if plan.budget.pool else None
        except Conflict:
            raise unreadable(session_id, "its pool is stored with another cap") from None
        sandbox = self._sandbox_of(session_id, plan)
        sandbox.adopt(is_live=record.state.phase == "live")
        self._launch(LiveSession(self.context, record, sandbox, balance))

    def reconfigure(self, config: Config) -> None:
        self.context.config = config
        self.context.upstream.prices.overrides = config.prices
        self._admit()

    async def create(
        self,
        params: CreateParams,
        *,
        holder: Holder | None = None,
        session_id: str | None = None,
        cap_is_default: bool = False,
        start_only: bool = False,
        only_freezes: bool = False,
    ) -> Session:
        """With `start_only`, it takes the starting files of its origin, and none of that session's changes."""
        async with self._once(params.idempotency_key) as earlier:
            if earlier:
                return await self._store.session(earlier)
            self._require_room()
            origin = await self._store.record(params.origin) if params.origin is not None else None
            if params.for_chat and params.kind in ("none", *self.context.config.all_providers()):
                screen_of(params.kind)
                budget = layered(Budget(), inherited_budget(origin.plan if origin else None), params.budget)
                if budget.usd is None and not budget.pool:
                    usd, cap_is_default = default_cap(self.context.config)
                    params.budget = (params.budget or Budget()).model_copy(update={"usd": usd})
            plan = await make_plan(self.context, params, origin.plan if origin else None, cap_is_default=cap_is_default)
            plan.holder, plan.only_freezes = holder, only_freezes
            api = resolve_model_api(self.context.config, plan.kind, params.model_api, plan.api_name)
            balance = await self.context.pools.join(plan.budget.pool) if plan.budget.pool else None
            session, conversation_id = _new_session(session_id or secrets.token_hex(8), params, plan), None
            sandbox = self._sandbox_of(session.session_id, plan)
            try:
                if origin:
                    origin_id = origin.session.session_id
                    async with self.files(origin_id) as source:
                        if start_only:
                            await sandbox.workspace.inherit(source.workspace, None, conversation=False, changes=False)
                        else:
                            conversation_id = await self._inherit(sandbox, params, origin_id, source)
                if params.conversation_of is not None:
                    conversation_id = await self._take_conversation(sandbox, plan, params.conversation_of)
                self._require_room()
            except BaseException:
                with anyio.CancelScope(shield=True):
                    await sandbox.remove()
                raise
            ends_with_turn = params.prompt is not None and not params.keep_alive
            state = SessionState(ends_with_turn=ends_with_turn, conversation_id=conversation_id)
            live = LiveSession(self.context, Record(session=session, plan=plan, state=state), sandbox, balance)
            live.setup_secrets = (params.sandbox.setup_secrets if params.sandbox else None) or {}
            self._open(live, params, api)
            answer = session.model_copy()
            await self._store.committed_or_raise()
            return answer

    async def post(self, session_id: str, text: str, idempotency_key: str | None) -> str:
        """Queues a turn, and returns its id."""
        store, live = self._store, self.live.get(session_id)
        store.require_healthy()
        async with live.posting if live else anyio.Lock():
            if idempotency_key is not None:
                await store.committed_or_raise()  # an earlier caller may have left before its commit
                if earlier := await lookups.turn_with_key(store, session_id, idempotency_key):
                    return earlier
            live = await self.require_live(session_id)
            await live.refuse_if_ending()
            check_prompt(live.record.plan.kind, text)
            turn_id = live.journal.apply(machine.queue_message, text, idempotency_key)
        await store.committed_or_raise()
        return turn_id

    async def require_live(self, session_id: str) -> LiveSession:
        if live := self.live.get(session_id):
            return live
        raise has_ended(await self._store.record(session_id))

    @asynccontextmanager
    async def files(self, session_id: str) -> AsyncIterator[SessionSandbox]:
        """Of a live session, once it has started, or of an ended one. A deletion cuts the block short."""
        with anyio.CancelScope() as scope:
            self._readers[scope] = session_id
            try:
                if session_id in self._store.hidden:
                    raise no_such_session(session_id)
                if (live := self.live.get(session_id)) and live.record.state.phase != "ended":
                    await live.started()
                    yield live.sandbox
                else:  # The store refuses a session that is marked as deleted.
                    yield self._sandbox_of(session_id, (await self._store.record(session_id)).plan)
            finally:
                del self._readers[scope]
                self._reader_left.notify()
        if scope.cancelled_caught:
            raise no_such_session(session_id)

    async def read_files(self, session_id: str, read: Callable[[GuestClient], Awaitable[T]]) -> T:
        # A session's own sandbox ends before any deletion, so the usual case is spared the cost of `files`.
        if (live := self.live.get(session_id)) and live.record.state.phase == "live" and live.sandbox.guest:
            with suppress(SandboxUnavailable):
                return await read(live.sandbox.guest)
        async with self.files(session_id) as sandbox:
            return await sandbox.on_files(read)

    async def checkpoint_of(self, session_id: str, turn_id: str) -> tuple[str, str | None]:
        """Its name, and the id of the conversation in it."""
        turn = await lookups.turn(self._store, session_id, turn_id)
        if not turn.completed:
            raise Conflict(f"turn {turn_id} has not ended yet; wait for its agent.turn.completed")
        if turn.checkpoint is None:
            raise Conflict(f"no files were saved for turn {turn_id}, as its session never started")
        return turn.checkpoint, turn.conversation_id

    async def refresh(self, session_id: str) -> None:
        """Brings a live session's latest snapshot up to now."""
        if live := self.live.get(session_id):
            await live.refresh()

    async def stop(self, session_id: str, *, completed: bool = False) -> Session:
        if live := self.live.get(session_id):
            self._store.require_healthy()
            await live.stop(completed=completed)
            await self._store.committed_or_raise()
        return await self._store.session(session_id)

    async def delete(self, session_id: str) -> None:
        """On a full volume its files go first, and its rows as soon as there is room to commit."""
        store, done = self._store, anyio.Event()
        live = None if session_id in store.hidden else self.live.get(session_id)
        job_id = (live.record.session if live else await store.session(session_id)).labels.get("job")
        if not store.is_full:
            store.require_healthy()

        async def erase() -> None:  # A task of the daemon's, so that the deletion goes on if the client leaves.
            if live := self.live.get(session_id):
                await live.stop()
                await store.until_committed()
            store.mark_as_deleted(session_id)
            if job_id:
                job_rows.delete_if_bare(store, job_id)
            await self._erase(session_id)
            done.set()

        self.context.tasks.start_soon(erase)
        while not await self._done_before_failure(done):
            if not store.is_full:
                await store.committed_or_raise()  # The database has failed, so this raises.
            elif not (session_id in self.unended and await store.retry_with_reserve()) and not done.is_set():
                await self._remove_files_at_once(session_id)
                if not await store.retry_with_reserve():
                    return

    async def discard(self, session_id: str) -> None:
        """Deletes a session, and returns once no call can find it. Its files go in the background."""
        if live := self.live.get(session_id):
            await live.stop()
            await self._store.until_committed()
        self._store.mark_as_deleted(session_id)
        self.context.tasks.start_soon(self._erase, session_id)

    async def _done_before_failure(self, done: anyio.Event) -> bool:
        async with anyio.create_task_group() as waiting:

            async def give_up() -> None:
                await self._store.until_failed()
                waiting.cancel_scope.cancel()

            waiting.start_soon(give_up)
            await done.wait()
            waiting.cancel_scope.cancel()
        return done.is_set()

    async def _remove_files_at_once(self, session_id: str) -> None:
        try:
            self._store.hide(session_id)
            if live := self.live.get(session_id):  # The session cannot end without a commit.
                await live.sandbox.destroy()
            await self._remove_files(session_id)
        except OSError as error:
            raise InternalError(
                f"session {session_id} cannot be deleted yet ({error}); free some space on {self.context.state_dir}, "
                "and the deletion goes on"
            ) from None

    async def _erase(self, session_id: str) -> None:
        await self._store.until_committed()  # From here on, no call gets to the session's files.
        try:
            await self._remove_files(session_id)
            await self._store.delete_rows(session_id)
        except (OSError, PinfoldError) as error:
            log.error("deleting will go on at the next start: %s", error, extra={"session": session_id})

    async def _remove_files(self, session_id: str) -> None:
        readers = {scope for scope, of in self._readers.items() if of == session_id}
        for scope in readers:
            scope.cancel()
        while not readers.isdisjoint(self._readers):
            await self._reader_left.wait()
        if sandbox := self._sandboxes.get(session_id):
            await sandbox.remove()
        else:
            await anyio.to_thread.run_sync(remove_folder, self.context.session_dir(session_id), limiter=self._removing)

    @asynccontextmanager
    async def _once(self, key: str | None) -> AsyncIterator[str | None]:
        """Yields the session that already has this idempotency key."""
        if key is None:
            yield None
            return
        async with self._key_locks.setdefault(key, anyio.Lock(fast_acquire=True)):
            self._store.require_healthy()
            await self._store.committed_or_raise()  # an earlier caller may have left before its commit
            yield await lookups.session_with_key(self._store, key)

    def _require_room(self) -> None:
        self._store.require_healthy()
        config, count = self.context.config, len(self.unended)
        if count >= config.max_sessions + config.max_queued_sessions:
            raise Overloaded(
                f"{count} sessions are running or queued; stop some, try again later, "
                "or raise 'max_sessions' or 'max_queued_sessions'"
            )

    async def _inherit(
        self, sandbox: SessionSandbox, params: CreateParams, origin_id: str, source: SessionSandbox
    ) -> str | None:
        """Returns the id of the conversation that it took along."""
        resuming = params.resume_session_id is not None
        checkpoint = conversation_id = None
        if params.at_turn_id is not None:
            checkpoint, conversation_id = await self.checkpoint_of(origin_id, params.at_turn_id)
        elif not resuming:
            await self.refresh(origin_id)
        else:
            checkpoint, conversation_id = await self._resume_point(origin_id)
        if not source.workspace.is_restored():
            raise Conflict(f"session {origin_id} never started, so it has no files to take; give 'cwd' instead")
        await sandbox.workspace.inherit(
            source.workspace, checkpoint, conversation=resuming, commits=params.with_commits
        )
        return conversation_id if resuming else None

    async def _take_conversation(self, sandbox: SessionSandbox, plan: Plan, origin_id: str) -> str | None:
        """Returns its id."""
        theirs = (await self._store.record(origin_id)).plan
        if (theirs.kind, theirs.root) != (plan.kind, plan.root):  # Agents file a conversation under its folder.
            raise InvalidParams(
                f"that conversation is one of {theirs.kind} in {theirs.root}, "
                f"so {plan.kind} cannot carry it on in {plan.root}; keep the agent and the folder, or start anew"
            )
        async with self.files(origin_id) as source:
            checkpoint, conversation_id = await self._resume_point(origin_id)
            await sandbox.workspace.take_conversation(source.workspace, checkpoint)
        return conversation_id

    async def _resume_point(self, session_id: str) -> tuple[str | None, str | None]:
        if live := self.live.get(session_id):
            return await live.resume_point()
        return None, (await self._store.record(session_id)).state.conversation_id

    def _open(self, live: LiveSession, params: CreateParams, api: ModelApi | None) -> None:
        plan = live.record.plan
        self._store.add_session(live.id, plan, params.idempotency_key)
        live.journal.apply(machine.open_session)
        if api and params.model_api and params.model_api.secret:
            live.account.offer(api)
        if params.prompt is not None:
            live.journal.apply(machine.queue_message, params.prompt, None)
        log.info("created: %s on %s", plan.kind, plan.backend, extra={"session": live.id})
        self._launch(live)
        self._admit()
        if live.record.state.phase == "queued":
            live.journal.report(
                "queue", f"{self.context.config.max_sessions} sessions are running, as 'max_sessions' allows"
            )

    def _launch(self, live: LiveSession) -> None:
        async def stop_when_alone(holder: Holder) -> None:
            await self.attachments.until_gone(live.id, holder)
            live.cut_short("stopped", GONE)

        async def own() -> None:
            try:
                async with anyio.create_task_group() as watching:
                    if holder := live.record.plan.holder:
                        watching.start_soon(stop_when_alone, holder)
                    await Owner(self.context, live).run()
                    watching.cancel_scope.cancel()
                await live.sandbox.tidy(live.record.state.files_final, live.was_used)
            except Exception:
                log.exception("a fault in Pinfold while ending a session", extra={"session": live.id})
            del self.live[live.id]
            self._admit()
            self.changed.notify()

        self.live[live.id] = live
        self.context.tasks.start_soon(own)
        self.changed.notify()

    def _admit(self) -> None:
        states = [(live, live.record.state) for live in self.live.values()]
        room = self.context.config.max_sessions - sum(state.phase in ("starting", "live") for _, state in states)
        waiting = [live for live, state in states if state.phase == "queued" and not state.ending]
        for live in waiting[: max(room, 0)]:
            live.journal.apply(machine.leave_queue)

    def _sandbox_of(self, session_id: str, plan: Plan) -> SessionSandbox:
        if plan.backend not in self.context.backends:
            raise unreadable(session_id, f"there is no backend {plan.backend!r}")
        if (sandbox := self._sandboxes.get(session_id)) is None:
            sandbox = SessionSandbox(self.context, self.claims, self._overlays, session_id, plan)
            self._sandboxes[session_id] = sandbox
        return sandbox


def _new_session(session_id: str, params: CreateParams, plan: Plan) -> Session:
    return Session(
        session_id=session_id,
        kind=plan.kind,
        state="queued",
        backend=plan.backend,
        model_api=plan.api_name,
        cwd=plan.cwd,
        company_id=params.company_id,
        agent_id=params.agent_id,
        issue_id=params.issue_id,
        labels=params.labels or {},
        created_at=datetime.now(UTC),
    )
