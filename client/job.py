"""One prompt from start to patch: what `pinfold run` does, without a terminal."""

import os
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import anyio

from pinfold.client.job_result import JobResult, ResultFolder
from pinfold.client.surface import AnyPath, Group, Surface
from pinfold.contract.errors import (
    Conflict,
    DaemonUnavailable,
    NotFound,
    PinfoldError,
    ProviderUnavailable,
    SessionEnded,
)
from pinfold.contract.events import (
    ApprovalRequestedEvent,
    ApprovalResolvedEvent,
    Event,
    LlmEndEvent,
    SessionEndedEvent,
    TurnCompletedEvent,
)
from pinfold.contract.sessions import Session
from pinfold.contract.settings import VENDOR_OF_KIND, ModelApi

_STOP_PATIENCE = 60


@dataclass(frozen=True, kw_only=True)
class Job:
    """The fields are those of `Client.create_session`."""

    prompt: str
    agent: str = "claude-code"
    cwd: AnyPath | None = None
    model: str | None = None
    model_api: Group | None = None
    """By default from this process's environment, else the daemon's own."""
    sandbox: Group | None = None
    policy: Group | None = None
    budget: Group | None = None
    options: Group | None = None


@dataclass(frozen=True)
class Answer:
    allow: bool
    reason: str | None = None


Approver = Callable[[ApprovalRequestedEvent], Awaitable[Answer]]


async def deny_unattended(request: ApprovalRequestedEvent) -> Answer:
    return Answer(False, "this call needs approval, and the job has nobody to ask")


async def run_job(
    client: Surface,
    job: Job,
    *,
    out: Path | None = None,
    on_event: Callable[[Event], None] | None = None,
    approve: Approver = deny_unattended,
    stop: anyio.Event | None = None,
) -> JobResult:
    """Raises only while there is no session; later trouble is in the result, which `out` gets either way.

    Setting `stop` ends the session and keeps its patch. `approve` is cancelled when its question lapses.
    """
    with ExitStack() as cleanup:
        folder = None if out is None else cleanup.enter_context(closing(ResultFolder(out)))
        observers = [observer for observer in (folder.add_event if folder else None, on_event) if observer]
        try:
            result = await _Attempt(client, observers, approve).run(job, stop or anyio.Event())
        except PinfoldError as error:
            if folder:
                folder.save(JobResult.of_error(error))
            raise
        if folder:
            folder.save(result)
        return result


@dataclass(frozen=True)
class Detached:
    session: Session
    key: Literal["daemon", "caller"] | None
    """Whose it uses. The caller's is lost when the daemon restarts, as nobody stays to offer it again."""


async def detach_job(client: Surface, job: Job) -> Detached:
    """Starts a job and leaves it running. The daemon's key is preferred to this process's, since it lasts."""
    if job.agent not in VENDOR_OF_KIND:
        return Detached(await _create(client, job, None), None)
    api = ModelApi.from_python(job.model_api) if job.model_api else _own_model_api(job.agent)
    if not api or not api.secret:
        return Detached(await _create(client, job, api), "daemon")
    if not job.model_api:
        with suppress(ProviderUnavailable):  # it has none, or none for this address
            return Detached(await _create(client, job, ModelApi(base_url=api.base_url)), "daemon")
    return Detached(await _create(client, job, api), "caller")


async def _create(client: Surface, job: Job, model_api: Group | None) -> Session:
    return await client.create_session(
        job.agent,
        cwd=job.cwd,
        prompt=job.prompt,
        model=job.model,
        model_api=model_api,
        sandbox=job.sandbox,
        policy=job.policy,
        budget=job.budget,
        options=job.options,
    )


class _Attempt:
    """One session of a job."""

    def __init__(self, client: Surface, observers: list[Callable[[Event], None]], approve: Approver) -> None:
        self._client = client
        self._observers = observers
        self._approve = approve
        self._result = JobResult()
        self._questions: dict[str, anyio.CancelScope] = {}
        self._ended = False

    async def run(self, job: Job, stop: anyio.Event) -> JobResult:
        session = await _create(self._client, job, job.model_api or _own_model_api(job.agent))
        self._session_id = self._result.session_id = session.session_id
        self._result.backend = session.backend
        try:
            async with anyio.create_task_group() as self._tasks:
                self._tasks.start_soon(self._stop_when, stop)
                await self._follow()
                await self._fetch_patch()
                self._tasks.cancel_scope.cancel()
        except* PinfoldError as errors:
            for error in errors.exceptions:
                if isinstance(error, PinfoldError):
                    self._result.add_error(error)
        finally:
            if not self._ended:  # nobody would watch it spend
                with anyio.move_on_after(_STOP_PATIENCE / 10, shield=True), suppress(PinfoldError):
                    await self._client.stop_session(self._session_id)
        return self._result

    async def _follow(self) -> None:
        async for event in self._client.stream_events(self._session_id):
            for observer in self._observers:
                observer(event)
            match event:
                case ApprovalRequestedEvent():
                    scope = self._questions[event.approval_id] = anyio.CancelScope()
                    self._tasks.start_soon(self._answer, event, scope)
                case ApprovalResolvedEvent() if event.approval_id in self._questions:
                    self._questions.pop(event.approval_id).cancel()
                case LlmEndEvent():  # stands in if the session's total never comes
                    self._result.usage += event.usage
                case TurnCompletedEvent():
                    self._result.response, self._result.error = event.response, event.error
                case SessionEndedEvent():
                    self._ended = True
                    self._result.reason, self._result.usage = event.reason, event.usage
                    self._result.error = event.error or self._result.error

    async def _fetch_patch(self) -> None:
        diff = await self._client.workspace.diff(self._session_id)
        self._result.files, self._result.patch = diff.files, diff.patch

    async def _answer(self, request: ApprovalRequestedEvent, scope: anyio.CancelScope) -> None:
        with scope, suppress(NotFound, Conflict, SessionEnded):  # it lapsed, or another client answered
            answer = await self._approve(request)
            while True:
                try:
                    return await self._client.approvals.respond(request.approval_id, answer.allow, reason=answer.reason)
                except DaemonUnavailable:  # the event stream decides when to give up
                    await anyio.sleep(0.5)

    async def _stop_when(self, stop: anyio.Event) -> None:
        await stop.wait()
        with anyio.move_on_after(_STOP_PATIENCE):
            await self._client.stop_session(self._session_id)
            await anyio.sleep_forever()  # cancelled once the patch is here
        raise DaemonUnavailable(f"the daemon gave no result {_STOP_PATIENCE} s after the stop; see its log")


def _own_model_api(kind: str) -> ModelApi | None:
    if kind not in VENDOR_OF_KIND:
        return None
    found = ModelApi.from_environment(VENDOR_OF_KIND[kind], os.environ)
    return found if found.model_fields_set else None
