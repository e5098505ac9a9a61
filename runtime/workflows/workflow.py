"""What all workflows share: one `run`, and the state that flows through their steps."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypedDict, TypeVar, Unpack

import anyio

from pinfold.runtime.budget import Budget, metered
from pinfold.runtime.checks import require_known
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.loop.blocking import blocking
from pinfold.runtime.loop.calling import until_signal
from pinfold.runtime.loop.trace import trace
from pinfold.runtime.run import RunnerProtocol, RunOptions
from pinfold.runtime.workflows.files import Files, files_in_force, known_daemons, note_daemon, note_forks
from pinfold.runtime.workflows.hooks import EventType, PatternEvent, PatternHooks, deliver
from pinfold.runtime.workflows.recording.records import RunStore
from pinfold.runtime.workflows.recording.resume import resumable
from pinfold.runtime.workflows.results import PatternContext, PatternResult, StepResult

if TYPE_CHECKING:
    from pinfold.runtime.workflows.step import Step

R = TypeVar("R", bound=PatternResult, covariant=True)

runner_in_force: ContextVar[RunnerProtocol | None] = ContextVar("runner", default=None)
"""For what a workflow calls without a scope: evaluators, and workflows that a function starts."""


class WorkflowOptions(TypedDict, total=False):
    """The keywords of every workflow's constructor."""

    name: str
    runner: RunnerProtocol
    hooks: PatternHooks


class WorkflowRunOptions(TypedDict, total=False):
    runner: RunnerProtocol | None
    hooks: PatternHooks | None
    budget_usd: float | None
    from_session_id: str | None
    trace_id: str | None
    run_id: str | None
    """With a `store`: each finished step is recorded, and a later call with this id resumes the run."""
    store: RunStore | None


class PatternProtocol(Protocol):
    @property
    def name(self) -> str: ...

    async def run(
        self,
        task: str | Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        signal: anyio.Event | None = None,
        **options: Unpack[WorkflowRunOptions],
    ) -> PatternResult: ...


@dataclass
class Scope:
    """One run of one workflow. A nested workflow gets a copy, and its changes come back in its result."""

    name: str = ""
    task: str | None = None
    """What templates see as `context["task"]`."""
    message: str | None = None
    """What a step with no template is sent."""
    context: PatternContext = field(default_factory=dict)
    files: Files = field(default_factory=Files)
    """What a step starts from, unless it says otherwise."""
    first_files: Files = field(default_factory=Files)
    """What the workflow started from."""
    sessions: dict[str, str | None] = field(default_factory=dict)
    runner: RunnerProtocol | None = None
    options: RunOptions = field(default_factory=lambda: RunOptions())
    hooks: tuple[PatternHooks, ...] = ()
    steps: list[StepResult] = field(default_factory=list)

    @property
    def session_id(self) -> str | None:
        return self.files.latest

    def asking(self, message: str) -> "Scope":
        return replace(self, task=message, message=message)

    def required_message(self, who: str) -> str:
        if self.message is None:
            raise ConfigError(f"{who} has nothing to work on: pass a task to run(), or give its Step a message")
        return self.message

    def visible_context(self) -> PatternContext:
        return dict(self.context) if self.task is None else {**self.context, "task": self.task}

    def note(self, step: StepResult) -> None:
        self.steps.append(step)
        self.sessions.update(step._sessions)

    def absorb(self, step: StepResult) -> None:
        """Also takes its changes, for the steps that follow."""
        self.note(step)
        self.context.update(step._context_changes)
        self.files = self.files.with_changes(step._files)

    async def emit(self, event_type: EventType, **details: Any) -> None:
        for hooks in self.hooks:
            await deliver(hooks, PatternEvent(type=event_type, pattern_name=self.name, **details))


class Workflow(ABC, Generic[R]):
    def __init__(self, **options: Unpack[WorkflowOptions]) -> None:
        require_known(options, WorkflowOptions.__annotations__, type(self).__name__)
        self.name = options.get("name") or type(self).__name__
        self._runner = checked_runner(options.get("runner"))
        self._hooks = _checked_hooks(options.get("hooks"))

    async def run(
        self,
        task: str | Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        signal: anyio.Event | None = None,
        **options: Unpack[WorkflowRunOptions],
    ) -> R:
        """Takes a task, a context, or both. Setting the signal raises AbortError."""
        require_known(options, WorkflowRunOptions.__annotations__, f"{self.name}.run")
        if isinstance(task, Mapping) and context is None:
            task, context = None, task
        if not isinstance(task, str | None) or not isinstance(context, Mapping | None):
            raise ConfigError(f"{self.name}.run takes a task as text, a context as a dict, or both in that order")
        context = dict(context or {})
        scope = Scope(
            task=task,
            message=context["task"] if task is None and isinstance(context.get("task"), str) else task,
            context=context,
            files=Files.of(session_id) if (session_id := options.get("from_session_id")) else files_in_force(),
            runner=checked_runner(options.get("runner")) or runner_in_force.get(),
            hooks=_checked_hooks(options.get("hooks")),
        )
        usd = options.get("budget_usd")
        with trace(options.get("trace_id")), nullcontext() if usd is None else Budget(usd):
            result = await resumable(
                self.name,
                lambda: until_signal(signal, lambda: self._perform(scope)),
                lambda: dict(self._outline()) | {"": [self._definition(), scope.message, scope.session_id]},
                run_id=options.get("run_id"),
                store=options.get("store"),
            )
        note_forks(self.name, scope.files, result._files, result.succeeded)
        return result

    def run_sync(
        self,
        task: str | Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        **options: Unpack[WorkflowRunOptions],
    ) -> R:
        """`run`, for code that has no event loop."""
        return blocking(lambda: self.run(task, context, **options))

    def _members(self) -> Sequence["Step"]:
        return ()

    def _definition(self) -> Any:
        """What a resumed run must find unchanged, besides the members. Limits are left out: they may be raised."""
        return type(self).__name__

    def _outline(self) -> Iterator[tuple[str, Any]]:
        """The definition of each step inside it, by the step's path."""
        for step in self._members():
            yield str(step.name), step._definition()
            if isinstance(step.agent, Workflow):
                yield from ((f"{step.name}/{path}", each) for path, each in step.agent._outline())

    async def _perform(self, around: Scope) -> R:
        """Runs it as a part of another workflow."""
        scope = replace(
            around,
            name=self.name,
            context=dict(around.context),
            sessions=dict(around.sessions),
            runner=self._runner or around.runner,
            hooks=around.hooks + tuple(hooks for hooks in self._hooks if hooks not in around.hooks),
            steps=[],
            first_files=around.files,
        )
        began = time.monotonic()
        await scope.emit("pattern.start")
        note_daemon(scope.runner)
        token = runner_in_force.set(scope.runner)
        try:
            with metered() as meter:
                result = await self._work(scope)
        except Exception as error:
            await scope.emit("pattern.complete", error=error)
            raise
        finally:
            runner_in_force.reset(token)
        files = scope.files.with_session(result.session_id)
        result = replace(
            result,
            session_id=files.latest if result.succeeded or files != around.files else None,
            _files=files.since(around.files),
            _task=around.message or "",
            _daemons=known_daemons(),
            usage=meter.usage,
            duration=time.monotonic() - began,
            steps=scope.steps,
            final_context=scope.context,
            sessions=scope.sessions,
        )
        await scope.emit("pattern.complete", result=result, error=result.error)
        return result

    @abstractmethod
    async def _work(self, scope: Scope) -> R:
        """Usage, duration, steps, context and the scope's files are filled in afterwards."""


def answer_of(step: StepResult | None) -> dict[str, Any]:
    """The fields of a workflow's result that come from the step that speaks for it."""
    return {"final_content": step.content, "output": step.output} if step else {}


def has_answer(step: StepResult) -> bool:
    """A check has none, nor has a function that returns None. The answer before them stands."""
    return step.succeeded and (step.value is not None or bool(step.content))


def latest_answer(scope: Scope) -> dict[str, Any]:
    return answer_of(next(filter(has_answer, reversed(scope.steps)), None))


def checked_runner(runner: RunnerProtocol | None) -> RunnerProtocol | None:
    if runner is not None and not callable(getattr(runner, "run", None)):
        raise ConfigError(f"{runner!r} is not a runner; for a model, use AgentRunner(model)")
    return runner


def _checked_hooks(hooks: PatternHooks | None) -> tuple[PatternHooks, ...]:
    if not isinstance(hooks, PatternHooks | None):
        raise ConfigError("hooks must be a PatternHooks, such as PatternHooks(on_event=print)")
    return () if hooks is None else (hooks,)
