"""Makes a `Pattern` of plain data. A value that does not fit is left out, and kept as a finding."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pinfold.patterns.definitions import Pattern
from pinfold.patterns.findings import Origin, Path

_STRATEGIES = "voting, consensus, merge or first"
# By the type of pydantic's error. Its context fills the braces.
_RULES = {
    "bool_type": "must be a valid boolean",
    "int_type": "must be a valid integer",
    "float_type": "must be a valid number",
    "string_type": "must be a valid string",
    "list_type": "must be a valid list",
    "dict_type": "must be a valid dictionary",
    "model_type": "must be a valid dictionary",
    "model_attributes_type": "must be a valid dictionary",
    "finite_number": "must be a finite number",
    "literal_error": "must be {expected}",
    "greater_than": "must be greater than {gt:.15g}",
    "greater_than_equal": "must be greater than or equal to {ge:.15g}",
    "less_than_equal": "must be less than or equal to {le:.15g}",
    "value_error": "{error}",
}


def load(data: Mapping[str, Any], lines: dict[Path, int] | None = None) -> Pattern:
    """With `lines` it is a file's data; else Python's, where a name may be spelled either way."""
    origin, document = Origin(lines or {}), _plain(data)
    while True:
        try:
            if lines is None:
                pattern = Pattern.model_validate(document, by_alias=True, by_name=True)
            else:
                pattern = Pattern.from_wire(document)
        except ValidationError as error:
            problems = {_locate(document, problem["loc"]): problem for problem in error.errors(include_url=False)}
            origin.rejected.extend(
                origin.finding(*_explain(path, problem, from_file=lines is not None))
                for path, problem in problems.items()
            )
            for path in problems:
                _drop(document, path)
        else:
            pattern._origin = origin
            return pattern


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return {**value.model_dump(exclude_unset=True), **value.model_dump(include={"strategy"})}
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    return [_plain(inner) for inner in value] if isinstance(value, list | tuple) else value


def _locate(node: Any, location: Path) -> Path:
    """The path of an error in the document, without the names that pydantic adds for the members of a union."""
    path: list[str | int] = []
    for step in location:
        if (isinstance(node, dict) and step in node) or (isinstance(node, list) and isinstance(step, int)):
            path.append(step)
            node = node[step]  # type: ignore[index]
    return tuple(path)


def _drop(document: dict[str, Any], path: Path) -> None:
    """Removes a value that does not fit. A list goes whole, so that its other items keep their numbers."""
    while path and isinstance(path[-1], int) and isinstance(_at(document, path[:-1]), list):
        path = path[:-1]
    if not path:
        document.clear()
    elif isinstance(parent := _at(document, path[:-1]), dict):
        parent.pop(path[-1], None)


def _at(node: Any, path: Path) -> Any:
    try:
        for step in path:
            node = node[step]
    except (LookupError, TypeError):  # the value was dropped with something above it
        return None
    return node


def _explain(path: Path, problem: ErrorDetails, *, from_file: bool) -> tuple[Path, str, str]:
    """A finding's place, code and message."""
    kind = problem["type"]
    if kind == "union_tag_not_found":
        return (*path, "strategy"), "REQUIRED_FIELD", f"is required: {_STRATEGIES}"
    if kind == "union_tag_invalid":
        return (*path, "strategy"), "UNKNOWN_STRATEGY", f"must be {_STRATEGIES}"
    rule = _RULES[kind].format_map(problem.get("ctx", {})) if kind in _RULES else problem["msg"]
    message = f"{rule}, not {str(problem['input'])[:60]!r}"
    if path[-1:] == ("strategy",):
        return path, "UNKNOWN_STRATEGY", message
    is_no_time = from_file and kind == "value_error"  # in a file, only a time that is no number raises this
    is_type = kind.endswith("_type") or is_no_time or problem["loc"][-1:] == ("type",)
    return path, "INVALID_TYPE" if is_type else "INVALID_VALUE", message
