"""A pattern's parts. Files have camelCase names and milliseconds; Python has snake_case and seconds.

Nothing is required here, since a pattern may be built in part; `validate_pattern` says what is missing.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, JsonValue, PrivateAttr

from pinfold.contract.model import Model, Seconds
from pinfold.patterns.findings import Origin

Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0)]
Delay = Annotated[Seconds, Field(ge=0, le=2_147_483), AfterValidator(lambda seconds: round(seconds, 3))]
Timeout = Annotated[Delay, Field(ge=0.001)]
InputType = Literal["string", "number", "integer", "boolean", "array", "object"]


class Part(Model):
    model_config = ConfigDict(extra="allow", strict=True, frozen=True, use_attribute_docstrings=True)


def _expand_bare_type(value: object) -> object:
    return {"type": value, "required": True} if isinstance(value, str) else value


class InputField(Part):
    """One field of the input. A bare type, such as `string`, stands for a required field of that type."""

    type: InputType | None = None
    description: str | None = None
    required: bool = True
    """A field with a default is never required. Inside an object, nor are those beside it, unless they say so."""
    default: JsonValue = None
    enum: list[JsonValue] | None = Field(default=None, min_length=1)
    min_length: Count | None = None
    max_length: Count | None = None
    pattern: str | None = None
    format: str | None = None
    minimum: float | None = None
    maximum: float | None = None
    multiple_of: float | None = Field(default=None, gt=0)
    items: "AnyInputField | None" = None
    min_items: Count | None = None
    max_items: Count | None = None
    unique_items: bool | None = None
    properties: "dict[str, AnyInputField] | None" = None
    additional_properties: bool | None = None


AnyInputField = Annotated[InputField, BeforeValidator(_expand_bare_type, json_schema_input_type=InputType | InputField)]
InputSchema = dict[str, AnyInputField]
OutputConfig = dict[str, JsonValue]


class AgentConfig(Part):
    """Which agents take part."""

    capabilities: list[str] = []
    """An agent must have all of them."""
    min: int = 1
    max: int | None = None
    """By default all that match."""
    prefer: list[str] = []
    """Names to take first."""
    task_timeout: Timeout | None = None
    """For each agent."""


class SequentialStep(Part):
    capability: str | None = None
    input: JsonValue = None
    """By default the pattern's."""
    output: str | None = None
    """The name by which later steps refer to its answer."""


class ExecutionConfig(Part):
    strategy: Literal["parallel", "sequential", "race", "first"] | None = None
    """`first` is `race`."""
    timeout: Timeout | None = None
    wait_for_all: bool = True
    """Parallel. If false, go on at `minResults`."""
    min_results: int | None = Field(default=None, ge=1)
    """Parallel. This many answers are enough, and agents that give none are not counted."""
    min_confidence: Share | None = None
    """Race."""
    steps: list[SequentialStep] | None = Field(default=None, min_length=1)
    """Sequential. Without them, the selected agents answer one after another."""
    stop_on_error: bool = True
    files: Literal["merge", "winner", "discard"] | None = None
    """What becomes of sandboxed agents' changes. Left out, a merge merges them, a sequence builds on them, a race
    keeps its winner's, and a vote or a consensus fails if it would have to choose."""


class VotingConfig(Part):
    strategy: Literal["voting"] = "voting"
    method: Literal["majority", "unanimous", "weighted", "plurality"] = "majority"
    min_votes: int | None = Field(default=None, ge=1)
    """This many votes are enough. Left out, an agent that gives no answer counts against the winner."""
    weights: dict[str, Annotated[float, Field(ge=0)]] = {}
    """By agent's name, or `default`."""


class ConsensusField(Part):
    name: str | None = None
    threshold: Share | None = None


def _expand_bare_name(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


class ConsensusConfig(Part):
    strategy: Literal["consensus"] = "consensus"
    threshold: Share = 0.7
    min_votes: int | None = Field(default=None, ge=1)
    """This many answers are enough. Left out, an agent that gives no answer counts as one that disagrees."""
    conflict_resolution: Literal["weighted", "first", "highest-confidence", "fail"] = "fail"
    """What to do below the threshold."""
    average: bool = False
    """Numbers that differ give their mean. For scores and estimates, not for ids or years."""
    fields: (
        list[Annotated[ConsensusField, BeforeValidator(_expand_bare_name, json_schema_input_type=str | ConsensusField)]]
        | None
    ) = None


class MergeConfig(Part):
    strategy: Literal["merge"] = "merge"
    method: Literal["deep", "shallow", "concat", "union"] = "deep"
    fields: list[str] | None = None
    deduplication: bool = False
    array_strategy: Literal["replace", "concat", "union"] | None = None
    """For lists in a deep or shallow merge. Left out, each list adds the items that those before it lack."""
    conflict_resolution: Literal["first", "last", "highest-confidence", "fail"] = "fail"
    """Whose value to take where answers differ and cannot be joined."""


class FirstConfig(Part):
    strategy: Literal["first"] = "first"
    min_confidence: Share | None = None


AggregationConfig = Annotated[
    VotingConfig | ConsensusConfig | MergeConfig | FirstConfig, Field(discriminator="strategy")
]


class Fallback(Part):
    type: Literal["default"] = "default"
    value: JsonValue = None


class ValidationConfig(Part):
    """What to do with an answer that is not sure enough, or a vote with no winner."""

    min_confidence: Share | None = None
    on_failure: Literal["fail", "retry", "fallback"] = "fail"
    max_retries: int = Field(default=3, ge=0, le=1000)
    retry_delay: Delay = 0.0
    fallback: Fallback | None = None
    """Also used when the retries are spent."""


class Work(Part):
    """Agents and how their answers become one."""

    agents: AgentConfig | None = None
    execution: ExecutionConfig | None = None
    aggregation: AggregationConfig | None = None
    validation: ValidationConfig | None = None


class PatternStep(Work):
    """Has either agents of its own or a `pattern` to run."""

    id: str | None = None
    pattern: str | None = None
    """Another pattern's name, perhaps with a version: `name@1.x`."""
    input: JsonValue = None
    """By default the pattern's."""
    output: str | None = None
    """A name, besides its id, by which later steps refer to it."""


class SwitchConfig(Part):
    value: JsonValue = None
    cases: dict[str, PatternStep] = {}
    """By value; `default` takes the rest."""


class Pattern(Work):
    """A way for several agents to reach one answer."""

    name: str | None = None
    version: str = "1.0.0"
    description: str | None = None
    author: str | None = None
    tags: list[str] = []
    metadata: dict[str, JsonValue] = {}
    input: InputSchema | None = None
    """Left out, any input is taken."""
    steps: list[PatternStep] | None = Field(default=None, min_length=1)
    """In place of agents, execution and aggregation."""
    switch: SwitchConfig | None = None
    """Likewise."""
    output: OutputConfig | None = None
    """Values, references such as `$vote.result`, and `{$template: text}`. Left out, the result itself."""

    _origin: Origin = PrivateAttr(default_factory=Origin)


def pattern_json_schema() -> dict[str, Any]:
    """For editors."""
    schema = Pattern.model_json_schema(by_alias=True)
    schema = schema if "properties" in schema else {**schema["$defs"].pop("Pattern"), "$defs": schema["$defs"]}
    for part in (schema, *schema["$defs"].values()):
        part["additionalProperties"] = False
    schema["properties"]["$schema"] = {"type": "string"}
    schema["properties"]["version"]["type"] = ["string", "number"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "required": ["name"]}
