"""Holds an input to its declared fields, and fills in the defaults."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from pinfold.patterns.definitions import InputField
from pinfold.patterns.findings import Finding, PatternError, near_miss
from pinfold.patterns.references import Named


class Fault(NamedTuple):
    """One way in which a value does not fit its field."""

    path: list[str]
    keyword: str  # of JSON Schema, such as `type` or `enum`
    message: str


def checked_input(fields: Mapping[str, InputField] | None, given: Any, root: str = "input") -> Any:
    """Raises `PatternError`, naming each fault."""
    if fields is None:
        return given
    # At the top, a default makes no other field optional.
    stated = {name: each.model_copy(update={"required": each.required}) for name, each in fields.items()}
    whole = InputField(type="object", properties=stated)
    value = _with_defaults(whole, given)
    if problems := [*_misspelt(whole, given, []), *faults(whole, value)]:
        raise PatternError(*(Finding(".".join([root, *path]), text, "INVALID_INPUT") for path, _, text in problems))
    return value


def as_root(fields: Mapping[str, InputField] | None, value: Any) -> Any:
    """The input as references see it: a declared field that was left out is null."""
    if not fields:
        return value
    given = value if isinstance(value, Mapping) else {}
    return Named(value, {name: as_root(each.properties, given.get(name)) for name, each in fields.items()})


def _misspelt(field: InputField, value: Any, path: list[str]) -> Iterator[Fault]:
    """Other fields are passed on, but a misspelt one would silently leave its default in force."""
    if isinstance(value, list) and field.items:
        for index, item in enumerate(value):
            yield from _misspelt(field.items, item, [*path, str(index)])
    elif isinstance(value, Mapping) and (declared := field.properties):
        left_out = [name for name in declared if name not in value]
        for name, inner in value.items():
            if name in declared:
                yield from _misspelt(declared[name], inner, [*path, name])
            elif not field.additional_properties and (meant := near_miss(str(name), left_out)):
                yield Fault([*path, str(name)], "properties", f"unknown field; did you mean {meant!r}?")


def faults(field: InputField, value: Any) -> list[Fault]:
    from jsonschema import Draft202012Validator

    validator = Draft202012Validator(_schema(field), format_checker=Draft202012Validator.FORMAT_CHECKER)
    errors = validator.iter_errors(_with_defaults(field, value))
    return [Fault(list(map(str, error.absolute_path)), str(error.validator), error.message[:300]) for error in errors]


def has_default(field: InputField) -> bool:
    return "default" in field.model_fields_set


def may_be_left_out(field: InputField) -> bool:
    """An optional field may, and so may an object that can be made of defaults alone."""
    return not field.required or has_default(field) or (bool(field.properties) and not _required_in(field))


def _required_in(field: InputField) -> list[str]:
    """An object with a default in it is a set of options: only a property that says so is required."""
    properties = field.properties or {}
    is_options = any(map(has_default, properties.values()))
    return [
        name
        for name, inner in properties.items()
        if not may_be_left_out(inner) and (not is_options or "required" in inner.model_fields_set)
    ]


def _with_defaults(field: InputField, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_with_defaults(field.items, item) if field.items else item for item in value]
    if not isinstance(value, Mapping):
        return value
    filled, required = dict(value), _required_in(field)
    for name, inner in (field.properties or {}).items():
        if filled.get(name) is not None:
            filled[name] = _with_defaults(inner, filled[name])
        elif inner.default is not None:
            filled[name] = _with_defaults(inner, deepcopy(inner.default))
        elif inner.required and not has_default(inner) and may_be_left_out(inner):
            filled[name] = _with_defaults(inner, {})
        elif name not in required:
            filled.pop(name, None)
    return filled


def _schema(field: InputField) -> dict[str, Any]:
    ours = {"required", "default", "items", "properties", *(field.model_extra or ())}
    schema = field.model_dump(by_alias=True, exclude_none=True, exclude=ours)
    if field.items:
        schema["items"] = _schema(field.items)
    if field.properties is not None:
        schema["properties"] = {name: _schema(inner) for name, inner in field.properties.items()}
        schema["required"] = _required_in(field)
    return schema
