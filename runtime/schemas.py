"""Checks what a model wrote against a JSON Schema, a pydantic model or a function's signature."""

import functools
import inspect
import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from types import SimpleNamespace
from typing import Any, cast, get_origin, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from pinfold.contract.model import suggest
from pinfold.runtime.errors import ConfigError

Parser = Callable[[Any], Any]
"""Takes parsed JSON. Returns the value to use, or raises a ValueError in words that a model can act on."""

_ANSWER = "response"


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and cost tokens in every call."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def open_parameters(function: Callable[..., Any], *, is_method: bool = False) -> list[inspect.Parameter]:
    """Those that a call has yet to give, each as a keyword, with its annotation resolved."""
    listed = list(inspect.signature(function).parameters.values())[is_method:]
    annotated, bound = (function.func, function.keywords) if isinstance(function, functools.partial) else (function, {})
    if not inspect.isroutine(annotated):
        annotated = annotated.__init__ if isinstance(annotated, type) else type(annotated).__call__  # type: ignore[misc]
    # Only theirs: a method's other annotations may name its class, which does not exist yet.
    written = {each.name: each.annotation for each in listed if each.annotation is not each.empty}
    scope = getattr(inspect.unwrap(annotated), "__globals__", {})
    hints = get_type_hints(SimpleNamespace(__annotations__=written), scope, include_extras=True)
    parameters = []
    for parameter in listed:
        if (name := parameter.name) in bound:  # settled by whoever made the partial, and not the model's to change
            continue
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise TypeError(f"a model names every argument, so '{name}' cannot be positional only")
        kind = parameter.kind if parameter.kind is parameter.VAR_KEYWORD else parameter.KEYWORD_ONLY
        parameters.append(parameter.replace(kind=kind, annotation=hints.get(name, Any)))
    return parameters


def signature_schema(parameters: list[inspect.Parameter]) -> tuple[dict[str, Any], Parser]:
    """The parser gives the keywords to call the function with."""

    def keywords(**given: Any) -> dict[str, Any]:
        return given

    # pydantic validates a call by making it, so it gets a double with the same signature.
    keywords.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    keywords.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    adapter: TypeAdapter[Any] = TypeAdapter(cast(Any, keywords))
    return adapter.json_schema(schema_generator=_Untitled), _pydantic_parser(adapter.validate_python)


def output_schema(given: object) -> tuple[dict[str, Any], Parser]:
    if isinstance(given, dict):
        return given, json_parser(given, "output_schema")
    if not isinstance(given, type) and get_origin(given) is None:
        raise ConfigError(f"output_schema must be a JSON Schema or a type, such as list[int], not {given!r}")
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(cast(Any, given))
        schema = adapter.json_schema()
    except PydanticUserError as error:
        raise ConfigError(f"output_schema {given!r} has no JSON Schema: {error}") from None
    definitions = schema.get("$defs", {})

    def validate(value: Any) -> Any:
        # As JSON, in which a strict model too takes a date or an enum from text.
        output = adapter.validate_json(json.dumps(value))
        if problems := _listed(_misnamed(value, schema, definitions)):
            raise ValueError(problems)
        return output

    parse = _pydantic_parser(validate)
    is_object = schema.get("type") == "object" or (isinstance(given, type) and "$ref" in schema)
    return (schema, parse) if is_object else _in_an_object(schema, parse)


def _misnamed(
    value: Any, schema: Any, definitions: dict[str, Any], path: tuple[object, ...] = ()
) -> Iterator[tuple[Iterable[object], str]]:
    """Unknown keys in an object that leaves a field out. pydantic would drop them, and answer with the default."""
    if not isinstance(schema, dict):
        return
    if len(choices := [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]) == 1:
        schema = choices[0]
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _misnamed(item, schema.get("items"), definitions, (*path, index))
    elif isinstance(value, dict):
        fields, others = schema.get("properties", {}), schema.get("additionalProperties")
        for name, item in value.items():
            if name in fields or others:
                yield from _misnamed(item, fields.get(name, others), definitions, (*path, name))
            elif left_out := fields.keys() - value.keys():
                yield (*path, name), f"there is no such field; {suggest(name, left_out)}"


def _in_an_object(schema: dict[str, Any], parse: Parser) -> tuple[dict[str, Any], Parser]:
    """The vendors and the coding agents take only an object as structured output. A bare answer is good too."""
    definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    outer = {"type": "object", "properties": {_ANSWER: schema}, "required": [_ANSWER], "additionalProperties": False}

    def unwrap(value: Any) -> Any:
        return parse(value[_ANSWER] if isinstance(value, dict) and value.keys() == {_ANSWER} else value)

    return outer | definitions, unwrap


def asking_for(schema: dict[str, Any], system: str | None) -> str:
    """The system prompt for a model that cannot be held to the schema."""
    ask = f"Give your final answer as JSON alone, meeting this JSON Schema:\n{json.dumps(schema)}"
    return f"{system}\n\n{ask}" if system else ask


def json_parser(schema: dict[str, Any], owner: str) -> Parser:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    if not isinstance(schema, dict):
        raise ConfigError(f"{owner} must be a JSON Schema as a dict, not {type(schema).__name__}")
    cls = validators.validator_for(schema, default=Draft202012Validator)
    try:
        cls.check_schema(schema)
    except SchemaError as error:
        raise ConfigError(f"{owner} is not a JSON Schema: {_listed([(error.path, error.message)])}") from None
    validator = cls(schema, registry=Registry())  # an empty registry fetches nothing

    def parse(value: Any) -> Any:
        try:
            problems = _listed((error.absolute_path, error.message) for error in validator.iter_errors(value))
        except Unresolvable as error:
            raise ConfigError(f"{owner} refers to {error.ref!r}, which is not in it") from None
        if problems:
            raise ValueError(problems)
        return value

    return parse


def _pydantic_parser(validate: Parser) -> Parser:
    def parse(value: Any) -> Any:
        try:
            return validate(value)
        except ValidationError as error:
            raise ValueError(_listed((problem["loc"], problem["msg"]) for problem in error.errors())) from None

    return parse


def _listed(problems: Iterable[tuple[Iterable[object], str]]) -> str:
    located = ((".".join(map(str, path)), message[:500]) for path, message in islice(problems, 5))
    return "; ".join(f"{path}: {message}" if path else message for path, message in located)
