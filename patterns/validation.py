"""Finds all that would stop a pattern from running as its author meant."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pydantic import JsonValue
from pydantic.alias_generators import to_camel

from pinfold.contract.model import suggest
from pinfold.patterns import definitions as parts
from pinfold.patterns.definitions import InputField, Pattern, PatternStep, Work
from pinfold.patterns.findings import Path, ValidationResult
from pinfold.patterns.inputs import faults
from pinfold.patterns.library import cycle_through, find_pattern, steps_of
from pinfold.patterns.references import AGGREGATE_ROOTS, COMMON_ROOTS, NAME, find_references, split_reference

Roots = dict[str, tuple[str, ...] | None]

PATTERN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]*\Z")
_CAPABILITY = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]*\Z")
_VERSION = re.compile(r"(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?\Z")
_OPTIONS_OF = {
    "wait_for_all": "parallel",
    "min_results": "parallel",
    "steps": "sequential",
    "stop_on_error": "sequential",
    "min_confidence": "race",
}
_FORMATS = (  # those of JSON Schema 2020-12
    *("date", "date-time", "duration", "email", "hostname", "idn-email", "idn-hostname", "ipv4", "ipv6", "iri"),
    *("iri-reference", "json-pointer", "regex", "relative-json-pointer", "time", "uri", "uri-reference"),
    *("uri-template", "uuid"),
)


def validate_pattern(pattern: Pattern, *, patterns: Sequence[Pattern] | None = None) -> ValidationResult:
    """With `patterns`, also that those which it runs are among them, valid, and never lead back to it."""
    result = check_one(pattern, patterns)
    pending, seen = [pattern], {id(pattern)}
    while pending and patterns:
        for _, step in steps_of(pending.pop()):
            if (inner := find_pattern(step.pattern or "", patterns)) and id(inner) not in seen:
                seen.add(id(inner))
                pending.append(inner)
                found = check_one(inner, patterns).errors
                result.errors.extend(replace(error, path=f"{inner.name}: {error.path}") for error in found)
    return result


def check_one(pattern: Pattern, patterns: Sequence[Pattern] | None) -> ValidationResult:
    """A pattern's own faults, without those of the patterns that it runs."""
    return _Checker(pattern, patterns).check()


def strategy_of(work: Work) -> str:
    """The strategy of execution. A step with neither execution nor aggregation is a race of one agent."""
    strategy = work.execution.strategy if work.execution else None
    if strategy == "first" or (strategy is None and work.aggregation is None):
        return "race"
    return strategy or "parallel"


class _Checker:
    """Walks one pattern, and collects its errors and warnings."""

    def __init__(self, pattern: Pattern, patterns: Sequence[Pattern] | None) -> None:
        self._pattern = pattern
        self._patterns = patterns
        self._origin = pattern._origin
        self._result = ValidationResult(errors=list(self._origin.rejected))
        self._inputs_named: set[str] = set()
        self._passes_whole_input = False

    def check(self) -> ValidationResult:
        pattern = self._pattern
        self._check_keys(pattern, ())
        self._require(pattern, (), "name")
        if pattern.name is not None and not PATTERN_NAME.match(pattern.name):
            self._error(("name",), "INVALID_NAME", "must be letters, digits and hyphens")
        if not _VERSION.match(pattern.version):
            self._error(("version",), "INVALID_VERSION", "must be a semantic version, such as 1.0.0")
        for name, field in (pattern.input or {}).items():
            self._check_field(field, ("input", name))
        roots = self._check_body({**COMMON_ROOTS, "input": None if pattern.input is None else tuple(pattern.input)})
        self._check_references(pattern.output, ("output",), roots)
        for name in pattern.input or () if not self._passes_whole_input else ():
            if name not in self._inputs_named:
                self._warn(("input", name), "UNUSED_INPUT", "no step and no output uses it")
        return self._result

    def _check_body(self, roots: Roots) -> Roots:
        """Returns what the output may refer to."""
        pattern = self._pattern
        if not (pattern.steps or pattern.switch or self._was_rejected(("steps",)) or self._was_rejected(("switch",))):
            self._require(pattern, (), "execution")
            self._passes_whole_input = True
            return self._check_work(pattern, (), roots)
        for name in ("agents", "execution", "aggregation", *(["switch"] if pattern.steps else [])):
            if getattr(pattern, name):
                self._error((name,), "INVALID_VALUE", f"has no effect beside {'steps' if pattern.steps else 'switch'}")
        self._check_validation(pattern, ())
        if pattern.switch:
            self._require(pattern.switch, ("switch",), "value", "cases")
            self._check_references(pattern.switch.value, ("switch", "value"), roots)
        for path, step in steps_of(pattern):
            self._check_step(step, path)
            if path[0] == "switch":
                self._check_input(step.input, path, roots)
            else:
                self._require(step, path, "id")
        named = self._check_sequence(pattern.steps or (), ("steps",), roots)
        return {**named, "switch": None} if pattern.switch else named

    def _check_step(self, step: PatternStep, path: Path) -> None:
        if step.pattern is None:
            self._check_work(step, path, COMMON_ROOTS)
            if step.agents and max(step.agents.min, step.agents.max or 1) > 1 and not step.aggregation:
                self._require(step, path, "execution")
            return
        if step.agents or step.execution or step.aggregation:
            self._error((*path, "pattern"), "INVALID_VALUE", "a step runs either a pattern or agents of its own")
        self._check_validation(step, path)
        if cycle := cycle_through(self._pattern, step.pattern, self._patterns or ()):
            self._error((*path, "pattern"), "CIRCULAR_DEPENDENCY", f"it leads back here: {' -> '.join(cycle)}")
        elif self._patterns is not None and not find_pattern(step.pattern, self._patterns):
            known = [f"{other.name}@{other.version}" for other in self._patterns]
            cure = suggest(step.pattern, known) if known else "none was given"
            self._error((*path, "pattern"), "UNKNOWN_PATTERN", f"there is no pattern {step.pattern!r}: {cure}")
        elif found := find_pattern(step.pattern, self._patterns or ()):
            namesakes = (
                each for each in self._patterns or () if (each.name, each.version) == (found.name, found.version)
            )
            if any(each != found for each in namesakes):
                message = f"two different patterns are {found.name}@{found.version}; keep one"
                self._error((*path, "pattern"), "INVALID_VALUE", message)

    def _check_work(self, work: Work, path: Path, roots: Roots) -> Roots:
        execution, aggregation, strategy = work.execution, work.aggregation, strategy_of(work)
        self._check_validation(work, path)
        if execution:
            self._require(execution, (*path, "execution"), "strategy")
            for name, owner in _OPTIONS_OF.items():
                if (
                    name in execution.model_fields_set
                    and execution.strategy
                    and owner not in (strategy, execution.strategy)
                ):
                    self._error((*path, "execution", to_camel(name)), "INVALID_VALUE", f"is only for {owner} execution")
            if execution.strategy == "parallel":
                self._require(work, path, "aggregation")
            if execution.files not in (None, "discard", *_files_choices(work)):
                message = f"{execution.files!r} does not fit this execution and aggregation; leave it out"
                self._error((*path, "execution", "files"), "INVALID_VALUE", message)
            if not execution.wait_for_all:
                self._require(execution, (*path, "execution"), "min_results")
        if execution and execution.steps:
            for index, step in enumerate(execution.steps):
                self._require(step, (*path, "execution", "steps", index), "capability")
                self._check_capability(step.capability, (*path, "execution", "steps", index, "capability"))
            roots = self._check_sequence(execution.steps, (*path, "execution", "steps"), roots)
        else:
            self._require(work, path, "agents")
        if work.agents:
            self._check_agents(work, work.agents, path)
        if aggregation and aggregation.strategy != "first" and strategy == "race":
            message = f"a race leaves one answer, too few for {aggregation.strategy}; use parallel execution, or first"
            self._error((*path, "aggregation", "strategy"), "INCOMPATIBLE_AGGREGATION", message)
        if isinstance(aggregation, parts.VotingConfig) and aggregation.weights and aggregation.method != "weighted":
            place, message = (*path, "aggregation", "weights"), "have no effect unless method is weighted"
            if "method" in aggregation.model_fields_set:
                self._warn(place, "UNUSED_WEIGHTS", message)
            else:  # weights alone ask for a weighted vote, which they would not get
                self._error(place, "INVALID_VALUE", message)
        for index, field in (
            enumerate(aggregation.fields or ()) if isinstance(aggregation, parts.ConsensusConfig) else ()
        ):
            self._require(field, (*path, "aggregation", "fields", index), "name")
        if aggregation is None and self._was_rejected((*path, "aggregation")):
            return roots | dict(AGGREGATE_ROOTS.values())
        own = aggregation.strategy if aggregation else "first" if strategy == "race" else None
        return roots | dict([AGGREGATE_ROOTS[own]] if own else [])

    def _check_agents(self, work: Work, agents: parts.AgentConfig, path: Path) -> None:
        for index, capability in enumerate(agents.capabilities):
            self._check_capability(capability, (*path, "agents", "capabilities", index))
        if agents.min < 1:
            self._error((*path, "agents", "min"), "INVALID_AGENT_RANGE", "must be at least 1")
        if agents.max is not None:
            needs = {
                ("agents", "min"): agents.min,
                ("execution", "minResults"): work.execution and work.execution.min_results,
                ("aggregation", "minVotes"): getattr(work.aggregation, "min_votes", None),
            }
            for place, needed in needs.items():
                if isinstance(needed, int) and needed > agents.max:
                    self._error((*path, *place), "INVALID_AGENT_RANGE", f"is above agents.max, {agents.max}")
        voting = work.aggregation if isinstance(work.aggregation, parts.VotingConfig) else None
        if voting and voting.method in ("majority", "plurality") and (agents.max or agents.min) % 2 == 0:
            self._warn((*path, "agents"), "TIE_POSSIBLE", "an even number of agents can tie; use an odd one")

    def _check_capability(self, capability: str | None, path: Path) -> None:
        if capability is not None and not _CAPABILITY.match(capability):
            self._error(path, "INVALID_CAPABILITY", f"{capability!r} must be one word, such as code-review")

    def _check_validation(self, work: Work, path: Path) -> None:
        if work.validation and work.validation.on_failure == "fallback":
            self._require(work.validation, (*path, "validation"), "fallback")

    def _check_sequence(self, steps: Sequence[PatternStep | parts.SequentialStep], path: Path, roots: Roots) -> Roots:
        """Each step may refer to those before it."""
        names = [{key: name for key in ("id", "output") if (name := getattr(step, key, None))} for step in steps]
        index_of = {name: index for index, own in reversed(list(enumerate(names))) for name in own.values()}
        needs = [
            {index_of[root] for _, text, _ in find_references(step.input, ()) if (root := _root(text)) in index_of}
            for step in steps
        ]
        for index, step in enumerate(steps):
            if index in _reachable(needs, index):
                self._error((*path, index, "input"), "CIRCULAR_DEPENDENCY", "it depends on this step's own answer")
            else:
                self._check_input(step.input, (*path, index), roots)
            for key, name in names[index].items():
                if not NAME.match(name) or name in COMMON_ROOTS:
                    cure = f"a word that begins with a letter, and none of: {', '.join(COMMON_ROOTS)}"
                    self._error((*path, index, key), "INVALID_NAME", f"must be {cure}")
                elif index_of[name] != index:
                    self._error((*path, index, key), "DUPLICATE_STEP_ID", f"step {index_of[name]} has that name too")
            roots = dict.fromkeys(names[index].values()) | roots
        return roots

    def _check_input(self, value: JsonValue, path: Path, roots: Roots) -> None:
        self._passes_whole_input |= value is None
        before_answers = {name: fields for name, fields in roots.items() if name == "input" or name not in COMMON_ROOTS}
        self._check_references(value, (*path, "input"), before_answers)

    def _check_references(self, value: JsonValue, path: Path, roots: Roots) -> None:
        for place, text, siblings in find_references(value, path):
            root, *steps = split_reference(text) or [""]
            fields = roots.get(root)
            if siblings and root in siblings:
                continue
            if root == "input":
                self._inputs_named.update(steps[:1])
                self._passes_whole_input |= not steps
            if not root:
                message = f"{text[:80]!r} is no reference: nothing is evaluated, and `$$` gives a plain dollar"
            elif root not in roots:
                message = f"there is no ${root} at this point: {suggest(root, [*roots, *(siblings or ())])}"
            elif steps and fields is not None and steps[0] not in fields and not self._was_rejected((root,)):
                message = f"${root} has no {steps[0]!r}: {suggest(steps[0], fields)}"
            else:
                continue
            if siblings is not None and root not in roots and path == ("output",):
                self._warn(place, "UNKNOWN_REFERENCE", f"the run fails unless the result has a field {root!r}")
            else:
                self._error(place, "UNKNOWN_REFERENCE", message)

    def _check_field(self, field: InputField, path: Path) -> None:
        errors_before = len(self._result.errors)
        self._require(field, path, "type")
        for name, inner in (field.properties or {}).items():
            self._check_field(inner, (*path, "properties", name))
        if field.items:
            self._check_field(field.items, (*path, "items"))
        for low, high in (("min_length", "max_length"), ("minimum", "maximum"), ("min_items", "max_items")):
            if None not in (bounds := (getattr(field, low), getattr(field, high))) and bounds[0] > bounds[1]:
                self._error((*path, to_camel(low)), "INVALID_VALUE", f"is above {to_camel(high)}")
        if field.format is not None and field.format not in _FORMATS:
            self._error((*path, "format"), "INVALID_VALUE", f"is no format: {suggest(field.format, _FORMATS)}")
        try:
            re.compile(field.pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            self._error((*path, "pattern"), "INVALID_VALUE", f"is not a regular expression: {error}")
        if field.default is not None and len(self._result.errors) == errors_before:
            for _, keyword, message in faults(field, field.default)[:1]:
                self._error((*path, "default"), "INVALID_TYPE" if keyword == "type" else "INVALID_VALUE", message)

    def _check_keys(self, value: object, path: Path) -> None:
        if isinstance(value, dict | list):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                self._check_keys(inner, (*path, key))
        elif isinstance(value, parts.Part):
            known = {to_camel(name): name for name in type(value).model_fields}
            for alias, name in known.items():
                self._check_keys(value.__dict__[name], (*path, alias))
            for key in value.model_extra or ():
                self._error((*path, key), "UNKNOWN_KEY", f"unknown key; {suggest(key, known)}")

    def _require(self, part: parts.Part, path: Path, *names: str) -> None:
        for name in names:
            place = (*path, to_camel(name))
            if part.__dict__[name] in (None, {}) and not self._was_rejected(place) and not self._was_rejected(path, 0):
                self._error(place, "REQUIRED_FIELD", "is required")

    def _was_rejected(self, path: Path, below: int = 1) -> bool:
        """Whether a value was given there, and has an error of its own already."""
        text = ".".join(map(str, path))
        return any(each.path == text or (below and each.path.startswith(f"{text}.")) for each in self._origin.rejected)

    def _error(self, path: Path, code: str, message: str) -> None:
        self._result.errors.append(self._origin.finding(path, code, message))

    def _warn(self, path: Path, code: str, message: str) -> None:
        self._result.warnings.append(self._origin.finding(path, code, message))


def _files_choices(work: Work) -> tuple[str, ...]:
    if strategy_of(work) == "sequential":
        return ()
    if work.aggregation is None or work.aggregation.strategy == "first":
        return ("winner",)
    return ("merge",) if work.aggregation.strategy == "merge" else ("merge", "winner")


def _root(reference: str) -> str:
    return (split_reference(reference) or [""])[0]


def _reachable(needs: list[set[int]], start: int) -> set[int]:
    found, pending = set(), list(needs[start])
    while pending:
        if (index := pending.pop()) not in found:
            found.add(index)
            pending += needs[index]
    return found
