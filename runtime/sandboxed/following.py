"""Follows one session to its end: keeps its limits, asks the gates, and runs its Python tools."""

import copy
import math
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from pinfold.common.text import shortened
from pinfold.contract import events as wire
from pinfold.contract.errors import Conflict, DaemonUnavailable, InvalidParams, TooLarge, Unsupported
from pinfold.contract.limits import MAX_TOOL_RESULT_CHARS
from pinfold.contract.usage import Usage
from pinfold.runtime import events
from pinfold.runtime.budget import charge, remaining_usd, why_spent
from pinfold.runtime.llm import ToolCall
from pinfold.runtime.loop.reporter import Reporter
from pinfold.runtime.loop.toolbox import Toolbox
from pinfold.runtime.loop.trace import under
from pinfold.runtime.run import ToolCallRecord, encodable, result_text
from pinfold.runtime.sandboxed.approvals import AskingPolicy
from pinfold.runtime.sandboxed.mirror import Mirror, fields_for
from pinfold.runtime.sandboxed.order import Order

if TYPE_CHECKING:
    from pinfold.client.surface import Surface

_CUT_OFF = "the program that runs this tool was restarted, so the call may or may not have had its effect"


class Follower:
    """One task reads and counts, so that neither a slow handler nor a gate holds up a limit. Another does the rest."""

    def __init__(
        self,
        client: "Surface",
        reporter: Reporter,
        mirror: Mirror,
        toolbox: Toolbox,
        policy: AskingPolicy,
        max_iterations: int,
    ) -> None:
        self.usage = Usage()
        self.model = ""
        self.model_calls = 0
        self.tool_calls: list[ToolCallRecord] = []
        self.turn: wire.TurnCompletedEvent | None = None
        self.limit_hit: tuple[str, str] | None = None  # the reason, and its cause
        self._client = client
        self._mirror = mirror
        self._reporter = reporter
        self._session_id = ""
        self._toolbox = toolbox
        self._policy = policy
        self._max_iterations = max_iterations
        self._past = 0  # the last event from before a rejoin
        self._approved_before: set[str] = set()
        self._ended_before: set[str] = set()
        self._seen = 0
        self._order = Order()
        self._is_over = self._is_all_read = False
        self._gating = anyio.CancelScope()
        self._gates_allowed: dict[str, bool] = {}  # by call
        self._shortened_arguments: dict[str, dict[str, Any]] = {}
        self._own_records: dict[str, ToolCallRecord] = {}
        self._untold, self._backlog = anyio.create_memory_object_stream[wire.Event](math.inf)

    def carry_on(self, earlier: "Follower") -> None:
        """Counts on from a session of the same run."""
        self.usage, self.model, self.model_calls = earlier.usage, earlier.model, earlier.model_calls
        self.tool_calls = list(earlier.tool_calls)

    async def rejoin(self, session_id: str) -> None:
        """Before `follow`: notes what an earlier process has answered, so that no gate or tool gets a call twice."""
        for event in await self._client.list_events(session_id):
            self._past = event.seq
            if isinstance(event, wire.ApprovalResolvedEvent):
                self._approved_before.add(event.tool_call_id)
            elif isinstance(event, wire.ToolEndEvent):
                self._ended_before.add(event.tool_call_id)

    async def follow(self, session_id: str) -> None:
        self._session_id = session_id
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._read)
                async for event in self._backlog:
                    await self._tell(event, tasks)
                tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def catch_up(self) -> None:
        """Once the session has ended: charges and tells what a cancelled run has missed."""
        self._is_over = True
        with self._untold, self._backlog:
            if self._session_id and not self._is_all_read:
                for missed in await self._client.list_events(self._session_id, after=self._seen):
                    self._count(missed)
            self._untold.close()
            async for event in self._backlog:
                await self._tell(event, None)

    async def _read(self) -> None:
        # A session that was rejoined is attached to a process that has died.
        async with aclosing(self._client.stream_events(self._session_id, hold=self._past > 0)) as stream:
            async for event in stream:
                if isinstance(event, wire.LlmStartEvent) and event.seq > self._past:
                    await self._stop_at_limit()
                self._count(event)
        self._is_over = self._is_all_read = True
        self._gating.cancel()
        self._untold.close()

    def _count(self, event: wire.Event) -> None:
        self._seen = event.seq
        match event:
            case wire.LlmStartEvent():
                self.model_calls, self.model = self.model_calls + 1, self.model or event.model
            case wire.LlmEndEvent():
                self.usage += event.usage
                charge(event.usage)
            case wire.TurnCompletedEvent():
                self.turn, self._is_over = event, True
                self._gating.cancel()
        for ready in self._order.add(event):
            self._untold.send_nowait(ready)

    async def _stop_at_limit(self) -> None:
        """For when the agent needs another model call."""
        if self.limit_hit:
            return
        if self.model_calls >= self._max_iterations:
            cause = f"the agent was not done after {self._max_iterations} model calls; raise max_iterations"
            self.limit_hit = "max_iterations", cause
        elif remaining_usd() == 0:
            self.limit_hit = "budget", why_spent()
        if self.limit_hit:
            self._is_over = True
            await self._client.stop_session(self._session_id)

    async def _tell(self, event: wire.Event, tasks: TaskGroup | None) -> None:
        await self._mirror.take(event)
        if not isinstance(event, wire.ToolEvent):
            return
        call_id, retell = event.tool_call_id, self._mirror.retell
        if event.client_tool and (tool := self._toolbox.tools.get(event.tool_name)):
            # The daemon can add to a call's arguments but drop none, so those that the gates gave are the true ones.
            arguments = self._shortened_arguments.get(call_id, event.arguments)
            event = event.model_copy(update={"tool_kind": tool.kind, "arguments": arguments})
        record = ToolCallRecord(call_id, event.tool_name, event.arguments)
        match event:
            case wire.ApprovalRequestedEvent() if not self._is_over and call_id not in self._approved_before:
                await self._approve(event)
            case wire.ToolRejectedEvent():
                self.tool_calls.append(replace(record, error=f"the call was rejected: {event.reason}"))
                if self._gates_allowed.get(call_id, True):  # else the bus has said so
                    await retell(event, events.ToolCallRejectedEvent)
            case wire.ToolStartEvent():
                if call_id not in self._gates_allowed:  # the agent refused it by itself, and never asked
                    await retell(event, events.ToolCallIntent)
                await retell(event, events.ToolCallStartEvent)
                if event.client_tool and tasks and not self._is_over and call_id not in self._ended_before:
                    tasks.start_soon(self._run_tool, event)
            case wire.ToolEndEvent():
                own = self._own_records.pop(call_id, replace(record, result=event.result))
                result = own.result  # a Python tool's value, not its text
                self.tool_calls.append(replace(own, error=event.error))
                tokens = math.ceil(len(str(event.result or "")) / 4)
                await retell(event, events.ToolCallEndEvent, result=result, result_tokens=tokens)

    async def _approve(self, request: wire.ApprovalRequestedEvent) -> None:
        await self._stop_at_limit()  # no model call would be left to read the result
        if self._is_over:
            return
        intent = copy.deepcopy(fields_for(events.ToolCallIntent, request))  # a gate may change it in place
        with anyio.CancelScope() as self._gating:
            decision = await self._reporter.check(self._mirror.span_of(request), **intent)
        if self._gating.cancelled_caught:
            return

        async def respond(allow: bool, reason: str | None = None, arguments: dict[str, Any] | None = None) -> None:
            answer, reason = self._client.approvals.respond, reason and encodable(reason)[:10_000]
            await _delivered(lambda: answer(request.approval_id, allow, reason=reason, arguments=arguments))

        self._gates_allowed[request.tool_call_id] = not isinstance(decision, events.ToolCallRejectedEvent)
        if isinstance(decision, events.ToolCallRejectedEvent):
            await respond(False, decision.reason)
            return
        changed = decision.arguments if decision and decision.arguments != request.arguments else None
        try:
            if self._policy.needs_person(request):
                if changed is not None:
                    raise Unsupported("the policy holds it for a person, who would see the old ones")
                return
            if changed is not None and request.arguments.keys() - changed.keys():
                if not request.client_tool:
                    raise Unsupported("the agent cannot leave one out")
                self._shortened_arguments[request.tool_call_id] = changed
            await respond(True, arguments=changed)
        except (Unsupported, InvalidParams, TooLarge, ValueError) as error:
            await respond(False, f"a gate changed the arguments of this call, which cannot be done: {error}")

    async def _run_tool(self, started: wire.ToolStartEvent) -> None:
        call = ToolCall(started.tool_call_id, started.tool_name, copy.deepcopy(started.arguments))
        if started.seq <= self._past:
            record = ToolCallRecord(call.id, call.name, call.input, error=_CUT_OFF)
        else:
            with under(self._reporter.trace_id, self._mirror.span_of(started).id):
                record = await self._toolbox.call(call)
        self._own_records[call.id] = record
        text = shortened(result_text(record), MAX_TOOL_RESULT_CHARS - 100)
        result, error = (text, None) if record.error is None else (None, text or "the tool failed")
        if remaining_usd() == 0:  # the tool may have run a model itself
            await self._stop_at_limit()
        await _delivered(lambda: self._client.tools.respond(self._session_id, call.id, result, error=error))


async def _delivered(send: Callable[[], Awaitable[None]]) -> None:
    """Tries for as long as the stream of events waits for a daemon that is restarting."""
    while True:
        # A conflict means that the first try arrived, or that the call is over.
        with suppress(DaemonUnavailable):
            with suppress(Conflict):
                await send()
            return
        await anyio.sleep(0.1)
