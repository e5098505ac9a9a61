"""A job's sessions: those of its attempts, and the helpers that hold its start and run its checks."""

import json
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from pinfold.contract import events
from pinfold.contract.errors import InternalError, Overloaded, PinfoldError
from pinfold.contract.sessions import CreateParams, Session
from pinfold.contract.settings import Budget, SandboxSettings
from pinfold.daemon.admission.planning import make_plan
from pinfold.daemon.jobs.live import LiveJob
from pinfold.daemon.sessions.supervisor import Supervisor
from pinfold.daemon.store import job_rows, lookups

T = TypeVar("T")
MakeRoom = Callable[[], Awaitable[None]]

_PAGE = 1000


class JobSessions:
    """Each session has an idempotency key, so a step that a crash makes the job repeat starts nothing twice."""

    def __init__(self, supervisor: Supervisor, job: LiveJob) -> None:
        self.supervisor = supervisor
        self.backend = ""  # of the latest one
        self._job, self._plan = job, job.plan
        self._store = supervisor.context.store
        self._leaving: set[anyio.Event] = set()  # one for each helper that is on its way out

    async def refuse_unfit_agents(self) -> None:
        """Raises now what a later attempt would meet, such as a missing key or binary."""
        context, resumed = self.supervisor.context, self._plan.resume_session_id
        origin = (await self._store.record(resumed)).plan if resumed else None
        for kind in self._plan.agents:
            sandbox = self._sandbox(with_secrets=False, setup="", host_tools=False)
            params = self._agent_params(kind, prompt=self._plan.task.prompt, sandbox=sandbox, resume_session_id=resumed)
            await make_plan(context, params, origin, cap_is_default=self._plan.cap_is_default)

    async def create_start(self) -> Session:
        """It freezes the starting files, and runs nothing."""
        key = job_rows.session_key(self._job.id, "start", "")
        params = self._helper_params("start", key, self._sandbox(with_secrets=False, setup=""), **self._source())
        return await self._create(params, only_freezes=True)

    async def create_check(self, of: str, turn_id: str | None, *, patched: bool, make_room: MakeRoom | None) -> Session:
        """On the start of session `of`; if `patched`, with its patch as of that turn."""
        while not patched and self._job.lacks_setup_secrets:
            await self._job.changed.wait()
        key = job_rows.session_key(self._job.id, "check", secrets.token_hex(8))
        origin = {"from_session_id": of, "at_turn_id": turn_id, "with_commits": False}
        params = self._helper_params("check", key, self._sandbox(with_secrets=not patched), **origin)
        session = await self._create(params, make_room, start_only=not patched)
        if make_room and session.state == "queued":
            await self.until_helpers_leave()
            if (live := self.supervisor.live.get(session.session_id)) and live.record.state.phase == "queued":
                await make_room()
        return session

    async def create_attempt(
        self, number: int, sent: int, prompt: str, *, keep_alive: bool, resume: tuple[str, str | None] | None
    ) -> Session | None:
        """`resume` is a session and a turn. None if the job is halted, unless the session was made before that."""
        job, plan, kind = self._job, self._plan, self._plan.kinds[number - 1]
        key = job_rows.session_key(job.id, "attempt", f"{number}:{sent}")
        origin: dict[str, Any] = {"from_session_id": job.state.start_id} if job.state.start_id else self._source()
        origin["conversation_of"] = plan.conversation_of
        if resume := resume or ((plan.resume_session_id, None) if plan.resume_session_id else None):
            origin = {"resume_session_id": resume[0], "at_turn_id": resume[1]}
        is_pristine = not (resume or plan.from_session_id)  # Else the set-up runs on an agent's changes.
        if not await lookups.session_with_key(self._store, key):
            with job.until_halted():
                while job.lacks_key(kind) or (job.lacks_setup_secrets and is_pristine):
                    await job.changed.wait()
                params = self._agent_params(
                    kind,
                    prompt=prompt,
                    keep_alive=keep_alive,
                    sandbox=self._sandbox(with_secrets=is_pristine),
                    labels={**job.info.labels, "job": job.id, "attempt": str(number)},
                    idempotency_key=key,
                    **origin,
                )
                return await self._create(params, session_id=None if plan.is_staged or sent else job.id)
        await self._store.until_committed()
        session_id = await lookups.session_with_key(self._store, key)
        return await self._store.session(session_id) if session_id else None

    async def post(self, session_id: str, sent: int, text: str) -> None:
        await self._despite_the_disk(partial(self.supervisor.post, session_id, text, f"{job_rows.OWN}{sent}"))

    async def events(
        self, session_id: str, after: int, *wanted: type[events.Event]
    ) -> AsyncGenerator[events.Event, None]:
        """Those of these types, stored ones first, until the session ends."""
        names = {name for name, each in events.EVENT_CLASSES.items() if each in (*wanted, events.SessionEndedEvent)}
        while True:
            if live := self.supervisor.live.get(session_id):
                while not live.journal.closed and live.journal.committed_seq <= after:
                    await live.journal.grown.wait()
            if not (rows := await self._store.events(session_id, after, _PAGE)):
                await self._store.record(session_id)  # This raises if it was deleted, or set aside.
                return
            after = rows[-1][0]
            for _, name, body in rows:
                if name in names:
                    yield (event := events.parse_event(json.loads(body)))
                    if isinstance(event, events.SessionEndedEvent):
                        return

    def ask_to_stop(self, session_id: str, *, completed: bool = False) -> None:
        if live := self.supervisor.live.get(session_id):
            live.ask_to_stop(completed=completed)

    def is_crowded(self) -> bool:
        """Whether any session of the job waits for a sandbox."""
        queued = (live.record for live in self.supervisor.live.values() if live.record.state.phase == "queued")
        return any(record.session.labels.get("job") == self._job.id for record in queued)

    def remove_soon(self, tasks: TaskGroup, session_id: str) -> None:
        left = anyio.Event()

        async def leave() -> None:
            with suppress(PinfoldError):
                await self.supervisor.discard(session_id)
            self._leaving.remove(left)
            left.set()

        self._leaving.add(left)
        tasks.start_soon(leave)

    async def until_helpers_leave(self) -> None:
        for left in list(self._leaving):
            await left.wait()

    async def remove_helpers(self, *roles: job_rows.Role) -> None:
        """Also those that a crash or a halt has left."""
        await self.until_helpers_leave()
        await self._store.until_committed()
        for session_id in await job_rows.sessions_of(self._store, self._job.id, *roles):
            await self.supervisor.discard(session_id)

    async def _create(self, params: CreateParams, make_room: MakeRoom | None = None, **how: Any) -> Session:
        """The job's first session is refused by a full daemon. Later ones wait."""
        create = partial(self.supervisor.create, params, cap_is_default=self._plan.cap_is_default, **how)
        while True:
            try:
                session = await self._despite_the_disk(create)
                self.backend = session.backend
                self._job.changed.notify()
                return session
            except Overloaded:
                if not (self.backend or self._job.was_answered):
                    raise
            if self._leaving:
                await self.until_helpers_leave()
            elif make_room:
                await make_room()
                make_room = None
            else:
                await self.supervisor.changed.wait_at_most(1)

    async def _despite_the_disk(self, call: Callable[[], Awaitable[T]]) -> T:
        """A job waits while the database is out of order, as its sessions do."""
        while True:
            try:
                return await call()
            except InternalError:
                if not self._store.failure:
                    raise
            await self._store.until_committed()

    def _source(self) -> dict[str, Any]:
        if self._plan.from_session_id:
            return {"from_session_id": self._plan.from_session_id}
        return {"cwd": self._plan.task.cwd, "workspace": self._plan.workspace}

    def _sandbox(self, *, with_secrets: bool, **changes: object) -> SandboxSettings:
        secrets = self._job.setup_secrets if with_secrets else None
        return self._plan.sandbox.model_copy(update={"setup_secrets": secrets or None, **changes})

    def _helper_params(self, role: str, key: str, sandbox: SandboxSettings, **origin: object) -> CreateParams:
        labels, budget = {"job": self._job.id, "helper": role}, self._plan.budget
        own = {"budget": Budget(timeout=budget.timeout, stall=budget.stall), "sandbox": sandbox, "labels": labels}
        return CreateParams.from_python({"kind": "none", "idempotency_key": key, **own, **origin})

    def _agent_params(self, kind: str, **more: object) -> CreateParams:
        plan, agent = self._plan, self._plan.agents[kind]
        shared = {name: getattr(plan, name) for name in ("system_prompt", "output_schema", "policy", "budget")}
        api = self._job.model_apis.get(kind) or agent.model_api
        own = {"kind": kind, "model": agent.model, "options": agent.options, "model_api": api}
        return CreateParams.from_python(shared | own | more)
