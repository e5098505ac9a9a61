"""The agents of a pattern, and how they are chosen."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self, Unpack

from pydantic import BaseModel
from pydantic_core import from_json

from pinfold.patterns.definitions import AgentConfig
from pinfold.runtime import AgentLike, ConfigError, RunnerProtocol, RunOptions, RunResult
from pinfold.runtime.checks import require_function, require_known
from pinfold.runtime.schemas import json_parser
from pinfold.runtime.workflows.files import Files, Folder, folder_of
from pinfold.runtime.workflows.members import definition_of
from pinfold.runtime.workflows.workflow import checked_runner

_REQUEST = (
    "Answer with an object: `result` is your answer, and `confidence`, from 0 to 1, is how likely it is to be right."
)


@dataclass(frozen=True)
class PatternTask:
    """What one agent of a pattern is asked to do."""

    input: Any
    """This agent's own copy of the pattern's input, or of the step's."""
    agent: str
    _: KW_ONLY
    description: str = ""
    """The pattern's description."""
    step: str = ""
    previous: Sequence[Mapping[str, Any]] = ()
    """In a sequence with no steps: `agent`, `result` and `confidence` of those that have answered."""
    from_session_id: str | None = None
    """The session with the files to start from: those of the step before, or of a workflow around the pattern."""


@dataclass(frozen=True)
class _Source:
    """What `from_runner` made an agent of."""

    runner: RunnerProtocol
    agent: AgentLike
    options: RunOptions


@dataclass(frozen=True)
class PatternAgent:
    """An agent that patterns select by its capabilities."""

    name: str
    capabilities: Sequence[str]
    handler: Callable[[PatternTask], Any]
    """Async or blocking. Returns `{"result": JSON, "confidence": 0 to 1}`, or a `RunResult` with that output."""
    _source: _Source | None = field(default=None, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise ConfigError(f"a pattern's agent needs a name, not {self.name!r}")
        tags = self.capabilities
        if not isinstance(tags, list | tuple | set | frozenset) or not all(isinstance(tag, str) for tag in tags):
            raise ConfigError(f"{self.name}'s capabilities must be a list of text, not {tags!r}")
        require_function(self.handler, f"{self.name}'s handler")

    @classmethod
    def from_runner(
        cls,
        runner: RunnerProtocol,
        agent: AgentLike,
        *,
        capabilities: Sequence[str] | None = None,
        result_schema: Mapping[str, Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> Self:
        """Takes the agent's name, and by default its tags. `result_schema` is a JSON Schema for the result."""
        if checked_runner(runner) is None or not hasattr(agent, "system_prompt"):
            raise ConfigError("from_runner takes a runner and an agent, as in from_runner(runner, Agent('judge'))")
        require_known(options, RunOptions.__annotations__, "from_runner")
        if "output_schema" in options:
            raise ConfigError("the output is a result and a confidence; give the result's form as result_schema")
        options["output_schema"] = _answer_schema(result_schema)

        async def ask(task: PatternTask) -> RunResult:
            chosen: RunOptions = {"from_session_id": task.from_session_id} if task.from_session_id else {}
            chosen.update(options)
            return await runner.run(agent, _message(task), **chosen)

        tags = getattr(agent, "tags", ()) if capabilities is None else capabilities
        return cls(agent.name, tags, ask, _source=_Source(runner, agent, options))

    @property
    def _runner(self) -> RunnerProtocol | None:
        return self._source.runner if self._source else None

    @property
    def _folder(self) -> Folder:
        return folder_of(self._runner)

    def _starting_files(self, files: Files) -> Files:
        """The pattern's, unless the agent was given files of its own."""
        own = self._source.options.get("from_session_id") if self._source else None
        return Files.of(own) if own else files

    def _definition(self) -> Any:
        """What a resumed run must find unchanged."""
        if self._source is None:
            return None
        return [definition_of(self._source.agent, self._source.options), getattr(self._runner, "_definition", None)]


def _answer_schema(result_schema: Any) -> dict[str, Any]:
    if result_schema is not None:
        json_parser(result_schema, "result_schema")
    result = dict(result_schema or {})
    shared = {key: result.pop(key) for key in ("$defs", "definitions") if key in result}  # `$ref` counts from the root
    # The range is checked here, as one vendor's strict mode takes no bounds.
    properties = {"result": result, "confidence": {"type": "number", "description": "From 0 to 1."}}
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    } | shared


def _message(task: PatternTask) -> str:
    def quoted(tag: str, value: Any) -> str:
        text = json.dumps(value, ensure_ascii=False, indent=1).replace(f"</{tag}", f"<\\/{tag}")
        return f"<{tag}>\n{text}\n</{tag}>"

    parts = [task.description, task.step and f"Your step: {task.step}", quoted("input", task.input)]
    parts += [quoted("earlier_answers", task.previous) if task.previous else "", _REQUEST]
    return "\n\n".join(filter(None, parts))


def plain_json(value: Any) -> Any:
    """Copies a value as plain JSON. Raises ValueError for what is not JSON, or nests too deeply."""

    def dumped(other: Any) -> Any:
        if isinstance(other, BaseModel):
            return other.model_dump(mode="json")
        if isinstance(other, Mapping):
            return dict(other)
        raise ValueError(f"it holds a {type(other).__name__}")

    try:
        return from_json(json.dumps(value, allow_nan=False, default=dumped))
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def read_answer(returned: Any, *, needs_confidence: bool) -> tuple[Any, float]:
    """The result and confidence in what a handler returned. Raises ValueError."""
    returned = dict(returned) if isinstance(returned, BaseModel) else returned
    if not isinstance(returned, Mapping) or "result" not in returned:
        raise ValueError(f"an answer is an object with 'result' and 'confidence', not {returned!r:.100}")
    if needs_confidence and "confidence" not in returned:
        raise ValueError("it gave no 'confidence', and the pattern has a minConfidence to hold it to")
    confidence = returned.get("confidence", 1.0)
    if isinstance(confidence, bool) or not isinstance(confidence, int | float) or not 0 <= confidence <= 1:
        raise ValueError(f"its confidence must be a number from 0 to 1, not {confidence!r:.100}")
    try:
        return plain_json(returned["result"]), float(confidence)
    except ValueError as error:
        raise ValueError(f"its result must be JSON: {error}") from None


def checked_agents(agents: Sequence[PatternAgent]) -> tuple[PatternAgent, ...]:
    if not isinstance(agents, list | tuple) or not all(isinstance(agent, PatternAgent) for agent in agents):
        raise ConfigError("agents must be a list of PatternAgent; for a runner, use PatternAgent.from_runner")
    for name, count in Counter(agent.name for agent in agents).items():
        if count > 1:
            raise ConfigError(f"{count} agents are named {name!r}; rename all but one")
    return tuple(agents)


def matching(config: AgentConfig, agents: Sequence[PatternAgent], capability: str | None = None) -> list[PatternAgent]:
    """The agents that match, with the preferred ones first."""
    needed = {*config.capabilities, *([capability] if capability else [])}
    rank = {name: index for index, name in enumerate(dict.fromkeys(config.prefer))}
    found = (agent for agent in agents if needed.issubset(agent.capabilities))
    return sorted(found, key=lambda agent: rank.get(agent.name, len(rank)))


def least_asked(pool: Sequence[PatternAgent], count: int | None, asked: Counter[str]) -> list[PatternAgent]:
    """Picks the agents asked least often, so that a retry goes to others, and counts them as asked."""
    chosen = sorted(pool, key=lambda agent: asked[agent.name])[:count]
    asked.update(agent.name for agent in chosen)
    return chosen
