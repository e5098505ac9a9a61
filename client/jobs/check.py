"""What a job's helper sessions do: freeze the start, and run checks on clean copies."""

import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio

from pinfold.client.checking import SHELL_NAME, CheckRun, as_typed, blame_patch, run_check
from pinfold.client.connection import ConnectionLost
from pinfold.client.jobs.helpers import Helpers
from pinfold.client.jobs.plan import Plan
from pinfold.client.paths import host_path
from pinfold.client.surface import Surface
from pinfold.common.text import shortened
from pinfold.contract import events
from pinfold.contract.errors import InvalidParams, Problem, SandboxUnavailable, SessionEnded
from pinfold.contract.layout import WORKSPACE
from pinfold.contract.sessions import Session

Tell = Callable[[events.Event], None]

_OUTPUT_CHARS = 32_000
_SHELL_COMPLAINT = re.compile(rf"{SHELL_NAME}: (?:(?:line )?\d+: )?(?:exec: )?(?P<program>.+): (?P<why>[^:\n]+)$", re.M)
_LAUNCHER_COMPLAINT = re.compile(
    r"(\S*/)?(env:|timeout: failed to run command) .+: (No such file or directory|Permission denied)"
    r"|\S*python[\d.]*: No module named (pytest|tox|nox|mypy|ruff|coverage)"
)


class Checker:
    """Runs a job's check, and remembers how it ended on the starting files."""

    def __init__(self, client: Surface, plan: Plan, helpers: Helpers) -> None:
        self._client = client
        self._plan = plan
        self._helpers = helpers
        self._command = as_typed(plan.job.check or "")
        self.before: int | None = None

    async def try_agents(self) -> None:
        """Has the daemon refuse now what it would refuse in a later attempt, such as a missing key or binary."""
        for kind in dict.fromkeys(self._plan.kinds):
            sandbox = self._plan.sandbox_without_secrets(setup="", host_tools=False)
            async with self._helper(kind, "probe", sandbox=sandbox):
                pass

    @asynccontextmanager
    async def frozen_start(self) -> AsyncIterator[str]:
        """The session to freeze the starting files in. Its id is of use after `freeze`."""
        sandbox = self._plan.sandbox_without_secrets(setup="")
        async with self._helper("none", "start", sandbox=sandbox, **self._plan.source) as session:
            yield session.session_id

    async def freeze(self, session_id: str, tell: Tell) -> None:
        if isinstance(ended := await self._until_ready(session_id, tell), events.SessionEndedEvent):
            await self._wait_if_late()
            raise SandboxUnavailable(f"cannot copy the starting files: {ended.error or ended.reason}")
        self._helpers.stop_soon(session_id)

    async def run_before(self, start_id: str, tell: Tell) -> None:
        """Raises if the check cannot start."""
        tell(note(f"running on the starting files: {self._command}"))
        outcome = await self._run({"from_session_id": start_id}, tell)
        if outcome.exit_code is None:
            raise InvalidParams(
                f"the check cannot run on the starting files, so no agent was started: {outcome.output}"
            )
        if fault := _start_fault(outcome, self._plan.job.prompt, self._tops()):
            raise InvalidParams(fault)
        self.before = outcome.exit_code
        tell(note(f"exit {self.before} on the starting files"))

    async def run_after(
        self, session_id: str, turn_id: str, tell: Tell, make_room: Callable[[], Awaitable[None]]
    ) -> CheckRun:
        """On the start with that turn's patch. `make_room` is called if the daemon has no sandbox to spare."""
        tell(note("running on a clean copy with the patch"))
        origin = {"from_session_id": session_id, "at_turn_id": turn_id, "with_commits": False}
        return await self._run({**origin, "sandbox": self._plan.sandbox_without_secrets()}, tell, make_room)

    def _tops(self) -> tuple[str, ...]:
        """The paths at which the sandbox shows the project."""
        if self._plan.job.cwd is None:
            return (WORKSPACE,)
        folder = host_path("cwd", self._plan.job.cwd)
        return WORKSPACE, os.path.normpath(folder), os.path.realpath(folder)

    async def _run(
        self, settings: dict[str, Any], tell: Tell, make_room: Callable[[], Awaitable[None]] | None = None
    ) -> CheckRun:
        async def once() -> CheckRun:
            async with self._helper("none", "check", **settings) as session:
                if make_room and await self._helpers.is_crowded_out(session):
                    await make_room()
                return await self.run_in(session.session_id, tell)

        with suppress(ConnectionLost):  # the daemon restarted, and the command ended with its caller
            return await once()
        return await once()

    async def run_in(self, session_id: str, tell: Tell, when_ready: Callable[[], None] = lambda: None) -> CheckRun:
        last = await self._until_ready(session_id, tell)
        found: CheckRun | events.SessionEndedEvent
        if isinstance(last, events.SessionEndedEvent):
            found = last
        else:
            when_ready()
            pass_on = partial(_pass_on, tell=tell)
            found = await run_check(self._client, session_id, self._command, after=last.seq, on_event=pass_on)
        if isinstance(found, CheckRun):
            if found.exit_code != 0 and self.before is None:
                await self._refuse_bad_syntax(session_id)
            return CheckRun(found.exit_code, shortened(found.output, _OUTPUT_CHARS))
        await self._wait_if_late()
        blame_patch(found)
        return CheckRun(None, found.error or found.reason)

    async def _refuse_bad_syntax(self, session_id: str) -> None:
        with suppress(SessionEnded, SandboxUnavailable):
            if (parsed := await self._client.processes.run(session_id, "sh -n", stdin=self._command)).exit_code:
                raise InvalidParams(f"the check is not a valid command for /bin/sh: {parsed.stderr.strip()}")

    async def _until_ready(self, session_id: str, tell: Tell) -> events.Event:
        """The event that says that it is ready, or that it has ended."""
        async with aclosing(self._client.stream_events(session_id)) as stream:
            async for event in stream:
                is_ready = isinstance(event, events.SessionProgressEvent) and event.stage == "ready"
                if is_ready or isinstance(event, events.SessionEndedEvent):
                    return event
                _pass_on(event, tell)
        raise SandboxUnavailable(f"the job's session {session_id} was deleted; run the job again")

    async def _wait_if_late(self) -> None:
        """A helper that ran out of the job's time has not failed: the job's halt is about to cut this short."""
        if anyio.current_time() >= self._plan.deadline - 0.05:
            await anyio.sleep_forever()

    def _helper(self, kind: str, role: str, **settings: Any) -> AbstractAsyncContextManager[Session]:
        return self._helpers.session(kind, **self._plan.settings(kind, helper=role) | settings)


def note(message: str) -> events.Event:
    return events.SessionProgressEvent(stage="check", message=message)


def _pass_on(event: events.Event, tell: Tell) -> None:
    if isinstance(event, events.SessionProgressEvent | events.NetworkBlockedEvent | events.ErrorEvent):
        tell(event.model_copy(update={"session_id": None, "seq": 0}))


def _start_fault(outcome: CheckRun, prompt: str, tops: tuple[str, ...]) -> str | Problem | None:
    """Cause and cure, if the check's own program could not be run."""
    lead = "the check cannot start, so no agent was started"
    if outcome.exit_code and _LAUNCHER_COMPLAINT.fullmatch(outcome.output.strip()):
        return Problem(f"{lead}: {outcome.output.strip()}", "sandbox.setup")
    complaints = list(_SHELL_COMPLAINT.finditer(outcome.output))
    if outcome.exit_code not in (126, 127) or not complaints:
        return None
    program, why = complaints[-1].groups()
    if outcome.exit_code == 126:
        return f"{lead}: {program}: {why}; make it executable, or name its interpreter"
    if "/" not in program or (program.startswith("/") and not any(program.startswith(f"{top}/") for top in tops)):
        return Problem(f"{lead}: {program}: {why} in the sandbox", "sandbox.setup")
    if program.rpartition("/")[2] in prompt:
        return None
    return f"{lead}: {program}: {why}; correct it, or name it in the prompt if the agent is to write it"
