"""Four shapes for a group of agents. They raise a member's failure, except that a swarm needs only one answer."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Unpack

from pinfold.runtime.budget import is_budget
from pinfold.runtime.checks import require_count, require_function
from pinfold.runtime.errors import ConfigError, DelegateFailedError, RunError
from pinfold.runtime.loop.calling import describe, settled
from pinfold.runtime.workflows.attempts import Ending, repeat
from pinfold.runtime.workflows.claims import checked_phrases
from pinfold.runtime.workflows.executor import require_timeout
from pinfold.runtime.workflows.forks import with_own_changes
from pinfold.runtime.workflows.joining import answers_in, join_contexts, join_files, keep, side_by_side
from pinfold.runtime.workflows.recording.resume import recorded
from pinfold.runtime.workflows.results import PatternResult, StepResult
from pinfold.runtime.workflows.step import Step, StepLike, as_step, as_steps, decided, required
from pinfold.runtime.workflows.workflow import Scope, Workflow, WorkflowOptions, answer_of, latest_answer


class supervisor(Workflow[PatternResult]):
    """One worker runs each round. At the end the supervisor combines their answers."""

    def __init__(
        self,
        supervisor: StepLike,
        workers: Sequence[StepLike],
        *,
        max_rounds: int = 1,
        route: Callable[..., object] | None = None,
        **options: Unpack[WorkflowOptions],
    ) -> None:
        """`route(task, workers)` gives the round's worker, or its name. Without it they take turns."""
        super().__init__(**options)
        require_count(max_rounds, "max_rounds")
        if route is not None:
            require_function(route, "route")
        self._lead = as_step(supervisor)
        self._steps = as_steps(workers, f"{self.name}'s workers")
        self._workers = tuple(workers)
        self._max_rounds = max_rounds
        self._route = route

    def _members(self) -> Sequence[Step]:
        return [*self._steps, self._lead]

    async def _work(self, scope: Scope) -> PatternResult:
        task = scope.required_message(self.name)

        async def round_(number: int) -> None:
            message = f"{task}\n\nThe result so far:\n{scope.steps[-1].content}" if number else task
            await required(await self._worker_for(message, number), scope, message)

        ending = await repeat(round_, scope, max_attempts=self._max_rounds, exhausted="completed")
        if ending.reason == "completed":
            answers = "\n\n".join(f"## {step.name}\n{step.content}" for step in scope.steps)
            ending = await _last_word(self._lead, scope, f"{task}\n\nCombine these into one answer.\n\n{answers}")
        return _result(ending, **latest_answer(scope))

    async def _worker_for(self, message: str, number: int) -> Step:
        if self._route is None:
            return self._steps[number % len(self._steps)]
        return self._steps[await recorded("route", partial(self._routed, self._route, message), message)]

    async def _routed(self, route: Callable[..., object], message: str) -> int:
        chosen = await settled(route(message, list(self._workers)))
        for index, (worker, step) in enumerate(zip(self._workers, self._steps, strict=True)):
            if chosen is worker or chosen == step.name:
                return index
        raise RunError(f"route chose {chosen!r}, but the workers are {[step.name for step in self._steps]}")


class swarm(Workflow[PatternResult]):
    """All members get the task at once. Those that fail or are late are dropped; if all are, it raises."""

    def __init__(
        self,
        members: Sequence[StepLike],
        *,
        merge: Callable[[Sequence[StepResult]], str | StepResult | Awaitable[str | StepResult]] | None = None,
        timeout: float | None = None,
        max_concurrency: int | None = None,
        **options: Unpack[WorkflowOptions],
    ) -> None:
        """`merge` gives text, or the result to keep; by default the longest. `timeout` is each member's own."""
        super().__init__(**options)
        require_timeout(timeout, "timeout")
        if max_concurrency is not None:
            require_count(max_concurrency, "max_concurrency")
        if merge is not None:
            require_function(merge, "merge")
        self._steps = as_steps(members, f"{self.name}'s members")
        self._merge = merge or _usual_choice
        self._limits = {"member_timeout": timeout, "max_concurrency": max_concurrency}

    def _members(self) -> Sequence[Step]:
        return self._steps

    async def _work(self, scope: Scope) -> PatternResult:
        results = (await side_by_side(self._steps, scope, **self._limits)).values()
        if answers := [result for result in results if result.succeeded]:
            merged = await recorded("merge", partial(self._merged, answers), answers_in(answers))
            if isinstance(merged, int):
                keep(answers[merged], answers, scope)
                return PatternResult(**answer_of(answers[merged]))
            await join_files(answers, scope)
            join_contexts(answers, scope)
            return PatternResult(final_content=merged)
        errors = [result.error for result in results if result.error is not None]
        if spent := next(filter(is_budget, errors), None):
            return PatternResult(exit_reason="budget", error=spent)
        first = next(iter(errors), None)
        detail = f"; the first with {describe(first)}" if first else ""
        raise DelegateFailedError(f"every member of {self.name} failed{detail}") from first

    async def _merged(self, answers: Sequence[StepResult]) -> int | str:
        """The index of the answer to keep, or the text that joins them."""
        if isinstance(merged := await settled(self._merge(answers)), str):
            return merged
        for index, answer in enumerate(answers):
            if merged is answer:
                return index
        raise ConfigError(f"merge must return text or one of the results, not {merged!r}")


async def _usual_choice(answers: Sequence[StepResult]) -> StepResult:
    """The longest answer. That says nothing of a patch, so a member that has changed files comes first."""
    if len(coders := await with_own_changes(answers)) > 1:
        names = " and ".join(coder.name for coder in coders)
        raise RunError(f"{names} changed files in different ways; give the swarm merge=..., to choose one")
    return max(coders or answers, key=lambda answer: len(answer.content))


@dataclass(frozen=True)
class HierarchicalNode:
    agent: StepLike
    _: KW_ONLY
    tags: Sequence[str] = ()
    """By default the agent's own."""
    children: Sequence["HierarchicalNode"] = ()
    _step: Step = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        step = as_step(self.agent)
        if not isinstance(self.children, list | tuple):
            raise ConfigError(f"a node's children must be a list, not {self.children!r}")
        object.__setattr__(self, "_step", step)
        object.__setattr__(self, "tags", checked_phrases(self.tags or getattr(step.agent, "tags", ()), "a node's tags"))
        object.__setattr__(self, "children", tuple(map(_as_node, self.children)))

    def _steps(self) -> list[Step]:
        return [self._step, *(step for child in self.children for step in child._steps())]


def _as_node(node: HierarchicalNode | StepLike) -> HierarchicalNode:
    return node if isinstance(node, HierarchicalNode) else HierarchicalNode(node)


class hierarchical(Workflow[PatternResult]):
    """The task goes down a tree. Only the node where it stops runs."""

    def __init__(
        self,
        root: HierarchicalNode | StepLike,
        *,
        route: Callable[[str, HierarchicalNode], HierarchicalNode | Awaitable[HierarchicalNode | None] | None]
        | None = None,
        max_depth: int = 5,
        **options: Unpack[WorkflowOptions],
    ) -> None:
        """`route(task, node)` gives a child, or None to stop. By default: the first with a tag that is in the task."""
        super().__init__(**options)
        require_count(max_depth, "max_depth", 0)
        if route is not None:
            require_function(route, "route")
        self._root = _as_node(root)
        self._route = route or _by_tag
        self._max_depth = max_depth

    def _members(self) -> Sequence[Step]:
        return self._root._steps()

    async def _work(self, scope: Scope) -> PatternResult:
        task, node = scope.required_message(self.name), self._root
        for _ in range(self._max_depth):
            if not node.children or (index := await recorded("route", partial(self._routed, task, node), task)) is None:
                break
            node = node.children[index]
        return _result(await _last_word(node._step, scope, task), **latest_answer(scope))

    async def _routed(self, task: str, node: HierarchicalNode) -> int | None:
        if (chosen := await settled(self._route(task, node))) is None:
            return None
        for index, child in enumerate(node.children):
            if child is chosen:
                return index
        raise RunError(f"route chose {chosen!r}, which is not one of the node's children")


def _by_tag(task: str, node: HierarchicalNode) -> HierarchicalNode | None:
    return next((child for child in node.children if any(t.casefold() in task.casefold() for t in child.tags)), None)


class blackboard(Workflow[PatternResult]):
    """The agents take turns to read a board and add to it. The answer is the whole board."""

    def __init__(
        self,
        agents: Sequence[StepLike],
        *,
        max_iterations: int = 5,
        is_done: Callable[[str, int], object] | None = None,
        **options: Unpack[WorkflowOptions],
    ) -> None:
        """`is_done(board, iteration)` is asked before each round and after each addition."""
        super().__init__(**options)
        require_count(max_iterations, "max_iterations")
        if is_done is not None:
            require_function(is_done, "is_done")
        self._steps = as_steps(agents, f"{self.name}'s agents")
        self._max_iterations = max_iterations
        self._is_done = is_done

    def _members(self) -> Sequence[Step]:
        return self._steps

    async def _work(self, scope: Scope) -> PatternResult:
        board = f"# Task\n{scope.required_message(self.name)}"

        async def done(number: int) -> bool:
            return self._is_done is not None and await decided("is_done", self._is_done, board, number)

        async def round_(number: int) -> str | None:
            nonlocal board
            if await done(number):
                return "completed"
            for step in self._steps:
                if (addition := await required(step, scope, board)).content:
                    board += f"\n\n## {step.name}, round {number + 1}\n{addition.content}"
                if await done(number):
                    return "completed"
            return None

        exhausted = "completed" if self._is_done is None else "max_iterations"
        ending = await repeat(round_, scope, max_attempts=self._max_iterations, exhausted=exhausted)
        if ending.reason == "max_iterations" and await done(ending.attempts):
            ending = Ending("completed", ending.attempts)
        return _result(ending, final_content=board)


async def _last_word(step: Step, scope: Scope, message: str) -> Ending:
    try:
        await required(step, scope, message)
    except RunError as error:
        return Ending("budget" if is_budget(error) else "error", 1, error)
    return Ending("completed", 1)


def _result(ending: Ending, **answer: Any) -> PatternResult:
    if ending.reason == "error" and ending.error is not None:
        raise ending.error
    return PatternResult(exit_reason=ending.reason, error=ending.error, **answer)
