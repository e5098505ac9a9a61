"""Serves the tools of one run."""

import logging
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Self

import anyio
import anyio.to_thread
from anyio.lowlevel import RunVar

from pinfold.contract.model import suggest
from pinfold.runtime.context import RunContext
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.llm import ToolCall
from pinfold.runtime.loop.calling import awaited, describe, settled, unblocked
from pinfold.runtime.run import AgentLike, RunOptions, ToolCallRecord, ToolExecutor
from pinfold.runtime.tools import FunctionTool, Tool, by_name

Confirm = Callable[[ToolCallRecord], bool | Awaitable[bool]]

_log = logging.getLogger("pinfold.runtime")


class _Refused(Exception):
    """The call did not reach the tool."""


@dataclass
class _Lifetime:
    """Runs that overlap share one, or the first to end would dispose of what the others still use."""

    tool: Tool
    users: int = 0
    ready: bool = False
    changing: anyio.Lock = field(default_factory=anyio.Lock)


_lifetimes = RunVar[dict[Hashable, _Lifetime]]("tool lifetimes")
_inner_calls: ContextVar[list[ToolCallRecord] | None] = ContextVar("inner calls", default=None)


def report_to_caller(records: Iterable[ToolCallRecord]) -> None:
    """If a tool made this run, the record of that tool's call gets the run's own."""
    if (collected := _inner_calls.get()) is not None:
        collected.extend(records)


class Toolbox:
    """Of tools with one name, the last counts. `call` may be used concurrently."""

    def __init__(self, tools: Iterable[Tool], executor: ToolExecutor | None = None, confirm: Confirm | None = None):
        self.tools = by_name(tools)
        self._executor = executor
        self._confirm = confirm
        self._confirming: anyio.Lock | None = None
        self._used: dict[str, _Lifetime] = {}
        self.context = RunContext[Any](deps=None)
        self.dispose_errors: list[str] = []
        """A `dispose` may be what saves a tool's work, so a run with one of these has not succeeded."""

    @classmethod
    def for_run(cls, agent: AgentLike, options: RunOptions) -> Self:
        tools = by_name(agent.tools, owner=agent.name) | by_name(options.get("tools") or (), owner="the run")
        box = cls(tools.values(), options.get("tool_executor"), options.get("confirm"))
        box.context = RunContext(deps=options.get("deps"), agent_name=agent.name)
        require_deps(tools.values(), box.context.deps)
        return box

    def join(self, run_id: str, trace_id: str) -> None:
        self.context = replace(self.context, run_id=run_id, trace_id=trace_id)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._used:
            await _to_its_end(self._release)

    async def call(self, call: ToolCall) -> ToolCallRecord:
        """Whatever goes wrong is the record's `error`. Only cancellation is raised."""
        inner: list[ToolCallRecord] = []
        token, result, problem = _inner_calls.set(inner), None, None
        try:
            result = await self._result(call)
        except _Refused as refusal:
            problem = str(refusal)
        except (Exception, SystemExit) as error:
            problem = describe(error)
        finally:
            _inner_calls.reset(token)
        return ToolCallRecord(call.id, call.name, call.input, result=result, error=problem, tool_calls=tuple(inner))

    async def _result(self, call: ToolCall) -> Any:
        if (tool := self.tools.get(call.name)) is None:
            raise _Refused(f"there is no tool {call.name!r}; {suggest(call.name, self.tools)}")
        if not isinstance(call.input, dict):
            raise _Refused(f"the arguments of {tool.name} must be one JSON object, not {call.input!r:.200}")
        try:
            arguments = tool._parse_arguments(call.input)
        except ValueError as error:
            raise _Refused(f"invalid arguments for {tool.name}: {error}") from None
        if tool.requires_confirmation:
            await self._ask(call)
        if tool.init or tool.dispose:
            await self._prepare(tool)
        if isinstance(tool, FunctionTool) and tool._context_name:
            arguments[tool._context_name] = replace(self.context, tool_call_id=call.id)
        if tool.execute is not None:
            return await unblocked(tool.execute, **arguments)
        if self._executor is None:
            raise _Refused(f"{tool.name} cannot run: it has no `execute`, and the run has no tool_executor")
        return await unblocked(self._executor.execute, tool.name, arguments)

    async def _ask(self, call: ToolCall) -> None:
        if self._confirm is None:
            raise _Refused(f"{call.name} needs confirmation, and there is nobody to ask")
        self._confirming = self._confirming or anyio.Lock()
        async with self._confirming:
            if await unblocked(self._confirm, ToolCallRecord(call.id, call.name, call.input)) is not True:
                raise _Refused(f"the call of {call.name} was declined")

    async def _prepare(self, tool: Tool) -> None:
        if tool.name not in self._used:
            _lifetimes.set(_lifetimes.get({}))
            self._used[tool.name] = _lifetimes.get().setdefault(tool._identity, _Lifetime(tool))
            self._used[tool.name].users += 1
        lifetime = self._used[tool.name]
        async with lifetime.changing:
            if lifetime.ready:
                return
            pending: Any = None

            async def begin() -> None:
                nonlocal pending
                pending = await anyio.to_thread.run_sync(tool.init) if tool.init else None
                lifetime.ready = not isinstance(pending, Awaitable)

            await _to_its_end(begin)  # a blocking init cannot be stopped, and what it opens must be disposed of
            await awaited(settled(pending))
            lifetime.ready = True

    async def _release(self) -> None:
        while self._used:
            _, lifetime = self._used.popitem()
            async with lifetime.changing:
                if lifetime.users == 1 and lifetime.ready:
                    lifetime.ready = False
                    await self._dispose(lifetime.tool)
                lifetime.users -= 1
                if not lifetime.users:
                    del _lifetimes.get()[lifetime.tool._identity]

    async def _dispose(self, tool: Tool) -> None:
        try:
            if tool.dispose:
                await unblocked(tool.dispose)
        except Exception as error:
            _log.exception("The tool %s could not be disposed of", tool.name)
            self.dispose_errors.append(f"the tool {tool.name} could not be disposed of: {describe(error)}")


def require_deps(tools: Iterable[Tool], deps: object) -> None:
    for tool in tools if deps is None else ():
        if isinstance(tool, FunctionTool) and tool._needs_deps:
            raise ConfigError(f"the tool {tool.name} takes a RunContext with deps; give them as deps=")


async def _to_its_end(work: Callable[[], Awaitable[None]]) -> None:
    """In a task of its own, since a shield alone does not hold against `Task.cancel`."""
    failures: list[Exception | SystemExit] = []

    async def shielded() -> None:
        with anyio.CancelScope(shield=True):
            try:
                await work()
            except (Exception, SystemExit) as error:
                failures.append(error)

    with anyio.CancelScope(shield=True):
        async with anyio.create_task_group() as group:
            group.start_soon(shielded)
    if failures:
        raise failures[0]
