"""Runs a team, or this process's part of it."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import anyio

from pinfold.contract.errors import first_cause
from pinfold.contract.model import suggest
from pinfold.contract.usage import Usage
from pinfold.runtime.checks import require_seconds
from pinfold.runtime.errors import ConfigError, DeadlineError, RunError
from pinfold.runtime.loop.bus import EventBus
from pinfold.runtime.loop.trace import new_id
from pinfold.runtime.run import RunnerProtocol, RunResult, Summarised, ToolCallRecord
from pinfold.runtime.teams.agency import Agency, member_agent
from pinfold.runtime.teams.channel import Channel
from pinfold.runtime.teams.events import AgentAddress, AgentMessageEvent, TeamEvent
from pinfold.runtime.teams.ledger import Letter, Status
from pinfold.runtime.teams.messaging import MessagingToolbox
from pinfold.runtime.teams.node import AgentNode
from pinfold.runtime.teams.transport import InProcessTransport, Transport
from pinfold.runtime.workflows.files import files_in_force, known_daemons


@dataclass(frozen=True, kw_only=True)
class MemberResult:
    status: Status
    stop_reason: str | None
    response: str
    """Its last reply that has any text."""
    turns: int
    usage: Usage
    error: str | None
    unanswered: Sequence[Letter]
    tool_calls: Sequence[ToolCallRecord] = ()
    """Of its turns in this process."""
    session_id: str | None = None
    """Of a coding agent: where its files and its patch are."""


@dataclass(frozen=True, kw_only=True)
class TeamResult(Summarised):
    response: str
    """The coordinator's last reply."""
    members: dict[str, MemberResult]
    usage: Usage
    session_id: str | None = None
    """Where the files of its coding agents are. Those of several are merged only in a workflow."""

    @property
    def succeeded(self) -> bool:
        """Work was done, every message was answered, and every turn ended well."""
        members = self.members.values()
        return any(each.turns for each in members) and not any(each.error or each.unanswered for each in members)

    def _as_run_result(self) -> RunResult:
        calls = [call for each in self.members.values() for call in each.tool_calls]
        result = RunResult(self.response, usage=self.usage, tool_calls=calls, session_id=self.session_id)
        if self.succeeded and not self.session_id and (sessions := _sessions_of(self.members)):
            error = f"{' and '.join(sessions)} each have files of their own; take them by each member's `session_id`"
            return replace(result, finish_reason="error", error=error)
        if self.succeeded:
            return result
        problems = "; ".join(
            f"{role}: {each.error or 'it left a message unanswered'}"
            for role, each in self.members.items()
            if each.error or each.unanswered
        )
        reason = "budget" if any(each.stop_reason == "budget" for each in self.members.values()) else "error"
        return replace(result, finish_reason=reason, error=problems or "no turn ran")


def _sessions_of(members: Mapping[str, MemberResult]) -> dict[str, str]:
    return {role: each.session_id for role, each in members.items() if each.session_id}


async def _one_session(sessions: Mapping[str, str], *, may_merge: bool) -> str | None:
    """Raises MergeConflictError."""
    if len(sessions) < 2:
        return next(iter(sessions.values()), None)
    if not (may_merge and (daemons := known_daemons())):
        return None
    from pinfold.runtime.sandboxed.merging import merge

    return await merge(daemons, sessions, files_in_force().latest)


class AgencyRuntime:
    """Use with `async with`, or `start` and `stop`. A `Budget` that is in force at the start covers its members."""

    def __init__(
        self,
        agency: Agency,
        runner: RunnerProtocol | None = None,
        run_id: str | None = None,
        *,
        transport: Transport | None = None,
        roles: Sequence[str] | None = None,
        bus: EventBus | None = None,
        first_message_timeout: float | None = 120,
        idle_timeout: float | None = 10,
        batch_window: float = 0.1,
        lost_after: float = 30,
    ) -> None:
        """`roles` are those to run here; other processes run the rest, with the same `run_id`."""
        transport = transport or getattr(agency, "transport", None)
        if roles is not None and (transport is None or run_id is None):
            raise ConfigError("to run only some roles, give the transport and the run_id that the other processes use")
        if roles is not None and (isinstance(roles, str) or not roles):
            raise ConfigError(f"roles must be a list of at least one role, not {roles!r}")
        require_seconds(lost_after, "lost_after")
        self.run_id = new_id() if run_id is None else run_id
        self._channel = channel = Channel.of(transport or InProcessTransport(), agency, self.run_id)
        self._members = channel.ledger.members
        for role in roles or ():
            self._require_role(role)
        self.nodes: dict[str, AgentNode] = {}
        for spec in agency.agents:
            if roles is None or spec.role in roles:
                if (own := spec.runner or runner) is None:
                    raise ConfigError(f"{spec.role} has no runner; give one to the runtime or to its AgentSpec")
                messaging = MessagingToolbox(channel.transport, spec.role, agency, run_id=self.run_id)
                self.nodes[spec.role] = AgentNode(
                    member_agent(agency, spec, messaging.tools),
                    own,
                    channel.transport,
                    agency,
                    run_id=self.run_id,
                    max_turns=spec.max_turns,
                    max_iterations=spec.max_iterations,
                    first_message_timeout=first_message_timeout,
                    idle_timeout=idle_timeout,
                    batch_window=batch_window,
                )
        self._bus, self._lost_after, self._arrival_timeout = bus, lost_after, first_message_timeout
        self._task: asyncio.Task[None] | None = None
        self._scope: anyio.CancelScope | None = None
        self._failure: BaseException | None = None
        self._earlier_starts: dict[str, int] | None = None
        self._ended: set[str] = set()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def start(self) -> None:
        """Returns when the members here are listening."""
        if self._task:
            raise RunError("an AgencyRuntime starts only once; make another")
        if taken := self.nodes.keys() & self._channel.here:
            raise RunError(f"{min(taken)} is running already in this run; give another run another id")
        self._scope = anyio.CancelScope()
        # Not a task group: `start` and `stop` need not be called from the same task.
        self._task = task = asyncio.create_task(self._run(self._scope))
        task.add_done_callback(lambda _: self._channel.wake())
        try:
            await self._channel.until(lambda: task.done() or self._all_started())
            if self._failure:
                raise self._failure
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        """Cancels the turns in progress, and returns when they have wound up."""
        if self._task and self._scope:
            self._scope.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.wait([self._task])

    async def inject(self, role: str, content: str) -> None:
        """A message from the role `system`. Raises RunError if the member has stopped."""
        self._require_role(role)
        if not isinstance(content, str):
            raise ConfigError(f"a message is text, not {type(content).__name__}")
        await self.publish(sent := AgentMessageEvent(target=AgentAddress(role=role), content=content))
        if sent.message_id in (member := self._members[role]).refused:
            raise RunError(f"{role} has stopped ({member.stop_reason}), so the message was not delivered")

    async def inject_coordinator(self, content: str) -> None:
        await self.inject(self._channel.agency.coordinator.role, content)

    async def publish(self, event: TeamEvent) -> None:
        """Puts one of the team's events, such as a task's, on the bus of every process of this run."""
        if not isinstance(event, TeamEvent):
            raise ConfigError(f"only a team's events, such as TaskCreateEvent, can be published, not {event!r:.200}")
        if not self._task or self._task.done():
            raise RunError("this team has stopped" if self._task else "start the team first, or use `async with`")
        await self._channel.post(event)

    def status(self) -> dict[str, Status]:
        return {role: member.status for role, member in self._members.items()}

    @property
    def usage(self) -> Usage:
        """Of the turns that have ended, in all processes."""
        return sum((member.usage for member in self._members.values()), Usage())

    async def wait(self, *, timeout: float | None = None) -> TeamResult:
        """Until work has begun and nobody has a message left to answer. The members stay, for more."""
        if not (task := self._task):
            raise RunError("start the team first, or use `async with`")
        if timeout is not None:
            require_seconds(timeout, "timeout")
        ledger = self._channel.ledger

        def finished() -> bool:
            all_gone = all(self._members[role].stop_reason for role in self.nodes)
            return task.done() or (not ledger.busy_roles and (ledger.has_begun or all_gone))

        if not await self._channel.until(finished, timeout):
            awaited = ", ".join(ledger.busy_roles) or "its first message"
            raise DeadlineError(f"after {timeout:g} s the team is still waiting for {awaited}")
        if self._failure:
            raise self._failure
        members = {role: self._result(role) for role in self._members}
        coordinator = members[self._channel.agency.coordinator.role]
        result = TeamResult(response=coordinator.response, members=members, usage=self.usage)
        return replace(result, session_id=await _one_session(_sessions_of(members), may_merge=result.succeeded))

    def _all_started(self) -> bool:
        earlier = self._earlier_starts
        return earlier is not None and all(
            self._members[role].starts > earlier[role] or role in self._ended for role in self.nodes
        )

    def _result(self, role: str) -> MemberResult:
        member, node = self._members[role], self.nodes.get(role)
        results = node.results if node else []
        response = next((each.response for each in reversed(results) if each.response.strip()), None)
        is_cut = response is None and member.is_response_cut and role == self._channel.agency.coordinator.role
        return MemberResult(
            status=member.status,
            stop_reason=member.stop_reason,
            response=response or member.response,
            turns=member.turns,
            usage=member.usage,
            error=member.error or ("only the start of its long reply reached this process" if is_cut else None),
            unanswered=[*member.inbox.values(), *member.refused.values()],
            tool_calls=[call for each in results for call in each.tool_calls],
            session_id=member.session_id,
        )

    def _require_role(self, role: str) -> None:
        if not isinstance(role, str) or role not in self._members:
            raise ConfigError(f"{self._channel.agency.name} has no role {role!r}; {suggest(str(role), self._members)}")

    async def _run(self, scope: anyio.CancelScope) -> None:
        try:
            with scope:
                async with self._channel.following(self._bus):
                    await self._channel.catch_up()
                    self._earlier_starts = {role: self._members[role].starts for role in self.nodes}
                    async with anyio.create_task_group() as group:
                        for role in self._members:
                            group.start_soon(self._serve if role in self.nodes else self._watch, role)
                        await anyio.sleep_forever()
        except Exception as error:
            self._failure = first_cause(error)

    async def _serve(self, role: str) -> None:
        await self.nodes[role].run()
        self._ended.add(role)
        self._channel.wake()

    async def _watch(self, role: str) -> None:
        """A process that is killed says no goodbye, so each member elsewhere is pinged."""
        member, interval, silence = self._members[role], self._lost_after / 4, 0.0
        starts = member.starts
        while True:
            asked = anyio.current_time()
            if member.stop_reason or await self._channel.ping(role, interval):
                silence = 0
            elif await self._channel.ping(None, interval):  # while the server is away, silence proves nothing
                silence += interval
            if member.starts != starts:  # the silence was from before this process came
                starts, silence = member.starts, 0
            member.lost = silence > (self._lost_after if member.starts else self._arrival_timeout or math.inf)
            self._channel.wake()
            await anyio.sleep_until(asked + interval)
