"""Runs a check in a session that is a clean copy, for a job or for the runtime's evaluator."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pinfold.contract.errors import SandboxUnavailable, SessionEnded
from pinfold.contract.events import Event, SessionEndedEvent

if TYPE_CHECKING:
    from pinfold.client.surface import Surface

OWN_FAULTS = ("failed", "oom", "disk")  # endings that what runs in a sandbox may have caused
SHELL_NAME = "pinfold-check"  # tells our shell's complaints from those of the scripts that it runs


@dataclass(frozen=True)
class CheckRun:
    exit_code: int | None
    """None if the command did not run to its end."""
    output: str
    """Its stdout and stderr, in the order in which they came."""


def as_typed(command: str) -> str:
    """Without what an editor on Windows adds to a file, which a shell would take for part of a word."""
    return command.removeprefix("\ufeff").replace("\r\n", "\n").strip()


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
        argv = ["/bin/sh", "-c", f"exec 2>&1; {command}", SHELL_NAME]
        ran = await client.processes.run(session_id, argv, timeout=timeout)
        meanwhile = await client.list_events(session_id, after=after)
        for event in meanwhile:
            on_event(event)
        if not any(isinstance(event, SessionEndedEvent) for event in meanwhile):
            return CheckRun(ran.exit_code, ran.stdout + ran.stderr)
    await client.stop_session(session_id)
    return next(event for event in await client.list_events(session_id) if isinstance(event, SessionEndedEvent))


def blame_patch(ended: SessionEndedEvent) -> None:
    """Raises unless the files that were checked may be what ended the sandbox."""
    if ended.reason not in (*OWN_FAULTS, "timeout"):
        raise SandboxUnavailable(f"the check's sandbox ended ({ended.reason}): {ended.error or 'run it again'}")
