"""Holds an input to its declared fields, and fills in the defaults."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from pinfold.patterns.definitions import InputField
from pinfold.patterns.findings import Finding, PatternError


class Fault(NamedTuple):
    """One way in which a value does not fit its field."""

    path: list[str]
    keyword: str  # of JSON Schema, such as `type` or `enum`
    message: str


def checked_input(fields: Mapping[str, InputField] | None, given: Any, root: str = "input") -> Any:
    """Raises `PatternError`, naming each fault."""
    if fields is None:
        return given
    whole = InputField(type="object", properties=dict(fields))
    value = _with_defaults(whole, given)
    if problems := faults(whole, value):
        raise PatternError(*(Finding(".".join([root, *path]), text, "INVALID_INPUT") for path, _, text in problems))
    return value


def faults(field: InputField, value: Any) -> list[Fault]:
    from jsonschema import Draft202012Validator

    validator = Draft202012Validator(_schema(field), format_checker=Draft202012Validator.FORMAT_CHECKER)
    errors = validator.iter_errors(_with_defaults(field, value))
    return [Fault(list(map(str, error.absolute_path)), str(error.validator), error.message[:300]) for error in errors]


def has_default(field: InputField) -> bool:
    return "default" in field.model_fields_set


def may_be_left_out(field: InputField) -> bool:
    """An optional field may, and so may an object that can be made of defaults alone."""
    inner = (field.properties or {}).values()
    return not field.required or has_default(field) or (bool(inner) and all(map(may_be_left_out, inner)))


def _with_defaults(field: InputField, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_with_defaults(field.items, item) if field.items else item for item in value]
    if not isinstance(value, Mapping):
        return value
    filled = dict(value)
    for name, inner in (field.properties or {}).items():
        if filled.get(name) is not None:
            filled[name] = _with_defaults(inner, filled[name])
        elif inner.default is not None:
            filled[name] = _with_defaults(inner, deepcopy(inner.default))
        elif inner.required and not has_default(inner) and may_be_left_out(inner):
            filled[name] = _with_defaults(inner, {})
        elif may_be_left_out(inner):
            filled.pop(name, None)
    return filled


def _schema(field: InputField) -> dict[str, Any]:
    ours = {"required", "default", "items", "properties", *(field.model_extra or ())}
    schema = field.model_dump(by_alias=True, exclude_none=True, exclude=ours)
    if field.items:
        schema["items"] = _schema(field.items)
    if field.properties is not None:
        schema["properties"] = {name: _schema(inner) for name, inner in field.properties.items()}
        schema["required"] = [name for name, inner in field.properties.items() if not may_be_left_out(inner)]
    return schema
