"""Patterns made in code."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from pinfold.contract.model import suggest
from pinfold.patterns.definitions import Pattern
from pinfold.patterns.findings import Finding, PatternError
from pinfold.patterns.inputs import checked_input
from pinfold.patterns.loading import load
from pinfold.patterns.validation import validate_pattern
from pinfold.runtime import ConfigError

_Config = Mapping[str, Any] | None


class PatternBuilder:
    """Each method sets one part. Options, as keywords or a dict, are the fields of its class. Times are seconds."""

    def __init__(self, name: str) -> None:
        self._parts: dict[str, Any] = {"name": name}

    def version(self, version: str) -> Self:
        return self._set(version=version)

    def description(self, description: str) -> Self:
        return self._set(description=description)

    def author(self, author: str) -> Self:
        return self._set(author=author)

    def tags(self, tags: Sequence[str]) -> Self:
        return self._set(tags=tags)

    def metadata(self, metadata: Mapping[str, Any]) -> Self:
        return self._set(metadata=metadata)

    def input(self, fields: Mapping[str, Any]) -> Self:
        """Each a bare type or the fields of `InputField`."""
        return self._set(input=fields)

    def agents(self, config: _Config = None, /, **options: Any) -> Self:
        """`AgentConfig`."""
        return self._set(agents=_merged(config, options))

    def parallel(self, config: _Config = None, /, **options: Any) -> Self:
        """`timeout`, `wait_for_all`, `min_results`."""
        return self._set(execution=_merged(config, options, strategy="parallel"))

    def sequential(self, config: _Config = None, /, **options: Any) -> Self:
        """`steps`, `stop_on_error`, `timeout`."""
        return self._set(execution=_merged(config, options, strategy="sequential"))

    def race(self, config: _Config = None, /, **options: Any) -> Self:
        """`timeout`, `min_confidence`."""
        return self._set(execution=_merged(config, options, strategy="race"))

    def voting(self, config: _Config = None, /, **options: Any) -> Self:
        """`VotingConfig`."""
        return self._set(aggregation=_merged(config, options, strategy="voting"))

    def consensus(self, config: _Config = None, /, **options: Any) -> Self:
        """`ConsensusConfig`."""
        return self._set(aggregation=_merged(config, options, strategy="consensus"))

    def merge(self, config: _Config = None, /, **options: Any) -> Self:
        """`MergeConfig`."""
        return self._set(aggregation=_merged(config, options, strategy="merge"))

    def first(self, config: _Config = None, /, **options: Any) -> Self:
        """`min_confidence`."""
        return self._set(aggregation=_merged(config, options, strategy="first"))

    def validation(self, config: _Config = None, /, **options: Any) -> Self:
        """`ValidationConfig`."""
        return self._set(validation=_merged(config, options))

    def output(self, output: Mapping[str, Any]) -> Self:
        return self._set(output=output)

    def steps(self, steps: Sequence[Any]) -> Self:
        """Each a dict: `id`, `input`, `output`, `validation`, and either a `pattern` or agents of its own."""
        return self._set(steps=steps)

    def switch(self, config: _Config = None, /, **options: Any) -> Self:
        """`value`, `cases`."""
        return self._set(switch=_merged(config, options))

    def build(self) -> Pattern:
        """The pattern so far. `validate_pattern` says whether it is whole and right."""
        return load(self._parts)

    def _set(self, **part: Any) -> Self:
        self._parts.update(part)
        return self


def _merged(config: _Config, options: Mapping[str, Any], **fixed: str) -> dict[str, Any]:
    if not isinstance(config, Mapping | None):
        raise ConfigError(f"a builder's method takes keywords or a dict, as in agents(min=3), not {config!r:.80}")
    return {**fixed, **(config or {}), **options}


class PatternTemplate:
    """Makes patterns from parameters, which are declared and checked like a pattern's input."""

    def __init__(self, name: str, parameters: Mapping[str, Any], build: Callable[[dict[str, Any]], Pattern]) -> None:
        declared = load({"input": parameters})
        if errors := [error for error in validate_pattern(declared).errors if error.path.startswith("input")]:
            raise PatternError(*errors)
        self.name = name
        self._fields = declared.input or {}
        self._build = build

    def create(self, parameters: Mapping[str, Any] | None = None, /, **more: Any) -> Pattern:
        given = {**(parameters or {}), **more}
        for name in given.keys() - self._fields.keys():
            cure = suggest(name, self._fields)
            raise PatternError(Finding(f"parameters.{name}", f"{self.name} has no such one: {cure}", "UNKNOWN_KEY"))
        return self._build(checked_input(self._fields, given, "parameters"))
