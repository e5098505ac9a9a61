"""What a job's helper sessions do: freeze the start, and run checks on clean copies."""

import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import anyio

from pinfold.client.connection import ConnectionLost
from pinfold.client.jobs.helpers import Helpers
from pinfold.client.jobs.plan import Plan
from pinfold.client.paths import host_path
from pinfold.client.surface import Surface
from pinfold.contract import events
from pinfold.contract.errors import InvalidParams, SandboxUnavailable, SessionEnded
from pinfold.contract.layout import WORKSPACE
from pinfold.contract.sessions import Session

Tell = Callable[[events.Event], None]

OWN_FAULTS = ("failed", "oom", "disk")  # endings that what runs in a sandbox may have caused

_OUTPUT_CHARS = 32_000
_SHELL_NAME = "pinfold-check"  # tells our shell's complaints from those of the scripts that it runs
_SHELL_COMPLAINT = re.compile(
    rf"{_SHELL_NAME}: (?:(?:line )?\d+: )?(?:exec: )?(?P<program>.+): (?P<why>[^:\n]+)$", re.M
)
_LAUNCHER_COMPLAINT = re.compile(
    r"(\S*/)?(env:|timeout: failed to run command) .+: (No such file or directory|Permission denied)"
    r"|\S*python[\d.]*: No module named (pytest|tox|nox|mypy|ruff|coverage)"
)


@dataclass(frozen=True)
class Outcome:
    exit_code: int | None
    """None if the command did not run to its end."""
    output: str


class Checker:
    def __init__(self, client: Surface, plan: Plan, helpers: Helpers) -> None:
        self._client = client
        self._plan = plan
        self._helpers = helpers
        self._command = (plan.job.check or "").removeprefix("\ufeff").replace("\r\n", "\n").strip()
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
            raise InvalidParams(f"the check cannot start, so no agent was started: {fault}")
        self.before = outcome.exit_code
        tell(note(f"exit {self.before} on the starting files"))

    async def run_after(
        self, session_id: str, turn_id: str, tell: Tell, make_room: Callable[[], Awaitable[None]]
    ) -> Outcome:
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
    ) -> Outcome:
        async def once() -> Outcome:
            async with self._helper("none", "check", **settings) as session:
                if make_room and await self._helpers.is_crowded_out(session):
                    await make_room()
                return await self.run_in(session.session_id, tell)

        with suppress(ConnectionLost):  # the daemon restarted, and the command ended with its caller
            return await once()
        return await once()

    async def run_in(self, session_id: str, tell: Tell, when_ready: Callable[[], None] = lambda: None) -> Outcome:
        client, run = self._client, self._client.processes.run
        last = await self._until_ready(session_id, tell)
        if isinstance(last, events.SessionEndedEvent):
            ended = last
        else:
            when_ready()
            with suppress(SessionEnded, SandboxUnavailable):
                ran = await run(session_id, ["/bin/sh", "-c", f"exec 2>&1; {self._command}", _SHELL_NAME])
                is_first_failure = ran.exit_code != 0 and self.before is None
                if is_first_failure and (parsed := await run(session_id, "sh -n", stdin=self._command)).exit_code:
                    raise InvalidParams(f"the check is not a valid command for /bin/sh: {parsed.stderr.strip()}")
                meanwhile = await client.list_events(session_id, after=last.seq)
                for event in meanwhile:
                    _pass_on(event, tell)
                if not any(isinstance(event, events.SessionEndedEvent) for event in meanwhile):
                    return Outcome(ran.exit_code, _shorten(ran.stdout + ran.stderr))
            await client.stop_session(session_id)
            ended = next(e for e in await client.list_events(session_id) if isinstance(e, events.SessionEndedEvent))
        await self._wait_if_late()
        if ended.reason not in (*OWN_FAULTS, "timeout"):
            raise SandboxUnavailable(
                f"the check's sandbox ended ({ended.reason}): {ended.error or 'run the job again'}"
            )
        return Outcome(None, ended.error or ended.reason)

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


def _start_fault(outcome: Outcome, prompt: str, tops: tuple[str, ...]) -> str | None:
    """Cause and cure, if the check's own program could not be run."""
    cure = "correct it, install it with --setup, or use an --image that has it. `pinfold check` says more"
    if outcome.exit_code and _LAUNCHER_COMPLAINT.fullmatch(outcome.output.strip()):
        return f"{outcome.output.strip()}; {cure}"
    complaints = list(_SHELL_COMPLAINT.finditer(outcome.output))
    if outcome.exit_code not in (126, 127) or not complaints:
        return None
    program, why = complaints[-1].groups()
    if outcome.exit_code == 126:
        return f"{program}: {why}; make it executable, or name its interpreter"
    if "/" not in program or (program.startswith("/") and not any(program.startswith(f"{top}/") for top in tops)):
        return f"{program}: {why} in the sandbox; {cure}"
    if program.rpartition("/")[2] in prompt:
        return None
    return f"{program}: {why}; correct it, or name it in the prompt if the agent is to write it"


def _shorten(output: str) -> str:
    """Test runners put what matters last."""
    if len(output) <= _OUTPUT_CHARS:
        return output
    head = _OUTPUT_CHARS // 4
    return f"{output[:head]}\n[...]\n{output[head - _OUTPUT_CHARS :]}"
