"""One member at work: it waits for messages, and answers all that have come in one turn."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

import anyio

from pinfold.contract.model import suggest
from pinfold.runtime.checks import require_count, require_seconds
from pinfold.runtime.errors import ConfigError, RunError
from pinfold.runtime.loop.bus import EventBus
from pinfold.runtime.loop.calling import describe
from pinfold.runtime.loop.trace import under
from pinfold.runtime.run import AgentLike, RunnerProtocol, RunOptions, RunResult
from pinfold.runtime.teams.agency import Agency
from pinfold.runtime.teams.channel import GRACE, Channel
from pinfold.runtime.teams.events import (
    AgentAddress,
    AgentBroadcastEvent,
    AgentJoinEvent,
    AgentLeaveEvent,
    AgentMessageEvent,
    NodeLifecycleEvent,
)
from pinfold.runtime.teams.ledger import Letter, Status
from pinfold.runtime.teams.messaging import MessagingToolbox
from pinfold.runtime.teams.transport import Transport

_log = logging.getLogger("pinfold.runtime")
_SURVIVABLE = ("stop", "max_iterations", "max_tokens", "refusal")
_NO_REPLY = "[It ended its turn with no reply.]"
_MAX_REPLY = 50_000  # characters; even escaped, they fit in a message of NATS


class AgentNode:
    """The agent's name is its role. The timeouts run only while the whole team has nothing to answer."""

    def __init__(
        self,
        agent: AgentLike,
        runner: RunnerProtocol,
        transport: Transport,
        agency: Agency,
        *,
        run_id: str = "default",
        bus: EventBus | None = None,
        max_turns: int = 20,
        max_iterations: int | None = None,
        first_message_timeout: float | None = 120,
        idle_timeout: float | None = 10,
        batch_window: float = 0.1,
    ) -> None:
        self._channel = Channel.of(transport, agency, run_id)
        if agent.name not in agency.roles:
            raise ConfigError(f"{agency.name} has no role {agent.name!r}; {suggest(agent.name, agency.roles)}")
        if not callable(getattr(runner, "run", None)):
            raise ConfigError(f"{agent.name} needs a runner, such as AgentRunner(llm), not {type(runner).__name__}")
        require_count(max_turns, "max_turns")
        for name, seconds in (("first_message_timeout", first_message_timeout), ("idle_timeout", idle_timeout)):
            if seconds is not None:
                require_seconds(seconds, name)
        require_seconds(batch_window, "batch_window", zero=True)
        self._address = AgentAddress(role=agent.name)
        self.results: list[RunResult] = []
        """One for each turn."""
        self._agent, self._runner, self._bus, self._max_turns = agent, runner, bus, max_turns
        self._first_message_timeout, self._idle_timeout = first_message_timeout, idle_timeout
        self._batch_window = batch_window
        self._member = self._channel.ledger.members[agent.name]
        self._options = RunOptions(tools=MessagingToolbox(transport, self._address, agency, run_id=run_id).tools)
        if max_iterations is not None:
            require_count(max_iterations, "max_iterations")
            self._options["max_iterations"] = max_iterations

    @property
    def status(self) -> Status:
        return self._member.status

    async def run(self) -> str:
        """Serves until it stops, and returns the reason. Cancel it to stop it."""
        role, channel = self._address.role, self._channel
        if role in channel.here:
            raise RunError(f"{role} is running already in this run; give another run another id")
        channel.here[role] = anyio.current_time()
        reason, problem = "stopped", None
        try:
            async with channel.following(self._bus):
                try:
                    await channel.post(AgentJoinEvent(origin=self._address))
                    await channel.post(self._event("node.started"))
                    reason = await self._serve()
                except Exception as error:
                    _log.exception("The member %r crashed", role)
                    reason, problem = "crashed", describe(error)[:_MAX_REPLY]
                finally:
                    # A cancellation just after the last turn must not hide why that turn was the last.
                    await self._leave(self._member.stop_reason or reason, problem)
        finally:
            del channel.here[role]
        return reason

    async def _serve(self) -> str:
        while not self._member.stop_reason:
            if await self._has_mail():
                await anyio.sleep(self._batch_window)
                await self._turn(list(self._member.inbox.values()))
            else:  # the ledger overrules this if a message gets in first
                await self._channel.post(self._event("node.stopped", stop_reason="idle"))
        return self._member.stop_reason

    async def _has_mail(self) -> bool:
        ledger = self._channel.ledger
        patience = self._idle_timeout if self.results else self._first_message_timeout
        while not self._member.inbox:
            if not await self._channel.until(lambda: self._member.inbox or ledger.busy_roles, patience):
                return False
            await self._channel.until(lambda: self._member.inbox or not ledger.busy_roles)
        return True

    async def _turn(self, letters: list[Letter]) -> None:
        ids = [letter.message_id for letter in letters]
        with under(letters[0].trace_id, letters[0].parent_span_id):
            await self._channel.post(self._event("node.message_received", message_ids=ids))
            result = await self._runner.run(self._agent, "\n\n".join(map(_labelled, letters)), **self._options)
            if result.finish_reason == "empty":  # not every message calls for a reply
                result = replace(result, finish_reason="stop", error=None)
            self.results.append(result)
            if result.succeeded:
                await self._answer_askers(result.response)
            if result.messages:
                self._options["history"] = result.messages
            if result.session_id:
                self._options["from_session_id"] = result.session_id
            stop_reason = "max_turns" if len(self.results) >= self._max_turns else None
            problem = ": ".join(filter(None, (result.finish_reason, result.error)))[:1000]
            response = self._event(
                "node.response_sent",
                message=result.response[:_MAX_REPLY],
                session_id=result.session_id,
                metadata={"truncated": len(result.response) > _MAX_REPLY},
                message_ids=ids if result.finish_reason in _SURVIVABLE else [],
                usage=result.usage,
                error=None if result.succeeded else problem,
                stop_reason=stop_reason if result.finish_reason in _SURVIVABLE else result.finish_reason,
            )
            await self._channel.post(response)

    async def _answer_askers(self, reply: str) -> None:
        """Models often answer in their reply, and not with `send_message`."""
        member = self._member
        if not reply.strip():
            if member.told or not any(isinstance(each, AgentMessageEvent) for each in member.working_on):
                return
            reply = _NO_REPLY  # or the asker would take the work for still going on
        for role in self._channel.ledger.unanswered_askers(self._address.role):
            target = AgentAddress(role=role)
            await self._channel.post(AgentMessageEvent(origin=self._address, target=target, content=reply))

    async def _leave(self, reason: str, problem: str | None) -> None:
        stopped = self._event("node.stopped", stop_reason=reason, error=problem)
        # Whatever the transport does, the status here must be true; other processes find out by their pings.
        with anyio.move_on_after(GRACE, shield=True), suppress(Exception):
            if reason != "idle":
                await self._channel.post(stopped)
            await self._channel.post(AgentLeaveEvent(origin=self._address, reason=reason))
        if reason != "idle":
            self._channel.record(stopped)

    def _event(self, kind: str, **fields: Any) -> NodeLifecycleEvent:
        return NodeLifecycleEvent.model_validate({"origin": self._address, "node_event_type": kind, **fields})


def _labelled(letter: Letter) -> str:
    """Quoted line by line, so that no content can pass for another sender's label."""
    kind = "Broadcast" if isinstance(letter, AgentBroadcastEvent) else "Message"
    quoted = "".join(f"> {line}" for line in letter.content.splitlines(keepends=True))
    return f"{kind} from {letter.origin.role!r}:\n{quoted}"
