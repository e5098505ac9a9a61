"""A dialogue between an agent and whoever is behind two functions."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Unpack

import anyio.lowlevel

from pinfold.runtime.checks import require_count, require_function
from pinfold.runtime.conversations import Conversation, ConversationStoreProtocol
from pinfold.runtime.errors import ConfigError
from pinfold.runtime.llm import Message
from pinfold.runtime.loop.calling import unblocked
from pinfold.runtime.loop.trace import new_id
from pinfold.runtime.run import RunResult
from pinfold.runtime.workflows.attempts import repeat
from pinfold.runtime.workflows.claims import checked_phrases
from pinfold.runtime.workflows.recording.resume import recorded
from pinfold.runtime.workflows.results import PatternResult
from pinfold.runtime.workflows.step import Step, StepLike, as_step, required
from pinfold.runtime.workflows.workflow import Scope, Workflow, WorkflowOptions, latest_answer


@dataclass(frozen=True, kw_only=True)
class ConversationLoopResult(PatternResult):
    """`exit_reason` is `exit_phrase`, `input_closed`, `max_exchanges`, `error` or `budget`."""

    exchange_count: int = 0
    conversation_id: str = ""


class ConversationLoop(Workflow[ConversationLoopResult]):
    """A task, if it is given one, is the first message. Each exchange starts from the files of the one before it."""

    def __init__(
        self,
        agent: StepLike,
        *,
        input_fn: Callable[[], str | Awaitable[str | None] | None],
        output_fn: Callable[[str], object] | None = None,
        max_exchanges: int = 100,
        exit_phrases: Sequence[str] = ("exit", "quit", "bye"),
        store: ConversationStoreProtocol | None = None,
        conversation_id: str | None = None,
        **options: Unpack[WorkflowOptions],
    ) -> None:
        """The id of a conversation that is in the store carries it on."""
        super().__init__(**options)
        require_function(input_fn, "input_fn")
        if output_fn is not None:
            require_function(output_fn, "output_fn")
        require_count(max_exchanges, "max_exchanges")
        if store is not None and not hasattr(store, "add_message"):
            raise ConfigError(f"store must be one such as MemoryStore(), not {store!r}")
        self._body = as_step(agent)
        self._input_fn = input_fn
        self._output_fn = output_fn
        self._max_exchanges = max_exchanges
        self._exit_phrases = {each.strip().casefold() for each in checked_phrases(exit_phrases, "exit_phrases")}
        self._store = store
        self._conversation_id = conversation_id

    def _members(self) -> Sequence[Step]:
        return [self._body]

    async def _work(self, scope: Scope) -> ConversationLoopResult:
        conversation_id, stored = await recorded("opening", self._opening, self._conversation_id)
        conversation = Conversation(conversation_id, self._body.name or "", store=self._store)
        history = [*scope.options.get("history", ()), *stored]
        count = 0

        async def exchange(number: int) -> str | None:
            nonlocal history, count
            said = scope.message if number == 0 and scope.message else await recorded("input", self._next_input)
            if said is None:
                return "input_closed"
            if said.strip().casefold() in self._exit_phrases:
                return "exit_phrase"
            if history:
                scope.options = scope.options | {"history": history}
            step = await required(self._body, scope, said)
            run = step.value if isinstance(step.value, RunResult) else RunResult("")
            # A runner's own transcript has the tool calls, and lets a coding agent resume its session.
            whole = len(run.messages) > len(history) and list(run.messages[: len(history)]) == history
            history = (
                [*run.messages] if whole else [*history, Message("user", said), Message("assistant", step.content)]
            )
            keep = partial(
                conversation.add_exchange,
                user_message=said,
                assistant_message=step.content,
                input_tokens=step.usage.input_tokens,
                output_tokens=step.usage.output_tokens,
                tool_calls=run.tool_calls,
            )
            await recorded("keep", keep, [said, step.content])
            count += 1
            if self._output_fn is not None:
                await recorded("output", partial(self._show, self._output_fn, step.content), step.content)
            return None

        ending = await repeat(exchange, scope, max_attempts=self._max_exchanges, exhausted="max_exchanges")
        return ConversationLoopResult(
            exit_reason=ending.reason,
            error=ending.error,
            exchange_count=count,
            conversation_id=conversation.id,
            **latest_answer(scope),
        )

    async def _opening(self) -> tuple[str, list[Message]]:
        conversation = Conversation(self._conversation_id or new_id(), self._body.name or "", store=self._store)
        return conversation.id, await conversation.load()

    async def _show(self, output_fn: Callable[[str], object], reply: str) -> None:
        await unblocked(output_fn, reply)

    async def _next_input(self) -> str | None:
        """Blank lines are passed over, since models refuse them."""
        while True:
            try:
                said = await unblocked(self._input_fn)
            except EOFError:
                return None
            if not isinstance(said, str | None):
                raise ConfigError(f"input_fn must return text, or None at the end, not {said!r}")
            if said is None or (said := said.removeprefix("\ufeff")).strip():
                return said
            await anyio.lowlevel.checkpoint()
