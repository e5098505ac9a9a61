"""Follows a job to its end, and answers what it asks for on the way."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import cast

import anyio

from pinfold.client.surface import Surface
from pinfold.contract import events
from pinfold.contract.errors import Conflict, DaemonUnavailable, NotFound, PinfoldError, SessionEnded, first_cause
from pinfold.contract.jobs import JobInfo

Approver = Callable[[events.ApprovalRequestedEvent], Awaitable[bool]]

_NOBODY_TO_ASK = "this call needs approval, and the job has nobody to ask"


async def follow_job(
    client: Surface,
    job_id: str,
    *,
    on_event: Callable[[events.SessionEvent], None],
    offer_secrets: Callable[[], Awaitable[object]],
    answer: Callable[[events.ApprovalRequestedEvent], Awaitable[None]] | None = None,
    stop: anyio.Event | None = None,
    hold: bool = False,
) -> JobInfo:
    """`on_event` gets no `job.*` event. `answer` is cancelled when its question lapses."""
    questions: dict[str, anyio.CancelScope] = {}

    async def ask(request: events.ApprovalRequestedEvent, scope: anyio.CancelScope) -> None:
        with scope:
            assert answer
            await answer(request)

    async def stop_when_told(told: anyio.Event) -> None:
        await told.wait()
        await client.jobs.stop(job_id)

    try:
        async with anyio.create_task_group() as tasks, aclosing(client.stream_job(job_id, hold=hold)) as stream:
            if stop:
                tasks.start_soon(stop_when_told, stop)
            async for event in stream:
                if not isinstance(event, events.JobEvent):
                    on_event(event)
                match event:
                    case events.JobSecretsNeededEvent():
                        await offer_secrets()
                    case events.ApprovalRequestedEvent() if answer:
                        scope = questions[event.approval_id] = anyio.CancelScope()
                        tasks.start_soon(ask, event, scope)
                    case events.ApprovalResolvedEvent() if event.approval_id in questions:
                        questions.pop(event.approval_id).cancel()
            tasks.cancel_scope.cancel()
    except* PinfoldError as errors:
        trouble = cast(PinfoldError, first_cause(errors))  # Raised in here, it would reach the caller in a group.
    else:
        return await client.jobs.get(job_id)
    raise trouble


async def answer_with(client: Surface, approve: Approver | None, request: events.ApprovalRequestedEvent) -> None:
    with suppress(NotFound, Conflict, SessionEnded):  # It lapsed, or another client answered.
        allow, reason = (await approve(request) is True, None) if approve else (False, _NOBODY_TO_ASK)
        while True:
            try:
                return await client.approvals.respond(request.approval_id, allow, reason=reason)
            except DaemonUnavailable:  # The event stream decides when to give up.
                await anyio.sleep(0.5)
