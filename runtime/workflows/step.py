"""The one step engine. Every workflow runs its members through it."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Required, Unpack

from pydantic.alias_generators import to_snake
from pydantic_core import to_json

from pinfold.contract.job_results import JobResult
from pinfold.runtime.budget import metered
from pinfold.runtime.checks import require_count, require_function, require_known
from pinfold.runtime.errors import ConfigError, RunError
from pinfold.runtime.loop.calling import settled
from pinfold.runtime.loop.trace import trace
from pinfold.runtime.run import OutputT, RunnerProtocol, RunOptions, RunResult, Summarised
from pinfold.runtime.workflows.executor import require_timeout, within
from pinfold.runtime.workflows.files import (
    Files,
    files_in_force,
    folder_of,
    known_daemons,
    note_daemon,
    note_forks,
    starting_from,
)
from pinfold.runtime.workflows.forks import WithFiles, session_of
from pinfold.runtime.workflows.members import Member, caller_of, definition_of, is_agent, name_of
from pinfold.runtime.workflows.recording.resume import here, in_step, recorded, resumable
from pinfold.runtime.workflows.results import PatternContext, PatternResult, StepResult, failure_of, results_in
from pinfold.runtime.workflows.workflow import Scope, checked_runner, runner_in_force

MessageTemplate = str | Callable[[PatternContext], str]


class Step(Generic[OutputT]):
    def __init__(
        self,
        agent: Member,
        message_template: MessageTemplate | None = None,
        *,
        name: str | None = None,
        output_key: str | None = None,
        context_extractor: Callable[[StepResult, PatternContext], Mapping[str, Any] | None] | None = None,
        runner: RunnerProtocol | None = None,
        files_from: str | Callable[[PatternContext], str | None] | None = None,
        when: Callable[[PatternContext], object] | None = None,
        timeout: float | None = None,
        **options: Unpack[RunOptions[OutputT]],
    ) -> None:
        """`files_from` names an earlier step, or is a function that gives such a name or a session's id.

        The runner, the files and the run options hold for every agent inside a nested workflow.
        """
        require_known(options, RunOptions.__annotations__, "Step")
        require_timeout(timeout, "a step's timeout")
        require_count(options.get("max_iterations", 1), "max_iterations")
        for what, value in ("message_template", message_template), ("files_from", files_from):
            if not isinstance(value, str | None) and not callable(value):
                raise ConfigError(f"a step's {what} must be text or a function of the context, not {value!r}")
        for what, value in ("name", name), ("output_key", output_key):
            if not isinstance(value, str | None):
                raise ConfigError(f"a step's {what} must be text, not {value!r}")
        for what, function in ("context_extractor", context_extractor), ("when", when):
            if function is not None:
                require_function(function, f"a step's {what}")
        if files_from is not None and "from_session_id" in options:
            raise ConfigError("a step takes files_from or from_session_id, not both")
        self.agent = agent
        self.message_template = message_template
        self.name = name
        self.output_key = output_key
        self.context_extractor = context_extractor
        self._runner = checked_runner(runner)
        self._files_from = files_from
        self._when = when
        self._timeout = timeout
        self._from_session_id = options.pop("from_session_id", None)
        self._options = options
        self._call = caller_of(agent)

    def _definition(self) -> Any:
        texts = [each if isinstance(each, str) else None for each in (self.message_template, self._files_from)]
        return [definition_of(self.agent, self._options), *texts, self.output_key, self._from_session_id]

    async def _perform(self, scope: Scope) -> StepResult | None:
        """None if `when` skips it. A failure is in the result; only a ConfigError is raised. The scope is unchanged."""
        name = self.name or make_step_name(None, 0)
        return await in_step(name, partial(self._attempt, name, scope))

    async def _attempt(self, name: str, scope: Scope) -> StepResult | None:
        result, began, inner = StepResult(name=name), time.monotonic(), scope
        with metered() as meter:
            try:
                if self._when is not None and not await decided("when", self._when, scope.visible_context()):
                    return None
                await scope.emit("pattern.step.start", step_name=result.name)
                inner = await self._inner_scope(scope)
                note_daemon(inner.runner)
                with starting_from(inner.files):
                    value = await within(self._timeout, lambda: self._call(inner))
                # A function may only pass an old result on.
                returned = value.value if isinstance(value, WithFiles) else value
                if isinstance(returned, RunResult | PatternResult) and not callable(self.agent):
                    meter.cover(returned.usage)
                result = replace(_read(result.name, value, scope), usage=meter.usage)
                if result.succeeded:
                    result = replace(result, _context_changes=await self._changes(result, scope))
            except ConfigError:
                raise
            except Exception as error:
                result = replace(result, error=error)
        replayed = (place := here()) is not None and place.has_replayed and not place.has_worked
        result = replace(result, usage=meter.usage, duration=time.monotonic() - began, replayed=replayed)
        result = self._with_files(result, inner)
        await report(result, scope)
        return result

    def _with_files(self, result: StepResult, inner: Scope) -> StepResult:
        folder = folder_of(inner.runner) if is_agent(self.agent) else None
        files = inner.files.with_changes(result._files).with_session(result.session_id, folder)
        sessions = dict(result._sessions)
        if result.succeeded or result.session_id:
            sessions[result.name] = files.latest
        # A step that was given other files passes those on, even if it has changed none.
        added = files if self._has_own_files() else files.since(inner.files)
        result = replace(result, _task=inner.message or "", _daemons=known_daemons())
        return replace(result, _files=added, _began_with=inner.files, _sessions=sessions)

    def _has_own_files(self) -> bool:
        return self._files_from is not None or self._from_session_id is not None

    async def _inner_scope(self, scope: Scope) -> Scope:
        inner = replace(
            scope,
            runner=self._runner or scope.runner,
            options=scope.options | self._options,
            files=await self._files(scope),
        )
        if self.message_template is None:
            return inner
        return inner.asking(resolve_message(self.message_template, scope.visible_context()))

    async def _files(self, scope: Scope) -> Files:
        if self._files_from is None:
            return Files.of(self._from_session_id) if self._from_session_id else scope.files
        if callable(self._files_from):
            chosen = await settled(self._files_from(scope.visible_context()))
            return scope.first_files if chosen is None else Files.of(scope.sessions.get(chosen, chosen))
        if self._files_from not in scope.sessions:
            known = ", ".join(scope.sessions) or "none"
            raise RunError(f"files_from names {self._files_from!r}, but the steps that have finished are: {known}")
        return Files.of(scope.sessions[self._files_from])

    async def _changes(self, result: StepResult, scope: Scope) -> PatternContext:
        changes = dict(result._context_changes)
        if self.output_key is not None:
            changes[self.output_key] = result.content if result.output is None else result.output
        if self.context_extractor is not None:
            extracted: Any = await settled(self.context_extractor(result, scope.visible_context() | changes))
            changes.update(extracted or {})
        return changes


class StepDict(RunOptions[OutputT], total=False):
    """A `Step`'s arguments as a dict."""

    agent: Required[Member]
    message_template: MessageTemplate
    name: str
    output_key: str
    context_extractor: Callable[[StepResult, PatternContext], Mapping[str, Any] | None]
    runner: RunnerProtocol
    files_from: str | Callable[[PatternContext], str | None]
    when: Callable[[PatternContext], object]
    timeout: float


StepLike = Step[OutputT] | StepDict[OutputT] | Member


async def decided(name: str, question: Callable[..., object], *arguments: Any) -> bool:
    """Asks a function of the user's for a yes or a no. A resumed run takes the turn that the first call took."""

    async def ask() -> bool:
        return bool(await settled(question(*arguments)))

    return await recorded(name, ask, arguments)


async def report(result: StepResult, scope: Scope) -> None:
    if result.succeeded:
        await scope.emit("pattern.step.complete", step_name=result.name, result=result)
    else:
        await scope.emit("pattern.step.error", step_name=result.name, result=result, error=result.error)


def _read(name: str, value: Any, scope: Scope) -> StepResult:
    if isinstance(value, WithFiles):
        return replace(_read(name, value.value, scope), session_id=value.files.latest, _files=value.files)
    if isinstance(value, str | None):
        return StepResult(name=name, content=value or "", value=value)
    if isinstance(value, StepResult):
        return replace(value, name=name)
    if isinstance(value, Summarised):
        return replace(_read(name, value._as_run_result(), scope), value=value)
    if isinstance(value, JobResult):
        result = StepResult(name=name, content=value.response, output=value.structured_output, value=value)
        return replace(result, session_id=session_of(value), error=failure_of(name, value))
    if not isinstance(value, RunResult | PatternResult):
        error = next(filter(None, (failure_of(name, each) for each in results_in(value))), None)
        return StepResult(name=name, content=_as_text(value), output=value, value=value, error=error)
    result = StepResult(
        name=name, output=value.output, error=failure_of(name, value), session_id=value.session_id, value=value
    )
    if isinstance(value, RunResult):
        return replace(result, content=value.response or ("" if value.output is None else _as_text(value.output)))
    # Only what it changed, or one parallel branch would undo another's work.
    changes, sessions = _changed(scope.context, value.final_context), _changed(scope.sessions, value.sessions)
    return replace(
        result, content=value.final_content, _context_changes=changes, _sessions=sessions, _files=value._files
    )


def _as_text(value: object) -> str:
    if isinstance(value, Iterator):  # reading it would use it up
        return str(value)
    try:
        return to_json(value, fallback=str).decode()
    except ValueError:
        return str(value)


def _changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in after.items() if key not in before or not is_same(before[key], value)}


def is_same(old: Any, new: Any) -> bool:
    """A replayed value is a copy. An array's `==` gives no yes or no."""
    with suppress(Exception):
        return old is new or (type(old) is type(new) and (old == new) is True)
    return False


def resolve_message(template: MessageTemplate, context: Mapping[str, Any]) -> str:
    """Text is sent as it is: nothing in it is filled in."""
    message = template if isinstance(template, str) else template(dict(context))
    if not isinstance(message, str):
        raise TypeError(f"a message template must return text, not {type(message).__name__}")
    return message


def make_step_name(name: str | None, index: int) -> str:
    return name or f"step_{index}"


async def execute_step(
    step: StepLike[OutputT], context: Mapping[str, Any] | None = None, *, runner: RunnerProtocol | None = None
) -> StepResult[OutputT] | None:
    """Runs one step outside a workflow. None if its `when` skips it."""
    context = dict(context or {})
    runner, files = runner or runner_in_force.get(), files_in_force()
    scope = Scope(message=context.get("task"), context=context, runner=runner, files=files, first_files=files)
    alone = step if isinstance(step := _from_dict(step), Step) else as_step(step)
    with trace():
        result = await resumable("execute_step", partial(alone._perform, scope), dict)
    if result is not None:
        note_forks(result.name, result._began_with, result._files, result.succeeded)
    return result


def _from_dict(member: StepLike) -> Step | Member:
    """A dict's keys are `Step`'s arguments, in snake case or in camel case."""
    if not isinstance(member, Mapping):
        return member
    given: dict[str, Any] = {to_snake(str(key)): value for key, value in member.items()}
    require_known(given, StepDict.__annotations__, "a step")
    if len(given) < len(member) or "agent" not in given:
        raise ConfigError(f"a step needs an 'agent', and each key once, not {list(member)}")
    return Step(**given)


def as_step(member: StepLike, index: int = 0) -> Step:
    """Named after what it holds, unless it has a name."""
    member = _from_dict(member)
    step = copy.copy(member) if isinstance(member, Step) else Step(member)
    step.name = make_step_name(step.name or name_of(step.agent), index)
    return step


def as_steps(members: Sequence[StepLike], what: str, *, numbered: bool = False) -> list[Step]:
    """Their names differ. With `numbered`, a Step with no name is `step_<index>`."""
    if not isinstance(members, list | tuple) or not members:
        raise ConfigError(f"{what} must be a list with at least one member, not {members!r}")
    members = [_from_dict(member) for member in members]
    taken: set[str | None] = set()
    for member in members:
        if isinstance(member, Step) and member.name:
            if member.name in taken:
                raise ConfigError(f"two of {what} are named {member.name!r}; rename one")
            taken.add(member.name)
    steps = [as_step(member, index) for index, member in enumerate(members)]
    for index, (member, step) in enumerate(zip(members, steps, strict=True)):
        if isinstance(member, Step) and member.name:
            continue
        if step.name in taken or (numbered and isinstance(member, Step)):
            step.name = make_step_name(None, index)
        while step.name in taken:
            step.name = f"{step.name}_"
        taken.add(step.name)
    return steps


async def required(step: Step, scope: Scope, message: str) -> StepResult:
    """Sends it the message, takes its result into the scope, and raises its failure."""
    result = await step._perform(scope.asking(message))
    if result is None:
        raise RunError(f"{scope.name} needs an answer from {step.name}, but its `when` skipped it")
    scope.absorb(result)
    if result.error is not None:
        raise result.error
    return result
