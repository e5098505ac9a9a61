"""Runs a check in a session that is a clean copy, for `pinfold check` or for the runtime's evaluator."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from pinfold.common.check_command import CheckRun, arguments_for
from pinfold.contract.errors import SandboxUnavailable, SessionEnded
from pinfold.contract.events import Event, SessionEndedEvent

if TYPE_CHECKING:
    from pinfold.client.surface import Surface


async def run_check(
    client: "Surface",
    session_id: str,
    command: str,
    *,
    timeout: float | None = None,
    after: int = 0,
    on_event: Callable[[Event], None] = lambda event: None,
) -> CheckRun | SessionEndedEvent:
    """The run; or the session's end, if that came first. `on_event` gets the session's events past `after`."""
    with suppress(SessionEnded, SandboxUnavailable):
        ran = await client.processes.run(session_id, arguments_for(command), timeout=timeout)
        meanwhile = await client.list_events(session_id, after=after)
        for event in meanwhile:
            on_event(event)
        if not any(isinstance(event, SessionEndedEvent) for event in meanwhile):
            return CheckRun(ran.exit_code, ran.stdout + ran.stderr)
    await client.stop_session(session_id)
    return next(event for event in await client.list_events(session_id) if isinstance(event, SessionEndedEvent))
