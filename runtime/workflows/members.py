"""Runs whatever a step holds: an agent, a workflow, a handle or a function."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, cast

import anyio

from pinfold.runtime.budget import remaining_usd, why_spent
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.loop.calling import settled, unblocked
from pinfold.runtime.run import AgentLike, RunOptions, RunResult
from pinfold.runtime.workflows.files import folder_of
from pinfold.runtime.workflows.forks import with_its_files
from pinfold.runtime.workflows.recording.resume import recorded
from pinfold.runtime.workflows.workflow import Scope, Workflow

_ABORT_HOOK_SECONDS = 5


class AgentHandle(Protocol):
    """`run(task)`, `run(task, context)` or `run(task, context, signal)`, async or blocking.

    It may have a `name`, and an `abort()` that is called once if it is cut short.
    """

    @property
    def run(self) -> Callable[..., Any]: ...


Member = AgentLike | AgentHandle | Callable[..., Any]
Call = Callable[[Scope], Awaitable[Any]]


def name_of(member: object) -> str | None:
    name = getattr(member, "name", None) or getattr(member, "__name__", None)
    return name if isinstance(name, str) and name != "<lambda>" else None


def is_agent(member: object) -> bool:
    return hasattr(member, "system_prompt") and not callable(getattr(member, "run", None))


def definition_of(member: Member, options: RunOptions) -> Any:
    """What a resumed run compares. A function's code is not compared, so that one that crashed can be mended."""
    asked = [options.get("output_schema"), [tool.name for tool in options.get("tools") or ()]]
    if isinstance(member, Workflow):
        return [member._definition(), *asked]
    if not is_agent(member):
        return None
    agent = cast(AgentLike, member)
    return [agent.name, agent.system_prompt(), agent.model, [tool.name for tool in agent.tools], *asked]


def caller_of(member: Member) -> Call:
    if isinstance(member, Workflow):
        return member._perform
    if not isinstance(member, type):
        if callable(run := getattr(member, "run", None)):
            return _handle_caller(run, getattr(member, "abort", None))
        if hasattr(member, "system_prompt"):
            return partial(_run_agent, cast(AgentLike, member))
        if callable(member):
            return _handle_caller(member, None)
    raise ConfigError(f"{member!r} cannot be run: give an agent, a workflow, a function or an object with run(task)")


async def _run_agent(agent: AgentLike, scope: Scope) -> Any:
    if (runner := scope.runner) is None:
        raise ConfigError(f"{agent.name} has no runner: pass runner=... to run(), to the workflow or to its Step")
    message = scope.required_message(agent.name)
    options = scope.options.copy()
    if (files := scope.files.start_for(folder_of(runner))) is not None:
        options["from_session_id"] = files

    async def run() -> RunResult:
        if remaining_usd() == 0:
            return RunResult("", finish_reason="budget", error=why_spent())
        return await runner.run(agent, message, **options)

    given = [message, options.get("history"), options.get("images"), files, getattr(runner, "_definition", None)]
    return await recorded("run", partial(with_its_files, run), given)


def _handle_caller(run: Callable[..., Any], abort: Callable[[], Any] | None) -> Call:
    positional, keywords = _wanted(run)
    definition = getattr(getattr(run, "__self__", None), "_definition", None)
    taken = {*positional, *keywords}

    async def call(scope: Scope) -> Any:
        signal = anyio.Event()
        offered = {"task": scope.message or "", "context": dict(scope.context), "signal": signal}
        offered |= {"runner": scope.runner, "session_id": scope.session_id}
        work = partial(unblocked, run, *(offered[name] for name in positional), **{k: offered[k] for k in keywords})
        given = [run, definition, scope.session_id, *(offered[name] for name in ("task", "context") if name in taken)]
        if abort is not None or "signal" in taken:
            work = partial(_told_of_cancelling, work, signal, abort)
        return await recorded("call", partial(with_its_files, work, knows_session="session_id" in taken), given)

    return call


def _wanted(run: Callable[..., Any]) -> tuple[list[str], list[str]]:
    """Which of task, context, signal, runner and session_id it takes by position, and which by name."""
    try:
        parameters = list(inspect.signature(run).parameters.values())
    except ValueError:  # some built-ins have no signature
        return ["task"], []
    if [each.name for each in parameters[:2]] == ["agent", "message"]:
        raise ConfigError("a runner is not a member of a workflow: write Step(agent, runner=...)")
    by_order = ["task", "context", "signal"]
    positional: list[str] = []
    keywords: list[str] = []
    for each in parameters:
        required = each.default is each.empty
        if each.kind is each.VAR_KEYWORD:
            continue
        if each.kind is each.VAR_POSITIONAL:
            positional += [name for name in by_order[len(positional) :] if name not in keywords]
        elif each.name in ("context", "signal", "runner", "session_id") and each.kind is not each.POSITIONAL_ONLY:
            keywords.append(each.name)
        elif each.kind is not each.KEYWORD_ONLY and len(positional) < 3 and not keywords:
            # A default on another name is the function's own business, as in `lambda task, n=n: ...`.
            if required or not positional or each.name == "ctx":
                positional.append(by_order[len(positional)])
        elif required:
            raise ConfigError(f"{name_of(run) or run!r} needs {each.name!r}, but gets only (task, context, signal)")
    return positional, keywords


async def _told_of_cancelling(
    work: Callable[[], Awaitable[Any]], signal: anyio.Event, abort: Callable[[], Any] | None
) -> Any:
    """A task of its own does the telling, since the work may be on a thread, or shielded until it is told."""
    ended = anyio.Event()

    async def tell() -> None:
        try:
            await ended.wait()
        except anyio.get_cancelled_exc_class():
            signal.set()
            if abort is not None:
                with anyio.move_on_after(_ABORT_HOOK_SECONDS, shield=True), suppress(Exception):
                    await settled(abort())
            raise

    async with anyio.create_task_group() as group:
        group.start_soon(tell)
        try:
            value = await work()
        except Exception as error:
            failure = error  # raised outside, or it would come wrapped in a group
        else:
            ended.set()
            return value
        ended.set()
    raise failure
