"""`create_runtime`: the tool loop with skills, delegates, memory and a retriever around it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Generic, Literal, Protocol, TypedDict, TypeVar, Unpack

import anyio

from pinfold.contract.model import suggest
from pinfold.contract.usage import Usage
from pinfold.runtime.agents import Agent
from pinfold.runtime.checks import require_count, require_function, require_known, require_temperature
from pinfold.runtime.errors import ConfigError, RunError
from pinfold.runtime.events import MemoryEvent
from pinfold.runtime.images import Image
from pinfold.runtime.llm import LLM, Message
from pinfold.runtime.loop.blocking import blocking
from pinfold.runtime.loop.bus import EventBus, Handler
from pinfold.runtime.loop.calling import unblocked, until_signal
from pinfold.runtime.loop.model import Model
from pinfold.runtime.loop.reporter import bus_or_new
from pinfold.runtime.loop.retrieval import Retriever, as_prompt, checked
from pinfold.runtime.loop.runner import MAX_ITERATIONS, Run
from pinfold.runtime.loop.skills import Skill, activate
from pinfold.runtime.loop.toolbox import Confirm, require_deps
from pinfold.runtime.loop.trace import trace
from pinfold.runtime.run import OutputSchema, OutputT, RunOptions, RunResult
from pinfold.runtime.tools import Tool, by_name, tool

T = TypeVar("T")


class Memory(Protocol):
    """A `Conversation` is one."""

    async def load(self) -> Sequence[Message]: ...

    async def save(self, messages: Sequence[Message], /) -> None:
        """Gets the whole transcript."""


@dataclass(frozen=True)
class Delegate:
    """It has these tools, and those of the runtime's that its skill names. It sees only the task that it is given."""

    skill: Skill
    _: KW_ONLY
    tools: Sequence[Tool] = ()
    adapter: LLM | None = None
    max_steps: int = 5

    def __post_init__(self) -> None:
        if not isinstance(self.skill, Skill):
            raise ConfigError(f"a delegate needs a Skill, not {self.skill!r}")
        by_name(self.tools, owner=f"the delegate {self.skill.name}")
        require_count(self.max_steps, "max_steps")
        if self.adapter is not None:
            Model(self.adapter)


Delegates = Mapping[str, Delegate | Skill]


class TaskOptions(TypedDict, Generic[OutputT], total=False):
    """The keywords of a runtime's `run`. Tools and delegates add to the runtime's, and the rest replace."""

    skill: Skill | None
    tools: Sequence[Tool]
    system_prompt: str | None
    max_steps: int | None
    delegates: Delegates | None
    output_schema: OutputSchema[OutputT] | None
    images: Sequence[Image]
    deps: Any
    signal: anyio.Event | None


@dataclass
class _Task:
    """What a run shares with all its delegates."""

    delegates: dict[str, Delegate]
    deps: Any = None
    usage: Usage = field(default_factory=Usage)


class Runtime:
    def __init__(
        self,
        adapter: LLM,
        *,
        tools: Sequence[Tool] = (),
        system_prompt: str = "",
        max_steps: int = MAX_ITERATIONS,
        temperature: float | None = None,
        delegates: Delegates | None = None,
        max_delegation_depth: int = 3,
        memory: Memory | None = None,
        retriever: Retriever | None = None,
        confirm: Confirm | None = None,
        observers: Sequence[Handler] = (),
        bus: EventBus | None = None,
        deps: Any = None,
    ) -> None:
        """`observers` get this runtime's events, its delegates' too. A `bus` brings gates, and may be shared."""
        require_count(max_steps, "max_steps")
        require_count(max_delegation_depth, "max_delegation_depth", 0)
        if not isinstance(system_prompt, str):
            raise ConfigError(f"system_prompt must be text, not {type(system_prompt).__name__}")
        require_temperature(temperature)
        if memory is not None and not all(callable(getattr(memory, name, None)) for name in ("load", "save")):
            raise ConfigError("memory must have `load` and `save`; for a store, give Conversation(id, name, store=...)")
        if retriever is not None:
            require_function(getattr(retriever, "retrieve", None), "a retriever's `retrieve`")
        if confirm is not None:
            require_function(confirm, "confirm")
        if not isinstance(observers, Sequence):
            raise ConfigError("observers must be a list of functions")
        self.bus = bus_or_new(bus)
        self._model, self._system_prompt, self._temperature = Model(adapter), system_prompt, temperature
        self._max_steps, self._max_depth = max_steps, max_delegation_depth
        self._memory, self._retriever, self._confirm, self._deps = memory, retriever, confirm, deps
        self._tools = by_name(tools, owner="the runtime")
        self._delegates = self._with_delegates({}, delegates)
        self._observers = EventBus()
        self._listener = self._observers.publish if observers else None
        for observer in observers:
            self._observers.subscribe("*", observer)

    async def run(self, task: str, **options: Unpack[TaskOptions[OutputT]]) -> RunResult[OutputT]:
        """A skill's prompt replaces the system prompt. The result's usage includes the delegates'."""
        if not isinstance(task, str):
            raise ConfigError(f"the task must be text, not {type(task).__name__}")
        require_known(options, TaskOptions.__annotations__, "a run")
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        skill = given.get("skill", Skill("runtime", "", given.get("system_prompt", self._system_prompt)))
        if not isinstance(skill, Skill):
            raise ConfigError(f"skill must be a Skill, not {skill!r}; join several with compose_skills")
        began = time.perf_counter()
        shared = _Task(self._with_delegates(self._delegates, given.get("delegates")), given.get("deps", self._deps))
        for delegate in shared.delegates.values():
            require_deps(self._tools_of(delegate).values(), shared.deps)
        offered = _named(self._tools | by_name(given.get("tools", ()), owner="the run"), skill.tools, skill, "tool")

        async def prepare() -> Run:
            history = await self._load(trace_id)
            found = await unblocked(self._retriever.retrieve, task, history) if self._retriever else ()
            agent = await self._agent(skill.name, skill, offered, shared, 0, as_prompt(checked(found)))
            passed: Any = {name: given[name] for name in given.keys() & {"output_schema", "images", "signal"}}
            passed |= {"history": history, "max_iterations": given.get("max_steps", self._max_steps)}
            return self._prepare(self._model, agent, task, passed, shared)

        with trace() as trace_id:
            run = await until_signal(given.get("signal"), prepare)
            try:
                result = await self._execute(run, shared)
            finally:
                await self._remember(run.result(), trace_id)
        return replace(result, usage=shared.usage, duration=time.perf_counter() - began)

    def run_sync(self, task: str, **options: Unpack[TaskOptions[OutputT]]) -> RunResult[OutputT]:
        """`run` without `await`."""
        return blocking(lambda: self.run(task, **options))

    async def _load(self, trace_id: str) -> Sequence[Message]:
        if self._memory is None:
            return ()
        history = await self._memory.load()
        await self._announce("memory.load", trace_id, history)
        return history

    async def _remember(self, result: RunResult, trace_id: str) -> None:
        """Also a failed run whose tools have acted, or the next run would not know, and might act again."""
        if self._memory is not None and (result.succeeded or result.tool_calls):
            with anyio.CancelScope(shield=True):
                await self._memory.save(result.messages)
            await self._announce("memory.save", trace_id, result.messages)

    async def _announce(
        self, event_type: Literal["memory.load", "memory.save"], trace_id: str, messages: Sequence[Message]
    ) -> None:
        event = MemoryEvent(type=event_type, trace_id=trace_id, message_count=len(messages))
        await self.bus.publish(event)
        await self._observers.publish(event)

    async def _agent(
        self, name: str, skill: Skill, tools: Mapping[str, Tool], shared: _Task, depth: int, documents: str = ""
    ) -> Agent:
        delegates = _named(shared.delegates, skill.delegates, skill, "delegate") if depth < self._max_depth else {}
        delegating = [self._as_tool(*each, shared, depth + 1) for each in delegates.items()]
        return Agent(
            name,
            "\n\n".join(filter(None, [documents, skill._prompt()])),
            tools=[*by_name([*tools.values(), *await activate(skill)]).values(), *delegating],
            temperature=self._temperature if skill.temperature is None else skill.temperature,
        )

    def _prepare(self, model: Model, agent: Agent, task: str, options: RunOptions, shared: _Task) -> Run:
        if self._confirm is not None:
            options["confirm"] = self._confirm
        return Run(model, self.bus, agent, task, {**options, "deps": shared.deps})

    async def _execute(self, run: Run, shared: _Task) -> RunResult:
        try:
            return await run.execute(self._listener)
        finally:
            shared.usage += run.result().usage

    def _as_tool(self, name: str, delegate: Delegate, shared: _Task, depth: int) -> Tool:
        async def hand_over(task: str) -> str:
            agent = await self._agent(name, delegate.skill, self._tools_of(delegate), shared, depth)
            model = self._model if delegate.adapter is None else Model(delegate.adapter)
            run = self._prepare(model, agent, task, {"max_iterations": delegate.max_steps}, shared)
            result = await self._execute(run, shared)
            if not result.succeeded:
                raise RunError(f"{name} did not finish: {result.error}")
            return result.response

        description = f"{delegate.skill.description} Give {name} a task with all that it must know; get its answer."
        read_only = all(map(self._only_reads, _reachable(delegate, shared.delegates)))
        return tool(
            hand_over, name=f"delegate_{name}", description=description.strip(), kind="delegate", read_only=read_only
        )

    def _only_reads(self, delegate: Delegate) -> bool:
        return not delegate.skill.on_activate and all(each._only_reads for each in self._tools_of(delegate).values())

    def _tools_of(self, delegate: Delegate) -> dict[str, Tool]:
        own = by_name(delegate.tools)
        return _named(self._tools | own, delegate.skill.tools or (), delegate.skill, "tool") | own

    def _with_delegates(self, known: Mapping[str, Delegate], added: Delegates | None) -> dict[str, Delegate]:
        if not isinstance(added, Mapping | None):
            raise ConfigError("delegates must be a dict by name, such as {'researcher': Delegate(researcher)}")
        new = {name: each if isinstance(each, Delegate) else Delegate(each) for name, each in (added or {}).items()}
        delegates = {**known, **new}
        for name, delegate in new.items():  # their faults show now, not when the model first calls one
            self._as_tool(name, delegate, _Task(delegates), 1)
            self._tools_of(delegate)
        return delegates


create_runtime = Runtime


def _reachable(first: Delegate, delegates: Mapping[str, Delegate]) -> list[Delegate]:
    """It, and all that it may hand work on to."""
    found = [first]
    for each in found:
        named = _named(delegates, each.skill.delegates, each.skill, "delegate")
        found += [other for other in named.values() if other not in found]
    return found


def _named(known: Mapping[str, T], names: Sequence[str] | None, skill: Skill, what: str) -> dict[str, T]:
    for name in names or ():
        if name not in known:
            cure = suggest(name, known) if known else f"give it in {what}s="
            raise ConfigError(f"the skill {skill.name} names the {what} {name!r}, which the runtime lacks; {cure}")
    return {name: known[name] for name in (known if names is None else names)}
